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

/// One thread's values, one for each roster that it has used. The latest is first.
#[derive(Default)]
pub(crate) struct Seats<T>(Vec<Seat<T>>);

struct Seat<T> {
    roster: Weak<Mutex<Members<T>>>,
    /// Its address, which the weak pointer keeps unique.
    key: usize,
    value: Arc<T>,
}

impl<T: Default> Roster<T> {
    #[inline(always)]
    pub fn own<'s>(&self, seats: &'s mut Seats<T>) -> &'s T {
        if !seats.0.first().is_some_and(|seat| self.has(seat)) {
            self.put_first(seats);
        }
        &seats.0[0].value
    }

    #[inline(always)]
    fn has(&self, seat: &Seat<T>) -> bool {
        seat.key == Arc::as_ptr(&self.0).addr()
    }

    #[cold]
    fn put_first(&self, seats: &mut Seats<T>) {
        let index =
            seats.0.iter().position(|seat| self.has(seat)).unwrap_or_else(|| self.join(seats));
        seats.0.swap(0, index);
    }

    fn join(&self, seats: &mut Seats<T>) -> usize {
        seats.0.retain(|seat| seat.roster.strong_count() > 0);
        let mut members = lock(&self.0);
        let value = members.vacant.pop().unwrap_or_else(|| {
            let value = crate::threads::with_room(Arc::<T>::default);
            members.all.push(Arc::clone(&value));
            value
        });
        seats.0.push(Seat {
            roster: Arc::downgrade(&self.0),
            key: Arc::as_ptr(&self.0).addr(),
            value,
        });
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
