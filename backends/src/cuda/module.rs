//! An image on one GPU, set up as OpenMP's device runtime expects.

use std::ffi::{CStr, CString};
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUjit_option, CUresult};
use davit_engine::backend::{self, Command, Export, LoadContext, Role, Route, Transfer};
use davit_engine::{Cause, DeviceAddr, Geometry, HostAddr, KernelId, MemoryKind, Result};
use rustc_hash::FxHashMap;

use super::driver::Handle;
use super::format::{self, Names};
use super::gpu::{Current, Gpu};
use super::kernel::Kernel;
use super::memory::Allocation;
use super::shape::Configuration;
use super::stream::CudaStream;
use crate::lock;

const POINTER: usize = size_of::<usize>();

/// `__omp_rtl_device_environment`.
#[repr(C)]
struct Environment {
    debug: u32,
    device_count: u32,
    device_number: u32,
    shared_bytes: u32,
    clock: u64,
    /// Pairs of a host address and the device address that stands for it, by the first.
    indirect_table: usize,
    indirect_count: usize,
    parallelism: u64,
}

pub(super) struct Module {
    handle: Handle,
    /// For its own copies, constructors and destructors.
    stream: CudaStream,
    names: Option<Names>,
    kernels: Mutex<FxHashMap<String, Box<Kernel>>>,
    indirect_table: Option<Allocation>,
    is_constructed: bool,
}

impl Module {
    /// # Safety
    /// Its constructors and destructors are sound to run.
    pub unsafe fn load(
        gpu: &Arc<Gpu>,
        mut image: Vec<u8>,
        load_context: LoadContext<'_>,
    ) -> Result<Arc<Self>> {
        let code = format::choose(&image, gpu.architecture).map_err(Cause::BadImage)?;
        let names = code.names();
        // Its kernels would fault at their first call.
        if code.uses_global("__llvm_rpc_client") {
            let reason = "it calls the host through __llvm_rpc_client, as LLVM's libc for GPUs does, \
                          and Davit has no server for that. Link without that libc: the driver has \
                          its own printf and malloc";
            return Err(Cause::BadImage(reason.into()).into());
        }
        let (driver, stream) = (gpu.enter()?, CudaStream::new(gpu)?);
        // PTX is a C string.
        image.push(0);
        let (mut handle, mut log) = (0, [0u8; 2048]);
        let options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [HostAddr::of(log.as_mut_ptr()).0, log.len() - 1];
        // SAFETY: the image is whole, and the log has the size that is stated.
        let reply = unsafe {
            driver.cuModuleLoadDataEx(
                &mut handle,
                image.as_ptr(),
                2,
                options.as_ptr(),
                values.as_mut_ptr(),
            )
        };
        // These are the driver's complaints about an image.
        if matches!(reply.code, 200 | 209 | 218 | 221..=223 | 300) {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let reason = format!(
                "{}. Is the driver older than the compiler? {}",
                driver.describe(reply),
                log.trim().escape_debug()
            );
            return Err(Cause::BadImage(reason.trim_end().into()).into());
        }
        gpu.check(reply)?;
        let mut module = Self {
            handle,
            stream,
            names,
            kernels: Mutex::default(),
            indirect_table: None,
            is_constructed: false,
        };
        // The driver may have needed the system's loader so far, for its compiler.
        load_context.shared.share(|| {
            // In this order, so that constructors see the environment.
            module.describe(&driver, load_context)?;
            // SAFETY: the image's constructors and destructors are sound to run.
            unsafe { module.call_all(&driver, "init")? };
            module.is_constructed = true;
            Ok(module)
        })
    }

    fn find_global(&self, driver: &Current<'_>, name: &str) -> Result<Option<(usize, usize)>> {
        let (Ok(name), mut addr, mut size) = (CString::new(name), 0, 0) else { return Ok(None) };
        // SAFETY: the module is loaded.
        let reply =
            unsafe { driver.cuModuleGetGlobal(&mut addr, &mut size, self.handle, name.as_ptr()) };
        Ok(driver.gpu.check_unless(reply, CUresult::CUDA_ERROR_NOT_FOUND)?.then_some((addr, size)))
    }

    /// The address of a global that has room for a `T`, if there is one of that name.
    fn place_for<T>(&self, driver: &Current<'_>, name: &str) -> Result<Option<usize>> {
        match self.find_global(driver, name)? {
            Some((_, size)) if size < size_of::<T>() => {
                let (name, wanted) = (name.escape_debug(), size_of::<T>());
                Err(Cause::BadImage(format!(
                    "'{name}' has {size} bytes, not the {wanted} of clang 19 to 23"
                ))
                .into())
            }
            found => Ok(found.map(|(addr, _)| addr)),
        }
    }

    /// Reads from the device, where pointers have been relocated. Any bytes are a valid `T`.
    fn read<T: Default>(&self, driver: &Current<'_>, name: &str) -> Result<Option<T>> {
        let (Some(from), mut value) = (self.place_for::<T>(driver, name)?, T::default()) else {
            return Ok(None);
        };
        let copy = Transfer {
            route: Route::ToHost,
            to: HostAddr::of(&raw mut value).0,
            from,
            len: size_of::<T>(),
        };
        // SAFETY: both ends have that size, and this file reads only integers.
        unsafe { self.stream.run(driver, Command::Copy(copy)) }.map(|()| Some(value))
    }

    fn write<T>(&self, driver: &Current<'_>, name: &str, value: &T) -> Result<()> {
        let Some(to) = self.place_for::<T>(driver, name)? else { return Ok(()) };
        let copy = Transfer {
            route: Route::ToDevice,
            to,
            from: HostAddr::of(value).0,
            len: size_of::<T>(),
        };
        // SAFETY: both ends have that size.
        unsafe { self.stream.run(driver, Command::Copy(copy)) }
    }

