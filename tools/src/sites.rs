//! Finding the program's line from the call stack, for calls that do not say where they are.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use davit_backends::{cpu, lock};
use davit_common::{Lines, printable};
use davit_engine::backend::PAGE;
use davit_engine::backend::stack::with_large_stack;
use davit_engine::tool::Site;

use crate::{Memo, Object};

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

/// Calls `body` with an object's tables, if its file can be read.
fn with_lines<R>(object: &Object, body: impl FnOnce(&Lines<'static>) -> R) -> Option<R> {
    static FILES: Memo<Mutex<Option<Lines<'static>>>> = Memo::new();
    let map = || object.map_file();
    let open = || {
        Lines::new(Box::leak(Box::new(cpu::contents_of_image(object.file_name()).or_else(map)?)))
    };
    lock(FILES.get(object.bias, || open().into())).as_ref().map(body)
}

/// The executable's own variable that has this address, and its symbol.
pub(crate) fn variable_at(addr: usize) -> Option<(Range<usize>, &'static str)> {
    static ALL: LazyLock<Vec<(Range<usize>, &str)>> = LazyLock::new(|| {
        // SAFETY: any thread may ask.
        let object = Object::holding(unsafe { libc::getauxval(libc::AT_ENTRY) } as usize);
        let moved = |object: Object| {
            let all = with_large_stack(|| with_lines(&object, Lines::variables))?.into_iter();
            Some(
                all.map(|(it, name)| {
                    (object.bias + it.start as usize..object.bias + it.end as usize, name)
                })
                .collect(),
            )
        };
        object.and_then(moved).unwrap_or_default()
    });
    ALL[..ALL.partition_point(|it| it.0.start <= addr)]
        .last()
        .filter(|it| it.0.contains(&addr))
        .cloned()
}

/// The symbol of the kernel that the calling thread is running. It has just been at `ip`.
pub(crate) fn kernel_at(ip: usize) -> Option<&'static str> {
    // The compilers add to a kernel's name for the functions that they make of its parts.
    let kernel_with = |ip: usize| {
        let image = Object::holding(ip).filter(|it| cpu::is_image(it.path.to_bytes()))?;
        let symbol = with_lines(&image, |lines| lines.symbol_at((ip - image.bias) as u64))?;
        let name = [".", "_omp_outlined", "_debug__"]
            .iter()
            .fold(symbol, |name, mark| name.split(mark).next().unwrap_or(name));
        Some((name, name != symbol || name.starts_with("__omp_offloading_")))
            .filter(|_| !name.is_empty())
    };
    // The stack may be damaged, so it is walked only as far as need be.
    let mut found = kernel_with(ip);
    if !found.is_some_and(|it| it.1) {
        let mut seen = BTreeSet::new();
        walk(usize::MAX, |next| {
            found = seen.insert(next).then(|| kernel_with(next - 1)).flatten().or(found);
            found.is_some_and(|it| it.1)
        });
    }
    found.map(|it| it.0)
}

/// Tells whether a fault at `ip` is a kernel's, which is the program's, or a copy's, which is Davit's.
/// It allocates nothing, since the program may have damaged its heap.
pub(crate) fn owner_of_fault(ip: usize, is_in_copy: bool) -> Option<Owner> {
    let object_at = |addr: usize| {
        // SAFETY: `dladdr` takes any address, and on success fills in a terminated path.
        unsafe {
            let mut info = std::mem::zeroed();
            let is_found = libc::dladdr(std::ptr::without_provenance(addr), &mut info) != 0;
            is_found
                .then(|| (info.dli_fbase, cpu::is_image(CStr::from_ptr(info.dli_fname).to_bytes())))
        }
    };
    let [own, library] =
        [shorten as *const (), libc::getpid as *const ()].map(|it| object_at(it.addr()));
    // The unwinder would fault on a wild address.
    if object_at(ip)?.1 {
        return Some(Owner::Program);
    }
    let (mut owner, mut innermost, mut is_reached) = (None, None, false);
    walk(DEEPEST, |next| {
        is_reached |= next - 1 == ip;
        let object = object_at(next - 1).filter(|_| is_reached);
        innermost = innermost.or(object.filter(|_| object != library));
        owner = object.is_some_and(|it| it.1).then_some(Owner::Program);
        owner.is_some()
    });
    // The code of each of these is shorter than a page.
    let is_near = |function: *const ()| function.addr().abs_diff(ip) < PAGE;
    let is_copy = is_in_copy
        || innermost == own
            && [libc::memmove as _, libc::memcmp as _, libc::memset as _].into_iter().any(is_near);
    owner.or(is_copy.then_some(Owner::Davit))
}

