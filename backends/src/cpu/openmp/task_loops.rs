//! The `taskloop` construct, which makes copies of one task, each with some of the iterations.

use std::ops::Range;

use super::loops::{Share, Space};
use super::task_block::Record;
use super::tasks::Task;
use super::thread::Thread;
use super::{Location, task_groups};

/// The clause that says how to divide the loop.
pub(super) const GRAINSIZE: i32 = 1;
pub(super) const NUM_TASKS: i32 = 2;
/// Without one, this many tasks for each thread.
pub(super) const TASKS_PER_THREAD: u64 = 4;

/// Completes a copy: its constructors, and whether it has the last iteration.
type Duplicate = unsafe extern "C" fn(*mut Record, *const Record, i32);

pub(super) fn divide(
    trips: u64,
    clause: i32,
    value: u64,
    is_strict: bool,
) -> impl Iterator<Item = Range<u64>> {
    let (value, is_exact) = (value.max(1), clause == GRAINSIZE && is_strict);
    let count = match clause {
        GRAINSIZE if is_strict => trips.div_ceil(value),
        GRAINSIZE => (trips / value).max(1),
        _ => value,
    };
    let count = count.min(trips);
    (0..count).map(move |index| match is_exact {
        true => index * value..trips.min((index * value).saturating_add(value)),
        false => Share { index, count }.block(0..trips),
    })
}

/// `lower` and `upper` lie in the task.
#[allow(clippy::too_many_arguments, reason = "they are libomp's")]
pub(super) unsafe extern "C" fn run_with_modifier(
    at: Location,
    id: i32,
    record: *mut Record,
    condition: i32,
    lower: *mut u64,
    upper: *mut u64,
    step: i64,
    has_no_group: i32,
    clause: i32,
    value: u64,
    is_strict: i32,
    duplicate: Option<Duplicate>,
) {
    let thread = Thread::current();
    if has_no_group == 0 {
        task_groups::begin(at, id);
    }
    let usual = TASKS_PER_THREAD * u64::from(thread.team.size);
    let value = if matches!(clause, GRAINSIZE | NUM_TASKS) { value } else { usual };
    // SAFETY: the compiler has filled in the task, which stays a pattern and never runs. Each copy has
    // its bounds at the same places.
    unsafe {
        // clang does not test whether the loop is empty, which gives an upper bound of -1.
        let (pattern, space) =
            (Task::from_record(record), Space::new(*lower as i64, *upper as i64, step));
        for iterations in divide(space.trips, clause, value, is_strict != 0) {
            let (task, is_last) = (thread.duplicate_task(&pattern), iterations.end == space.trips);
            let [lower, upper] = [lower, upper].map(|it| task.block.translate(&pattern.block, it));
            (*lower, *upper) = space.bounds(iterations);
            if let Some(duplicate) = &duplicate {
                duplicate(task.block.record(), record, is_last.into());
            }
            thread.submit(task, &[], condition != 0);
        }
        pattern.block.destroy_privates(id);
    }
    if has_no_group == 0 {
        task_groups::end(at, id);
    }
}

#[allow(clippy::too_many_arguments, reason = "they are libomp's")]
pub(super) unsafe extern "C" fn run(
    at: Location,
    id: i32,
    record: *mut Record,
    condition: i32,
    lower: *mut u64,
    upper: *mut u64,
    step: i64,
    has_no_group: i32,
    clause: i32,
    value: u64,
    duplicate: Option<Duplicate>,
) {
    // SAFETY: the compiler emits this call.
    unsafe {
        run_with_modifier(
            at,
            id,
            record,
            condition,
            lower,
            upper,
            step,
            has_no_group,
            clause,
            value,
            0,
            duplicate,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_have_the_sizes_that_their_clause_asks_for() {
        let sizes = |clause, value, is_strict| -> Vec<_> {
            divide(11, clause, value, is_strict).map(|it| it.end - it.start).collect()
        };
        assert_eq!(
            (sizes(GRAINSIZE, 4, false), sizes(GRAINSIZE, 4, true)),
            (vec![6, 5], vec![4, 4, 3])
        );
        assert_eq!(
            (sizes(NUM_TASKS, 3, false), sizes(GRAINSIZE, 20, false)),
            (vec![4, 4, 3], vec![11])
        );
        assert_eq!(
            (sizes(NUM_TASKS, 20, false).len(), divide(0, GRAINSIZE, 4, false).count()),
            (11, 0)
        );
    }
}
