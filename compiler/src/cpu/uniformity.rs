//! Finds the [`Shape`] of each of a function's values, and from that the [`Flow`] of a warp.
//!
//! Every value starts as unknown and loses precision until nothing changes, so a loop's counter stays
//! uniform unless something makes it differ.

use davit_common::grid::{Layout, Packing};
use rustc_hash::FxHashMap;

use super::flow::Flow;
use super::math;
use super::order::Order;
use super::primitives::{Primitive, Register, constant, is_in_small_object};
use super::shape::{Kind, Shape, of_arithmetic};
use crate::llvm::{Block, Module, Op, Value};

/// The form that a function has to be in: two-way branches, and loops with one entry and one latch
/// whose values leave through phis.
pub const CANONICAL: &str = "lower-switch,fix-irreducible,loop-simplify,lcssa";

pub struct Analysis<'m> {
    module: &'m Module,
    pub layout: Layout,
    pub order: Order,
    /// In that order.
    pub blocks: Vec<Block>,
    pub flow: Flow,
    shapes: FxHashMap<Value, Shape>,
}

impl<'m> Analysis<'m> {
    /// `restored` gives the shape of what is in a slot of the frame.
    pub fn new(
        module: &'m Module,
        function: Value,
        layout: Layout,
        restored: &dyn Fn(u32) -> Shape,
    ) -> Self {
        let (order, blocks) = Order::of(function);
        let instructions: Vec<_> = blocks.iter().map(|it| it.instructions()).collect();
        let mut is_divergent = vec![false; order.len()];
        let flow = Flow::new(&order, &is_divergent);
        let mut analysis =
            Self { module, layout, order, blocks, flow, shapes: FxHashMap::default() };
        loop {
            let mut has_changed = false;
            for (block, instructions) in instructions.iter().enumerate() {
                for &instruction in instructions.iter().filter(|it| !it.ty().is_void()) {
                    let new = analysis.normal(analysis.derive(instruction, block, restored));
                    let new = analysis.shapes.get(&instruction).map_or(new, |old| old.either(new));
                    has_changed |= analysis.shapes.insert(instruction, new) != Some(new);
                }
            }
            let branches: Vec<_> =
                (0..is_divergent.len()).map(|it| analysis.is_divergent(it)).collect();
            if branches != is_divergent {
                (analysis.flow, is_divergent) = (Flow::new(&analysis.order, &branches), branches);
            } else if !has_changed {
                return analysis;
            }
        }
    }

    pub fn groups(&self) -> usize {
        (self.layout.lanes / self.layout.group).into()
    }

    pub fn shape(&self, value: Value) -> Shape {
        let invariant = || Shape::uniform(value.as_int().map_or(0, i64::trailing_zeros));
        self.shapes.get(&value).copied().unwrap_or_else(invariant)
    }

    /// Whether a block's lanes may take different ways out of it.
    pub fn is_divergent(&self, block: usize) -> bool {
        self.blocks[block].terminator().condition().is_some_and(|it| !self.shape(it).is_uniform())
    }

    fn normal(&self, shape: Shape) -> Shape {
        let is_uniform = shape.kind == Kind::Linear && shape.stride == 0 && self.groups() == 1;
        if is_uniform { Shape::uniform(shape.zeros) } else { shape }
    }

    /// The 32-bit integer that an index was extended from, if that cannot wrap in lanes that use the
    /// address. The base is then that integer's, with its sign.
    pub fn narrow_index(&self, gep: Value, index: Value) -> Option<Value> {
        let narrow = matches!(index.op(), Op::ZExt | Op::SExt).then(|| index.operand(0))?;
        let is_linear = self.shape(narrow).kind == Kind::Linear
            && self.shape(narrow).stride.unsigned_abs() < 1 << 16;
        (is_linear && narrow.ty().bits() == 32 && is_in_small_object(gep)).then_some(narrow)
    }

