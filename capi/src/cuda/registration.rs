//! Source files announcing their images, kernels and variables. Each is a program of its own.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, Mutex};

use davit_backends::container;
use davit_engine::backend::{Image, Program, Role, Symbol, fork};
use davit_engine::{HostAddr, HostRange};

use super::managed;
use super::state::Primary;
use crate::objects::object_at;
use crate::process;
use crate::process::{REGISTRY, die, lock};

const CUDA: u32 = 0x4662_43b1;
const HIP: u32 = 0x4849_5046;

/// What the compiler registers. Its address serves as the handle.
#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    images: *const u8,
}

struct File {
    name: String,
    images: Vec<&'static [u8]>,
    symbols: Vec<Symbol>,
    /// Until it is finished this has no symbols, and only has a say in the choice of devices.
    program: Arc<Program>,
    is_finished: bool,
}

static FILES: Mutex<BTreeMap<usize, File>> = Mutex::new(BTreeMap::new());

fn publish(name: &str, images: &[&'static [u8]], symbols: &[Symbol]) -> Arc<Program> {
    let images = images.iter().map(|&image| Box::new(image) as Image).collect();
    let program = Arc::new(Program::new(name.into(), images, symbols.into()).without_host_values());
    // SAFETY: the images are part of the program that is running.
    unsafe { crate::process::register(&program) };
    program
}

impl File {
    fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            let whole = publish(&self.name, &self.images, &self.symbols);
            REGISTRY.remove(&std::mem::replace(&mut self.program, whole));
        }
    }

    fn has(&self, host: HostAddr) -> bool {
        self.symbols.iter().any(|symbol| match symbol.role {
            Role::Kernel(key) => key == host,
            Role::Global(range) => range.begin() == host,
            _ => false,
        })
    }
}

/// HIP does not say when it has registered a file's last symbol. It has, once one of them is used.
/// Says whether any file has this one.
pub fn finish_file_of(host: HostAddr) -> bool {
    lock(&FILES).values_mut().filter(|file| file.has(host)).map(File::finish).count() > 0
}

pub fn program_of(host: HostAddr) -> Option<Arc<Program>> {
    lock(&FILES).values().find(|file| file.has(host)).map(|file| Arc::clone(&file.program))
}

pub fn programs() -> Vec<Arc<Program>> {
    lock(&FILES).values().map(|file| Arc::clone(&file.program)).collect()
}

/// # Safety
/// The wrapper is the compiler's, and stays valid until it is unregistered.
#[unsafe(no_mangle)]
unsafe extern "C" fn __davit_register_file(wrapper: &Wrapper) -> *const Wrapper {
    let handle = std::ptr::from_ref(wrapper);
    let name = object_at(handle.cast()).unwrap_or_else(|| "the program".into());
    if !matches!(wrapper, Wrapper { magic: CUDA | HIP, version: 1, .. }) {
        die(format_args!(
            "{name} registers its kernels in an unknown way. Build it with `davit cc`"
        ));
    }
    // SAFETY: the wrapper is the compiler's, and stays valid until it is unregistered. The engine
    // lets go of the images at unregistration.
    let images = unsafe { container::images_at(wrapper.images) };
    lock(&FILES).entry(handle.addr()).or_insert_with(|| {
        let program = publish(&name, &images, &[]);
        File { name, images, symbols: Vec::new(), program, is_finished: false }
    });
    handle
}

/// A kernel has no `size`.
///
/// # Safety
/// The name is terminated.
#[unsafe(no_mangle)]
unsafe extern "C" fn __davit_register_symbol(
    handle: usize,
    host: *const c_void,
    name: *const c_char,
    size: usize,
) {
    // SAFETY: the name is terminated.
    let (host, name) =
        (HostAddr::of(host), unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned());
    let role =
        HostRange::new(host, size).filter(|_| size > 0).map_or(Role::Kernel(host), Role::Global);
    lock(&FILES).entry(handle).and_modify(|file| {
        let pointer = match role {
            // SAFETY: the program's constructors are registering it.
            Role::Global(range) => unsafe { managed::register(handle, &file.images, &name, range) },
            _ => None,
        };
        file.symbols.push(pointer.unwrap_or(Symbol { name: name.into(), role }));
    });
}

#[unsafe(no_mangle)]
extern "C" fn __davit_finish_file(file: usize) {
    lock(&FILES).entry(file).and_modify(File::finish);
}

#[unsafe(no_mangle)]
extern "C" fn __davit_unregister_file(handle: usize) {
    if fork::is_stranded() || crate::objects::is_exiting() {
        return;
    }
    let Some(file) = lock(&FILES).remove(&handle) else { return };
    // A failure stays with its stream.
    Primary::started().iter().for_each(|primary| _ = primary.device.synchronize());
    managed::unregister(handle);
    // SAFETY: the object is being unloaded, and the work that it submitted is done.
    unsafe { process::unregister(&file.program) };
}
