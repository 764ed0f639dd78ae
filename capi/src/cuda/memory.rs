//! Allocating and registering memory, and telling from an address what it is.

use std::ffi::c_void;

use davit_engine::{DeviceAddr, HostAddr, HostRange, MemoryKind, Place};

use super::attributes::gpu;
use super::error::{Code, Outcome};
use super::registration;
use super::state::Primary;
use super::streams::{self, Stream};
use crate::convert::{out, range};
use crate::process::lock;

/// The values of `cudaMemoryType`, from 1.
const KINDS: [MemoryKind; 3] = [MemoryKind::Host, MemoryKind::Device, MemoryKind::Shared];

/// An address that a device knows.
#[derive(Clone, Copy)]
pub struct Known {
    pub owner: &'static Primary,
    pub kind: MemoryKind,
    /// What kernels know it by.
    address: DeviceAddr,
    /// The bytes from there to the end of what it lies in. None are left in what has been freed.
    pub room: usize,
}

impl Known {
    /// Looks first where that is quick.
    pub fn at(addr: usize, nearest: &Primary) -> Option<Self> {
        let address = DeviceAddr(addr);
        let allocated = |owner: &'static Primary| {
            let block = owner.device.block_at(address)?;
            Some(Self { owner, kind: block.kind, address, room: block.room })
        };
        let other = |owner: &'static Primary| {
            let pinned = owner.device.pinned_in(HostRange::new(HostAddr(addr), 1)?);
            if let Some((range, begin)) = pinned {
                let (address, room) = (begin.offset(addr - range.begin().0), range.end().0 - addr);
                return Some(Self { owner, kind: MemoryKind::Host, address, room });
            }
            let foreign = || owner.device.backend().recognizes(address).then_some(usize::MAX);
            let room = owner.device.room_in_global(address).or_else(foreign)?;
            Some(Self { owner, kind: MemoryKind::Device, address, room })
        };
        nearest.and_others().find_map(allocated).or_else(|| nearest.and_others().find_map(other))
    }

    pub fn place(&self, addr: usize) -> Place<'static> {
        Place::new(Some(self.owner.device).filter(|_| self.kind != MemoryKind::Host), addr)
    }
}

/// The device that has allocated `memory`, which has to be the host's or not.
fn owner(memory: DeviceAddr, is_host: bool) -> Outcome<&'static Primary> {
    match Known::at(memory.0, Primary::chosen()?) {
        Some(known) if (known.kind == MemoryKind::Host) == is_host => known.owner.healthy(),
        Some(Known { kind, .. }) => Code::InvalidValue
            .because(format!("cannot free {memory} with this call: it is {kind} memory")),
        None => Code::InvalidValue.because(format!("cannot free {memory}: it is not allocated")),
    }
}

