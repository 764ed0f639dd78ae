//! Remembering what an address of the program's stands for, since working that out is slow.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use davit_backends::lock;
use davit_engine::bucket;

const RECENT: usize = 1024;

/// An address, and how many images and programs had gone when it was asked about.
type Key = (usize, usize);

/// A value for each address. Values last for good, and a known one is found without writing.
pub struct Memo<T: 'static> {
    /// Null, or one of `all`.
    recent: [AtomicPtr<(Key, T)>; RECENT],
    all: Mutex<BTreeMap<Key, &'static (Key, T)>>,
}

impl<T: Sync> Memo<T> {
    /// An empty one.
    #[allow(clippy::new_without_default, reason = "it is only for statics")]
    pub const fn new() -> Self {
        Self { recent: [const { AtomicPtr::new(null_mut()) }; _], all: Mutex::new(BTreeMap::new()) }
    }

    /// The value for `addr`. If there is none, `make` is called with no lock held.
    #[inline]
    pub fn get(&self, addr: usize, make: impl FnOnce() -> T) -> &'static T {
        let key = (addr, davit_engine::tool::unloads());
        let slot = &self.recent[bucket(addr, RECENT)];
        // SAFETY: see `recent`; those are never freed.
        match unsafe { slot.load(Acquire).as_ref() } {
            Some((known, value)) if *known == key => value,
            _ => self.find(key, slot, make),
        }
    }

    #[cold]
    fn find(&self, key: Key, slot: &AtomicPtr<(Key, T)>, make: impl FnOnce() -> T) -> &'static T {
        let known = lock(&self.all).get(&key).copied();
        let entry = known.unwrap_or_else(|| {
            let value = make();
            lock(&self.all).entry(key).or_insert_with(|| Box::leak(Box::new((key, value))))
        });
        slot.store(std::ptr::from_ref(entry).cast_mut(), Release);
        &entry.1
    }
}
