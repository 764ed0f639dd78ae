//! The lock-free structures: the table of ranges, the reclamation of its nodes, and arenas of handles.

pub mod arena;
pub mod reclaim;
pub mod table;

use self::reclaim::{Guard, Participant};
use crate::base::threads::ThreadId;

/// What one thread needs in order to read and write any [`table::Table`].
pub struct NodeCache {
    /// Its spare nodes and its fingers.
    pub local: table::Local,
    /// The thread that made it. It cannot be sent to another.
    pub thread: ThreadId,
    participant: Participant,
}

impl Default for NodeCache {
    fn default() -> Self {
        // Standing pins have a model of their own, and would multiply the others' schedules.
        let participant =
            if cfg!(loom) { Participant::default() } else { Participant::with_standing_pin() };
        Self { local: table::Local::default(), thread: ThreadId::default(), participant }
    }
}

impl NodeCache {
    /// See [`Participant::pin`].
    #[inline(always)]
    pub fn pin(&self) -> Guard {
        self.participant.pin()
    }
}
