//! How tools see what a device does, whichever interface asked for it.
//!
//! A device without a [`Tool`] pays one predictable branch at a few places. With one, every
//! construct is planned, and each command runs by itself and is waited for, so that it can be timed
//! and its memory looked at. Tools are called on the thread that does the work, with no epoch guard
//! held, and may use the device.

mod clock;
mod event;
mod origin;
mod ranges;
mod warden;

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Arc, Once, OnceLock};

pub use clock::now;
pub use event::{Change, Interval, Scene, Use, Work};
pub(crate) use origin::Restore;
pub use origin::{Origin, Site, Ticket, at};
pub use ranges::Ranges;
pub use warden::{Reserved, Wanted, Warden};

pub use crate::biased::Biased;
use crate::device::Device;
use crate::error::{Error, Result};

/// The most tools that a device can have.
const MOST: usize = 8;

bitflags::bitflags! {
    /// The events that are frequent enough to be worth leaving out if no tool wants them.
    #[derive(Clone, Copy, Debug)]
    pub struct Interests: u8 {
        /// [`Work::Construct`].
        const CONSTRUCTS = 1;
        /// [`Change::Hit`] and [`Change::Miss`].
        const ITEMS = 1 << 1;
        /// [`Change::Map`] and [`Change::Unmap`], and the items of a launch.
        const ENTRIES = 1 << 2;
    }
}

/// Set beside the interests of a device that has a tool.
const WATCHED: u8 = 1 << 7;
/// Set there if one needs [`Tool::begin`].
const BEGINNINGS: u8 = 1 << 6;

/// Something that watches devices.
#[allow(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Tool: Send + Sync {
    /// What it needs. It may be told more.
    fn interests(&self) -> Interests {
        Interests::all()
    }

    /// Whether it needs [`Self::begin`]. It may be called anyway.
    fn needs_beginnings(&self) -> bool {
        true
    }

    /// Work is about to begin.
    fn begin(&self, scene: &Scene<'_>, work: &Work<'_>) {}

    /// It is over, well or badly, on the same thread.
    fn end(&self, scene: &Scene<'_>, work: &Work<'_>, took: Interval) {}

    /// Something has changed, or is about to.
    fn note(&self, scene: &Scene<'_>, change: &Change<'_>) {}
}

pub(crate) static UNLOADS: AtomicUsize = AtomicUsize::new(0);

/// Changes whenever an image or a program goes. The addresses of its kernels, labels and code may
/// then come to mean something else.
#[inline]
pub fn unloads() -> usize {
    UNLOADS.load(Relaxed)
}

/// One device's tools. None is ever taken away.
pub(crate) struct Tools {
    /// [`WATCHED`], [`BEGINNINGS`] and [`Interests`]. Work that is under way may miss a change.
    interests: AtomicU8,
    all: [OnceLock<Arc<dyn Tool>>; MOST],
    started: Once,
}

impl Tools {
    pub fn new(has_warden: bool) -> Self {
        let interests = if has_warden { u8::MAX } else { 0 }.into();
        Self { interests, all: Default::default(), started: Once::new() }
    }

    #[inline]
    fn each(&self) -> impl Iterator<Item = &dyn Tool> {
        self.all.iter().map_while(|slot| slot.get().map(|tool| &**tool))
    }
}

impl Device {
    /// Shows `tool` all that the device does from now on.
    pub fn watch(&self, tool: Arc<dyn Tool>) -> Result<()> {
        let has_room = self.tools.all.iter().any(|slot| slot.set(Arc::clone(&tool)).is_ok());
        let beginnings = if tool.needs_beginnings() { BEGINNINGS } else { 0 };
        self.tools.interests.fetch_or(WATCHED | beginnings | tool.interests().bits(), Relaxed);
        let refusal = || Error::invalid(format!("a device takes at most {MOST} tools"));
        has_room.then_some(()).ok_or_else(refusal)
    }

    /// Whether it has a tool.
    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        self.tools.interests.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(crate) fn has_interest(&self, interest: Interests) -> bool {
        self.tools.interests.load(Relaxed) & interest.bits() != 0
    }

    /// Sets the scene for an event, which is [`Change::Start`] if it is the device's first.
    #[inline]
    pub(crate) fn scene(&self) -> Scene<'_> {
        self.scene_of(Origin::current(self.config.locate))
    }

    #[inline(always)]
    fn scene_of(&self, origin: Origin) -> Scene<'_> {
        let scene = Scene { device: self, origin };
        if !self.tools.started.is_completed() {
            scene.start();
        }
        scene
    }

    /// Tells the tools, if there are any.
    #[inline(always)]
    pub(crate) fn note<'a>(&self, change: impl FnOnce() -> Change<'a>) {
        if self.is_watched() {
            self.tell(&change());
        }
    }

    #[cold]
    fn tell(&self, change: &Change<'_>) {
        self.scene().tell(change);
    }

    /// As [`Self::note`], of an entry.
    #[inline(always)]
    pub(crate) fn note_entry<'a>(&self, change: impl FnOnce() -> Change<'a>) {
        if self.has_interest(Interests::ENTRIES) {
            self.tell(&change());
        }
    }

    /// Tells that the image with this number is about to go.
    pub(crate) fn note_unload(&self, image: usize) {
        self.note(|| Change::Unload(image));
        UNLOADS.fetch_add(1, Relaxed);
    }

    /// Calls `wait`, and shows that to the tools if there are any.
    #[inline]
    pub(crate) fn waiting<R>(&self, wait: impl FnOnce() -> R) -> R {
        if self.is_watched() { self.observe(&Work::Wait, wait) } else { wait() }
    }

    /// Calls `body`, and shows that to the tools as `work`.
    #[inline(always)]
    pub(crate) fn observe<R>(&self, work: &Work<'_>, body: impl FnOnce() -> R) -> R {
        match Origin::known() {
            Some(origin) => self.scene_of(origin).observe(work, body),
            None => self.observe_from_outside(work, body),
        }
    }

    #[inline(never)]
    fn observe_from_outside<R>(&self, work: &Work<'_>, body: impl FnOnce() -> R) -> R {
        let scene = self.scene();
        let _outer = scene.origin.enter();
        scene.observe(work, body)
    }
}

impl Scene<'_> {
    #[inline(always)]
    fn observe<R>(&self, work: &Work<'_>, body: impl FnOnce() -> R) -> R {
        let tools = &self.device.tools;
        if tools.interests.load(Relaxed) & BEGINNINGS != 0 {
            for tool in tools.each() {
                tool.begin(self, work);
            }
        }
        let (result, took) = clock::time(body);
        for tool in tools.each() {
            tool.end(self, work, took);
        }
        result
    }

    #[inline]
    pub(crate) fn tell(&self, change: &Change<'_>) {
        self.device.tools.each().for_each(|tool| tool.note(self, change));
    }

    #[cold]
    fn start(&self) {
        thread_local!(static STARTING: Cell<*const Device> = const { Cell::new(std::ptr::null()) });
        // A tool may use the device that it is being told of.
        let outer = STARTING.replace(self.device);
        if !std::ptr::eq(outer, self.device) {
            self.device.tools.started.call_once(|| self.tell(&Change::Start));
        }
        STARTING.set(outer);
    }
}
