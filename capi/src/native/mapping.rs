//! The mapping table, which OpenMP's constructs share.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use davit_engine::interface::{Attach, Construct, Context, Item, Operation, When};
use davit_engine::{
    Cause, Device, Error, HostAddr, HostRange, MapFlags, Queue, Result, Storage, Subject,
};

use super::queues::davit_queue;
use super::status::{davit_status, status};
use crate::convert::{self, null, optional_queue, range, read_struct, struct_size};

/// What to copy and count: any of the `DAVIT_MAP_` bits.
pub type davit_map_flags = u32;
/// Copy to the device when the mapping is created, or on an update.
pub const DAVIT_MAP_TO: davit_map_flags = 0x1;
/// Copy to the host when the last reference is released, or on an update.
pub const DAVIT_MAP_FROM: davit_map_flags = 0x2;
/// Copy whatever the reference count.
pub const DAVIT_MAP_ALWAYS: davit_map_flags = 0x4;
/// Release every reference at once.
pub const DAVIT_MAP_DELETE: davit_map_flags = 0x8;
/// Make a device copy even under zero-copy.
pub const DAVIT_MAP_CLOSE: davit_map_flags = 0x400;
/// Fail unless the range is mapped already.
pub const DAVIT_MAP_PRESENT: davit_map_flags = 0x1000;
/// Move a second count, which releases without this bit leave alone.
pub const DAVIT_MAP_HOLD: davit_map_flags = 0x2000;

/// What a batch does with its items.
pub type davit_operation = u32;
/// As `davit_map`. Then attaches each item's `pointer`, if it has one and that is mapped.
pub const DAVIT_OP_MAP: davit_operation = 0;
/// As `davit_unmap`.
pub const DAVIT_OP_UNMAP: davit_operation = 1;
/// As `davit_update`.
pub const DAVIT_OP_UPDATE: davit_operation = 2;
/// Attaches each item's `pointer` to the item. Both must be mapped.
pub const DAVIT_OP_ATTACH: davit_operation = 3;
/// Only fills in each item's `address`.
pub const DAVIT_OP_TRANSLATE: davit_operation = 4;

/// One range in a batch.
#[repr(C)]
pub struct davit_item {
    /// Set this to `sizeof(davit_item)`, in every item.
    pub struct_size: usize,
    /// The first byte.
    pub host: *mut c_void,
    /// The number of bytes. With 0, the mapping that holds `host`, if there is one.
    pub size: usize,
    /// What to copy and count.
    pub flags: u64,
    /// NULL, or the place of a host pointer through which the program reaches the range.
    pub pointer: *mut *mut c_void,
    /// NULL, or where to put the device address of `host` afterwards (NULL if it is not mapped).
    pub address: *mut *mut c_void,
}

/// An entry of the mapping table.
#[repr(C)]
pub struct davit_mapping {
    /// The size of this struct in the library's release.
    pub struct_size: usize,
    /// The first byte.
    pub host: *mut c_void,
    /// The number of bytes.
    pub size: usize,
    /// The device address of the first byte.
    pub address: *mut c_void,
    /// The reference count.
    pub references: u64,
    /// The count of `DAVIT_MAP_HOLD` references.
    pub holds: u64,
    /// 1 for an image's global or an associated range, which no count ends.
    pub is_permanent: u64,
}

/// Is shown one entry, which is valid until it returns.
pub type davit_mapping_visitor =
    Option<unsafe extern "C" fn(mapping: *const davit_mapping, data: *mut c_void)>;

/// Carries out a construct now, or submits it.
///
/// # Safety
/// As for [`Device::run`], until it is done.
#[inline]
pub(super) unsafe fn run(
    device: &Device,
    operation: &Operation,
    construct: &mut Construct,
    context: &mut Context,
    queue: Option<&Queue>,
) -> Result<()> {
    // SAFETY: the construct's memory and kernel are valid until it is done.
    unsafe {
        match queue {
            Some(queue) => queue.check_device(device).map(|()| queue.run(operation, construct)),
            None => device.run(operation, construct, context),
        }
    }
}

/// `None` if there is an unknown bit.
#[inline]
fn map_flags(bits: u64) -> Option<MapFlags> {
    let known = [
        (DAVIT_MAP_TO, MapFlags::TO),
        (DAVIT_MAP_FROM, MapFlags::FROM),
        (DAVIT_MAP_ALWAYS, MapFlags::ALWAYS),
        (DAVIT_MAP_DELETE, MapFlags::DELETE),
        (DAVIT_MAP_CLOSE, MapFlags::CLOSE),
        (DAVIT_MAP_PRESENT, MapFlags::PRESENT),
        (DAVIT_MAP_HOLD, MapFlags::HOLD),
    ];
    let (mut flags, mut unknown) = (MapFlags::empty(), bits);
    for (bit, flag) in known {
        flags.set(flag, bits & u64::from(bit) != 0);
        unknown &= !u64::from(bit);
    }
    (unknown == 0).then_some(flags)
}

