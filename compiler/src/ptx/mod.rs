//! A translator from PTX to LLVM IR for x86-64. The result is the code of one GPU thread.
//!
//! # What the IR defines
//!
//! - For each kernel and global, and each function that a global points to, a constant `NAME.address` that points to it.
//! - `ptx.shared_size`, the 64-bit offset at which a block's dynamic shared memory starts.
//!
//! Every function has the type `void (Thread *, void **)`. The array points to each of its results and
//! then to each of its parameters. A function that is only declared is imported as `ptx_extern_NAME`.
//!
//! A shared address is an offset from the block's shared memory. All others are the host's.
//!
//! # What it needs from a runtime
//!
//! ```c
//! typedef struct {
//!   uint32_t tid[3], ntid[3], ctaid[3], nctaid[3], laneid, warpid, dynamic_smem_size, smid;
//!   char *shared;
//!   uint64_t lanes[32];
//! } Thread;
//! ```
//!
//! | Function, after the argument `Thread *` | Does |
//! |---|---|
//! | `void ptx_access(void *, uint32_t size)` | Checks a load, store or atomic operation |
//! | `uint32_t ptx_space(void *)` | Gives 0 for global memory, 1 for shared and 2 for local |
//! | `uint32_t ptx_barrier(uint32_t id, uint32_t threads, uint32_t waits, uint32_t vote)` | Arrives at a barrier, of the whole block if `threads` is 0. Gives the number of true votes, and above bit 16 that of all |
//! | `uint32_t ptx_exchange(uint32_t mask, uint64_t value)` | Waits for the lanes in `mask`, and puts their values in `lanes`. Gives the mask of those that had not exited |
//! | `uint32_t ptx_shuffle(uint32_t mask, uint32_t value, uint32_t lane)`, `uint32_t ptx_ballot(uint32_t mask, uint32_t vote)` | Wait in the same way, and give one lane's value or the lanes with a true vote |
//! | `uint32_t ptx_active_mask(uint32_t site)` | Gives the lanes that are at this instruction once the warp is at rest |
//! | `void ptx_poll()` | Comes before each volatile or atomic access, where the thread may be waiting for another |
//! | `uint64_t ptx_clock()` | Gives the time in nanoseconds |
//! | `void ptx_exit()`, `void ptx_trap()` | Ends the thread, or the launch |

mod bits;
mod builder;
mod compare;
mod control;
mod convert;
mod float;
mod function;
mod integer;
mod lexer;
mod link;
mod memory;
mod modifiers;
mod module;
mod parser;
mod syntax;
mod warp;

/// PTX that is malformed, or that has something which the translator lacks.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    /// Counted from 1.
    pub line: usize,
    /// Names the instruction or directive.
    pub message: String,
}

/// The error is a message, which gets its line further up.
type Result<T, E = String> = std::result::Result<T, E>;

/// Translates a module, or links several that follow each other. A function that no kernel or global
/// leads to is left out.
pub fn translate(source: &str) -> Result<String, Error> {
    module::translate(&parser::parse(&lexer::tokens(source)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_in(body: &str) -> String {
        let source = format!(".version 8.0\n.entry k() {{\n.reg .b32 %r<2>;\n{body}\n}}");
        translate(&source).unwrap_err().to_string()
    }

    #[test]
    fn what_is_lacking_or_wrong_is_named() {
        for (body, message) in [
            ("tex.1d.v4.f32.s32 %r0, [%r1];", "`tex.1d.v4.f32.s32`: it is not supported"),
            ("add.odd.s32 %r0, %r1, 1;", "`add.odd.s32`: `.odd` is not supported"),
            ("add.s32 %r0, %r2, 1;", "`add.s32`: `%r2` is not declared"),
            ("add.s32 %r0, %r1;", "`add.s32`: it has too few operands"),
            ("bra nowhere;", "`bra`: `nowhere` is not declared"),
            ("add.s32 %r0 %r1;", "expected `;`, not `%r1`"),
        ] {
            assert_eq!(error_in(body), format!("line 4: {message}"));
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(error_in(&"{".repeat(100_000)).contains("nested too deeply"));
    }
}
