//! Marks the places where a thread may be waiting for another without saying so, and numbers those at
//! which a warp's lanes keep their order.

use std::ops::Range;

use davit_common::grid::service;
use rustc_hash::FxHashSet;

use super::order::Order;
use super::primitives::Primitive;
use crate::llvm::{Block, Builder, Compare, Module, Op, Value, base_of};

/// A spin lets other blocks run once in this many turns.
const TURNS_PER_PAUSE: i64 = 128;
/// After this many, it may be waiting for a thread of its own block.
const MOST_TURNS: i64 = 2048;

/// Whether an instruction reads what another thread may change at any time.
fn polls(instruction: Value) -> bool {
    (instruction.is_volatile() || instruction.is_atomic()) && instruction.is_used()
        || Primitive::of(instruction) == Some(Primitive::Yield)
}

/// Whether a function may have to let other threads run, leaving out those that it calls.
pub fn may_wait(function: Value) -> bool {
    let waits = |it: Value| Primitive::of(it).is_some_and(|it| it.waits() || it == Primitive::Exit);
    function.instructions().into_iter().any(|it| it.is_volatile() || polls(it) || waits(it))
}

/// Whether the number of a loop's turns may depend on what it polls.
fn may_spin(order: &Order, blocks: &[Block], body: Range<usize>) -> bool {
    let inside: FxHashSet<_> =
        blocks[body.clone()].iter().flat_map(|it| it.instructions()).collect();
    if !inside.iter().any(|&it| polls(it)) {
        return false;
    }
    let leaves = |block: &usize| {
        order.successors[*block].iter().any(|it| !body.contains(it) && !order.is_fatal[*it])
    };
    let exits: Vec<_> = body.clone().filter(leaves).collect();
    // An exit that some turns pass by depends on the branches before it.
    let is_always_met = |exit: usize| {
        (body.start..exit)
            .flat_map(|it| &order.successors[it])
            .all(|&it| it <= exit || it >= body.end)
    };
    let (mut seen, mut next) = (
        FxHashSet::default(),
        Vec::from_iter(exits.iter().filter_map(|&it| blocks[it].terminator().condition())),
    );
    while let Some(value) = next.pop() {
        if !inside.contains(&value) || !seen.insert(value) {
            continue;
        }
        let is_plain = match value.op() {
            Op::Phi => value.block() == blocks[body.start],
            Op::Load => !polls(value) && base_of(value.operand(0)).op() != Op::Alloca,
            Op::Call => value.intrinsic().is_some(),
            op => op.is_arithmetic(),
        };
        if !is_plain {
            return true;
        }
        next.extend(value.operands());
    }
    exits.is_empty() || !exits.into_iter().all(is_always_met)
}

/// Counts a loop's turns, pauses now and then, and in the end has vector code stop. `back` and `entry`
/// are the branches to its header.
fn mark_spin(ir: &Builder, header: Block, back: Value, entry: Value, may_stop: bool) {
    let (module, first) = (ir.module, header.start().expect("it has a terminator"));
    let rest = ir.split_at(first);
    let turns = ir.phi(module.int(32), &[(module.i32(0), entry.block())]);
    let next = ir.with(Op::Add, turns, 1);
    turns.add_incoming(next, back.block());
    let pause = || {
        Primitive::Service.call(ir, module.void(), &[module.i32(service::PAUSE), module.i32(0)]);
        None
    };
    ir.either(ir.is(Compare::Ne, ir.with(Op::And, next, TURNS_PER_PAUSE - 1), 0), || None, pause);
    let must = if may_stop { ir.is(Compare::Uge, turns, MOST_TURNS) } else { module.int(1).zero() };
    Primitive::Yield.call(ir, module.void(), &[must]);
    ir.jump(rest);
}

/// The function is in [canonical](super::uniformity::CANONICAL) form. If it is not a kernel's body, a
/// loop around any of its polls may be in a caller. `place` is the last number that has been given.
pub fn run(module: &Module, function: Value, is_body: bool, place: &mut u32) {
    let (ir, (order, blocks)) = (Builder::new(module), Order::of(function));
    let has = |block: &Block, wanted| {
        block.instructions().into_iter().any(|it| Primitive::of(it) == Some(wanted))
    };
    let turn =
        |before: Value| Primitive::Turn.call(ir.before(before), module.void(), &[module.i32(0)]);
    for instruction in function.instructions() {
        if !is_body && polls(instruction) {
            Primitive::Yield.call(ir.before(instruction), module.void(), &[module.int(1).zero()]);
        }
        // Code from before Volta takes a warp to be in step at these.
        if instruction.is_volatile() {
            turn(instruction);
        }
    }
    // Lanes that are ahead wait at the end of a turn, or the next one's places would come first.
    for body in &order.loops {
        if blocks[body.clone()]
            .iter()
            .any(|it| has(it, Primitive::Active) || has(it, Primitive::Turn))
        {
            turn(blocks[body.end - 1].terminator());
        }
    }
    for call in blocks.iter().flat_map(|it| it.instructions()) {
        match Primitive::of(call) {
            Some(Primitive::Barrier) => call.set_operand(0, module.i32(call.line())),
            Some(Primitive::Active | Primitive::Turn) => {
                *place += 1;
                call.set_operand(0, module.i32(*place));
            }
            _ => {}
        }
    }
    let spins =
        order.loops.iter().filter(|&body| is_body && may_spin(&order, &blocks, body.clone()));
    // Marking one splits its header, which may be the next one's preheader.
    let spins: Vec<_> = spins
        .map(|body| {
            let has_barrier = body
                .clone()
                .any(|it| has(&blocks[it], Primitive::Barrier) && order.all_arrive(body.start, it));
            let [latch, preheader] =
                [body.end - 1, order.parent[body.start]].map(|it| blocks[it].terminator());
            (blocks[body.start], latch, preheader, !has_barrier)
        })
        .collect();
    for (header, latch, preheader, may_stop) in spins {
        mark_spin(&ir, header, latch, preheader, may_stop);
    }
}
