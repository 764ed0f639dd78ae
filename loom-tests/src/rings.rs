//! The `isolated` device's ring, four bytes long. A lost wake-up is a reported deadlock, and a byte
//! that is read before it has been published is a reported race.

#[path = "../../backends/src/isolated/ring.rs"]
#[allow(dead_code, reason = "the back end uses the rest")]
mod ring;

use std::io::{Read, Write};
use std::sync::Arc;

use self::ring::{End, Ring};
use crate::{Shadows, explore, race};

mod word {
    use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

    use loom::sync::atomic::{AtomicU32, fence};
    use loom::sync::{Condvar, Mutex};

    /// Loom knows `SeqCst` only in fences, so this adds the one that x86-64 has after such a store.
    #[derive(Default)]
    pub struct Word(AtomicU32, Mutex<()>, Condvar);

    impl Word {
        pub fn load(&self, order: Ordering) -> u32 {
            self.0.load(order)
        }

        pub fn store(&self, value: u32, order: Ordering) {
            self.0.store(value, order);
            if order == SeqCst {
                fence(SeqCst);
            }
        }
    }

    pub fn poll(_: impl Fn() -> bool) -> bool {
        false
    }

    pub fn sleep_on(word: &Word, old: u32, _naps: bool) {
        let held = word.1.lock().unwrap();
        if word.load(Relaxed) == old {
            drop(word.2.wait(held));
        } else {
            loom::thread::yield_now();
        }
    }

    pub fn wake(word: &Word) {
        let _held = word.1.lock().unwrap();
        word.2.notify_one();
    }
}

#[test]
fn a_message_longer_than_the_ring_arrives_whole() {
    explore(3, || {
        let world = Arc::new((Ring::default(), Shadows::default()));
        let end = |ring: &Ring| {
            // SAFETY: each end is dropped before its thread lets go of the ring.
            let ring = unsafe { &*std::ptr::from_ref(ring) };
            End::<fn() -> bool>::new(ring, ring, None)
        };
        let send = move |(ring, shadows): &(Ring, Shadows)| {
            let mut end = end(ring);
            for byte in 0..6 {
                shadows.write(byte.into());
                end.write_all(&[byte]).unwrap();
            }
            end.flush().unwrap();
        };
        race(&world, send, |(ring, shadows)| {
            let (mut end, mut got) = (end(ring), [0]);
            for byte in 0..6 {
                end.read_exact(&mut got).unwrap();
                shadows.read(byte.into());
                assert_eq!(got, [byte]);
            }
        });
    });
}
