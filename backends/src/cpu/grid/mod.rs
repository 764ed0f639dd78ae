//! Kernels in CUDA's style, as `davit cc` builds them for the CPU: a grid of blocks, which are
//! spread over the cores.

mod block;
mod threads;
mod units;
mod waits;
mod warp;

use std::sync::atomic::AtomicU64;

use davit_common::grid::{
    ALIGNMENT, DYNAMIC_SHARED_BYTES, Descriptor, Layout, MAX_THREADS, VERSION, Vector, VectorEntry,
    flag,
};
use davit_engine::backend::Signature;
use davit_engine::{Cause, Error, Geometry, HostAddr, Result, Value};
use smallvec::SmallVec;

use self::block::Aligned;
use super::scheduler::{self, Context, Group, History, Members};

pub(super) struct Kernel {
    /// It lasts as long as the image.
    descriptor: &'static Descriptor,
    title: String,
    pub signature: Signature,
}

/// One launch.
struct Launch<'a> {
    kernel: &'a Kernel,
    /// The entry that suits its blocks, if any does.
    vector: Option<(VectorEntry, Layout)>,
    grid_size: [u32; 3],
    block_size: [u32; 3],
    blocks: u64,
    /// In a block.
    threads: u32,
    /// Of dynamic shared memory.
    shared_bytes: u32,
    arguments: &'a [Aligned],
    /// Counts the blocks that have come to the grid's barriers.
    arrivals: AtomicU64,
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
                .filter(|&rest| (*head).version == VERSION && (*head).parameters == rest / 16)
            else {
                return Err(Cause::BadImage(format!(
                    "{title} was compiled by another release of Davit; rebuild \
                     it with this one's `davit cc`"
                ))
                .into());
            };
            (&*head, std::slice::from_raw_parts(head.add(1).cast::<[usize; 2]>(), rest / 16))
        };
        let signature = Signature {
            parameters: Some(parameters.iter().map(|&[at, size]| at..at + size).collect()),
            max_threads: head.max_threads.min(MAX_THREADS),
            max_shared_bytes: DYNAMIC_SHARED_BYTES,
        };
        Ok(Self { descriptor: head, title, signature })
    }

    pub fn is_instrumented(&self) -> bool {
        self.descriptor.flags & flag::REPORTS != 0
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
        let (has, threads) =
            (|flag| self.descriptor.flags & flag != 0, block_size.iter().product());
        let suits = |it: &Vector| {
            let entry = it.entry.filter(|_| {
                units::suits(it.layout, block_size, has(flag::SEES_WARPS), has(flag::WAITS))
            });
            entry.zip(Some(it.layout))
        };
        let arguments: SmallVec<[_; 2]> =
            self.pack(args)?.chunks(ALIGNMENT / 8).map(Aligned::new).collect();
        let launch = Launch {
            kernel: self,
            vector: self.descriptor.vectors.iter().find_map(suits),
            grid_size,
            block_size,
            blocks,
            threads,
            shared_bytes: geometry.shared_bytes,
            arguments: &arguments,
            arrivals: AtomicU64::new(0),
            run,
        };
        // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
        let body = &|blocks, core| unsafe { launch.run(blocks, core) };
        let (cores, size) = (run.scheduler.workers.cores(), blocks.saturating_mul(threads.into()));
        let members = if has(flag::SPINS) { Members::WaitingBlocks } else { Members::Blocks };
        run.run(&Group { members, count: blocks, cores, history, size, body }, context);
        Ok(())
    }
}
