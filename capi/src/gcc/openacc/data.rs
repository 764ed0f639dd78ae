//! OpenACC's dynamic data: `enter data`, `exit data` and the routines for memory.
//!
//! OpenACC counts each list item, where the engine counts an entry once for each construct.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use davit_engine::interface::{Construct, Context, Item, Operation};
use davit_engine::{
    Device, DeviceAddr, Error, HostAddr, HostRange, MapFlags, MemoryKind, Place, Result,
};
use smallvec::SmallVec;

use super::devices::{current, on_device};
use super::queues::{self, SYNC, When};
use crate::gcc::constructs::{run, run_items};
use crate::gcc::rows::{Row, Rows};
use crate::gcc::translate::{Directive, MEMBERS};
use crate::gcc::{links, or_die};
use crate::process::{REGISTRY, lock};

pub fn is_present(device: &Device, range: HostRange) -> Result<bool> {
    let is_mapped = device.is_present(range.begin())?
        && device.mapping_in(range).is_some_and(|it| it.range.contains(range));
    Ok(is_mapped && !links::is_unmapped(device, range))
}

/// The items that come after another in the same entry, as items that only move its count.
fn repeats(device: &Device, items: &[Item]) -> SmallVec<[Item; 4]> {
    let mut seen = rustc_hash::FxHashSet::default();
    let counted =
        items.iter().filter(|it| items.len() > 1 && it.label != MEMBERS && !it.range.is_empty());
    let is_repeat = |item: &&Item| {
        device.mapping_in(item.range).is_some_and(|it| !seen.insert(it.range.begin()))
    };
    counted.filter(is_repeat).map(|it| Item { flags: MapFlags::empty(), ..*it }).collect()
}

/// # Safety
/// The construct is the program's.
pub unsafe fn enter(
    device: &Device,
    construct: &mut Construct,
    context: &mut Context,
) -> Result<()> {
    // SAFETY: the program keeps its memory valid, and the other items copy nothing.
    unsafe {
        run(device, &Operation::Enter, construct, context)?;
        repeats(device, &construct.items)
            .iter()
            .try_for_each(|&item| run_items(device, &Operation::Enter, &[item]))
    }
}

/// # Safety
/// The items are the program's.
pub unsafe fn exit(device: &Device, items: &[Item]) -> Result<()> {
    // A queue's work may still be using them.
    queues::wait(device, None)?;
    let mut items = SmallVec::<[Item; 4]>::from_slice(items);
    for item in &mut items {
        let Some(entry) = device.mapping_in(item.range) else { continue };
        if !entry.range.contains(item.range) && !REGISTRY.requires_unified_memory() {
            let (len, begin, mapped) = (item.range.len(), item.range.begin(), entry.range);
            return Err(Error::invalid(format!(
                "cannot unmap {len} bytes at {begin}: only {} bytes at {} are present",
                mapped.len(),
                mapped.begin()
            )));
        }
        // Members that were mapped together share an entry, but each is copied back as it leaves.
        if entry.label == MEMBERS
            && entry.range != item.range
            && device.mapping_at(item.range.begin())?.is_some_and(|it| it.0.holds == 0)
        {
            item.flags |= MapFlags::ALWAYS;
        }
    }
    // SAFETY: the program keeps its memory valid, and the other items copy nothing.
    unsafe {
        for item in repeats(device, &items) {
            if device.mapping_at(item.range.begin())?.is_some_and(|it| it.0.references > 1) {
                run_items(device, &Operation::Exit, &[item])?;
            }
        }
        run_items(device, &Operation::Exit, &items)
    }
}

/// Does what a directive with one row would.
///
/// # Safety
/// The row names the program's memory.
unsafe fn as_directive(
    directive: Directive,
    Row { addr: HostAddr(mut addr), size, code }: Row,
    queue: i32,
) {
    let rows = Rows { count: 1, addrs: &raw mut addr, sizes: &size, codes: &code };
    // SAFETY: the row names the program's memory.
    on_device((), |device| unsafe {
        super::standalone(device, directive, &rows, &When::in_queue(queue))
    });
}

