//! Kernels in CUDA's style, as `davit cc` builds them for the CPU: a grid of blocks, which are
//! spread over the cores.

mod abi;
mod block;
mod fibre;
mod waits;
mod warp;

use std::cell::Cell;
use std::ops::Range;
use std::thread::LocalKey;

use davit_engine::backend::Signature;
use davit_engine::{Cause, Error, Geometry, HostAddr, Result, Value};
use smallvec::SmallVec;

use self::abi::{Coroutine, Descriptor, Entry, Frame, Start};
use self::block::Block;
use self::fibre::{Fibre, Stackful, Stackless};
use super::scheduler::{self, Context, Group, History, Members};

/// What follows a kernel's name in that of its descriptor.
pub const DESCRIPTOR_SUFFIX: &str = ".grid";
/// The layout of descriptors that this release writes.
pub const DESCRIPTOR_VERSION: u32 = abi::VERSION;
/// Where an entry finds the address of its arguments, in what it is given.
pub const ARGUMENTS_OFFSET: usize = std::mem::offset_of!(Start, arguments);
/// The room that a coroutine is given.
pub const FRAME_BYTES: usize = size_of::<Frame>();
/// The alignment of that.
pub const FRAME_ALIGNMENT: usize = align_of::<Frame>();
/// The size of the buffer behind an image's `extern __shared__` arrays.
pub const DYNAMIC_SHARED_BYTES: u32 = 96 << 10;
/// The most threads in a block.
pub const MAX_THREADS: u32 = 1024;

enum Code {
    Entry(Entry),
    Coroutine(Coroutine),
}

/// What a core keeps for a kind of fibre.
type Spare<F> = Cell<Option<Box<Block<F>>>>;

pub(super) struct Kernel {
    code: Code,
    title: String,
    pub signature: Signature,
}

/// One launch.
struct Launch<'a> {
    kernel: &'a Kernel,
    grid_size: [u32; 3],
    block_size: [u32; 3],
    arguments: &'a [u64],
    run: &'a scheduler::Launch<'a>,
}

impl Kernel {
    /// # Safety
    /// The descriptor has that many bytes, and its image outlives the result.
    pub unsafe fn new(name: &str, descriptor: HostAddr, size: usize) -> Result<Self> {
        let (head, title) = (descriptor.as_ptr::<Descriptor>(), davit_common::kernel_title(name));
        // SAFETY: the descriptor has `size` bytes, in an image that stays loaded. The version comes
        // first in every layout.
        let (head, parameters) = unsafe {
            let Some(rest) = size
                .checked_sub(size_of::<Descriptor>())
                .filter(|&rest| (*head).version == abi::VERSION && (*head).parameters == rest / 16)
            else {
                return Err(Cause::BadImage(format!("{title} needs a newer Davit")).into());
            };
            (&*head, std::slice::from_raw_parts(head.add(1).cast::<[usize; 2]>(), rest / 16))
        };
        let signature = Signature {
            parameters: Some(parameters.iter().map(|&[at, size]| at..at + size).collect()),
            max_threads: head.max_threads.min(MAX_THREADS),
            max_shared_bytes: DYNAMIC_SHARED_BYTES,
        };
        let code = head.entry.map(Code::Entry).or(head.coroutine.map(Code::Coroutine));
        Ok(Self {
            code: code.ok_or_else(|| Cause::BadImage(format!("{title} has no code")))?,
            title,
            signature,
        })
    }

    fn refuse(&self, problem: std::fmt::Arguments<'_>) -> Error {
        Error::invalid(format!("cannot launch {}: {problem}", self.title))
    }

