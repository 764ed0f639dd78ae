//! What a tool keeps about ranges of addresses, in the engine's own lock-free [`Table`].

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::with_exposed_provenance;
use std::sync::{Arc, Mutex};

use crate::construct::Context;
use crate::raw::NodeCache;
use crate::raw::reclaim::{Guard, ticket};
use crate::raw::table::{Record, Span, Table};

/// Removals between two tickets, which let the removed values be dropped.
const BATCH: usize = 256;

/// Values for ranges that do not overlap. What is left in it when it is dropped is leaked.
///
/// It takes values through a shared reference, so it must not pass for one of a shorter-lived type:
///
/// ```compile_fail
/// use davit_engine::tool::Ranges;
/// fn widen<'a>(it: &'a Ranges<for<'b> fn(&'b u8)>) -> &'a Ranges<fn(&'static u8)> {
///     it
/// }
/// ```
pub struct Ranges<T> {
    /// A record's value is from [`Arc::into_raw`], and is released a grace period after it goes.
    table: Table,
    values: PhantomData<Mutex<Arc<T>>>,
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { table: Table::default(), values: PhantomData }
    }
}

impl<T: Send + Sync + 'static> Ranges<T> {
    fn value(record: Record, _guard: &Guard) -> Arc<T> {
        let value = with_exposed_provenance(record.value);
        // SAFETY: the record was found under the guard, so the table's reference still stands.
        unsafe {
            Arc::increment_strong_count(value);
            Arc::from_raw(value)
        }
    }

    /// Adds a value for a range that is not empty, unless another overlaps it. Says whether it did.
    pub fn insert(&self, range: Range<usize>, value: &Arc<T>) -> bool {
        let (span, raw) =
            (Span { begin: range.start, end: range.end }, Arc::into_raw(value.clone()));
        Context::with(|context| {
            let nodes = &mut context.thread.cache.nodes;
            let record = Record { span, value: raw.expose_provenance() };
            let is_in = self.table.insert(record, &nodes.pin(), &mut nodes.local).is_ok();
            nodes.local.collect();
            if !is_in {
                // SAFETY: nobody has seen this reference.
                unsafe { Arc::decrement_strong_count(raw) };
            }
            is_in
        })
    }

    /// The value of the range that holds `addr`.
    #[inline]
    pub fn get(&self, addr: usize) -> Option<Arc<T>> {
        Context::with(|context| {
            let nodes = &mut context.thread.cache.nodes;
            let guard = nodes.pin();
            self.table
                .get(addr, &guard, Some(&nodes.local.fingers))
                .map(|record| Self::value(record, &guard))
        })
    }

    /// Removes the range that holds `addr`.
    pub fn remove(&self, addr: usize) -> Option<Arc<T>> {
        Context::with(|context| {
            let nodes = &mut context.thread.cache.nodes;
            let removed = self.unlink(addr, nodes);
            nodes.local.collect();
            thread_local!(static REMOVALS: Cell<usize> = const { Cell::new(1) });
            if REMOVALS.replace(REMOVALS.get() + 1).is_multiple_of(BATCH) {
                ticket();
            }
            removed
        })
    }

    fn unlink(&self, addr: usize, nodes: &mut NodeCache) -> Option<Arc<T>> {
        let guard = nodes.pin();
        let record = self.table.get(addr, &guard, Some(&nodes.local.fingers))?;
        self.table.remove(record, &guard, &mut nodes.local).then(|| {
            let raw = with_exposed_provenance::<T>(record.value);
            // SAFETY: we unlinked it, so the table's reference is ours to release.
            unsafe { guard.defer(move || Arc::decrement_strong_count(raw)) };
            Self::value(record, &guard)
        })
    }

    /// The values, in address order.
    pub fn values(&self) -> Vec<Arc<T>> {
        Context::with(|context| {
            let nodes = &mut context.thread.cache.nodes;
            let guard = nodes.pin();
            self.table.iter(&guard).map(|record| Self::value(record, &guard)).collect()
        })
    }
}
