//! Workers that help a thread with work which it could finish alone.
//!
//! The owner posts an *offer*, whose word counts the helpers that are inside its closure.
//!
//! 1. A worker takes an offer, and counts itself in, under the pool's mutex. The owner counts in those
//!    that [stand by](super::standby).
//! 2. The owner withdraws the offer under that mutex, unless every place has been taken. From then
//!    on the count only falls.
//! 3. A helper counts itself out with release ordering, and the owner waits for zero with acquire
//!    ordering. So the closure is not used after the owner goes on, and the owner sees its effects.
//!
//! The owner does steps 2 and 3 in a destructor, so they also hold when it unwinds.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::occupied::Occupied;
use super::parts::{Cursor, Parts};
use super::{Shared, State, Workers};
use crate::base::race_detector;
use crate::base::sync::{self, AtomicU64, AtomicUsize, lock};

/// In an offer's word: the owner sleeps on it.
const SLEEPING: u64 = 1;
const ONE_HELPER: u64 = 2;
const OWNER_S_FRAMES: usize = 1536;

pub(super) struct Offer {
    help: *const (dyn Fn(Option<usize>) + Sync),
    /// Places that no worker has taken. Written under the pool's mutex.
    places: AtomicUsize,
    word: AtomicU64,
    occupied: Occupied,
}

// SAFETY: `help` stands for a shared reference to something that is `Sync`.
unsafe impl Send for Offer {}
// SAFETY: as above.
unsafe impl Sync for Offer {}

/// The means to call for help, in [`Workers::with_helpers`].
pub struct Helpers<'a> {
    workers: &'a Workers,
    help: &'a (dyn Fn(Option<usize>) + Sync),
    offer: OnceCell<Arc<Offer>>,
}

impl Workers {
    /// Calls `body`, which may ask for workers to call `help`. Then waits for those that have come.
    /// `help` may be given a rank from zero, which tends to go to the same core each time.
    /// None is sure to come, and the process aborts if `help` panics on one.
    #[inline]
    pub fn with_helpers<R>(
        &self,
        help: &(dyn Fn(Option<usize>) + Sync),
        body: impl FnOnce(&Helpers<'_>) -> R,
    ) -> R {
        body(&Helpers { workers: self, help, offer: OnceCell::new() })
    }

    /// The `helpers` for [`share`](Self::share), where the memory bus bounds the work.
    pub fn memory_helpers(&self) -> usize {
        self.cores().min(8) - 1
    }

    /// Calls `work` once with each number below `parts`: here, and on up to `helpers` workers if
    /// they come in time. [`Parts`] says in which order.
    pub fn share(&self, parts: usize, helpers: usize, work: &(dyn Fn(usize) + Sync)) {
        let helpers = helpers.min(parts.saturating_sub(1));
        let parts = Parts::new(parts, helpers + 1);
        let work_from = |mut cursor| {
            while let Some(part) = parts.claim(&mut cursor) {
                work(part);
            }
        };
        self.with_helpers(&|rank| work_from(parts.join(rank)), |others| {
            others.call(helpers);
            work_from(Cursor::OWNER);
        });
    }
}

impl Helpers<'_> {
    /// Asks for `count` more helpers.
    pub fn call(&self, count: usize) {
        if count == 0 {
            return;
        }
        let offer = self.offer.get_or_init(|| {
            // SAFETY: only the lifetime changes, and rule 3 ends all uses within it.
            let help = unsafe {
                std::mem::transmute::<
                    &(dyn Fn(Option<usize>) + Sync),
                    &'static (dyn Fn(Option<usize>) + Sync),
                >(self.help)
            };
            Arc::new(Offer {
                help,
                places: AtomicUsize::new(0),
                word: AtomicU64::new(0),
                occupied: Occupied::by_caller(),
            })
        });
        race_detector::synchronize_on(&offer.places);
        let count = count - self.workers.0.standby.invite(offer, count);
        if count == 0 {
            return;
        }
        // Without a worker the owner does all the work.
        let _ = self.workers.0.post(count, |state| {
            let places = offer.places.load(Relaxed);
            offer.places.store(places + count, Relaxed);
            if places == 0 {
                state.offers.push_back(Arc::clone(offer));
            }
            state.places += count;
        });
    }

