//! A device's cache of loaded modules, for the programs of every interface.
//!
//! A registered program with globals is loaded before the device's next construct, so that they are
//! mapped. Any other waits for its first launch. A [`Library`](crate::Library) is a program that is
//! not registered, and is loaded at once.
//!
//! No lock is held while an image loads or unloads: both take the system loader's lock, and a
//! thread that holds that one, in a library's constructor, may be about to want ours.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::tools::UNLOADS;
use super::{Device, Program, ThreadState};
use crate::base::stack::with_large_stack;
use crate::base::sync::bucket;
use crate::base::{
    Cause, Command, DeviceAddr, HostAddr, KernelId, Mapping, POINTER, Result, Route, Storage,
    Transfer, host_heap,
};
use crate::hal::{Change, LoadContext, Module, Role, SharedLoad};

/// How long a thread waits for another's load before it joins in. The other may be waiting for the
/// system loader's lock, which this one holds. See [`SharedLoad`].
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Modules {
    /// The registry's generation when every program with globals was last known to be loaded.
    generation: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

/// Programs by address.
#[derive(Default)]
struct State {
    instances: FxHashMap<usize, Arc<Instance>>,
    /// Those that threads are loading, with what those threads share.
    loading: FxHashMap<usize, Arc<SharedLoad>>,
}

/// One program on one device. Dropping it unloads the image.
pub(crate) struct Instance {
    pub program: Arc<Program>,
    pub module: Box<dyn Module>,
    kernels: FxHashMap<HostAddr, KernelId>,
    /// Each with the index of its symbol.
    globals: Vec<(Mapping, usize)>,
}

/// A device's address and a kernel's key, while [`UNLOADS`] has this value.
type KernelKey = (usize, HostAddr, usize);

/// The kernels that one thread has looked up. Hashing would add an eighth to an empty launch, so the
/// latest are in an array too.
#[derive(Default)]
pub(crate) struct KnownKernels {
    latest: [Option<(KernelKey, KernelId)>; 32],
    all: FxHashMap<KernelKey, KernelId>,
}

impl Drop for Modules {
    fn drop(&mut self) {
        UNLOADS.fetch_add(1, Relaxed);
    }
}

fn key(program: &Arc<Program>) -> usize {
    Arc::as_ptr(program).addr()
}

impl Modules {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the next construct look for programs to load.
    pub fn invalidate(&self) {
        self.generation.store(0, Release);
    }

    /// The bytes from `addr` to the end of the registered variable whose copy holds it.
    pub fn room_in_global(&self, addr: DeviceAddr) -> Option<usize> {
        let state = self.lock();
        let mut globals = state.instances.values().flat_map(|instance| &instance.globals);
        globals.find_map(|(Mapping { range, device, .. }, _)| {
            range.len().checked_sub(addr.0.checked_sub(device.0)?).filter(|&room| room > 0)
        })
    }
}

/// Makes sure that the globals of every registered program are mapped.
#[inline]
pub(crate) fn map_globals(device: &Device, thread: &mut ThreadState) -> Result<()> {
    #[cold]
    fn catch_up(device: &Device, generation: u64, thread: &mut ThreadState) -> Result<()> {
        if device.registry.requires_unified_memory() && !device.backend.accept_unified_memory() {
            let message = "the program requires unified shared memory, which this device lacks";
            return Err(Cause::Unsupported(message.into()).into());
        }
        load_registered(device, Program::has_mappings, thread)?;
        device.modules.generation.fetch_max(generation, Release);
        Ok(())
    }
    let generation = device.registry.generation();
    if device.modules.generation.load(Acquire) == generation {
        return Ok(());
    }
    catch_up(device, generation, thread).map_err(|error| error.on(device.number))
}

/// Loads the registered programs that `is_due` picks, if they have an image for the device.
pub(crate) fn load_registered(
    device: &Device,
    is_due: impl Fn(&Program) -> bool,
    thread: &mut ThreadState,
) -> Result<()> {
    for program in device.registry.programs().iter().filter(|program| is_due(program)) {
        // A missing image is only an error if one of the program's kernels is launched here.
        if let Err(error) = load(device, program, thread)
            && !matches!(error.cause(), Cause::NoImage { .. })
        {
            return Err(error);
        }
    }
    Ok(())
}

/// The kernel that a registered program knows by `key`. Loads the program if need be.
#[inline(always)]
pub(crate) fn kernel(device: &Device, key: HostAddr, thread: &mut ThreadState) -> Result<KernelId> {
    let wanted = (std::ptr::from_ref(device).addr(), key, UNLOADS.load(Relaxed));
    let slot = bucket(key.0, thread.kernels.latest.len());
    match thread.kernels.latest[slot] {
        Some((known, kernel)) if known == wanted => Ok(kernel),
        _ => {
            let kernel =
                look_up(device, wanted, thread).map_err(|error| error.on(device.number))?;
            thread.kernels.latest[slot] = Some((wanted, kernel));
            Ok(kernel)
        }
    }
}

/// A kernel in an inline function has the same key in every program that uses it. The first has its way.
#[inline(never)]
fn look_up(device: &Device, wanted: KernelKey, thread: &mut ThreadState) -> Result<KernelId> {
    if let Some(&kernel) = thread.kernels.all.get(&wanted) {
        return Ok(kernel);
    }
    let (programs, (_, key, unloads)) = (device.registry.programs(), wanted);
    let found = programs.iter().find_map(|program| Some((program, program.kernel_name(key)?)));
    let (program, name) = found.ok_or(Cause::UnknownKernel(key.0))?;
    let kernel = load(device, program, thread)?.and_then(|it| it.kernels.get(&key).copied());
    let kernel = kernel.ok_or_else(|| Cause::NoSymbol { kind: "kernel", name: name.into() })?;
    let all = &mut thread.kernels.all;
    if all.keys().next().is_some_and(|known| known.2 != unloads) {
        all.clear();
    }
    all.insert(wanted, kernel);
    Ok(kernel)
}

/// Loads a program, unless it is loaded. `None` if it has been unregistered meanwhile.
pub(crate) fn load(
    device: &Device,
    program: &Arc<Program>,
    thread: &mut ThreadState,
) -> Result<Option<Arc<Instance>>> {
    // Before anything is locked, since a tool may answer the device's start by loading.
    let observer = device.observer();
    let (modules, key) = (&device.modules, key(program));
    let is_loading =
        |state: &mut State| state.loading.contains_key(&key) && !state.instances.contains_key(&key);
    let waited = modules.changed.wait_timeout_while(modules.lock(), LONGEST_WAIT, is_loading);
    let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
    if let Some(instance) = state.instances.get(&key) {
        return Ok(Some(Arc::clone(instance)));
    }
    let shared = Arc::clone(state.loading.entry(key).or_default());
    drop(state);

    let made = with_large_stack(|| instantiate(device, program, &shared, thread));

    let mut state = modules.lock();
    state.loading.retain(|_, other| !Arc::ptr_eq(other, &shared));
    modules.changed.notify_all();
    let mut instance = made?;
    if state.instances.contains_key(&key) || program.is_removed.load(Relaxed) {
        let winner = state.instances.get(&key).cloned();
        // Ours is unloaded without the lock.
        drop(state);
        return Ok(winner);
    }
    // Where several programs define one host symbol, the first keeps it.
    instance.globals.retain(|&(mapping, _)| {
        device.mappings.insert_uncounted(mapping, Storage::Global, &mut thread.cache).is_ok()
    });
    let instance = Arc::new(instance);
    state.instances.insert(key, Arc::clone(&instance));
    drop(state);
    if observer.is_active() {
        program.with_image(&*device.backend, |image| {
            observer.note(|| Change::Load(key, &program.name, image))
        })?;
        for (mapping, symbol) in instance.globals.iter().filter(|_| program.has_host_values) {
            let symbol = &program.symbols[*symbol];
            if let Role::Global(_) = symbol.role {
                observer.note(|| Change::Global(mapping, &symbol.name));
            }
        }
    }
    Ok(Some(instance))
}

/// Loads the image and finds its symbols. A symbol that the device link dropped is skipped.
fn instantiate(
    device: &Device,
    program: &Arc<Program>,
    shared: &SharedLoad,
    thread: &mut ThreadState,
) -> Result<Instance> {
    let image = program.with_image(&*device.backend, host_heap::copy_of)??;
    let context = LoadContext {
        number: device.number,
        count: device.count,
        symbols: &program.symbols,
        shared,
    };
    // SAFETY: whoever registered the program, or loaded it as a library, vouches for its code.
    let module = unsafe { device.backend.load(image, context)? };
    let (mut kernels, mut globals) = (FxHashMap::default(), Vec::new());
    for (index, symbol) in program.symbols.iter().enumerate() {
        let (range, size) = match symbol.role {
            Role::Kernel(key) => {
                kernels.extend(module.kernel(&symbol.name)?.map(|kernel| (key, kernel)));
                continue;
            }
            Role::Global(range) => (range, range.len()),
            Role::Reference(range, _) | Role::Indirect(range) => (range, POINTER),
        };
        let Some((mut addr, actual)) = module.global(&symbol.name)? else { continue };
        // A symbol that was defined in assembly may have no size.
        if (1..size).contains(&actual) {
            let (name, program) = (symbol.name.escape_debug(), &program.name);
            let message =
                format!("'{name}' has {size} bytes in {program} but {actual} in its image");
            return Err(Cause::BadImage(message).into());
        }
        let command = match symbol.role {
            Role::Reference(_, value) => {
                Some(Command::Attach { to: addr, value: DeviceAddr(value.0) })
            }
            Role::Indirect(_) => {
                let (from, to) = (addr.0, HostAddr::of(&raw mut addr.0).0);
                Some(Command::Copy(Transfer { route: Route::ToHost, to, from, len: POINTER }))
            }
            _ => None,
        };
        if let Some(command) = command {
            // SAFETY: the image has a pointer at that address, and `addr` outlives the call.
            unsafe { thread.submit(device, |commands| commands.add(command, &[]))? };
        }
        globals.push((
            Mapping { range, base: range.begin(), device: addr, ..Mapping::default() },
            index,
        ));
    }
    Ok(Instance { program: Arc::clone(program), module, kernels, globals })
}

/// Unmaps a program's globals, forgets its kernels, and drops the cache's reference to its instance.
pub(crate) fn unload(device: &Device, program: &Arc<Program>, thread: &mut ThreadState) {
    let mut state = device.modules.lock();
    let Some(instance) = state.instances.remove(&key(program)) else { return };
    let unmap = |(mapping, _): &(Mapping, usize)| {
        device.mappings.remove_uncounted(mapping.range.begin(), Storage::Global, &mut thread.cache)
    };
    let unmapped: Vec<_> = instance.globals.iter().filter_map(unmap).collect();
    drop(state);
    let observer = device.observer();
    for mapping in &unmapped {
        observer.note(|| Change::Unmap(mapping, Storage::Global));
    }
    observer.note(|| Change::Unload(key(program)));
    UNLOADS.fetch_add(1, Relaxed);
}
