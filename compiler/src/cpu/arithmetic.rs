//! Gives a GPU's results to the operations that LLVM leaves undefined, before it optimises.
//!
//! Casts from floating point saturate, wide shifts clamp, and integer division never traps.

use crate::llvm::{Builder, Compare, Module, Op, Value};

pub fn run(module: &Module, function: Value) {
    let ir = Builder::new(module);
    for instruction in function.instructions() {
        let op = instruction.op();
        let is_in_range = |range: std::ops::Range<i64>| {
            instruction.operand(1).as_int().is_some_and(|it| range.contains(&it))
        };
        let defined = match op {
            Op::FpToSi | Op::FpToUi => saturate(ir.before(instruction), instruction),
            Op::Shl | Op::LShr | Op::AShr if !is_in_range(0..instruction.ty().bits().into()) => {
                shift(ir.before(instruction), op, instruction.operand(0), instruction.operand(1))
            }
            _ if op.is_division() && !is_in_range(1..i64::MAX) => {
                divide(ir.before(instruction), op, instruction.operand(0), instruction.operand(1))
            }
            _ => continue,
        };
        instruction.replace(defined);
    }
}

/// A GPU converts to at least 32 bits, and makes zero of a NaN.
fn saturate(ir: &Builder, cast: Value) -> Value {
    let (op, wanted) = (cast.op(), cast.ty().scalar().bits());
    let (bits, mut value) = (wanted.max(32), cast.operand(0));
    if value.ty().scalar().bits() < 32 {
        value = ir.cast(Op::FpExt, value, ir.module.f32());
    }
    let (float, int) = (value.ty(), ir.module.int(bits).like(value.ty()));
    let is = |predicate, bound: f64| ir.compare(predicate, value, float.float(bound));
    let limit = 2f64.powi(bits as i32 - i32::from(op == Op::FpToSi));
    let (least, most) = if op == Op::FpToUi {
        (0.0, int.int(-1))
    } else {
        (-limit, ir.with(Op::LShr, int.int(-1), 1))
    };
    // The inner choice is one instruction.
    let plain = ir.cast(op, ir.select(is(Compare::Ogt, least), value, float.float(least)), int);
    let beyond = ir.select(is(Compare::Ord, 0.0), most, int.zero());
    let result = ir.select(is(Compare::Olt, limit), plain, beyond);
    ir.resize(result, wanted)
}

fn shift(ir: &Builder, op: Op, value: Value, count: Value) -> Value {
    let (ty, bits) = (value.ty(), i64::from(value.ty().scalar().bits()));
    if op == Op::AShr {
        return ir.binary(op, value, ir.apply("umin", &[count, ty.int(bits - 1)]));
    }
    ir.select(ir.is(Compare::Ult, count, bits), ir.binary(op, value, count), ty.zero())
}

/// Dividing by zero gives all ones, and the one quotient that overflows wraps.
fn divide(ir: &Builder, op: Op, dividend: Value, divisor: Value) -> Value {
    let (ty, divisor) = (dividend.ty(), ir.freeze(divisor));
    let is_zero = ir.is(Compare::Eq, divisor, 0);
    let is_signed = matches!(op, Op::SDiv | Op::SRem);
    let is_minus_one = ir.is(Compare::Eq, divisor, -1);
    let would_trap = if is_signed { ir.binary(Op::Or, is_zero, is_minus_one) } else { is_zero };
    let mut result = ir.binary(op, dividend, ir.select(would_trap, ty.int(1), divisor));
    if op == Op::SDiv {
        result = ir.select(is_minus_one, ir.binary(Op::Sub, ty.zero(), dividend), result);
    }
    ir.select(is_zero, ty.int(-1), result)
}
