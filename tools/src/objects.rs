//! The executable and the shared objects that the process has loaded.

use std::ffi::{CStr, CString, c_void};

use libc::Elf64_Phdr;

/// One of them.
pub struct Object {
    /// Empty for the executable.
    pub path: CString,
    /// What has been added to the addresses in its file.
    pub bias: usize,
    /// Its program headers.
    pub segments: Vec<Elf64_Phdr>,
}

impl Object {
    /// Whether `addr` is in its code or data.
    pub fn holds(&self, addr: usize) -> bool {
        let offset = addr.wrapping_sub(self.bias) as u64;
        let mut loaded = self.segments.iter().filter(|it| it.p_type == libc::PT_LOAD);
        loaded.any(|it| offset.wrapping_sub(it.p_vaddr) < it.p_memsz)
    }
}

/// Shows `visit` each object, which cannot be unloaded meanwhile.
pub fn each(mut visit: impl FnMut(Object)) {
    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> i32 {
        // SAFETY: the loader describes an object, and `data` is the visitor below.
        unsafe {
            let segments = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let (path, bias) =
                (CStr::from_ptr((*info).dlpi_name).into(), (*info).dlpi_addr as usize);
            (*data.cast::<&mut dyn FnMut(Object)>())(Object {
                path,
                bias,
                segments: segments.into(),
            });
        }
        0
    }
    let mut visit: &mut dyn FnMut(Object) = &mut visit;
    // SAFETY: the callback takes this data.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// The object that holds `addr`.
pub fn holding(addr: usize) -> Option<Object> {
    let mut found = None;
    each(|object| found = Some(object).filter(|object| object.holds(addr)).or(found.take()));
    found
}
