//! `declare target link` variables.
//!
//! A region uses one by its name, so its device copy has to be the image's variable, which is always
//! mapped. The counts that decide when it is copied are therefore kept here.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::interface::{Item, Operation};
use davit_engine::{Device, HostRange, MapFlags};

use crate::process::lock;

/// Each with its count on each device.
static LINKS: Mutex<Vec<(HostRange, Vec<u64>)>> = Mutex::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);

pub fn add(range: HostRange) {
    lock(&LINKS).push((range, Vec::new()));
    ANY.store(true, Relaxed);
}

#[inline]
pub fn exist() -> bool {
    ANY.load(Relaxed)
}

/// Whether the range is in one that no construct has mapped.
pub fn is_unmapped(device: &Device, range: HostRange) -> bool {
    let is_zero = |counts: &[u64]| counts.get(device.number()).is_none_or(|&it| it == 0);
    exist() && lock(&LINKS).iter().any(|(link, counts)| link.contains(range) && is_zero(counts))
}

/// Counts a construct's items, and marks those that it has to copy.
#[cold]
pub fn count(device: &Device, operation: &Operation, items: &mut [Item]) {
    for (link, counts) in lock(&LINKS).iter_mut() {
        let is_in = |it: &Item| !it.range.is_empty() && !it.is_private() && link.contains(it.range);
        let Some(flags) =
            items.iter().filter(|it| is_in(it)).map(|it| it.flags).reduce(MapFlags::union)
        else {
            continue;
        };
        counts.resize(counts.len().max(device.number() + 1), 0);
        let count = &mut counts[device.number()];
        let before = *count;
        *count = match operation {
            Operation::Enter => before + 1,
            Operation::Exit if flags.contains(MapFlags::DELETE) => 0,
            Operation::Exit => before.saturating_sub(1),
            _ => before,
        };
        for item in items.iter_mut().filter(|it| is_in(it)) {
            match (operation, before, *count) {
                (Operation::Update | Operation::Exit, 0, _) => {
                    item.flags -= MapFlags::TO | MapFlags::FROM
                }
                (_, 0, _) | (_, _, 0) => item.flags |= MapFlags::ALWAYS,
                _ => {}
            }
        }
    }
}
