//! Atomic operations on shared memory. One core runs the whole block, so they need no lock.

use super::primitives::is_shared;
use crate::llvm::{Atomic, Builder, Compare, Module, Op, Value};

fn updates(function: Value) -> impl Iterator<Item = Value> {
    function.instructions().into_iter().filter(|it| matches!(it.op(), Op::AtomicRmw | Op::CmpXchg))
}

/// Marks them while their addresses are plain to see. They stay single instructions, which vector
/// code runs for one lane after another.
pub fn mark(function: Value) {
    updates(function)
        .filter(|it| is_shared(it.operand(0)))
        .for_each(|it| it.set_single_thread(true));
}

/// Turns the marked ones into a load and a store.
pub fn unlock(module: &Module, function: Value) {
    let ir = Builder::new(module);
    for update in updates(function).filter(|it| it.is_single_thread()) {
        let (address, value) = (update.operand(0), update.operand(1));
        let old = ir.before(update).load(value.ty(), address);
        if update.op() == Op::CmpXchg {
            let is_equal = ir.compare(Compare::Eq, old, value);
            ir.store(address, ir.select(is_equal, update.operand(2), old));
            update.replace(ir.aggregate(update.ty(), &[old, is_equal]));
        } else if let Some(new) = combine(&ir, update.atomic(), old, value) {
            ir.store(address, new);
            update.replace(old);
        }
    }
}

fn combine(ir: &Builder, operation: Atomic, old: Value, value: Value) -> Option<Value> {
    let (binary, call) = (|op| ir.binary(op, old, value), |name| ir.apply(name, &[old, value]));
    Some(match operation {
        Atomic::Xchg => value,
        Atomic::Add => binary(Op::Add),
        Atomic::Sub => binary(Op::Sub),
        Atomic::And => binary(Op::And),
        Atomic::Or => binary(Op::Or),
        Atomic::Xor => binary(Op::Xor),
        Atomic::FAdd => binary(Op::FAdd),
        Atomic::Max => call("smax"),
        Atomic::Min => call("smin"),
        Atomic::UMax => call("umax"),
        Atomic::UMin => call("umin"),
        Atomic::Increment => ir.select(
            ir.compare(Compare::Uge, old, value),
            old.ty().zero(),
            ir.with(Op::Add, old, 1),
        ),
        Atomic::Decrement => {
            let less = ir.with(Op::Sub, old, 1);
            ir.select(ir.compare(Compare::Uge, less, value), value, less)
        }
        Atomic::Other => return None,
    })
}
