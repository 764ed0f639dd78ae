//! gcc's description of a construct: a row of three arrays for each list item.

use davit_engine::{Device, Error, HostAddr, HostRange, MapFlags, Result};

pub const POINTER: usize = size_of::<usize>();

/// What a row asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Bytes to map, unmap or update.
    Data(MapFlags),
    /// The same, where OpenACC's directive says `update` or `finalize`.
    Forced(MapFlags),
    /// An address to translate if it is mapped, with the flags for its mapping.
    Lookup(MapFlags),
    /// A Fortran descriptor.
    Descriptor,
    /// A pointer that the region needs a copy of. Its size is the distance to what is mapped.
    Pointer,
    /// The same, in something that is mapped.
    Attach,
    /// The base of a structure. Its size is the number of its members, which follow.
    Struct,
    /// Bytes of which the region gets a copy.
    Private,
    /// A value for the region, or nothing at all.
    Value,
    /// An address to translate for the host, and whether it has to be mapped.
    Use(bool),
    Unknown,
}

const KINDS: [Kind; 256] = {
    let (mut kinds, mut code) = ([Kind::Unknown; 256], 0);
    while code < 256 {
        let copies =
            MapFlags::from_bits_retain(code as u32 & MapFlags::TO.union(MapFlags::FROM).bits());
        kinds[code] = match code {
            0..=3 => Kind::Data(copies),
            9 | 23 => Kind::Data(MapFlags::empty()),
            17..=19 => Kind::Data(copies.union(MapFlags::ALWAYS)),
            96..=99 => Kind::Data(copies.union(MapFlags::IMPLICIT)),
            149..=151 => Kind::Data(copies.union(MapFlags::ALWAYS).union(MapFlags::PRESENT)),
            6 => Kind::Data(MapFlags::PRESENT),
            7 => Kind::Data(MapFlags::DELETE),
            128..=131 => Kind::Forced(copies),
            11 | 15 => Kind::Lookup(MapFlags::empty()),
            31 => Kind::Lookup(MapFlags::DELETE),
            5 => Kind::Descriptor,
            4 | 30 => Kind::Pointer,
            29 | 80 | 82 => Kind::Attach,
            28 | 92 => Kind::Struct,
            8 | 12 => Kind::Private,
            // An attached pointer is never copied back, so `detach` has nothing to restore.
            10 | 13 | 81 | 209 => Kind::Value,
            14 => Kind::Use(true),
            16 => Kind::Use(false),
            _ => Kind::Unknown,
        };
        code += 1;
    }
    kinds
};

/// OpenACC's `deviceptr`. In Fortran it names the device's memory, and not a pointer to that.
const DEVICE_POINTER: u8 = 8;

#[derive(Clone, Copy)]
pub struct Row {
    pub addr: HostAddr,
    pub size: usize,
    /// The kind's number, and above that the logarithm of an alignment.
    pub code: u16,
}

impl Row {
    /// Whether it stands for the items of an `iterator` modifier. Its address is then that of their
    /// count, which an address and a size for each follow.
    #[inline(always)]
    pub fn is_iterated(&self) -> bool {
        self.size == usize::MAX && matches!(self.kind(), Kind::Data(_))
    }

    /// Whether it has a `firstprivate` value in place of an address.
    pub fn is_by_value(&self) -> bool {
        self.code as u8 == 13
    }

    /// Whether it is for one of OpenMP's pointers that need not lead to anything mapped.
    pub fn may_dangle(&self) -> bool {
        [15, 30, 82].contains(&(self.code as u8))
    }

    #[inline(always)]
    pub fn kind(&self) -> Kind {
        match KINDS[usize::from(self.code as u8)] {
            // An optional argument that is absent, or an array that is not allocated.
            _ if self.addr == HostAddr(0) => Kind::Value,
            Kind::Private
                if self.size == 0 || self.code as u8 == DEVICE_POINTER && self.size != POINTER =>
            {
                Kind::Value
            }
            kind => kind,
        }
    }

    /// Its bytes and flags, if it is the usual kind of row and is valid.
    #[inline(always)]
    pub fn data(&self) -> Option<(HostRange, MapFlags)> {
        let Kind::Data(flags) = KINDS[usize::from(self.code as u8)] else { return None };
        let is_valid = self.addr != HostAddr(0) && self.size as isize >= 0;
        Some((HostRange::new(self.addr, self.size).filter(|_| is_valid)?, flags))
    }

    /// Whether it asks for that byte to be mapped.
    pub fn maps(&self, addr: HostAddr) -> bool {
        matches!(self.kind(), Kind::Data(_)) && addr.0.wrapping_sub(self.addr.0) < self.size
    }

    /// The bytes that it names.
    #[inline(always)]
    pub fn range(&self) -> Result<HostRange> {
        let size = match self.kind() {
            Kind::Pointer | Kind::Attach => POINTER,
            Kind::Data(_) | Kind::Forced(_) | Kind::Descriptor | Kind::Private => self.size,
            _ => 0,
        };
        let impossible = || {
            Error::invalid(format!(
                "cannot map the item at {}: its size, {} bytes, is impossible",
                self.addr, size as isize
            ))
        };
        HostRange::new(self.addr, size).filter(|_| size as isize >= 0).ok_or_else(impossible)
    }
}

