//! libomptarget's ABI, as clang and libomp use it. `docs/openmp.md` describes the behaviour.

mod abi;
mod constructs;
mod default_device;
mod device_addresses;
pub mod devices;
mod flang;
mod host_allocators;
mod interop;
mod legacy;
mod libomp;
mod location;
mod mappers;
mod members;
pub mod memory;
mod objects;
mod ompt;
mod properties;
mod registration;
mod release;
mod rows;
mod sections;
mod tasks;
mod translate;

pub use default_device::{create_key, default_device};
pub use libomp::{OTHER_RUNTIME, OtherRuntime};
