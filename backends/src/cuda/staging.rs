//! Large copies of pageable memory, through a ring of pinned buffers.
//!
//! The driver would do the same on one thread, which cannot keep the bus busy. Here a copy is cut into
//! *chunks*, each one transfer to or from a buffer. Workers copy the *parts* of a chunk on the host,
//! while other chunks are in flight. Only the caller calls the driver, on one stream: transfers on
//! several streams take longer each.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use davit_engine::backend::{Route, Signal, Transfer, Workers};
use davit_engine::{MemoryKind, Result};

use super::copy;
use super::gpu::Current;
use super::memory::Allocation;
use super::stream::CudaStream;
use crate::host;

/// The size of the ring, and of the smallest copy that uses it.
const RING: usize = 16 << 20;
const PART: usize = 256 << 10;
/// More threads than this do not fill the bus any better.
const THREADS: usize = 12;

pub(super) struct StagingRing {
    pub workers: Workers,
    ring: Mutex<Option<Allocation>>,
}

/// One copy in progress.
struct Pipeline {
    whole: Transfer,
    ring: usize,
    chunk: usize,
    /// The next part to copy on the host, and the first that may not be copied yet.
    next: AtomicUsize,
    limit: AtomicUsize,
    /// The bytes of each chunk that have been copied on the host.
    copied: Vec<AtomicUsize>,
}

impl StagingRing {
    pub fn new(workers: Workers) -> Self {
        Self { workers, ring: Mutex::default() }
    }

    pub fn free_buffers(&self) {
        drop(crate::lock(&self.ring).take());
    }

    /// Makes the copy and waits for it, unless it is too small to gain, or a library has pinned its
    /// memory, or another thread has the ring and so keeps the bus busy. Says whether it did.
    ///
    /// # Safety
    /// Both ends are valid, and one is the host's.
    pub unsafe fn copy(
        &self,
        driver: &Current<'_>,
        stream: &CudaStream,
        whole: Transfer,
    ) -> Result<bool> {
        let on_host = if whole.route == Route::ToHost { whole.to } else { whole.from };
        let would_gain = whole.len >= RING && driver.room_at(on_host).is_none();
        let Some(mut ring) = would_gain.then(|| self.ring.try_lock().ok()).flatten() else {
            return Ok(false);
        };
        let base = match &mut *ring {
            Some(ring) => ring.addr,
            empty => empty.insert(Allocation::of_bytes(&stream.gpu, MemoryKind::Host, RING)?).addr,
        };
        // So that no worker has to wait for a kernel.
        stream.wait()?;
        let pipeline = Pipeline::new(whole, base);
        // SAFETY: both ends are valid, and the ring is ours until the stream is done with it.
        let relayed =
            self.workers.with_helpers(&|_| unsafe { pipeline.help() }, |helpers| unsafe {
                helpers.call(self.workers.cores().min(THREADS) - 1);
                pipeline
                    .drive(driver, stream)
                    .inspect_err(|_| pipeline.next.store(usize::MAX, Relaxed))
            });
        relayed.and(stream.wait()).map(|()| true)
    }
}

impl Pipeline {
    fn new(whole: Transfer, ring: usize) -> Self {
        // Each transfer has a fixed cost, and nothing overlaps the first or the last. On the way to the
        // host, smaller chunks are still in the cache when they are read.
        let is_long = whole.route == Route::ToDevice && whole.len > 2 * RING;
        let chunk = if is_long { RING / 4 } else { RING / 8 };
        let copied = (0..whole.len.div_ceil(chunk)).map(|_| AtomicUsize::new(0)).collect();
        Self { whole, ring, chunk, next: 0.into(), limit: 0.into(), copied }
    }

    /// The two copies that take up to `len` bytes from `offset`: on the host, and over the bus.
    fn legs(&self, offset: usize, len: usize) -> (Transfer, Transfer) {
        let Transfer { route, to, from, len: all } = self.whole;
        let (len, buffer) = (len.min(all - offset), self.ring + offset % RING);
        let into_ring = Transfer { route, to: buffer, from: from + offset, len };
        let onward = Transfer { route, to: to + offset, from: buffer, len };
        if route == Route::ToDevice { (into_ring, onward) } else { (onward, into_ring) }
    }

    fn is_copied(&self, chunk: usize) -> bool {
        self.copied[chunk].load(Acquire) == self.legs(chunk * self.chunk, self.chunk).0.len
    }

    /// Copies one part on the host, if one is ready. Says whether it did.
    ///
    /// # Safety
    /// Both ends and the ring are valid.
    unsafe fn copy_part(&self) -> bool {
        let claim = |part| (part < self.limit.load(Acquire)).then(|| part + 1);
        let Ok(part) = self.next.fetch_update(Relaxed, Relaxed, claim) else { return false };
        let (leg, _) = self.legs(part * PART, PART);
        // SAFETY: below the limit no transfer uses the part's bytes, and only we have claimed it.
        unsafe {
            match leg.route {
                // The bus reads memory faster than it reads other cores' caches.
                Route::ToDevice => host::stream(host::at(leg.from), host::at(leg.to), leg.len),
                _ => host::copy(leg),
            }
        }
        self.copied[part * PART / self.chunk].fetch_add(leg.len, Release);
        true
    }

    /// # Safety
    /// As for [`Self::copy_part`].
    unsafe fn help(&self) {
        while self.next.load(Relaxed) < self.whole.len.div_ceil(PART) {
            // SAFETY: the caller says that the memory is valid.
            if !unsafe { self.copy_part() } {
                std::thread::yield_now();
            }
        }
    }

    /// Returns when every part has been claimed, and every transfer has been started.
    ///
    /// # Safety
    /// As for [`Self::copy_part`], until the stream is done.
    unsafe fn drive(&self, driver: &Current<'_>, stream: &CudaStream) -> Result<()> {
        let (chunks, parts) = (self.copied.len(), self.whole.len.div_ceil(PART));
        // How many chunks each side may be ahead of the other: the source's side, a whole ring.
        let buffers = RING / self.chunk;
        let (host_lead, bus_lead) =
            if self.whole.route == Route::ToDevice { (buffers, 0) } else { (0, buffers) };
        let (mut started, mut in_flight) = (0, VecDeque::new());
        while started < chunks || self.next.load(Relaxed) < parts {
            while started < chunks
                && started.checked_sub(bus_lead).is_none_or(|chunk| self.is_copied(chunk))
            {
                let (_, leg) = self.legs(started * self.chunk, self.chunk);
                // SAFETY: the host has filled the chunk's buffer, or emptied it.
                unsafe { copy::flat(driver, leg, stream.handle)? };
                in_flight.push_back(stream.mark(driver)?);
                started += 1;
            }
            while in_flight.front().map_or(Ok(false), Signal::query)? {
                in_flight.pop_front();
            }
            let ready = started - in_flight.len() + host_lead;
            self.limit.store(parts.min(ready * self.chunk / PART), Release);
            // SAFETY: the caller says that the memory is valid.
            if !unsafe { self.copy_part() } {
                std::thread::yield_now();
            }
        }
        Ok(())
    }
}
