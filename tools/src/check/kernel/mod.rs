//! Checks each access of a kernel that `davit cc --check` has instrumented.
//!
//! Memory has two [`cells`] for each word: its last write, and its last read. A [`clock`] says whether
//! the access in a cell is ordered before the present one. That does not depend on which came first in
//! this run, so a race shows under any schedule. A [`team`] looks up each access's [`regions`] and tests
//! its cells in bulk, and leaves the few that may be mistakes to [`verdicts`] and [`messages`].

mod cells;
mod clock;
mod messages;
mod regions;
mod sites;
mod team;
mod verdicts;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use davit_backends::cpu::monitor::{LaunchMonitor, TeamMonitor};
use davit_engine::Device;
use davit_engine::tool::EventContext;
use rustc_hash::FxHashSet;

pub use self::cells::Slot;
pub use self::clock::is_under_way;
pub use self::messages::note_host_accessible;
pub use self::regions::note_main_stack;
use super::record::Record;
use crate::report::{Kind, Level};

/// Follows one launch.
pub struct Monitor {
    device: &'static Device,
    /// The kernel's name.
    name: &'static str,
    pub time: clock::LaunchTime,
    /// The records with bytes that the host has changed since they were sent.
    stale: Vec<Arc<Record>>,
    /// The part of the main thread's stack that has the host's variables.
    host_stack: Range<usize>,
    /// The memory without a record that teams may share, by its first byte.
    variables: Mutex<BTreeMap<usize, Arc<regions::Variable>>>,
    /// The mistakes that have been counted, with their files and lines.
    reported: Mutex<FxHashSet<Reported<(&'static str, u32)>>>,
}

type Reported<Site> = (Kind, Level, [Site; 2]);

impl Monitor {
    pub fn new(
        context: &EventContext<'_>,
        name: &'static str,
        stale: Vec<Arc<Record>>,
    ) -> Option<Arc<Self>> {
        let device = &**crate::running()?.devices.get(context.device.number())?;
        let (time, host_stack) =
            (clock::LaunchTime::begin(), regions::stack_above(std::ptr::from_ref(context).addr()));
        Some(Arc::new(Self {
            device,
            name,
            time,
            stale,
            host_stack,
            variables: Mutex::default(),
            reported: Mutex::default(),
        }))
    }
}

impl LaunchMonitor for Monitor {
    fn team_monitor(self: Arc<Self>) -> Box<dyn TeamMonitor> {
        Box::new(team::Team::new(self))
    }
}
