//! Device memory: the pool, where data sits in a block, frees that wait for queued work, and
//! pinned host ranges.

mod cache;
mod class;
mod deferred;
mod depot;
mod large;
mod pinned;
mod placement;
mod pool;
mod slab;
mod supply;

pub(crate) use deferred::{DeferredDrops, WorkSource};
pub use pinned::PinnedRanges;
pub(crate) use pinned::Pins;
pub use placement::BlockRequest;
pub use pool::BlockInfo;
pub(crate) use pool::Pool;
pub(crate) use slab::Block;
pub use slab::SlabRef;
pub(crate) use supply::PoolSet;
