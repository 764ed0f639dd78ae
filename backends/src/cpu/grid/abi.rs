//! What passes between Davit and a kernel that `davit cc` has built for the CPU. The other side is
//! `include/davit/detail/cpu_threads.h`. Programs carry their images, so a change needs a new
//! [`VERSION`], and the old one has to keep working.

use std::ffi::c_void;
use std::mem::MaybeUninit;

pub const VERSION: u32 = 1;

/// The object `NAME.grid`. An offset and a size follow it for each parameter.
#[repr(C)]
pub struct Descriptor {
    pub version: u32,
    pub max_threads: u32,
    /// It has one of these two.
    pub entry: Option<Entry>,
    pub coroutine: Option<Coroutine>,
    pub parameters: usize,
}

/// Runs threads in order, from the one at the [`Start`] to the last of block `end_x - 1` in that
/// row. It returns early, at the end of the first thread that has asked for anything.
pub type Entry = unsafe extern "C" fn(&Start);

/// How a thread of an [`Entry`] waits for the answer to its request.
pub type Wait = unsafe extern "C" fn(runtime: *const c_void) -> u64;

/// An entry that needs no stack to wait on. It returns instead, with how to go on.
pub type Coroutine = unsafe extern "C" fn(&Start, *mut Frame) -> Option<Continuation>;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Continuation(pub unsafe extern "C" fn(*mut Frame, answer: u64) -> Option<Self>);

/// Where a coroutine keeps its state. An odd number of cache lines spreads them over the cache.
#[repr(C, align(64))]
pub struct Frame(pub [MaybeUninit<u8>; 320]);

/// What a thread asks for.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Request {
    /// One of [`question`]'s.
    pub question: u8,
    pub lane: u8,
    /// It counts through the block, x first. Only a thread's first request has this and the next.
    pub thread: u16,
    pub block_x: u32,
    pub detail: u32,
    pub value: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Start {
    pub thread: [u32; 3],
    pub block: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    pub end_x: u32,
    pub arguments: *const u64,
    pub request: *mut Request,
    pub runtime: *const c_void,
    pub wait: Option<Wait>,
}

/// What a thread can ask, and what `detail` and `value` then are.
pub mod question {
    /// A line and a predicate. The answer is the count of true ones.
    pub const BARRIER: u8 = 0;
    /// A mask and a value. The answer is the lane's value.
    pub const SHUFFLE: u8 = 1;
    /// A mask and a predicate. The answer has the lanes with a true one.
    pub const BALLOT: u8 = 2;
    /// A mask and a value. The answer has the lanes with the same one.
    pub const MATCH: u8 = 3;
    /// A line. The answer has the lanes that are there.
    pub const ACTIVE: u8 = 4;
    /// Lets the others run.
    pub const YIELD: u8 = 5;
    /// A line. There is no answer to this or the next.
    pub const ASSERTION: u8 = 6;
    pub const TRAP: u8 = 7;
}
