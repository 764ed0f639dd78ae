//! Executables and shared objects announcing their images, symbols and requirements.

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::backend::{Image, Program, Role, Symbol, fork, threads};
use davit_engine::{Cause, HostAddr, HostRange, Result};
use davit_tools::Object;

use super::abi::{self, Descriptor, Entry, OldEntry, entry, requires};
use super::location::or_die;
use super::objects::objects;
use crate::process::{self};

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
            "{object} uses an unknown offload ABI version: {what}. Davit reads those of clang 19 to 23"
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
    // SAFETY: the compiler's entry has a terminated name.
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
    let name = crate::objects::object_at(ptr::from_ref(descriptor).cast())
        .unwrap_or_else(|| "the program".into());
    // SAFETY: the descriptor is the compiler's, and stays valid until it is unregistered.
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
    // SAFETY: the descriptor is the compiler's, and stays valid until it is unregistered. The
    // engine lets go of the images at unregistration.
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
        if fork::is_stranded() {
            return;
        }
        let unregister = || {
            if crate::objects::is_exiting() {
                static LEFT: AtomicUsize = AtomicUsize::new(0);
                super::tasks::finish_at_exit();
                if LEFT.fetch_add(1, Relaxed) + 1 == objects().by_descriptor.len() {
                    super::ompt::finalize();
                    threads::begin_exit();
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
