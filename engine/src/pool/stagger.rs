//! Where large data starts in its block, on a device that has the host's caches.
//!
//! Large blocks start a page, and `malloc`'s start in its first line. The same elements of every
//! array would then compete for the same cache sets: with a stride that is a power of two, for a
//! small part of the cache. An odd number of steps gives each array other sets than its host copy.

use crate::addr::DeviceAddr;
use crate::sync::bucket;

/// Shorter data is not moved.
pub const ABOVE: usize = 1 << 20;
/// The alignment that is kept.
pub const STEP: usize = 256;
/// The most that data is moved. A copy to just ahead of its source's place in a page would make
/// its loads wait for its stores, so the ends of the page are left out.
pub const ROOM: usize = 13 * STEP;

/// How far data is moved in the block at `addr`.
#[inline]
pub fn of(addr: DeviceAddr) -> usize {
    ROOM - 2 * STEP * bucket(addr.0, 6)
}
