//! Whether one access to a watched page is a mistake.

use std::sync::atomic::Ordering::Relaxed;

use super::access::{Access, Purpose};
use super::memory::{bytes_at, find_poison, is_poison};
use super::mistakes::Mistake;
use super::traps::Target;

/// What a kernel has done to a page so far.
#[derive(Clone, Copy, Default)]
pub struct History {
    pub has_writes: bool,
    /// It has overwritten bytes that the host had changed. Other threads may have too, unseen.
    pub has_stale_writes: bool,
    /// It has written less than a word, which could look like poison by chance.
    has_narrow_writes: bool,
    /// Its writes over poison.
    pub fills: u32,
}

/// `is_library` says whether the code is the system's. String functions read beyond their ends.
///
/// # Safety
/// The access is within the target's margins, and its page is readable.
pub unsafe fn judge(
    Target { record, idle_map, .. }: &Target,
    access: &Access,
    (is_stale, history): (bool, &mut History),
    is_library: impl Fn() -> bool,
) -> Option<Mistake> {
    let (own, Access { range, read, is_write, is_masked }) = (record.clip(&access.range), access);
    if own != *range && !record.is_global() && !is_masked {
        let is_whole = own.is_empty() || *read != Some(Purpose::Unknown);
        if *is_write || (is_whole && !is_library()) {
            let addr = if range.start < record.bytes.start {
                range.start
            } else {
                range.start.max(own.end)
            };
            record.is_overrun.fetch_or(*is_write, Relaxed);
            return Some(Mistake::Outside { addr, is_write: *is_write, by: "a kernel" });
        }
    }
    if own.is_empty() {
        return None;
    }
    let words = own.start / 4 * 4..own.end.next_multiple_of(4);
    // SAFETY: the access is within the target's margins, and its page is readable.
    let bytes = unsafe { bytes_at(words.clone()) };
    let poison =
        record.may_be_unfilled.load(Relaxed).then(|| find_poison(words.start, bytes)).flatten();
    let changed =
        (is_stale && !history.has_stale_writes).then(|| record.first_change(&own)).flatten();
    let is_hidden = history.has_narrow_writes && range.len() < 4;
    if *is_write {
        history.has_writes = true;
        history.has_stale_writes |= changed.is_some();
        history.has_narrow_writes |= range.len() < 4;
        history.fills += u32::from(poison.is_some());
    }

    let purpose = (*read)?;
    if let Some(addr) = poison.filter(|_| !is_hidden) {
        let is_all = is_poison(words.start, bytes) && !is_masked;
        // Half of an eight-byte load may be padding.
        let is_vector_in_use = range.len() >= 16 && purpose == Purpose::Used;
        let is_sure = (is_all || is_vector_in_use) && (!is_library() || addr <= record.bytes.start);
        if is_sure || is_all {
            return Some(Mistake::Unfilled { addr: addr.max(own.start), is_sure });
        }
    }
    let every_word_is_changed = || {
        (own.start..own.end)
            .step_by(8)
            .all(|at| record.first_change(&(at..own.end.min(at + 8))).is_some())
    };
    changed.filter(|_| poison.is_none()).map(|addr| Mistake::Stale {
        addr: if range.len() <= 8 { own.start } else { addr / 4 * 4 }.max(own.start),
        idle_map: *idle_map,
        is_sure: !record.is_constructed.load(Relaxed)
            && (purpose != Purpose::Unknown || (every_word_is_changed() && !is_masked)),
    })
}
