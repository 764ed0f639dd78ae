//! Turning the compiler's rows into a construct.
//!
//! `MEMBER_OF` matters little here: a member lies in its parent's entry, and the engine counts
//! an entry once however many items name it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use davit_engine::{
    Arg, Attach, Construct, Error, HostAddr, HostRange, Item, Label, MapFlags, Operation, Private,
    Result, Value, When,
};

use super::abi::{Columns, Mapper, map};
use super::{mappers, members, names, sections};
use crate::process::REGISTRY;

pub const POINTER: i64 = size_of::<usize>() as i64;
/// A row without these bits is an item and nothing else.
const SPECIAL: u64 = map::PTR_AND_OBJ
    | map::RETURN_PARAM
    | map::PRIVATE
    | map::LITERAL
    | map::ATTACH
    | map::NON_CONTIG;

const PRESENT: u64 = MapFlags::PRESENT.bits() as u64;

/// `LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS`. It is set before any construct finds a device.
pub static ALWAYS_ATTACHES: AtomicBool = AtomicBool::new(false);

/// One list item, or one part of one.
#[derive(Clone, Copy)]
pub struct Row {
    pub base: HostAddr,
    pub begin: HostAddr,
    pub size: i64,
    pub bits: u64,
    pub label: Label,
}

impl Row {
    #[inline(always)]
    pub fn has(&self, bits: u64) -> bool {
        self.bits & bits != 0
    }

    /// The engine's flags have the ABI's values.
    #[inline(always)]
    pub fn flags(&self) -> MapFlags {
        MapFlags::from_bits_truncate(self.bits as u32)
    }

    /// Whether it is an item in the object at its base, and not behind a pointer there.
    #[inline(always)]
    pub fn lies_at_base(&self) -> bool {
        !self.has(SPECIAL)
    }

    /// The index of the row that this is a member of.
    pub fn parent(&self) -> Option<usize> {
        ((self.bits >> map::MEMBER_OF_SHIFT) as usize).checked_sub(1)
    }

    #[inline(always)]
    pub fn range(&self, begin: HostAddr, size: i64) -> Result<HostRange> {
        let range = usize::try_from(size).ok().and_then(|size| HostRange::new(begin, size));
        range.ok_or_else(|| impossible_size(self.label, self.base, size))
    }

    #[cold]
    pub fn invalid(&self, problem: &str) -> Error {
        let name = names::describe_label(self.label)
            .unwrap_or_else(|| format!("the item at {}", self.base));
        Error::invalid(format!("cannot map {name}: {problem}"))
    }

    /// The address that the program reaches the item through.
    ///
    /// # Safety
    /// The row is the compiler's.
    #[inline(always)]
    pub unsafe fn pointer_value(&self) -> HostAddr {
        if !self.has(map::PTR_AND_OBJ) {
            return self.base;
        }
        // SAFETY: the base of such a row is the address of a pointer.
        HostAddr(unsafe { self.base.as_ptr::<usize>().read_unaligned() })
    }
}

/// It takes no row, so that rows can stay in registers.
#[cold]
fn impossible_size(label: Label, base: HostAddr, size: i64) -> Error {
    Row { base, begin: base, size, bits: 0, label }
        .invalid(&format!("its size, {size} bytes, is impossible"))
}

/// A construct's rows, which are the compiler's and are valid while this is.
#[derive(Clone, Copy)]
pub struct Rows {
    columns: Columns,
    count: usize,
}

/// What the rows are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Directive {
    Enter,
    Exit,
    Update,
    Target,
}

impl Directive {
    /// What it does to its data, before any kernel.
    #[inline(always)]
    pub fn data_operation(self) -> Operation {
        match self {
            Self::Exit => Operation::Exit,
            Self::Update => Operation::Update,
            Self::Enter | Self::Target => Operation::Enter,
        }
    }
}

