//! Makes a module for NVPTX into one for the CPU, and gives each kernel a *body*: a function that
//! takes the packed arguments, and that the later passes work on.

use davit_common::grid::{ALIGNMENT, MAX_THREADS};

use super::kernel::Kernel;
use super::primitives::Primitive;
use super::{inline_ptx, shared};
use crate::llvm::{Builder, Linkage, Module, Op, Value};

const PTX_KERNEL: u32 = 71;
const SHARED_SPACE: u32 = 3;
const UNWANTED: [&str; 8] = [
    "target-cpu",
    "target-features",
    "frame-pointer",
    "no-builtins",
    "no-builtin-printf",
    // A barrier does run the kernel again.
    "norecurse",
    "optnone",
    "noinline",
];

/// Returns the kernels.
pub fn run(module: &Module) -> Vec<Kernel> {
    for list in ["llvm.used", "llvm.compiler.used"] {
        module.variable(list).into_iter().for_each(Value::delete_variable);
    }
    for variable in module.variables() {
        match variable.ty().address_space() {
            0 => {}
            SHARED_SPACE => shared::mark(module, variable),
            _ => _ = module.make_generic(variable),
        }
    }
    let mut kernels = Vec::new();
    for function in module.definitions() {
        UNWANTED.iter().for_each(|name| function.remove_attribute(None, name));
        // Other threads write through the same pointers while this one waits.
        (0..function.parameters().len())
            .for_each(|it| function.remove_attribute(Some(it), "noalias"));
        function.linked(Linkage::Internal).with_attributes(&["nounwind"]);
        function.instructions().into_iter().for_each(|it| retarget_call(module, it));
        if function.calling_convention() == PTX_KERNEL {
            function.use_c_convention();
            kernels.push(add_body(module, function));
        }
    }
    kernels
}

fn retarget_call(module: &Module, call: Value) {
    if call.op() != Op::Call {
        return;
    }
    call.remove_from_call(None, "noinline");
    // The line is known once the header's functions have been inlined.
    if call.intrinsic().as_deref() == Some("nvvm.barrier.cta.sync.aligned.all") {
        Primitive::Barrier.call(Builder::new(module).before(call), module.void(), &[module.i32(0)]);
        call.erase();
    }
}

/// The body is `i1 (ptr arguments, i1 is_vector, i32 site)`. See [`cut`](super::cut) for the last two.
fn add_body(module: &Module, function: Value) -> Kernel {
    let bound = function.setting("nvvm.maxntid").and_then(|it| it.parse().ok());
    let mut kernel = Kernel::new(function.name(), bound.unwrap_or(MAX_THREADS));
    let ty = module.int(1).function(&[module.ptr(), module.int(1), module.int(32)]);
    let (body, ir) = (module.define(&kernel.body_name(), ty), Builder::new(module));
    ir.at_start(body.entry());
    let (mut arguments, mut end) = (Vec::new(), 0usize);
    for (index, parameter) in function.parameters().into_iter().enumerate() {
        let copy = function.by_value(index);
        let ty = copy.unwrap_or(parameter.ty());
        let alignment = copy
            .and(function.attribute(Some(index), "align"))
            .map_or(module.align_of(ty), |it| it as u32);
        let (start, size) = (end.next_multiple_of(alignment as usize), module.size_of(ty));
        end = start + size as usize;
        kernel.parameters.push(start..end);
        let place = ir.at(body.parameters()[0], start);
        arguments.push(if copy.is_some() { place } else { ir.load(ty, place) });
    }
    ir.call(module.void(), function.with_attributes(&["alwaysinline"]), &arguments);
    ir.ret(Some(module.int(1).zero()));
    // With these, the optimiser reads a struct in place instead of copying it for each thread.
    for (name, value) in
        [("noalias", 0), ("readonly", 0), ("align", ALIGNMENT), ("dereferenceable", end.max(1))]
    {
        body.add_attribute(Some(0), name, value as u64);
    }
    body.with_attributes(&["convergent"]);
    kernel
}

/// Names the first thing in the module that only a GPU can do.
pub fn check(module: &Module) -> Result<(), String> {
    for function in module.definitions() {
        for call in function.instructions() {
            let builtin =
                call.intrinsic().and_then(|it| Some(it.strip_prefix("nvvm.")?.to_owned()));
            if let Some(name) = builtin.filter(|_| Primitive::of(call).is_none()) {
                return Err(unsupported(
                    function,
                    &format!("the NVVM builtin {name} is not supported"),
                ));
            }
            if let Some(problem) = inline_ptx::problem(call) {
                return Err(unsupported(
                    function,
                    &format!("inline PTX at line {}: {problem}", call.line()),
                ));
            }
            if let Some(what) = call
                .callee()
                .map(Value::name)
                .as_deref()
                .and_then(|it| it.strip_prefix("unsupported: "))
            {
                return Err(unsupported(function, &format!("{what} is not supported")));
            }
        }
    }
    Ok(())
}

fn unsupported(function: Value, problem: &str) -> String {
    let name = function.name();
    let name = davit_common::demangle(name.split('.').next().unwrap_or_default());
    format!(
        "in {name}: {problem}. A CPU cannot run it; give it another way under `#ifdef __DAVIT_CPU__`"
    )
}
