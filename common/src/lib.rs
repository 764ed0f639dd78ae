//! What Davit's crates share: the environment variables, the interface of kernels for the CPU,
//! messages, and finding the names and lines behind addresses.

pub mod grid;
pub mod instrumentation;
mod lines;
mod names;
mod rank;
mod sanitizer;
pub mod setting;
pub mod variables;

pub use lines::{Line, Lines, is_header};
pub use names::{demangle, kernel_name, kernel_title, printable, say, short_name};
pub use rank::{local_rank, rank};
pub use sanitizer::Sanitizer;
