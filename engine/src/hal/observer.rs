//! The events that a device reports to its tools.

use crate::base::{Command, DeviceAddr, Item, Mapping, MemoryKind, Operation, Storage, Value};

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
    /// The mapping that it lies in.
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
    Construct(&'a Operation, &'a [Item]),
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
