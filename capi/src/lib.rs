//! `libdavit.so`: the C interfaces, which only translate to and from the engine.
//!
//! Every export has one shape: a panic boundary, pointers converted, an engine call, and the
//! result converted. Each keeps its C spelling, so that it is one search away.

pub mod native;
mod openmp;
mod process;
