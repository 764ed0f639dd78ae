//! libomptarget's ABI, as clang and libomp use it. `docs/openmp.md` describes the behaviour.

mod abi;
mod constructs;
mod default_device;
mod device_addresses;
mod devices;
mod flang;
mod host_allocators;
mod interop;
mod legacy;
mod libomp;
mod mappers;
mod members;
mod memory;
mod names;
mod ompt;
mod properties;
mod registration;
mod rows;
mod sections;
mod tasks;

pub use default_device::{create_key, default_device};
pub use names::{describe_label, spell_label};

use davit_engine::{Result, threads};

use crate::process::{die, guarded_lightly, or_report};

/// The boundary of a call that cannot report failure, and that the program cannot go on without.
///
/// # Safety
/// `location` is null or valid.
#[inline(always)]
unsafe fn or_die<T>(location: *const abi::Ident, body: impl FnOnce() -> Result<T>) -> T {
    // SAFETY: the caller's contract.
    unsafe { or_die_lightly(location, || threads::inside(body)) }
}

/// The same, for one that [`guarded_lightly`] would do for.
///
/// # Safety
/// As for [`or_die`].
#[inline(always)]
unsafe fn or_die_lightly<T>(location: *const abi::Ident, body: impl FnOnce() -> Result<T>) -> T {
    guarded_lightly(body)
        // SAFETY: the caller's contract.
        .unwrap_or_else(|error| die(unsafe { names::locate(location, error.to_string()) }))
}
