//! Telling whether the process runs under one of the usual tools that check programs.

use std::ffi::{CStr, c_void};
use std::os::unix::ffi::OsStrExt;

/// Such a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sanitizer {
    /// Valgrind's Memcheck.
    Memcheck,
    /// AddressSanitizer.
    Address,
    /// ThreadSanitizer.
    Thread,
    /// Another of LLVM's or GCC's, which only has to find the images' symbols.
    Other,
}

impl Sanitizer {
    /// The one that this process has, if any. It takes the system loader's lock.
    pub fn of_process() -> Option<Self> {
        // Valgrind brings each tool's part of the program in this way.
        let preloaded = crate::variables::LD_PRELOAD.raw().unwrap_or_default();
        let mut names = preloaded.as_bytes().split(|byte| b"/: ".contains(byte));
        if names.any(|name| name.starts_with(b"vgpreload_memcheck")) {
            return Some(Self::Memcheck);
        }
        Self::function(c"__sanitizer_symbolize_pc")?;
        let kinds = [(c"__asan_init", Self::Address), (c"__tsan_init", Self::Thread)];
        let kind = kinds.into_iter().find(|(name, _)| Self::function(name).is_some());
        Some(kind.map_or(Self::Other, |(_, kind)| kind))
    }

    /// Whether it follows `malloc` and `free`, so that a pool would hide mistakes or invent them.
    pub fn watches_allocations(self) -> bool {
        self != Self::Other
    }

    /// The address of a function of a sanitizer's runtime, if the process has it.
    pub fn function(name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the name is terminated.
        Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|it| !it.is_null())
    }
}