/// # Safety
/// The item's `pointer` is null or readable.
#[inline]
unsafe fn add(
    item: &davit_item,
    operation: davit_operation,
    construct: &mut Construct,
) -> Result<()> {
    let unknown = || Error::invalid(format!("`flags`, {:#x}, has an unknown bit", item.flags));
    let mut flags = map_flags(item.flags).ok_or_else(unknown)?;
    let range = range(item.host, item.size, "host")?;
    let mut base = range.begin();
    match operation {
        DAVIT_OP_UPDATE if flags.contains(MapFlags::TO) == flags.contains(MapFlags::FROM) => {
            return Err(Error::invalid("an update takes either DAVIT_MAP_TO or DAVIT_MAP_FROM"));
        }
        DAVIT_OP_ATTACH if item.pointer.is_null() => return Err(null("pointer")),
        DAVIT_OP_UPDATE | DAVIT_OP_ATTACH => flags |= MapFlags::PRESENT,
        _ => {}
    }
    if !item.pointer.is_null() && matches!(operation, DAVIT_OP_MAP | DAVIT_OP_ATTACH) {
        let pointer = convert::range(item.pointer.cast(), size_of::<usize>(), "pointer")?;
        // SAFETY: the item's `pointer` is not null here, so it is readable.
        base = HostAddr::of(unsafe { item.pointer.read_unaligned() });
        construct.attaches.push(Attach { pointer, pointee: range.begin(), when: When::Always });
        construct
            .items
            .extend((operation == DAVIT_OP_ATTACH).then(|| Item::new(pointer, MapFlags::PRESENT)));
    }
    construct.items.push(Item { base, ..Item::new(range, flags) });
    Ok(())
}

/// Stores the device address of each first address at the second.
///
/// # Safety
/// There is room for it.
unsafe fn answer(device: &Device, questions: &[(HostAddr, HostAddr)]) -> Result<()> {
    questions.iter().try_for_each(|&(host, to)| {
        // SAFETY: the program has given an `address` with room for a pointer.
        device
            .translate(host)
            .map(|addr| unsafe { to.as_ptr::<usize>().write(addr.unwrap_or_default().0) })
    })
}

/// # Safety
/// The items are the program's, and what they name is valid until the work is done.
#[inline]
unsafe fn batch(
    device: i32,
    code: davit_operation,
    items: impl IntoIterator<Item = Result<davit_item>>,
    queue: davit_queue,
) -> Result<()> {
    let (device, queue) = (convert::device(device)?, optional_queue(queue)?);
    let operation = match code {
        DAVIT_OP_MAP => Some(Operation::Enter),
        DAVIT_OP_UNMAP => Some(Operation::Exit),
        DAVIT_OP_UPDATE => Some(Operation::Update),
        DAVIT_OP_ATTACH => Some(Operation::Attach),
        DAVIT_OP_TRANSLATE => None,
        _ => return Err(Error::invalid(format!("there is no operation numbered {code}"))),
    };
    let mut questions = Vec::new();
    // SAFETY: the program keeps the memory that it names valid until the work is done.
    unsafe {
        Context::with_construct(|construct, context| {
            for item in items {
                let item = item?;
                construct.items.try_reserve(2).and(construct.attaches.try_reserve(1))?;
                questions.try_reserve(usize::from(!item.address.is_null()))?;
                add(&item, code, construct)?;
                questions.extend(
                    (!item.address.is_null())
                        .then(|| (HostAddr::of(item.host), HostAddr::of(item.address))),
                );
            }
            operation.map_or(Ok(()), |operation| {
                run(device, &operation, construct, context, queue.as_deref())
            })
        })?;
        match queue {
            Some(queue) if !questions.is_empty() => {
                let device = Arc::clone(device);
                let _: () =
                    queue.call(move |so_far| so_far.and_then(|()| answer(&device, &questions)));
                Ok(())
            }
            _ => answer(device, &questions),
        }
    }
}

#[inline]
fn item(host: *const c_void, size: usize, flags: davit_map_flags) -> davit_item {
    davit_item {
        struct_size: 0,
        host: host.cast_mut(),
        size,
        flags: flags.into(),
        pointer: null_mut(),
        address: null_mut(),
    }
}

