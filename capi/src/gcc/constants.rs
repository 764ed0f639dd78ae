//! The program's read-only data.
//!
//! gcc copies a dummy argument back after a region, though the actual one may be a constant.

use std::ops::Range;
use std::sync::OnceLock;

use davit_engine::HostAddr;

/// A list that only grows, and is read without a lock.
struct Node(Range<usize>, OnceLock<Box<Node>>);

static FIRST: OnceLock<Box<Node>> = OnceLock::new();

pub fn add(range: Range<usize>) {
    let mut link = &FIRST;
    loop {
        let Node(known, next) =
            &**link.get_or_init(|| Box::new(Node(range.clone(), OnceLock::new())));
        if *known == range {
            return;
        }
        link = next;
    }
}

#[inline]
pub fn include(addr: HostAddr) -> bool {
    std::iter::successors(FIRST.get(), |node| node.1.get()).any(|node| node.0.contains(&addr.0))
}
