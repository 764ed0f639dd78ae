//! The lowest layer: plain data, errors, synchronization, per-thread state and forks.

mod addr;
mod biased;
pub mod clock;
mod command;
mod error;
pub mod fork;
mod free_ranges;
pub mod host_heap;
mod item;
mod latch;
mod per_thread;
pub mod race_detector;
pub mod signals;
pub mod stack;
pub mod strided;
pub mod sweeper;
pub mod sync;
pub mod threads;

pub use addr::{DeviceAddr, HostAddr, HostRange, MemoryKind, PAGE, POINTER, Span};
pub use biased::{Biased, register_membarrier};
pub use command::{Axis, Batch, Command, Geometry, KernelId, Route, TeamInfo, Transfer, Value};
pub use error::{Cause, Error, Fault, Result, Subject};
pub use free_ranges::FreeRanges;
pub use item::{Attach, Item, Label, MapFlags, Mapping, Operation, Storage, When};
pub(crate) use latch::Latch;
pub use per_thread::{PerThread, ThreadOwned};
