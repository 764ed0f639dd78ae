//! Letting the host's code make allocators when libomp is older than the compiler's `omp.h`.
//!
//! Debian's clang 22 runs on libomp 19, which fails an assertion on the newer header's number for the
//! default memory space, and on the traits that it has added. Those are hints about devices.

use std::ffi::c_void;
use std::sync::OnceLock;

use super::abi::slice;
use super::libomp::find;
use davit_tools::Object;
use davit_tools::interpose::{self, Replacement};

/// `omp_default_mem_space` in the newer header. The older has zero.
const NEW_DEFAULT_SPACE: usize = 99;
/// `omp_atk_partition`, the last that the older has.
const LAST_OLD_TRAIT: i32 = 8;

#[derive(Clone, Copy)]
#[repr(C)]
struct Trait {
    key: i32,
    _value: usize,
}

type Create = unsafe extern "C" fn(usize, i32, *const Trait) -> usize;

static ORIGINAL: OnceLock<Create> = OnceLock::new();

unsafe extern "C" fn create(space: usize, count: i32, traits: *const Trait) -> usize {
    let space = if space == NEW_DEFAULT_SPACE { 0 } else { space };
    // SAFETY: the program passes that many traits, and the function is libomp's.
    unsafe {
        let mut known = slice(traits, count).to_vec();
        known.retain(|it| it.key <= LAST_OLD_TRAIT);
        ORIGINAL.wait()(space, known.len() as i32, known.as_ptr())
    }
}

/// Steps in, if this object needs that. Its constructor is running.
pub fn prepare(object: &Object) {
    let name = c"omp_init_allocator";
    if ORIGINAL.get().is_some()
        || !object.imports_any(&[name])
        || find(c"omp_null_mem_space").is_some()
    {
        return;
    }
    let Some(original) = find(name) else { return };
    // SAFETY: that is the routine's type, and `create` does all that it does. The loader is waiting for us.
    unsafe {
        ORIGINAL.get_or_init(|| std::mem::transmute::<*mut c_void, Create>(original));
        interpose::replace(&[Replacement {
            name,
            original: original.addr(),
            new: create as *const () as usize,
        }]);
    }
}
