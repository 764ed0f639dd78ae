//! Events: named points in queues.

use std::sync::Arc;
use std::time::Duration;

use super::inbox::{Inbox, Step};
use super::marker::{Marker, Markers, Stamp};
use super::{Queue, stream};
use crate::base::sync::{Mutex, lock};
use crate::base::{Cause, Error, Result};
use crate::hal::{Recording, Signal};

/// Stands for the work that a queue held when the event was last recorded on it. It belongs to
/// no device. Recording it again, or dropping it, does not affect the waits that have begun.
/// An event that was never recorded counts as complete.
#[derive(Default)]
pub struct Event {
    markers: Mutex<Markers>,
    is_untimed: bool,
    /// The vendor's event behind it, which libraries may record and wait for too.
    shared: Option<Arc<dyn Signal>>,
}

/// Holds up a queue until it is dropped. See [`Queue::hold`].
pub struct Hold(Arc<Marker>);

impl Event {
    /// An event that only orders work: [`Self::seconds_since`] refuses it.
    pub fn untimed() -> Self {
        Self { is_untimed: true, ..Self::default() }
    }

    /// The same event, recorded in `signal` whenever a stream of that one's device records it.
    pub fn shared_as(self, signal: Arc<dyn Signal>) -> Self {
        Self { shared: Some(signal), ..self }
    }

    fn recording(&self) -> Recording {
        let own = if self.is_untimed { Recording::Untimed } else { Recording::Timed };
        self.shared.clone().map_or(own, Recording::In)
    }

    fn marker(&self) -> Option<Arc<Marker>> {
        lock(&self.markers).latest().or_else(|| Some(Marker::of(Ok(self.shared.clone()?))))
    }

    /// Waits until its queue has passed the latest record on to a stream, or has come to it.
    pub fn await_record(&self) {
        self.marker().and_then(|marker| marker.wait(None));
    }

    /// Whether that work is done, or the error if it failed.
    pub fn query(&self) -> Result<bool> {
        self.marker().map_or(Ok(true), |marker| {
            marker.outcome().map_or(Ok(false), |stamp| stamp?.is_done(false))
        })
    }

    /// Waits for that work, and returns its error.
    pub fn synchronize(&self) -> Result<()> {
        self.wait(None).map(drop)
    }

    /// As [`Self::query`], after waiting for up to about `limit`.
    pub fn wait(&self, limit: Option<Duration>) -> Result<bool> {
        self.marker().map_or(Ok(true), |marker| {
            marker.wait(limit).map_or(Ok(false), |stamp| stamp?.is_done(limit.is_none()))
        })
    }

    fn stamp(&self) -> Result<Stamp> {
        if self.is_untimed {
            return Err(Error::invalid("the event was created without timing"));
        }
        let marker =
            self.marker().ok_or_else(|| Error::invalid("the event has never been recorded"))?;
        let stamp = marker.outcome().ok_or(Cause::NotReady)??;
        if stamp.is_done(false)? { Ok(stamp) } else { Err(Cause::NotReady.into()) }
    }

    /// The seconds from `start` to this event; negative if this came first. A device with streams
    /// has its own clock, so its events can be compared only with each other.
    pub fn seconds_since(&self, start: &Self) -> Result<f64> {
        let seconds = match (start.stamp()?, self.stamp()?) {
            (Stamp::Time(start), Stamp::Time(end)) => {
                Some((end - start).as_secs_f64() - (start - end).as_secs_f64())
            }
            (Stamp::Signal(start), Stamp::Signal(end)) => end.seconds_since(&*start)?,
            _ => None,
        };
        seconds.ok_or_else(|| Error::invalid("the events were timed by different devices' clocks"))
    }
}

impl Queue {
    /// Makes `event` stand for everything submitted so far.
    pub fn record(&self, event: &Event) {
        self.record_and(event, |inbox| {
            // The event may stand for work that a library has put in the stream.
            if self.0.streams {
                self.0.note_epoch(inbox);
            }
        });
    }

    /// Also lets `note` change the inbox, at the same instant.
    pub(super) fn record_and(&self, event: &Event, note: impl FnOnce(&mut Inbox)) {
        // The event stays locked until the marker is in the queue. Otherwise another thread
        // could make this queue wait for it, ahead of it.
        let mut markers = lock(&event.markers);
        let is_due = self.0.append(|inbox| {
            inbox.streak = 0;
            inbox.push(Step::Record(markers.fresh(event.recording())));
            note(inbox);
        });
        drop(markers);
        if is_due {
            self.0.start();
        }
    }

    /// Makes later commands wait for `event`, and fail if it does. This blocks no thread.
    pub fn wait_for(&self, event: &Event) {
        let Some(mut marker) = event.marker() else { return };
        self.0.submit_with(|inbox| {
            // A shared signal may have been recorded again by the time that a worker gets here.
            if event.shared.is_some()
                && !(self.0.streams && inbox.unfinished == 0 || stream::is_in_callback())
                && let Some(signal) = marker.signal()
            {
                marker = Marker::of(signal.snapshot());
            }
            inbox.push(Step::Wait(marker));
        });
    }

    /// Makes later commands wait until the result is dropped. This blocks no thread.
    pub fn hold(&self) -> Hold {
        let marker = Arc::<Marker>::default();
        self.0.submit(Step::Wait(Arc::clone(&marker)));
        Hold(marker)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.reach(Ok(Stamp::now())).iter().for_each(super::Shared::start);
    }
}
