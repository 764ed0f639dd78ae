//! Checks the accesses of host code that `davit cc --check` has instrumented.
//!
//! The host's memory has [`watches`] where an access could be a mistake: where a device may have a newer
//! value, where one has been [`dropped`], where work is [in flight](flights), and at a device's own
//! addresses. The program looks up each access's page, and calls us only if that has a watch.

mod dropped;
mod flights;
mod watches;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::lock;
use davit_engine::tool::{Origin, Site, waits};
use davit_engine::{Device, HostAddr};

pub use self::flights::{note_copy, note_launch};
pub use self::watches::{Key, PAGES};
use self::watches::{Subject, Watch};
use super::mistakes::Mistake;
use super::record::Record;
use super::{Check, traps};
use crate::sites;

static IS_INSTRUMENTED: AtomicBool = AtomicBool::new(false);

/// Whether the process has any instrumented host code.
#[inline]
pub fn is_instrumented() -> bool {
    IS_INSTRUMENTED.load(Relaxed)
}

/// An object with instrumented host code has been loaded.
pub fn announce() {
    IS_INSTRUMENTED.store(true, Relaxed);
    if crate::running().is_some_and(|it| it.check.is_some()) {
        waits::follow_waits();
    }
}

/// The program may have waited for target tasks. One that is starting has only waited for others.
pub fn waited() {
    if !Origin::is_queued() {
        waits::note_wait();
    }
}

/// The program is about to make an access, by the call that returns to `caller`.
#[inline]
pub fn access(range: Range<usize>, is_write: bool, caller: usize) {
    watches::each_over(&range, |watch| {
        if !super::is_in_device_code() {
            judge(
                watch,
                &Access {
                    range: range.start.max(watch.range.start)..range.end.min(watch.range.end),
                    is_write,
                    caller,
                },
            );
        }
    });
}

/// The host's memory has been freed, allocated or overwritten, by other than instrumented code.
#[inline]
pub fn forget(range: Range<usize>) {
    watches::each_over(&range, |watch| match &watch.subject {
        Subject::Dropped(it) => it.overwrite(watch, &range),
        Subject::InFlight(_) | Subject::Newer(_) | Subject::Device(_) => {}
    });
}

/// The part of one that is within a watch.
struct Access {
    range: Range<usize>,
    is_write: bool,
    caller: usize,
}

impl Access {
    /// Its line, unless the thread has just counted the same mistake.
    fn new_site(&self, watch: &Watch) -> Option<&'static Site> {
        thread_local!(static COUNTED: [Cell<(usize, u64)>; 16] = const { [const { Cell::new((0, 0)) }; _] });
        let own = (self.caller, watch.key.number);
        let is_new = COUNTED.with(|all| all[self.caller / 8 % 16].replace(own) != own);
        is_new.then(|| sites::line_at(self.caller - 1).unwrap_or_else(sites::caller))
    }
}

fn judge(watch: &Watch, access: &Access) {
    let report = |mistake, record: &Record| {
        access.new_site(watch).inspect(|site| Check::get().add(mistake, record, site))
    };
    match &watch.subject {
        Subject::Newer(record) => {
            let (Some(device), Some((mapping, _)), Some(_held)) =
                (device_of(record), record.mapping.get(), record.hold())
            else {
                return;
            };
            let (start, _inside) =
                (mapping.translate(HostAddr(access.range.start)).0, traps::Inside::enter());
            let range = start..start + access.range.len();
            if access.is_write {
                record.note_host_write(device, range);
            } else if let Some(addr) = record.first_newer(device, range) {
                report(Mistake::StaleHost { addr, end: None }, record);
            }
        }
        Subject::Dropped(it) if access.is_write => it.overwrite(watch, &access.range),
        Subject::Dropped(it) => {
            _ = it.judge(&access.range).map(|mistake| report(mistake, &it.record))
        }
        Subject::InFlight(it) => it.judge(watch, access),
        Subject::Device(record) => {
            _ = report(
                Mistake::UsedByHost { addr: access.range.start, is_write: access.is_write },
                record,
            )
        }
    }
}

fn device_of(record: &Record) -> Option<&'static Device> {
    crate::running()?.devices.get(record.device).map(|it| &**it)
}

impl Record {
    /// A kernel may have written to it.
    pub(super) fn note_kernel_write(self: &Arc<Self>) {
        let Some((mapping, _)) = self.mapping.get().filter(|_| is_instrumented()) else { return };
        let state = &mut *lock(&self.state);
        state.may_be_newer = true;
        // One without a shadow ends with its region.
        if state.watch.is_none()
            && self.shadow.get().is_some()
            && device_of(self).is_some_and(|it| !it.properties().high_latency)
        {
            state.watch = watches::add(
                mapping.range.begin().0..mapping.range.end().0,
                Subject::Newer(Arc::clone(self)),
            );
        }
    }

    /// The host has all that the device has.
    pub(super) fn note_agreement(&self) {
        let state = &mut *lock(&self.state);
        (state.may_be_newer, state.is_doubtful) = (false, false);
        state.watch.take().into_iter().for_each(watches::remove);
    }

    /// The program has been given its address.
    pub(super) fn watch_device_addresses(self: &Arc<Self>) {
        if is_instrumented()
            && self.is_private()
            && device_of(self).is_some_and(|it| !it.maps_in_place())
        {
            let watch = &mut lock(&self.state).address_watch;
            *watch = watch
                .or_else(|| watches::add(self.bytes.clone(), Subject::Device(Arc::clone(self))));
        }
    }

    /// It is being unmapped or freed at that line.
    pub(super) fn end_watches(self: &Arc<Self>, device: &Device, end: &'static Site) {
        if !is_instrumented() {
            return;
        }
        let mut state = lock(&self.state);
        [state.watch.take(), state.address_watch.take()]
            .into_iter()
            .flatten()
            .for_each(watches::remove);
        if std::mem::take(&mut state.may_be_newer)
            && !state.is_doubtful
            && state.freed.is_none()
            && !self.is_global()
        {
            drop(state);
            dropped::note(self, device, end);
        }
    }
}
