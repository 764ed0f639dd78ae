//! LLVM's IR, through the C API of the library that clang itself uses.
//!
//! The library is opened when a kernel is first compiled. The published bindings link it instead, and
//! `davit` has to start on machines without it.
//!
//! Handles are plain pointers into a [`Module`]. The types do not keep one from being used after its
//! object has been erased, so this module is private to the crate, whose passes see to that.

mod api;
mod builder;
mod code;
mod module;
mod pointers;
mod types;
mod value;

pub use self::api::{Block, Type, Value, load};
pub use self::builder::Builder;
pub use self::code::{Atomic, Compare, Linkage, Op};
pub use self::module::{Machine, Module};
pub use self::pointers::{base_of, terms, uses};