calls! {
    /// `kind` is a `cudaMemoryType`.
    fn __davit_allocate(memory: *mut *mut c_void, size: usize, kind: usize) {
        // SAFETY: the pointer is null or writable.
        unsafe { out(memory, "ptr")? }.set(std::ptr::null_mut())?;
        let device = Primary::current()?.device;
        if size > 0 {
            let addr = device.allocate_tracked(KINDS[kind - 1], size)?;
            // SAFETY: the same.
            unsafe { memory.write(HostAddr(addr.0).as_ptr()) };
        }
        Ok(())
    }

    /// Programs rely on its waiting for the device.
    fn __davit_free(memory: usize, is_host: i32) {
        if memory == 0 {
            return Primary::current().map(drop);
        }
        let owner = owner(DeviceAddr(memory), is_host != 0)?;
        owner.synchronize()?;
        // SAFETY: the program submits no more work on what it frees.
        Ok(unsafe { owner.device.free_after_queues(DeviceAddr(memory)) }?)
    }

    /// The memory is that of the stream's device.
    fn __davit_allocate_async(memory: *mut *mut c_void, size: usize, stream: streams::Raw) {
        // SAFETY: the pointer is null or writable.
        unsafe { out(memory, "ptr")? }.set(std::ptr::null_mut())?;
        let stream = Stream::for_work(stream)?;
        if size > 0 {
            let device = stream.primary.device;
            let addr = stream.submit(|it| it.allocate_tracked(device, MemoryKind::Device, size))?;
            // SAFETY: `out` has found that it is not null.
            unsafe { memory.write(HostAddr(addr.0).as_ptr()) };
        }
        Ok(())
    }

    fn __davit_free_later(memory: usize, stream: streams::Raw) {
        let (stream, memory) = (Stream::for_work(stream)?, DeviceAddr(memory));
        if memory.0 != 0 {
            let device = owner(memory, false)?.device;
            // SAFETY: CUDA has the program order every use of the memory before this point.
            stream.submit(|queue| unsafe { queue.free(device, memory) })?;
        }
        Ok(())
    }

    /// `device` is negative for the host.
    fn __davit_prefetch(memory: usize, size: usize, device: i32, stream: streams::Raw) {
        let to = (device >= 0).then(|| Primary::numbered(device)).transpose()?;
        let Some((own, stream)) = Stream::new(stream)?.on_gpu()?.filter(|_| size > 0) else { return Ok(()) };
        // SAFETY: that is the stream's handle, which the program keeps during the call.
        Ok(unsafe { own.prefetch((DeviceAddr(memory), size), to.and_then(|it| gpu(it.device)), stream) }?)
    }

    fn __davit_host_register(host: *mut c_void, size: usize) {
        let (range, primary) = (range(host, size, "ptr")?, Primary::current()?);
        let is_taken = |other: &Primary| {
            other.device.pinned_in(range).is_some()
                || other.device.block_at(DeviceAddr(host.addr())).is_some()
        };
        if size > 0 && primary.and_others().any(is_taken) {
            return Code::HostMemoryAlreadyRegistered
                .because(format!("a device has {range} already"));
        }
        // SAFETY: the program keeps the memory until it unregisters it.
        unsafe { primary.device.pin_host(range) }?;
        lock(&primary.resources).registered.insert(range.begin());
        Ok(())
    }

    fn __davit_host_unregister(host: *mut c_void) {
        let host = HostAddr::of(host);
        let had_it = |primary: &&Primary| lock(&primary.resources).registered.remove(&host);
        let Some(owner) = Primary::current()?.and_others().find(had_it) else {
            return Code::HostMemoryNotRegistered.because(format!("{host} was not registered"));
        };
        let waited = owner.synchronize();
        owner.device.unpin_host(host)?;
        waited
    }

    /// `kind` receives a `cudaMemoryType`.
    fn __davit_pointer(pointer: usize, kind: *mut u32, device: *mut i32, address: *mut usize) {
        let known = Known::at(pointer, Primary::chosen()?).filter(|known| known.room > 0);
        let answer = known.map_or((0, -2, 0), |known| {
            let kind = KINDS.iter().take_while(|&&kind| kind != known.kind).count() + 1;
            (kind as u32, known.owner.device.number() as i32, known.address.0)
        });
        // SAFETY: the pointers are null or writable.
        unsafe {
            out(kind, "type")?.set(answer.0)?;
            out(device, "device")?.set(answer.1)?;
            Ok(out(address, "devicePointer")?.set(answer.2)?)
        }
    }

    fn __davit_symbol(address: *mut usize, size: *mut usize, symbol: *const c_void) {
        let (device, symbol) = (Primary::current()?.device, HostAddr::of(symbol));
        registration::finish_file_of(symbol);
        super::managed::prepare(Primary::current()?)?;
        let managed = super::managed::find(symbol).map(|it| (DeviceAddr(symbol.0), it.len()));
        let Some((begin, len)) = device.global(symbol)?.or(managed) else {
            if let Some(program) = registration::program_of(symbol) {
                device.check_program(&program)?;
            }
            return Code::InvalidSymbol.because(format!("{symbol} is not a device variable"));
        };
        // SAFETY: the pointers are null or writable.
        unsafe {
            out(address, "devPtr")?.set(begin.0)?;
            Ok(out(size, "size")?.set(len)?)
        }
    }
}
