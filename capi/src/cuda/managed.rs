//! `__managed__` variables. Each is the host's own, pinned for every device that launches a kernel.
//! An image has its first value, and a pointer through which kernels reach it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_common::grid::MANAGED_SUFFIX;
use davit_engine::backend::{Role, Route, Symbol};
use davit_engine::{HostAddr, HostRange};
use object::{Object, ObjectSection, ObjectSymbol};

use super::error::Outcome;
use super::state::Primary;
use crate::process::lock;

struct Variable {
    /// The handle of the file that has it.
    file: usize,
    range: HostRange,
    /// Stands for the pointer, as the host's variable does for any other.
    key: Box<usize>,
}

static ALL: Mutex<BTreeMap<HostAddr, Variable>> = Mutex::new(BTreeMap::new());
/// Spares other programs the lock. Registration comes before any use of what it registers.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

fn first_value<'a>(image: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let file = object::File::parse(image).ok()?;
    let find = |name: &str| file.dynamic_symbols().find(|it| it.name() == Ok(name));
    let symbol = find(&format!("{name}{MANAGED_SUFFIX}")).and_then(|_| find(name))?;
    file.section_by_index(symbol.section_index()?)
        .ok()?
        .data_range(symbol.address(), symbol.size())
        .ok()?
}

/// If a variable is a managed one, gives it its first value and returns the symbol of its pointer.
///
/// # Safety
/// The range is the host's copy, which nothing is using yet.
pub unsafe fn register(
    file: usize,
    images: &[&[u8]],
    name: &str,
    range: HostRange,
) -> Option<Symbol> {
    let value = first_value(images.last()?, name).filter(|it| it.len() == range.len())?;
    // SAFETY: the two have one length, and the host's is writable.
    unsafe { range.begin().as_ptr::<u8>().copy_from(value.as_ptr(), value.len()) };
    let mut all = lock(&ALL);
    let variable = all.entry(range.begin()).or_insert(Variable { file, range, key: Box::new(0) });
    HAS_ANY.store(true, Relaxed);
    let role = Role::Global(HostRange::new(HostAddr::of(&*variable.key), size_of::<usize>())?);
    Some(Symbol { name: format!("{name}{MANAGED_SUFFIX}").into(), role })
}

/// Forgets a file's variables, once no kernel is using them.
pub fn unregister(file: usize) {
    for (host, _) in lock(&ALL).extract_if(.., |_, it| it.file == file) {
        for primary in
            Primary::started().iter().filter(|it| lock(&it.resources).registered.remove(&host))
        {
            let _ = primary.device.unpin_host(host);
        }
    }
}

pub fn find(host: HostAddr) -> Option<HostRange> {
    HAS_ANY.load(Relaxed).then(|| Some(lock(&ALL).get(&host)?.range))?
}

/// Has a device's kernels reach them all.
#[inline]
pub fn prepare(primary: &Primary) -> Outcome {
    if HAS_ANY.load(Relaxed) { pin(primary) } else { Ok(()) }
}

fn pin(primary: &Primary) -> Outcome {
    for (&host, Variable { range, key, .. }) in &*lock(&ALL) {
        if lock(&primary.resources).registered.contains(&host) {
            continue;
        }
        let Some((pointer, len)) = primary.device.global(HostAddr::of(&**key))? else { continue };
        // SAFETY: the variable lasts until its file is unregistered, and the pointer is the device's own.
        unsafe {
            let address = primary.device.pin_host(*range)?;
            lock(&primary.resources).registered.insert(host);
            primary.device.copy_unseen(
                Route::ToDevice,
                pointer.0,
                HostAddr::of(&address.0).0,
                len,
            )?;
        }
    }
    Ok(())
}
