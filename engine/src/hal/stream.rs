//! A device's own in-order queues, such as CUDA's streams, and the events in them.

use std::any::Any;
use std::sync::Arc;

use crate::base::{Command, Result, Value};

/// An in-order queue of the device's own. Any thread may use it.
///
/// # Safety
/// As for [`Backend`](super::Backend), and it reports work as done only when it is.
pub unsafe trait Stream: Send + Sync {
    /// What the vendor's runtime knows it by.
    fn handle(&self) -> usize;

    /// Whether [`Self::start`] would return without waiting for earlier work.
    fn is_prompt(&self, command: &Command) -> bool;

    /// Adds a command. A launch's arguments are among `values`.
    ///
    /// # Safety
    /// As for [`Backend::submit`](super::Backend::submit), until the stream is done with it.
    unsafe fn start(&self, command: &Command, values: &[Value]) -> Result<()>;

    /// Marks the point that the stream has been filled to.
    fn record(&self, recording: &Recording) -> Result<Arc<dyn Signal>>;

    /// Has a thread of the device's call `callback` when the work so far is over. Later commands
    /// wait for it. It must not use the device.
    fn call(&self, callback: Box<dyn FnOnce(Result<()>) + Send>) -> Result<()>;

    /// Makes later commands wait for a point, unless it is another vendor's. Says whether it did.
    fn wait_for(&self, signal: &dyn Signal) -> Result<bool>;

    /// Whether all its work is done.
    fn query(&self) -> Result<bool>;

    /// Waits until it is. After an error none of it is still running.
    fn synchronize(&self) -> Result<()>;
}

/// Where a [`Stream`] is to mark a point.
#[derive(Clone, Default)]
pub enum Recording {
    /// In a new signal that only orders work, which is the quickest.
    #[default]
    Untimed,
    /// In a new one that also has the time.
    Timed,
    /// In this one, or else in a timed one if this is another device's.
    In(Arc<dyn Signal>),
}

/// A point in a [`Stream`].
pub trait Signal: Any + Send + Sync {
    /// Whether the stream has come to it.
    fn query(&self) -> Result<bool>;

    /// Waits until it has.
    fn synchronize(&self) -> Result<()>;

    /// One that keeps to the same point when this is recorded again.
    fn snapshot(&self) -> Result<Arc<dyn Signal>>;

    /// The time since another point, if one clock measured both. Both have been reached.
    fn seconds_since(&self, start: &dyn Signal) -> Result<Option<f64>>;
}
