//! Work that a caller shares with workers. A part that is done twice, or that the caller does not
//! wait for, is a reported race.

use davit_engine::Backend;
use loom::cell::UnsafeCell;

use crate::explore;
use crate::mock::Mock;

#[derive(Default)]
struct Count(UnsafeCell<u8>);

// SAFETY: loom fails the model on any access that is not ordered.
unsafe impl Sync for Count {}

#[test]
fn each_shared_part_is_done_once_before_the_caller_goes_on() {
    explore(3, || {
        let (mock, counts) = (Mock::new(), <[Count; 3]>::default());
        // SAFETY: as for `Sync`.
        let work = |part: usize| counts[part].0.with_mut(|count| unsafe { *count += 1 });
        mock.workers().share(counts.len(), 1, &work);
        // SAFETY: as for `Sync`.
        assert!(counts.iter().all(|count| count.0.with(|count| unsafe { *count }) == 1));
        mock.workers().stop();
    });
}
