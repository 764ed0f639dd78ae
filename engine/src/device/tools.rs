//! How tools see what a device does, whichever interface asked for it.
//!
//! Tools are called on the thread that does the work, with no epoch guard held, and may use the
//! device.

use std::cell::Cell;
use std::fmt::Debug;
use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Once, OnceLock};

use super::Device;
use crate::base::clock::{self, Interval};
use crate::base::{DeviceAddr, Error, HostAddr, Item, Result};
use crate::hal::{Change, Interests, Origin, Site, Submission, Work};
use crate::memory::{Block, BlockRequest};

/// The most tools that a device can have.
const MOST: usize = 8;
/// Set beside the interests of a device that has a tool.
const PRESENT: u8 = 1 << 7;

/// Something that watches devices.
#[allow(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Tool: Send + Sync {
    /// The frequent events that it needs. It may get others too.
    fn interests(&self) -> Interests {
        Interests::all()
    }

    /// Work is about to begin.
    fn begin(&self, context: &EventContext<'_>, work: &Work<'_>) {}

    /// The work is over, or has failed. This is called on the same thread as [`Self::begin`].
    fn end(&self, context: &EventContext<'_>, work: &Work<'_>, took: Interval) {}

    /// Something has changed, or is about to.
    fn note(&self, context: &EventContext<'_>, change: &Change<'_>) {}
}

/// Intercepts every device allocation and free, so that a tool can place memory and hold it back.
///
/// # Safety
/// The bytes that it places lie in the block, start within its first three pages, and are as
/// requested. A substitute address is valid too, unless a kernel's use of it is a bug in any case.
pub unsafe trait AllocatorHook: Debug + Send + Sync {
    /// [Reserves](Device::reserve) a block, and says where in it the bytes start.
    fn place(
        &self,
        context: &EventContext<'_>,
        request: BlockRequest,
    ) -> Result<(Reserved, DeviceAddr)>;

    /// Takes back a block that it placed, whose last command is done.
    fn retire(&self, context: &EventContext<'_>, block: Reserved);

    /// What to pass a kernel for `base`, whose item is not mapped, if not `base` itself.
    fn substitute(
        &self,
        context: &EventContext<'_>,
        item: &Item,
        base: HostAddr,
    ) -> Option<DeviceAddr>;
}

/// A block of a device's pool, until [`Device::unreserve`].
pub struct Reserved(pub(crate) Block);

impl Reserved {
    /// Its first byte.
    pub fn addr(&self) -> DeviceAddr {
        self.0.addr
    }
}

pub(super) static UNLOADS: AtomicUsize = AtomicUsize::new(0);

/// Changes whenever an image or a program goes. The addresses of its kernels, labels and code may
/// then come to mean something else.
#[inline]
pub fn unloads() -> usize {
    UNLOADS.load(Relaxed)
}

/// One device's tools. None is ever taken away.
pub(crate) struct Tools {
    /// [`PRESENT`] and [`Interests`]. Work that is under way may miss a change.
    interests: AtomicU8,
    all: [OnceLock<Arc<dyn Tool>>; MOST],
    started: Once,
}

impl Tools {
    pub fn new(has_allocator_hook: bool) -> Self {
        let interests = if has_allocator_hook { u8::MAX } else { 0 }.into();
        Self { interests, all: Default::default(), started: Once::new() }
    }

    pub fn add(&self, tool: &Arc<dyn Tool>) -> Result<()> {
        if !self.all.iter().any(|slot| slot.set(Arc::clone(tool)).is_ok()) {
            return Err(Error::invalid(format!("a device takes at most {MOST} tools")));
        }
        self.interests.fetch_or(PRESENT | tool.interests().bits(), Relaxed);
        Ok(())
    }

    #[inline]
    pub fn are_present(&self) -> bool {
        self.interests.load(Relaxed) != 0
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = &dyn Tool> {
        self.all.iter().map_while(|slot| slot.get().map(|tool| &**tool))
    }
}

/// The device on which an event happens, and the call that led to it.
///
/// The engine reports events through it. Work takes the same steps with and without tools, but for
/// this: with a tool each command runs by itself, so that it can be timed and its memory looked at.
#[derive(Clone, Copy)]
pub struct EventContext<'a> {
    /// The device.
    pub device: &'a Device,
    /// The call.
    pub origin: Origin,
    /// The device's, when the work began.
    interests: usize,
}

impl<'a> EventContext<'a> {
    /// That of the calling thread's present work. The first that a tool sees reports [`Change::Start`].
    #[inline(always)]
    pub(crate) fn new(device: &'a Device) -> Self {
        if device.has_tools() { Self::with_tools(device) } else { Self::without_tools(device) }
    }

    #[inline(always)]
    pub(crate) fn without_tools(device: &'a Device) -> Self {
        Self { device, origin: Origin { site: Site::unknown(), submission: None }, interests: 0 }
    }

    #[cold]
    fn with_tools(device: &'a Device) -> Self {
        thread_local!(static STARTING: Cell<*const Device> = const { Cell::new(std::ptr::null()) });
        let (tools, origin) = (&device.tools, Origin::current(device.config.locate));
        let context = Self { device, origin, interests: tools.interests.load(Relaxed).into() };
        // A tool may use the device that it is being told of.
        if !tools.started.is_completed() && !std::ptr::eq(STARTING.get(), device) {
            let outer = STARTING.replace(device);
            tools.started.call_once(|| context.tell(&Change::Start));
            STARTING.set(outer);
        }
        context
    }

    /// Whether there is a tool.
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.interests != 0
    }

    /// Whether a tool needs the events of that kind.
    #[inline]
    pub(crate) fn wants(&self, interest: Interests) -> bool {
        self.interests as u8 & interest.bits() != 0
    }

    /// Reports a change. The closure is called only if there is a tool.
    #[inline(always)]
    pub(crate) fn note<'c>(&self, change: impl FnOnce() -> Change<'c>) {
        if self.is_active() {
            self.tell(&change());
        }
    }

    #[cold]
    fn tell(&self, change: &Change<'_>) {
        if self.wants(Interests::ENTRIES) || !matches!(change, Change::Map(..) | Change::Unmap(..))
        {
            self.device.tools.iter().for_each(|tool| tool.note(self, change));
        }
    }

    /// Calls `body`, and reports that as `work`.
    #[inline]
    pub(crate) fn observe<R>(&self, work: &Work<'_>, body: impl FnOnce() -> R) -> R {
        let is_construct = matches!(work, Work::Construct(..));
        // Tools that call back into the device then need not find the line again.
        let _origin = (is_construct && self.is_active()).then(|| self.origin.enter());
        if !self.is_active() || is_construct && !self.wants(Interests::CONSTRUCTS) {
            return body();
        }
        self.device.tools.iter().for_each(|tool| tool.begin(self, work));
        let (result, took) = clock::time(body);
        self.device.tools.iter().for_each(|tool| tool.end(self, work, took));
        result
    }

    /// Reports a submission, to the queue with this number if to any. Returns the origin of its work.
    pub(crate) fn note_submission(mut self, queue: Option<NonZero<u64>>) -> Option<Box<Origin>> {
        static SUBMISSIONS: AtomicU64 = AtomicU64::new(1);
        self.is_active().then(|| {
            let number = SUBMISSIONS.fetch_add(1, Relaxed);
            self.origin.submission = Some(Submission { queue, number });
            self.tell(&Change::Submit);
            Box::new(self.origin)
        })
    }
}