/// Takes a reference to the mapping that holds a host range, creating it if there is none.
/// Any thread; blocks if `queue` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_map(
    device: i32,
    host: *const c_void,
    size: usize,
    flags: davit_map_flags,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the program keeps the memory that it names valid until the work is done.
    status(|| unsafe { batch(device, DAVIT_OP_MAP, [Ok(item(host, size, flags))], queue) })
}

/// Releases a reference; the last ends the mapping. A range that is not mapped is ignored, unless
/// `flags` has `DAVIT_MAP_PRESENT`. Any thread; blocks if `queue` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_unmap(
    device: i32,
    host: *const c_void,
    size: usize,
    flags: davit_map_flags,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the program keeps the memory that it names valid until the work is done.
    status(|| unsafe { batch(device, DAVIT_OP_UNMAP, [Ok(item(host, size, flags))], queue) })
}

/// Copies a range, which must be mapped, `DAVIT_MAP_TO` the device or `DAVIT_MAP_FROM` it.
/// Any thread; blocks if `queue` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_update(
    device: i32,
    host: *const c_void,
    size: usize,
    flags: davit_map_flags,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the program keeps the memory that it names valid until the work is done.
    status(|| unsafe { batch(device, DAVIT_OP_UPDATE, [Ok(item(host, size, flags))], queue) })
}

/// Makes the device's copy of `*pointer` point into the device's copy of what it points to. Both
/// must be mapped. Later copies leave that pointer alone on both sides. Any thread; blocks if
/// `queue` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_attach(
    device: i32,
    pointer: *mut *mut c_void,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the pointer is readable, and stays so until the work is done.
    status(|| unsafe {
        range(pointer.cast(), size_of::<usize>(), "pointer")?;
        batch(
            device,
            DAVIT_OP_ATTACH,
            [Ok(davit_item { pointer, ..item(pointer.read_unaligned(), 0, 0) })],
            queue,
        )
    })
}

/// Finds the device address of a mapped byte, as the table is now. For one that is not mapped it
/// gives NULL and `DAVIT_ERROR_NOT_PRESENT`. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_translate(
    device: i32,
    host: *const c_void,
    address: *mut *mut c_void,
) -> davit_status {
    status(|| {
        // SAFETY: the result's pointer is null or writable.
        let address = unsafe { convert::out(address, "address")? };
        let found = convert::device(device)?.translate(HostAddr::of(host))?;
        address.set(HostAddr(found.unwrap_or_default().0).as_ptr())?;
        let item = Subject { range: HostRange::at(HostAddr::of(host)), name: None };
        found.map(drop).ok_or_else(|| Cause::NotPresent { item }.into())
    })
}

/// Does one operation on several items as a whole: a mapping's count moves once however many of
/// them name it, and if one fails the table stays as it was. Any thread; blocks if `queue` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_batch(
    device: i32,
    operation: davit_operation,
    items: *const davit_item,
    count: usize,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: there are `count` items, whose memory is valid until the work is done. The items are
    // as far apart as the first says.
    status(|| unsafe {
        let stride = if count == 0 { 0 } else { struct_size(items, "items")? };
        if count > 0 {
            range(items.cast(), count.saturating_mul(stride), "items")?;
        }
        let read = |index: usize| match items.byte_add(index * stride) {
            item if struct_size(item, "items")? == stride => read_struct(item, "items"),
            _ => {
                Err(Error::invalid(format!("item {index} has another struct_size than the first")))
            }
        };
        batch(device, operation, (0..count).map(read), queue)
    })
}

/// Shows `visit` a snapshot of each mapping, in address order. It may call Davit. Any thread; does
/// not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_list_mappings(
    device: i32,
    visit: davit_mapping_visitor,
    data: *mut c_void,
) -> davit_status {
    status(|| {
        let visit = visit.ok_or_else(|| null("visit"))?;
        for info in convert::device(device)?.mappings() {
            let mapping = davit_mapping {
                struct_size: size_of::<davit_mapping>(),
                host: info.subject.range.begin().as_ptr(),
                size: info.subject.range.len(),
                address: HostAddr(info.device.0).as_ptr(),
                references: info.references,
                holds: info.holds,
                is_permanent: matches!(info.storage, Storage::Global | Storage::Associated).into(),
            };
            // SAFETY: the program's own function and data.
            unsafe { visit(&mapping, data) };
        }
        Ok(())
    })
}
