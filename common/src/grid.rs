//! What passes between the runtime and a kernel that `davit cc` has compiled for the CPU.
//!
//! A kernel has several entries. Its *vector* entries run whole blocks, many threads at a time.
//! Its *thread* entry runs one thread until that has to wait. What threads keep while they wait is in
//! *frames*, one for each 32 or fewer, so a block can begin in a vector entry and end thread by thread.

use std::ffi::c_void;

use crate::instrumentation::{Lanes, Site};

/// Images with another are refused.
pub const VERSION: u32 = 2;
/// What follows a kernel's name in that of its [`Descriptor`].
pub const DESCRIPTOR_SUFFIX: &str = ".grid";
/// What follows the name of a `__managed__` variable in that of the pointer to it.
pub const MANAGED_SUFFIX: &str = ".managed";
/// The section that names the instruction set which an image needs.
pub const LEVEL_SECTION: &str = ".davit.level";
/// The most threads in a block.
pub const MAX_THREADS: u32 = 1024;
/// The most dynamic shared memory in a block.
pub const DYNAMIC_SHARED_BYTES: u32 = 96 << 10;
/// The threads in a warp, and the most in a frame.
pub const LANES: usize = 32;
/// The most that a kernel has.
pub const VECTOR_ENTRIES: usize = 3;
/// The alignment of the arguments, of frames and of shared memory.
pub const ALIGNMENT: usize = 256;

/// The object `NAME.grid`. An offset and a size follow it for each parameter.
#[repr(C)]
pub struct Descriptor {
    /// [`VERSION`].
    pub version: u32,
    /// From `__launch_bounds__`.
    pub max_threads: u32,
    /// Of static shared memory.
    pub shared_bytes: u32,
    /// Of one frame.
    pub frame_bytes: u32,
    /// Some of [`flag`]'s.
    pub flags: u64,
    /// Returns whether the thread waits. Its request is then in its frame.
    pub thread: unsafe extern "C" fn(*mut Context) -> bool,
    /// The best first.
    pub vectors: [Vector; VECTOR_ENTRIES],
    /// How many the kernel has.
    pub parameters: usize,
}

/// What a kernel does.
pub mod flag {
    /// Its threads wait for each other, so each needs a place in a frame.
    pub const WAITS: u64 = 1;
    /// The thread entry runs to the end on a stack of its own, and waits by [`SUSPEND`](super::service::SUSPEND).
    pub const NEEDS_STACKS: u64 = 2;
    /// A block may wait for another.
    pub const SPINS: u64 = 4;
    /// It can tell which threads share a warp.
    pub const SEES_WARPS: u64 = 8;
    /// The vector entries can run several blocks of a row in step.
    pub const BATCHES: u64 = 16;
    /// It is instrumented for the checker.
    pub const REPORTS: u64 = 32;
}

/// Runs blocks from [`Context::block`] to the end of their part of a row. If it returns a list, it has
/// stopped in the block that the context names, which has to go on thread by thread.
pub type VectorEntry = unsafe extern "C" fn(*mut Context) -> *const Spill;

/// A vector entry, and how it needs a block to be divided into [`Unit`]s.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Vector {
    /// `None` for an unused place.
    pub entry: Option<VectorEntry>,
    /// What it was compiled for.
    pub layout: Layout,
}

/// The lanes of a vector are in one or two *groups*, each of consecutive threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Layout {
    /// Which threads go together.
    pub packing: Packing,
    /// The lanes in a vector.
    pub lanes: u16,
    /// The lanes in a group.
    pub group: u16,
}

/// How threads are dealt out to groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Packing {
    /// The block is one row of whole vectors.
    Line,
    /// Each row is one group, and every lane has a thread.
    Tile,
    /// A group is within a row, and every lane has a thread.
    Full,
    /// A group is within a row, whose last one may have lanes to spare.
    Padded,
    /// A vector is a warp, wherever the rows end.
    Packed,
}

impl Packing {
    /// Whether every lane has a thread.
    pub fn is_full(self) -> bool {
        matches!(self, Self::Line | Self::Tile | Self::Full)
    }
}

