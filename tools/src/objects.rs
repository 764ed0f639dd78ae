//! The executable and the shared objects that the process has loaded.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use libc::Elf64_Phdr;
use memmap2::Mmap;

/// One of them.
pub struct Object {
    /// Empty for the executable.
    pub path: CString,
    /// What has been added to the addresses in its file.
    pub bias: usize,
    headers: Vec<Elf64_Phdr>,
}

impl Object {
    /// Shows `visit` each, which cannot be unloaded meanwhile.
    pub fn each(mut visit: impl FnMut(Self)) {
        unsafe extern "C" fn step(
            info: *mut libc::dl_phdr_info,
            _: usize,
            data: *mut c_void,
        ) -> i32 {
            // SAFETY: the loader describes an object, and `data` is the visitor below.
            unsafe {
                let headers =
                    std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into()).into();
                let (path, bias) =
                    (CStr::from_ptr((*info).dlpi_name).into(), (*info).dlpi_addr as usize);
                (*data.cast::<&mut dyn FnMut(Object)>())(Object { path, bias, headers });
            }
            0
        }
        let mut visit: &mut dyn FnMut(Self) = &mut visit;
        // SAFETY: the callback takes this data.
        unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
    }

    /// The one with that address, which has to stay loaded while the result is used.
    pub fn holding(addr: usize) -> Option<Self> {
        let mut found = None;
        Self::each(|object| {
            found = Some(object).filter(|object| object.holds(addr)).or(found.take())
        });
        found
    }

    pub(crate) fn file_name(&self) -> &Path {
        const OWN: &str = "/proc/self/exe";
        let path = self.path.to_bytes();
        Path::new(if path.is_empty() {
            // Valgrind answers only for the first, which goes when the main thread ends.
            OsStr::new(if Path::new(OWN).exists() { OWN } else { "/proc/thread-self/exe" })
        } else {
            OsStr::from_bytes(path)
        })
    }

    /// The bytes of its file, if that can be read.
    pub fn map_file(&self) -> Option<Arc<Mmap>> {
        // SAFETY: the loader has mapped the file too, so it must not change in any case.
        unsafe { Mmap::map(&File::open(self.file_name()).ok()?) }.ok().map(Arc::new)
    }

    /// The addresses and flags of its segments of one kind.
    pub(crate) fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |it| it.p_type == kind).map(|it| {
            let begin = self.bias + it.p_vaddr as usize;
            (begin..begin + it.p_memsz as usize, it.p_flags)
        })
    }

    /// From its first byte to its last.
    pub fn addresses(&self) -> Range<usize> {
        let loaded = self.segments(libc::PT_LOAD).map(|(range, _)| range);
        loaded.reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    /// Its first addresses, as far as they cannot be written.
    pub fn read_only(&self) -> Range<usize> {
        let Range { start, end } = self.addresses();
        let data = self
            .segments(libc::PT_LOAD)
            .find(|it| it.1 & libc::PF_W != 0)
            .map_or(end, |it| it.0.start);
        let protected = self.segments(libc::PT_GNU_RELRO).find(|it| it.0.start == data);
        start..protected.map_or(data, |it| it.0.end)
    }

    /// Whether `addr` is in its code or data.
    pub fn holds(&self, addr: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|(range, _)| range.contains(&addr))
    }
}
