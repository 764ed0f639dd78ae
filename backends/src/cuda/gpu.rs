//! One GPU: its facts, its primary context, and whether it still works.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cudarc::driver::sys::{CUdevice_attribute as Attribute, CUlimit, CUresult};
use davit_engine::{Cause, Error, Fault, Properties, Result};

use super::driver::{self, Driver, Handle, Reply};
use super::options::Options;
use super::running::Running;
use crate::lock;

/// The errors after which a process can never use the context again.
const STICKY: [u32; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

thread_local! {
    /// The context that was left current on this thread because it was the last to be used. Any other
    /// that is current there is the program's choice.
    static LEFT_CURRENT: Cell<Handle> = const { Cell::new(0) };
}

pub(super) struct Gpu {
    pub driver: &'static Driver,
    pub options: Options,
    /// The driver's handle of it.
    pub device: i32,
    pub properties: Properties,
    /// Such as 90 for sm_90.
    pub architecture: u32,
    /// Warps that it can run at once.
    pub parallelism: u64,
    /// The most shared memory that a block can be granted.
    pub shared_limit: u32,
    context: OnceLock<Handle>,
    loss: OnceLock<Error>,
    /// What each stream may be running, so that a fault can name its kernel.
    pub running: Mutex<Vec<Weak<Running>>>,
    /// Events that nothing refers to: those without timing, and those with it.
    pub spare_events: Mutex<[Vec<Handle>; 2]>,
    /// Whether the program requires unified shared memory.
    pub is_memory_unified: AtomicBool,
}

/// The GPU's context is current on this thread while this lives. It stays so, for the sake of
/// libraries, unless the program had chosen another.
pub(super) struct Current<'a> {
    pub gpu: &'a Gpu,
    displaced: Option<Handle>,
}

impl Gpu {
    /// Asks about a GPU, which makes no context.
    pub fn new(
        driver: &'static Driver,
        ordinal: usize,
        options: Options,
    ) -> Result<Arc<Self>, String> {
        let (mut device, mut name, mut uuid, mut memory) = (0, [0; 256], [0; 16], 0);
        // SAFETY: the driver is initialized, and the name keeps its last byte zero.
        unsafe {
            driver.expect(driver.cuDeviceGet(&mut device, ordinal as i32))?;
            driver.expect(driver.cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
            driver.expect(driver.cuDeviceGetUuid(&mut uuid, device))?;
            driver.expect(driver.cuDeviceTotalMem(&mut memory, device))?;
        }
        let ask =
            |which: Attribute| attribute(driver, device, which as u32).map(|value| value as u32);
        let architecture = 10 * ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let units = ask(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let warps = ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)? / 32;
        let name = std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let properties = Properties {
            kind: "cuda",
            name: format!("{}, sm_{architecture}", name.to_string_lossy()),
            uid: format!("GPU-{}", uuid::Uuid::from_bytes(uuid)),
            memory: memory as u64,
            compute_units: units as usize,
            shares_host_memory: false,
            reaches_host_memory: ask(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
            high_latency: true,
            has_streams: true,
        };
        Ok(Arc::new(Self {
            driver,
            options,
            device,
            properties,
            architecture,
            parallelism: (units * warps).into(),
            shared_limit: ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            context: OnceLock::new(),
            loss: OnceLock::new(),
            running: Mutex::default(),
            spare_events: Mutex::default(),
            is_memory_unified: false.into(),
        }))
    }

    /// The primary context, which CUDA's libraries use too. Its flags are left to them.
    pub fn context(&self) -> Result<Handle> {
        if driver::is_forked() {
            return Err(Cause::Unsupported(driver::FORKED.into()).into());
        }
        match (self.loss.get(), self.context.get()) {
            (Some(loss), _) => Err(loss.clone()),
            (None, Some(&context)) => Ok(context),
            (None, None) => self.retain(),
        }
    }

    #[cold]
    fn retain(&self) -> Result<Handle> {
        let mut context = 0;
        // SAFETY: the device is the driver's.
        self.check(unsafe { self.driver.cuDevicePrimaryCtxRetain(&mut context, self.device) })?;
        let limits = [
            (CUlimit::CU_LIMIT_STACK_SIZE, self.options.stack_bytes),
            (CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE, self.options.heap_bytes),
        ];
        let limited = limits.into_iter().try_for_each(|(limit, bytes)| {
            bytes.map_or(Ok(()), |bytes| {
                // SAFETY: the context is current.
                self.check(unsafe { self.switch_to(context)?.cuCtxSetLimit(limit, bytes) })
            })
        });
        if limited.is_err() || self.context.set(context).is_err() {
            // SAFETY: this gives back the reference that we took.
            let _ = unsafe { self.driver.cuDevicePrimaryCtxRelease(self.device) };
        }
        limited.map(|()| context)
    }

    /// The program may change a thread's context at any time, so every entry looks.
    pub fn enter(&self) -> Result<Current<'_>> {
        self.switch_to(self.context()?)
    }

    fn switch_to(&self, context: Handle) -> Result<Current<'_>> {
        let mut current = 0;
        // SAFETY: the context is one that we have retained.
        unsafe {
            self.check(self.driver.cuCtxGetCurrent(&mut current))?;
            if current != context {
                self.check(self.driver.cuCtxSetCurrent(context))?;
            }
        }
        let is_unchosen = current == 0 || current == LEFT_CURRENT.get();
        if is_unchosen {
            LEFT_CURRENT.set(context);
        }
        Ok(Current {
            gpu: self,
            displaced: (!is_unchosen && current != context).then_some(current),
        })
    }

