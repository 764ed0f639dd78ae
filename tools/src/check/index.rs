//! Finding a record by a device address.
//!
//! The blocks of a light run of a region come and go too fast to be worth sharing. They stay with
//! its thread until it ends, and go unchecked if another thread gets hold of them.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use davit_backends::lock;
use davit_engine::interface::PerThread;
use davit_engine::tool::Ranges;

use super::record::Record;

const OWN: usize = 16;
const RECENT: usize = 8;

#[derive(Default)]
pub struct Index {
    /// A trap's handler looks only here.
    pub shared: Ranges<Record>,
    threads: PerThread<Mutex<Nearby>>,
}

#[derive(Default)]
struct Nearby {
    own: Vec<Arc<Record>>,
    /// Shared ones, which may have been removed since.
    recent: [Option<Arc<Record>>; RECENT],
    misses: usize,
}

impl Index {
    /// Says whether it could, which it cannot over another record.
    pub fn insert(&self, record: &Arc<Record>, is_fleeting: bool) -> bool {
        let own = &mut lock(self.threads.own()).own;
        if is_fleeting && own.len() < OWN {
            own.push(Arc::clone(record));
            return true;
        }
        self.shared.insert(record.block.clone(), record)
    }

    #[inline]
    pub fn get(&self, addr: usize) -> Option<Arc<Record>> {
        let Nearby { own, recent, misses } = &mut *lock(self.threads.own());
        let is_it = |it: &&Arc<Record>| it.block.contains(&addr) && !it.is_removed.load(Acquire);
        own.iter().chain(recent.iter().flatten()).find(is_it).cloned().or_else(|| {
            *misses += 1;
            Some(Arc::clone(recent[*misses % RECENT].insert(self.shared.get(addr)?)))
        })
    }

    /// Call it before the record's block is used again.
    pub fn remove(&self, record: &Arc<Record>) {
        record.is_removed.store(true, Release);
        let own = &mut lock(self.threads.own()).own;
        match own.iter().position(|other| Arc::ptr_eq(other, record)) {
            Some(place) => drop(own.swap_remove(place)),
            None => drop(self.shared.remove(record.block.start)),
        }
    }

    /// The thread's construct is over.
    pub fn disown(&self) {
        lock(self.threads.own()).own.clear();
    }
}
