//! Rounding, flushing and trapping. A kernel starts with those of the thread that launched it,
//! whichever threads it runs on, and its changes stay with it.

use std::arch::asm;

/// The bits of MXCSR that are not flags.
const CONTROLS: u32 = !0x3f;

/// A thread's floating-point controls.
#[derive(Clone, Copy)]
pub struct Controls(u32, u16);

/// Puts them back when it is dropped.
pub struct Restore(Controls);

impl Controls {
    /// The calling thread's.
    #[inline]
    pub fn current() -> Self {
        let (mut vector, mut x87) = (0, 0);
        // SAFETY: they store to these two variables.
        unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut vector, in(reg) &mut x87, options(nostack))
        };
        Self(vector, x87)
    }

    /// Keeps the calling thread's, until the result is dropped.
    #[inline]
    pub fn preserve() -> Restore {
        Restore(Self::current())
    }

    /// Gives them to the calling thread.
    #[inline]
    pub fn apply(self) {
        let now = Self::current();
        if (now.0 ^ self.0) & CONTROLS != 0 || now.1 != self.1 {
            // SAFETY: they are values that a thread has had.
            unsafe {
                asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &self.0, in(reg) &self.1, options(nostack))
            };
        }
    }
}

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        self.0.apply();
    }
}

/// Whether a kernel may change them: its image calls `<fenv.h>`, has the bytes of an `ldmxcsr`, or
/// needs a library that is not known to leave them alone. Looking at every launch would cost a
/// twentieth of an empty one.
pub(super) fn may_change<'a>(
    image: &[u8],
    mut imports: impl Iterator<Item = &'a str>,
    mut libraries: impl Iterator<Item = &'a str>,
) -> bool {
    const KNOWN: [&str; 9] = [
        "libc",
        "libm",
        "ld-linux-x86-64",
        "libgcc_s",
        "libstdc++",
        "libomp",
        "libgomp",
        "libomptarget",
        "libdavit",
    ];
    let is_load = |bytes: &[u8]| matches!(*bytes, [0x0f | 0xf8 | 0x78, 0xae, operand] if operand >> 3 & 7 == 2);
    imports.any(|name| {
        ["feset", "feenable", "fehold", "feupdate"].iter().any(|it| name.starts_with(it))
    }) || libraries.any(|name| !KNOWN.contains(&name))
        || image.windows(3).any(is_load)
}
