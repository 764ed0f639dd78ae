//! Launching one kernel: on which thread, and as what.

use std::mem::MaybeUninit;
use std::sync::Arc;

use davit_engine::backend::Signature;
use davit_engine::{Geometry, HostAddr, KernelId, Result, Value};

use super::call::call;
use super::floats::Controls;
use super::host_runtime::HostRuntime;
use super::monitor::LaunchMonitor;
use super::openmp::{self, Survey, flang};
use super::scheduler::{self, History};
use super::{Cpu, grid};

/// What all of an image's kernels have in common.
#[derive(Default)]
pub(super) struct Shared {
    pub code: scheduler::Code,
    /// Whether it calls the device's OpenMP runtime.
    pub uses_openmp: bool,
    /// Whether gcc has compiled its kernels, which take the array of their arguments.
    pub is_gcc_s: bool,
    /// Their other two, if the image is one for [running in place](super::gcc::in_place).
    pub in_place: [usize; 2],
    pub survey: Survey,
    pub host_runtime: Option<HostRuntime>,
}

/// A [`KernelId`] is the address of one of these, in an image's map, which never changes.
pub(super) struct Kernel {
    pub symbol: String,
    pub code: Code,
    pub is_instrumented: bool,
    /// Whether it is a function that cannot call the device's runtime, and so needs no state there.
    is_plain: bool,
    image: Arc<Shared>,
    history: History,
}

pub(super) enum Code {
    /// With flang's description, if flang compiled it.
    Function(HostAddr, Option<flang::Environment>),
    Grid(Box<grid::Kernel>),
}

impl Kernel {
    pub fn new(symbol: String, code: Code, image: &Arc<Shared>) -> Self {
        let is_instrumented = match &code {
            Code::Function(entry, _) => image.survey.is_instrumented(entry.0),
            Code::Grid(kernel) => kernel.is_instrumented(),
        };
        let is_plain = matches!(code, Code::Function(entry, _) if !image.uses_openmp || image.survey.is_leaf(entry.0));
        Self {
            symbol,
            code,
            is_plain,
            is_instrumented,
            image: Arc::clone(image),
            history: History::default(),
        }
    }

    /// # Safety
    /// The id is from an image that stays loaded while the result is used.
    #[inline]
    pub unsafe fn from_id<'a>(id: KernelId) -> &'a Self {
        // SAFETY: an id is the address of a kernel in a module that is still loaded.
        unsafe { &*HostAddr(id.0).as_ptr() }
    }

    pub fn signature(&self) -> Option<&Signature> {
        match &self.code {
            Code::Function(..) => None,
            Code::Grid(kernel) => Some(&kernel.signature),
        }
    }

    /// # Safety
    /// The kernel is sound to run in that shape with `args`.
    #[inline]
    pub unsafe fn run(&self, geometry: &Geometry, args: &[Value], cpu: &Cpu) -> Result<()> {
        // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
        unsafe {
            if self.image.is_gcc_s || matches!(args, [.., Value::EnvironmentLast]) {
                return self.run_with_array(geometry, args, cpu);
            }
            self.run_with(geometry, args, cpu)
        }
    }

    /// gcc's kernel takes an array of its arguments. One whose hidden argument is last, as clang 23 has
    /// it, takes an array of their addresses.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(never)]
    unsafe fn run_with_array(&self, geometry: &Geometry, args: &[Value], cpu: &Cpu) -> Result<()> {
        let (count, is_gcc_s) = (args.len(), self.image.is_gcc_s);
        let (mut near, mut far) = ([MaybeUninit::<u64>::uninit(); 64], Vec::new());
        let words = near.get_mut(..2 * count).unwrap_or_else(|| {
            far.reserve(2 * count);
            &mut far.spare_capacity_mut()[..2 * count]
        });
        let (values, addresses) = words.split_at_mut(count);
        for ((value, address), arg) in values.iter_mut().zip(&mut *addresses).zip(args) {
            address.write(HostAddr::of(value.write(arg.bits())).0 as u64);
        }
        let array = HostAddr::of(if is_gcc_s { values } else { addresses }.as_mut_ptr());
        let args = [array.0, self.image.in_place[0], self.image.in_place[1]]
            .map(|it| Value::Word(it as u64));
        // SAFETY: the kernel takes that array, which outlasts it.
        unsafe { self.run_with(geometry, &args, cpu) }
    }

    /// # Safety
    /// The kernel is sound to run in that shape, when it is called with just these arguments.
    #[inline(always)]
    unsafe fn run_with(&self, geometry: &Geometry, args: &[Value], cpu: &Cpu) -> Result<()> {
        // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
        unsafe {
            if cpu.options.is_confined || self.image.host_runtime.is_some() || self.is_instrumented
            {
                return self.run_anywhere(geometry, args, cpu);
            }
            self.run_here(geometry, args, cpu, None)
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline(never)]
    unsafe fn run_anywhere(&self, geometry: &Geometry, args: &[Value], cpu: &Cpu) -> Result<()> {
        let (workers, runtime) = (&cpu.scheduler.workers, self.image.host_runtime);
        let configured = runtime.filter(|_| cpu.settings().has_changes());
        let needs_worker = (cpu.options.is_confined || configured.is_some())
            && !workers.is_current()
            || runtime.is_some_and(|runtime| runtime.encloses_caller());
        let (floats, mut result) = (Controls::current(), Ok(()));
        let monitor = cpu.options.monitor.filter(|_| self.is_instrumented).and_then(|find| find());
        let mut kernel = || {
            let _own = Controls::preserve();
            floats.apply();
            if let Some(runtime) = configured {
                cpu.settings().changes().into_iter().for_each(|setting| runtime.apply(setting));
            }
            // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
            result = unsafe { self.run_here(geometry, args, cpu, monitor.as_ref()) };
        };
        if needs_worker {
            workers.run(&mut kernel)?;
        } else {
            kernel();
        }
        result
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    unsafe fn run_here(
        &self,
        geometry: &Geometry,
        args: &[Value],
        cpu: &Cpu,
        monitor: Option<&Arc<dyn LaunchMonitor>>,
    ) -> Result<()> {
        let _callers = self.image.code.changes_floats.then(Controls::preserve);
        // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
        cpu.scheduler.on_ample_stack(|| unsafe {
            match self.code {
                Code::Function(entry, _) if self.is_plain && !matches!(args, [Value::Team, ..]) => {
                    call(entry, args);
                    Ok(())
                }
                _ => self.schedule(geometry, args, cpu, monitor),
            }
        })
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline(never)]
    unsafe fn schedule(
        &self,
        geometry: &Geometry,
        args: &[Value],
        cpu: &Cpu,
        monitor: Option<&Arc<dyn LaunchMonitor>>,
    ) -> Result<()> {
        let Self { symbol, history, image, .. } = self;
        // SAFETY: the kernel is loaded, and sound to run in this shape with these arguments.
        cpu.scheduler.launch(&image.code, monitor, |launch, context| unsafe {
            match self.code {
                Code::Function(entry, flang) => {
                    let (survey, settings) = (&image.survey, cpu.settings());
                    let kernel = openmp::Kernel {
                        symbol,
                        entry,
                        flang,
                        is_gcc_s: image.is_gcc_s,
                        history,
                        survey,
                        settings,
                    };
                    kernel.run(geometry, args, launch, context);
                }
                Code::Grid(ref kernel) => {
                    let ran = kernel.run(geometry, args, history, launch, context);
                    ran.unwrap_or_else(|error| launch.fail(error));
                }
            }
        })
    }
}
