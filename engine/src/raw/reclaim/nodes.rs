//! The memory of the table's nodes and entries.
//!
//! They are cut from chunks that grow into huge pages, since at a million mappings a look-up would
//! otherwise spend most of its time on TLB misses, and `malloc` doubles the size of an entry to
//! align it. Freed nodes are reused. When there are many, the [`sweeper`] gives
//! their pages back to the system, and keeps the addresses. Nothing else here waits.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::ops::Range;
use std::ptr::{NonNull, null_mut, with_exposed_provenance_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::mm::{Advice, madvise};

use crate::base::sync::{AtomicPtr, Mutex, lock};
use crate::base::{PAGE, sweeper};

pub(super) const LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// The bytes of free nodes of one size that are worth giving back.
const MANY: usize = 2 << 20;

static SWEEP: sweeper::Task = sweeper::Task::new(super::trim_nodes);

struct Free {
    next: *mut Free,
}

/// The nodes of one size.
#[derive(Default)]
pub struct Nodes {
    /// Anybody pushes. The holder of `stock` takes them all at once, so there is no ABA.
    returned: AtomicPtr<Free>,
    /// About how many bytes that list has, and whether it has had [`MANY`] since the last trim.
    returned_bytes: AtomicUsize,
    is_trim_due: AtomicBool,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    free: *mut Free,
    /// Runs of free nodes that are on no list, and whose pages may be absent.
    runs: Vec<Range<usize>>,
    /// The size of the latest chunk.
    chunk: usize,
    /// Every chunk, in address order.
    chunks: Vec<Range<usize>>,
}

impl Stock {
    fn has_in_chunk(&self, addr: usize) -> bool {
        let index = self.chunks.partition_point(|chunk| chunk.end <= addr);
        self.chunks.get(index).is_some_and(|chunk| chunk.contains(&addr))
    }
}

// SAFETY: the stock owns the memory that it points to.
unsafe impl Send for Stock {}

fn layout_of(size: usize) -> Layout {
    Layout::from_size_align(size, if size < HUGE_PAGE { LINE } else { HUGE_PAGE })
        .expect("the size is small")
}

fn from_system(size: usize) -> NonNull<u8> {
    let layout = layout_of(size);
    // SAFETY: the size is not zero.
    let block =
        NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
    if size >= HUGE_PAGE {
        // SAFETY: the range is ours, and the advice, if it is taken, changes no content.
        let _ = unsafe { madvise(block.as_ptr().cast(), size, Advice::LinuxHugepage) };
    }
    block
}

impl Nodes {
    const FIRST_CHUNK: usize = if cfg!(loom) { LINE } else { 32 << 10 };

    #[cfg(not(loom))]
    pub(super) const fn new() -> Self {
        let stock = Stock { free: null_mut(), runs: Vec::new(), chunk: 0, chunks: Vec::new() };
        Self {
            returned: AtomicPtr::new(null_mut()),
            returned_bytes: AtomicUsize::new(0),
            is_trim_due: AtomicBool::new(false),
            stock: Mutex::new(stock),
        }
    }

    /// A place that nobody else has.
    ///
    /// # Safety
    /// `size` is a few whole cache lines, and the same in every call.
    pub unsafe fn allocate(&self, size: usize) -> NonNull<u8> {
        // Rather than wait for another thread, take a single node from the system. It goes back when it
        // comes up for reuse, or the supply would grow with each such meeting.
        let Ok(mut stock) = self.stock.try_lock() else { return from_system(size) };
        if stock.free.is_null() && !self.returned.load(Relaxed).is_null() {
            stock.free = self.take_returned();
        }
        while let Some(place) = NonNull::new(stock.free) {
            // SAFETY: it is on the list, which is ours.
            stock.free = unsafe { place.as_ref() }.next;
            if stock.has_in_chunk(place.addr().get()) {
                return place.cast();
            }
            // SAFETY: a node that is in no chunk is a single one, with this layout. It is free.
            unsafe { dealloc(place.as_ptr().cast(), layout_of(size)) };
        }
        if stock.runs.is_empty() {
            stock.chunk = (4 * stock.chunk).clamp(Self::FIRST_CHUNK, HUGE_PAGE);
            let (chunk, len) = (from_system(stock.chunk), stock.chunk / size * size);
            let start = chunk.as_ptr().expose_provenance();
            stock.runs.push(start..start + len);
            let index = stock.chunks.partition_point(|chunk| chunk.start < start);
            stock.chunks.insert(index, start..start + len);
        }
        let run = stock.runs.last_mut().expect("there is one now");
        let place = with_exposed_provenance_mut(run.start);
        run.start += size;
        stock.runs.pop_if(|run| run.start == run.end);
        NonNull::new(place).expect("it lies in a chunk")
    }

    fn take_returned(&self) -> *mut Free {
        self.returned_bytes.store(0, Relaxed);
        // Acquire pairs with the push in `free`.
        self.returned.swap(null_mut(), Acquire)
    }

    /// Takes back a place.
    ///
    /// # Safety
    /// It is from [`Self::allocate`] with that size, and is the caller's.
    pub unsafe fn free(&self, place: NonNull<u8>, size: usize) {
        let place = place.cast::<Free>();
        let _ = self.returned.fetch_update(Release, Relaxed, |next| {
            // SAFETY: the place is the caller's, and a node is larger than a link.
            unsafe { place.write(Free { next }) };
            Some(place.as_ptr())
        });
        if self.returned_bytes.fetch_add(size, Relaxed) >= MANY {
            self.is_trim_due.store(true, Relaxed);
            SWEEP.request();
        }
    }

    /// Gives the system the pages that have only free nodes, if many nodes have been freed. Says
    /// whether they had.
    ///
    /// # Safety
    /// `size` is the one that [`Self::allocate`] is given.
    pub unsafe fn trim(&self, size: usize) -> bool {
        if !self.is_trim_due.swap(false, Relaxed) {
            return false;
        }
        let mut stock = lock(&self.stock);
        let lists = [std::mem::replace(&mut stock.free, null_mut()), self.take_returned()];
        let mut runs = std::mem::take(&mut stock.runs);
        drop(stock);
        let join = |next: &mut Range<usize>, run: &mut Range<usize>| {
            let do_touch = run.end == next.start || next.end == run.start;
            if do_touch {
                *run = run.start.min(next.start)..run.end.max(next.end);
            }
            do_touch
        };
        for mut node in lists {
            while !node.is_null() {
                let start = node.expose_provenance();
                let mut place = start..start + size;
                if !runs.last_mut().is_some_and(|run| join(&mut place, run)) {
                    runs.push(place);
                }
                // SAFETY: it is on a list that we have taken.
                node = unsafe { (*node).next };
            }
        }
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(join);
        for run in &runs {
            let pages = run.start.next_multiple_of(PAGE)..run.end / PAGE * PAGE;
            if !pages.is_empty() {
                let start = with_exposed_provenance_mut(pages.start);
                // SAFETY: the pages are ours, and a free node's content does not matter.
                let _ = unsafe { madvise(start, pages.len(), Advice::LinuxDontNeed) };
            }
        }
        // The shortest are used first, since they have their pages.
        runs.sort_unstable_by_key(|run| std::cmp::Reverse(run.len()));
        runs.shrink_to_fit();
        lock(&self.stock).runs.append(&mut runs);
        true
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_were_taken_singly_do_not_join_the_supply() {
        let nodes = Nodes::new();
        // SAFETY: the size is always one line, and each place is freed once.
        unsafe {
            let first = nodes.allocate(LINE);
            let stock = lock(&nodes.stock);
            let singles = [(); 3].map(|()| nodes.allocate(LINE));
            assert!(!singles.iter().any(|single| stock.has_in_chunk(single.addr().get())));
            drop(stock);
            [first].into_iter().chain(singles).for_each(|place| nodes.free(place, LINE));
            assert_eq!(nodes.allocate(LINE), first);
            assert_eq!(nodes.allocate(LINE), first.add(LINE));
        }
    }
}
