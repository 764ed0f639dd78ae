//! Signals: events, with the failures that nobody has waited for yet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use davit_engine::{Error, Event, Result};

use crate::process::lock;

/// The first failure of some work, until a wait takes it.
pub type Outcome = Arc<Mutex<Option<Error>>>;

#[derive(Default)]
pub struct Signal {
    pub event: Event,
    pub outcome: Outcome,
    /// The address of its offload's status, or 0.
    pub status: usize,
}

#[derive(Default)]
pub struct Signals(pub Mutex<HashMap<usize, Arc<Signal>>>);

impl Signals {
    pub fn get(&self, key: usize) -> Result<Arc<Signal>> {
        let unknown =
            || Error::invalid(format!("no offload on this device has had the signal {key:#x}"));
        lock(&self.0).get(&key).cloned().ok_or_else(unknown)
    }
}
