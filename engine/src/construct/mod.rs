//! Constructs: the one form that every interface translates into, and how they run.
//!
//! A construct is planned as a whole, so an entry's count moves once however many items name
//! it. The order is always the same, which is why no two constructs can wait for each other:
//!
//! 1. [`claim`] every entry, creating those that are absent. Waits for a `Leaving` entry, whose owner
//!    waits for nothing. Waits for a `Filling` entry that is in the way only after aborting its own.
//! 2. Fill the new entries. Wait until the others are `Filled`: their creators need only step 1.
//!    If one has ended, before the filling or during the wait, go back to step 1.
//! 3. Attach pointers and settle the new entries. Wait until the others are `Settled`: their
//!    creators need only step 2.
//! 4. Launch.
//! 5. Release every entry, copy back, and unlink those that lost their last reference.
//!
//! A failure before step 5 aborts the unfilled entries and gives back the counts.

mod attach;
mod claim;
mod context;
mod describe;
mod executor;
mod exit;
mod launch;
mod plan;

pub use context::Context;
pub use describe::{Arg, Construct};
