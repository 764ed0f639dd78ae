//! Plain models of the engine and a device to run them on. The property tests, the fuzz
//! targets and the loom models all compile this folder.
#![allow(dead_code, reason = "each of those uses a part")]

pub mod histories;
pub mod mock;
pub mod pointers;
pub mod rules;
pub mod spans;
pub mod threads;
