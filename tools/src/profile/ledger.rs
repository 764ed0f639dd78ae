//! What has been copied where, to tell which copies were needless. It compares hashes of the
//! host's bytes, so it works on any device.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::lock;
use davit_engine::backend::{Command, Route, Transfer, bucket};
use davit_engine::interface::Mapping;
use davit_engine::tool::{EventContext, MappedItem, Site};
use davit_engine::{HostAddr, Storage};
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_64;

use super::{Profile, Rows, Subject, Total};

const SHARDS: usize = 4096;
/// The places that a shard knows. Past that it starts afresh, and may overlook some waste.
const PLACES: usize = 64;
/// A range is mapped in a loop from this time on.
const LOOP: u32 = 3;

#[derive(Clone, Copy)]
pub(super) enum Waste {
    SentAgain,
    FetchedAgain,
    CameBackUnchanged,
    WentBackUnchanged,
    Unused,
    Remapped,
}

impl Waste {
    /// Each with its description and its remedy.
    pub const ALL: [(&str, &str); 6] = [
        ("the same bytes sent again", "send it once, and keep it mapped"),
        ("the same bytes fetched again", "fetch it only after a kernel has changed it"),
        ("came back unchanged", "map it `to`, not `tofrom`"),
        ("sent back unchanged", "leave it on the device between kernels"),
        ("sent and never used", "drop it, or map it `alloc`"),
        ("mapped and unmapped in a loop", "put `target data` around the loop"),
    ];
}

/// A copy between the host and a device, or the first run of a strided one.
pub(super) struct Crossing {
    route: Route,
    host: usize,
    device: usize,
    len: usize,
    /// Of its bytes, unless it is strided.
    hash: Option<u64>,
}

impl Crossing {
    /// # Safety
    /// The host's bytes that it copies are readable.
    #[inline]
    pub unsafe fn of(command: &Command) -> Option<Self> {
        let Transfer { route, to, from, len } = command.runs()?.0;
        let (host, device) = match route {
            Route::ToDevice => (from, to),
            Route::ToHost => (to, from),
            Route::OnDevice => return None,
        };
        // SAFETY: the host's bytes of a copy that is being reported are readable.
        let bytes = || unsafe { std::slice::from_raw_parts(HostAddr(host).as_ptr(), len) };
        let hash = matches!(command, Command::Copy(_)).then(|| XxHash3_64::oneshot(bytes()));
        Some(Self { route, host, device, len, hash })
    }
}

/// A device, and the host address of mapped bytes or the device address of others.
type Key = (usize, usize);

#[derive(Default)]
struct Place {
    /// The last copy that started here: its route, length and hash.
    last: Option<(Route, usize, u64)>,
    /// What has been sent and may not have been read.
    unread: Option<Unread>,
    /// No kernel can have the address of the entry that starts here.
    is_sealed: bool,
    /// The address of the site that last mapped it, and how often in a row.
    mapped: (usize, u32),
}

struct Unread {
    subject: &'static Subject,
    total: Total,
    /// Where the copies begin and end, and when the last was made.
    bytes: (usize, usize),
    time: u64,
}

#[derive(Default)]
#[repr(C, align(64))]
struct Shard {
    /// How many are sealed. Written under the mutex.
    sealed: AtomicUsize,
    places: Mutex<Places>,
}

/// Few shards have more than one place in use, so the latest is kept beside the lock.
#[derive(Default)]
#[repr(C)]
struct Places {
    key: Key,
    latest: Place,
    others: FxHashMap<Key, Place>,
}

impl Places {
    #[cold]
    fn turn_to(&mut self, key: Key, sealed: &AtomicUsize) {
        let place = self.others.remove(&key).unwrap_or_default();
        let old =
            (std::mem::replace(&mut self.key, key), std::mem::replace(&mut self.latest, place));
        if old.0 != Key::default() {
            self.others.insert(old.0, old.1);
        }
        if self.others.len() >= PLACES {
            self.others.clear();
            sealed.store(self.latest.is_sealed.into(), Relaxed);
        }
    }
}

pub(super) struct Ledger(Box<[Shard]>);

impl Default for Ledger {
    fn default() -> Self {
        Self((0..SHARDS).map(|_| Shard::default()).collect())
    }
}

impl Ledger {
    #[inline]
    fn shard(&self, addr: usize) -> &Shard {
        &self.0[bucket(addr, SHARDS)]
    }

    #[inline]
    fn with<R>(
        &self,
        context: &EventContext<'_>,
        addr: usize,
        body: impl FnOnce(&mut Place) -> R,
    ) -> R {
        let Shard { places, sealed } = self.shard(addr);
        let (places, key) = (&mut *lock(places), (context.device.number(), addr));
        if places.key != key {
            places.turn_to(key, sealed);
        }
        let place = &mut places.latest;
        let (was_sealed, result) = (place.is_sealed, body(place));
        sealed.store(
            sealed.load(Relaxed) + usize::from(place.is_sealed) - usize::from(was_sealed),
            Relaxed,
        );
        result
    }
}

