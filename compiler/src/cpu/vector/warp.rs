//! Warp functions. A kernel that has any runs a whole warp as one unit, so they are vector operations.

use super::super::level::Level;
use super::values::Emitter;
use crate::llvm::{Compare, Op, Value};

impl Emitter<'_> {
    /// Keeps those of a warp's `bits` that each lane's mask names.
    fn named_by(&self, call: Value, bits: Value) -> Value {
        let mask = self.scalar_or_vector(call.operand(0));
        self.ir.binary(
            Op::And,
            mask,
            mask.ty().lanes().map_or(bits, |lanes| self.ir.splat(bits, lanes)),
        )
    }

    pub fn ballot(&self, call: Value) -> Value {
        let votes = self.ir.is(Compare::Ne, self.vector(call.operand(1)), 0);
        self.named_by(call, self.bits(self.active_or(votes, votes.ty().zero())))
    }

    /// Whether a mask names lanes that have stopped, or that are among `others`.
    pub fn misses(&self, call: Value, others: impl Iterator<Item = Value>) -> Value {
        let ir = self.ir;
        let stopped = self.place.stopped.values().map(|&it| ir.get(it));
        let elsewhere =
            others.chain(stopped).fold(ir.module.i32(0), |all, it| ir.binary(Op::Or, all, it));
        let none = ir.is(Compare::Eq, self.named_by(call, elsewhere), 0);
        ir.not(if none.ty().lanes().is_some() { self.all(none) } else { none })
    }

    /// An inactive lane gives zero. LLVM makes constant permutations of the instructions where it can.
    pub fn shuffle(&self, call: Value) -> Value {
        let (ir, values) = (self.ir, self.vector(call.operand(1)));
        let values = ir.freeze(self.active_or(values, values.ty().zero()));
        let sources = ir.with(Op::And, self.scalar_or_vector(call.operand(2)), 31);
        if sources.ty().lanes().is_none() {
            return ir.lane(values, sources);
        }
        let run = self.entry.level.lanes_of(32);
        let tables = ir.parts(values, run);
        let look_up = |sources: Value| {
            if self.entry.level == Level::Avx512 {
                return ir.intrinsic(
                    "x86.avx512.vpermi2var.d.512",
                    &[],
                    &[tables[0], sources, tables[1]],
                );
            }
            let from =
                |table: usize| ir.intrinsic("x86.avx2.permd", &[], &[tables[table], sources]);
            let choose = |bit, low, high| {
                ir.select(ir.is(Compare::Eq, ir.with(Op::And, sources, bit), 0), low, high)
            };
            choose(16, choose(8, from(0), from(1)), choose(8, from(2), from(3)))
        };
        ir.join(&ir.parts(sources, run).into_iter().map(look_up).collect::<Vec<_>>())
    }
}
