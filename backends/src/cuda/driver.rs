//! NVIDIA's driver library, loaded when a GPU is first wanted.
//!
//! cudarc describes its structures. The calls go through a table of our own, with
//! plain integers: cudarc's would panic on a symbol that an older driver lacks, and its enum of
//! results has no room for a newer driver's codes.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUpointer_attribute, CUresult};
use davit_common::variables;
use davit_engine::backend::fork::ForkDetector;

/// A context, module, function, stream or event.
pub(super) type Handle = usize;

/// What the driver answered to a call.
#[derive(Clone, Copy)]
#[must_use]
pub(super) struct Reply {
    pub call: &'static str,
    pub code: u32,
}

impl Reply {
    pub fn is(self, result: CUresult) -> bool {
        self.code == result as u32
    }

    pub fn is_ok(self) -> bool {
        self.code == 0
    }
}

macro_rules! calls {
    ($($name:ident $($version:ident)?($($arg:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case, reason = "the driver's spelling")]
        struct Table {
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        impl Table {
            /// # Safety
            /// The library is the driver.
            unsafe fn of(library: &'static libloading::Library) -> Self {
                // SAFETY: the library is NVIDIA's driver; these are the signatures in `cuda.h`.
                unsafe { Self { $($name: library.get(concat!(stringify!($name) $(, "_", stringify!($version))?)).ok().map(|call| *call),)* } }
            }
        }

        /// Each is as unsafe as `cuda.h` says. One that the driver lacks is "not supported".
        #[allow(non_snake_case, clippy::too_many_arguments, reason = "the driver's signatures")]
        impl Driver {$(
            pub(super) unsafe fn $name(&self, $($arg: $type),*) -> Reply {
                // SAFETY: the function has this signature, and whoever calls the wrapper meets the
                // driver's conditions.
                let code = self.table.$name.map(|call| unsafe { call($($arg),*) });
                Reply { call: stringify!($name), code: code.unwrap_or(CUresult::CUDA_ERROR_NOT_SUPPORTED as u32) }
            }
        )*}
    };
}

calls! {
    cuInit(flags: u32);
    cuGetErrorString(code: u32, text: &mut *const c_char);
    cuDeviceGetCount(count: &mut i32);
    cuDeviceGet(device: &mut i32, ordinal: i32);
    cuDeviceGetName(name: *mut u8, room: i32, device: i32);
    cuDeviceGetUuid v2(uuid: &mut [u8; 16], device: i32);
    cuDeviceTotalMem v2(bytes: &mut usize, device: i32);
    cuDeviceGetAttribute(value: &mut i32, attribute: u32, device: i32);
    cuDeviceCanAccessPeer(can: &mut i32, device: i32, peer: i32);
    cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32);
    cuDevicePrimaryCtxRelease v2(device: i32);
    cuDevicePrimaryCtxSetFlags v2(device: i32, flags: u32);
    cuDevicePrimaryCtxGetState(device: i32, flags: &mut u32, is_active: &mut i32);
    cuCtxSynchronize();
    cuCtxGetCurrent(context: &mut Handle);
    cuCtxSetCurrent(context: Handle);
    cuCtxSetLimit(limit: sys::CUlimit, value: usize);
    cuCtxEnablePeerAccess(peer: Handle, flags: u32);
    cuMemGetInfo v2(free: &mut usize, total: &mut usize);
    cuMemAlloc v2(addr: &mut usize, size: usize);
    cuMemAllocManaged(addr: &mut usize, size: usize, flags: u32);
    cuMemFree v2(addr: usize);
    cuMemHostAlloc(addr: &mut usize, size: usize, flags: u32);
    cuMemFreeHost(addr: usize);
    cuMemHostRegister v2(addr: usize, size: usize, flags: u32);
    cuMemHostUnregister(addr: usize);
    cuMemHostGetDevicePointer v2(device: &mut usize, host: usize, flags: u32);
    cuMemPrefetchAsync(addr: usize, len: usize, device: i32, stream: Handle);
    cuPointerGetAttribute(value: &mut usize, attribute: CUpointer_attribute, addr: usize);
    cuMemcpyHtoDAsync v2(to: usize, from: usize, len: usize, stream: Handle);
    cuMemcpyDtoHAsync v2(to: usize, from: usize, len: usize, stream: Handle);
    cuMemcpyAsync(to: usize, from: usize, len: usize, stream: Handle);
    cuMemcpy2DAsync v2(copy: &CUDA_MEMCPY2D, stream: Handle);
    cuMemcpy3DAsync v2(copy: &CUDA_MEMCPY3D, stream: Handle);
    cuMemsetD8Async(to: usize, byte: u8, len: usize, stream: Handle);
    cuMemsetD2D8Async(to: usize, pitch: usize, byte: u8, len: usize, rows: usize, stream: Handle);
    cuModuleLoadDataEx(module: &mut Handle, image: *const u8, count: u32, options: *const sys::CUjit_option, values: *mut usize);
    cuModuleUnload(module: Handle);
    cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char);
    cuModuleGetGlobal v2(addr: &mut usize, size: &mut usize, module: Handle, name: *const c_char);
    cuFuncGetAttribute(value: &mut i32, attribute: sys::CUfunction_attribute, function: Handle);
    cuFuncSetAttribute(function: Handle, attribute: sys::CUfunction_attribute, value: i32);
    cuFuncGetParamInfo(function: Handle, index: usize, offset: &mut usize, size: &mut usize);
    cuLaunchKernel(function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle, parameters: *const *const c_void, extra: *const usize);
    cuStreamCreate(stream: &mut Handle, flags: sys::CUstream_flags);
    cuStreamDestroy v2(stream: Handle);
    cuStreamGetCtx(stream: Handle, context: &mut Handle);
    cuStreamGetFlags(stream: Handle, flags: &mut u32);
    cuStreamAddCallback(stream: Handle, callback: unsafe extern "C" fn(Handle, u32, *mut c_void), data: *mut c_void, flags: u32);
    cuStreamQuery(stream: Handle);
    cuStreamSynchronize(stream: Handle);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    cuEventCreate(event: &mut Handle, flags: u32);
    cuEventDestroy v2(event: Handle);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventQuery(event: Handle);
    cuEventSynchronize(event: Handle);
    cuEventElapsedTime(milliseconds: &mut f32, start: Handle, end: Handle);
}

