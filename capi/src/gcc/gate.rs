//! Exporting functions under libgomp's names, and deciding who gets the calls.
//!
//! Each name has libgomp's version, but not as its default, so that no linker binds to it. Only a
//! program that was linked with libgomp reaches it, and only if this library is loaded first.
//!
//! gcc's objects do not announce themselves. So each export looks at its return address. One in an
//! object that has been registered goes straight on. Any other goes to [`choose`].

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use davit_common::setting::parse_switch;
use davit_common::{say, variables};

use super::libgomp::{self, libgomp};
use super::{objects, or_die};

/// What `davit cc` defines in the programs that it links with gcc.
const MARK: &CStr = c"__davit_takes_gcc";

/// The first address of the first object to call, negated, and its length.
pub static USUAL_CALLER: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

#[repr(C)]
pub struct Export {
    ours: usize,
    /// libgomp's function, once it has been needed.
    theirs: AtomicUsize,
    name: *const c_char,
    version: *const c_char,
}

/// Exports each function under a name and a version of libgomp's.
macro_rules! take_from_libgomp {
    ($($version:literal { $($name:ident => $ours:expr;)* })*) => {$($(
        #[cfg(not(fuzzing))]
        std::arch::global_asm!(
            ".pushsection .data",
            ".balign 8",
            "2: .quad {ours}, 0, 3f, 4f",
            concat!("3: .asciz \"", stringify!($name), "\""),
            concat!("4: .asciz \"", $version, "\""),
            ".popsection",
            ".balign 16",
            concat!(".globl davit_gcc_", stringify!($name)),
            concat!(".type davit_gcc_", stringify!($name), ", @function"),
            concat!(".symver davit_gcc_", stringify!($name), ", ", stringify!($name), "@", $version),
            concat!("davit_gcc_", stringify!($name), ":"),
            ".cfi_startproc",
            // The length is read first, since it is written last.
            "mov r10, [rip + {usual} + 8]",
            "mov r11, [rsp]",
            "add r11, [rip + {usual}]",
            "cmp r11, r10",
            "jae 5f",
            "jmp [rip + 2b]",
            "5: lea r11, [rip + 2b]",
            "jmp {ask}",
            ".cfi_endproc",
            ours = sym $ours,
            usual = sym $crate::gcc::gate::USUAL_CALLER,
            ask = sym $crate::gcc::gate::ask,
        );
    )*)*};
}

/// Defines a function with a variable number of arguments, all of them words. `$body` takes their [`Words`].
macro_rules! variadic {
    ($($name:ident => $body:path;)*) => {$(
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
                ".cfi_adjust_cfa_offset 56",
                "mov rdi, rsp",
                "lea rsi, [rsp + 48]",
                "call {}",
                "add rsp, 56",
                ".cfi_adjust_cfa_offset -56",
                "ret",
                ".cfi_endproc",
                sym $body,
            )
        }
    )*};
}

/// The arguments of a variadic call that have not been read.
#[repr(C)]
pub struct Words {
    next: *const usize,
    /// The end of those that came in registers. The others start two words further on.
    gap: *const usize,
}

impl Words {
    /// # Safety
    /// The call has one more argument, which is a `T`.
    pub unsafe fn take<T>(&mut self) -> T {
        const { assert!(size_of::<T>() <= size_of::<usize>()) };
        let word = if self.next == self.gap { self.gap.wrapping_add(2) } else { self.next };
        self.next = word.wrapping_add(1);
        // SAFETY: the argument is in the low bytes of that word.
        unsafe { word.cast::<T>().read() }
    }
}

/// Goes on to the function that [`choose`] gives for the [`Export`] in `r11`, with the same arguments.
#[unsafe(naked)]
pub unsafe extern "C" fn ask() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
        ".cfi_adjust_cfa_offset 56",
        "mov rdi, r11",
        "mov rsi, [rsp + 56]",
        "call {}",
        "mov r11, rax",
        "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop rax",
        ".cfi_adjust_cfa_offset -56",
        "jmp r11",
        ".cfi_endproc",
        sym choose,
    )
}

extern "C" fn choose(export: &Export, caller: usize) -> usize {
    if takes_calls() {
        let object = or_die(|| objects::register_caller(caller));
        let [start, len] = &USUAL_CALLER;
        if len.load(Relaxed) == 0
            && start.compare_exchange(0, object.start.wrapping_neg(), Relaxed, Relaxed).is_ok()
        {
            len.store(object.len(), Release);
        }
        return export.ours;
    }
    if export.theirs.load(Relaxed) == 0 {
        // SAFETY: the macro has terminated both strings.
        let (name, version) =
            unsafe { (CStr::from_ptr(export.name), CStr::from_ptr(export.version)) };
        export.theirs.store(or_die(|| libgomp::find(name, version)).addr(), Relaxed);
    }
    export.theirs.load(Relaxed)
}

/// Whether the calls are Davit's, and not libgomp's.
pub fn takes_calls() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    ANSWER.get().copied().unwrap_or_else(|| {
        // Decided outside the cell, because that takes the system loader's lock.
        let answer = or_die(|| Ok(decide()));
        *ANSWER.get_or_init(|| answer)
    })
}

fn decide() -> bool {
    // SAFETY: the name is terminated.
    let is_marked = || !unsafe { libc::dlsym(libc::RTLD_DEFAULT, MARK.as_ptr()) }.is_null();
    if !variables::DAVIT_GCC.read_or_warn(parse_switch).unwrap_or_else(is_marked) {
        return false;
    }
    let libgomp = match libgomp() {
        Ok(libgomp) => libgomp,
        Err(error) => {
            if objects::any_imports(objects::REGION_CALLS) {
                say(format_args!(
                    "warning: regions run on the host, since {error}. Use that of gcc 12 or later"
                ));
            }
            return false;
        }
    };
    let keeps_gpu = variables::DAVIT_DEVICES.get().is_none()
        && objects::any_imports(&["GOMP_offload_register_ver"])
        && (libgomp.device_count)() > 0;
    if keeps_gpu {
        say("note: this program has gcc's code for a GPU, and libgomp has found one, so it runs \
             there. To run it on Davit, give `--devices cpu` or set DAVIT_DEVICES");
    }
    !keeps_gpu
}
