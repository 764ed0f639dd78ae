//! The `depend` clauses of sibling tasks, on a device or on the host: which earlier ones a task follows.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A task's dependence, as compilers pass it. An `omp_depend_t` points to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Dependence {
    address: usize,
    _len: usize,
    flags: u8,
}

const _: () = assert!(size_of::<Dependence>() == 24);

const IN: u8 = 1;
const INOUT: u8 = 3;
const MUTEXINOUTSET: u8 = 4;
const INOUTSET: u8 = 8;
const ALL_MEMORY: u8 = 0x80;

impl Dependence {
    /// `depend(in: ...)`.
    pub fn input(address: usize) -> Self {
        Self { address, _len: 1, flags: IN }
    }

    /// `depend(inout: ...)`.
    pub fn inout(address: usize) -> Self {
        Self { address, _len: 1, flags: INOUT }
    }

    /// The two lists that a compiler passes, as one.
    ///
    /// # Safety
    /// Each has that many elements.
    pub unsafe fn collect(lists: [(i32, *const Self); 2]) -> SmallVec<[Self; 4]> {
        let lists = lists.into_iter().filter(|&(count, first)| count > 0 && !first.is_null());
        // SAFETY: each of the compiler's lists has the length that it gives.
        lists
            .flat_map(|(count, first)| unsafe { std::slice::from_raw_parts(first, count as usize) })
            .copied()
            .collect()
    }

    /// The same, for another runtime, if that has to order tasks as a [`Table`] does.
    pub fn in_order(self) -> Self {
        if self.flags == MUTEXINOUTSET { Self::inout(self.address) } else { self }
    }

    fn is_for_all_memory(self) -> bool {
        self.flags == ALL_MEMORY || self.address == usize::MAX
    }

    /// Whether a later task with the same one has to wait.
    pub fn is_exclusive(self) -> bool {
        self.shared_kind().is_none()
    }

    /// Tasks of one such kind do not wait for each other. `mutexinoutset` is met by ordering them.
    fn shared_kind(self) -> Option<u8> {
        Some(self.flags).filter(|&flags| flags == IN || flags == INOUTSET)
    }
}

/// A handle of a task in a [`Table`].
pub trait Sibling: Clone {
    /// Whether nobody has to wait for it any more.
    fn is_complete(&self) -> bool;
}

/// The last tasks to name one address.
struct Users<T> {
    kind: Option<u8>,
    latest: SmallVec<[T; 1]>,
    /// Those that a further task of the same shared kind follows.
    earlier: SmallVec<[T; 1]>,
}

/// The dependences of one task's children. Its size follows the number that are not complete.
pub struct Table<T> {
    by_address: FxHashMap<usize, Users<T>>,
    /// The last task to name `omp_all_memory`.
    everything: Option<T>,
    /// The size at which addresses of complete tasks are next dropped.
    prune_at: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_address: FxHashMap::default(), everything: None, prune_at: 0 }
    }
}

impl<T: Sibling> Table<T> {
    /// The tasks that one with these dependences has to wait for. Some may be there twice.
    pub fn predecessors(&self, dependences: &[Dependence]) -> SmallVec<[T; 4]> {
        let mut found = SmallVec::new();
        let mut add =
            |tasks: &[T]| found.extend(tasks.iter().filter(|it| !it.is_complete()).cloned());
        for dependence in dependences {
            match self.by_address.get(&dependence.address) {
                _ if dependence.is_for_all_memory() => {
                    self.by_address.values().for_each(|users| add(&users.latest));
                    add(self.everything.as_slice());
                }
                Some(users) if users.kind.is_some() && users.kind == dependence.shared_kind() => {
                    add(&users.earlier);
                }
                Some(users) => add(&users.latest),
                None => add(self.everything.as_slice()),
            }
        }
        found
    }

    /// Adds a task, after its predecessors have been found.
    pub fn record(&mut self, dependences: &[Dependence], task: &T) {
        if dependences.iter().any(|it| it.is_for_all_memory()) {
            self.by_address.clear();
            self.everything = Some(task.clone());
            return;
        }
        if self.by_address.len() >= self.prune_at {
            self.by_address.retain(|_, users| !users.latest.iter().all(T::is_complete));
            self.prune_at = 2 * self.by_address.len() + 16;
        }
        // clang turns `omp_all_memory` into a null address where it cannot be used.
        for dependence in dependences.iter().filter(|it| it.address != 0) {
            let first = || Users {
                kind: None,
                latest: self.everything.iter().cloned().collect(),
                earlier: SmallVec::new(),
            };
            let users = self.by_address.entry(dependence.address).or_insert_with(first);
            let kind = dependence.shared_kind();
            if kind.is_none() || kind != users.kind {
                (users.earlier, users.kind) = (std::mem::take(&mut users.latest), kind);
            } else if users.latest.len() == users.latest.capacity() {
                users.latest.retain(|it| !it.is_complete());
                users.latest.reserve(users.latest.len());
            }
            users.latest.push(task.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Negative ones are complete.
    impl Sibling for i32 {
        fn is_complete(&self) -> bool {
            *self < 0
        }
    }

    #[test]
    fn tasks_follow_those_that_they_conflict_with() {
        let mut table = Table::default();
        let mut add = |task: i32, flags: u8, address: usize| {
            let dependences = [Dependence { address, _len: 1, flags }];
            let mut found = table.predecessors(&dependences).to_vec();
            table.record(&dependences, &task);
            found.sort_unstable();
            found
        };
        assert_eq!(add(1, INOUT, 8), []);
        assert_eq!((add(2, IN, 8), add(3, IN, 8), add(4, IN, 16)), (vec![1], vec![1], vec![]));
        assert_eq!((add(5, INOUTSET, 8), add(6, INOUTSET, 8)), (vec![2, 3], vec![2, 3]));
        assert_eq!(add(7, ALL_MEMORY, 0), [4, 5, 6]);
        assert_eq!((add(8, IN, 24), add(9, IN, 24)), (vec![7], vec![7]));
        assert_eq!(add(-10, INOUT, 24), [8, 9]);
        assert_eq!(add(11, IN, 24), []);
    }

    #[test]
    fn complete_tasks_are_forgotten() {
        let mut table = Table::default();
        for address in 1..10_000 {
            table.record(&[Dependence::inout(address), Dependence::input(1 << 20)], &-1);
        }
        assert!(table.by_address.len() < 40 && table.by_address[&(1 << 20)].latest.len() < 40);
    }
}
