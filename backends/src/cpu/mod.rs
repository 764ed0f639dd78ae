//! The `cpu` device: the host's own cores, with separate copies of data and globals.

mod call;
mod elf;
mod handover;
mod image;
mod memory;
mod thunks;

use std::alloc::Layout;
use std::ffi::CStr;

use davit_engine::backend::{Module, Progress};
use davit_engine::command::{Batch, Command, Transfer};
use davit_engine::{
    Backend, DeviceAddr, HostRange, MemoryKind, Placement, Properties, Result, Workers,
};
use rustix::process::{Resource, getpid, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

/// The most devices that a process can have.
pub const MAX_DEVICES: usize = 64;

/// What tells one `cpu` device from another.
#[derive(Clone, Debug)]
pub struct Options {
    /// Its place among the `cpu` devices.
    pub index: usize,
    /// The cores that its workers run on.
    pub cores: CpuSet,
    /// Whether those are only some of the process's, so that kernels belong on the workers.
    pub is_confined: bool,
    /// See [`Settings::libomptarget`](crate::Settings::libomptarget).
    pub libomptarget: Option<&'static CStr>,
}

/// A `cpu` device.
pub struct Cpu {
    options: Options,
    workers: Workers,
}

/// The cores that the process may use: its first thread's.
pub(crate) fn process_cores() -> CpuSet {
    sched_getaffinity(Some(getpid())).unwrap_or_else(|_| {
        // The kernel's mask is wider than a `CpuSet`; it ignores the cores that it lacks.
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|core| all.set(core));
        all
    })
}

impl Cpu {
    /// A device that has no thread and no memory yet.
    pub fn new(options: Options) -> Self {
        // A kernel that fits the main thread's stack fits wherever else it runs.
        let stack =
            getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).clamp(8 << 20, 256 << 20);
        Self {
            workers: Workers::new(Placement { cores: options.cores, stack: stack as usize }),
            options,
        }
    }
}

// SAFETY: memory comes from the system's allocators, and each command touches only its bytes.
unsafe impl Backend for Cpu {
    fn properties(&self) -> Properties {
        let system = rustix::system::sysinfo();
        Properties {
            kind: "cpu",
            name: "x86-64 host cores".into(),
            uid: format!("x86_64-{}", self.options.index),
            memory: system.totalram * u64::from(system.mem_unit),
            compute_units: self.options.cores.count() as usize,
            shares_host_memory: true,
        }
    }

    fn workers(&self) -> &Workers {
        &self.workers
    }

    fn allocate(&self, _: MemoryKind, layout: Layout) -> Result<Option<DeviceAddr>> {
        Ok(memory::allocate(layout))
    }

    unsafe fn free(&self, _: MemoryKind, addr: DeviceAddr, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { memory::free(addr, layout) }
    }

    /// The device reaches all host memory as it is, and takes page faults as the host does.
    unsafe fn pin(&self, range: HostRange) -> Result<DeviceAddr> {
        Ok(DeviceAddr(range.begin().0))
    }

    fn check_image(&self, image: &[u8]) -> Result<(), String> {
        elf::check(image)
    }

    unsafe fn load(&self, image: Vec<u8>, number: usize) -> Result<Box<dyn Module>> {
        // SAFETY: the caller's contract is the same.
        Ok(Box::new(unsafe { image::Image::load(image, number, &self.options) }?))
    }

    unsafe fn copy_now(&self, copy: &Transfer) -> bool {
        // SAFETY: the caller says that the memory is valid.
        unsafe { memory::copy_with_help(*copy, &self.workers) };
        true
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Progress> {
        for command in &batch.commands {
            // SAFETY: the caller says that the memory is valid, and that the kernel is loaded
            // and sound to call.
            unsafe {
                match *command {
                    Command::Copy(transfer) => memory::copy_with_help(transfer, &self.workers),
                    Command::CopyStrided(transfer, axes) => memory::copy_strided(transfer, axes),
                    Command::Fill { to, len, byte } => memory::fill(to, byte, len),
                    Command::Attach { to, value } => memory::store_pointer(to, value),
                    Command::Launch { kernel, ref args, .. } => {
                        image::Kernel::from_id(kernel)
                            .run(&batch.values[args.clone()], &self.workers)?;
                    }
                }
            }
        }
        Ok(Progress::Done)
    }
}
