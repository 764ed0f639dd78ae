//! Compiles CUDA's kernels for the CPU, from the unoptimised IR that clang makes for an NVIDIA GPU.
//!
//! | Step | Passes |
//! |---|---|
//! | Make it code for a CPU that computes as a GPU does | `retarget`, `arithmetic`, `inline_ptx` |
//! | Inline and optimise it as the code of one thread | `calls`, and LLVM's |
//! | Instrument it, for `--check` | `reports` |
//! | Place its memory | `managed`, `shared`, `private`, `atomics` |
//! | Find where threads wait, and cut it there into regions | `waits`, `strides`, `cut` |
//! | Give it an entry for one thread | `thread` |
//! | For each instruction set, run each region as a loop over vectors of threads | `uniformity`, `vector`, `math` |
//!
//! [`davit_common::grid`] has what the result offers the runtime.

mod arithmetic;
mod atomics;
mod calls;
mod constants;
mod cut;
mod flow;
mod inline_ptx;
mod kernel;
mod level;
mod managed;
mod math;
mod order;
pub(crate) mod primitives;
mod private;
mod regions;
mod reports;
mod request;
mod retarget;
mod shape;
mod shared;
mod strides;
mod thread;
mod uniformity;
mod vector;
mod waits;

use davit_common::grid::{LEVEL_SECTION, flag};

use self::calls::Calls;
use self::kernel::Kernel;
pub use self::level::Level;
use self::primitives::{Primitive, Register};
use self::reports::Reports;
use self::uniformity::CANONICAL;
use crate::llvm::{Linkage, Module, Value};

const INLINE: &str = "cgscc(devirt<4>(inline<only-mandatory>,function(sroa,early-cse,simplifycfg,\
    instcombine<no-verify-fixpoint>,simplifycfg))),globaldce";
/// Those of LLVM's passes that suit code which is about to be vectorised. Threading jumps or
/// unswitching loops would move the places where lanes rejoin, and 64-bit counters take twice the registers.
const OPTIMISE: &str = "function(loop-mssa(loop-rotate,licm),simplifycfg,\
    instcombine<no-verify-fixpoint>,loop(loop-deletion,loop-unroll-full),sroa,simplifycfg,loop(loop-unroll-full),sroa,\
    gvn,sccp,correlated-propagation,instcombine<no-verify-fixpoint>,memcpyopt,dse,loop-mssa(licm),adce,\
    simplifycfg,scalarizer<load-store>,instcombine<no-verify-fixpoint>),globaldce";
const TIDY_THREAD: &str = "sroa,early-cse,simplifycfg";
const TIDY_VECTOR: &str = "mem2reg,instsimplify,simplifycfg,early-cse,instcombine<no-verify-fixpoint>,\
    loop-mssa(licm),simplifycfg,early-cse<memssa>,adce";

/// A file's kernels, after the passes that are the same for every instruction set.
pub struct Program {
    bitcode: Vec<u8>,
    kernels: Vec<Kernel>,
    optimises: bool,
}

fn body_of(module: &Module, kernel: &Kernel) -> Value {
    module.function(&kernel.body_name()).expect("retargeting has added it")
}

/// Sets what follows from the primitives in a kernel's body and in the functions that it calls.
fn survey(kernel: &mut Kernel, body: Value, callees: &[Value]) {
    for (call, primitive) in callees.iter().chain([&body]).flat_map(|&it| Primitive::all_in(it)) {
        kernel.has_rows |= matches!(primitive, Primitive::Read(Register::Thread(1 | 2)));
        kernel.flags |= match primitive {
            Primitive::Barrier => flag::WAITS,
            Primitive::Yield => flag::WAITS | flag::SPINS,
            Primitive::Service
                if primitives::constant(call, 0) == davit_common::grid::service::GRID_BARRIER =>
            {
                flag::SPINS
            }
            Primitive::Read(Register::Lane) | Primitive::Report => flag::SEES_WARPS,
            _ if primitive.waits() => flag::WAITS | flag::SEES_WARPS,
            _ => 0,
        };
    }
}

/// Why a kernel cannot be cut, if that is so.
fn need_for_stacks(body: Value, callees: &[Value]) -> Option<String> {
    let Some(callee) = callees.iter().find(|&&it| waits::may_wait(it)) else {
        return private::has_dynamic_variable(body)
            .then(|| "it allocates on the stack as it runs".into());
    };
    let name = davit_common::demangle(&callee.name());
    Some(format!(
        "it may wait for other threads in {name}, which is recursive or called through a pointer"
    ))
}

