//! Following a pointer through the offsets that are added to it.

use super::api::Value;
use super::code::Op;
use super::module::Module;

/// What a pointer is an offset from.
pub fn base_of(mut pointer: Value) -> Value {
    while pointer.op() == Op::Gep {
        pointer = pointer.operand(0);
    }
    pointer
}

/// The constant and the scaled indices that lead from its base to a pointer.
pub fn terms(module: &Module, mut pointer: Value) -> (i64, Vec<(Value, i64)>) {
    let (mut constant, mut all) = (0i64, Vec::new());
    while pointer.op() == Op::Gep {
        let (offset, terms) = module.terms(pointer);
        all.extend(terms);
        (constant, pointer) = (constant.wrapping_add(offset), pointer.operand(0));
    }
    (constant, all)
}

/// What uses a pointer or an offset from it, and which of those.
pub fn uses(pointer: Value) -> Vec<(Value, Value)> {
    let through =
        |user: Value| if user.op() == Op::Gep { uses(user) } else { vec![(user, pointer)] };
    pointer.users().into_iter().flat_map(through).collect()
}