    /// Whether no helper is inside the closure at the moment.
    pub fn have_left(&self) -> bool {
        self.offer.get().is_none_or(|offer| offer.word.load(Acquire) < ONE_HELPER)
    }

    fn dismiss(&self, offer: &Arc<Offer>) {
        // Pairs with the store in `take_offer`, so that the last helper's count is seen.
        if offer.places.load(Acquire) > 0 {
            let pool = &self.workers.0;
            let mut state = lock(&pool.state);
            state.places -= offer.places.load(Relaxed);
            state.offers.retain(|other| !Arc::ptr_eq(other, offer));
            pool.publish_demand(&state);
        }
        if self.have_left() || sync::spin_longer(|| self.have_left()) {
            return;
        }
        self.workers.0.standby.withdraw(offer);
        if self.have_left() || sync::poll_briefly(|| self.have_left()) {
            return;
        }
        loop {
            let word = offer.word.fetch_or(SLEEPING, AcqRel) | SLEEPING;
            if word < ONE_HELPER {
                return;
            }
            sync::sleep_on(&offer.word, word, None);
        }
    }
}

impl Drop for Helpers<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(offer) = self.offer.get() {
            self.dismiss(offer);
            race_detector::synchronize_on(&offer.word);
        }
    }
}

impl State {
    /// Takes a place in the oldest offer (rule 1).
    pub(super) fn take_offer(&mut self) -> Option<Arc<Offer>> {
        let offer = self.offers.front()?;
        offer.word.fetch_add(ONE_HELPER, Relaxed);
        let places = offer.places.load(Relaxed) - 1;
        offer.places.store(places, Release);
        self.places -= 1;
        if places == 0 { self.offers.pop_front() } else { Some(Arc::clone(offer)) }
    }
}

impl Offer {
    /// Counts in the helper that is on that core, and returns a reference for it.
    pub(super) fn count_in(self: &Arc<Self>, core: usize) -> Arc<Self> {
        self.occupied.take(core);
        self.word.fetch_add(ONE_HELPER, Relaxed);
        Arc::clone(self)
    }

    pub(super) fn count_out(&self) {
        if self.word.fetch_sub(ONE_HELPER, Release) == ONE_HELPER | SLEEPING {
            sync::wake_all(&self.word);
        }
    }

    /// The caller is counted in.
    fn help(&self, rank: Option<usize>) {
        // The closure is on its owner's stack, and what it refers to is in the frames above. Following
        // those references would take one cache miss after another.
        sync::prefetch(self.help.cast::<[u8; OWNER_S_FRAMES]>());
        let abort = scopeguard::guard((), |()| std::process::abort());
        // SAFETY: this helper is counted in the word, so the owner has not gone on (rule 3).
        unsafe { (*self.help)(rank) };
        scopeguard::ScopeGuard::into_inner(abort);
        race_detector::synchronize_on(&self.word);
    }
}

impl Shared {
    /// Helps, after [`State::take_offer`], and then with any offers that follow at once.
    pub(super) fn accept(&self, offer: Arc<Offer>) {
        offer.occupied.join(&self.placement.cores);
        let mut next = Some((offer, None));
        while let Some((offer, rank)) = next {
            offer.help(rank);
            // First, so that the owner finds this worker there when it goes on.
            let slot = self.standby.occupy();
            offer.count_out();
            drop(offer);
            let invitation = slot.and_then(|it| it.wait(|| self.queued.0.load(Relaxed) > 0));
            next = invitation.map(|(offer, rank)| (offer, Some(rank)));
            if let Some((offer, _)) = &next {
                race_detector::synchronize_on(&offer.places);
            }
        }
    }
}
