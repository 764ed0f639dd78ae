//! libgomp's ABI for OpenMP's and OpenACC's offloading, as gcc and gfortran use it. `docs/gcc.md`
//! describes the behaviour.

#[macro_use]
mod gate;

mod constants;
mod constructs;
mod in_place;
mod libgomp;
mod links;
mod objects;
mod openacc;
mod openmp;
mod rows;
mod translate;

use davit_engine::Result;

use crate::openmp::OtherRuntime;

pub const LIBGOMP: OtherRuntime = OtherRuntime {
    is_loaded: || libgomp::libgomp().is_ok(),
    offers_devices: || {
        if gate::takes_calls() { objects::register_all().map(|()| true) } else { Ok(false) }
    },
    await_objects: openmp::await_objects,
};

/// The boundary of a call that the program cannot go on without. gcc passes no source location.
#[inline(always)]
fn or_die<T>(body: impl FnOnce() -> Result<T>) -> T {
    #[cold]
    fn fail(error: davit_engine::Error) -> ! {
        match davit_tools::sites::caller() {
            site if site.line > 0 => {
                crate::process::die(format_args!("{site}: in {}: {error}", site.function))
            }
            _ => crate::process::die(format_args!("(compile with -g1 for lines) {error}")),
        }
    }
    crate::boundary::boundary(|error| fail(error), body)
}
