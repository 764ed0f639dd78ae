//! Numbers for the sites of instrumented code, short enough for a cell.

use std::ffi::{CStr, c_char};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::lock;
use davit_common::instrumentation::Site;
use davit_common::{demangle, printable};
use davit_engine::tool;

/// The one that all share once the others are taken.
const LAST: u16 = u16::MAX;

/// What is kept of a site, whose image may be unloaded.
#[derive(Clone, Copy)]
pub struct Known {
    pub line: &'static tool::Site,
    /// Of the variable. Empty if it is not known.
    pub name: &'static str,
}

/// By number, less one.
static ALL: Mutex<Vec<Known>> = Mutex::new(Vec::new());

/// # Safety
/// The site is one of instrumented code.
#[inline(always)]
pub unsafe fn number(site: &Site, kernel: &str) -> u16 {
    match site.number.load(Relaxed) {
        // SAFETY: as the caller says.
        0 => unsafe { add(site, kernel) },
        number => number as u16,
    }
}

/// # Safety
/// As for [`number`].
#[cold]
unsafe fn add(site: &Site, kernel: &str) -> u16 {
    let mut all = lock(&ALL);
    if site.number.load(Relaxed) == 0 {
        // SAFETY: a site's strings are terminated.
        let text = |it: *const c_char| unsafe { CStr::from_ptr(it) }.to_string_lossy();
        if all.len() + 1 < LAST.into() {
            let (file, name) =
                (crate::sites::shorten(&printable(&text(site.file))), text(site.name));
            // The optimiser adds to a variable's name after a dot, and C++ has its function before it.
            let name = demangle(
                name.split('.').next().filter(|it| !it.starts_with("__davit")).unwrap_or_default(),
            );
            let line = Box::leak(Box::new(tool::Site {
                file,
                line: site.line,
                function: kernel.into(),
                code: 0,
            }));
            all.push(Known { line, name: name.leak().rsplit("::").next().unwrap_or_default() });
            site.number.store(all.len() as u32, Relaxed);
        } else {
            site.number.store(LAST.into(), Relaxed);
        }
    }
    site.number.load(Relaxed) as u16
}

pub fn known(number: u16) -> Known {
    let found = lock(&ALL).get(usize::from(number).wrapping_sub(1)).copied();
    found.unwrap_or(Known { line: tool::Site::unknown(), name: "" })
}
