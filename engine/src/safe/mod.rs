//! Memory, copies and mappings without `unsafe`: the borrow checker vouches for the addresses.
//!
//! A [`Buffer`] owns device memory. A [`Scope`] borrows buffers and slices for one queue, and
//! waits for that queue before it gives them back.

mod buffer;
mod scope;

pub use buffer::{Buffer, Pinned};
pub use scope::{Scope, Source, View};
