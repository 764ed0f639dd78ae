//! Programs: device images, and the host symbols that stand for their kernels and globals.
//!
//! The [`Registry`] lists the programs in the process. Each device loads them for itself, at
//! first use ([`modules`](super::modules)).

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, PoisonError, RwLock};

use arc_swap::ArcSwap;
use rustc_hash::FxHashMap;

use crate::base::{Cause, HostAddr, Result};
use crate::hal::{Backend, Role, Symbol, check_image_size};

/// The bytes of one image.
pub type Image = Box<dyn AsRef<[u8]> + Send + Sync>;

/// The offloaded part of one executable or shared object.
pub struct Program {
    pub(super) name: String,
    /// One for each architecture. Emptied at unregistration, since they may be the object's
    /// own memory, which is about to go.
    images: RwLock<Vec<Image>>,
    pub(super) symbols: Vec<Symbol>,
    /// The index of each kernel's symbol.
    kernels: FxHashMap<HostAddr, usize>,
    pub(super) has_host_values: bool,
    /// Set at unregistration, before the devices are told to unload it.
    pub(super) is_removed: AtomicBool,
}

impl Program {
    /// `name` is for messages.
    pub fn new(name: String, images: Vec<Image>, symbols: Vec<Symbol>) -> Self {
        let kernels = symbols.iter().zip(0..).filter_map(|(symbol, index)| match symbol.role {
            Role::Kernel(key) => Some((key, index)),
            _ => None,
        });
        Self {
            name,
            images: RwLock::new(images),
            kernels: kernels.collect(),
            symbols,
            has_host_values: true,
            is_removed: false.into(),
        }
    }

    /// Says that the host's variables only stand for the device's, and hold no values.
    pub fn without_host_values(self) -> Self {
        Self { has_host_values: false, ..self }
    }

    /// Whether any of its images passes `test`.
    pub fn has_image(&self, mut test: impl FnMut(&[u8]) -> bool) -> bool {
        let images = self.images.read().unwrap_or_else(PoisonError::into_inner);
        images.iter().any(|image| test((**image).as_ref()))
    }

    /// Calls `body` with the first image that `backend` accepts.
    pub(crate) fn with_image<R>(
        &self,
        backend: &dyn Backend,
        body: impl FnOnce(&[u8]) -> R,
    ) -> Result<R> {
        let mut reasons = Vec::new();
        for image in self.images.read().unwrap_or_else(PoisonError::into_inner).iter() {
            let image = (**image).as_ref();
            match check_image_size(image.len()).and_then(|()| backend.check_image(image)) {
                Ok(()) => return Ok(body(image)),
                Err(reason) => reasons.push(reason),
            }
        }
        reasons.dedup();
        let reason = if reasons.is_empty() { "it has none".into() } else { reasons.join("; ") };
        Err(Cause::NoImage { program: self.name.clone(), reason }.into())
    }

    /// Lets go of the images' bytes, once no thread is reading them.
    pub(crate) fn release_images(&self) {
        self.images.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// The name of its kernel that `key` stands for.
    pub fn kernel_name(&self, key: HostAddr) -> Option<&str> {
        Some(&self.symbols[*self.kernels.get(&key)?].name)
    }

    pub(super) fn has_mappings(&self) -> bool {
        self.symbols.iter().any(|symbol| !matches!(symbol.role, Role::Kernel(_)))
    }
}

/// The registered programs, and what they require. It can be filled before there is a runtime, so
/// that they can decide which devices there are.
#[derive(Default)]
pub struct Registry {
    programs: ArcSwap<Vec<Arc<Program>>>,
    /// Raised after each change, so that a device can tell with one load that it is current.
    generation: AtomicU64,
    pub(crate) unified_memory: AtomicBool,
}

impl Registry {
    /// Makes a program's kernels and globals known. Each device loads it when it needs it.
    ///
    /// # Safety
    /// Loading and unloading its images must be sound.
    pub unsafe fn add(&self, program: &Arc<Program>) {
        self.programs.rcu(|old| old.iter().chain([program]).cloned().collect::<Vec<_>>());
        self.generation.fetch_add(1, Release);
    }

    /// Keeps a program from being loaded, and lets go of its images.
    /// [`Runtime::unload`](crate::Runtime::unload) then removes it from the devices that have it.
    pub fn remove(&self, program: &Arc<Program>) {
        let others = |old: &[Arc<Program>]| -> Vec<_> {
            old.iter().filter(|other| !Arc::ptr_eq(other, program)).cloned().collect()
        };
        self.programs.rcu(|old| others(old));
        program.is_removed.store(true, Relaxed);
        program.release_images();
        super::tools::UNLOADS.fetch_add(1, Relaxed);
    }

    /// From now on, devices that reach the host's memory map in place, and the others refuse.
    pub fn require_unified_memory(&self) {
        self.unified_memory.store(true, Relaxed);
        self.generation.fetch_add(1, Release);
    }

    /// Whether [`Self::require_unified_memory`] has been called.
    pub fn requires_unified_memory(&self) -> bool {
        self.unified_memory.load(Relaxed)
    }

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Those that are registered now.
    pub fn programs(&self) -> Arc<Vec<Arc<Program>>> {
        self.programs.load_full()
    }
}
