//! An image that a child has loaded.

use std::io;
use std::sync::Arc;

use davit_engine::backend::{self, Export, Signature};
use davit_engine::{DeviceAddr, Geometry, HostAddr, KernelId, Result, Value};
use rustc_hash::FxHashMap;

use super::fault::Suspect;
use super::process::Process;
use super::space::Extent;
use super::wire::{self, Loaded, Request};

/// More bytes of arguments than any kernel has.
const TOO_MANY_BYTES: usize = 1 << 20;

pub struct Module {
    process: Arc<Process>,
    /// What the child knows it by.
    number: u64,
    kernels: FxHashMap<String, Kernel>,
    globals: FxHashMap<String, Extent>,
}

/// A [`KernelId`] is the address of one of these, in a module's map, which never changes.
pub struct Kernel {
    /// What the child knows it by.
    id: usize,
    address: Option<usize>,
    pub suspect: Arc<Suspect>,
    pub signature: Option<Signature>,
}

fn are_in_order(parameters: &[Extent]) -> bool {
    let next = |end: usize, it: &Extent| it.begin.checked_add(it.len).filter(|_| it.begin >= end);
    parameters.iter().try_fold(0, next).is_some_and(|end| end < TOO_MANY_BYTES)
}

impl Module {
    pub fn load(process: &Arc<Process>, is_its_own: bool, image: Vec<u8>) -> Result<Self> {
        let request = if is_its_own { Request::Adopt } else { Request::Load };
        let Loaded { module, kernels, globals } = process.ask(&request(image[..].into()), None)?;
        let mut signatures = kernels.iter().filter_map(|(_, kernel)| kernel.signature.as_ref());
        if !signatures.all(|signature| are_in_order(&signature.parameters))
            || !globals.iter().all(|(_, it)| process.owns(it.begin, it.len))
        {
            return Err(process.lose(&io::Error::other("an image's symbols are impossible")));
        }
        let image = Arc::<[u8]>::from(image);
        let kernel = |(name, wire::Kernel { id, address, signature }): (String, _)| {
            let signature = signature.map(|it| Signature {
                parameters: Some(it.parameters.into_iter().map(Extent::range).collect()),
                max_threads: it.max_threads,
                max_shared_bytes: it.max_shared_bytes,
            });
            let suspect = Arc::new(Suspect { name: name.clone(), image: Arc::clone(&image) });
            (name, Kernel { id, address, suspect, signature })
        };
        Ok(Self {
            process: Arc::clone(process),
            number: module,
            kernels: kernels.into_iter().map(kernel).collect(),
            globals: globals.into_iter().collect(),
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // A child that is lost has nothing loaded.
        let _ = self.process.ask::<()>(&Request::Unload(self.number), None);
    }
}

impl backend::Module for Module {
    fn kernel(&self, name: &str) -> Result<Option<KernelId>> {
        Ok(self.kernels.get(name).map(|kernel| KernelId(HostAddr::of(kernel).0)))
    }

    fn global(&self, name: &str) -> Result<Option<(DeviceAddr, usize)>> {
        Ok(self.globals.get(name).map(|it| (DeviceAddr(it.begin), it.len)))
    }

    fn function_address(&self, name: &str) -> Option<DeviceAddr> {
        self.kernels.get(name)?.address.map(DeviceAddr)
    }

    fn exports(&self) -> Result<Vec<Export>> {
        let kernels = self.kernels.keys().map(|name| (name, None));
        let globals = self.globals.iter().map(|(name, it)| (name, Some(it.len)));
        Ok(kernels.chain(globals).map(|(name, size)| Export { name: name.clone(), size }).collect())
    }
}

impl Kernel {
    /// # Safety
    /// The id is from a module that stays loaded while the result is used.
    pub unsafe fn from_id<'a>(id: KernelId) -> &'a Self {
        // SAFETY: an id is the address of a kernel in a module that is still loaded.
        unsafe { &*HostAddr(id.0).as_ptr() }
    }

    pub fn launch(&self, process: &Process, geometry: &Geometry, args: &[Value]) -> Result<()> {
        let (shape, args) = (geometry.into(), args.iter().map(Into::into).collect());
        process.ask(&Request::Launch { kernel: self.id, shape, args }, Some(&self.suspect))
    }
}
