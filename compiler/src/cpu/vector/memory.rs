//! Loads and stores. The shape of the address chooses among a scalar access, a plain or masked one
//! for each group, and a gather or scatter.

use super::super::level::Level;
use super::super::shape::Kind;
use super::values::Emitter;
use crate::llvm::{Compare, Op, Type, Value};

/// The most elements from one lane's to the next at which the whole stretch is accessed.
const MOST_INTERLEAVED: i64 = 4;

impl Emitter<'_> {
    /// Translates a load or a store, and returns its parts.
    pub fn access(&self, access: Value) -> Vec<Value> {
        let (ir, ty) = (self.ir, access.accessed_type());
        let address = access.address().expect("it is a load or a store");
        let stored = (access.op() == Op::Store).then(|| access.operand(0));
        if self.shape(address).is_uniform() && stored.is_none_or(|it| self.shape(it).is_uniform()) {
            return vec![ir.copy(
                access,
                &access.operands().into_iter().map(|it| self.scalar(it)).collect::<Vec<_>>(),
            )];
        }
        if !ty.is_element()
            || ty.bits() == 1
            || stored.is_some() && access.is_sequentially_consistent()
        {
            return self.serially(access);
        }
        // The hardware keeps each element's access whole, and in order with the others.
        let fence = || (access.is_volatile() || access.is_atomic()).then(|| ir.compiler_fence());
        fence();
        let parts = match stored {
            None if self.shape(access).is_scalar() => {
                self.load_for_groups(ty, &self.bases(address))
            }
            _ => Vec::from_iter(self.transfer(ty, address, stored.map(|it| self.vector(it)))),
        };
        fence();
        parts
    }

    /// Stores a vector, or else loads one.
    fn transfer(&self, ty: Type, address: Value, stored: Option<Value>) -> Option<Value> {
        let (ir, shape, size) = (self.ir, self.shape(address), i64::from(ty.bits() / 8));
        let scattered = |is_usual| match stored {
            Some(vector) => {
                self.scatter(address, vector, is_usual);
                None
            }
            None => Some(self.gather(ty, address, is_usual)),
        };
        let step = if shape.stride % size == 0 { shape.stride / size } else { i64::MAX };
        let has_masks = self.entry.level == Level::Avx512 || size >= 4;
        let needs_all_lanes = match step {
            _ if shape.kind == Kind::Varying => return scattered(true),
            0 if stored.is_none() => false,
            1 | -1 => !has_masks,
            2..=MOST_INTERLEAVED if stored.is_none() || self.entry.level == Level::Avx512 => true,
            _ => return scattered(true),
        };
        let (bases, holds) = match shape.kind {
            Kind::Guessed => self.test_guess(self.vector(address), shape.stride),
            _ => (self.bases(address), self.holds(address)),
        };
        self.prefetch(address, bases[0]);
        let direct = || {
            let reversed =
                |vector| ir.pick(vector, (0..self.lanes).map(|it| it ^ (self.group - 1)));
            match (step, stored) {
                (0, _) => return Some(self.spread(&self.load_for_groups(ty, &bases), 0)),
                (1, None) => return Some(self.load_run(ty, &bases)),
                (1, Some(vector)) => self.store_run(&bases, vector),
                (-1, _) => {
                    let lasts: Vec<_> = bases
                        .iter()
                        .map(|&it| ir.index(ty, it, ir.module.i64(1 - self.group as i64)))
                        .collect();
                    let mask = self.mask.replace(reversed(self.mask.get()));
                    stored.into_iter().for_each(|it| self.store_run(&lasts, reversed(it)));
                    let loaded = stored.is_none().then(|| reversed(self.load_run(ty, &lasts)));
                    self.mask.set(mask);
                    return loaded;
                }
                (_, None) => return Some(self.load_interleaved(ty, &bases, step as usize)),
                (_, Some(vector)) => self.store_interleaved(&bases, vector, step as usize),
            }
            None
        };
        if !needs_all_lanes {
            return ir.either(holds, direct, || scattered(false));
        }
        ir.either(
            self.both(holds, self.is_full()),
            || self.with_all_lanes(direct),
            || scattered(false),
        )
    }

    fn with_all_lanes<R>(&self, body: impl FnOnce() -> R) -> R {
        let mask = self.mask.replace(self.mask.get().ty().int(-1));
        let result = body();
        self.mask.set(mask);
        result
    }

    /// Each group's first address, and whether the active lanes follow from those.
    fn test_guess(&self, addresses: Value, stride: i64) -> (Vec<Value>, Value) {
        let (ir, addresses) = (self.ir, self.ir.freeze(addresses));
        let bases: Vec<_> = (0..self.groups)
            .map(|it| ir.lane(addresses, ir.module.i64((it * self.group) as i64)))
            .collect();
        let holds = self.all(ir.compare(Compare::Eq, addresses, self.spread(&bases, stride)));
        (bases, holds)
    }

    /// One scalar for each group. One without active lanes reads the other's address.
    fn load_for_groups(&self, ty: Type, bases: &[Value]) -> Vec<Value> {
        let (ir, masks) = (self.ir, self.ir.parts(self.mask.get(), self.group));
        let load = |(group, &base): (usize, &Value)| {
            if self.groups == 1 || self.is_full().is_constant() {
                return ir.load(ty, base).aligned(1);
            }
            let is_active = ir.is(Compare::Ne, self.bits(masks[group]), 0);
            ir.load(ty, ir.select(is_active, base, bases[1 - group])).aligned(1)
        };
        bases.iter().enumerate().map(load).collect()
    }

    fn masked_load(&self, ty: Type, from: Value, mask: Value) -> Value {
        // Without the freeze, LLVM 22 merges the load into a later select with its mask, even past a store.
        self.ir.freeze(self.ir.intrinsic("masked.load", &[ty, from.ty()], &[from, mask, ty.zero()]))
    }

    fn masked_store(&self, to: Value, vector: Value, mask: Value) {
        self.ir.intrinsic("masked.store", &[vector.ty(), to.ty()], &[vector, to, mask]);
    }

    /// Consecutive elements from each base.
    fn load_run(&self, ty: Type, bases: &[Value]) -> Value {
        let (ir, ty, is_full) = (self.ir, ty.vector(self.group), self.is_full().is_constant());
        let load = |(&base, mask)| {
            if is_full { ir.load(ty, base).aligned(1) } else { self.masked_load(ty, base, mask) }
        };
        ir.join(
            &bases.iter().zip(ir.parts(self.mask.get(), self.group)).map(load).collect::<Vec<_>>(),
        )
    }

    /// The lanes' elements are the only ones that it writes. With AVX2 and narrow elements, the others
    /// must be the thread's to rewrite.
    pub fn store_run(&self, bases: &[Value], vector: Value) {
        let (ir, parts) = (self.ir, self.ir.parts(vector, self.group));
        let plain = || {
            bases.iter().zip(&parts).for_each(|(&base, &part)| _ = ir.store(base, part).aligned(1));
            None
        };
        let masked = || {
            for ((&base, &part), mask) in
                bases.iter().zip(&parts).zip(ir.parts(self.mask.get(), self.group))
            {
                match part.ty().scalar().bits() {
                    32 | 64 => self.masked_store(base, part, mask),
                    8 | 16 if self.entry.level == Level::Avx512 => {
                        self.masked_store(base, part, mask)
                    }
                    _ => {
                        _ = ir
                            .store(
                                base,
                                ir.select(
                                    mask,
                                    part,
                                    ir.freeze(ir.load(part.ty(), base).aligned(1)),
                                ),
                            )
                            .aligned(1)
                    }
                }
            }
            None
        };
        // AVX2's masked store is microcoded on AMD's cores before Zen 4.
        if self.is_full().is_constant() || self.entry.level == Level::Avx2 {
            ir.either(self.is_full(), plain, masked);
        } else {
            masked();
        }
    }

    /// Every `step`th element, for all lanes. What lies between two of them is on the same pages.
    fn load_interleaved(&self, ty: Type, bases: &[Value], step: usize) -> Value {
        let (ir, run) = (self.ir, self.entry.level.lanes_of(ty.bits()).min(self.group));
        let load = |base, first: usize| {
            ir.load(ty.vector(run), ir.index(ty, base, ir.module.i64(first as i64))).aligned(1)
        };
        let part = |base, start: usize| {
            // The last load ends at the last lane's element.
            let last = (run - 1) * step + 1 - run;
            let firsts: Vec<_> =
                (0..step.next_power_of_two()).map(|it| (it * run).min(last)).collect();
            let all = ir.join(
                &firsts.iter().map(|first| load(base, start * step + first)).collect::<Vec<_>>(),
            );
            ir.pick(
                all,
                (0..run).map(|lane| lane * step).map(|it| it / run * run + it - firsts[it / run]),
            )
        };
        let parts = bases
            .iter()
            .flat_map(|&base| (0..self.group).step_by(run).map(move |start| (base, start)));
        ir.join(&parts.map(|(base, start)| part(base, start)).collect::<Vec<_>>())
    }

    fn store_interleaved(&self, bases: &[Value], vector: Value, step: usize) {
        let (ir, ty) = (self.ir, vector.ty().scalar());
        let run = self.entry.level.lanes_of(ty.bits()).min(self.group);
        for (group, &base) in bases.iter().enumerate() {
            for first in (0..self.group * step).step_by(run) {
                let part =
                    ir.pick(vector, (first..first + run).map(|it| group * self.group + it / step));
                let mask =
                    ir.module.int(1).ints((first..first + run).map(|it| (it % step == 0).into()));
                self.masked_store(ir.index(ty, base, ir.module.i64(first as i64)), part, mask);
            }
        }
    }

    fn gather(&self, ty: Type, address: Value, unrolls: bool) -> Value {
        let (ir, vector) = (self.ir, ty.vector(self.lanes));
        if ty.bits() < 32 {
            let (places, address) = self.addresses(address);
            return self.each_lane(unrolls, &[places], &[ty], |it| {
                vec![ir.load(ty, address(it[0])).aligned(1)]
            })[0];
        }
        let addresses = self.vector(address);
        let gathered = ir.intrinsic(
            "masked.gather",
            &[vector, addresses.ty()],
            &[addresses, self.mask.get(), vector.zero()],
        );
        gathered.with_argument_attribute(0, "align", (ty.bits() / 8).into())
    }

    fn scatter(&self, address: Value, vector: Value, unrolls: bool) {
        let (places, address) = self.addresses(address);
        self.each_lane(unrolls, &[places, vector], &[], |it| {
            vec![self.ir.store(address(it[0]), it[1]).aligned(1)]
        });
    }
}
