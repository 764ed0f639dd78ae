//! What passes between Davit and a kernel that `davit cc` has built for the CPU. The other side is
//! `include/davit/detail/cpu_threads.h`. Programs carry their images, so a change needs a new
//! [`VERSION`], and the old one has to keep working.

use std::ffi::c_void;

pub const VERSION: u32 = 1;

/// The object `NAME.grid`. An offset and a size follow it for each parameter.
#[repr(C)]
pub struct Descriptor {
    pub version: u32,
    pub max_threads: u32,
    pub entry: Entry,
    pub parameters: usize,
}

/// Runs threads in order, from the one at the [`Start`] to the last of block `end_x - 1` in that
/// row. It returns early, at the end of the first thread that has asked for anything.
pub type Entry = unsafe extern "C" fn(&Start);

/// How a thread asks. `question` is one of [`question`]'s, with any lane in its second byte.
/// `thread` counts through the block, x first.
pub type Ask = unsafe extern "C" fn(
    runtime: *const c_void,
    question: u32,
    thread: u32,
    block_x: u32,
    detail: u32,
    value: u64,
) -> u64;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Start {
    pub thread: [u32; 3],
    pub block: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    pub end_x: u32,
    pub arguments: *const u64,
    pub runtime: *const c_void,
    pub ask: Ask,
}

/// What a thread can ask, and what `detail` and `value` then are.
pub mod question {
    /// A line and a predicate. The answer has the count of true ones, and above that of false ones.
    pub const BARRIER: u8 = 0;
    /// A mask and a value. The answer is the lane's value.
    pub const SHUFFLE: u8 = 1;
    /// A mask and a predicate. The answer has the lanes with a true one, and above that all that came.
    pub const BALLOT: u8 = 2;
    /// A mask and a value. The answer has the lanes with the same one, and above that all that came.
    pub const MATCH: u8 = 3;
    /// A line. The answer has the lanes that are there.
    pub const ACTIVE: u8 = 4;
    /// Lets the others run.
    pub const YIELD: u8 = 5;
    /// A line. There is no answer to this or the next.
    pub const ASSERTION: u8 = 6;
    pub const TRAP: u8 = 7;
}
