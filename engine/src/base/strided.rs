//! Copies of any rank, reduced to the two axes that a back end takes.

use smallvec::SmallVec;

use crate::base::{Axis, Command, Result, Transfer};

/// The bytes from the first run's start to the last one's end, on the side that `stride` picks.
pub fn extent(run: usize, axes: &[Axis], stride: impl Fn(&Axis) -> usize) -> Option<usize> {
    if run == 0 || axes.iter().any(|axis| axis.count == 0) {
        return Some(0);
    }
    axes.iter()
        .try_fold(run, |sum, axis| sum.checked_add((axis.count - 1).checked_mul(stride(axis))?))
}

/// Calls `visit` with `first` moved to each point of the grid.
pub fn for_each_run(
    first: Transfer,
    axes: &[Axis],
    visit: &mut impl FnMut(Transfer) -> Result<()>,
) -> Result<()> {
    let Some((axis, inner)) = axes.split_first() else { return visit(first) };
    (0..axis.count).try_for_each(|step| {
        let (to, from) = (first.to + step * axis.to_stride, first.from + step * axis.from_stride);
        for_each_run(Transfer { to, from, ..first }, inner, visit)
    })
}

/// Emits the fewest commands that repeat `first` along `axes`, whose [`extent`]s are not zero.
pub(crate) fn commands(
    mut first: Transfer,
    axes: &[Axis],
    mut emit: impl FnMut(Command) -> Result<()>,
) -> Result<()> {
    let mut kept = SmallVec::<[Axis; 4]>::new();
    for &axis in axes.iter().rev().filter(|axis| axis.count > 1) {
        let follows = |to, from| (axis.to_stride, axis.from_stride) == (to, from);
        match kept.first_mut() {
            None if follows(first.len, first.len) => first.len *= axis.count,
            Some(inner)
                if follows(
                    inner.to_stride.wrapping_mul(inner.count),
                    inner.from_stride.wrapping_mul(inner.count),
                ) =>
            {
                inner.count = inner.count.saturating_mul(axis.count);
            }
            _ => kept.insert(0, axis),
        }
    }
    match kept[..] {
        [] => emit(Command::Copy(first)),
        [only] => emit(Command::CopyStrided(first, [Axis::UNIT, only])),
        [ref rest @ .., outer, inner] => {
            for_each_run(first, rest, &mut |run| emit(Command::CopyStrided(run, [outer, inner])))
        }
    }
}
