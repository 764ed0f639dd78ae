//! The device runtime's calls, which flang's kernels make on a CPU too. Their images link to us.

use std::ffi::c_void;

use davit_backends::cpu::flang::{Body, Location, parallel, share_loop};
use davit_engine::HostAddr;

use super::abi::slice;

versioned! {
    /// No thread is kept waiting for parallel regions, so each caller goes on to the kernel's body.
    fn __kmpc_target_init(_: *const c_void, _: *const c_void) -> i32 {
        -1
    }

    fn __kmpc_target_deinit() {}

    fn __kmpc_parallel_60(
        location: Location, thread: i32, condition: i32, threads: i32, binding: i32,
        body: usize, _: usize, args: *const u64, count: i64, _: i32,
    ) {
        let threads = if condition == 0 { 1 } else { threads };
        // SAFETY: the compiler emits this call.
        unsafe { parallel((location, thread), (threads, binding), HostAddr(body), slice(args, count)) }
    }
}

/// flang counts from zero without a sign, so it needs no others. The number of threads that follows
/// the trip count is libomp's own.
macro_rules! loops {
    ($($count:ty: $threads:ident, $teams:ident, $both:ident;)*) => {versioned! {$(
        fn $threads(_: Location, body: Body<$count>, data: *mut c_void, trips: $count, _: $count, chunk: $count) {
            // SAFETY: the compiler emits this call.
            unsafe { share_loop((body, data), trips, None, Some(chunk)) }
        }

        fn $teams(_: Location, body: Body<$count>, data: *mut c_void, trips: $count, chunk: $count) {
            // SAFETY: the compiler emits this call.
            unsafe { share_loop((body, data), trips, Some(chunk), None) }
        }

        fn $both(
            _: Location, body: Body<$count>, data: *mut c_void, trips: $count, _: $count,
            team_chunk: $count, thread_chunk: $count,
        ) {
            // SAFETY: the compiler emits this call.
            unsafe { share_loop((body, data), trips, Some(team_chunk), Some(thread_chunk)) }
        }
    )*}};
}

loops! {
    u32: __kmpc_for_static_loop_4u, __kmpc_distribute_static_loop_4u, __kmpc_distribute_for_static_loop_4u;
    u64: __kmpc_for_static_loop_8u, __kmpc_distribute_static_loop_8u, __kmpc_distribute_for_static_loop_8u;
}
