//! Executables and shared objects announcing their images, symbols and requirements.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use davit_engine::{
    Cause, Device, Error, HostAddr, HostRange, Image, Program, Result, Role, Symbol, threads,
};

use super::abi::{self, Descriptor, Entry, OldEntry, entry, requires};
use super::or_die;
use crate::interpose::Object;
use crate::process::{self, REGISTRY};

/// The requirements that every object in a process has to agree on.
const SHARED_REQUIREMENTS: [(u64, &str); 3] = [
    (requires::UNIFIED_SHARED_MEMORY, "unified_shared_memory"),
    (requires::UNIFIED_ADDRESS, "unified_address"),
    (requires::REVERSE_OFFLOAD, "reverse_offload"),
];

struct Objects {
    by_descriptor: BTreeMap<usize, Arc<Program>>,
    /// The first object to state its requirements, and those.
    requirements: Option<(String, u64)>,
}

/// Whether some object is known to run on some device, or there is none.
static SOMETHING_RUNS: AtomicBool = AtomicBool::new(true);

fn objects() -> process::Locked<'static, Objects> {
    static OBJECTS: Mutex<Objects> =
        Mutex::new(Objects { by_descriptor: BTreeMap::new(), requirements: None });
    process::lock(&OBJECTS)
}

/// Why no device can run any of the registered objects, if that is so. OpenMP then has no
/// devices: with data on a device and kernels on the host, results would be lost.
#[inline]
pub fn why_nothing_runs(devices: &[Arc<Device>]) -> Option<Error> {
    if SOMETHING_RUNS.load(Relaxed) { None } else { examine(devices) }
}

#[cold]
fn examine(devices: &[Arc<Device>]) -> Option<Error> {
    let objects = objects();
    let pairs = objects
        .by_descriptor
        .values()
        .flat_map(|program| devices.iter().map(move |device| (program, device)));
    let refusals: Option<Vec<_>> =
        pairs.map(|(program, device)| device.check_program(program).err()).collect();
    let first = refusals.and_then(|refusals| refusals.into_iter().next());
    SOMETHING_RUNS.store(first.is_none(), Relaxed);
    first
}

impl Objects {
    fn changed(&self) {
        SOMETHING_RUNS.store(false, Relaxed);
    }

    fn require(&mut self, object: &str, bits: u64) -> Result<()> {
        let (first, agreed) = self.requirements.get_or_insert_with(|| (object.into(), bits));
        if let Some((bit, name)) =
            SHARED_REQUIREMENTS.iter().find(|(bit, _)| (bits ^ *agreed) & bit != 0)
        {
            let (with, without) =
                if bits & bit != 0 { (object, &**first) } else { (&**first, object) };
            return Err(Error::invalid(format!(
                "code in {with} requires {name} and code in {without} does not. Put the \
                 `requires` directive in every file that offloads"
            )));
        }
        if bits & requires::UNIFIED_SHARED_MEMORY != 0 {
            REGISTRY.require_unified_memory();
        }
        Ok(())
    }
}

/// An object's OpenMP entries, in the current layout.
///
/// # Safety
/// The descriptor is the compiler's.
unsafe fn entries(descriptor: &Descriptor, object: &str) -> Result<Vec<Entry>> {
    let (begin, bytes) = (
        descriptor.entries_begin,
        descriptor.entries_end.addr().saturating_sub(descriptor.entries_begin.addr()),
    );
    let unknown = |what: String| {
        Cause::Unsupported(format!(
            "{object} uses an unknown offload ABI version: {what}. Davit reads those of clang 19 to 22"
        ))
    };
    // SAFETY: the descriptor bounds the table, and both layouts are plain data.
    let (new, old) = unsafe {
        let old = abi::slice(begin.cast::<OldEntry>(), bytes / size_of::<OldEntry>());
        (abi::slice(begin.cast::<Entry>(), bytes / size_of::<Entry>()), old)
    };
    // The old layout starts with an address, which only a `requires` entry leaves null. That
    // entry's flags and data lie where the current layout has a name, and make no likely address.
    let is_old_requires = |first: &OldEntry| first.flags == entry::REQUIRES && first.data < 0x100;
    if old.first().is_some_and(|first| first.address != 0 || is_old_requires(first)) {
        let convert = |old: &OldEntry| Entry {
            zero: 0,
            version: entry::VERSION,
            kind: entry::KIND_OPENMP,
            flags: old.flags,
            address: old.address,
            name: old.name,
            size: old.size,
            data: old.data.into(),
            aux: 0,
        };
        return Ok(old.iter().map(convert).collect());
    }
    if let Some(strange) =
        new.iter().find(|entry| entry.zero != 0 || entry.version != entry::VERSION)
    {
        return Err(unknown(format!("its entries are of version {}", strange.version)).into());
    }
    if size_of_val(new) != bytes {
        return Err(
            unknown(format!("its table of {bytes} bytes is not made of whole entries")).into()
        );
    }
    Ok(new.iter().filter(|entry| entry.kind == entry::KIND_OPENMP).copied().collect())
}

