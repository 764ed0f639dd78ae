//! The executable or shared object that an address lies in.

use std::ffi::{CStr, c_void};

use davit_common::printable;

/// The path of the loaded object that holds `addr`, for a message.
pub fn object_at(addr: *const c_void) -> Option<String> {
    // SAFETY: `dladdr` takes any address, and on success fills in a terminated path.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(addr, &mut info) != 0)
            .then(|| printable(&CStr::from_ptr(info.dli_fname).to_string_lossy()))
    }
}

/// Whether we were called by `exit`, rather than by `dlclose`.
///
/// Objects unregister through `atexit`, which serves both. At exit their destructors, and other
/// threads, may go on offloading, so nothing may be unloaded. Only the call stack tells: a handler
/// of ours would run after the object's, which is registered later, and `exit` finalises a shared
/// object that was loaded at the start just as `dlclose` does.
pub fn is_exiting() -> bool {
    let mut frames = [std::ptr::null_mut(); 24];
    // SAFETY: the buffer has that many elements.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let verdict = frames[..depth as usize].iter().find_map(|frame| {
        // SAFETY: `dladdr` takes any address; a return address may be just past its function.
        // On success the name is null or terminated.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            let is_named = libc::dladdr(frame.wrapping_byte_sub(1), &mut info) != 0
                && !info.dli_sname.is_null();
            match is_named.then(|| CStr::from_ptr(info.dli_sname).to_bytes())? {
                b"exit" => Some(true),
                b"dlclose" => Some(false),
                _ => None,
            }
        }
    });
    verdict == Some(true)
}