/// A construct's rows, which are the compiler's and are valid while this is.
#[derive(Clone, Copy)]
pub struct Rows {
    pub count: usize,
    pub addrs: *mut usize,
    pub sizes: *const usize,
    pub codes: *const u16,
}

impl Rows {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Row {
        assert!(index < self.count);
        // SAFETY: the arrays are the compiler's, and have this row.
        unsafe {
            Row {
                addr: HostAddr(*self.addrs.add(index)),
                size: *self.sizes.add(index),
                code: *self.codes.add(index),
            }
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Row> + Clone {
        (0..self.count).map(|index| self.get(index))
    }

    /// Whether a row only sends a few bytes, to which no other row leads.
    pub fn is_small_input(&self, index: usize) -> bool {
        let (row, next) = (self.get(index), self.iter().nth(index + 1).map(|it| it.kind()));
        row.kind() == Kind::Data(MapFlags::TO)
            && row.size <= 256
            && !matches!(next, Some(Kind::Descriptor | Kind::Pointer | Kind::Attach))
    }

    /// From gcc 13 on, the elements of a `firstprivate` Fortran array are followed by an `attach`. That has the
    /// place of the descriptor's address among these rows, and the pointer's offset in the descriptor.
    /// Returns the indices of each such descriptor and `attach`.
    #[inline]
    pub fn private_arrays(&self) -> impl Iterator<Item = (usize, usize)> {
        (2..self.count).filter_map(|index| {
            let descriptor = self.get(index).addr.0.wrapping_sub(self.addrs.addr()) / POINTER;
            (descriptor < index && self.get(index).kind() == Kind::Attach)
                .then_some((descriptor, index))
        })
    }

    pub fn set_addr(&self, index: usize, addr: usize) {
        assert!(index < self.count);
        // SAFETY: the arrays are the compiler's, and have this row.
        unsafe { *self.addrs.add(index) = addr }
    }
}

/// The rows of a construct that runs later, with copies of the values that it takes now.
pub struct Saved {
    addrs: Vec<usize>,
    sizes: Vec<usize>,
    codes: Vec<u16>,
    /// Each original, with where its copy starts and the buffer that holds that.
    copies: Vec<(HostRange, usize, Vec<u8>)>,
}

impl Saved {
    /// A pointer or descriptor that is not mapped counts as a value: its function may return meanwhile.
    /// So does a small input to an OpenACC region, which is how gcc passes `firstprivate` there.
    ///
    /// # Safety
    /// The rows are the compiler's.
    pub unsafe fn new(rows: &Rows, device: &Device, is_openacc: bool) -> Result<Self> {
        let (sizes, codes) = rows.iter().map(|row| (row.size, row.code)).unzip();
        let mut saved = Self { addrs: Vec::new(), sizes, codes, copies: Vec::new() };
        let mut members = 0;
        for (index, row) in rows.iter().enumerate() {
            let (range, kind) = (row.range()?, row.kind());
            let may_be_value = matches!(kind, Kind::Pointer | Kind::Descriptor)
                || is_openacc && rows.is_small_input(index);
            let is_value = kind == Kind::Private
                || may_be_value && members == 0 && !device.is_present(row.addr)?;
            members = if kind == Kind::Struct { row.size } else { members.saturating_sub(1) };
            if is_value && saved.copy_of(row.addr.0).is_none() {
                let alignment = POINTER.max(1 << (row.code >> 8));
                let mut buffer = Vec::<u8>::with_capacity(range.len() + alignment);
                let copy =
                    HostAddr(HostAddr::of(buffer.as_mut_ptr()).0.next_multiple_of(alignment));
                // SAFETY: the row names those bytes, and the buffer has room for them there.
                unsafe {
                    copy.as_ptr::<u8>().copy_from(row.addr.as_ptr(), range.len());
                    // A pointer may lead to a descriptor that has just been copied.
                    if kind == Kind::Pointer
                        && let Some(moved) = saved.copy_of(*copy.as_ptr())
                    {
                        *copy.as_ptr() = moved;
                    }
                }
                saved.copies.push((range, copy.0, buffer));
            }
            let is_copied = is_value || kind == Kind::Attach;
            saved.addrs.push(saved.copy_of(row.addr.0).filter(|_| is_copied).unwrap_or(row.addr.0));
        }
        // The copies are mapped for the region, like any array and its descriptor.
        for (descriptor, attach) in rows.private_arrays() {
            const TO: u16 = 1;
            let pointer = saved.addrs[descriptor] + std::mem::take(&mut saved.sizes[attach]);
            // SAFETY: that is in our copy of the descriptor.
            unsafe { HostAddr(pointer).as_ptr::<usize>().write(saved.addrs[attach - 1]) };
            (saved.addrs[attach], saved.codes[descriptor], saved.codes[attach - 1]) =
                (pointer, TO, TO);
        }
        Ok(saved)
    }

    fn copy_of(&self, addr: usize) -> Option<usize> {
        let (range, copy, _) =
            self.copies.iter().rfind(|it| (it.0.begin().0..it.0.end().0).contains(&addr))?;
        Some(copy + addr - range.begin().0)
    }

    /// They are valid while this is.
    pub fn rows(&mut self) -> Rows {
        Rows {
            count: self.addrs.len(),
            addrs: self.addrs.as_mut_ptr(),
            sizes: self.sizes.as_ptr(),
            codes: self.codes.as_ptr(),
        }
    }
}