    /// The arguments, laid out as the members of a C struct.
    fn pack(&self, args: &[Value]) -> Result<SmallVec<[u64; 32]>> {
        let parameters = self.signature.parameters.as_deref().unwrap_or_default();
        let bytes = parameters.last().map_or(0, |last| last.end);
        let bits = args.iter().map(|arg| arg.bits());
        match args {
            [] | [Value::Packed(_), ..] if args.len() == bytes.div_ceil(8) => Ok(bits.collect()),
            [Value::Word(_) | Value::F32(_) | Value::F64(_), ..]
                if args.len() == parameters.len()
                    && parameters.iter().all(|place| place.len() <= 8) =>
            {
                let bits: SmallVec<[_; 32]> = bits.map(u64::to_le_bytes).collect();
                Ok(Value::pack(parameters, |index, len| &bits[index][..len]))
            }
            _ => Err(self.refuse(format_args!(
                "it takes {} arguments in {bytes} bytes, and is given {} words",
                parameters.len(),
                args.len()
            ))),
        }
    }

    /// # Safety
    /// The kernel is sound to run in that shape with `args`.
    pub unsafe fn run(
        &self,
        geometry: &Geometry,
        args: &[Value],
        history: &History,
        run: &scheduler::Launch<'_>,
        context: &'static Context,
    ) -> Result<()> {
        let [grid_size, block_size] =
            [geometry.teams, geometry.threads].map(|sizes| sizes.map(|n| n.max(1)));
        let count =
            |sizes: [u32; 3]| sizes.iter().try_fold(1u64, |all, &n| all.checked_mul(n.into()));
        let Signature { max_threads, max_shared_bytes, .. } = self.signature;
        let fits = count(block_size).is_some_and(|threads| threads <= max_threads.into())
            && geometry.shared_bytes <= max_shared_bytes;
        let Some(blocks) = count(grid_size).filter(|_| fits) else {
            return Err(self.refuse(format_args!(
                "it takes {max_threads} threads and {max_shared_bytes} bytes of dynamic shared \
                 memory in a block, and no grid of {grid_size:?} blocks of {block_size:?} with {}",
                geometry.shared_bytes
            )));
        };
        let launch =
            Launch { kernel: self, grid_size, block_size, arguments: &self.pack(args)?, run };
        // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
        let body = &|blocks, _| unsafe { launch.run(blocks) };
        let (cores, size) =
            (run.scheduler.workers.cores(), blocks.saturating_mul(count(block_size).unwrap_or(1)));
        run.run(
            &Group { members: Members::Blocks, count: blocks, cores, history, size, body },
            context,
        );
        Ok(())
    }
}

impl Launch<'_> {
    /// Runs blocks by their number, unless one has failed.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn run(&self, blocks: Range<u64>) {
        thread_local! {
            static STACKFUL: Spare<Stackful> = const { Cell::new(None) };
            static STACKLESS: Spare<Stackless> = const { Cell::new(None) };
        }
        // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
        unsafe {
            match self.kernel.code {
                Code::Entry(entry) => self.run_as(entry, &STACKFUL, blocks),
                Code::Coroutine(coroutine) => self.run_as(coroutine, &STACKLESS, blocks),
            }
        }
    }

    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn run_as<F: Fibre>(
        &self,
        code: F::Code,
        spare: &'static LocalKey<Spare<F>>,
        mut blocks: Range<u64>,
    ) {
        let mut block = spare.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let [width, height, _] = self.grid_size.map(u64::from);
        while !blocks.is_empty() && !self.run.has_failed() {
            let (x, row) = (blocks.start % width, blocks.start / width);
            let len = (width - x).min(blocks.end - blocks.start);
            let start = Start {
                thread: [0; 3],
                block: [x, row % height, row / height].map(|n| n as u32),
                block_size: self.block_size,
                grid_size: self.grid_size,
                end_x: (x + len) as u32,
                arguments: self.arguments.as_ptr(),
                runtime: std::ptr::null(),
                request: std::ptr::null_mut(),
                wait: None,
            };
            // SAFETY: the kernel's code is sound to run for this thread of this block.
            let result = unsafe { block.run_row(code, start, &self.kernel.title) };
            if let Err(error) = result {
                self.run.fail(error);
            }
            blocks.start += len;
        }
        let _ = spare.try_with(|spare| spare.set(Some(block)));
    }
}
