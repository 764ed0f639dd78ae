//! The CUDA and HIP runtime API. `docs/kernels.md` describes the behaviour.
//!
//! The library exports none of NVIDIA's or AMD's names, so a program's calls to their runtimes
//! still reach them. The API is inline functions in `include/davit`, over the `__davit_` calls that
//! `include/davit/detail/abi.h` declares.

/// Defines calls that return CUDA's error numbers. Each body returns an [`error::Outcome`].
macro_rules! calls {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> i32 {
            $crate::cuda::error::status(|| $body)
        }
    )*};
}

mod attributes;
mod copies;
mod devices;
mod error;
mod events;
pub mod handles;
mod launch;
mod legacy;
mod managed;
mod memory;
mod registration;
mod state;
mod streams;
mod thread;
mod via_llvm;
