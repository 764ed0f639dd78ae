//! The programs that one device has loaded.
//!
//! A program with globals is loaded before the device's next construct, so that they are
//! mapped. Any other waits for its first launch.
//!
//! No lock is held while an image loads or unloads: both take the system loader's lock, and a
//! thread that holds that one, in a library's constructor, may be about to want ours.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use rustc_hash::FxHashMap;

use super::{Program, Role};
use crate::addr::{DeviceAddr, HostAddr, HostRange};
use crate::backend::{Attempts, Module};
use crate::command::{Command, KernelId, Route, Transfer};
use crate::context::Context;
use crate::device::Device;
use crate::error::{Cause, Result};
use crate::mapping::{POINTER, Storage};
use crate::sync::bucket;
use crate::threads::with_room;
use crate::tool::Change;

/// How long a thread waits for another's load before it joins in. The other may be waiting for the
/// system loader's lock, which this one holds. See [`Attempts`].
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Loaded {
    /// The registry's generation when every program with globals was last known to be loaded.
    generation: AtomicU64,
    kernels: ArcSwap<FxHashMap<HostAddr, KernelId>>,
    /// Changes after `kernels` does, to a number that no device has had.
    edition: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

/// Programs by address.
#[derive(Default)]
struct State {
    instances: FxHashMap<usize, Instance>,
    /// Those that threads are loading, with what those threads share.
    loading: FxHashMap<usize, Arc<Attempts>>,
}

/// One program on one device.
struct Instance {
    /// Keeps the key unique.
    _program: Arc<Program>,
    kernels: Vec<(HostAddr, KernelId)>,
    globals: Vec<(HostRange, DeviceAddr)>,
    _module: Box<dyn Module>,
}

fn key(program: &Arc<Program>) -> usize {
    Arc::as_ptr(program).addr()
}

const RECENT: usize = 32;

/// The kernels that one thread has launched lately, each with the edition that it was found in.
#[derive(Default)]
pub(crate) struct RecentKernels([Option<(u64, HostAddr, KernelId)>; RECENT]);

impl Loaded {
    fn set_kernels(&self, kernels: FxHashMap<HostAddr, KernelId>) {
        static EDITIONS: AtomicU64 = AtomicU64::new(1);
        self.kernels.store(Arc::new(kernels));
        self.edition.store(EDITIONS.fetch_add(1, Relaxed), Release);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Device {
    /// Makes sure that the globals of every registered program are mapped.
    #[inline]
    pub(crate) fn load_programs(&self, context: &mut Context) -> Result<()> {
        let generation = self.registry.generation();
        if self.loaded.generation.load(Acquire) == generation {
            return Ok(());
        }
        self.catch_up(generation, context).map_err(|error| error.on(self.number()))
    }

    #[cold]
    fn catch_up(&self, generation: u64, context: &mut Context) -> Result<()> {
        if self.registry.unified_memory.load(Relaxed) && !self.backend.accept_unified_memory() {
            let message = "the program requires unified shared memory, which this device lacks";
            return Err(Cause::Unsupported(message.into()).into());
        }
        self.load_each(Program::has_mappings, context)?;
        self.loaded.generation.fetch_max(generation, Release);
        Ok(())
    }

    /// The kernel that a registered program knows by `key`. Loads the program if need be.
    #[inline]
    pub fn kernel(&self, key: HostAddr, context: &mut Context) -> Result<KernelId> {
        let (edition, place) = (self.loaded.edition.load(Acquire), bucket(key.0, RECENT));
        if let Some((_, _, kernel)) =
            context.kernels.0[place].filter(|recent| (recent.0, recent.1) == (edition, key))
        {
            return Ok(kernel);
        }
        let known = self.loaded.kernels.load().get(&key).copied();
        let Some(kernel) = known else {
            return self.load_kernel(key, context).map_err(|error| error.on(self.number()));
        };
        context.kernels.0[place] = Some((edition, key, kernel)).filter(|_| edition != 0);
        Ok(kernel)
    }

    #[cold]
    fn load_kernel(&self, key: HostAddr, context: &mut Context) -> Result<KernelId> {
        let programs = self.registry.programs();
        let program = programs.iter().find(|program| program.has_kernel(key));
        let program = program.ok_or(Cause::UnknownKernel(key.0))?;
        self.load(program, context)?;
        let kernel = self.loaded.kernels.load().get(&key).copied();
        kernel.ok_or_else(|| {
            let symbol = program.symbols.iter().find(|symbol| symbol.role == Role::Kernel(key));
            let name = symbol.map(|symbol| symbol.name.to_string()).unwrap_or_default();
            Cause::NoSymbol { kind: "kernel", name }.into()
        })
    }

    fn load(&self, program: &Arc<Program>, context: &mut Context) -> Result<()> {
        // Before anything is locked, since a tool may answer the device's start by loading.
        let scene = self.is_watched().then(|| self.scene());
        let (loaded, key) = (&self.loaded, key(program));
        let is_busy = |state: &mut State| {
            state.loading.contains_key(&key) && !state.instances.contains_key(&key)
        };
        let waited = loaded.changed.wait_timeout_while(loaded.lock(), PATIENCE, is_busy);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        if state.instances.contains_key(&key) {
            return Ok(());
        }
        let attempts = Arc::clone(state.loading.entry(key).or_default());
        drop(state);

        let mut result = with_room(|| self.instantiate(program, &attempts, context)).map(Some);

        let mut state = loaded.lock();
        state.loading.retain(|_, other| !Arc::ptr_eq(other, &attempts));
        if !state.instances.contains_key(&key)
            && self.registry.has(program)
            && let Some(mut instance) = result.as_mut().ok().and_then(Option::take)
        {
            self.publish(&mut instance, context);
            state.instances.insert(key, instance);
        }
        drop(state);
        loaded.changed.notify_all();
        if let (Some(scene), Ok(None)) = (scene, &result) {
            program.with_image(&*self.backend, |it| {
                scene.tell(&Change::Load(key, &program.name, it))
            })?;
            for symbol in program.symbols.iter().filter(|_| program.has_host_values) {
                let Role::Global(range) = symbol.role else { continue };
                self.mapping_in(range).inspect(|it| scene.tell(&Change::Global(it, &symbol.name)));
            }
        }
        result.map(drop)
    }

    /// Loads every registered program that it has an image of, without waiting for a launch.
    pub fn load_all(&self) -> Result<()> {
        Context::with(|context| self.load_each(|_| true, context))
    }

    fn load_each(&self, is_due: impl Fn(&Program) -> bool, context: &mut Context) -> Result<()> {
        for program in self.registry.programs().iter().filter(|program| is_due(program)) {
            match self.load(program, context) {
                // That is only an error if one of its kernels is launched here.
                Err(error) if matches!(error.cause(), Cause::NoImage { .. }) => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// Loads the image and finds its symbols. A symbol that the device link dropped is skipped.
    fn instantiate(
        &self,
        program: &Arc<Program>,
        attempts: &Attempts,
        context: &mut Context,
    ) -> Result<Instance> {
        let image = program.with_image(&*self.backend, crate::host_heap::copy_of)??;
        // SAFETY: `Registry::add`'s caller vouches for the program's code.
        let module =
            unsafe { self.backend.load(image, self.surroundings(&program.symbols, attempts))? };
        let (mut kernels, mut globals) = (Vec::new(), Vec::new());
        for symbol in &program.symbols {
            let (range, size) = match symbol.role {
                Role::Kernel(key) => {
                    kernels.extend(module.kernel(&symbol.name)?.map(|kernel| (key, kernel)));
                    continue;
                }
                Role::Global(range) => (range, range.len()),
                Role::Reference(range, _) | Role::Indirect(range) => (range, POINTER),
            };
            let Some((mut addr, actual)) = module.global(&symbol.name)? else { continue };
            if actual < size {
                let (name, program) = (&symbol.name, &program.name);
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
            // SAFETY: the image has a pointer at that address, and `addr` outlives the call.
            unsafe { self.execute(command, context)? };
            globals.push((range, addr));
        }
        Ok(Instance { _program: Arc::clone(program), kernels, globals, _module: module })
    }

    /// Maps an instance's globals and makes its kernels known. Where several programs define
    /// one host symbol, the first keeps it.
    fn publish(&self, instance: &mut Instance, context: &mut Context) {
        instance
            .globals
            .retain(|&(range, addr)| self.pin_range(range, addr, Storage::Global, context).is_ok());
        let mut kernels = FxHashMap::clone(&self.loaded.kernels.load());
        for &(key, kernel) in &instance.kernels {
            kernels.entry(key).or_insert(kernel);
        }
        self.loaded.set_kernels(kernels);
    }

    /// Unloads a program that is no longer registered.
    pub(crate) fn unload(&self, program: &Arc<Program>, context: &mut Context) {
        let mut state = self.loaded.lock();
        let Some(instance) = state.instances.remove(&key(program)) else { return };
        for &(range, _) in &instance.globals {
            self.unpin_range(range.begin(), Storage::Global, context);
        }
        // A kernel in an inline function has one key in every object that uses it.
        let mut kernels = FxHashMap::clone(&self.loaded.kernels.load());
        instance.kernels.iter().for_each(|(key, _)| _ = kernels.remove(key));
        let others = state.instances.values().flat_map(|other| &other.kernels);
        others.for_each(|&(key, kernel)| _ = kernels.entry(key).or_insert(kernel));
        self.loaded.set_kernels(kernels);
        drop(state);
        self.note_unload(key(program));
        drop(instance);
    }

    /// Unloads a program that stays registered, so that its next use finds its globals as new.
    ///
    /// # Safety
    /// Nothing is using its kernels or globals on this device.
    pub unsafe fn reload(&self, program: &Arc<Program>) {
        Context::with(|context| self.unload(program, context));
        self.loaded.generation.store(0, Release);
    }

    /// The bytes from `addr` to the end of the registered variable whose copy holds it.
    pub fn room_in_global(&self, addr: DeviceAddr) -> Option<usize> {
        let state = self.loaded.lock();
        let mut globals = state.instances.values().flat_map(|instance| &instance.globals);
        globals.find_map(|(range, begin)| {
            range.len().checked_sub(addr.0.checked_sub(begin.0)?).filter(|&room| room > 0)
        })
    }

    /// Says why this device cannot run `program`, if it cannot.
    pub fn check_program(&self, program: &Program) -> Result<()> {
        program.with_image(&*self.backend, |_| ()).map_err(|error| error.on(self.number()))
    }
}
