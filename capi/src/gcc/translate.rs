//! Turning gcc's rows into a construct.
//!
//! gcc lists the pointer or descriptor through which the program reaches an array, since a region needs a
//! copy of that too. `enter data` makes no such copy: each region brings its own, and one that was left on
//! a stack would later overlap something else.

use davit_engine::interface::{Arg, Attach, Construct, Item, When};
use davit_engine::{Cause, Device, HostAddr, HostRange, Label, MapFlags, Result, Value};

use super::constants;
use super::libgomp::libgomp;
use super::rows::{Kind, POINTER, Row, Rows};
use crate::process::REGISTRY;

/// gcc gives no names. Any label but 0 has the tools look for a symbol.
pub const UNNAMED: Label = Label(1);
/// That of an entry which holds some members of a structure.
pub const MEMBERS: Label = Label(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Directive {
    Region,
    Data,
    Enter,
    Exit,
    Update,
}

/// What the rows are for.
#[derive(Clone, Copy)]
pub struct Purpose {
    pub directive: Directive,
    pub is_openacc: bool,
}

impl Purpose {
    /// The flags that all of its items have.
    #[inline(always)]
    fn flags(self) -> MapFlags {
        match (self.is_openacc, self.directive) {
            // OpenACC counts its structured constructs apart, which is what the hold count is for.
            (true, Directive::Region | Directive::Data) => MapFlags::HOLD,
            // Releasing a structure releases those of its members that are mapped.
            (false, Directive::Exit) => MapFlags::IMPLICIT,
            _ => MapFlags::empty(),
        }
    }

    /// The item for some bytes of a row that has these flags by its kind. Its copy will be as aligned as they are.
    #[inline(always)]
    fn item_for(self, range: HostRange, flags: MapFlags) -> Item {
        let is_constant = flags.contains(MapFlags::FROM) && constants::include(range.begin());
        let flags = if is_constant { flags - MapFlags::FROM } else { flags };
        Item { label: UNNAMED, ..Item::new(range, flags | self.flags()) }
    }

    #[inline(always)]
    fn item(self, row: &Row, flags: MapFlags) -> Result<Item> {
        Ok(self.item_for(row.range()?, flags))
    }

    /// The item, if the rows are just one ordinary one, as for `map(x)`.
    #[inline(always)]
    pub fn only_item(self, rows: &Rows) -> Option<Item> {
        let (range, flags) = (rows.count == 1).then(|| rows.get(0))?.data()?;
        Some(self.item_for(range, flags))
    }

    /// Adds the rows to `construct`.
    ///
    /// # Safety
    /// They are the compiler's.
    #[inline(always)]
    pub unsafe fn translate(
        self,
        rows: &Rows,
        device: &Device,
        construct: &mut Construct,
    ) -> Result<()> {
        let mut members_end = 0;
        for index in 0..rows.count {
            let (row, item) = (rows.get(index), construct.items.len());
            let may_be_scalar =
                self.is_openacc && self.directive == Directive::Region && index >= members_end;
            if may_be_scalar
                // SAFETY: the rows are the compiler's.
                && let Some(arg) = unsafe { add_firstprivate(rows, index, device, construct)? }
            {
                construct.args.push(arg);
                continue;
            }
            let arg = match row.data() {
                Some((range, flags)) => {
                    construct.items.push(self.item_for(range, flags));
                    Arg::Mapped { item, base: row.addr }
                }
                None if row.is_by_value() => Arg::Value(Value::Word(row.addr.0 as u64)),
                // SAFETY: the rows are the compiler's.
                _ => unsafe { self.add_special(rows, index, &mut members_end, device, construct)? },
            };
            if self.directive == Directive::Region {
                construct.args.push(arg);
            }
        }
        Ok(())
    }

    /// Adds one of the rarer kinds of row. Returns what a region would be passed for it.
    ///
    /// # Safety
    /// The rows are the compiler's.
    #[inline(never)]
    unsafe fn add_special(
        self,
        rows: &Rows,
        index: usize,
        members_end: &mut usize,
        device: &Device,
        construct: &mut Construct,
    ) -> Result<Arg> {
        let (row, directive) = (rows.get(index), self.directive);
        if row.is_iterated()
            || row.size == usize::MAX && index > 0 && rows.get(index - 1).is_iterated()
        {
            // SAFETY: the rows are the compiler's.
            return unsafe { self.add_iterated(&row, device, construct) };
        }
        let maps = !matches!(directive, Directive::Exit | Directive::Update);
        let (is_member, is_structured) =
            (index < *members_end, maps && directive != Directive::Enter);
        let follows_lookup = row.kind() == Kind::Attach
            && index > 0
            && matches!(rows.get(index - 1).kind(), Kind::Lookup(_));
        let nullifies = is_structured
            && !self.is_openacc
            && (row.may_dangle() || follows_lookup)
            && libgomp()?.nullifies
            && !REGISTRY.requires_unified_memory();
        let item = match row.kind() {
            Kind::Lookup(_)
                if nullifies
                    && !device.is_present(row.addr)?
                    && !rows.iter().any(|it| it.maps(row.addr)) =>
            {
                return Ok(Arg::Value(Value::Word(0)));
            }
            Kind::Lookup(flags) | Kind::Data(flags) => Some(self.item(&row, flags)?),
            Kind::Forced(flags) => Some(self.item(
                &row,
                flags
                    | match directive {
                        Directive::Update => MapFlags::PRESENT,
                        Directive::Exit => MapFlags::DELETE,
                        _ => MapFlags::empty(),
                    },
            )?),
            Kind::Struct => {
                *members_end = index + 1 + row.size;
                self.span(&row, (index + 1..*members_end).map(|it| rows.get(it)))?.filter(|_| maps)
            }
            // OpenMP's `exit data` releases a descriptor like any data, so one that is mapped is counted.
            Kind::Descriptor
                if is_structured
                    || is_member
                    || maps && !self.is_openacc && device.is_present(row.addr)? =>
            {
                Some(self.item(&row, if maps { MapFlags::TO } else { MapFlags::empty() })?)
            }
            kind @ (Kind::Pointer | Kind::Attach) if maps => {
                let earlier = (0..index).rev().take(3).map(|it| rows.get(it));
                let descriptor = earlier
                    .filter(|it| it.kind() == Kind::Descriptor)
                    .find(|it| it.addr == row.addr);
                // SAFETY: the row has the address of a pointer.
                let value = unsafe { row.addr.as_ptr::<usize>().read_unaligned() };
                construct.attaches.push(Attach {
                    pointer: descriptor.unwrap_or(row).range()?,
                    pointee: HostAddr(value.wrapping_add(row.size)),
                    when: match () {
                        () if nullifies => When::AlwaysOrNull,
                        () if is_structured || value == 0 => When::NewOrChanged,
                        // The array may be a new one at the old address, with other bounds.
                        () => When::Always,
                    },
                });
                let needs_copy = is_member || kind == Kind::Pointer && is_structured;
                needs_copy.then(|| self.item(&row, MapFlags::empty())).transpose()?
            }
            Kind::Private if directive == Directive::Region => {
                let item = Self { is_openacc: false, ..self }.item(&row, MapFlags::TO)?;
                Some(Item { flags: item.flags | MapFlags::PRIVATE, ..item })
            }
            Kind::Unknown => {
                let message = format!(
                    "unknown map kind {}; Davit reads those of gcc 12 to 16",
                    row.code as u8
                );
                return Err(Cause::Unsupported(message).into());
            }
            _ => None,
        };
        construct.items.extend(item);
        Ok(match item {
            Some(_) => Arg::Mapped { item: construct.items.len() - 1, base: row.addr },
            None => Arg::Value(Value::Word(row.addr.0 as u64)),
        })
    }

    /// Adds each item of an iterator, or each of their pointers.
    ///
    /// # Safety
    /// The row is the compiler's, and is for those.
    #[cold]
    unsafe fn add_iterated(
        self,
        row: &Row,
        device: &Device,
        construct: &mut Construct,
    ) -> Result<Arg> {
        let (list, args) = (row.addr.as_ptr::<usize>(), construct.args.len());
        // SAFETY: the list is as `Row::is_iterated` says.
        unsafe {
            for addrs in (0..*list).map(|index| list.add(1 + 2 * index)) {
                self.translate(
                    &Rows { count: 1, addrs, sizes: addrs.add(1), codes: &row.code },
                    device,
                    construct,
                )?;
            }
        }
        Ok(construct.args.drain(args..).next().unwrap_or(Arg::Value(Value::Word(0))))
    }

    /// The item that keeps a structure's members in one entry.
    fn span(self, base: &Row, members: impl Iterator<Item = Row>) -> Result<Option<Item>> {
        let (mut begin, mut end) = (usize::MAX, 0);
        for member in members.filter(|it| it.kind() != Kind::Value) {
            let range = member.range()?;
            (begin, end) = (begin.min(range.begin().0), end.max(range.end().0));
        }
        let Some(range) =
            end.checked_sub(begin).and_then(|len| HostRange::new(HostAddr(begin), len))
        else {
            return Ok(None);
        };
        Ok(Some(Item { range, label: MEMBERS, ..self.item(base, MapFlags::empty())? }))
    }
}

/// Adds a row of an OpenACC region if it is a scalar's value, which gcc passes as `copyin` or in place of
/// the address. Programs count on other compilers to translate one that points to what is present.
///
/// # Safety
/// The rows are the compiler's.
unsafe fn add_firstprivate(
    rows: &Rows,
    index: usize,
    device: &Device,
    construct: &mut Construct,
) -> Result<Option<Arg>> {
    let row = rows.get(index);
    if row.is_by_value() && device.is_present(row.addr)? {
        return Ok(Some(construct.push(Item::new(HostRange::at(row.addr), MapFlags::HOLD))));
    }
    if row.size != POINTER || !rows.is_small_input(index) || device.is_present(row.addr)? {
        return Ok(None);
    }
    let item = Item { label: UNNAMED, ..Item::new(row.range()?, MapFlags::TO | MapFlags::PRIVATE) };
    // SAFETY: the row names that many bytes.
    let pointee = HostAddr(unsafe { row.addr.as_ptr::<usize>().read_unaligned() });
    if device.is_present(pointee)? {
        let when = When::Private(construct.items.len());
        construct.attaches.push(Attach { pointer: item.range, pointee, when });
    }
    Ok(Some(construct.push(item)))
}
