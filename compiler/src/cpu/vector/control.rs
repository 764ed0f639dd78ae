//! Takes a unit through a region's blocks, as their [`Flow`](super::super::flow::Flow) says.
//!
//! Each block has a variable for the lanes that wait for it, and some for each of its phis. LLVM
//! turns those into SSA form. All other values dominate their uses as they did before.

use super::super::cut::may_reach;
use super::super::primitives::Primitive;
use super::values::Emitter;
use crate::llvm::{Block, Compare, Op, Value};

/// What a block of the region has become.
struct Target {
    /// Goes to the body if any lanes wait, and else on. It is the body if some always do.
    test: Block,
    body: Block,
    waiting: Value,
    phis: Vec<(Value, Vec<Value>)>,
}

impl Emitter<'_> {
    /// Adds the region's code, and leaves the builder after it.
    pub fn run(&self) {
        let (ir, analysis, no_lanes) = (self.ir, self.analysis, self.mask.get().ty().zero());
        let (end, function) = (ir.new_block(), ir.function());
        let mut targets: Vec<_> =
            (0..analysis.blocks.len()).rev().map(|it| self.target(it)).collect();
        targets.reverse();
        targets.iter().for_each(|it| _ = ir.store(it.waiting, no_lanes));
        for call in analysis.blocks.iter().flat_map(|it| it.instructions()) {
            if Primitive::of(call) == Some(Primitive::Restore) && self.shape(call).is_scalar() {
                self.define(call, self.restore(call));
            }
        }
        ir.store(targets[0].waiting, self.mask.get());
        ir.jump(targets[0].body);

        let (mut masks, mut may_wait) = (Vec::new(), None);
        for (index, (target, block)) in targets.iter().zip(&analysis.blocks).enumerate() {
            // Emptying the variables tells LLVM that they carry nothing around a loop.
            let empty = || {
                ir.store(target.waiting, no_lanes);
                target
                    .phis
                    .iter()
                    .flat_map(|it| &it.1)
                    .for_each(|&it| _ = ir.store(it, it.allocated_type().poison()));
            };
            let next = |to: &[usize]| match analysis.flow.next(index, to) {
                Some(next) if to == [next] => targets[next].body,
                next => next.map_or(end, |it| targets[it].test),
            };
            if target.test != target.body {
                let skip = ir.at_end(target.test).new_block();
                ir.branch(
                    ir.is(Compare::Ne, self.bits(ir.get(target.waiting)), 0),
                    target.body,
                    skip,
                );
                ir.at_end(skip);
                empty();
                ir.jump(next(&[]));
            }
            let own = ir.at_end(target.body).get(target.waiting);
            masks.push(masks.get(analysis.flow.leader[index]).copied().unwrap_or(if index == 0 {
                self.mask.get()
            } else {
                own
            }));
            self.mask.set(masks[index]);
            for (phi, variables) in &target.phis {
                self.define(*phi, variables.iter().map(|&it| ir.get(it)).collect());
            }
            empty();
            for instruction in block.instructions() {
                ir.locate(function.adopt_location(instruction.location()));
                if instruction == block.terminator() || self.is_defined(instruction) {
                    continue;
                }
                let parts = if Primitive::of(instruction) == Some(Primitive::Missing) {
                    let may_wait = may_wait.get_or_insert_with(|| {
                        may_reach(analysis, |it| it.waits() || it == Primitive::Stop)
                    });
                    let others = analysis.flow.waiting[index].iter().filter(|&&it| may_wait[it]);
                    vec![self.misses(
                        instruction,
                        others.map(|&it| self.bits(ir.get(targets[it].waiting))),
                    )]
                } else {
                    self.instruction(instruction)
                };
                self.define(instruction, parts);
            }
            self.leave(index, &targets, next);
        }
        ir.at_end(end);
    }

    fn target(&self, index: usize) -> Target {
        let ir = self.ir;
        let variables = |phi: Value| {
            (
                phi,
                self.part_types(phi.ty(), self.shape(phi))
                    .into_iter()
                    .map(|it| ir.variable(it))
                    .collect(),
            )
        };
        let body = ir.new_block();
        Target {
            test: if self.analysis.flow.may_be_empty[index] { ir.new_block() } else { body },
            body,
            waiting: ir.variable(self.mask.get().ty()),
            phis: self.analysis.blocks[index].phis().into_iter().map(variables).collect(),
        }
    }

    /// Sends a block's lanes on, and goes where `next` says for the blocks that they went to.
    fn leave(&self, index: usize, targets: &[Target], next: impl Fn(&[usize]) -> Block) {
        let (ir, mask, terminator) =
            (self.ir, self.mask.get(), self.analysis.blocks[index].terminator());
        let successors = &self.analysis.order.successors[index];
        let send = |to: usize, lanes| self.send(index, to, &targets[to], lanes);
        match terminator.condition() {
            _ if terminator.op() == Op::Unreachable => ir.unreachable(),
            Some(condition) if self.analysis.is_divergent(index) => {
                let condition = self.vector(condition);
                for (&to, holds) in successors.iter().zip([condition, ir.not(condition)]) {
                    send(to, self.active_or(holds, mask.ty().zero()));
                }
                ir.jump(next(successors));
            }
            Some(condition) => {
                let ways = [ir.new_block(), ir.new_block()];
                ir.branch(self.scalar(condition), ways[1], ways[0]);
                for (&to, way) in successors.iter().zip(ways.into_iter().rev()) {
                    ir.at_end(way);
                    send(to, mask);
                    ir.jump(next(&[to]));
                }
            }
            None => {
                successors.iter().for_each(|&to| send(to, mask));
                ir.jump(next(successors));
            }
        }
    }

    fn send(&self, from: usize, to: usize, target: &Target, lanes: Value) {
        let ir = self.ir;
        // Both ways of a branch may lead to one block.
        let has_others = self.analysis.flow.waiting[from].contains(&to)
            || self.analysis.order.successors[from] == [to, to];
        for (phi, variables) in &target.phis {
            let incoming = phi.incoming().into_iter().find(|it| it.1 == self.analysis.blocks[from]);
            let parts =
                self.parts_as(incoming.expect("a phi has every predecessor").0, self.shape(*phi));
            for (&variable, part) in variables.iter().zip(parts) {
                let blends = has_others && !self.shape(*phi).is_scalar();
                ir.store(
                    variable,
                    if blends { ir.select(lanes, part, ir.get(variable)) } else { part },
                );
            }
        }
        ir.store(
            target.waiting,
            if has_others { ir.binary(Op::Or, ir.get(target.waiting), lanes) } else { lanes },
        );
    }
}
