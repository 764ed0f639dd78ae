//! The device runtime's calls, which flang's kernels make on a CPU too. A device binds an image's
//! imports itself, but the linker has to find them here.

use std::ffi::c_void;

use davit_backends::cpu::openmp::Location;
use davit_backends::cpu::openmp::flang::{self, Body};

versioned! {
    fn __kmpc_target_init(kernel: *const c_void, launch: *const c_void) -> i32 {
        flang::target_init(kernel, launch)
    }

    fn __kmpc_target_deinit() {}

    fn __kmpc_parallel_60(
        location: Location, thread: i32, condition: i32, threads: i32, binding: i32,
        body: usize, wrapper: usize, args: *const u64, count: usize, _: i32,
    ) {
        // SAFETY: the compiler emits this call.
        unsafe { flang::parallel(location, thread, condition, threads, binding, body, wrapper, args, count) }
    }
}

/// flang counts from zero without a sign, so it needs no others.
macro_rules! loops {
    ($($count:ty: $threads:ident, $teams:ident, $both:ident;)*) => {versioned! {$(
        fn $threads(at: Location, body: Body<$count>, data: *mut c_void, trips: $count, size: $count, chunk: $count) {
            // SAFETY: the compiler emits this call.
            unsafe { flang::for_loop(at, body, data, trips, size, chunk) }
        }

        fn $teams(at: Location, body: Body<$count>, data: *mut c_void, trips: $count, chunk: $count) {
            // SAFETY: the compiler emits this call.
            unsafe { flang::distribute_loop(at, body, data, trips, chunk) }
        }

        fn $both(
            at: Location, body: Body<$count>, data: *mut c_void, trips: $count, size: $count,
            team_chunk: $count, thread_chunk: $count,
        ) {
            // SAFETY: the compiler emits this call.
            unsafe { flang::composite_loop(at, body, data, trips, size, team_chunk, thread_chunk) }
        }
    )*}};
}

loops! {
    u32: __kmpc_for_static_loop_4u, __kmpc_distribute_static_loop_4u, __kmpc_distribute_for_static_loop_4u;
    u64: __kmpc_for_static_loop_8u, __kmpc_distribute_static_loop_8u, __kmpc_distribute_for_static_loop_8u;
}