/// # Safety
/// The entry is the compiler's.
unsafe fn symbol(entry: &Entry, is_unified: bool) -> Option<Symbol> {
    if entry.address == 0 || entry.name.is_null() {
        return None;
    }
    // SAFETY: the caller's contract.
    let name: Box<str> = unsafe { CStr::from_ptr(entry.name) }.to_string_lossy().into();
    let (host, range) =
        (HostAddr(entry.address), HostRange::new(HostAddr(entry.address), entry.size)?);
    let role = if entry.size == 0 {
        Role::Kernel(host)
    } else if entry.flags & (entry::INDIRECT | entry::VTABLE) != 0 {
        Role::Indirect(range)
    } else if is_unified && name.ends_with("_decl_tgt_ref_ptr") && entry.size == size_of::<usize>()
    {
        // Device code reaches the host's variable through this pointer.
        // SAFETY: the entry describes the host's copy of the pointer.
        Role::Reference(range, HostAddr(unsafe { host.as_ptr::<usize>().read() }))
    } else {
        Role::Global(range)
    };
    Some(Symbol { name, role })
}

/// # Safety
/// The descriptor is the compiler's, and stays valid until it is unregistered.
unsafe fn register(descriptor: &Descriptor) -> Result<()> {
    let name = process::object_at(ptr::from_ref(descriptor).cast())
        .unwrap_or_else(|| "the program".into());
    // SAFETY: the caller's contract.
    let (entries, images) = unsafe {
        (entries(descriptor, &name)?, abi::slice(descriptor.images, descriptor.image_count))
    };
    let mut objects = objects();
    if objects.by_descriptor.contains_key(&ptr::from_ref(descriptor).addr()) {
        return Ok(());
    }
    for entry in
        entries.iter().filter(|entry| entry.address == 0 && entry.flags & entry::REQUIRES != 0)
    {
        objects.require(&name, entry.data)?;
    }
    let is_unified = objects
        .requirements
        .as_ref()
        .is_some_and(|(_, bits)| bits & requires::UNIFIED_SHARED_MEMORY != 0);
    // SAFETY: the caller's contract. The engine lets go of the images at unregistration.
    let program = unsafe {
        let bytes = |image: &abi::DeviceImage| {
            abi::slice(image.begin, image.end.addr().saturating_sub(image.begin.addr()))
        };
        let images = images.iter().map(|image| Box::new(bytes(image)) as Image).collect();
        let symbols = entries.iter().filter_map(|entry| symbol(entry, is_unified)).collect();
        Arc::new(Program::new(name, images, symbols))
    };
    // SAFETY: the images are part of the program that is running.
    unsafe { process::register(&program) };
    objects.by_descriptor.insert(ptr::from_ref(descriptor).addr(), program);
    objects.changed();
    drop(objects);
    super::ompt::connect();
    if let Some(object) = Object::holding(ptr::from_ref(descriptor).addr()) {
        super::tasks::prepare(&object);
        super::host_allocators::prepare(&object);
    }
    Ok(())
}

versioned! {
    fn __tgt_register_lib(descriptor: *const Descriptor) {
        // SAFETY: the compiler passes its descriptor, and unregisters it before it goes.
        unsafe { or_die(ptr::null(), || descriptor.as_ref().map_or(Ok(()), |descriptor| register(descriptor))) }
    }

    fn __tgt_unregister_lib(descriptor: *const Descriptor) {
        if threads::is_stranded() {
            return;
        }
        let unregister = || {
            if process::is_exiting() {
                static LEFT: AtomicUsize = AtomicUsize::new(0);
                super::tasks::finish_at_exit();
                if LEFT.fetch_add(1, Relaxed) + 1 == objects().by_descriptor.len() {
                    super::ompt::finalize();
                    threads::note_exit();
                }
                return Ok(());
            }
            let mut objects = objects();
            let program = objects.by_descriptor.remove(&descriptor.addr());
            objects.changed();
            drop(objects);
            if let Some(program) = program {
                // SAFETY: the object is being unloaded, so none of its constructs is running.
                unsafe { process::unregister(&program) };
            }
            Ok(())
        };
        // SAFETY: there is no location.
        unsafe { or_die(ptr::null(), unregister) }
    }

    /// What compilers before LLVM 19 call in place of a `requires` entry.
    fn __tgt_register_requires(bits: i64) {
        // SAFETY: there is no location.
        unsafe { or_die(ptr::null(), || objects().require("one file", bits as u64)) }
    }
}
