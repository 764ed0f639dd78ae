//! The `isolated` device: a `cpu` device in a child process, which sees nothing of the host's but
//! the memory that is meant for it.
//!
//! The host moves data itself, through a window on the device's memory (`space`). Only loading
//! and launching take a request (`wire`) through shared memory (`ring`) to the [`child`].

mod budget;
pub mod child;
mod environment;
mod fault;
mod module;
mod pins;
mod process;
mod ring;
mod space;
mod transfer;
mod wire;
mod word;

use std::alloc::Layout;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use davit_engine::backend::{
    BackendThreadState, Batch, Command, Executor, LoadContext, Module, PAGE, Pages, Signature,
    Transfer, Workers,
};
use davit_engine::{
    Backend, DeviceAddr, Error, HostRange, KernelId, MemoryKind, Properties, Result,
};

use self::environment::Environment;
use self::pins::Pins;
use self::process::Process;
use self::space::{AddressSpace, Area, Space};
use self::wire::Request;
use crate::cpu::{self, Cpu, TeamSetting, TeamSettings};

/// Where an installed tree has the program that [`child::serve`] is the whole of.
pub const PROGRAM: &str = "libexec/davit-device";

/// An `isolated` device.
pub struct Isolated {
    /// It describes the device and lends its workers, but runs nothing.
    model: Cpu,
    options: cpu::Options,
    prefix: Option<PathBuf>,
    space: OnceLock<Result<Arc<AddressSpace>>>,
    process: OnceLock<Result<Arc<Process>>>,
    pins: Pins,
    /// What to start in place of [`PROGRAM`].
    executable: OnceLock<Vec<u8>>,
}

impl Isolated {
    /// A device that has no process and no memory yet. `prefix` is that of an installed tree.
    pub fn new(options: cpu::Options, prefix: Option<PathBuf>) -> Self {
        budget::count_device();
        let (space, process, pins, executable) = Default::default();
        Self { model: Cpu::new(options.clone()), options, prefix, space, process, pins, executable }
    }

    /// As [`Cpu::team_settings`](crate::cpu::Cpu::team_settings), in its process.
    pub fn team_settings(&self, change: Option<TeamSetting>) -> Result<TeamSettings> {
        let request = Request::Teams(change.map(Into::into));
        let (threads, is_dynamic, is_nested, schedule) = self.process()?.ask(&request, None)?;
        Ok(TeamSettings { threads, is_dynamic, is_nested, schedule })
    }

    /// Has its process be this executable, whose `main` calls [`child::serve`]. Loading the same
    /// bytes as an image then gives that one's functions and variables.
    pub fn run_as(&self, name: &str, executable: &[u8]) -> Result<()> {
        if self.process.get().is_some() && self.executable.get().is_none_or(|own| own != executable)
        {
            return Err(Error::invalid(format!(
                "the device has a process already, so it cannot be {name}"
            )));
        }
        self.executable.get_or_init(|| executable.into());
        Ok(())
    }

    /// The number of its process, which is started if need be.
    pub fn process_id(&self) -> Result<u32> {
        Ok(self.process()?.number)
    }

    /// Ends its process, and with that the device.
    pub fn stop(&self) {
        self.process.get().into_iter().flatten().for_each(|process| process.stop());
    }

    fn space(&self) -> Result<&Arc<AddressSpace>> {
        self.space
            .get_or_init(|| {
                AddressSpace::new(Environment::read()?, self.workers().cores()).map(Arc::new)
            })
            .as_ref()
            .map_err(Clone::clone)
    }

    fn process(&self) -> Result<&Arc<Process>> {
        let start = || {
            Process::start(
                self.space()?,
                &self.options,
                self.prefix.as_deref(),
                self.executable.get().map(|it| &it[..]),
            )
        };
        let watch =
            |process: &Process| self.workers().set_executor(Executor::Process(process.number));
        self.process
            .get_or_init(|| start().inspect(watch).map(Arc::new))
            .as_ref()
            .map_err(Clone::clone)
    }

    fn area(&self, kind: MemoryKind) -> Result<&Area> {
        match kind {
            MemoryKind::Device => Ok(&self.space()?.memory),
            MemoryKind::Host | MemoryKind::Shared => Ok(&Space::get()?.common),
        }
    }

