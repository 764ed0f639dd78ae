//! Replaces inline PTX by calls of what the [translator](crate::ptx) makes of it.
//!
//! Each statement becomes a PTX kernel with a parameter for each operand. One that cannot be
//! translated stays, since it may turn out to be dead code.

use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::llvm::{Builder, Linkage, Module, Op, Type, Value};
use crate::ptx;

/// The translator's runtime, in terms of the primitives.
const RUNTIME: &str = include_str!("inline_ptx.ll");

struct Operand {
    /// Of its register.
    bits: u32,
    input: Option<Value>,
    is_output: bool,
    is_immediate: bool,
}

fn operands(call: Value, constraints: &str) -> Result<Vec<Operand>, String> {
    let (mut all, mut inputs) = (Vec::<Operand>::new(), call.arguments().into_iter());
    for constraint in constraints.split(',').filter(|it| !it.is_empty() && !it.starts_with('~')) {
        let is_output = constraint.starts_with('=');
        let input = if is_output { None } else { inputs.next() };
        let letter = constraint.trim_start_matches(['=', '&']);
        let bits = match (letter, letter.parse().ok().and_then(|it: usize| all.get_mut(it))) {
            (_, Some(output)) => {
                output.input = input;
                output.bits
            }
            ("c" | "h", _) => 16,
            ("r" | "f", _) => 32,
            ("l" | "d" | "n" | "i", _) => 64,
            _ => return Err(format!("the constraint {constraint:?} is not supported")),
        };
        all.push(Operand { bits, input, is_output, is_immediate: matches!(letter, "n" | "i") });
    }
    Ok(all)
}

/// What follows the name of the kernel that stands for a statement.
fn kernel(text: &str, operands: &[Operand]) -> String {
    let parameters: Vec<_> =
        (0..operands.len()).map(|it| format!(".param .b64 __parameter{it}")).collect();
    let (mut before, mut after, mut text) =
        (String::new(), String::new(), text.replace("$$", "\0").replace("${:uid}", "0"));
    // `$10` has to go before `$1`.
    for (index, Operand { bits, input, is_output, is_immediate }) in
        operands.iter().enumerate().rev()
    {
        let (register, place) = (format!("%__operand{index}_"), format!("[__parameter{index}]"));
        _ = write!(before, ".reg .b{bits} {register}; ld.param.b{bits} {register}, {place}; ");
        after.extend(is_output.then(|| format!("st.param.b{bits} {place}, {register}; ")));
        let literal = input.and_then(Value::as_int).filter(|_| *is_immediate);
        text = text.replace(&format!("${index}"), &literal.map_or(register, |it| it.to_string()));
    }
    format!(
        "({}) {{ {before} {{ {}\n}} {after} ret; }}\n",
        parameters.join(", "),
        text.replace('\0', "$")
    )
}

fn translate(call: Value) -> Option<Result<(String, Vec<Operand>), String>> {
    let (text, constraints) = call.assembly().filter(|it| !it.0.trim().is_empty())?;
    Some(operands(call, &constraints).map(|operands| (kernel(&text, &operands), operands)))
}

fn problem_in(kernel: &str) -> Option<String> {
    ptx::translate(&format!(".version 8.0\n.entry k{kernel}")).err().map(|it| it.message)
}

/// Why an instruction's inline PTX has stayed.
pub fn problem(call: Value) -> Option<String> {
    translate(call)?.map_or_else(Some, |(kernel, _)| problem_in(&kernel))
}

fn convert(ir: &Builder, value: Value, to: Type) -> Value {
    let int = |ty: Type| ir.module.int(ty.bits());
    let from = value.ty();
    let bits = ir.resize(
        ir.cast(if from.is_pointer() { Op::PtrToInt } else { Op::BitCast }, value, int(from)),
        to.bits(),
    );
    ir.cast(if to.is_pointer() { Op::IntToPtr } else { Op::BitCast }, bits, to)
}

fn replace(ir: &Builder, call: Value, callee: Value, operands: &[Operand]) {
    let module = ir.module;
    let array = ir.variable(module.ptr().array(operands.len() as u64));
    let mut outputs = Vec::new();
    for (index, operand) in operands.iter().enumerate() {
        let variable = ir.variable(module.int(operand.bits));
        ir.store(ir.at(array, 8 * index), variable);
        operand
            .input
            .into_iter()
            .for_each(|it| _ = ir.store(variable, convert(ir, it, variable.allocated_type())));
        outputs.extend(operand.is_output.then_some(variable));
    }
    let thread = ir.variable(module.int(64).array(9));
    ir.call_named(module.void(), "ptx_begin", &[thread]);
    ir.call(module.void(), callee, &[thread, array]);
    let types = call.ty().fields().unwrap_or(vec![call.ty()]);
    let results: Vec<_> =
        outputs.iter().zip(types).map(|(&it, ty)| convert(ir, ir.get(it), ty)).collect();
    match results[..] {
        [] => call.erase(),
        [only] => call.replace(only),
        _ => call.replace(ir.aggregate(call.ty(), &results)),
    }
}

pub fn run(module: &Module) -> Result<(), String> {
    let (mut source, mut numbers, mut calls) =
        (String::from(".version 8.0\n"), FxHashMap::default(), Vec::new());
    for call in module.definitions().into_iter().flat_map(Value::instructions) {
        let Some(Ok((kernel, operands))) = translate(call) else { continue };
        let next = numbers.len();
        let number = numbers.entry(kernel).or_insert_with_key(|kernel| {
            problem_in(kernel).is_none().then(|| {
                _ = write!(source, ".entry __davit_ptx{next}{kernel}");
                next
            })
        });
        calls.extend(number.map(|it| (call, it, operands)));
    }
    if calls.is_empty() {
        return Ok(());
    }
    let (old, ir) = (FxHashSet::from_iter(module.definitions()), Builder::new(module));
    module.link(ptx::translate(&source).map_err(|it| it.to_string())?.as_bytes())?;
    module.link(RUNTIME.as_bytes())?;
    for (call, number, operands) in calls {
        let address = module
            .variable(&format!("__davit_ptx{number}.address"))
            .and_then(|it| it.linked(Linkage::Internal).initial_value());
        replace(
            ir.before(call),
            call,
            address.ok_or("the translator has left a kernel out")?,
            &operands,
        );
    }
    module.variable("ptx.shared_size").into_iter().for_each(|it| _ = it.linked(Linkage::Internal));
    for function in module.definitions().into_iter().filter(|it| !old.contains(it)) {
        function.linked(Linkage::Internal).with_attributes(&[
            "alwaysinline",
            "convergent",
            "nounwind",
        ]);
    }
    Ok(())
}
