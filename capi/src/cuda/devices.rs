//! Choosing, describing and resetting devices.

use davit_engine::{Event, Queue};

use super::attributes::{attribute, gpu};
use super::error::{Code, Outcome};
use super::state::{Primary, may_wait};
use super::thread::THREAD;
use super::{handles, registration};
use crate::convert::out;
use crate::process::lock;

/// The limits on a thread's stack, on `printf`'s buffer and on `malloc`'s heap, as CUDA starts.
const LIMITS: [usize; 3] = [1 << 10, 1 << 20, 8 << 20];

fn usual_limit(which: u32) -> Outcome<usize> {
    let unknown = || Code::UnsupportedLimit.because(format!("there is no limit {which}"));
    LIMITS.get(which as usize).map_or_else(unknown, |&bytes| Ok(bytes))
}

fn are_peers(one: &Primary, other: &Primary) -> Outcome<bool> {
    let shares = |primary: &Primary| primary.device.properties().shares_host_memory;
    Ok(match gpu(one.device).zip(gpu(other.device)) {
        _ if std::ptr::eq(one, other) => false,
        Some((one, other)) => one.could_reach(other)?,
        None => {
            shares(one) && shares(other) || one.device.backend().reaches(other.device.backend())
        }
    })
}

impl Primary {
    /// # Safety
    /// No other thread is using the device.
    unsafe fn reset(&self) -> Outcome {
        may_wait()?;
        // Failures are forgotten with the rest.
        let _ = (self.synchronize(), self.legacy.catch_up().synchronize());
        handles::destroy_all::<Queue>(self);
        handles::destroy_all::<Event>(self);
        let mut resources = lock(&self.resources);
        let mut was = std::mem::take(&mut *resources);
        // They remember what has been destroyed.
        std::mem::swap(&mut resources.streams, &mut was.streams);
        std::mem::swap(&mut resources.events, &mut was.events);
        drop(resources);
        was.registered.into_iter().for_each(|host| _ = self.device.unpin_host(host));
        self.thread_queues.reset();
        self.device.forget_fault();
        // SAFETY: no other thread uses the device during a reset, and the queues are empty.
        unsafe {
            registration::programs().iter().for_each(|program| self.device.reload(program));
            for block in self.device.tracked_blocks() {
                self.device.free_after_queues(block)?;
            }
        }
        self.device.trim();
        Ok(())
    }
}

calls! {
    fn __davit_device_count(count: *mut i32) {
        // SAFETY: the pointer is null or writable.
        unsafe {
            out(count, "count")?.set(0)?;
            Primary::numbered(0)?;
            Ok(out(count, "count")?.set(Primary::all()?.len() as i32)?)
        }
    }

    fn __davit_get_device(device: *mut i32) {
        // SAFETY: the pointer is null or writable.
        Ok(unsafe { out(device, "device")? }.set(Primary::chosen()?.device.number() as i32)?)
    }

    fn __davit_set_device(device: i32) {
        let primary = Primary::numbered(device)?;
        THREAD.with(|thread| {
            thread.device.set(device);
            thread.is_bound.set(false);
        });
        // One that has faulted can still be chosen, in order to reset it.
        primary.healthy().map_or(Ok(()), |_| Primary::current().map(drop))
    }

    fn __davit_set_device_flags(flags: u32) {
        /// The bits that say how a thread waits. Host memory is always mapped.
        const SCHEDULE: u32 = 7;
        Ok(gpu(Primary::chosen()?.device).map_or(Ok(()), |gpu| gpu.set_flags(flags & SCHEDULE))?)
    }

    fn __davit_attribute(value: *mut i32, which: u32, device: i32) {
        // SAFETY: the pointer is null or writable.
        Ok(unsafe { out(value, "value")? }
            .set(attribute(Primary::numbered(device)?.device, which)?)?)
    }

    fn __davit_identity(name: *mut [u8; 256], memory: *mut u64, device: i32) {
        let (properties, mut text) = (Primary::numbered(device)?.device.properties(), [0; 256]);
        let len = properties.name.floor_char_boundary(text.len() - 1);
        text[..len].copy_from_slice(&properties.name.as_bytes()[..len]);
        // SAFETY: the pointers are null or writable.
        unsafe {
            out(name, "name")?.set(text)?;
            Ok(out(memory, "memory")?.set(properties.memory)?)
        }
    }

    fn __davit_memory_info(free: *mut u64, total: *mut u64) {
        let device = Primary::current()?.device;
        // SAFETY: the pointers are null or writable.
        let (free, total) = unsafe { (out(free, "free")?, out(total, "total")?) };
        // What the pool only keeps is free, as far as the program can tell.
        device.trim();
        free.set(device.backend().available_memory()?)?;
        Ok(total.set(device.properties().memory)?)
    }

    fn __davit_synchronize() {
        Primary::chosen()?.synchronize()
    }

    fn __davit_reset() {
        // SAFETY: CUDA asks that of the caller.
        unsafe { Primary::chosen()?.reset() }
    }

    fn __davit_can_access_peer(can: *mut i32, device: i32, peer: i32) {
        let answer = are_peers(Primary::numbered(device)?, Primary::numbered(peer)?)?;
        // SAFETY: the pointer is null or writable.
        Ok(unsafe { out(can, "canAccessPeer")? }.set(answer.into())?)
    }

    /// Access stays possible either way, since the engine's own copies use it.
    fn __davit_access_peer(peer: i32, enables: i32) {
        let (own, other) = (Primary::current()?, Primary::numbered(peer)?);
        if std::ptr::eq(own, other) {
            return Code::InvalidDevice.because("a device is not its own peer");
        }
        // Asking a GPU whether it reaches another also opens the way.
        let is_open = || gpu(own.device).is_none() || own.device.backend().reaches(other.device.backend());
        if !are_peers(own, other)? || !is_open() {
            return Code::PeerAccessUnsupported.because(format!("device {peer} is out of reach"));
        }
        let peers = &mut lock(&own.resources).peers;
        match enables {
            0 if !peers.remove(&peer) => {
                Code::PeerAccessNotEnabled.because("access is not enabled")
            }
            1.. if !peers.insert(peer) => {
                Code::PeerAccessAlreadyEnabled.because("access is enabled")
            }
            _ => Ok(()),
        }
    }

    fn __davit_get_limit(bytes: *mut usize, which: u32) {
        let set = lock(&Primary::current()?.resources).limits.get(&which).copied();
        // SAFETY: the pointer is null or writable.
        Ok(unsafe { out(bytes, "value")? }.set(set.unwrap_or(usual_limit(which)?))?)
    }

    fn __davit_set_limit(which: u32, bytes: usize) {
        let (primary, _) = (Primary::current()?, usual_limit(which)?);
        gpu(primary.device).map_or(Ok(()), |gpu| gpu.set_limit(which, bytes))?;
        lock(&primary.resources).limits.insert(which, bytes);
        Ok(())
    }
}
