//! Addresses and ranges, with types that keep the host's apart from a device's.

use std::fmt;

/// The size of a memory page. It is also the strictest alignment that a block can be asked for.
pub const PAGE: usize = 4096;
/// The size of a pointer, on the host and on every device.
pub const POINTER: usize = size_of::<usize>();

/// Where a piece of memory lives, and which side can use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryKind {
    /// Device memory.
    Device,
    /// Host memory that the device can use too. It is pinned if the device needs that.
    Host,
    /// Memory that both can use, and that may migrate between them.
    Shared,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Host => "host",
            Self::Shared => "shared",
        })
    }
}

/// The addresses from `begin` up to, but excluding, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first address.
    pub begin: usize,
    /// One past the last address.
    pub end: usize,
}

impl Span {
    /// Whether `addr` is inside.
    #[inline]
    pub fn holds(self, addr: usize) -> bool {
        self.begin <= addr && addr < self.end
    }
}

/// An address in this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostAddr(pub usize);

/// An address on a device. Only the device's back end may dereference it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceAddr(pub usize);

impl HostAddr {
    /// The address that `pointer` holds.
    #[inline]
    pub fn of<T: ?Sized>(pointer: *const T) -> Self {
        Self(pointer.cast::<u8>().expose_provenance())
    }

    /// The address as a pointer again.
    #[inline]
    pub fn as_ptr<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

impl DeviceAddr {
    /// The address `bytes` further on.
    #[inline]
    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// A run of host bytes, possibly empty, that does not wrap around the address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostRange(pub(crate) Span);

impl HostRange {
    /// `len` bytes from `begin`, unless that would wrap or reach the last address.
    #[inline]
    pub fn new(begin: HostAddr, len: usize) -> Option<Self> {
        Some(Self(Span {
            begin: begin.0,
            end: begin.0.checked_add(len).filter(|&end| end < usize::MAX)?,
        }))
    }

    /// The empty range at `addr`.
    #[inline]
    pub fn at(addr: HostAddr) -> Self {
        Self(Span { begin: addr.0, end: addr.0 })
    }

    /// The bytes that `value` occupies.
    #[inline]
    pub fn of<T: ?Sized>(value: &T) -> Self {
        let begin = HostAddr::of(value).0;
        Self(Span { begin, end: begin + size_of_val(value) })
    }

    /// The first address.
    #[inline]
    pub fn begin(self) -> HostAddr {
        HostAddr(self.0.begin)
    }

    /// One past the last address.
    #[inline]
    pub fn end(self) -> HostAddr {
        HostAddr(self.0.end)
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.0.end - self.0.begin
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.end == self.0.begin
    }

    /// Whether `other` starts at one of these bytes and ends no later than they do.
    #[inline]
    pub fn contains(self, other: Self) -> bool {
        self.0.holds(other.0.begin) && other.0.end <= self.0.end
    }

    /// The bytes in both ranges.
    #[inline]
    pub fn intersection(self, other: Self) -> Self {
        let begin = self.0.begin.max(other.0.begin);
        Self(Span { begin, end: self.0.end.min(other.0.end).max(begin) })
    }
}

impl fmt::Display for HostAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for DeviceAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for HostRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {}", self.len(), self.begin())
    }
}
