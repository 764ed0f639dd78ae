//! OMPT, the interface of OpenMP's tools. libomp starts a tool and keeps its callbacks; the
//! device's events come from here.

mod abi;
mod callbacks;
mod tracing;

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Once, OnceLock};

use davit_common::variables;
use davit_tools::Object;

use self::abi::{Lookup, Ompt, Start};
use super::libomp;
use crate::boundary::or_report;
use crate::process::runtime;

static TOOL: OnceLock<Arc<callbacks::OmptTool>> = OnceLock::new();

/// Whether a tool is told of devices.
pub fn is_active() -> bool {
    TOOL.get().is_some()
}

/// Ends the devices, as far as a tool can tell. libomp is about to end the tool.
pub fn finalize() {
    if let Some(tool) = TOOL.get() {
        tool.finalize();
    }
}

/// Whether libomp could find a tool. Asking libomp itself would start it before `main`.
fn may_have_tool(libomp: usize) -> bool {
    let mut others = Vec::new();
    Object::each(|object| others.extend((!object.holds(libomp)).then_some(object)));
    let is_tool = |object: &Object| {
        let path = Some(&*object.path).filter(|path| !path.is_empty());
        // SAFETY: the strings are terminated, and `RTLD_NOLOAD` runs no code.
        unsafe {
            let handle = libc::dlopen(
                path.map_or(null_mut(), CStr::as_ptr),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            );
            let start = (!handle.is_null())
                .then(|| (libc::dlsym(handle, c"ompt_start_tool".as_ptr()), libc::dlclose(handle)));
            start.is_some_and(|(start, _)| object.holds(start.addr()))
        }
    };
    variables::OMP_TOOL_LIBRARIES.raw().is_some() || others.iter().any(is_tool)
}

/// Has libomp start its tool, if it has one, and tell us. The caller holds no lock, since libomp
/// asks how many devices there are.
pub fn connect() {
    unsafe extern "C" fn initialize(lookup: Lookup, _: i32, _: *mut c_void) -> i32 {
        or_report("OMPT", 0, || {
            // SAFETY: it is libomp's function.
            let Some(ompt) = (unsafe { Ompt::find(lookup) }) else { return Ok(0) };
            let tool = TOOL.get_or_init(|| Arc::new(callbacks::OmptTool::new(ompt)));
            davit_tools::add_to_all_devices(runtime()?, Arc::clone(tool) as _).map(|()| 1)
        })
    }
    unsafe extern "C" fn finalize(_: *mut c_void) {
        // libomp has finalized the tool already.
        if let Some(tool) = TOOL.get() {
            _ = tool.stop();
        }
    }
    static CONNECTED: Once = Once::new();
    let Some(connect) = libomp::find(c"ompt_libomp_connect").filter(|_| !CONNECTED.is_completed())
    else {
        return;
    };
    let mut is_first = false;
    CONNECTED.call_once(|| is_first = true);
    if is_first && may_have_tool(connect.addr()) {
        static mut START: Start = Start { initialize, finalize, data: 0 };
        // SAFETY: this is its signature. Only libomp uses the record, which lasts for good.
        unsafe {
            std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut Start)>(connect)(
                &raw mut START,
            )
        };
    }
}
