//! Keeping a child's memory away from every address that its host might have.

use std::io;

use crate::isolated::space::{self, Extent, PAGE};

/// The end of the addresses that Linux gives out unasked.
const TOP: usize = (1 << 47) - PAGE;

/// The process's mappings, in order.
pub fn mappings() -> io::Result<Vec<Extent>> {
    let range = |line: &str| {
        let (begin, end) = line.split(' ').next()?.split_once('-')?;
        let [begin, end] = [begin, end].map(|text| usize::from_str_radix(text, 16).ok());
        Some(Extent::from(&(begin?..end.filter(|&end| end <= TOP)?)))
    };
    let text = std::fs::read("/proc/self/maps")?;
    Ok(String::from_utf8_lossy(&text).lines().filter_map(range).collect())
}

/// Reserves all that is free but `private`, so that whatever is mapped from now on goes there. That
/// includes the heap; the first thread's stack stays as it is.
pub fn keep_to(private: Extent) -> io::Result<()> {
    let mut taken = mappings()?;
    taken.extend([private, Extent { begin: TOP, len: 0 }]);
    taken.sort_by_key(|extent| extent.begin);
    // Nothing is put this low.
    let mut free = 1 << 20;
    for extent in taken {
        if free < extent.begin {
            space::reserve(&(free..extent.begin))?;
        }
        free = free.max(extent.range().end);
    }
    Ok(())
}
