//! Keeping NVIDIA's driver alive while the program's destructors run.
//!
//! The driver shuts down in exit handlers that it registers when it is started. Davit starts it at the
//! first offload call, so that the program can first fork, or set `CUDA_VISIBLE_DEVICES`. Those handlers
//! would then run before the destructors of static objects, which may have data to copy back. So they
//! are collected, and run as if the driver had started when the program's first GPU image registered.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::lock;
use davit_engine::HostAddr;
use davit_tools::{Object, interpose::Replacement};

type Handler = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, data: *mut c_void, object: *mut c_void) -> i32;
    fn __cxa_finalize(object: *mut c_void);
}

static HANDLERS: Mutex<Vec<(Handler, HostAddr)>> = Mutex::new(Vec::new());

extern "C" fn collect(handler: Handler, data: *mut c_void, _object: *mut c_void) -> i32 {
    lock(&HANDLERS).push((handler, HostAddr::of(data)));
    0
}

extern "C" fn run_handlers() {
    let latest = || lock(&HANDLERS).pop();
    while let Some((handler, data)) = latest() {
        // SAFETY: the driver has asked for this call, and its library is never unloaded.
        unsafe { handler(data.as_ptr()) };
    }
}

/// The driver's own destructor may come first, if the image is in a shared object.
unsafe extern "C" fn finalize(object: *mut c_void) {
    run_handlers();
    // SAFETY: this passes on the driver's call.
    unsafe { __cxa_finalize(object) };
}

/// Call it when an image for an NVIDIA GPU registers. It takes the system loader's lock.
pub fn postpone() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if HAS_BEGUN.swap(true, Relaxed) {
        return;
    }
    let Some(driver) = davit_backends::cuda::load_library().and_then(Object::holding) else {
        return;
    };
    let replace = |name, original: *const (), new: *const ()| Replacement {
        name,
        original: original.addr(),
        new: new.addr(),
    };
    // SAFETY: each replacement has its original's signature, and the handlers still run once, in
    // their order. This library is never unloaded.
    unsafe {
        if libc::atexit(run_handlers) == 0 {
            driver.rebind(&[
                replace(c"__cxa_finalize", __cxa_finalize as _, finalize as _),
                replace(c"__cxa_atexit", __cxa_atexit as _, collect as _),
            ]);
        }
    }
}
