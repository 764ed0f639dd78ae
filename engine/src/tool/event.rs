//! What tools are told.

use super::Origin;
use crate::addr::DeviceAddr;
use crate::backend::MemoryKind;
use crate::command::{Command, Value};
use crate::construct::{Construct, Item, Operation};
use crate::device::Device;
use crate::mapping::{Mapping, Storage};

/// Where an event happens, and on whose behalf.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    /// The device.
    pub device: &'a Device,
    /// The call that led to it.
    pub origin: Origin,
}

/// A stretch of time, by [`now`](super::now).
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    /// Its start.
    pub began: u64,
    /// Its length.
    pub nanos: u64,
}

/// An item, and the entry that it lies in.
#[derive(Clone, Copy)]
pub struct Use {
    /// What the construct asked for.
    pub item: Item,
    /// What it got. A launch's private buffer counts as an entry.
    pub mapping: Mapping,
    /// Where the device copy lives.
    pub storage: Storage,
    /// Whether this construct created the entry.
    pub is_new: bool,
    /// Whether the kernel is passed an address in the entry.
    pub is_argument: bool,
}

/// Something that takes time.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Work<'a> {
    /// A whole construct. Its changes and commands come between its begin and its end.
    Construct(&'a Operation, &'a Construct),
    /// A copy, fill, attach or launch; a launch's arguments; and the items that it is for. Those are
    /// one for a construct's copy, all for its launch, and none outside a construct.
    Command(&'a Command, &'a [Value], &'a [Use]),
    /// A thread waiting for queued work.
    Wait,
}

/// Something that takes none.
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
    Hit(&'a Operation, &'a Use),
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
    /// Work is being put in a queue. The origin has its ticket, as will the work's own events.
    Submit,
}
