//! What a copy reaches, what a copy back would lose, and what none has brought.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::lock;
use davit_engine::Device;
use davit_engine::backend::{Command, Route, strided};
use davit_engine::interface::Operation;
use davit_engine::tool::{EventContext, Site};

use super::memory::{find_poison, is_poison};
use super::mistakes::Mistake;
use super::record::{Kernels, Record};
use super::shadow::{Pair, WORD};
use super::{CONSTRUCT, Check, host, traps};

/// Calls `visit` with each run of device bytes that a command reads or writes, whether it writes
/// them, and the host address at the other end if there is one.
fn each_run(command: &Command, mut visit: impl FnMut(Range<usize>, bool, Option<usize>)) {
    match (command, command.runs()) {
        (_, Some((first, axes))) => drop(strided::for_each_run(first, axes, &mut |run| {
            if run.route != Route::ToDevice {
                visit(
                    run.from..run.from + run.len,
                    false,
                    (run.route == Route::ToHost).then_some(run.to),
                );
            }
            if run.route != Route::ToHost {
                visit(
                    run.to..run.to + run.len,
                    true,
                    (run.route == Route::ToDevice).then_some(run.from),
                );
            }
            Ok(())
        })),
        (Command::Fill { to, .. } | Command::Attach { to, .. }, _) => {
            visit(to.0..to.0 + command.bytes(), true, None)
        }
        (&Command::FillRows { to, len, rows, .. }, _) => {
            let starts = (0..rows.count).map(|row| to.0 + row * rows.to_stride);
            starts.for_each(|start| visit(start..start + len, true, None));
        }
        _ => {}
    }
}

impl Check {
    pub(super) fn before_copy(&self, context: &EventContext<'_>, command: &Command, name: &str) {
        traps::Inside::set(true);
        let mut found = None;
        each_run(command, |range, is_write, host| {
            if let Some(host) = host {
                self.check_host_end(context, host..host + range.len(), !is_write, name);
            }
            let Some(record) = self.records.get(range.start).filter(|_| found.is_none()) else {
                return;
            };
            traps::forget(&record);
            let is_own = record.maps(host, range.start);
            let mistake = if record.clip(&range) != range && !record.is_global() {
                record.is_overrun.fetch_or(is_write, Relaxed);
                let addr =
                    if range.start < record.bytes.start { range.start } else { record.bytes.end };
                Some(Mistake::Outside { addr, is_write, by: "a copy" })
            } else if is_own && !is_write {
                self.judge_copy_back(context.device, &record, record.clip(&range))
            } else {
                None
            };
            found = mistake.map(|mistake| (mistake, record));
        });
        if let Some((mistake, record)) = &found {
            self.add(*mistake, record, context.origin.site);
        }
    }

    fn judge_copy_back(
        &self,
        device: &Device,
        record: &Record,
        range: Range<usize>,
    ) -> Option<Mistake> {
        let is_asked_for = CONSTRUCT.get().is_none_or(|(it, _)| matches!(it, Operation::Update));
        let may_be_meant = is_asked_for || lock(&record.state).has_rival;
        let mut doubt = None;
        let lost = record.changed_pages(device, range.clone())?.into_iter().find_map(|page| {
            record.each_word(device, page, |addr, Pair { host, shadow }, there| {
                let is_lost = host != shadow && host != there;
                let is_written = there != shadow && !is_poison(addr, there);
                if is_lost && is_written && !record.is_exposed.load(Relaxed) {
                    let both = Mistake::Overwrites {
                        addr,
                        is_sure: !may_be_meant && !is_poison(addr, shadow),
                    };
                    doubt = doubt.or(Some(both));
                }
                (is_lost && !is_written).then_some(Mistake::Overwrites { addr, is_sure: true })
            })
        });
        lost.or(doubt).or_else(|| {
            let there = record
                .may_be_unfilled
                .load(Relaxed)
                .then(|| record.read(device, range.clone()))??;
            // Short runs are more likely padding than a mistake.
            let rest = |addr: usize| {
                &there[addr - range.start..(addr + 2 * WORD).min(range.end) - range.start]
            };
            let mut from = range.start;
            while let Some(addr) = find_poison(from, &there[from - range.start..]) {
                if is_poison(addr, rest(addr))
                    && (rest(addr).len() == 2 * WORD || addr == range.start)
                {
                    return Some(Mistake::BringsUnfilled { addr });
                }
                from = addr + 4;
            }
            None
        })
    }

    pub(super) fn after_copy(
        &self,
        context: &EventContext<'_>,
        command: &Command,
        name: &'static str,
    ) {
        each_run(command, |range, is_write, host| {
            if let Some(start) = host.filter(|_| host::is_instrumented()) {
                (!is_write).then(|| host::forget(start..start + range.len()));
                host::note_copy(context, start..start + range.len(), !is_write, name);
            }
            let Some(record) = self.records.get(range.start) else { return };
            if is_write && range == record.bytes {
                record.may_be_unfilled.store(false, Relaxed);
            }
            let is_own = record.maps(host, range.start);
            if let Some(host) = host.filter(|_| is_own && !is_write) {
                let rival = |other: &Record| {
                    let state = &mut *lock(&other.state);
                    (state.has_rival, state.is_doubtful) = (true, true);
                };
                self.each_record_over(host..host + range.len(), Some(record.device), rival);
            }
            if is_own && range == record.bytes && host::is_instrumented() {
                record.note_agreement();
            }
            let state = &mut *lock(&record.state);
            if let Command::Attach { to, .. } = command {
                state.pointees.entry(to.0).or_insert(0);
            }
            if is_own && range == record.bytes {
                (state.has_diverged, state.has_rival, state.baseline) = (false, false, None);
            }
            state.has_diverged |= is_write && !is_own && !matches!(command, Command::Attach { .. });
            if is_write || is_own {
                record.is_constructed.store(false, Relaxed);
                record.catch_up(&range);
            }
            match (is_write, is_own) {
                (true, true) => {
                    (state.is_sent, state.idle_map, state.kernels) = (true, None, Kernels::None)
                }
                (false, _) => (state.debt, state.kernels) = (None, Kernels::None),
                _ => {}
            }
        });
        traps::Inside::set(false);
    }

    /// Reports results that a `from` was to bring back. `end` has unmapped them, if anything has.
    pub(super) fn check_debt(&self, device: &Device, record: &Record, end: Option<&'static Site>) {
        let mut state = lock(&record.state);
        // A program may exit from inside `target data`.
        let debt = state.debt.take().filter(|debt| end.is_some() || debt.launches.is_some());
        let Some(debt) = debt.filter(|_| state.kernels != Kernels::None) else { return };
        let is_result = |addr, pair: Pair<'_>, there: &[u8]| {
            (there != pair.shadow
                && !is_poison(addr, there)
                && !is_poison(addr, pair.shadow)
                && !state.is_pointer(addr))
            .then_some(())
        };
        let is_unchanged = state.baseline.is_some() && state.baseline == record.hash(device);
        if !is_unchanged && record.each_word(device, record.bytes.clone(), is_result).is_some() {
            // Routines often say `tofrom` of scratch space, or of what they only read.
            let is_sure = !debt.is_tofrom || (state.is_sent && state.kernels != Kernels::Several);
            self.add(Mistake::Lost { end, is_sure }, record, debt.site);
        }
    }
}
