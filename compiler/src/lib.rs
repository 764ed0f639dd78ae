//! Translation of device code for Davit.

pub mod cpu;
mod llvm;
pub mod ptx;
