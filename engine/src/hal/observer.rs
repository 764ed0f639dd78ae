//! The events that a device reports, and the trait through which it does.
//!
//! Code that does work is generic over an [`Observer`]. It takes the same steps with and without
//! tools, and the reports are compiled away for [`Unobserved`].

use crate::base::{
    Command, DeviceAddr, Item, Mapping, MemoryKind, Operation, Private, Storage, Value,
};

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

/// An item, and the entry that it lies in.
#[derive(Clone, Copy)]
pub struct MappedItem {
    /// What the construct asked for.
    pub item: Item,
    /// The mapping that it lies in. A launch's private buffer counts as an entry.
    pub mapping: Mapping,
    /// Where the device copy lives.
    pub storage: Storage,
    /// Whether this construct created the entry.
    pub is_new: bool,
    /// Whether the kernel is passed an address in the entry.
    pub is_argument: bool,
}

/// An event that takes time.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Work<'a> {
    /// A whole construct. Its changes and commands come between its begin and its end.
    Construct(&'a Operation, &'a [Item], &'a [Private]),
    /// A copy, fill, attach or launch; a launch's arguments; and the items that it is for. Those are
    /// one for a construct's copy, all for its launch, and none outside a construct.
    Command(&'a Command, &'a [Value], &'a [MappedItem]),
    /// A thread waiting for queued work.
    Wait,
}

/// An event that happens at one instant.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Change<'a> {
    /// The device is used for the first time since it got a tool.
    Start,
    /// An image has been loaded. It has a number that no other loaded one has, and a name.
    Load(usize, &'a str, &'a [u8]),
    /// The image with that number is about to be unloaded.
    Unload(usize),
    /// An entry has been created. Its first copy follows.
    Map(&'a Mapping, Storage),
    /// An entry stands for the variable of an image with this name, and for the host's own.
    Global(&'a Mapping, &'a str),
    /// An entry has had its last copy, and is about to go.
    Unmap(&'a Mapping, Storage),
    /// An item has its entry: after any copy to the device on entry, and before any other.
    Hit(&'a Operation, &'a MappedItem),
    /// An item has none.
    Miss(&'a Operation, &'a Item),
    /// The pointer at this address leads to the entry.
    Attach(DeviceAddr, &'a Mapping),
    /// The program has been told an address in the entry.
    Expose(&'a Mapping),
    /// The program has allocated this many bytes.
    Allocate(DeviceAddr, usize, MemoryKind),
    /// It has freed them. Queued work may still be using them.
    Free(DeviceAddr),
    /// Work is being put in a queue. The origin names the submission, as will the work's own events.
    Submit,
}

/// Receives a device's events.
pub(crate) trait Observer: Copy {
    /// Whether anybody is listening. Each command then runs by itself and is waited for, so that it
    /// can be timed and its memory looked at.
    fn is_active(self) -> bool;

    /// Whether it needs the events of that kind.
    fn wants(self, interest: Interests) -> bool;

    /// Reports a change. The closure is called only if somebody is listening.
    fn note<'a>(self, change: impl FnOnce() -> Change<'a>);

    /// Calls `body`, and reports that as `work`.
    fn observe<R>(self, work: &Work<'_>, body: impl FnOnce() -> R) -> R;

    /// As [`Self::note`], for [`Change::Map`] and [`Change::Unmap`].
    #[inline]
    fn note_entry<'a>(self, change: impl FnOnce() -> Change<'a>) {
        if self.wants(Interests::ENTRIES) {
            self.note(change);
        }
    }
}

/// The observer of a device that has no tool.
#[derive(Clone, Copy)]
pub(crate) struct Unobserved;

impl Observer for Unobserved {
    #[inline]
    fn is_active(self) -> bool {
        false
    }

    #[inline]
    fn wants(self, _: Interests) -> bool {
        false
    }

    #[inline]
    fn note<'a>(self, _: impl FnOnce() -> Change<'a>) {}

    #[inline]
    fn observe<R>(self, _: &Work<'_>, body: impl FnOnce() -> R) -> R {
        body()
    }
}
