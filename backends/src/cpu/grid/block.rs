//! Running blocks on one core: with a vector entry for as long as that can, and else thread by thread.

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use davit_common::grid::{ALIGNMENT, Context, Layout, Spill, flag, service};
use davit_common::instrumentation::{Lanes, Site};
use davit_engine::{Error, Result};

use super::Launch;
use super::threads::{Suspender, Threads};
use super::units::{Units, WARPS};
use super::waits::Failure;
use crate::cpu::monitor::{Synchronization, TeamKind, TeamMonitor};
use crate::cpu::scheduler;

/// The threads that take a grid-stride loop's turns together. More would not keep their frames in the cache.
const BATCH_THREADS: u32 = 4096;
/// A core keeps no larger workspace between launches.
const KEPT_BYTES: usize = 4 << 20;
/// On both sides of shared memory, so that a small overrun harms nothing else.
const MARGIN: usize = 4096;

#[repr(C, align(256))]
pub struct Aligned(MaybeUninit<[u8; ALIGNMENT]>);

impl Aligned {
    pub fn new(bytes: &[u64]) -> Self {
        let mut chunk = MaybeUninit::<[u8; ALIGNMENT]>::uninit();
        // SAFETY: it copies no more than either has.
        unsafe {
            chunk
                .as_mut_ptr()
                .cast::<u64>()
                .copy_from(bytes.as_ptr(), bytes.len().min(ALIGNMENT / 8))
        };
        Self(chunk)
    }
}

/// What a block needs while it runs. A core has one for each that it holds at once.
#[derive(Default)]
struct Workspace {
    /// Its spare capacity has the shared memory, and then the frames.
    memory: Vec<Aligned>,
    units: Units,
    threads: Threads,
}

/// What a kernel's calls of the runtime find through [`Context::runtime`].
pub struct Services<'a> {
    launch: &'a Launch<'a>,
    core: &'static scheduler::Context,
    failure: Cell<Option<Failure>>,
    monitor: Option<RefCell<Box<dyn TeamMonitor>>>,
    /// That of the running thread, if it has a stack of its own.
    pub suspender: Cell<*const Suspender>,
}

impl Services<'_> {
    /// Lets other blocks run, and start. Returns whether the launch goes on.
    pub fn pause(&self) -> bool {
        self.core.spin();
        !self.launch.run.has_failed()
    }

    fn meet_other_blocks(&self) -> bool {
        let Launch { arrivals, blocks, .. } = self.launch;
        let all = (arrivals.fetch_add(1, AcqRel) / blocks + 1) * blocks;
        while arrivals.load(Acquire) < all {
            if !self.pause() {
                return false;
            }
        }
        self.monitor.iter().for_each(|it| it.borrow_mut().synchronize(0, Synchronization::Launch));
        true
    }
}

unsafe extern "C" fn report(context: *mut Context, site: &Site, lanes: &Lanes) {
    // SAFETY: a kernel passes the context that it was given, whose services outlive it, and its own event.
    unsafe {
        if let Some(monitor) = &(*(*context).runtime.cast::<Services<'_>>()).monitor {
            monitor.borrow_mut().warp_event(site, lanes);
        }
    }
}

