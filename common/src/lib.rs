//! What Davit's crates share: the environment variables, the interface of kernels for the CPU,
//! messages, and finding the names and lines behind addresses.

pub mod grid;
mod lines;
mod names;
mod rank;
mod sanitizer;
pub mod setting;
pub mod variables;

pub use lines::{Line, Lines};
pub use names::{demangle, kernel_name, kernel_title, printable, say};
pub use rank::{local_rank, rank};
pub use sanitizer::Sanitizer;
