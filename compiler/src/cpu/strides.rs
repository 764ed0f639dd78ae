//! Finds a grid-stride loop, and marks it so that each warp takes one turn before any takes the next.
//!
//! A warp that ran the whole loop by itself would touch one cache line in every few thousand.

use std::ops::Range;

use super::primitives::{Primitive, Register, is_in_small_object};
use super::shape::Kind;
use super::uniformity::Analysis;
use crate::llvm::{Builder, Module, Op, Value};

/// How many operations may lie between `gridDim` and the step.
const DEPTH: usize = 6;

fn follows_grid_size(value: Value, depth: usize) -> bool {
    matches!(Primitive::of(value), Some(Primitive::Read(Register::GridSize(_))))
        || depth > 0
            && value.op().is_arithmetic()
            && value.operands().into_iter().any(|it| follows_grid_size(it, depth - 1))
}

fn strides_over_memory(analysis: &Analysis, body: &Range<usize>) -> bool {
    let is_counter = |phi: Value| {
        let steps = |next: Value| {
            next.op().is_arithmetic()
                && next.operands().contains(&phi)
                && follows_grid_size(next, DEPTH)
        };
        analysis.shape(phi).stride != 0 && phi.operands().into_iter().any(steps)
    };
    let is_in_order = |address: Value| {
        let shape = analysis.shape(address);
        shape.kind < Kind::Varying && shape.stride != 0 && !is_in_small_object(address)
    };
    let mut addresses = analysis.blocks[body.clone()]
        .iter()
        .flat_map(|it| it.instructions())
        .filter_map(Value::address);
    analysis.blocks[body.start].phis().into_iter().any(is_counter) && addresses.any(is_in_order)
}

/// The function has one `ret`.
pub fn run(module: &Module, analysis: &Analysis) {
    let (ir, order, blocks) = (Builder::new(module), &analysis.order, &analysis.blocks);
    let is_met_by_all = |&block: &usize| {
        order.innermost_loop(block).is_none()
            && !order.is_fatal[block]
            && order.all_arrive(0, block)
    };
    let mut marked_until = 0;
    for body in
        order.loops.iter().filter(|it| order.innermost_loop(order.parent[it.start]).is_none())
    {
        if body.start < marked_until || !strides_over_memory(analysis, body) {
            continue;
        }
        let (start, end) =
            ((0..body.start).rfind(is_met_by_all), (body.end..order.len()).find(is_met_by_all));
        let Some((start, end)) = start.zip(end) else { continue };
        // Between those two, lanes drift apart, so nothing there may be able to tell.
        let mut between = blocks[start + 1..end].iter().flat_map(|it| it.instructions());
        if between.any(|it| Primitive::of(it).is_some_and(Primitive::waits)) {
            continue;
        }
        Primitive::Stride.call(ir.at_start(blocks[body.start]), module.void(), &[module.i32(0)]);
        if blocks[end].start().is_some_and(|it| it.op() != Op::Ret) {
            Primitive::Stride.call(ir.at_start(blocks[end]), module.void(), &[module.i32(1)]);
        }
        marked_until = end;
    }
}
