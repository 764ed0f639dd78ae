//! Replacing a global's address by instructions, also where it is part of a constant expression.

use rustc_hash::FxHashMap;

use crate::llvm::{Builder, Module, Op, Value};

/// Computes what stands for a constant, if that is to be replaced.
type Substitute<'a> = dyn FnMut(&Builder, Value) -> Option<Value> + 'a;

fn compute(ir: &Builder, constant: Value, substitute: &mut Substitute) -> Option<Value> {
    substitute(ir, constant).or_else(|| {
        let operands = constant.is_expression().then(|| constant.operands())?;
        let computed: Vec<_> =
            operands.iter().map(|&it| compute(ir, it, substitute).unwrap_or(it)).collect();
        (computed != operands).then(|| ir.redo(constant, &computed))
    })
}

pub fn replace(module: &Module, function: Value, substitute: &mut Substitute) {
    let ir = Builder::new(module);
    for instruction in function.instructions() {
        let sources = if instruction.op() == Op::Phi { instruction.incoming() } else { Vec::new() };
        // A phi has to have one value for a block, however often it names that.
        let mut by_source = FxHashMap::default();
        for (index, operand) in instruction.operands().into_iter().enumerate() {
            let place = sources.get(index).map_or(instruction, |it| it.1.terminator());
            if operand.is_constant()
                && let Some(value) = compute(ir.before(place), operand, substitute)
            {
                instruction.set_operand(index, *by_source.entry((place, operand)).or_insert(value));
            }
        }
    }
}
