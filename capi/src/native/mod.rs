//! The native API. `include/davit.h` is generated from these files, so the comments on public
//! items are written for C programmers; `make header` brings it up to date.
#![allow(non_camel_case_types, reason = "the types keep their C spelling")]
#![allow(clippy::missing_safety_doc, reason = "the header states the contract once")]

mod devices;
mod events;
mod images;
mod interop;
mod mapping;
mod memory;
mod queues;
mod status;

pub use devices::*;
pub use events::*;
pub use images::*;
pub use interop::*;
pub use mapping::*;
pub use memory::*;
pub use queues::*;
pub use status::*;
