//! What an entry is given, in memory that both sides reach, and the calls with which it takes its
//! variables in and hands them back.
//!
//! A packet is a [`Header`], a [`Slot`] for each descriptor, the [`Move`]s, and their bytes. The host
//! reads back only those bytes and the times, so a device can do it no harm here.

use std::slice::from_raw_parts_mut;

use davit_engine::HostAddr;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::decode::VAR_DESC;
use super::report::now;

#[repr(C)]
pub struct Header {
    pub slots: usize,
    pub moves: usize,
    /// Those of its stream, if it has any.
    pub cores: CpuSet,
    /// When each of the two calls began and ended.
    pub times: [u64; 4],
    /// One more than the number of a descriptor that the entry disagrees about.
    pub dispute: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Slot {
    pub types: usize,
    /// The entry's own `ptr` and `into`.
    addresses: [usize; 2],
}

/// Bytes that go to one of the entry's variables, come from it, or both.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Move {
    pub slot: usize,
    pub is_into: bool,
    pub hops: u8,
    pub sends: bool,
    pub receives: bool,
    pub offset: usize,
    pub len: usize,
    /// From the first of the packet's bytes.
    pub data: usize,
}

impl Slot {
    pub fn of_type(types: u8) -> Self {
        Self { types: types.into(), addresses: [0; 2] }
    }
}

/// # Safety
/// It is a packet, which nothing else is using.
unsafe fn parts<'a>(packet: *mut Header) -> (&'a mut Header, &'a mut [Slot], &'a [Move], *mut u8) {
    // SAFETY: the packet has the slots, moves and bytes that its header counts, and nothing else is
    // using it.
    unsafe {
        let slots = from_raw_parts_mut(packet.add(1).cast::<Slot>(), (*packet).slots);
        let moves =
            from_raw_parts_mut(slots.as_mut_ptr_range().end.cast::<Move>(), (*packet).moves);
        let bytes = moves.as_mut_ptr_range().end.cast();
        (&mut *packet, slots, moves, bytes)
    }
}

impl Move {
    /// `None` if the entry has no descriptor for it.
    ///
    /// # Safety
    /// The slots have the entry's addresses.
    unsafe fn place(&self, slots: &[Slot]) -> Option<*mut u8> {
        let start =
            Some(slots[self.slot].addresses[usize::from(self.is_into)]).filter(|&at| at != 0)?;
        // SAFETY: the slots have the addresses of the entry's variables, and each hop is one of its
        // pointers.
        let base = (0..self.hops).fold(start, |at, _| unsafe { *HostAddr(at).as_ptr() });
        Some(HostAddr(base + self.offset).as_ptr())
    }
}

/// Gives the calling thread the header's cores, and the header the thread's.
fn swap_cores(header: &mut Header) {
    if header.cores.count() > 0
        && let Ok(own) = sched_getaffinity(None)
        && sched_setaffinity(None, &header.cores).is_ok()
    {
        header.cores = own;
    }
}

/// # Safety
/// The packet is the calling entry's, and the descriptors have the addresses of its variables.
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_target_enter(
    packet: *mut Header,
    count: i32,
    vars: *const [usize; VAR_DESC / 8],
    _names: usize,
) {
    // SAFETY: the packet is the calling entry's, whose variables are alive.
    unsafe {
        let (header, slots, moves, bytes) = parts(packet);
        header.times[0] = now();
        swap_cores(header);
        for index in 0..count.max(0) as usize {
            let [first, .., into, ptr] = *vars.add(index);
            match slots.get_mut(index) {
                Some(slot) if slot.types == first & 0xff => slot.addresses = [ptr, into],
                _ => header.dispute = index + 1,
            }
        }
        for it in moves.iter().filter(|it| it.sends) {
            if let Some(to) = it.place(slots) {
                to.copy_from(bytes.add(it.data), it.len);
            }
        }
        header.times[1] = now();
    }
}

/// # Safety
/// The same, and those variables are still there.
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_target_leave(packet: *mut Header) {
    // SAFETY: the packet is the calling entry's, whose variables are alive.
    unsafe {
        let (header, slots, moves, bytes) = parts(packet);
        header.times[2] = now();
        for it in moves.iter().filter(|it| it.receives) {
            if let Some(from) = it.place(slots) {
                from.copy_to(bytes.add(it.data), it.len);
            }
        }
        swap_cores(header);
        header.times[3] = now();
    }
}

/// The `main` of an executable image calls this.
#[unsafe(no_mangle)]
extern "C" fn __offload_target_main() -> ! {
    davit_backends::isolated::child::serve()
}
