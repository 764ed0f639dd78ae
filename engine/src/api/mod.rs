//! What programs and interfaces call: a runtime, the methods of its devices, and the safe API.
//!
//! A [`Buffer`] owns device memory. A [`Scope`] borrows buffers and slices for one queue, and waits
//! for that queue before it gives them back. So the borrow checker vouches for the addresses.

mod buffer;
mod device;
pub mod interop;
mod library;
mod mappings;
mod memory;
#[cfg(feature = "interfaces")]
mod ranges;
mod runtime;
mod scope;
#[cfg(feature = "interfaces")]
mod transaction;

pub use buffer::Buffer;
pub use device::Statistics;
pub use library::{Kernel, Library};
pub use mappings::MappingInfo;
pub use memory::Pinned;
#[cfg(feature = "interfaces")]
pub use ranges::Ranges;
pub use runtime::Runtime;
pub use scope::{Scope, Source, View};
#[cfg(feature = "interfaces")]
pub use transaction::{Resource, Transaction};