unsafe extern "C" fn serve(context: *mut Context, which: u32, detail: u32) {
    // SAFETY: a kernel passes the context that it was given, whose services outlive it.
    let (services, thread) =
        unsafe { (&*(*context).runtime.cast::<Services<'_>>(), (*context).thread[3]) };
    let goes_on = match which {
        service::PAUSE => services.pause(),
        service::GRID_BARRIER => services.meet_other_blocks(),
        service::SUSPEND | service::EXIT => {
            // SAFETY: only a thread with a stack asks for these, and it has set its own.
            let own = unsafe { &*services.suspender.get() };
            own.suspend(which == service::SUSPEND);
            services.suspender.set(own);
            true
        }
        _ => {
            let line = (which == service::ASSERTION).then_some(detail);
            services.failure.set(Some(Failure::Ended { thread, line }));
            false
        }
    };
    if !goes_on {
        // SAFETY: the frames in between are the kernel's, and ones that only borrow the workspace.
        unsafe { services.core.abandon() };
    }
}

/// Gives each lane that has stopped its own values, and returns the lanes of each unit that have.
///
/// # Safety
/// The list is from a vector entry with this layout, which has just left the context's frames.
unsafe fn spill(mut list: *const Spill, context: &Context, layout: Layout) -> Vec<u32> {
    let (mut live, group) = (vec![0; context.unit_count as usize], usize::from(layout.group));
    // SAFETY: the list is terminated, and its offsets are within a frame.
    unsafe {
        while let Spill { mask, from, to, size: size @ 1.., stride } = *list {
            for (unit, live) in live.iter_mut().enumerate() {
                let frame = context.frame.add(unit * context.frame_stride);
                let lanes =
                    frame.add(mask as usize).cast::<u32>().read() & u32::MAX >> (32 - layout.lanes);
                *live |= lanes;
                for lane in super::warp::lanes(lanes) {
                    let base = || frame.add(from as usize).cast::<i64>().add(lane / group).read();
                    let value = if from == 0 {
                        stride
                    } else {
                        base().wrapping_add(stride.wrapping_mul((lane % group) as i64))
                    };
                    frame
                        .add(to as usize + lane * size as usize)
                        .copy_from(value.to_le_bytes().as_ptr(), size as usize);
                }
            }
            list = list.add(1);
        }
    }
    live
}

impl Launch<'_> {
    #[cold]
    fn describe_block(&self, context: &Context) -> TeamKind {
        let (middle, dynamic_bytes) = (context.shared.addr(), self.shared_bytes as usize);
        let shared = middle - self.kernel.descriptor.shared_bytes as usize..middle + dynamic_bytes;
        TeamKind::Block { index: context.block, size: self.block_size, shared, dynamic_bytes }
    }

    /// Runs blocks by their number, unless one has failed.
    ///
    /// # Safety
    /// The kernel is sound to run in this shape with these arguments.
    pub unsafe fn run(&self, blocks: Range<u64>, core: &'static scheduler::Context) {
        thread_local! {
            #[expect(clippy::vec_box, reason = "every call moves one out and back")]
            static SPARE: RefCell<Vec<Box<Workspace>>> = const { RefCell::new(Vec::new()) };
        }
        let mut workspace =
            SPARE.try_with(|it| it.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        // SAFETY: the kernel is sound to run in this shape with these arguments.
        match unsafe { self.run_in(&mut workspace, blocks, core) } {
            Err(error) => self.run.fail(error),
            Ok(())
                if self.run.has_failed()
                    || workspace.memory.capacity() * ALIGNMENT > KEPT_BYTES => {}
            Ok(()) => _ = SPARE.try_with(|it| it.borrow_mut().push(workspace)),
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_in(
        &self,
        workspace: &mut Workspace,
        mut blocks: Range<u64>,
        core: &'static scheduler::Context,
    ) -> Result<()> {
        let (Workspace { memory, units, threads }, descriptor) =
            (workspace, self.kernel.descriptor);
        let layout = self.vector.map_or(WARPS, |it| it.1);
        let monitor = self.run.monitor.map(|it| Arc::clone(it).team_monitor().into());
        let batches =
            self.vector.is_some() && descriptor.flags & flag::BATCHES != 0 && monitor.is_none();
        let batch = if batches {
            (BATCH_THREADS / self.threads.next_multiple_of(32)).min(self.grid_size[0])
        } else {
            1
        };
        units.divide(self.block_size, layout, batch);
        // An odd number of cache lines spreads the frames over the cache, but for what needs more alignment.
        let frame_bytes = (descriptor.frame_bytes as usize).next_multiple_of(ALIGNMENT) | ALIGNMENT;
        let frame_stride = if descriptor.flags & flag::WAITS != 0 { frame_bytes } else { 0 };
        let shared = (MARGIN + descriptor.shared_bytes as usize).next_multiple_of(ALIGNMENT);
        let frame = (shared + self.shared_bytes as usize + MARGIN).next_multiple_of(ALIGNMENT);
        let bytes = frame + frame_bytes + frame_stride * (units.all.len() - 1);
        memory
            .try_reserve_exact(bytes / ALIGNMENT)
            .map_err(|error| Error::system("allocate a block's memory", error))?;
        let memory = memory.as_mut_ptr().cast::<u8>();

        let services = Services {
            launch: self,
            core,
            failure: None.into(),
            monitor,
            suspender: Cell::new(std::ptr::null()),
        };
        let mut context = Context {
            thread: [0; 4],
            block: [0; 3],
            block_size: self.block_size,
            grid_size: self.grid_size,
            dynamic_shared_bytes: self.shared_bytes,
            end_x: 0,
            batch,
            unit_count: u32::from(units.places[units.places.len() - 1].0) + 1,
            lane: 0,
            frame: memory.wrapping_add(frame),
            frame_stride,
            arguments: self.arguments.as_ptr().cast(),
            shared: memory.wrapping_add(shared),
            units: units.all.as_ptr(),
            coordinates: units.coordinates.as_ptr(),
            service: serve,
            runtime: (&raw const services).cast(),
            report,
        };
        let [width, height, _] = self.grid_size.map(u64::from);
        core.call_closure(|| {
            while !blocks.is_empty() && !self.run.has_failed() {
                let (x, row) = if blocks.start < width {
                    (blocks.start, 0)
                } else {
                    (blocks.start % width, blocks.start / width)
                };
                context.block = [x, row % height, row / height].map(|it| it as u32);
                context.end_x = width.min(x + (blocks.end - blocks.start)) as u32;
                if let Some(monitor) = &services.monitor {
                    context.end_x = x as u32 + 1;
                    monitor.borrow_mut().begin(self.describe_block(&context));
                }
                // SAFETY: the context is as the kernel's descriptor asks, and its memory outlives the calls.
                let result = unsafe {
                    let live = match self.vector.map(|(entry, _)| entry(&raw mut context)) {
                        Some(spills) if spills.is_null() => {
                            blocks.start += u64::from(context.end_x) - x;
                            continue;
                        }
                        spills => spills.map(|it| spill(it, &context, layout)),
                    };
                    threads.run(descriptor, &raw mut context, &services, units, live.as_deref())
                };
                if let Err(failure) = result {
                    return services.failure.set(Some(failure));
                }
                blocks.start += u64::from(context.block[0]) + 1 - x;
            }
        });
        services.failure.take().map_or(Ok(()), |it| Err(it.explain(&context, &self.kernel.title)))
    }
}
