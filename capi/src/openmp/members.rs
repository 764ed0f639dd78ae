//! Keeping a structure's members in one entry.
//!
//! A kernel reaches them all from one base, so the compiler puts a row before them that spans them.
//! But clang orders members only by their outermost field: for `map(s.in.a, s.in.b)` that row has
//! just `s.in.a`.

use davit_engine::interface::Item;
use davit_engine::{HostRange, MapFlags};

/// Stretches the first item over `member`, which has the same base, if it was meant to span it.
#[cold]
pub fn cover(items: &mut [Item], member: HostRange) {
    let [span, later @ ..] = items else { return };
    // flang gives that base also to the members of what a member points to.
    let is_elsewhere = later.iter().any(|it| it.base != span.base && it.range.contains(member));
    if !is_elsewhere && !member.is_empty() && !span.flags.intersects(MapFlags::TO | MapFlags::FROM)
    {
        let begin = span.range.begin().min(member.begin());
        let len = span.range.end().max(member.end()).0 - begin.0;
        span.range = HostRange::new(begin, len).expect("both ends are those of ranges");
    }
}
