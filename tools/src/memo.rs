//! Remembering what an address of the program's stands for, since working that out is slow.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use davit_backends::lock;
use rustc_hash::FxBuildHasher;

const SETS: usize = 1024;
/// The keys that can share a set. If two in use had to share a slot, each call would take the lock.
const WAYS: usize = 4;

/// A key, and how many images and programs had gone when it was asked about.
type Dated<K> = (K, usize);
type Entry<T, K> = (Dated<K>, T);

/// A value for each address, or other key made of addresses. Values last for good, and a known one is
/// found without writing.
pub struct Memo<T: 'static, K: 'static = usize> {
    /// Null, or one of `all`. Each set has its newest first.
    recent: [[AtomicPtr<Entry<T, K>>; WAYS]; SETS],
    all: Mutex<BTreeMap<Dated<K>, &'static Entry<T, K>>>,
}

impl<T: Sync, K: Copy + Hash + Ord + Sync> Memo<T, K> {
    /// An empty one.
    #[allow(clippy::new_without_default, reason = "it is only for statics")]
    pub const fn new() -> Self {
        let recent = [const { [const { AtomicPtr::new(null_mut()) }; _] }; _];
        Self { recent, all: Mutex::new(BTreeMap::new()) }
    }

    /// The value for `key`. If there is none, `make` is called with no lock held.
    #[inline]
    pub fn get(&self, key: K, make: impl FnOnce() -> T) -> &'static T {
        let (set, key) = (self.set_of(key), (key, davit_engine::tool::unloads()));
        // SAFETY: see `recent`; those are never freed.
        let mut entries = set.iter().map_while(|slot| unsafe { slot.load(Acquire).as_ref() });
        match entries.find(|(known, _)| *known == key) {
            Some((_, value)) => value,
            None => self.find(key, make),
        }
    }

    #[inline]
    fn set_of(&self, key: K) -> &[AtomicPtr<Entry<T, K>>; WAYS] {
        &self.recent[FxBuildHasher.hash_one(key) as usize % SETS]
    }

    #[cold]
    fn find(&self, key: Dated<K>, make: impl FnOnce() -> T) -> &'static T {
        let known = lock(&self.all).get(&key).copied();
        let entry = known.unwrap_or_else(|| {
            let value = make();
            lock(&self.all).entry(key).or_insert_with(|| Box::leak(Box::new((key, value))))
        });
        let newest = std::ptr::from_ref(entry).cast_mut();
        self.set_of(key.0).iter().fold(newest, |newer, slot| slot.swap(newer, AcqRel));
        &entry.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static SQUARES: Memo<usize> = Memo::new();

    #[test]
    fn keys_of_one_set_are_made_once_and_found_without_the_lock() {
        let shares_set = |key: &usize| std::ptr::eq(SQUARES.set_of(*key), SQUARES.set_of(0));
        let keys: Vec<usize> = (0..).filter(shares_set).take(3 * WAYS).collect();
        let check = |key: &usize| assert_eq!(*SQUARES.get(*key, || unreachable!()), key * key);
        keys.iter().for_each(|&key| assert_eq!(*SQUARES.get(key, || key * key), key * key));
        keys.iter().for_each(check);
        lock(&SQUARES.all).clear();
        keys[2 * WAYS..].iter().for_each(check);
    }
}
