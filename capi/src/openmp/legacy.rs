//! The entry points of older compilers, which differ from today's only in what they leave out.
//!
//! Their `nowait` forms block, as OpenMP allows, and ignore the dependences that follow the
//! other arguments: the compiler has put the call in a task that has them.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null;

use davit_common::say;
use davit_engine::{Cause, Geometry};

use super::abi::{Columns, Ident, KernelArgs, Mapper};
use super::constructs::{Call, flat_geometry, kernel};
use super::location::or_die;
use super::rows::{Directive, Rows};
use crate::boundary::or_report;

thread_local! {
    /// Announced ahead of the launch that it describes.
    static TRIP_COUNT: Cell<u64> = const { Cell::new(0) };
}

/// # Safety
/// The arguments are the compiler's.
unsafe fn target(
    location: *const Ident,
    device: i64,
    key: *const c_void,
    count: i32,
    columns: Columns,
    shape: Geometry,
) -> i32 {
    let (call, geometry) =
        (Call { location, device }, Geometry { trip_count: TRIP_COUNT.take(), ..shape });
    // SAFETY: the location and the arguments are the compiler's.
    unsafe { or_die(location, || call.target(key, Rows::new(columns, count), geometry, 1)) }
}

/// # Safety
/// The arguments are the compiler's.
#[inline(never)]
unsafe fn data(device: i64, directive: Directive, rows: Rows) {
    // SAFETY: the location and the arguments are the compiler's.
    unsafe { or_die(null(), || Call { location: null(), device }.data(directive, rows)) }
}

macro_rules! data_calls {
    ($($($name:ident)|+: $directive:ident;)*) => {versioned! {$($(
        fn $name(device: i64, count: i32, bases: *mut usize, begins: *const usize, sizes: *const i64, types: *const u64) {
            let columns = Columns { bases, begins, sizes, types, names: null(), mappers: null() };
            // SAFETY: a compiler emits this call.
            unsafe { data(device, Directive::$directive, Rows::new(columns, count)) }
        }
    )+)*}};
}

data_calls! {
    __tgt_target_data_begin | __tgt_target_data_begin_nowait: Enter;
    __tgt_target_data_end | __tgt_target_data_end_nowait: Exit;
    __tgt_target_data_update | __tgt_target_data_update_nowait: Update;
}

/// Each line has a plain form and a `_mapper` form, their extra parameters, and the shape.
macro_rules! target_calls {
    ($($plain:ident, $mapper:ident($($extra:ident),*) => $shape:expr;)*) => {versioned! {$(
        fn $plain(
            device: i64, key: *const c_void, count: i32,
            bases: *mut usize, begins: *const usize, sizes: *const i64, types: *const u64,
            $($extra: i32,)*
        ) -> i32 {
            // SAFETY: a compiler emits this call.
            unsafe { $mapper(null(), device, key, count, bases, begins, sizes, types, null(), null(), $($extra),*) }
        }

        fn $mapper(
            location: *const Ident, device: i64, key: *const c_void, count: i32,
            bases: *mut usize, begins: *const usize, sizes: *const i64, types: *const u64,
            names: *const usize, mappers: *const Option<Mapper>,
            $($extra: i32,)*
        ) -> i32 {
            let columns = Columns { bases, begins, sizes, types, names, mappers };
            // SAFETY: a compiler emits this call.
            unsafe { target(location, device, key, count, columns, $shape) }
        }
    )*}};
}

target_calls! {
    __tgt_target, __tgt_target_mapper() => flat_geometry(-1, 0);
    __tgt_target_nowait, __tgt_target_nowait_mapper() => flat_geometry(-1, 0);
    __tgt_target_teams, __tgt_target_teams_mapper(teams, threads) => flat_geometry(teams, threads);
    __tgt_target_teams_nowait, __tgt_target_teams_nowait_mapper(teams, threads) => flat_geometry(teams, threads);
}

versioned! {
    fn __tgt_target_kernel_nowait(location: *const Ident, device: i64, teams: i32, threads: i32, key: *const c_void, args: *const KernelArgs) -> i32 {
        // SAFETY: a compiler emits this call.
        unsafe { kernel(Call { location, device }, flat_geometry(teams, threads), key, args) }
    }

    fn __kmpc_push_target_tripcount(_device: i64, trip_count: u64) {
        TRIP_COUNT.set(trip_count);
    }

    fn __kmpc_push_target_tripcount_mapper(_location: *const Ident, _device: i64, trip_count: u64) {
        TRIP_COUNT.set(trip_count);
    }
}

fn refuse_replay(routine: &str) -> i32 {
    let reason =
        "Davit does not record and replay kernels; `davit run --trace` records their times";
    or_report(routine, -1, || Err(Cause::Unsupported(reason.into()).into()))
}

versioned! {
    fn __tgt_activate_record_replay() -> i32 {
        refuse_replay("__tgt_activate_record_replay")
    }

    fn __tgt_target_kernel_replay() -> i32 {
        refuse_replay("__tgt_target_kernel_replay")
    }

    /// LLVM 19's plug-ins reach the tool through this.
    fn ompt_libomptarget_connect() {
        say("warning: ompt_libomptarget_connect has no effect: Davit has no plug-ins to connect");
    }
}
