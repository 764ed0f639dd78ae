//! Intel's offload API, as `include/davit/offload.h` and `offload_descriptor.h` declare it.
//! `docs/intel.md` describes the behaviour.
#![allow(non_snake_case, non_upper_case_globals, reason = "the names are Intel's")]

mod acquire;
mod debugger;
mod decode;
mod devices;
mod images;
mod job;
mod memory;
mod openmp;
mod packet;
mod registration;
mod report;
mod signals;
mod stack;
mod streams;
mod tables;
