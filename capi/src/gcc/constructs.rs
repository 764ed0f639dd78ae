//! What OpenMP's constructs and OpenACC's have in common.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use davit_engine::interface::{Construct, Context, Item, Operation};
use davit_engine::{Cause, Device, Error, Geometry, HostAddr, KernelId, MapFlags, Result};

use super::libgomp::Region;
use super::rows::{Kind, Rows};
use super::translate::{Directive, Purpose};
use super::{links, objects};

/// # Safety
/// The construct is the program's, which keeps the memory that it names valid.
#[inline(always)]
pub unsafe fn run(
    device: &Device,
    operation: &Operation,
    construct: &mut Construct,
    context: &mut Context,
) -> Result<()> {
    if links::exist() {
        links::count(device, operation, &mut construct.items);
    }
    // SAFETY: the program keeps the memory valid.
    unsafe { device.run(operation, construct, context) }
}

/// # Safety
/// As for [`run`].
pub unsafe fn run_items(device: &Device, operation: &Operation, items: &[Item]) -> Result<()> {
    Context::with_construct(|construct, context| {
        construct.items.extend(items);
        // SAFETY: the program keeps the memory valid.
        unsafe { run(device, operation, construct, context) }
    })
}

#[inline(always)]
pub fn kernel(device: &Device, region: Region, context: &mut Context) -> Result<KernelId> {
    let key = HostAddr(region as usize);
    match device.kernel(key, context) {
        Err(error) if matches!(error.cause(), Cause::UnknownKernel(_)) => {
            objects::register_region(key)?;
            device.kernel(key, context)
        }
        found => found,
    }
}

/// # Safety
/// The rows are the compiler's for that region.
#[inline(always)]
pub unsafe fn launch(
    device: &Device,
    (region, geometry): (Region, Geometry),
    rows: &Rows,
    is_openacc: bool,
) -> Result<()> {
    Context::with_construct(
        #[inline(always)]
        // SAFETY: the rows are the compiler's for that region.
        |construct, context| unsafe {
            let operation = Operation::Launch(kernel(device, region, context)?, geometry);
            Purpose { directive: Directive::Region, is_openacc }
                .translate(rows, device, construct)?;
            run(device, &operation, construct, context)
        },
    )
}

/// A data region that a thread is in.
struct Open {
    /// `None` for the host.
    device: Option<&'static Device>,
    items: Vec<Item>,
    outer: Option<Box<Open>>,
}

thread_local! {
    /// The end of a region has no rows. This has no destructor, since a later one may offload.
    static INNERMOST: ManuallyDrop<Cell<Option<Box<Open>>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

/// Starts a data region.
///
/// # Safety
/// The rows are the compiler's.
pub unsafe fn begin_data(
    device: Option<&'static Device>,
    rows: &Rows,
    is_openacc: bool,
) -> Result<()> {
    let enter = |device: &Device| {
        Context::with_construct(|construct, context| {
            // SAFETY: the rows are the compiler's.
            let items = unsafe {
                Purpose { directive: Directive::Data, is_openacc }
                    .translate(rows, device, construct)?;
                let items = construct.items.clone();
                run(device, &Operation::Enter, construct, context)?;
                items
            };
            for (index, row) in rows.iter().enumerate() {
                let Kind::Use(is_required) = row.kind() else { continue };
                match device.translate_pointer(row.addr, row.addr, context) {
                    Some(addr) => rows.set_addr(index, addr.0),
                    None if is_required && is_openacc => {
                        return Err(Error::invalid(format!(
                            "`use_device` names {}, which is not present",
                            row.addr
                        )));
                    }
                    None => {}
                }
            }
            Ok(items)
        })
    };
    let items = device.map(enter).transpose()?.unwrap_or_default();
    INNERMOST.with(|it| it.set(Some(Box::new(Open { device, items, outer: it.take() }))));
    Ok(())
}

/// Ends the innermost one, after calling `before` if it has something to unmap.
///
/// # Safety
/// The program keeps its memory valid until then.
pub unsafe fn end_data(before: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
    let open = INNERMOST
        .with(|it| it.take())
        .ok_or_else(|| Error::invalid("a data region ends that has not begun"))?;
    let Open { device, mut items, outer } = *open;
    INNERMOST.with(|it| it.set(outer));
    let Some(device) = device.filter(|_| !items.is_empty()) else { return Ok(()) };
    before(device)?;
    for item in &mut items {
        item.flags -= MapFlags::PRESENT;
    }
    // SAFETY: the memory is still valid.
    unsafe { run_items(device, &Operation::Exit, &items) }
}
