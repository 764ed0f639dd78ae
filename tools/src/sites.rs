//! Finding the program's line from the call stack, for calls that do not say where they are.

use std::ffi::{OsStr, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use davit_backends::lock;
use davit_common::{Line, Lines, printable};
use davit_engine::tool::Site;

use crate::Memo;
use crate::objects::{self, Object};

/// The frames that are looked at before giving up.
const DEEPEST: usize = 64;

/// Whose code an instruction is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Davit,
    /// The C, C++ or OpenMP runtime's.
    System,
    /// The program's, but from a header or the compiler.
    Plumbing,
    Program,
}

pub(crate) struct Code {
    pub site: Site,
    pub owner: Owner,
}

fn path_of(object: &Object) -> &Path {
    let path = object.path.to_bytes();
    Path::new(if path.is_empty() {
        "/proc/thread-self/exe".as_ref()
    } else {
        OsStr::from_bytes(path)
    })
}

fn line_in(object: &Object, offset: usize) -> Line {
    static FILES: Memo<Mutex<Option<Lines<'static>>>> = Memo::new();
    let open = || {
        // SAFETY: the loader has mapped the file too, so it must not change in any case.
        let bytes = unsafe { memmap2::Mmap::map(&File::open(path_of(object)).ok()?) }.ok()?;
        Lines::new(Box::leak(Box::new(bytes)))
    };
    let lines = lock(FILES.get(object.bias, || open().into()));
    lines.as_ref().map(|lines| lines.at(offset as u64)).unwrap_or_default()
}

/// The path of a source file, from the current directory if it lies below that.
pub fn shorten(file: &str) -> String {
    let short = Path::new(file).strip_prefix(std::env::current_dir().unwrap_or_default());
    short.map_or(file.into(), |short| short.display().to_string())
}

fn examine(addr: usize) -> Code {
    let code = addr + 1;
    let elsewhere = |owner| Code { site: Site { code, ..Site::default() }, owner };
    let Some(object) = objects::holding(addr) else { return elsewhere(Owner::System) };
    let path = path_of(&object).canonicalize().unwrap_or_default();
    let name = printable(&path.file_name().unwrap_or_default().to_string_lossy());
    if object.holds(examine as *const () as usize) {
        return elsewhere(Owner::Davit);
    }
    let runtimes = ["ld-linux", "libc.", "libm.", "libomp.", "libstdc++.", "libc++", "libgcc_s."];
    if runtimes.iter().any(|start| name.starts_with(start)) {
        return elsewhere(Owner::System);
    }
    let line = line_in(&object, addr - object.bias);
    let owner = if line.is_wrapper { Owner::Plumbing } else { Owner::Program };
    let file = match line.number {
        0 if davit_backends::cpu::is_image(object.path.to_bytes()) => String::new(),
        0 => format!("{name}+{:#x}", addr - object.bias),
        _ => shorten(&line.file),
    };
    Code { site: Site { file, line: line.number, function: line.function, code }, owner }
}

/// Describes the instruction that holds the byte at `addr`.
pub(crate) fn code_at(addr: usize) -> &'static Code {
    static KNOWN: Memo<Code> = Memo::new();
    KNOWN.get(addr, || davit_engine::backend::stack::with_large_stack(|| examine(addr)))
}

/// Shows `visit` the calling thread's return addresses, the innermost first, until it is content.
fn walk(mut visit: impl FnMut(usize) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(usize) -> bool;
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            step: unsafe extern "C" fn(*mut c_void, *mut c_void) -> i32,
            data: *mut c_void,
        ) -> i32;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    unsafe extern "C" fn step(frame: *mut c_void, data: *mut c_void) -> i32 {
        // SAFETY: the unwinder describes a frame, and `data` is the visitor below.
        unsafe { (*data.cast::<Visit<'_>>())(_Unwind_GetIP(frame)).into() }
    }
    let mut depths = 0..DEEPEST;
    let mut stops: Visit<'_> = &mut |ip| ip == 0 || depths.next().is_none() || visit(ip);
    // SAFETY: the callback takes this data.
    unsafe { _Unwind_Backtrace(step, (&raw mut stops).cast()) };
}

/// The innermost line of the program's own on the calling thread's stack.
pub fn caller() -> &'static Site {
    let mut best = None;
    walk(|ip| {
        let Code { site, owner } = code_at(ip - 1);
        if *owner == Owner::Program || (*owner == Owner::Plumbing && best.is_none()) {
            best = Some(site);
        }
        *owner == Owner::Program
    });
    best.unwrap_or(Site::unknown())
}