/// The threads of one vector.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Unit {
    /// The lanes that have one.
    pub mask: u32,
    /// Counted from the first block of the batch.
    pub block: u32,
    /// For each group, the first thread's x, y and z, and its number in the block.
    pub first: [[u32; 4]; 2],
}

/// Each lane's x, y and z, for [`Packing::Packed`].
pub type Coordinates = [[u32; LANES]; 3];

/// What every entry is given.
#[repr(C)]
pub struct Context {
    /// The running thread's x, y and z, and its number in the block.
    pub thread: [u32; 4],
    /// `blockIdx`.
    pub block: [u32; 3],
    /// `blockDim`.
    pub block_size: [u32; 3],
    /// `gridDim`.
    pub grid_size: [u32; 3],
    /// The launch's.
    pub dynamic_shared_bytes: u32,
    /// A vector entry stops before the block with this x.
    pub end_x: u32,
    /// The blocks that run in step.
    pub batch: u32,
    /// Those of one block.
    pub unit_count: u32,
    /// The running thread's place in its frame.
    pub lane: u32,
    /// The running thread's frame, or for a vector entry the first.
    pub frame: *mut u8,
    /// From one frame to the next.
    pub frame_stride: usize,
    /// Laid out as the members of a C struct.
    pub arguments: *const u8,
    /// Dynamic shared memory starts here, and static shared memory ends here.
    pub shared: *mut u8,
    /// Those of a batch.
    pub units: *const Unit,
    /// One for each unit of a block.
    pub coordinates: *const Coordinates,
    /// Does one of [`service`]'s.
    pub service: unsafe extern "C" fn(*mut Context, which: u32, detail: u32),
    /// For that.
    pub runtime: *const c_void,
    /// Takes the events of an instrumented kernel.
    pub report: unsafe extern "C" fn(*mut Context, &Site, &Lanes),
}

/// What a kernel can call the runtime for. `include/davit/detail/cpu_threads.h` has three of them too.
pub mod service {
    /// Lets other blocks run.
    pub const PAUSE: u32 = 0;
    /// Returns when the thread's request has been answered.
    pub const SUSPEND: u32 = 1;
    /// Returns when it has been called for every block.
    pub const GRID_BARRIER: u32 = 2;
    /// Ends the launch. The detail is a line.
    pub const ASSERTION: u32 = 3;
    /// Ends the launch.
    pub const TRAP: u32 = 4;
    /// Ends a thread that has a stack.
    pub const EXIT: u32 = 5;
}

/// The start of a frame, where each waiting thread has its request.
#[repr(C)]
pub struct Requests {
    /// Where the thread goes on. Zero is the kernel's start.
    pub site: [u32; LANES],
    /// One of [`question`]'s.
    pub question: [u32; LANES],
    /// See there.
    pub detail: [u32; LANES],
    /// See there. The answer takes its place.
    pub value: [u32; LANES],
    /// The lane that a shuffle reads.
    pub source: [u32; LANES],
}

/// What a thread can wait for, and what its detail and value then are.
pub mod question {
    /// A line.
    pub const BARRIER: u32 = 0;
    /// A mask and a value. The answer is the source's value.
    pub const SHUFFLE: u32 = 1;
    /// A mask and a predicate. The answer has the lanes with a true one.
    pub const BALLOT: u32 = 2;
    /// A place in the order of the code. The warp's lanes at the earliest place go first, and the
    /// answer has those.
    pub const ACTIVE: u32 = 3;
    /// Lets the others run.
    pub const YIELD: u32 = 4;
}

/// A vector entry keeps one value for all the lanes of a group where it can. This says how to give
/// each lane its own. Offsets are in a frame, and a list ends with a size of zero.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Spill {
    /// The offset of the mask of the lanes that it applies to.
    pub mask: u32,
    /// The offset of a 64-bit word for each group, or zero to give every lane `stride` itself.
    pub from: u32,
    /// The offset of the lanes' values.
    pub to: u32,
    /// Of one of those.
    pub size: u32,
    /// What is added from one lane of a group to the next.
    pub stride: i64,
}