/// The path of a source file, from the current directory if it lies below that.
pub fn shorten(file: &str) -> String {
    let short = Path::new(file).strip_prefix(std::env::current_dir().unwrap_or_default());
    short.map_or(file.into(), |short| short.display().to_string())
}

fn examine(addr: usize) -> Code {
    let code = addr + 1;
    let elsewhere = |owner| Code { site: Site { code, ..Site::default() }, owner };
    let Some(object) = Object::holding(addr) else { return elsewhere(Owner::System) };
    let path = object.file_name().canonicalize().unwrap_or_default();
    let name = printable(&path.file_name().unwrap_or_default().to_string_lossy());
    if object.holds(examine as *const () as usize) {
        return elsewhere(Owner::Davit);
    }
    let runtimes = [
        "ld-linux",
        "libc.",
        "libm.",
        "libomp.",
        "libgomp.",
        "libgfortran.",
        "libstdc++.",
        "libc++",
        "libgcc_s.",
    ];
    if runtimes.iter().any(|start| name.starts_with(start)) {
        return elsewhere(Owner::System);
    }
    let line = with_lines(&object, |it| it.at((addr - object.bias) as u64)).unwrap_or_default();
    let owner = if line.is_wrapper { Owner::Plumbing } else { Owner::Program };
    let file = match line.number {
        0 if cpu::is_image(object.path.to_bytes()) => String::new(),
        0 => format!("{name}+{:#x}", addr - object.bias),
        _ => shorten(&line.file),
    };
    Code { site: Site { file, line: line.number, function: line.function, code }, owner }
}

/// Describes the instruction that holds the byte at `addr`.
pub(crate) fn code_at(addr: usize) -> &'static Code {
    static KNOWN: Memo<Code> = Memo::new();
    KNOWN.get(addr, || with_large_stack(|| examine(addr)))
}

/// Shows `visit` the calling thread's return addresses, the innermost first, until it is content. That
/// of an interrupted frame is one more than its instruction's, so that the byte before is always in that.
fn walk(most: usize, mut visit: impl FnMut(usize) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(usize) -> bool;
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            step: unsafe extern "C" fn(*mut c_void, *mut c_void) -> i32,
            data: *mut c_void,
        ) -> i32;
        fn _Unwind_GetIPInfo(frame: *mut c_void, is_interrupted: &mut i32) -> usize;
    }
    unsafe extern "C" fn step(frame: *mut c_void, data: *mut c_void) -> i32 {
        let mut is_interrupted = 0;
        // SAFETY: the unwinder describes a frame, and `data` is the visitor below.
        unsafe {
            let ip = _Unwind_GetIPInfo(frame, &mut is_interrupted);
            (*data.cast::<Visit<'_>>())(ip + is_interrupted as usize).into()
        }
    }
    let mut depths = 0..most;
    let mut stops: Visit<'_> = &mut |ip| ip == 0 || depths.next().is_none() || visit(ip);
    // SAFETY: the callback takes this data.
    unsafe { _Unwind_Backtrace(step, (&raw mut stops).cast()) };
}

/// The program's line that the calling thread is at, if it is known. It has just been at `ip`.
pub(crate) fn line_at(ip: usize) -> Option<&'static Site> {
    let code = code_at(ip);
    Some(if code.owner == Owner::Program { &code.site } else { caller() })
        .filter(|site| site.line > 0)
}

/// The innermost line of the program's own on the calling thread's stack.
pub fn caller() -> &'static Site {
    let mut best = None;
    walk(DEEPEST, |ip| {
        let Code { site, owner } = code_at(ip - 1);
        if *owner == Owner::Program || (*owner == Owner::Plumbing && best.is_none()) {
            best = Some(site);
        }
        *owner == Owner::Program
    });
    best.unwrap_or(Site::unknown())
}