impl Rows {
    /// # Safety
    /// The columns describe `count` rows as the compiler does, for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(columns: Columns, count: impl TryInto<usize>) -> Self {
        Self { columns, count: count.try_into().unwrap_or(0) }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Row {
        assert!(index < self.count);
        let Columns { bases, begins, sizes, types, names, .. } = self.columns;
        // SAFETY: the contract of `new`.
        unsafe {
            Row {
                base: HostAddr(*bases.add(index)),
                begin: HostAddr(*begins.add(index)),
                size: *sizes.add(index),
                bits: *types.add(index),
                label: Label(if names.is_null() { 0 } else { *names.add(index) }),
            }
        }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = Row> {
        (0..self.count).map(|index| self.get(index))
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Hands the program a row's device address, for `use_device_ptr` and `use_device_addr`.
    pub fn set_base(&self, index: usize, base: usize) {
        assert!(index < self.count);
        // SAFETY: the contract of `new`.
        unsafe { *self.columns.bases.add(index) = base }
    }

    #[inline(always)]
    fn mapper(&self, index: usize) -> Option<Mapper> {
        // SAFETY: the contract of `new`.
        (!self.columns.mappers.is_null()).then(|| unsafe { *self.columns.mappers.add(index) })?
    }

    /// The item, if the rows are just one ordinary one, as for `map(x)`; or with the pointer to
    /// attach if it is new, as for `map(p[2:4])`.
    #[inline(always)]
    pub fn only_item(&self) -> Option<(Item, Option<HostRange>)> {
        let range = |begin, row: Row| HostRange::new(begin, row.size.try_into().ok()?);
        let pointer = match self.count {
            1 => None,
            2 => Some(self.get(1))
                .filter(|row| row.bits == map::ATTACH && !ALWAYS_ATTACHES.load(Relaxed))
                .map(|row| range(row.base, row))?
                .map(Some)?,
            _ => return None,
        };
        let row = Some(self.get(0)).filter(|row| {
            !row.has(SPECIAL) && row.base != HostAddr(0) && self.columns.mappers.is_null()
        })?;
        Some((
            Item {
                range: range(row.begin, row)?,
                base: row.base,
                flags: row.flags(),
                label: row.label,
            },
            pointer,
        ))
    }

    /// Adds the rows to `construct`. Says whether any wants its device address back.
    #[inline(always)]
    pub fn translate(&self, directive: Directive, construct: &mut Construct) -> Result<bool> {
        let mut all_bits = 0;
        for index in 0..self.count {
            let row = self.get(index);
            all_bits |= row.bits;
            let arg = if self.mapper(index).is_some()
                || row.has(SPECIAL & !(map::ATTACH | map::LITERAL) | PRESENT)
                || row.base == HostAddr(0)
            {
                let Some(arg) = self.add_special(index, directive, construct)? else { continue };
                arg
            } else if row.has(map::LITERAL) {
                Arg::Value(Value::Word(row.base.0 as u64))
            } else {
                let item = construct.items.len();
                // SAFETY: the contract of `new`.
                unsafe { add(row, directive, construct)? };
                Arg::Mapped { item, base: row.base }
            };
            if directive == Directive::Target && row.has(map::TARGET_PARAM) {
                construct.args.push(arg);
            }
        }
        if all_bits >> map::MEMBER_OF_SHIFT != 0 && directive != Directive::Update {
            self.cover_members(&mut construct.items)?;
        }
        if all_bits & PRESENT != 0 && REGISTRY.requires_unified_memory() {
            // All the host's memory is then present, unless a copy is asked for.
            for item in construct.items.iter_mut().filter(|it| !it.flags.contains(MapFlags::CLOSE))
            {
                item.flags.remove(MapFlags::PRESENT);
            }
        }
        Ok(all_bits & map::RETURN_PARAM != 0)
    }

    #[inline(never)]
    fn cover_members(&self, items: &mut [Item]) -> Result<()> {
        for row in self.iter().filter(|row| row.lies_at_base() && row.base != HostAddr(0)) {
            let parent = row.parent().filter(|&it| it < self.count).map(|it| self.get(it));
            let Some(parent) = parent.filter(|it| it.base == row.base) else { continue };
            let span = parent.range(parent.begin, parent.size)?;
            let member = row.range(row.begin, row.size)?;
            let is_parent = |it: &Item| it.base == row.base && it.range.contains(span);
            if !span.contains(member)
                && let Some(first) = items.iter().position(is_parent)
            {
                members::cover(&mut items[first..], member);
            }
        }
        Ok(())
    }

    /// A row, with what flang says of an array put right. flang maps the descriptor, then the pointer
    /// in that, and then the elements.
    fn mended(&self, index: usize) -> Row {
        let mut row = self.get(index);
        let Some(parent) = row.parent().filter(|&parent| parent < index) else { return row };
        if !row.has(map::PTR_AND_OBJ) {
            // `present` is meant for the elements: a dummy argument's descriptor is new on each call.
            // clang would have put it on the parent too.
            row.bits &= self.get(parent).bits | !PRESENT;
        } else if index > parent + 2 {
            // Only the descriptor's rows have the array's name.
            let (descriptor, pointer) = (self.get(index - 2), self.get(index - 1));
            let is_beside = descriptor.begin.0.wrapping_sub(row.base.0) <= POINTER as usize;
            if pointer.label == row.label && is_beside && descriptor.size > POINTER {
                row.label = descriptor.label;
            }
        }
        row
    }

    /// Adds one of the rarer kinds of row. Returns what a kernel would be passed for it.
    #[inline(never)]
    fn add_special(
        &self,
        index: usize,
        directive: Directive,
        construct: &mut Construct,
    ) -> Result<Option<Arg>> {
        let (row, first) = (self.mended(index), construct.items.len());
        Ok(Some(if row.has(map::LITERAL) {
            if row.has(map::PTR_AND_OBJ) && directive == Directive::Target {
                add_capture(&row, construct)?;
            }
            Arg::Value(Value::Word(row.base.0 as u64))
        } else if row.base == HostAddr(0) && names::is_flang_s(row.label) {
            // An optional argument that is absent.
            Arg::Value(Value::Word(0))
        } else if row.has(map::PRIVATE) {
            add_private(&row, construct)?
        } else if row.has(map::NON_CONTIG) {
            return sections::add(self, &row, construct).map(|()| None);
        } else {
            let item = match self.mapper(index) {
                Some(mapper) => mappers::expand(mapper, &row, directive, construct)?,
                // SAFETY: the contract of `new`.
                None => unsafe { add(row, directive, construct) }.map(|()| first)?,
            };
            // SAFETY: the contract of `new`.
            Arg::Mapped { item, base: unsafe { row.pointer_value() } }
        }))
    }
}

/// Adds an ordinary row. Its own item, if it has one, is the first that this adds.
///
/// # Safety
/// The row is the compiler's.
#[inline(always)]
pub unsafe fn add(row: Row, directive: Directive, construct: &mut Construct) -> Result<()> {
    let attaches = matches!(directive, Directive::Enter | Directive::Target);
    if row.has(map::ATTACH) {
        // map(p[2:4]) in clang 22: a row for the section, then (&p, &p[2], ATTACH).
        if attaches {
            let is_always = row.flags().contains(MapFlags::ALWAYS) || ALWAYS_ATTACHES.load(Relaxed);
            let when = if is_always { When::Always } else { When::New };
            construct.attaches.push(Attach {
                pointer: row.range(row.base, row.size)?,
                pointee: row.begin,
                when,
            });
        }
        return Ok(());
    }
    // use_device_ptr(p) alone maps nothing. Were it counted, it could miss on entry and then
    // release a mapping made inside the region.
    if row.bits == map::RETURN_PARAM && row.size == 0 {
        return Ok(());
    }
    // SAFETY: the caller's contract.
    let base = unsafe { row.pointer_value() };
    construct.items.push(Item {
        range: row.range(row.begin, row.size)?,
        base,
        flags: row.flags(),
        label: row.label,
    });

    if row.has(map::PTR_AND_OBJ) && directive != Directive::Update {
        // map(s.p[0:n]) in mappers and older compilers, and link variables: (&s.p, s.p).
        let pointer = row.range(row.base, POINTER)?;
        if row.parent().is_none() {
            let flags = row.flags() & (MapFlags::HOLD | MapFlags::CLOSE);
            construct.items.push(Item { label: row.label, ..Item::new(pointer, flags) });
        }
        if attaches {
            construct.attaches.push(Attach {
                pointer,
                pointee: row.begin,
                when: When::NewOrChanged,
            });
        }
    }
    Ok(())
}

/// A firstprivate copy, or with `ATTACH` a private pointer that starts out translated.
fn add_private(row: &Row, construct: &mut Construct) -> Result<Arg> {
    let mut item = Item {
        range: row.range(row.begin, row.size)?,
        base: row.base,
        flags: row.flags(),
        label: row.label,
    };
    let mut pointers = Vec::new();
    if row.has(map::ATTACH) {
        item.range = row.range(row.base, row.size)?;
        pointers.push(Attach { pointer: item.range, pointee: row.begin, when: When::Always });
    }
    construct.privates.push(Private { item, pointers });
    Ok(Arg::Private(construct.privates.len() - 1))
}

/// A lambda's capture, (&field, target): the device's closure has to refer to device memory.
fn add_capture(row: &Row, construct: &mut Construct) -> Result<()> {
    let attach =
        Attach { pointer: row.range(row.base, POINTER)?, pointee: row.begin, when: When::Always };
    match construct.privates.iter_mut().rfind(|private| private.item.range.contains(attach.pointer))
    {
        Some(closure) => closure.pointers.push(attach),
        None => construct.attaches.push(attach),
    }
    Ok(())
}