    fn check_alive(&self) -> Result<()> {
        self.process.get().and_then(|process| process.as_ref().ok()).map_or(Ok(()), |it| it.check())
    }
}

// SAFETY: all the memory of one kind is one range of a file, which is allocated by the page.
unsafe impl Pages for Isolated {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Option<DeviceAddr>> {
        let layout = Layout::from_size_align(bytes, PAGE);
        layout.map_or(Ok(None), |layout| Backend::allocate(self, kind, layout))
    }

    unsafe fn free(&self, kind: MemoryKind, addr: DeviceAddr, bytes: usize) {
        if let Ok(area) = self.area(kind) {
            // SAFETY: the caller says that the pages are allocated and unused.
            unsafe { area.free(addr, bytes) };
        }
    }
}

// SAFETY: allocations are distinct parts of a file, and a command's addresses are checked against
// its areas. Whatever a kernel does, it can write nothing else of the host's.
unsafe impl Backend for Isolated {
    fn properties(&self) -> Properties {
        Properties {
            kind: "isolated",
            name: "x86-64 host cores, in a process of their own".into(),
            shares_host_memory: false,
            reaches_host_memory: false,
            ..self.model.properties()
        }
    }

    fn workers(&self) -> &Workers {
        self.model.workers()
    }

    fn allocate(&self, kind: MemoryKind, layout: Layout) -> Result<Option<DeviceAddr>> {
        self.check_alive()?;
        Ok(self.area(kind)?.allocate(layout))
    }

    unsafe fn free(&self, kind: MemoryKind, addr: DeviceAddr, layout: Layout) {
        // SAFETY: an allocation is whole pages of its own, and the caller says that it is unused.
        unsafe { Pages::free(self, kind, addr, layout.size()) }
    }

    fn pages(&self) -> Option<&dyn Pages> {
        Some(self)
    }

    fn available_memory(&self) -> Result<u64> {
        self.model.available_memory()
    }

    unsafe fn pin(&self, range: HostRange) -> Result<DeviceAddr> {
        // SAFETY: the memory stays valid until it is unpinned.
        unsafe { self.pins.pin(range, &self.space()?.memory) }
    }

    fn unpin(&self, range: HostRange) {
        self.space().into_iter().for_each(|space| self.pins.unpin(range, &space.memory));
    }

    fn check_image(&self, image: &[u8]) -> Result<(), String> {
        if self.executable.get().is_some_and(|own| own == image) {
            Ok(())
        } else if crate::cpu::gcc::runner_of(image).is_some() {
            Err("its code cannot be loaded a second time; build it with -fPIE -pie".into())
        } else {
            self.model.check_image(image)
        }
    }

    unsafe fn load(
        &self,
        image: Vec<u8>,
        load_context: LoadContext<'_>,
    ) -> Result<Box<dyn Module>> {
        let (process, is_its_own) = (self.process()?, self.executable.get() == Some(&image));
        let load = || module::Module::load(process, is_its_own, image);
        Ok(Box::new(load_context.shared.share(load)?))
    }

    unsafe fn symbol(&self, kernel: KernelId) -> &str {
        // SAFETY: the kernel stays loaded while the result is used.
        &unsafe { module::Kernel::from_id(kernel) }.suspect.name
    }

    unsafe fn signature(&self, kernel: KernelId) -> Option<&Signature> {
        // SAFETY: the kernel stays loaded while the result is used.
        unsafe { module::Kernel::from_id(kernel) }.signature.as_ref()
    }

    unsafe fn copy_now(&self, copy: &Transfer) -> bool {
        // SAFETY: both ends of the copy are valid.
        self.check_alive().is_ok() && unsafe { self.apply_here(&Command::Copy(*copy)) }
    }

    unsafe fn submit(&self, batch: &Batch, _: &BackendThreadState) -> Result<()> {
        for command in &batch.commands {
            self.check_alive()?;
            // SAFETY: the caller says that the memory is valid, and that the kernel is loaded.
            unsafe {
                if let Command::Launch { kernel, geometry, args } = command {
                    let (kernel, args) =
                        (module::Kernel::from_id(*kernel), &batch.values[args.clone()]);
                    self.pins.around(|| kernel.launch(self.process()?, geometry, args))?;
                } else if !self.apply_here(command) {
                    self.apply_through_child(command)?;
                }
            }
        }
        Ok(())
    }
}
