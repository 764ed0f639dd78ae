//! The compiler's description of a construct: a row of several arrays for each list item.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::interface::{Attach, Construct, Item, Operation, When};
use davit_engine::{Error, HostAddr, HostRange, Label, MapFlags, Result};

use super::abi::{Columns, Mapper, map};
use crate::labels;

pub const POINTER: i64 = size_of::<usize>() as i64;
/// A row without these bits is an item and nothing else.
pub const SPECIAL: u64 = map::PTR_AND_OBJ
    | map::RETURN_PARAM
    | map::PRIVATE
    | map::LITERAL
    | map::ATTACH
    | map::NON_CONTIG
    | map::UNKNOWN;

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
    #[inline]
    pub fn has(&self, bits: u64) -> bool {
        self.bits & bits != 0
    }

    #[inline]
    pub fn flags(&self) -> MapFlags {
        map::flags(self.bits)
    }

    /// Whether it is an item in the object at its base, and not behind a pointer there.
    #[inline]
    pub fn lies_at_base(&self) -> bool {
        !self.has(SPECIAL)
    }

    /// The index of the row that this is a member of.
    pub fn parent(&self) -> Option<usize> {
        ((self.bits >> map::MEMBER_OF_SHIFT) as usize).checked_sub(1)
    }

    #[inline]
    pub fn range(&self, begin: HostAddr, size: i64) -> Result<HostRange> {
        let range = usize::try_from(size).ok().and_then(|size| HostRange::new(begin, size));
        range.ok_or_else(|| impossible_size(self.label, self.base, size))
    }

    #[cold]
    pub fn invalid(&self, problem: &str) -> Error {
        let name = labels::describe_label(self.label)
            .unwrap_or_else(|| format!("the item at {}", self.base));
        Error::invalid(format!("cannot map {name}: {problem}"))
    }

    /// The address that the program reaches the item through.
    ///
    /// # Safety
    /// The row is the compiler's.
    #[inline]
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
    #[inline]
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
    #[inline]
    pub unsafe fn new(columns: Columns, count: impl TryInto<usize>) -> Self {
        Self { columns, count: count.try_into().unwrap_or(0) }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Row {
        assert!(index < self.count);
        let Columns { bases, begins, sizes, types, names, .. } = self.columns;
        // SAFETY: the columns are the compiler's, and have this row.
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

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Row> {
        (0..self.count).map(|index| self.get(index))
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// An address in the object that they are from.
    pub fn origin(&self) -> usize {
        self.columns.types.addr()
    }

    /// Hands the program a row's device address, for `use_device_ptr` and `use_device_addr`.
    pub fn set_base(&self, index: usize, base: usize) {
        assert!(index < self.count);
        // SAFETY: the columns are the compiler's, and have this row.
        unsafe { *self.columns.bases.add(index) = base }
    }

    #[inline]
    pub fn mapper(&self, index: usize) -> Option<Mapper> {
        // SAFETY: the columns are the compiler's, and have this row.
        (!self.columns.mappers.is_null()).then(|| unsafe { *self.columns.mappers.add(index) })?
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
    if row.bits & !map::NULLIFY == map::RETURN_PARAM && row.size == 0 {
        return Ok(());
    }
    // SAFETY: the row is the compiler's, so a pointer that it names is readable.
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
