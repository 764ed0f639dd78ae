//! A kernel, and its launches.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{
    CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
    CUfunction_attribute as Attribute, CUresult,
};
use davit_engine::backend::{Route, Signature, Transfer};
use davit_engine::{Error, Geometry, HostAddr, KernelId, MemoryKind, Result, Value};
use smallvec::SmallVec;

use super::copy;
use super::driver::Handle;
use super::gpu::{Current, Gpu};
use super::memory::Allocation;
use super::shape::Configuration;
use crate::lock;

/// The bytes set aside for a launch environment: two counters, then the reduction buffer's address.
const ENVIRONMENT: usize = 256;
/// Where they have one for LLVM 23: that address, a null pointer, and one counter.
const NEWER: usize = 64;

/// A [`KernelId`] is the address of one of these, which its module keeps.
pub(super) struct Kernel {
    function: Handle,
    pub symbol: String,
    /// What messages call it.
    pub title: Arc<str>,
    /// `None` for a kernel that is not OpenMP's, or is bare.
    configuration: Option<Configuration>,
    pub signature: Signature,
    /// The dynamic shared memory that the driver has been told to allow.
    granted: Mutex<u32>,
}

impl Kernel {
    /// # Safety
    /// The function is of a module that outlives the result.
    pub unsafe fn new(
        driver: &Current<'_>,
        function: Handle,
        name: &str,
        configuration: Option<Configuration>,
    ) -> Result<Self> {
        let ask = |attribute| {
            let mut value = 0;
            // SAFETY: the function belongs to a module that is loaded.
            driver
                .gpu
                .check(unsafe { driver.cuFuncGetAttribute(&mut value, attribute, function) })
                .map(|()| value as u32)
        };
        let mut parameters = Some(Vec::new());
        while let Some(known) = &mut parameters {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function belongs to a module that is loaded.
            match unsafe {
                driver.cuFuncGetParamInfo(function, known.len(), &mut offset, &mut size)
            } {
                // The driver is older than 12.4.
                reply if reply.is(CUresult::CUDA_ERROR_NOT_SUPPORTED) => parameters = None,
                reply if driver.gpu.check_unless(reply, CUresult::CUDA_ERROR_INVALID_VALUE)? => {
                    known.push(offset..offset + size)
                }
                _ => break,
            }
        }
        let signature = Signature {
            parameters,
            max_threads: ask(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            max_shared_bytes: driver
                .gpu
                .shared_limit
                .saturating_sub(ask(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?),
        };
        let granted = ask(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?.into();
        Ok(Self {
            function,
            symbol: name.into(),
            title: davit_common::kernel_title(name).into(),
            configuration,
            signature,
            granted,
        })
    }

    /// # Safety
    /// The id is from a module that stays loaded while the result is used.
    pub unsafe fn from_id<'a>(id: KernelId) -> &'a Self {
        // SAFETY: an id is the address of a kernel in a module that is still loaded.
        unsafe { &*HostAddr(id.0).as_ptr() }
    }

    fn refuse(&self, problem: std::fmt::Arguments<'_>) -> Error {
        Error::invalid(format!("cannot launch {}: {problem}", self.title))
    }

    /// # Safety
    /// The kernel is sound to run with `args`, and the stream is the GPU's.
    pub unsafe fn launch(
        &self,
        driver: &Current<'_>,
        (stream, scratch): (Handle, &Mutex<Option<Allocation>>),
        gpu: &Arc<Gpu>,
        geometry: &Geometry,
        args: &[Value],
    ) -> Result<()> {
        let (options, most) = (&driver.gpu.options, self.signature.max_threads);
        let (grid, block, shared) = match &self.configuration {
            Some(configuration) => {
                let (blocks, threads) = configuration.shape(geometry, most, options);
                ([blocks, 1, 1], [threads, 1, 1], geometry.shared_bytes.max(options.shared_bytes))
            }
            None => (
                geometry.teams.map(|n| n.max(1)),
                geometry.threads.map(|n| n.max(1)),
                geometry.shared_bytes,
            ),
        };
        if block.iter().fold(1u32, |all, &n| all.saturating_mul(n)) > most {
            return Err(self.refuse(format_args!(
                "a block of {block:?} has more than the {most} threads that it can take"
            )));
        }
        self.grant(driver, shared)?;

        // Until the launch is in the stream, so that no other takes its counters.
        let mut scratch = lock(scratch);
        let words = args.iter().map(|arg| match *arg {
            Value::Environment => self.environment(driver, stream, gpu, &mut scratch, None),
            Value::EnvironmentLast => {
                self.environment(driver, stream, gpu, &mut scratch, Some(grid[0]))
            }
            Value::Team => Err(self.refuse(format_args!(
                "a GPU's kernel is called for each thread, and takes no team"
            ))),
            other => Ok(other.bits()),
        });
        let words = words.collect::<Result<SmallVec<[u64; 32]>>>()?;
        let known = self.signature.parameters.as_deref();
        let is_packed = matches!(args, [Value::Packed(_), ..]);
        let exact =
            known.map_or(size_of_val(&words[..]), |known| known.last().map_or(0, |last| last.end));
        if let Some(known) = known
            && match is_packed {
                true => exact.div_ceil(8) != words.len(),
                false => known.len() != words.len() || known.iter().any(|bytes| bytes.len() > 8),
            }
        {
            let (count, given) = (known.len(), words.len());
            return Err(self.refuse(format_args!(
                "it takes {count} arguments in {exact} bytes, and is given {given} words"
            )));
        }

        // OpenMP's arguments are all words, so they are packed as they stand. The driver lays
        // out any others, each from the low bytes of its word.
        let buffer = [
            CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize,
            HostAddr::of(words.as_ptr()).0,
            CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize,
            HostAddr::of(&exact).0,
            0,
        ];
        let pointers: SmallVec<[*const c_void; 32]>;
        let (each, extra) = if is_packed
            || matches!(args, [Value::Environment, ..] | [.., Value::EnvironmentLast])
        {
            (null(), buffer.as_ptr())
        } else {
            pointers = words.iter().map(|word| std::ptr::from_ref(word).cast()).collect();
            (if pointers.is_empty() { null() } else { pointers.as_ptr() }, null())
        };
        let ([gx, gy, gz], [bx, by, bz]) = (grid, block);
        // SAFETY: the kernel is sound to run with these arguments. The driver copies the arguments
        // before it returns.
        let reply = unsafe {
            driver.cuLaunchKernel(
                self.function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared,
                stream,
                each,
                extra,
            )
        };
        match driver.gpu.check_unless(reply, CUresult::CUDA_ERROR_INVALID_VALUE)? {
            true => Ok(()),
            false => {
                Err(self
                    .refuse(format_args!("the GPU takes no grid of {grid:?} blocks of {block:?}")))
            }
        }
    }

    /// A kernel has to ask for more than 48 KiB of shared memory.
    fn grant(&self, driver: &Current<'_>, bytes: u32) -> Result<()> {
        let most = self.signature.max_shared_bytes;
        if bytes > most {
            return Err(self.refuse(format_args!(
                "it can have {most} bytes of dynamic shared memory, not {bytes}"
            )));
        }
        if let Some(mut granted) =
            (bytes > 0).then(|| lock(&self.granted)).filter(|granted| bytes > **granted)
        {
            let attribute = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            driver.gpu.check(unsafe {
                driver.cuFuncSetAttribute(self.function, attribute, bytes as i32)
            })?;
            *granted = bytes;
        }
        Ok(())
    }

    /// The hidden argument: all ones, unless the kernel's teams reduce. From LLVM 23 on, each of the `blocks`
    /// needs a place in the buffer.
    fn environment(
        &self,
        driver: &Current<'_>,
        stream: Handle,
        gpu: &Arc<Gpu>,
        scratch: &mut Option<Allocation>,
        blocks: Option<u32>,
    ) -> Result<u64> {
        let (start, counters) = if blocks.is_some() { (NEWER, NEWER + 16) } else { (0, 0) };
        let bytes = match self
            .configuration
            .map_or(0, |configuration| configuration.reduction_bytes(blocks))
        {
            0 => return Ok(u64::MAX),
            bytes => ENVIRONMENT + bytes,
        };
        if let Some(Allocation { addr, .. }) = *scratch
            && scratch.as_ref().is_some_and(|scratch| scratch.len() >= bytes)
        {
            // SAFETY: the counters are the stream's own.
            return driver
                .gpu
                .check(unsafe { driver.cuMemsetD8Async(addr + counters, 0, 8, stream) })
                .map(|()| (addr + start) as u64);
        }
        let larger = Allocation::of_bytes(gpu, MemoryKind::Device, bytes.next_power_of_two())?;
        let mut record = [0; ENVIRONMENT / 8];
        [record[1], record[NEWER / 8]] = [larger.addr + ENVIRONMENT; 2];
        let (to, from, len) = (larger.addr, HostAddr::of(&record).0, size_of_val(&record));
        // SAFETY: both ends are ours. The wait also ends every use of the smaller allocation.
        unsafe {
            let copied =
                copy::flat(driver, Transfer { route: Route::ToDevice, to, from, len }, stream);
            copied.and(gpu.check(driver.cuStreamSynchronize(stream)))?;
        }
        Ok((scratch.insert(larger).addr + start) as u64)
    }
}
