//! Strided updates, such as `update from(a[1:3:2])`, and the repairs that clang's rows need.

use davit_engine::interface::{Construct, Item};
use davit_engine::{HostAddr, Result};
use smallvec::SmallVec;

use super::abi::{Dimension, map};
use super::release::newest_clang;
use super::rows::{Row, Rows};

/// More than any array has.
const MAX_RANK: usize = 64;
const MAX_NEWER_RANK: usize = 16;

/// A row's list of dimensions.
struct Layout<'a> {
    /// Outermost first.
    axes: &'a [Dimension],
    element: usize,
    /// Whether offsets are in bytes, and not in elements.
    is_in_bytes: bool,
}

impl<'a> Layout<'a> {
    /// From clang 23 on, the row's size is the list's length, and the list ends with `(0, element size, 1)`.
    fn newer(row: &'a Row) -> Option<Self> {
        let len = usize::try_from(row.size).ok().filter(|it| (2..=MAX_NEWER_RANK).contains(it))?;
        // SAFETY: `Rows` holds the compiler's rows. An older list may be shorter, but it lies in a frame
        // of the program's stack, and its callers' frames follow.
        let all = unsafe { std::slice::from_raw_parts(row.begin.as_ptr::<Dimension>(), len) };
        let [ref axes @ .., Dimension { offset: 0, count: element @ 1.., stride: 1 }] = *all else {
            return None;
        };
        // Each offset then skips whole rows, which hold all that the next axis reaches.
        let fits = |pair: &[Dimension]| {
            pair[0].offset == 0
                || pair[0].offset
                    > pair[1]
                        .offset
                        .wrapping_add(pair[1].count.saturating_sub(1).wrapping_mul(pair[1].stride))
        };
        axes.windows(2).all(fits).then_some(Self { axes, element, is_in_bytes: true })
    }

    /// Before that it ends with `(0, 1, element size)`. The row's size is the list's length if the last
    /// count is a constant, and otherwise that count in bytes.
    fn older(row: &'a Row) -> Option<Self> {
        let (first, size) = (row.begin.as_ptr::<Dimension>(), row.size as usize);
        (2..=MAX_RANK).find_map(|len| {
            // SAFETY: `Rows` holds the compiler's rows, and the list goes on until the test holds.
            let all = unsafe { std::slice::from_raw_parts(first, len) };
            let [.., inner, Dimension { offset: 0, count: 1, stride }] = *all else { return None };
            (size == len || size == inner.count.wrapping_mul(stride)).then_some(Self {
                axes: &all[..len - 1],
                element: stride,
                is_in_bytes: false,
            })
        })
    }

    /// No version says which it is, and with elements of one byte a list can be read both ways.
    fn of(rows: &Rows, row: &'a Row) -> Result<Self> {
        let release = newest_clang(rows.origin());
        match release.is_none_or(|it| it >= 23).then(|| Self::newer(row)).flatten() {
            Some(Self { axes: [outer @ .., _], element: 1, .. })
                if release.is_none() && outer.iter().any(|it| it.offset > 0) =>
            {
                Err(row.invalid(
                    "its offsets depend on the release of clang, and the \
                     program's .comment section, which names that, has been \
                     stripped",
                ))
            }
            newer => newer
                .or_else(|| Self::older(row))
                .ok_or_else(|| row.invalid("its list of dimensions has no end")),
        }
    }
}

/// Where a member array's section starts. clang describes `s.v[1:3:2]` from `&s`, without the
/// member's offset. But the parent row runs from the lowest of the members to the highest,
/// counting only the first element of this one, so an end that no sibling explains is ours.
fn member_start(rows: &Rows, row: &Row, parent: usize, element: usize) -> Result<HostAddr> {
    let whole = rows.get(parent);
    let whole = row.range(whole.begin, whole.size)?;
    let (mut low_is_ours, mut high_is_ours, mut strided) = (true, true, 0);
    for sibling in rows.iter().filter(|sibling| sibling.parent() == Some(parent)) {
        if sibling.has(map::NON_CONTIG) {
            strided += 1;
        } else {
            let range = match sibling.has(map::PTR_AND_OBJ) {
                true => row.range(sibling.base, size_of::<usize>() as i64)?,
                false => row.range(sibling.begin, sibling.size)?,
            };
            low_is_ours &= range.begin() != whole.begin();
            high_is_ours &= range.end() < whole.end();
        }
    }
    match (strided, low_is_ours, high_is_ours) {
        (1, true, _) => Ok(whole.begin()),
        (1, false, true) => Ok(HostAddr(whole.end().0.wrapping_sub(element))),
        _ => Err(row.invalid(
            "the compiler leaves out where this strided member starts. \
             Update it in a directive of its own",
        )),
    }
}

/// Adds a `NON_CONTIG` row.
pub fn add(rows: &Rows, row: &Row, construct: &mut Construct) -> Result<()> {
    if row.size == 0 {
        return Ok(());
    }
    let Layout { axes: dimensions, element, is_in_bytes } = Layout::of(rows, row)?;
    let start = match row.parent() {
        Some(parent) if !row.has(map::PTR_AND_OBJ) => member_start(rows, row, parent, element)?,
        _ => {
            // An older offset counts elements, but a stride includes the section's step. The innermost
            // axis has the element's size to go by; the others have only their stride.
            let innermost = dimensions.len() - 1;
            let offset = |(axis, dimension): (usize, &Dimension)| {
                dimension.offset.wrapping_mul(if is_in_bytes {
                    1
                } else if axis == innermost {
                    element
                } else {
                    dimension.stride
                })
            };
            // SAFETY: `Rows` holds the compiler's rows.
            let base = unsafe { row.pointer_value() };
            HostAddr(dimensions.iter().enumerate().map(offset).fold(base.0, usize::wrapping_add))
        }
    };
    let first =
        Item { label: row.label, ..Item::new(row.range(start, element as i64)?, row.flags()) };
    let axes: SmallVec<[_; 4]> =
        dimensions.iter().map(|dimension| (dimension.count, dimension.stride)).collect();
    construct
        .push_section(first, &axes)
        .ok_or_else(|| row.invalid("the section runs off the address space"))
}