    /// Makes its context current, as the program's choice.
    pub fn choose(&self) -> Result<()> {
        // SAFETY: the context is one that we have retained.
        self.check(unsafe { self.driver.cuCtxSetCurrent(self.context()?) })?;
        LEFT_CURRENT.set(0);
        Ok(())
    }

    /// Whether `context` is its primary one. Asking makes none.
    pub fn owns_context(&self, context: Handle) -> Result<bool> {
        let (mut flags, mut is_active) = (0, 0);
        if self.context.get().is_none() {
            // SAFETY: the device is the driver's.
            self.check(unsafe {
                self.driver.cuDevicePrimaryCtxGetState(self.device, &mut flags, &mut is_active)
            })?;
        }
        Ok((is_active != 0 || self.context.get().is_some()) && self.context()? == context)
    }

    /// Gives something back to the driver. In a lost context, a forked child or an exiting
    /// process that is neither possible nor needed.
    pub fn release(&self, call: impl FnOnce(&Current<'_>) -> Reply) {
        // A failure to enter may pass, and nobody could try again later.
        if let Ok(current) = self.enter().or_else(|_| self.enter()) {
            let _ = self.check(call(&current));
        }
    }

    pub fn destroy_spare_events(&self) {
        let spare = std::mem::take(&mut *lock(&self.spare_events));
        for event in spare.into_iter().flatten() {
            // SAFETY: nothing refers to it.
            self.release(|driver| unsafe { driver.cuEventDestroy(event) });
        }
    }

    #[inline]
    pub fn check(&self, reply: Reply) -> Result<()> {
        if reply.is_ok() { Ok(()) } else { Err(self.failure(reply)) }
    }

    /// Whether the call succeeded, where `refusal` is no error.
    pub fn check_unless(&self, reply: Reply, refusal: CUresult) -> Result<bool> {
        if reply.is(refusal) { Ok(false) } else { self.check(reply).map(|()| true) }
    }

    #[cold]
    fn failure(&self, reply: Reply) -> Error {
        if reply.is(CUresult::CUDA_ERROR_DEINITIALIZED) {
            let reason = "the process is exiting, and NVIDIA's driver has shut down. Finish with the \
                          GPU before `main` returns";
            return Cause::Driver { code: reply.code, reason: reason.into() }.into();
        }
        let reason = self.driver.describe(reply);
        if !STICKY.contains(&reply.code) {
            return Cause::Driver { code: reply.code, reason }.into();
        }
        self.loss.get_or_init(|| self.describe_fault(reply, &reason)).clone()
    }

    /// The titles of the kernels that have not been seen to end.
    pub fn kernels_in_flight(&self) -> Vec<Arc<str>> {
        let streams = lock(&self.running);
        streams.iter().filter_map(Weak::upgrade).flat_map(|stream| stream.titles()).collect()
    }

    /// A fault shows on whichever stream is next used, so any kernel in flight may be its cause.
    fn describe_fault(&self, reply: Reply, reason: &str) -> Error {
        let mut kernels = self.kernels_in_flight();
        kernels.sort();
        kernels.dedup();
        let culprit = match &kernels[..] {
            [] => "work that was not Davit's".into(),
            [only] => only.to_string(),
            several => format!("one of {}", several.join("; ")),
        };
        let (fault, advice) = match reply {
            _ if reply.is(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS) => {
                let is_unreached =
                    self.is_memory_unified.load(Relaxed) && !self.properties.reaches_host_memory;
                let advice = match is_unreached {
                    true => {
                        ". The program requires unified shared memory, and this GPU reaches only managed and pinned memory"
                    }
                    false => ". Check that all the data that it uses is mapped",
                };
                (Fault::Address, advice)
            }
            _ if reply.is(CUresult::CUDA_ERROR_ASSERT) => (Fault::Assertion, ""),
            _ => (Fault::Other, ""),
        };
        Cause::Fault(fault, format!("{culprit} faulted, and the device is lost: {reason}{advice}"))
            .into()
    }
}

/// One of the numbered facts in `cuda.h`.
pub(super) fn attribute(driver: &Driver, device: i32, which: u32) -> Result<i32, String> {
    let mut value = 0;
    // SAFETY: the driver checks both numbers.
    driver.expect(unsafe { driver.cuDeviceGetAttribute(&mut value, which, device) }).map(|()| value)
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.destroy_spare_events();
        if self.context.get().is_some() && !driver::is_forked() {
            // SAFETY: this gives back our reference, after everything that used it has gone.
            let _ = unsafe { self.driver.cuDevicePrimaryCtxRelease(self.device) };
        }
    }
}

impl Deref for Current<'_> {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.gpu.driver
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        if let Some(context) = self.displaced {
            // SAFETY: it was current a moment ago.
            let _ = unsafe { self.cuCtxSetCurrent(context) };
        }
    }
}
