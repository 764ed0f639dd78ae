//! Strided updates, such as `update from(a[1:3:2])`, and the repairs that clang's rows need.

use davit_engine::interface::{Construct, Item};
use davit_engine::{HostAddr, Result};
use smallvec::SmallVec;

use super::abi::{Dimension, map};
use super::rows::{Row, Rows};

/// More than any array has.
const MAX_RANK: usize = 64;

/// The row's axes, outermost first, and the size of an element.
///
/// The list ends with `(0, 1, element size)`. The row's size is the list's length if the last
/// count is a constant, and otherwise that count in bytes.
fn dimensions(row: &Row) -> Result<(&[Dimension], usize)> {
    let (first, size) = (row.begin.as_ptr::<Dimension>(), row.size as usize);
    for len in 2..=MAX_RANK {
        // SAFETY: `Rows` holds the compiler's rows, and the list goes on until the test holds.
        let all = unsafe { std::slice::from_raw_parts(first, len) };
        if let [.., inner, Dimension { offset: 0, count: 1, stride }] = *all
            && (size == len || size == inner.count.wrapping_mul(stride))
        {
            return Ok((&all[..len - 1], stride));
        }
    }
    Err(row.invalid("its list of dimensions has no end"))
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
            "the compiler leaves out where this strided member starts. Update it in a directive of its own",
        )),
    }
}

/// Adds a `NON_CONTIG` row.
pub fn add(rows: &Rows, row: &Row, construct: &mut Construct) -> Result<()> {
    if row.size == 0 {
        return Ok(());
    }
    let (dimensions, element) = dimensions(row)?;
    let start = match row.parent() {
        Some(parent) if !row.has(map::PTR_AND_OBJ) => member_start(rows, row, parent, element)?,
        _ => {
            // An offset counts elements, but a stride includes the section's step. The innermost
            // axis has the element's size to go by; the others have only their stride.
            let innermost = dimensions.len() - 1;
            let offset = |(axis, dimension): (usize, &Dimension)| {
                dimension.offset.wrapping_mul(if axis == innermost {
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
