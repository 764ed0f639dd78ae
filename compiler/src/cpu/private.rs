//! Moves the variables that stay in a thread's memory into its frame.
//!
//! The elements of an array are interleaved with those of the frame's other lanes where that can be
//! done. Lanes that use the same index then make one plain vector access.

use davit_common::grid::LANES;

use super::kernel::Kernel;
use super::primitives::{Primitive, Register};
use crate::llvm::{Builder, Compare, Module, Op, Value, base_of, terms, uses};

/// The most words of a copy or fill that are written out, and the most bytes of one that is not
/// to or from an array of the thread's.
const UNROLLED_WORDS: i64 = 16;
const SHORT_BYTES: i64 = 128;

/// The address of the running thread's own value, among those of `size` bytes at `offset` in the frame.
pub fn own(ir: &Builder, offset: usize, size: u64) -> Value {
    let frame = Primitive::Read(Register::Frame).call(ir, ir.module.ptr(), &[]);
    let lane = Primitive::Read(Register::FrameLane).call(ir, ir.module.int(64), &[]);
    ir.offset(ir.at(frame, offset), ir.with(Op::Mul, lane, size as i64))
}

/// Whether a function has a variable whose size or lifetime is not that of the whole call.
pub fn has_dynamic_variable(function: Value) -> bool {
    variables(function).any(|it| it.block() != function.entry() || it.operand(0).as_int().is_none())
}

fn variables(function: Value) -> impl Iterator<Item = Value> {
    function.instructions().into_iter().filter(|it| it.op() == Op::Alloca)
}

/// The size of a variable's loads and stores, if all have the same.
fn word_of(module: &Module, variable: Value) -> Option<u64> {
    let accesses =
        uses(variable).into_iter().filter(|it| matches!(it.0.op(), Op::Load | Op::Store));
    let sizes: Vec<_> = accesses.map(|it| module.size_of(it.0.accessed_type())).collect();
    sizes.first().copied().filter(|&first| first <= 8 && sizes.iter().all(|&it| it == first))
}

/// Turns a copy or fill of a known length into loads and stores, which can be vectorised.
fn expand(ir: &Builder, call: Value, is_fill: bool) {
    let (module, [to, from, length]) = (ir.module, [0, 1, 2].map(|it| call.operand(it)));
    let Some(length) = length.as_int().filter(|&it| it > 0) else { return };
    let variable = [to, from].map(base_of).into_iter().find(|it| it.op() == Op::Alloca);
    let word = variable
        .and_then(|it| word_of(module, it))
        .map(|it| it as i64)
        .filter(|it| length % it == 0);
    let Some(word) = word.or((length <= SHORT_BYTES).then(|| 1 << length.trailing_zeros().min(3)))
    else {
        return;
    };
    let (ty, rest) = (module.int(8 * word as u32), ir.split_at(call));
    let pattern =
        is_fill.then(|| ir.with(Op::Mul, ir.resize(from, ty.bits()), 0x0101_0101_0101_0101));
    let transfer = |index: Value| {
        let value = pattern.unwrap_or_else(|| ir.load(ty, ir.index(ty, from, index)).aligned(1));
        ir.store(ir.index(ty, to, index), value).aligned(1);
    };
    match length / word {
        count @ ..=UNROLLED_WORDS => (0..count).for_each(|index| transfer(module.i64(index))),
        count => ir.repeat(module.i64(0), |index| {
            transfer(index);
            let next = ir.with(Op::Add, index, 1);
            (next, ir.is(Compare::Ult, next, count))
        }),
    }
    ir.jump(rest);
    call.erase();
}

/// Interleaves a variable's words, if nothing but accesses of whole words uses it.
fn interleave(ir: &Builder, variable: Value, start: usize) {
    let (module, uses) = (ir.module, uses(variable));
    let Some(word) = word_of(module, variable) else { return };
    let is_of_a_word = |&(user, pointer): &(Value, Value)| {
        let (constant, terms) = terms(module, pointer);
        let is_access =
            user.op() == Op::Load || user.op() == Op::Store && user.operand(0) != pointer;
        is_access
            && (terms.iter().map(|it| it.1).chain([constant]).all(|it| it % word as i64 == 0)
                || u64::from(user.alignment().min(variable.alignment())) >= word)
    };
    if !uses.iter().all(is_of_a_word) {
        return;
    }
    for (access, pointer) in uses {
        let (constant, terms) = terms(module, pointer);
        let first = ir.offset(
            own(ir.before(access), start, word),
            module.i64(constant.wrapping_mul(LANES as i64)),
        );
        let step = |base, (index, scale): (Value, i64)| {
            ir.index(module.int(8).array(scale as u64 * LANES as u64), base, index)
        };
        access.set_operand(
            usize::from(access.op() == Op::Store),
            terms.into_iter().fold(first, step),
        );
        access.aligned(1);
    }
}

pub fn run(module: &Module, kernel: &mut Kernel, body: Value) {
    let ir = Builder::new(module);
    let calls: Vec<_> =
        body.instructions().into_iter().filter_map(|it| Some((it, it.intrinsic()?))).collect();
    for (call, name) in calls {
        match &*name {
            "memcpy" | "memset" => expand(&ir, call, name == "memset"),
            "lifetime.start"
            | "lifetime.end"
            | "assume"
            | "experimental.noalias.scope.decl"
            | "prefetch" => call.erase(),
            _ => {}
        }
    }
    for variable in variables(body) {
        let count = variable.operand(0).as_int().unwrap_or(1) as u64;
        let alignment = variable.alignment() as usize;
        let size =
            (module.size_of(variable.allocated_type()) * count).next_multiple_of(alignment as u64);
        let start = kernel
            .reserve(size as usize * LANES + alignment.saturating_sub(64))
            .next_multiple_of(alignment);
        interleave(&ir, variable, start);
        variable.replace(own(ir.before(variable), start, size));
    }
}