impl Program {
    /// Links modules of bitcode or text, after [`load_llvm`](crate::load_llvm). Unless it `optimises`, a debugger can follow the result.
    /// If it `checks`, the kernels report to the checker.
    pub fn new(modules: &[Vec<u8>], optimises: bool, checks: bool) -> Result<Self, String> {
        let module = &Module::parse(modules.first().map_or(&[], |it| it))?;
        modules.iter().skip(1).try_for_each(|it| module.link(it))?;
        let mut kernels = retarget::run(module);
        module.run("globaldce", None);
        module.definitions().into_iter().for_each(|it| arithmetic::run(module, it));
        managed::run(module);
        inline_ptx::run(module)?;
        let reports = checks.then(|| Reports::new(module));
        if optimises {
            Calls::new(module).mark_for_speed(module);
            module.run(INLINE, None);
        } else {
            Calls::new(module).mark_for_debugging();
            module.run("always-inline,function(simplifycfg),globaldce", None);
        }
        module.definitions().into_iter().for_each(|it| shared::wrap_indices(module, it));
        reports.iter().for_each(Reports::guard_arrays);
        if optimises {
            module.run(OPTIMISE, None);
        }
        retarget::check(module)?;
        reports.iter().for_each(|it| it.add_events(&mut kernels));
        shared::run(module, &mut kernels);

        let bodies: Vec<_> = kernels.iter().map(|it| body_of(module, it)).collect();
        let (calls, functions, mut place) = (Calls::new(module), module.definitions(), 0);
        for (kernel, &body) in kernels.iter_mut().zip(&bodies) {
            kernel.obstacle = (!optimises)
                .then(|| "-G is given".into())
                .or_else(|| need_for_stacks(body, &calls.reached_from(body)));
            kernel.flags |= if kernel.obstacle.is_some() { flag::NEEDS_STACKS } else { 0 };
        }
        for &function in &functions {
            function.remove_attribute(None, "alwaysinline");
            atomics::mark(function);
            if waits::may_wait(function) {
                module.run_on(function, CANONICAL, None);
                waits::run(module, function, optimises && bodies.contains(&function), &mut place);
            }
        }
        for (kernel, &body) in kernels.iter_mut().zip(&bodies) {
            survey(kernel, body, &calls.reached_from(body));
        }
        let is_cut = |function| {
            kernels
                .iter()
                .zip(&bodies)
                .any(|(it, &body)| body == function && !it.has(flag::NEEDS_STACKS))
        };
        for function in functions.into_iter().filter(|&it| !is_cut(it)) {
            thread::suspend_at_waits(module, function);
            thread::lower_callee(module, function);
        }
        let mut entries = Vec::new();
        for (kernel, &body) in kernels.iter_mut().zip(&bodies) {
            if !kernel.has(flag::NEEDS_STACKS) {
                regions::add(module, kernel, body);
            }
            entries.push(thread::add_entry(module, kernel, body.linked(Linkage::Internal)));
        }
        module.verify()?;
        module.run("always-inline,globaldce", None);
        for (kernel, entry) in kernels.iter_mut().zip(entries) {
            module.run_on(entry, TIDY_THREAD, None);
            thread::lower(module, entry, entry.parameters()[0]);
            regions::finish(module, kernel);
        }
        Ok(Self { bitcode: module.bitcode(), kernels, optimises })
    }

    /// A line for each kernel, which says how it has been compiled and why.
    pub fn explain(&self) -> Vec<String> {
        self.kernels.iter().map(Kernel::explain).collect()
    }

    fn module(&self, level: Level) -> Result<Module, String> {
        let (module, machine) = (Module::parse(&self.bitcode)?, level.machine(self.optimises));
        for kernel in &self.kernels {
            let is_vectorised = kernel.obstacle.is_none() && level != Level::Baseline;
            let layouts = level.chosen_layouts(kernel).into_iter().filter(|_| is_vectorised);
            let (entries, sizes): (Vec<_>, Vec<_>) = layouts
                .map(|layout| {
                    let (entry, frame_bytes) = vector::add_entry(&module, kernel, level, layout);
                    module.run_on(entry, TIDY_VECTOR, Some(&machine));
                    ((entry, layout), frame_bytes)
                })
                .unzip();
            kernel.describe(
                &module,
                &entries,
                sizes.into_iter().fold(kernel.frame_bytes, usize::max),
            );
        }
        // Only the descriptors and the variables are exported.
        module.definitions().into_iter().for_each(|it| _ = it.linked(Linkage::Internal));
        module.run("globaldce", None);
        for function in module.definitions() {
            atomics::unlock(&module, function);
            math::lower_scalars(&module, function, level);
            function.with_setting("prefer-vector-width", "512").add_attribute(None, "uwtable", 2);
        }
        module.functions().into_iter().for_each(|it| {
            it.with_attributes(&["nonlazybind"]).remove_attribute(None, "target-cpu")
        });
        module
            .add_constant("__davit_level", module.bytes(level.name().as_bytes()))
            .hidden()
            .in_section(LEVEL_SECTION);
        module.verify()?;
        Ok(module)
    }

    /// The IR for one instruction set, as text.
    pub fn text(&self, level: Level) -> Result<String, String> {
        Ok(self.module(level)?.to_string())
    }

    /// An object file for one instruction set. It may need the libraries `m` and `mvec`.
    pub fn object(&self, level: Level) -> Result<Vec<u8>, String> {
        level.machine(self.optimises).object(&self.module(level)?)
    }
}
