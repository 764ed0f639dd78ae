//! The engine of the Davit offload runtime. It tracks which host memory has a copy on which
//! device, moves the data, launches kernels and orders the work. It knows no C ABI and no
//! vendor: interfaces translate into a [`Construct`], and devices implement [`Backend`].
//!
//! Start from [`Runtime`] and [`Device`]; `davit-backends` makes them, and has an example.
//! [`Buffer`] and [`Queue::scope`] cover memory, copies and mappings safely. A function is `unsafe` only where it is given raw
//! addresses or runs code from an image.

mod addr;
pub mod arena;
pub mod backend;
mod biased;
pub mod command;
mod construct;
mod context;
mod desk;
mod device;
mod error;
mod free_ranges;
pub mod host_heap;
pub mod interop;
mod latch;
mod library;
pub mod mapping;
mod pool;
mod program;
mod queue;
pub mod race_detector;
pub mod reclaim;
mod roster;
mod runtime;
mod safe;
mod signal_mask;
pub mod strided;
mod sweeper;
mod sync;
pub mod table;
pub mod threads;
pub mod tool;
mod workers;

pub use addr::{DeviceAddr, HostAddr, HostRange};
pub use backend::{Backend, MemoryKind, Properties};
pub use command::{Axis, Geometry, KernelId, Value};
pub use construct::{Arg, Attach, Construct, Item, Label, MapFlags, Operation, Private, When};
pub use context::Context;
pub use device::{Device, MappingInfo, Place, Statistics};
pub use error::{Cause, Error, Fault, Result, Subject};
pub use library::{Kernel, Library};
pub use pool::Found;
pub use program::{Image, Program, Registry, Role, Symbol};
pub use queue::{Event, Hold, Legacy, Queue};
pub use runtime::{Config, Runtime};
pub use safe::{Buffer, Pinned, Scope, Source, View};
pub use sync::{bucket, prefetch};
pub use workers::{Cursor, Executor, Helpers, Job, Parts, Placement, Workers};
