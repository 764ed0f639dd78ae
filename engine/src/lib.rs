//! The engine of the Davit offload runtime. It tracks which host memory has a copy on which
//! device, moves the data, launches kernels and orders the work.
//!
//! Start from [`Runtime`] and [`Device`]; `davit-backends` makes them, and has an example.
//! [`Buffer`] and [`Queue::scope`] cover memory, copies and mappings safely. A function is `unsafe`
//! only where it is given raw addresses or runs code from an image. [`backend`] has what a new kind
//! of device needs.
//!
//! Two features expose more, with no promise of stability. `interfaces` is for Davit's C interfaces
//! and tools. `internals` is for its models, fuzzers and benchmarks.
#![cfg_attr(not(feature = "internals"), allow(dead_code, unused_imports))]

mod api;
mod base;
mod construct;
mod device;
mod hal;
mod mapping;
mod memory;
mod queue;
mod raw;

pub use api::{
    Buffer, Kernel, Library, MappingInfo, Pinned, Runtime, Scope, Source, Statistics, View, interop,
};
pub use base::{
    Axis, Cause, DeviceAddr, Error, Fault, Geometry, HostAddr, HostRange, KernelId, Label,
    MapFlags, MemoryKind, Result, Storage, Subject, Value,
};
pub use device::{Config, Device};
pub use hal::{Backend, Properties};
pub use memory::BlockInfo;
pub use queue::{Event, Hold, Place, Queue};

/// What a kind of device implements, and what it is given. It holds no mapping rule, and may assume
/// that the engine has validated its commands.
pub mod backend {
    pub use crate::base::sync::{bucket, poll_briefly, prefetch};
    pub use crate::base::{
        Batch, Command, FreeRanges, PAGE, Route, TeamInfo, Transfer, fork, race_detector, signals,
        stack, strided, threads,
    };
    pub use crate::device::{Image, Program, Registry};
    pub use crate::hal::workers::{Cursor, Executor, Helpers, Job, Parts, Placement, Workers};
    pub use crate::hal::{
        Backend, BackendThreadState, Export, Foreign, LoadContext, MAX_IMAGE, Module, Pages,
        PoolLimits, Properties, Recording, Role, SharedLoad, Signal, Signature, Stream, Symbol,
        check_image_size,
    };
    pub use crate::memory::PinnedRanges;
}

/// What an interface translates into.
#[cfg(feature = "interfaces")]
pub mod interface {
    pub use crate::api::{Resource, Transaction};
    pub use crate::base::{
        Attach, Item, Mapping, Operation, PerThread, ThreadOwned, When, host_heap,
        register_membarrier,
    };
    pub use crate::construct::{Arg, Construct, Context};
    pub use crate::queue::WeakQueue;
    pub use crate::raw::arena::{Arena, Handle, Lease, Owned};

    /// The standard library's primitives, or loom's in a model.
    pub mod sync {
        pub use crate::base::sync::{AtomicBool, AtomicU64, Mutex, lock};
    }
}

/// What a tool implements, and the events that it gets.
#[cfg(feature = "interfaces")]
pub mod tool {
    pub use crate::api::Ranges;
    pub use crate::base::Biased;
    pub use crate::base::clock::{Interval, now};
    pub use crate::device::{AllocatorHook, EventContext, Reserved, Tool, unloads};
    pub use crate::hal::waits;
    pub use crate::hal::{
        Change, Interests, MappedItem, Origin, Site, Submission, Work, enter_site,
    };
    pub use crate::memory::BlockRequest;
}

/// The lock-free structures by themselves.
#[cfg(feature = "internals")]
pub mod internals {
    pub use crate::raw::{reclaim, table};
}
