//! Atomic updates. Those of a unit's lanes to one address become a single one.

use super::values::Emitter;
use crate::llvm::{Atomic, Compare, Op, Value};

impl Emitter<'_> {
    /// Translates an `atomicrmw`, and returns its parts.
    pub fn atomic(&self, update: Value) -> Vec<Value> {
        let is_combined = self.shape(update.operand(0)).is_uniform() && update.ty().bits() >= 32;
        is_combined.then(|| self.combined(update)).flatten().unwrap_or_else(|| {
            let ((places, address), value) =
                (self.addresses(update.operand(0)), self.scalar_or_vector(update.operand(1)));
            let body = |it: &[Value]| vec![self.ir.copy(update, &[address(it[0]), it[1]])];
            self.each_lane(
                update.is_single_thread(),
                &[places, value],
                &[update.ty()][..update.is_used().into()],
                body,
            )
        })
    }

    fn combined(&self, update: Value) -> Option<Vec<Value>> {
        let (ir, ty, value) = (self.ir, update.ty(), update.operand(1));
        let (address, least) = (self.scalar(update.operand(0)), -1 << (ty.bits() - 1));
        let (reduction, neutral) = match update.atomic() {
            Atomic::Add if update.is_used() && self.shape(value).is_uniform() => ("add", 0),
            _ if update.is_used() => return None,
            Atomic::FAdd => {
                self.add_in_order(update, address);
                return Some(Vec::new());
            }
            Atomic::Add | Atomic::Sub => ("add", 0),
            Atomic::And => ("and", -1),
            Atomic::Or => ("or", 0),
            Atomic::Xor => ("xor", 0),
            Atomic::Max => ("smax", least),
            Atomic::Min => ("smin", !least),
            Atomic::UMax => ("umax", 0),
            Atomic::UMin => ("umin", -1),
            _ => return None,
        };
        let values = self.vector(value);
        let total = ir.apply(
            &format!("vector.reduce.{reduction}"),
            &[self.active_or(values, values.ty().int(neutral))],
        );
        let old = ir.copy(update, &[address, total]);
        if !update.is_used() {
            return Some(Vec::new());
        }
        let active = ir.splat(ir.resize(self.bits(self.mask.get()), 32), self.lanes);
        let earlier = ir.binary(
            Op::And,
            active,
            ir.module.int(32).ints((0..self.lanes).map(|it| (1 << it) - 1)),
        );
        let rank = ir.resize(ir.apply("ctpop", &[earlier]), ty.bits());
        Some(vec![ir.binary(Op::Add, ir.splat(old, self.lanes), ir.binary(Op::Mul, rank, values))])
    }

    /// Each term is rounded into the sum by itself, as on a GPU.
    fn add_in_order(&self, update: Value, address: Value) {
        let (ir, ty) = (self.ir, update.ty());
        let (terms, word) = (self.vector(update.operand(1)), ir.module.int(ty.bits()));
        let terms = self.active_or(terms, terms.ty().float(-0.0));
        ir.compiler_fence();
        ir.repeat(ir.freeze(ir.load(word, address)), |old| {
            let sum = ir.intrinsic(
                "vector.reduce.fadd",
                &[terms.ty()],
                &[ir.reinterpret(old, ty), terms],
            );
            let exchange = ir.compare_exchange(address, old, ir.reinterpret(sum, word));
            exchange.set_single_thread(update.is_single_thread());
            let found = ir.field(exchange, 0);
            (found, ir.compare(Compare::Ne, found, old))
        });
    }
}
