//! Takes a kernel's body through the cut, and makes a function of each *region*: the code from its
//! start or a site up to the next sites at which vector code stops.

use davit_common::grid::flag;

use super::kernel::{Kernel, Role};
use super::level::Level;
use super::primitives::{Primitive, Register};
use super::shape::Shape;
use super::uniformity::{Analysis, CANONICAL};
use super::{cut, private, strides};
use crate::llvm::{Builder, Module, Op, Value};

const TIDY: &str = "sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(licm),early-cse,adce,simplifycfg";

/// The sites at which regions start.
fn starts(kernel: &Kernel) -> Vec<u32> {
    let sites = (1..).zip(&kernel.sites).filter(|it| it.1.role.starts_region());
    [0].into_iter().chain(sites.map(|it| it.0)).collect()
}

/// Each region is `void (ptr arguments)`, and has only a call of the body until that is inlined.
pub fn add(module: &Module, kernel: &mut Kernel, body: Value) {
    let ir = Builder::new(module);
    for (exit, _) in Primitive::all_in(body).into_iter().filter(|it| it.1 == Primitive::Exit) {
        ir.split_at(exit);
        ir.ret(Some(module.int(1).zero()));
        exit.erase();
    }
    private::run(module, kernel, body);
    module.run_on(body, &format!("adce,simplifycfg,mergereturn,{CANONICAL}"), None);
    // What holds for the layout that knows the least holds for all.
    let layout = Level::Avx512.layouts(kernel).pop().expect("there are several");
    let analysis = Analysis::new(module, body, layout, &|_| Shape::VARYING);
    strides::run(module, &analysis);
    cut::run(module, kernel, body, &analysis);

    let uses_shared =
        Primitive::all_in(body).iter().any(|it| it.1 == Primitive::Read(Register::Shared));
    let has = |role| kernel.sites.iter().any(|it| it.role == role);
    if has(Role::Loop) {
        let has_callees = body
            .instructions()
            .iter()
            .any(|it| it.op() == Op::Call && it.callee().is_none_or(|it| !it.is_declaration()));
        let is_apart = !has(Role::Barrier)
            && !has(Role::Parks)
            && !uses_shared
            && !has_callees
            && !kernel.has(flag::SPINS);
        kernel.flags |= flag::WAITS | if is_apart { flag::BATCHES } else { 0 };
    }
    body.with_attributes(&["alwaysinline"]);
    for site in starts(kernel) {
        let region =
            module.define(&kernel.region_name(site), module.void().function(&[module.ptr()]));
        ["noalias", "readonly"].into_iter().for_each(|it| region.add_attribute(Some(0), it, 0));
        let arguments = [
            region.with_attributes(&["convergent"]).parameters()[0],
            module.int(1).int(1),
            module.i32(site),
        ];
        ir.at_start(region.entry()).call(module.int(1), body, &arguments);
        ir.ret(None);
    }
}

/// Whether vector code can do what an instruction does. A struct can only be passed on and taken apart.
fn is_supported(instruction: Value) -> bool {
    let is_plain = |ty: crate::llvm::Type| ty.bits() > 0 || ty.is_void();
    let may_have_struct = match instruction.op() {
        Op::Br => return true,
        Op::Call => Primitive::of(instruction).is_none(),
        op => matches!(op, Op::CmpXchg | Op::ExtractValue | Op::InsertValue | Op::Load | Op::Store),
    };
    instruction.operands().into_iter().chain([instruction]).map(Value::ty).all(|ty| {
        is_plain(ty)
            || may_have_struct && ty.fields().is_some_and(|fields| fields.into_iter().all(is_plain))
    })
}

/// Tidies the regions once the body is in them, and notes what keeps them from being vectorised.
pub fn finish(module: &Module, kernel: &mut Kernel) {
    for region in starts(kernel)
        .into_iter()
        .filter_map(|it| module.function(&kernel.region_name(it)))
        .collect::<Vec<_>>()
    {
        module.run_on(region, &format!("{TIDY},{CANONICAL}"), None);
        for instruction in region.instructions() {
            kernel.instructions += 1;
            if matches!(
                instruction.intrinsic().as_deref(),
                Some(
                    "lifetime.start"
                        | "lifetime.end"
                        | "assume"
                        | "experimental.noalias.scope.decl"
                )
            ) {
                instruction.erase();
            } else if !is_supported(instruction) {
                let line = instruction.line();
                kernel.obstacle = Some(format!(
                    "line {line} works on a vector or a struct as one value: {instruction}"
                ));
            }
        }
    }
}
