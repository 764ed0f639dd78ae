//! A value for each thread, which other threads can still visit. When a thread ends, the next
//! new one inherits its value, so there are only as many as there have been threads at once.

use std::sync::{Arc, Weak};

use crate::sync::{Mutex, lock};

#[derive(Default)]
struct Members<T> {
    all: Vec<Arc<T>>,
    vacant: Vec<Arc<T>>,
}

#[derive(Default)]
pub(crate) struct Roster<T>(Arc<Mutex<Members<T>>>);

/// One thread's values, one for each roster that it has used.
#[derive(Default)]
pub(crate) struct Seats<T>(Vec<Seat<T>>);

struct Seat<T> {
    roster: Weak<Mutex<Members<T>>>,
    value: Arc<T>,
}

impl<T: Default> Roster<T> {
    #[inline]
    pub fn own<'s>(&self, seats: &'s mut Seats<T>) -> &'s T {
        let found = seats.0.iter().position(|seat| seat.roster.as_ptr() == Arc::as_ptr(&self.0));
        let index = found.unwrap_or_else(|| self.join(seats));
        &seats.0[index].value
    }

    #[cold]
    fn join(&self, seats: &mut Seats<T>) -> usize {
        seats.0.retain(|seat| seat.roster.strong_count() > 0);
        let mut members = lock(&self.0);
        let value = members.vacant.pop().unwrap_or_else(|| {
            let value = Arc::<T>::default();
            members.all.push(Arc::clone(&value));
            value
        });
        seats.0.push(Seat { roster: Arc::downgrade(&self.0), value });
        seats.0.len() - 1
    }

    pub fn for_each(&self, mut visit: impl FnMut(&T)) {
        lock(&self.0).all.iter().for_each(|value| visit(value));
    }
}

impl<T> Drop for Seat<T> {
    fn drop(&mut self) {
        if let Some(roster) = self.roster.upgrade() {
            lock(&roster).vacant.push(Arc::clone(&self.value));
        }
    }
}
