//! The `cpu` device: the host's own cores, with separate copies of data and globals.

mod call;
mod elf;
mod files;
mod floats;
pub mod gcc;
mod grid;
mod host_runtime;
mod image;
mod kernel;
mod memory;
pub mod monitor;
#[doc(hidden)]
pub mod openmp;
mod scheduler;
mod tables;
mod team_settings;
mod thunks;

use std::alloc::Layout;
use std::ffi::CStr;
use std::sync::OnceLock;

use davit_engine::backend::{
    BackendThreadState, Batch, Command, LoadContext, Module, Pages, Signature, Transfer, Workers,
};
use davit_engine::{Backend, DeviceAddr, HostRange, KernelId, MemoryKind, Properties, Result};
use rustix::thread::CpuSet;

pub(crate) use self::files::store;
pub use self::files::{Keeping, contents_of_image, is_image};
#[doc(hidden)]
pub use self::floats::Controls;
use self::kernel::Kernel;
pub(crate) use self::memory::apply;
use self::scheduler::{Scheduler, StackSizes};
pub use self::tables::{ENTRY_TABLE, FUNCTION_TABLE, VARIABLE_TABLE, is_executable, length_of};
pub use self::team_settings::{TeamSetting, TeamSettings};
use crate::{cuda, host};

/// What tells one `cpu` device from another.
#[derive(Clone, Debug)]
pub struct Options {
    /// Its place among the devices.
    pub index: usize,
    /// Its number in Intel's API.
    pub offload_number: usize,
    /// The stack of a thread that runs its kernels, if not the usual.
    pub stack: Option<usize>,
    /// The cores that its workers run on.
    pub cores: CpuSet,
    /// Whether the process has others, so that kernels have to run on the workers.
    pub is_confined: bool,
    /// See [`Settings::libomptarget`](crate::Settings::libomptarget).
    pub libomptarget: Option<&'static CStr>,
    /// What becomes of its images' files.
    pub images: Keeping,
    /// What to tell a program that has only a GPU's image.
    pub why_no_gpu: String,
    /// What follows its instrumented kernels.
    pub monitor: Option<monitor::FindMonitor>,
}

/// A `cpu` device.
pub struct Cpu {
    options: Options,
    scheduler: Scheduler,
    /// Read at the first use, since most programs have devices that they never use.
    settings: OnceLock<openmp::Settings>,
}

impl Cpu {
    /// A device that has no thread and no memory yet.
    pub fn new(options: Options) -> Self {
        let usual = options.stack.unwrap_or_else(host::stack_size);
        let stacks = StackSizes::new(openmp::Environment::stack_size(options.index), usual);
        Self {
            scheduler: Scheduler::new(options.cores, stacks),
            options,
            settings: OnceLock::new(),
        }
    }

    #[inline]
    fn settings(&self) -> &openmp::Settings {
        self.settings.get_or_init(|| {
            let environment = openmp::Environment::read(self.options.index);
            openmp::Settings::new(environment, self.scheduler.workers.cores())
        })
    }

    /// Makes any change for all later kernels, and says how the settings stand.
    pub fn team_settings(&self, change: Option<TeamSetting>) -> TeamSettings {
        self.settings().change(change)
    }

    /// Makes a module of this process's own executable, whose file is `image`.
    pub(crate) fn adopt(&self, image: &[u8]) -> Result<Box<dyn Module>> {
        Ok(Box::new(image::Image::of_executable(image)?))
    }
}

/// Whether `davit cc --check` has instrumented a kernel.
///
/// # Safety
/// It is loaded on a `cpu` device.
pub unsafe fn is_instrumented(kernel: KernelId) -> bool {
    // SAFETY: the kernel is loaded.
    unsafe { Kernel::from_id(kernel) }.is_instrumented
}

/// Whether the calling thread is running teams or blocks of a kernel, or an image's constructors.
pub fn is_in_device_code() -> bool {
    scheduler::Context::get().is_in_launch() || image::IS_LOADING.get()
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
            reaches_host_memory: true,
            high_latency: false,
            has_streams: false,
        }
    }

    fn workers(&self) -> &Workers {
        &self.scheduler.workers
    }

    fn allocate(&self, _: MemoryKind, layout: Layout) -> Result<Option<DeviceAddr>> {
        Ok(memory::allocate(layout))
    }

    unsafe fn free(&self, _: MemoryKind, addr: DeviceAddr, layout: Layout) {
        // SAFETY: the engine frees only what `allocate` returned, once no command uses it.
        unsafe { memory::free(addr, layout) }
    }

    fn pages(&self) -> Option<&dyn Pages> {
        Some(&memory::SystemPages)
    }

    fn available_memory(&self) -> Result<u64> {
        let system = rustix::system::sysinfo();
        Ok((system.freeram + system.bufferram) * u64::from(system.mem_unit))
    }

    /// The device reaches all host memory as it is, and takes page faults as the host does.
    unsafe fn pin(&self, range: HostRange) -> Result<DeviceAddr> {
        Ok(DeviceAddr(range.begin().0))
    }

    fn check_image(&self, image: &[u8]) -> Result<(), String> {
        if cuda::is_for_nvidia(image) {
            let why = &self.options.why_no_gpu;
            return Err(format!("an image was built for another architecture, NVIDIA GPUs: {why}"));
        }
        gcc::runner_of(image).map_or_else(|| elf::check(image), |_| Ok(()))
    }

    unsafe fn load(
        &self,
        image: Vec<u8>,
        load_context: LoadContext<'_>,
    ) -> Result<Box<dyn Module>> {
        if let Some(runner) = gcc::runner_of(&image) {
            return Ok(Box::new(image::Image::in_place(runner, load_context)));
        }
        // SAFETY: whoever asked for the load vouches for the image's constructors and destructors.
        Ok(Box::new(unsafe { image::Image::load(image, load_context, &self.options) }?))
    }

    unsafe fn symbol(&self, kernel: KernelId) -> &str {
        // SAFETY: the kernel stays loaded while the result is used.
        &unsafe { Kernel::from_id(kernel) }.symbol
    }

    unsafe fn signature(&self, kernel: KernelId) -> Option<&Signature> {
        // SAFETY: the kernel stays loaded while the result is used.
        unsafe { Kernel::from_id(kernel) }.signature()
    }

    fn has_own_cores(&self) -> bool {
        self.options.is_confined
    }

    fn shut_down(&self) {
        self.scheduler.trim();
    }

    unsafe fn copy_now(&self, copy: &Transfer) -> bool {
        // SAFETY: the caller says that the memory is valid.
        unsafe { host::copy_with_help(*copy, self.workers()) };
        true
    }

    unsafe fn submit(&self, batch: &Batch, _: &BackendThreadState) -> Result<()> {
        for command in &batch.commands {
            // SAFETY: the caller says that the memory is valid, and that the kernel is loaded
            // and sound to call.
            unsafe {
                if let Command::Launch { kernel, geometry, args } = command {
                    let args = &batch.values[args.clone()];
                    Kernel::from_id(*kernel).run(geometry, args, self)?;
                } else {
                    apply(command, self.workers());
                }
            }
        }
        Ok(())
    }
}
