//! Translation of device code for Davit, and instrumentation for its checker.

pub mod check;
pub mod cpu;
mod llvm;
pub mod ptx;

pub use llvm::load as load_llvm;
