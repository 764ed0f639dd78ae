//! What passes between the checker and a program that `davit cc --check` has instrumented.
//!
//! Device code reports *events*, each as a [`Site`], an address and an operand. The host's code looks
//! up the page of each access in a table of counts, and calls the checker only if that is not zero.

use std::ffi::c_char;
use std::sync::atomic::AtomicU32;

/// The counts in the table, each a `u16`. Pages that are this many apart share one.
pub const PAGE_SLOTS: usize = 1 << 22;
/// The bits of an address that are within its page.
pub const PAGE_BITS: u32 = 12;
/// The longest access for which the host's code looks only at the first byte's page.
pub const SHORT_ACCESS: usize = 64;

/// The names that instrumented code imports.
pub mod symbol {
    /// `() -> handle`, for the OpenMP thread that calls it.
    pub const THREAD: &str = "__davit_check_thread";
    /// `(handle, site, address, operand)`.
    pub const EVENT: &str = "__davit_check_event";
    /// `()`, from a constructor of each object with instrumented host code.
    pub const HOST: &str = "__davit_check_host";
    /// A pointer to the table of pages.
    pub const PAGES: &str = "__davit_check_pages";
    /// `(address, length)`, before the host reads.
    pub const READ: &str = "__davit_check_read";
    /// `(address, length)`, before the host writes.
    pub const WRITE: &str = "__davit_check_write";
    /// `()`, where the host may have waited for target tasks.
    pub const WAITED: &str = "__davit_check_waited";
}

/// What happens at a site, and what its address and operand are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Event {
    /// Memory is about to be read or written. If the site has no size, the operand is that. Else for
    /// a store it has the first eight bytes.
    Access,
    /// An access is about to miss a variable of the site's size. The address is its offset in that.
    Overrun,
    /// The thread has passed `__syncthreads`.
    Barrier,
    /// It has passed a warp function. The address is the mask, and the operand the lane that it has read.
    Warp,
    /// It has passed a fence.
    Fence,
    /// A variable that a team may share begins its life. The operand is its size.
    Declare,
    /// That has ended.
    Forget,
    /// The region computes a value in a `firstprivate` variable, and does nothing with it.
    Discard,
}

/// What else is known of an access.
pub mod flag {
    /// It reads.
    pub const READS: u16 = 1;
    /// It writes.
    pub const WRITES: u16 = 1 << 1;
    /// It is atomic. So is a volatile load of a flag, and a load that an atomic update then confirms.
    pub const ATOMIC: u16 = 1 << 2;
    /// It is any other volatile one.
    pub const VOLATILE: u16 = 1 << 3;
    /// It is through a pointer into shared memory.
    pub const SHARED: u16 = 1 << 4;
    /// It may read unset bytes on purpose: padding, a bit-field's neighbours, or a library's spare items.
    pub const MAY_DISCARD: u16 = 1 << 5;
    /// What it reads may tell the thread that another has finished with some data.
    pub const ACQUIRES: u16 = 1 << 6;
    /// It is a store whose operand is its value.
    pub const HAS_VALUE: u16 = 1 << 7;
    /// What it reads goes into a shuffle, where lanes with no data often take part and are then ignored.
    pub const SHUFFLED: u16 = 1 << 8;
}

/// A place in device code. The strings are terminated.
#[repr(C)]
pub struct Site {
    /// Zero, until the checker gives it a number.
    pub number: AtomicU32,
    /// What happens there.
    pub event: Event,
    /// Some of [`flag`]'s.
    pub flags: u16,
    /// Of the access, or of the variable that it misses.
    pub size: u64,
    /// What the address has to be a multiple of.
    pub alignment: u32,
    /// Zero if it is not known.
    pub line: u32,
    /// The source file.
    pub file: *const c_char,
    /// The variable's symbol or name. Empty if it is not known.
    pub name: *const c_char,
}

/// One event of some of a warp's lanes.
#[repr(C)]
pub struct Lanes {
    /// The number in its block of the thread that bit 0 stands for.
    pub first: u32,
    /// The lanes that have the event. The arrays end after the last one's element.
    pub mask: u32,
    /// By lane.
    pub addresses: *const u64,
    /// By lane.
    pub operands: *const u64,
}
