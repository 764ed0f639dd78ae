//! The launches of clang's `-foffload-via-llvm`. Such a program registers as an OpenMP one does.

use std::ffi::c_void;

use davit_engine::backend::Signature;
use davit_engine::{HostAddr, Value};

use super::error::{Code, status};
use super::launch::{Configuration, Size};
use super::streams::Raw;
use crate::convert::{array, null};
use crate::process::die;

/// The arguments as the members of a C struct, as clang 22 passes them.
#[repr(C)]
pub struct Packed {
    size: usize,
    data: *const u8,
    end: usize,
}

versioned! {
    fn __llvmPushCallConfiguration(
        grid: Size,
        block: Size,
        shared_bytes: usize,
        stream: Raw,
    ) -> u32 {
        // Its `dim3` leaves y and z at zero.
        let whole = |Size([x, y, z])| Size([x, y.max(1), z.max(1)]);
        Configuration { grid: whole(grid), block: whole(block), shared_bytes, stream }.push();
        0
    }

    fn __llvmPopCallConfiguration(
        grid: *mut Size,
        block: *mut Size,
        shared_bytes: *mut usize,
        stream: *mut Raw,
    ) -> u32 {
        // SAFETY: the compiler emits this call.
        unsafe { Configuration::pop(grid, block, shared_bytes, stream) };
        0
    }

    /// Such a program has no call with which to wait, or to ask for an error. So this waits, and a
    /// failure is fatal.
    fn llvmLaunchKernel(
        key: *const c_void,
        grid: Size,
        block: Size,
        args: *const Packed,
        shared_bytes: usize,
        stream: Raw,
    ) -> u32 {
        let pack = |signature: &Signature| {
            // SAFETY: the compiler emits this call.
            let args = unsafe { args.as_ref() }.ok_or_else(|| null("args"))?;
            let known =
                signature.parameters.as_ref().map(|all| all.last().map_or(0, |last| last.end));
            if args.end != 0 || known.is_some_and(|bytes| bytes > args.size) {
                return Code::NotSupported
                    .because("the arguments are not laid out as clang 22 does it");
            }
            // SAFETY: the same. The struct may end with padding.
            let bytes = unsafe { array(args.data, known.unwrap_or(args.size), "args")? };
            Ok(Value::pack(std::slice::from_ref(&(0..bytes.len())), |_, _| bytes))
        };
        status(|| {
            // SAFETY: the kernel and its arguments are the program's own.
            let stream = unsafe {
                Configuration { grid, block, shared_bytes, stream }.launch(HostAddr::of(key), pack)
            };
            stream.and_then(|stream| stream.clear()).map_err(|failure| die(failure.1))
        }) as u32
    }
}