/// Defines the two forms of each routine that stands for a directive with one of gcc's map kinds.
macro_rules! as_directives {
    ($($name:ident, $in_queue:ident: $directive:ident $code:literal;)*) => {$(
        unsafe extern "C" fn $in_queue(host: *mut c_void, size: usize, queue: i32) {
            if size > 0 {
                // SAFETY: the program names its own memory.
                unsafe { as_directive(Directive::$directive, Row { addr: HostAddr::of(host), size, code: $code }, queue) }
            }
        }

        /// Returns the device's address, if the routine has a result.
        unsafe extern "C" fn $name(host: *mut c_void, size: usize) -> *mut c_void {
            // SAFETY: the program names its own memory.
            unsafe { $in_queue(host, size, SYNC) };
            if Directive::$directive == Directive::Enter { device_pointer(host) } else { host }
        }
    )*};
}

as_directives! {
    create, create_async: Enter 0;
    copy_in, copy_in_async: Enter 1;
    delete, delete_async: Exit 23;
    copy_out, copy_out_async: Exit 2;
    delete_finally, delete_finally_async: Exit 7;
    copy_out_finally, copy_out_finally_async: Exit 130;
    update_device, update_device_async: Update 129;
    update_host, update_host_async: Update 130;
}

unsafe extern "C" fn attach_async(pointer: *mut c_void, queue: i32) {
    // SAFETY: the program names its own pointer.
    unsafe {
        as_directive(
            Directive::Enter,
            Row { addr: HostAddr::of(pointer), size: 0, code: 80 },
            queue,
        )
    }
}

unsafe extern "C" fn attach(pointer: *mut c_void) {
    // SAFETY: the program names its own pointer.
    unsafe { attach_async(pointer, SYNC) }
}

/// An attached pointer is never copied back, so there is nothing to restore.
extern "C" fn detach() {}

fn range(host: *const c_void, size: usize) -> Result<HostRange> {
    HostRange::new(HostAddr::of(host), size)
        .ok_or_else(|| Error::invalid(format!("{size} bytes at {host:p} is not a range of memory")))
}

extern "C" fn has(host: *const c_void, size: usize) -> i32 {
    (!host.is_null()
        && size > 0
        && on_device(true, |device| is_present(device, range(host, size)?)))
    .into()
}

extern "C" fn device_pointer(host: *mut c_void) -> *mut c_void {
    on_device(host, |device| {
        Ok(HostAddr(device.translate(HostAddr::of(host))?.unwrap_or_default().0).as_ptr())
    })
}

extern "C" fn host_pointer(pointer: *mut c_void) -> *mut c_void {
    on_device(pointer, |device| {
        let host = device.mappings().into_iter().find_map(|it| {
            let offset = pointer
                .addr()
                .checked_sub(it.device.0)
                .filter(|&offset| offset < it.subject.range.len())?;
            Some(it.subject.range.begin().0 + offset)
        });
        Ok(HostAddr(host.unwrap_or(0)).as_ptr())
    })
}

