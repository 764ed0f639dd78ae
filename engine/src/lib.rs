//! The engine of the Davit offload runtime. It tracks which host memory has a copy on which
//! device, moves the data, launches kernels and orders the work. It knows no C ABI and no
//! vendor: interfaces translate into a [`Construct`], and devices implement [`Backend`].
//!
//! Start from [`Runtime`] and [`Device`]. A function is `unsafe` only where it is given raw
//! addresses or runs code from an image.

mod addr;
pub mod backend;
pub mod command;
mod construct;
mod context;
mod device;
mod error;
mod latch;
pub mod mapping;
mod pool;
mod program;
pub mod reclaim;
mod runtime;
mod strided;
mod sync;
pub mod table;
mod workers;

pub use addr::{DeviceAddr, HostAddr, HostRange};
pub use backend::{Backend, MemoryKind, Properties};
pub use command::{Axis, Geometry, KernelId, Value};
pub use construct::{Arg, Attach, Construct, Item, Label, MapFlags, Operation, Private, When};
pub use context::Context;
pub use device::{Device, MappingInfo, Place};
pub use error::{Cause, Error, Result, Subject};
pub use program::{Image, Program, Role, Symbol};
pub use runtime::{Config, Runtime};
pub use workers::{Placement, Workers};
