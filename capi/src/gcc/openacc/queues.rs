//! OpenACC's asynchronous queues, and the routines that wait for them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use davit_engine::{Device, Error, Event, Queue, Result};
use smallvec::SmallVec;

use super::devices::{Current, on_device};
use crate::process::lock;

/// `acc_async_sync`
pub const SYNC: i32 = -2;
/// In a `wait` clause. Elsewhere it is `acc_async_noval`, which names a queue like any other number.
pub const ALL: i32 = -1;

/// By device and number.
static QUEUES: Mutex<BTreeMap<(usize, i32), Queue>> = Mutex::new(BTreeMap::new());

pub fn get(device: Current, number: i32) -> Result<Queue> {
    if number < ALL {
        return Err(Error::invalid(format!("{number} is not the number of an asynchronous queue")));
    }
    Ok(lock(&QUEUES).entry((device.number(), number)).or_insert_with(|| Queue::new(device)).clone())
}

/// The device's queue of that number, or else all of them, as far as they have been used.
fn find(device: &Device, number: Option<i32>) -> SmallVec<[Queue; 4]> {
    let [first, last] = [i32::MIN, i32::MAX].map(|end| (device.number(), number.unwrap_or(end)));
    lock(&QUEUES).range(first..=last).map(|it| it.1.clone()).collect()
}

pub fn wait(device: &Device, number: Option<i32>) -> Result<()> {
    find(device, number).iter().try_for_each(Queue::synchronize)
}

/// Has `waiter`, or the host for [`SYNC`], wait for the work that is in a queue or in all of them.
fn wait_in(device: Current, number: Option<i32>, waiter: i32) -> Result<()> {
    if waiter == SYNC {
        return wait(device, number);
    }
    let waiter = get(device, waiter)?;
    for queue in find(device, number) {
        let event = Event::untimed();
        queue.record(&event);
        waiter.wait_for(&event);
    }
    Ok(())
}

/// A directive's `async` and `wait` clauses.
pub struct When {
    pub queue: i32,
    pub after: SmallVec<[i32; 4]>,
}

impl When {
    pub fn now() -> Self {
        Self::in_queue(SYNC)
    }

    pub fn in_queue(queue: i32) -> Self {
        Self { queue, after: SmallVec::new() }
    }

    /// Carries out the `wait` clauses.
    pub fn order(&self, device: Current) -> Result<()> {
        self.after.iter().try_for_each(|&number| {
            wait_in(device, Some(number).filter(|&it| it != ALL), self.queue)
        })
    }
}

fn is_idle(number: Option<i32>) -> i32 {
    on_device(true, |device| {
        find(device, number).iter().try_fold(true, |so_far, it| Ok(it.query()? && so_far))
    })
    .into()
}

extern "C" fn test(number: i32) -> i32 {
    is_idle(Some(number))
}

extern "C" fn test_all() -> i32 {
    is_idle(None)
}

extern "C" fn wait_async(number: i32, waiter: i32) {
    on_device((), |device| wait_in(device, Some(number), waiter));
}

extern "C" fn wait_all_async(waiter: i32) {
    on_device((), |device| wait_in(device, None, waiter));
}

extern "C" fn wait_one(number: i32) {
    wait_async(number, SYNC);
}

extern "C" fn wait_all() {
    wait_all_async(SYNC);
}

take_from_libgomp! {
    "OACC_2.0" {
        acc_async_test => test;
        acc_async_test_all => test_all;
        acc_wait => wait_one;
        acc_wait_async => wait_async;
        acc_wait_all => wait_all;
        acc_wait_all_async => wait_all_async;
    }
    "OACC_2.0.1" {
        acc_async_wait => wait_one;
        acc_async_wait_all => wait_all;
    }
}
