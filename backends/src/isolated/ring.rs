//! Byte streams through shared memory.
//!
//! 1. A ring has one writer and one reader. Each keeps its own position, and publishes a copy.
//! 2. The other's position may be anything, since a kernel can scribble on it. One that is not within
//!    a ring's length of ours is an error.
//! 3. A sleeper raises the position's flag and then looks at the position, and its owner stores the
//!    position and then looks at the flag. Both are `SeqCst`, so one of them sees the other.

use std::cell::UnsafeCell;
use std::io::{self, Read, Write};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::word::{self, Word};

/// Tiny under loom, so that a model fills it.
const CAPACITY: u32 = if cfg!(loom) { 4 } else { 64 << 10 };
/// The most requests that a device works on at once.
pub const CHANNELS: usize = 1024;

/// All that a host and a child share, but for data. Any bytes make one.
#[repr(C)]
pub struct Control {
    pub crash: Crash,
    /// Each has requests, and then replies.
    pub channels: [[Ring; 2]; CHANNELS],
}

/// A child's last words.
#[repr(C)]
pub struct Crash {
    pub signal: AtomicU32,
    /// One more than the number of the channel whose thread it was; 0 for another thread.
    pub channel: AtomicU32,
    pub address: AtomicU64,
    /// The place in the innermost image on the stack; 0 if there was none.
    pub offset: AtomicU64,
}

#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
struct Position {
    count: Word,
    has_sleeper: Word,
}

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Ring {
    written: Position,
    read: Position,
    bytes: UnsafeCell<[u8; CAPACITY as usize]>,
}

// SAFETY: rule 1 gives each byte to one side at a time. A side that breaks it only garbles bytes,
// which the other copies before it looks at them.
unsafe impl Sync for Ring {}

/// One side's end of a channel.
pub struct End<Watch> {
    inward: &'static Ring,
    outward: &'static Ring,
    read: u32,
    written: u32,
    /// How far the other side was when we last looked.
    their_read: u32,
    their_written: u32,
    /// Says whether the other side is still there. Without one, it is taken to be.
    pub watch: Option<Watch>,
    /// Whether it polls for a moment before it sleeps.
    pub polls: bool,
}

impl Position {
    fn publish(&self, count: u32) {
        self.count.store(count, SeqCst);
        if self.has_sleeper.load(SeqCst) != 0 {
            word::wake(&self.count);
        }
    }

    /// Waits until it is no longer `old`.
    fn after(&self, old: u32, polls: bool, watch: Option<&impl Fn() -> bool>) -> io::Result<u32> {
        let has_moved = || self.count.load(Relaxed) != old;
        if !(has_moved() || polls && word::poll(has_moved)) {
            self.has_sleeper.store(1, SeqCst);
            while self.count.load(SeqCst) == old {
                if watch.is_some_and(|is_there| !is_there()) {
                    return Err(io::ErrorKind::BrokenPipe.into());
                }
                word::sleep_on(&self.count, old, watch.is_some());
            }
            self.has_sleeper.store(0, Relaxed);
        }
        Ok(self.count.load(Acquire))
    }
}

/// The place and the length of the next piece, out of `available` bytes at `position`.
fn piece(
    ring: &Ring,
    position: u32,
    available: u32,
    wanted: usize,
) -> io::Result<(*mut u8, usize)> {
    if !(1..=CAPACITY).contains(&available) {
        return Err(io::Error::other("a ring's position is impossible"));
    }
    let offset = position % CAPACITY;
    let place = ring.bytes.get().cast::<u8>().wrapping_add(offset as usize);
    Ok((place, wanted.min(available.min(CAPACITY - offset) as usize)))
}

impl<Watch> End<Watch> {
    /// An end of a channel that has not been used.
    pub fn new(inward: &'static Ring, outward: &'static Ring, watch: Option<Watch>) -> Self {
        Self {
            inward,
            outward,
            read: 0,
            written: 0,
            their_read: 0,
            their_written: 0,
            watch,
            polls: true,
        }
    }
}

impl<Watch: Fn() -> bool> Read for End<Watch> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.read == self.their_written {
            // A writer needs to hear only before the ring fills.
            if self.read.wrapping_sub(self.inward.read.count.load(Relaxed)) >= CAPACITY / 4 {
                self.inward.read.publish(self.read);
            }
            self.their_written =
                self.inward.written.after(self.read, self.polls, self.watch.as_ref())?;
        }
        let available = self.their_written.wrapping_sub(self.read);
        let (place, len) = piece(self.inward, self.read, available, buffer.len())?;
        // SAFETY: the piece is inside the ring.
        unsafe { place.copy_to_nonoverlapping(buffer.as_mut_ptr(), len) };
        self.read = self.read.wrapping_add(len as u32);
        Ok(len)
    }
}

impl<Watch: Fn() -> bool> Write for End<Watch> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written.wrapping_sub(self.their_read) == CAPACITY {
            self.flush()?;
            self.their_read =
                self.outward.read.after(self.their_read, self.polls, self.watch.as_ref())?;
        }
        let available = CAPACITY.wrapping_sub(self.written.wrapping_sub(self.their_read));
        let (place, len) = piece(self.outward, self.written, available, bytes.len())?;
        // SAFETY: the piece is inside the ring.
        unsafe { place.copy_from_nonoverlapping(bytes.as_ptr(), len) };
        self.written = self.written.wrapping_add(len as u32);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.outward.written.publish(self.written);
        Ok(())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    type Plain = End<fn() -> bool>;

    fn channel(watch: Option<fn() -> bool>) -> (Plain, Plain) {
        // SAFETY: any bytes make a ring.
        let [one, other] = Box::leak(unsafe { Box::<[Ring; 2]>::new_zeroed().assume_init() });
        (End::new(one, other, watch), End::new(other, one, watch))
    }

    #[test]
    fn messages_of_any_size_arrive_whole() {
        let (mut near, mut far) = channel(None);
        let messages =
            || (0..40).map(|n| (0..n * n * 197 + 1).map(|i| (i % 251) as u8).collect::<Vec<_>>());
        let send =
            move || messages().try_for_each(|it| far.write_all(&it).and_then(|()| far.flush()));
        let sender = std::thread::spawn(send);
        for message in messages() {
            let mut got = vec![0; message.len()];
            near.read_exact(&mut got).unwrap();
            assert_eq!(got, message);
        }
        sender.join().unwrap().unwrap();
    }

    #[test]
    fn a_side_that_has_gone_or_lies_is_an_error() {
        let (mut near, _) = channel(Some(|| false));
        assert_eq!(near.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::BrokenPipe);
        near.inward.written.publish(CAPACITY + 1);
        assert!(near.read(&mut [0]).unwrap_err().to_string().contains("impossible"));
    }
}
