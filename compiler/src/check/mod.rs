//! Instruments a program for the checker. [`davit_common::instrumentation`] has what the result calls.
//!
//! Accesses are instrumented after the code has been optimised, so that there are fewer and wider
//! ones. Until then the optimiser is kept from adding any that the source lacks. Indices into arrays
//! are tested before, since the optimiser may delete an access that it knows to be outside.
//!
//! CUDA's kernels go through `cpu`, which uses the same `events`.

mod accesses;
pub(crate) mod events;
mod host;
mod openmp;

use crate::llvm::{Machine, Module};

/// Where a module's code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// On the host.
    Host,
    /// In OpenMP's target regions, on a CPU.
    Device,
}

/// Has LLVM's passes add no load or store that the source might not make.
pub(crate) fn forbid_speculation(module: &Module) {
    for function in module.definitions() {
        function.with_attributes(&["sanitize_address", "sanitize_thread"]);
    }
}

/// Undoes that, so that no sanitizer takes it as a request.
pub(crate) fn allow_speculation(module: &Module) {
    for function in module.definitions() {
        function.remove_attribute(None, "sanitize_address");
        function.remove_attribute(None, "sanitize_thread");
    }
}

/// Takes a front end's unoptimised IR for x86-64, after [`load_llvm`](crate::load_llvm), and returns bitcode.
pub fn instrument(code: &[u8], side: Side, optimises: bool) -> Result<Vec<u8>, String> {
    let (module, machine) = (&Module::parse(code)?, Machine::new("x86-64", "", optimises));
    let run = |passes| optimises.then(|| module.run(passes, Some(&machine)));
    forbid_speculation(module);
    let region = (side == Side::Device).then(|| openmp::Regions::new(module));
    region.iter().for_each(openmp::Regions::note_discarded_results);
    run("always-inline,function(sroa,early-cse),cgscc(inline,function(sroa,early-cse))");
    region.iter().for_each(openmp::Regions::guard_arrays);
    run("default<O2>");
    match region {
        Some(region) => region.add_events(),
        None => host::run(module),
    }
    allow_speculation(module);
    module.verify()?;
    Ok(module.bitcode())
}