    fn upload<T>(&self, driver: &Current<'_>, values: &[T]) -> Result<Option<Allocation>> {
        let (from, len) = (HostAddr::of(values).0, size_of_val(values));
        if len == 0 {
            return Ok(None);
        }
        let array = Allocation::of_bytes(&self.stream.gpu, MemoryKind::Device, len)?;
        // SAFETY: both ends have that size.
        unsafe {
            self.stream.run(
                driver,
                Command::Copy(Transfer { route: Route::ToDevice, to: array.addr, from, len }),
            )?
        };
        Ok(Some(array))
    }

    /// Tells the device runtime where it is.
    fn describe(&mut self, driver: &Current<'_>, load_context: LoadContext<'_>) -> Result<()> {
        let mut pairs = Vec::new();
        for symbol in load_context.symbols {
            if let Role::Indirect(host) = symbol.role
                && let Some(device) = self.read::<usize>(driver, &symbol.name)?
            {
                // A function has one pair, and a vtable one for each slot.
                pairs.extend(
                    (0..host.len())
                        .step_by(POINTER)
                        .map(|slot| [host.begin().0 + slot, device + slot]),
                );
            }
        }
        pairs.sort_unstable();
        self.indirect_table = self.upload(driver, &pairs)?;
        let environment = Environment {
            debug: 0,
            device_count: load_context.count as u32,
            device_number: load_context.number as u32,
            shared_bytes: driver.gpu.options.shared_bytes,
            clock: 1_000_000_000,
            indirect_table: self.indirect_table.as_ref().map_or(0, |table| table.addr),
            indirect_count: pairs.len(),
            parallelism: driver.gpu.parallelism,
        };
        self.write(driver, "__omp_rtl_device_environment", &environment)
    }

    /// Runs the constructors (`init`) or destructors (`fini`). There is no section for them: each
    /// has a global whose name ends in its priority, and a kernel calls the array that we make.
    ///
    /// # Safety
    /// They are sound to run.
    unsafe fn call_all(&self, driver: &Current<'_>, which: &str) -> Result<()> {
        let Some(kernel) = self.find_kernel(driver, &format!("nvptx$device${which}"))? else {
            return Ok(());
        };
        let names = self.names.as_ref().ok_or_else(|| {
            Cause::BadImage("its constructors cannot be found in a compressed fatbin. Build it without compression".into())
        })?;
        let prefix = format!("__{which}_array_object_");
        let mut listed: Vec<_> =
            names.globals.iter().filter(|name| name.starts_with(&prefix)).collect();
        listed.sort_by_key(|name| {
            name.rsplit('_').next().and_then(|priority| priority.parse::<u32>().ok())
        });
        let functions =
            listed.iter().filter_map(|name| self.read::<usize>(driver, name).transpose());
        let functions = functions.collect::<Result<Vec<_>>>()?;
        let Some(array) = self.upload(driver, &functions)? else { return Ok(()) };
        self.write(driver, &format!("__{which}_array_start"), &array.addr)?;
        self.write(
            driver,
            &format!("__{which}_array_end"),
            &(array.addr + POINTER * functions.len()),
        )?;
        // SAFETY: the image's constructors and destructors are sound to run.
        unsafe {
            self.stream
                .run(driver, Command::Launch { kernel, geometry: Geometry::default(), args: 0..0 })
        }
    }

    fn find_kernel(&self, driver: &Current<'_>, name: &str) -> Result<Option<KernelId>> {
        let mut kernels = lock(&self.kernels);
        if !kernels.contains_key(name) {
            let (Ok(symbol), mut function) = (CString::new(name), 0) else { return Ok(None) };
            // SAFETY: the module is loaded.
            let reply =
                unsafe { driver.cuModuleGetFunction(&mut function, self.handle, symbol.as_ptr()) };
            if !driver.gpu.check_unless(reply, CUresult::CUDA_ERROR_NOT_FOUND)? {
                return Ok(None);
            }
            let configuration =
                self.read::<Configuration>(driver, &format!("{name}_kernel_environment"))?;
            // SAFETY: the module keeps it.
            kernels.insert(
                name.into(),
                Box::new(unsafe { Kernel::new(driver, function, name, configuration)? }),
            );
        }
        Ok(Some(KernelId(HostAddr::of(&*kernels[name]).0)))
    }
}

impl backend::Module for Module {
    fn kernel(&self, name: &str) -> Result<Option<KernelId>> {
        self.find_kernel(&self.stream.gpu.enter()?, name)
    }

    fn global(&self, name: &str) -> Result<Option<(DeviceAddr, usize)>> {
        Ok(self
            .find_global(&self.stream.gpu.enter()?, name)?
            .map(|(addr, size)| (DeviceAddr(addr), size)))
    }

    fn exports(&self) -> Result<Vec<Export>> {
        let names = self.names.as_ref().ok_or_else(|| {
            Cause::Unsupported("the entries of a compressed fatbin cannot be listed".into())
        })?;
        let mut exports: Vec<_> =
            names.kernels.iter().map(|name| Export { name: name.clone(), size: None }).collect();
        for name in &names.globals {
            exports.extend(
                self.global(name)?.map(|(_, size)| Export { name: name.clone(), size: Some(size) }),
            );
        }
        Ok(exports)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: `load`'s caller vouched for the destructors, and nothing else uses the module.
        self.stream.gpu.release(|driver| unsafe {
            // There is nobody to tell of a failure, and a fault is remembered.
            let _ = self.is_constructed.then(|| self.call_all(driver, "fini"));
            driver.cuModuleUnload(self.handle)
        });
    }
}