/// The driver, initialized. It is never unloaded.
pub(super) struct Driver {
    table: Table,
}

static FORK_DETECTOR: ForkDetector = ForkDetector::new();

pub(super) const FORKED: &str = "a process that was forked after CUDA had started cannot use a GPU. \
    Fork before the first use, or start the child with exec";

/// Whether this process is the child of one that had initialized the driver.
#[inline]
pub(super) fn is_forked() -> bool {
    FORK_DETECTOR.has_forked()
}

/// Loads the driver's library for good, and calls nothing in it. A toolkit's stub has only the name
/// `libcuda.so`, so that is not tried.
fn library() -> Result<&'static libloading::Library, String> {
    static LIBRARY: OnceLock<libloading::Library> = OnceLock::new();
    // SAFETY: a library of the driver's name is taken to be the driver.
    let error = match unsafe { libloading::Library::new("libcuda.so.1") } {
        Ok(library) => return Ok(LIBRARY.get_or_init(|| library)),
        Err(error) => error,
    };
    let reason = std::error::Error::source(&error).map(ToString::to_string);
    Err(match reason.filter(|reason| !reason.starts_with("libcuda.so.1: cannot open")) {
        Some(reason) => format!("NVIDIA's driver does not load: {reason}. Install it again"),
        None => "NVIDIA's driver (libcuda.so.1) was not found. Install it, or put its folder on \
                 LD_LIBRARY_PATH"
            .into(),
    })
}

/// Loads the driver's library without starting the driver, and returns an address in it.
pub fn load_library() -> Option<usize> {
    // SAFETY: only the symbol's address is used.
    unsafe { library().ok()?.get::<*const c_void>("cuInit") }.ok().map(|start| start.addr())
}

impl Driver {
    /// The driver, or why there is none and what to do about that.
    pub fn get() -> Result<&'static Self, String> {
        static DRIVER: OnceLock<Driver> = OnceLock::new();
        if is_forked() {
            return Err(FORKED.into());
        }
        // Loaded outside the cell, because that takes the system loader's lock.
        DRIVER.get().map_or_else(|| Self::load().map(|new| DRIVER.get_or_init(|| new)), Ok)
    }

    #[cold]
    fn load() -> Result<Self, String> {
        // SAFETY: `library` has loaded the driver.
        let table = unsafe { Table::of(library()?) };
        let driver = Self { table };
        FORK_DETECTOR.claim();
        // SAFETY: it may be called at any time.
        let reply = unsafe { driver.cuInit(0) };
        match reply {
            _ if reply.is_ok() => Ok(driver),
            _ if reply.is(CUresult::CUDA_ERROR_NO_DEVICE) => Err(no_gpu()),
            _ if reply.is(CUresult::CUDA_ERROR_STUB_LIBRARY) => Err(
                "the libcuda.so.1 that was found is the toolkit's stub. Take its `stubs` folder off \
                 LD_LIBRARY_PATH"
                    .into(),
            ),
            _ => Err(format!("{}. Check the driver with nvidia-smi", driver.describe(reply))),
        }
    }

    /// Such as `cuMemAlloc: out of memory (CUDA error 2)`.
    #[cold]
    pub fn describe(&self, Reply { call, code }: Reply) -> String {
        let mut text = std::ptr::null();
        // SAFETY: it takes any code, and on success gives a static string.
        let text =
            unsafe { self.cuGetErrorString(code, &mut text).is_ok().then(|| CStr::from_ptr(text)) };
        format!("{call}: {} (CUDA error {code})", text.unwrap_or(c"failed").to_string_lossy())
    }

    /// The result of a call that needs no context.
    pub fn expect(&self, reply: Reply) -> Result<(), String> {
        if reply.is_ok() { Ok(()) } else { Err(self.describe(reply)) }
    }

    /// An integer attribute of the memory at `addr`, if that is memory which the driver knows.
    pub fn pointer_attribute(&self, which: CUpointer_attribute, addr: usize) -> Option<usize> {
        let mut value = 0;
        // SAFETY: the call takes any address and needs no context. No such value exceeds a word.
        unsafe { self.cuPointerGetAttribute(&mut value, which, addr) }.is_ok().then_some(value)
    }

    /// The bytes from `addr` to the end of the allocation or registered range that it lies in.
    pub fn room_at(&self, addr: usize) -> Option<usize> {
        let ask = |which| self.pointer_attribute(which, addr);
        let start = ask(CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?;
        (start + ask(CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE)?).checked_sub(addr)
    }

    /// How many GPUs the process may see: at least one.
    pub fn count(&self) -> Result<usize, String> {
        let mut count = 0;
        // SAFETY: the driver is initialized.
        self.expect(unsafe { self.cuDeviceGetCount(&mut count) })?;
        if count > 0 { Ok(count as usize) } else { Err(no_gpu()) }
    }
}

fn no_gpu() -> String {
    match variables::CUDA_VISIBLE_DEVICES.raw() {
        Some(list) => format!(
            "NVIDIA's driver finds no GPU in CUDA_VISIBLE_DEVICES={list:?}. Check that list"
        ),
        None => "NVIDIA's driver finds no GPU. Check with nvidia-smi".into(),
    }
}