impl Profile {
    /// Ends the wait for a place's data to be read.
    #[inline]
    fn settle(&self, place: &mut Place, rows: &mut Rows) {
        if let Some(Unread { subject, total, time, .. }) = place.unread.take()
            && (place.is_sealed || !self.has_read_since(time))
        {
            rows.of(subject).waste[Waste::Unused as usize] += total;
        }
    }

    pub(super) fn settle_all(&self) -> Rows {
        let mut rows = Rows::default();
        for shard in &self.ledger.0 {
            let Places { latest, others, .. } = &mut *lock(&shard.places);
            others.values_mut().chain([latest]).for_each(|place| self.settle(place, &mut rows));
        }
        rows
    }

    pub(super) fn mapped(&self, context: &EventContext<'_>, mapping: &Mapping, storage: Storage) {
        let site = std::ptr::from_ref::<Site>(context.origin.site).addr();
        self.ledger.with(context, mapping.range.begin().0, |place| {
            let (last, count) = place.mapped;
            place.mapped = (site, if last == site { count.saturating_add(1) } else { 1 });
            place.is_sealed = storage == Storage::Pooled;
        });
    }

    /// The memory at `addr` is unmapped or freed.
    pub(super) fn ended(&self, context: &EventContext<'_>, addr: usize, rows: &mut Rows) {
        self.ledger.with(context, addr, |place| {
            self.settle(place, rows);
            place.is_sealed = false;
        });
    }

    /// A kernel is given the entry's address, or any kernel might be.
    #[inline]
    pub(super) fn exposed(&self, context: &EventContext<'_>, mapping: &Mapping) {
        let addr = mapping.range.begin().0;
        if self.ledger.shard(addr).sealed.load(Relaxed) > 0 {
            self.ledger.with(context, addr, |place| place.is_sealed = false);
        }
    }

    /// Takes in a copy that is done, and says in which ways it was a waste.
    #[inline]
    pub(super) fn copied(
        &self,
        context: &EventContext<'_>,
        (&Crossing { route, host, device, len, hash }, found): (&Crossing, Option<&MappedItem>),
        subject: &'static Subject,
        (total, time): (Total, u64),
        rows: &mut Rows,
    ) -> [Option<Waste>; 2] {
        let this = hash.map(|hash| (route, len, hash));
        let compare = |place: &mut Place| match (std::mem::replace(&mut place.last, this)?, this?) {
            ((_, len, hash), (_, new_len, new_hash)) if (len, hash) != (new_len, new_hash) => None,
            ((Route::ToDevice, ..), (Route::ToDevice, ..)) => Some(Waste::SentAgain),
            ((Route::ToDevice, ..), _) => Some(Waste::CameBackUnchanged),
            (_, (Route::ToDevice, ..)) => Some(Waste::WentBackUnchanged),
            _ => Some(Waste::FetchedAgain),
        };
        let (own, whole) = found.map_or((device, device), |it| (host, it.mapping.range.begin().0));
        let of_part = (own != whole).then(|| self.ledger.with(context, own, compare));
        self.ledger.with(context, whole, |place| {
            if route == Route::ToDevice {
                let (mut bytes, mut total) = ((own, own + len), total);
                match &place.unread {
                    // What this copy leaves in place may yet be read.
                    Some(it)
                        if (it.bytes.0 < bytes.0 || it.bytes.1 > bytes.1)
                            && (place.is_sealed || !self.has_read_since(it.time)) =>
                    {
                        bytes = (bytes.0.min(it.bytes.0), bytes.1.max(it.bytes.1));
                        total += it.total
                    }
                    _ => self.settle(place, rows),
                }
                place.unread = Some(Unread { subject, total, bytes, time });
            }
            let is_in_loop = place.mapped.1 >= LOOP && found.is_some_and(|it| it.is_new);
            [of_part.unwrap_or_else(|| compare(place)), is_in_loop.then_some(Waste::Remapped)]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_keeps_the_places_that_it_turns_from_until_it_is_full() {
        let (mut places, sealed) = (Places::default(), AtomicUsize::new(PLACES));
        for addr in 1..=PLACES {
            places.turn_to((0, addr), &sealed);
            (places.latest.mapped.0, places.latest.is_sealed) = (addr, true);
        }
        for addr in 1..=PLACES {
            places.turn_to((0, addr), &sealed);
            assert_eq!((places.latest.mapped.0, sealed.load(Relaxed)), (addr, PLACES));
        }
        places.turn_to((1, 1), &sealed);
        assert_eq!((places.latest.mapped.0, places.others.len(), sealed.load(Relaxed)), (0, 0, 0));
    }
}
