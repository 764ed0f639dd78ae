//! `libdavit.so`: the C interfaces, which translate to and from the engine. They also keep the
//! state that is particular to one of them, such as OpenMP's target tasks and CUDA's legacy stream.
//!
//! Every export has one shape: a panic boundary, pointers converted, an engine call, and the
//! result converted. Each keeps its C spelling, so that it is one search away.

/// Defines C functions under libomptarget's symbol version.
macro_rules! versioned {
    ($($(#[$doc:meta])* fn $name:ident($($arg:tt: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $name($($arg: $type),*) $(-> $result)? $body
        #[cfg(not(fuzzing))]
        std::arch::global_asm!(concat!(".symver ", stringify!($name), ",", stringify!($name), "@@@VERS1.0"));
    )*};
}

mod boundary;
mod convert;
mod cuda;
mod diagnostics;
mod driver_shutdown;
// A fuzzer is an executable, and has none of the versioned symbols that lead to this.
#[cfg_attr(fuzzing, allow(dead_code))]
mod gcc;
mod instrumented;
mod intel;
mod labels;
mod last_error;
mod load;
pub mod native;
mod objects;
mod openmp;
mod process;
mod thread_sanitizer;