extern "C" fn allocate(size: usize) -> *mut c_void {
    match or_die(current) {
        _ if size == 0 => std::ptr::null_mut(),
        Some(device) => {
            HostAddr(or_die(|| Ok(device.allocate(MemoryKind::Device, size))).unwrap_or_default().0)
                .as_ptr()
        }
        // SAFETY: `malloc` takes any size.
        None => unsafe { libc::malloc(size) },
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    let Some(device) = or_die(current).filter(|_| !block.is_null()) else {
        // SAFETY: the program has finished with the memory, which `allocate` had from `malloc`.
        return unsafe { libc::free(block) };
    };
    let addr = DeviceAddr(block.addr());
    or_die(|| {
        refuse_if_mapped("free", device, addr, device.block_at(addr).map_or(1, |it| it.room))?;
        queues::wait(device, None)?;
        // SAFETY: the program has finished with the memory, and so have its queues.
        unsafe { device.free(addr, Some(MemoryKind::Device)) }
    });
}

/// The host's bytes for each device and address that `acc_map_data` has been given.
static MAPPED: Mutex<BTreeMap<(usize, DeviceAddr), HostRange>> = Mutex::new(BTreeMap::new());

fn refuse_if_mapped(verb: &str, device: &Device, addr: DeviceAddr, len: usize) -> Result<()> {
    let ends =
        [DeviceAddr(0), DeviceAddr(addr.0.saturating_add(len))].map(|it| (device.number(), it));
    match lock(&MAPPED).range(ends[0]..ends[1]).next_back() {
        Some(((_, start), host)) if start.0 + host.len() > addr.0 => Err(Error::invalid(format!(
            "cannot {verb} {addr}: `acc_map_data` has made it the copy \
             of {}. Call `acc_unmap_data` first",
            host.begin()
        ))),
        _ => Ok(()),
    }
}

unsafe extern "C" fn map(host: *const c_void, block: *const c_void, size: usize) {
    on_device((), |device| {
        let (range, addr) = (range(host, size)?, DeviceAddr(HostAddr::of(block).0));
        refuse_if_mapped("map", device, addr, size)?;
        // SAFETY: the program keeps the device memory until it unmaps it.
        unsafe { device.associate(range, addr)? };
        lock(&MAPPED).insert((device.number(), addr), range);
        Ok(())
    });
}

extern "C" fn unmap(host: *const c_void) {
    on_device((), |device| {
        let addr = device.translate(HostAddr::of(host))?.unwrap_or_default();
        queues::wait(device, None)?;
        device.disassociate(HostAddr::of(host))?;
        lock(&MAPPED).remove(&(device.number(), addr));
        Ok(())
    });
}

/// `TO` and `FROM` say which ends are on the device.
unsafe extern "C" fn copy_async<const TO: bool, const FROM: bool>(
    to: *mut c_void,
    from: *const c_void,
    len: usize,
    queue: i32,
) {
    or_die(|| {
        let device = current()?;
        let place = |is_on_device: bool, addr| {
            Place::new(device.filter(|_| is_on_device), HostAddr::of(addr).0)
        };
        let (to, from) = (place(TO, to.cast_const()), place(FROM, from));
        // SAFETY: the program names its own memory, and keeps it until it has waited.
        unsafe {
            match device.filter(|_| queue != SYNC) {
                Some(device) => queues::get(device, queue)?.copy(to, from, len, &[]),
                None => to.copy_from(from, len, &[]),
            }
        }
    });
}

unsafe extern "C" fn copy<const TO: bool, const FROM: bool>(
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) {
    // SAFETY: the program names its own memory.
    unsafe { copy_async::<TO, FROM>(to, from, len, SYNC) }
}

take_from_libgomp! {
    "OACC_2.0" {
        acc_create => create;
        acc_present_or_create => create;
        acc_copyin => copy_in;
        acc_present_or_copyin => copy_in;
        acc_delete => delete;
        acc_copyout => copy_out;
        acc_update_device => update_device;
        acc_update_self => update_host;
        acc_is_present => has;
        acc_deviceptr => device_pointer;
        acc_hostptr => host_pointer;
        acc_malloc => allocate;
        acc_free => free;
        acc_map_data => map;
        acc_unmap_data => unmap;
        acc_memcpy_to_device => copy::<true, false>;
        acc_memcpy_from_device => copy::<false, true>;
    }
    "OACC_2.0.1" {
        acc_pcreate => create;
        acc_pcopyin => copy_in;
    }
    "OACC_2.5" {
        acc_create_async => create_async;
        acc_copyin_async => copy_in_async;
        acc_delete_async => delete_async;
        acc_copyout_async => copy_out_async;
        acc_delete_finalize => delete_finally;
        acc_delete_finalize_async => delete_finally_async;
        acc_copyout_finalize => copy_out_finally;
        acc_copyout_finalize_async => copy_out_finally_async;
        acc_update_device_async => update_device_async;
        acc_update_self_async => update_host_async;
        acc_memcpy_to_device_async => copy_async::<true, false>;
        acc_memcpy_from_device_async => copy_async::<false, true>;
    }
    "OACC_2.6" {
        acc_attach => attach;
        acc_attach_async => attach_async;
        acc_detach => detach;
        acc_detach_async => detach;
        acc_detach_finalize => detach;
        acc_detach_finalize_async => detach;
    }
    "OACC_2.6.1" {
        acc_memcpy_device => copy::<true, true>;
        acc_memcpy_device_async => copy_async::<true, true>;
    }
}