    fn derive(&self, instruction: Value, block: usize, restored: &dyn Fn(u32) -> Shape) -> Shape {
        let shapes =
            |values: Vec<Value>| values.into_iter().map(|it| self.shape(it)).collect::<Vec<_>>();
        let all_uniform =
            |values: Vec<Value>| values.into_iter().all(|it| self.shape(it).is_uniform());
        match instruction.op() {
            Op::Phi => {
                let known = instruction
                    .operands()
                    .into_iter()
                    .filter(|it| !it.is_instruction() || self.shapes.contains_key(it));
                let shape = shapes(known.collect())
                    .into_iter()
                    .reduce(Shape::either)
                    .unwrap_or(Shape::uniform(0));
                if self.flow.is_join[block] { shape.mixed() } else { shape.stored() }
            }
            Op::Gep => self.of_address(instruction),
            op if op.is_arithmetic() => of_arithmetic(
                instruction,
                &shapes(instruction.operands()),
                self.layout.group.into(),
            ),
            Op::Load => {
                let (address, ty) = (self.shape(instruction.operand(0)), instruction.ty());
                match address.kind {
                    Kind::Uniform => Shape::uniform(0),
                    _ if address.stride != 0 || ty.is_float() || !ty.is_element() => Shape::VARYING,
                    Kind::Linear => Shape::linear(0, 0),
                    Kind::Checked | Kind::Guessed => Shape::guessed(0),
                    Kind::Varying => Shape::VARYING,
                }
            }
            Op::ExtractValue | Op::InsertValue if all_uniform(instruction.operands()) => {
                Shape::uniform(0)
            }
            Op::Call => match Primitive::of(instruction) {
                Some(Primitive::Read(register)) => self.of_register(register),
                Some(Primitive::Restore) => restored(constant(instruction, 0)),
                Some(Primitive::Active | Primitive::Missing) => Shape::uniform(0),
                Some(Primitive::Ballot) if self.shape(instruction.operand(0)).is_uniform() => {
                    Shape::uniform(0)
                }
                Some(Primitive::Shuffle) if self.shape(instruction.operand(2)).is_uniform() => {
                    Shape::uniform(0)
                }
                Some(_) => Shape::VARYING,
                None if math::is_pure(instruction) && all_uniform(instruction.arguments()) => {
                    Shape::uniform(0)
                }
                None => match instruction.intrinsic().as_deref() {
                    Some("smin" | "smax" | "umin" | "umax") => self
                        .shape(instruction.operand(0))
                        .either(self.shape(instruction.operand(1)))
                        .mixed(),
                    _ => Shape::VARYING,
                },
            },
            _ => Shape::VARYING,
        }
    }

    fn of_address(&self, gep: Value) -> Shape {
        let add = |sum: Shape, (index, scale): (Value, i64)| {
            let term = self.shape(self.narrow_index(gep, index).unwrap_or(index));
            // A narrow index is extended, which may wrap.
            let least = if index.ty().bits() < 64 && term.stride != 0 {
                Kind::Guessed
            } else {
                Kind::Uniform
            };
            let stride = sum.stride.wrapping_add(term.stride.wrapping_mul(scale));
            Shape { kind: sum.kind.max(term.kind).max(least), stride, zeros: 0 }
        };
        let sum = self
            .module
            .terms(gep)
            .1
            .into_iter()
            .fold(Shape { zeros: 0, ..self.shape(gep.operand(0)) }, add);
        if sum.kind == Kind::Varying { Shape::VARYING } else { sum }
    }

    pub fn of_register(&self, register: Register) -> Shape {
        let (packing, zeros) = (self.layout.packing, self.layout.group.ilog2());
        self.normal(match register {
            Register::Thread(0) if packing == Packing::Packed => Shape::guessed(1),
            Register::Thread(_) if packing == Packing::Packed => Shape::VARYING,
            Register::Number if packing == Packing::Padded => Shape::linear(1, 0),
            Register::Thread(0) | Register::Number | Register::Lane | Register::FrameLane => {
                Shape::linear(1, zeros)
            }
            Register::Thread(_) => Shape::linear(0, 0),
            Register::BlockSize(0) if packing.is_full() => Shape::uniform(zeros),
            _ => Shape::uniform(0),
        })
    }
}
