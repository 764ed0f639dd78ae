//! Translates a region's instructions for one unit.
//!
//! A value becomes some *parts*, as its shape says: one scalar if it is uniform; a base for each group
//! if it is linear, and then its test if it is checked; else a vector, or one for each field.
//!
//! Code runs only while some lane is active, so scalars can be loaded, stored and divided as they
//! are. Inactive lanes may hold poison, and whatever looks across lanes first selects by the mask.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::offset_of;

use davit_common::grid::{Context, Coordinates, LANES, MAX_THREADS, Packing, Unit, flag, service};
use rustc_hash::FxHashMap;

use super::super::math;
use super::super::primitives::{Primitive, Register, constant};
use super::super::shape::{Kind, Shape, operation};
use super::super::thread::call_service;
use super::super::uniformity::Analysis;
use super::Entry;
use super::frame::Region;
use crate::llvm::{Block, Builder, Compare, Op, Type, Value};

/// Which unit is running, and from where.
pub struct Place<'a> {
    pub site: u32,
    pub index: Value,
    pub unit: Value,
    pub frame: Value,
    /// For each exit, a variable with the bits of the lanes that have stopped there.
    pub stopped: &'a BTreeMap<u32, Value>,
}

pub struct Emitter<'a> {
    pub ir: &'a Builder<'a>,
    pub(super) entry: &'a Entry<'a>,
    pub analysis: &'a Analysis<'a>,
    pub place: Place<'a>,
    pub lanes: usize,
    pub group: usize,
    pub groups: usize,
    /// The active lanes.
    pub mask: Cell<Value>,
    parts: RefCell<FxHashMap<Value, Vec<Value>>>,
    /// The vectors that have been made of other parts, in each block.
    vectors: RefCell<FxHashMap<(Value, Block), Value>>,
    /// Arrays that no loop over lanes is using.
    pub spare: RefCell<Vec<Value>>,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(
        entry: &'a Entry<'a>,
        region: &'a Region<'a>,
        place: Place<'a>,
        mask: Value,
    ) -> Self {
        let (lanes, group, analysis) =
            (entry.layout.lanes.into(), entry.layout.group.into(), &region.analysis);
        let parts = FxHashMap::from_iter([(
            analysis.blocks[0].function().parameters()[0],
            vec![entry.arguments],
        )])
        .into();
        let (vectors, spare) = Default::default();
        Self {
            ir: entry.ir,
            entry,
            analysis,
            place,
            lanes,
            group,
            groups: lanes / group,
            mask: mask.into(),
            parts,
            vectors,
            spare,
        }
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.analysis.shape(value)
    }

    pub fn define(&self, value: Value, parts: Vec<Value>) {
        self.parts.borrow_mut().insert(value, parts);
    }

    pub fn is_defined(&self, value: Value) -> bool {
        self.parts.borrow().contains_key(&value)
    }

    pub fn parts(&self, value: Value) -> Vec<Value> {
        self.parts.borrow().get(&value).cloned().unwrap_or_else(|| vec![value])
    }

    /// A uniform value.
    pub fn scalar(&self, value: Value) -> Value {
        self.parts(value)[0]
    }

    /// One for each group, of a value that is no worse than checked.
    pub fn bases(&self, value: Value) -> Vec<Value> {
        let parts = self.parts(value);
        if self.shape(value).is_uniform() {
            vec![parts[0]; self.groups]
        } else {
            parts[..self.groups].into()
        }
    }

    /// Whether the bases of such a value are true.
    pub fn holds(&self, value: Value) -> Value {
        match self.shape(value).kind {
            Kind::Checked => self.parts(value)[self.groups],
            _ => self.ir.module.int(1).int(1),
        }
    }

    pub fn both(&self, a: Value, b: Value) -> Value {
        match (a.as_int(), b.as_int()) {
            (Some(0), _) | (_, Some(-1)) => a,
            (_, Some(0)) | (Some(_), _) => b,
            _ => self.ir.select(a, b, b.ty().zero()),
        }
    }

    /// The vector that grows by `stride` from each base.
    pub fn spread(&self, bases: &[Value], stride: i64) -> Value {
        let (ir, ty) = (self.ir, bases[0].ty());
        if ty.bits() == 1 && stride == 0 {
            // LLVM would put a mask together bit by bit.
            let bits = ir.module.int(self.lanes as u32);
            let of_group = |(group, &base): (usize, &Value)| {
                ir.select(
                    ir.freeze(base),
                    bits.int(((1i64 << self.group) - 1) << (group * self.group)),
                    bits.zero(),
                )
            };
            let all = bases
                .iter()
                .enumerate()
                .map(of_group)
                .fold(bits.zero(), |all, it| ir.binary(Op::Or, it, all));
            return ir.reinterpret(all, ty.vector(self.lanes));
        }
        let steps = (0..self.group as i64).map(|it| it.wrapping_mul(stride));
        let part = |&base: &Value| match stride {
            0 => ir.splat(base, self.group),
            _ if ty.is_pointer() => ir.offset(base, ir.module.int(64).ints(steps.clone())),
            _ => ir.binary(Op::Add, ir.splat(base, self.group), ty.ints(steps.clone())),
        };
        ir.join(&bases.iter().map(part).collect::<Vec<_>>())
    }

    /// A value in each lane. It is computed where it is needed, which is often in a rare branch.
    pub fn vector(&self, value: Value) -> Value {
        let (shape, key) = (self.shape(value), (value, self.ir.block()));
        if let Some(&known) = self.vectors.borrow().get(&key) {
            return known;
        }
        let vector = match shape.kind {
            Kind::Uniform => self.ir.splat(self.scalar(value), self.lanes),
            Kind::Linear => self.spread(&self.bases(value), shape.stride),
            Kind::Checked => self.lanewise(value),
            Kind::Guessed | Kind::Varying => self.scalar(value),
        };
        self.vectors.borrow_mut().insert((value, self.ir.block()), vector);
        vector
    }

    pub fn scalar_or_vector(&self, value: Value) -> Value {
        if self.shape(value).is_uniform() { self.scalar(value) } else { self.vector(value) }
    }

    /// A vector for each field of a struct, or the one of any other value.
    pub fn fields(&self, value: Value) -> Vec<Value> {
        match value.ty().fields() {
            None => vec![self.vector(value)],
            Some(_) if !self.shape(value).is_uniform() => self.parts(value),
            Some(fields) => (0..fields.len())
                .map(|it| self.ir.splat(self.ir.field(self.scalar(value), it), self.lanes))
                .collect(),
        }
    }

    /// The parts that a value would have with a shape that is no more precise, and not checked.
    pub fn parts_as(&self, value: Value, shape: Shape) -> Vec<Value> {
        match shape.kind {
            Kind::Uniform => self.parts(value),
            Kind::Linear => self.bases(value),
            _ => vec![self.vector(value)],
        }
    }

    /// The types of those.
    pub fn part_types(&self, ty: Type, shape: Shape) -> Vec<Type> {
        match shape.kind {
            Kind::Uniform => vec![ty],
            Kind::Linear => vec![ty; self.groups],
            _ => vec![ty.vector(self.lanes)],
        }
    }

    /// A mask as an integer.
    pub fn bits(&self, mask: Value) -> Value {
        self.ir.reinterpret(mask, self.ir.module.int(mask.ty().lanes().unwrap_or(1) as u32))
    }

    pub fn is_full(&self) -> Value {
        let (mask, flag) = (self.mask.get(), self.ir.module.int(1));
        if mask == mask.ty().int(-1) {
            flag.int(1)
        } else {
            self.ir.is(Compare::Eq, self.bits(mask), -1)
        }
    }

    /// The vector's own in active lanes, and `filler` in the others.
    pub fn active_or(&self, vector: Value, filler: Value) -> Value {
        if self.is_full().is_constant() {
            vector
        } else {
            self.ir.select(self.mask.get(), vector, filler)
        }
    }

    /// Whether a condition holds in every active lane.
    pub fn all(&self, condition: Value) -> Value {
        self.ir.is(Compare::Eq, self.bits(self.active_or(condition, condition.ty().int(-1))), -1)
    }

    /// Translates an instruction that is neither a phi nor a terminator, and returns its parts.
    pub fn instruction(&self, instruction: Value) -> Vec<Value> {
        let (ir, shape, operands) = (self.ir, self.shape(instruction), instruction.operands());
        if let Some(primitive) = Primitive::of(instruction) {
            return self.primitive(instruction, primitive);
        }
        let is_uniform = operands.iter().all(|&it| self.shape(it).is_uniform());
        let once =
            || {
                vec![ir.copy(
                    instruction,
                    &operands.iter().map(|&it| self.scalar(it)).collect::<Vec<_>>(),
                )]
            };
        match instruction.op() {
            Op::Load | Op::Store => self.access(instruction),
            Op::AtomicRmw => self.atomic(instruction),
            Op::Fence => once(),
            _ if is_uniform && shape.is_uniform() && !instruction.ty().is_void() => once(),
            op if op.is_arithmetic() && shape.kind <= Kind::Checked => self.on_bases(instruction),
            op if op.is_arithmetic() => vec![self.lanewise(instruction)],
            Op::ExtractValue => vec![self.fields(operands[0])[instruction.field()]],
            Op::InsertValue => {
                let mut fields = self.fields(operands[0]);
                fields[instruction.field()] = self.vector(operands[1]);
                fields
            }
            _ => self.mathematics(instruction).unwrap_or_else(|| self.serially(instruction)),
        }
    }

    fn on_bases(&self, instruction: Value) -> Vec<Value> {
        let (ir, op, shape) = (self.ir, operation(instruction), self.shape(instruction));
        let mut holds = ir.module.int(1).int(1);
        let of_operand = |operand: Value| match self
            .analysis
            .narrow_index(instruction, operand)
            .filter(|_| op == Op::Gep)
        {
            Some(narrow) => self
                .bases(narrow)
                .into_iter()
                .map(|it| ir.cast(Op::SExt, it, operand.ty()))
                .collect(),
            None => {
                holds = self.both(holds, self.holds(operand));
                self.bases(operand)
            }
        };
        let operands: Vec<Vec<_>> = instruction.operands().into_iter().map(of_operand).collect();
        let mut parts = Vec::new();
        for group in 0..if shape.is_uniform() { 1 } else { self.groups } {
            let operands: Vec<_> = operands.iter().map(|it| it[group]).collect();
            let base = if op == Op::Add {
                ir.binary(op, operands[0], operands[1])
            } else {
                ir.redo(instruction, &operands)
            };
            if matches!(op, Op::ZExt | Op::SExt) && shape.kind == Kind::Checked {
                holds = self.both(
                    holds,
                    self.does_not_wrap(op, operands[0], shape.stride * (self.group as i64 - 1)),
                );
            }
            parts.push(base);
        }
        parts.extend((shape.kind == Kind::Checked).then_some(holds));
        parts
    }

    /// Whether adding `span` to a narrow base stays within what that extension takes it for.
    fn does_not_wrap(&self, extension: Op, base: Value, span: i64) -> Value {
        let least = if extension == Op::SExt { -1i64 << (base.ty().bits() - 1) } else { 0 };
        let (predicate, limit) = match (extension, span >= 0) {
            (Op::SExt, true) => (Compare::Sle, !least),
            (Op::SExt, false) => (Compare::Sge, least),
            (_, true) => (Compare::Ule, !least),
            (_, false) => (Compare::Uge, least),
        };
        self.ir.is(predicate, self.ir.freeze(base), limit - span)
    }

    fn lanewise(&self, instruction: Value) -> Value {
        let op = instruction.op();
        let may_be_scalar = |index| op == Op::Gep || op == Op::Select && index == 0;
        let widen = |(index, it): (usize, Value)| {
            if may_be_scalar(index) && self.shape(it).is_uniform() {
                self.scalar(it)
            } else {
                self.vector(it)
            }
        };
        let operands: Vec<_> = instruction.operands().into_iter().enumerate().map(widen).collect();
        match op.is_division() {
            true => self.divide(op, operands[0], operands[1]),
            false => self.ir.redo(instruction, &operands),
        }
    }

    /// x86-64 has no vector division of integers, but a double holds any quotient of 32 bits exactly.
    fn divide(&self, op: Op, dividend: Value, divisor: Value) -> Value {
        let (ir, ty) = (self.ir, dividend.ty());
        let (is_signed, is_quotient) =
            (matches!(op, Op::SDiv | Op::SRem), matches!(op, Op::SDiv | Op::UDiv));
        if ty.scalar().bits() > 32 {
            let is_narrow = self.all(ir.is(
                Compare::Eq,
                ir.with(Op::LShr, ir.binary(Op::Or, dividend, divisor), 32),
                0,
            ));
            let narrow = || {
                let op = if is_quotient { Op::UDiv } else { Op::URem };
                Some(ir.resize(
                    self.divide(op, ir.resize(dividend, 32), ir.resize(divisor, 32)),
                    ty.scalar().bits(),
                ))
            };
            let wide = || {
                self.each_lane(false, &[dividend, divisor], &[ty.scalar()], |it| {
                    vec![ir.binary(op, it[0], it[1])]
                })
                .pop()
            };
            return ir.either(is_narrow, narrow, wide).expect("both give one");
        }
        if divisor.is_constant() {
            return ir.binary(op, dividend, divisor);
        }
        let (to, from) =
            if is_signed { (Op::SiToFp, Op::FpToSi) } else { (Op::UiToFp, Op::FpToUi) };
        let [a, b] = [dividend, divisor].map(|it| ir.cast(to, it, ir.module.f64()));
        let quotient = ir.cast(from, ir.binary(Op::FDiv, a, b), ty);
        if is_quotient {
            quotient
        } else {
            ir.binary(Op::Sub, dividend, ir.binary(Op::Mul, quotient, divisor))
        }
    }

    fn mathematics(&self, call: Value) -> Option<Vec<Value>> {
        let ir = self.ir;
        if let Some(function) = math::Function::of(call, self.entry.level) {
            // The library is slow on the values that inactive lanes tend to have.
            let argument =
                |it: Value| self.active_or(self.vector(it), it.ty().vector(self.lanes).float(1.0));
            return Some(vec![
                function.call(ir, &call.arguments().into_iter().map(argument).collect::<Vec<_>>()),
            ]);
        }
        let name = call.intrinsic().filter(|it| math::is_lanewise(it))?;
        let ty = call.operand(0).ty();
        // Any argument of another type is a constant flag.
        let arguments: Vec<_> = call
            .arguments()
            .into_iter()
            .map(|it| if it.ty() == ty { self.vector(it) } else { it })
            .collect();
        let result = ir.apply(&name, &arguments).with_flags_of(call);
        Some(call.ty().fields().map_or(vec![result], |fields| {
            (0..fields.len()).map(|it| ir.field(result, it)).collect()
        }))
    }

    fn primitive(&self, call: Value, primitive: Primitive) -> Vec<Value> {
        let (ir, context) = (self.ir, self.entry.context);
        match primitive {
            Primitive::Read(register) => return self.register(register),
            Primitive::Restore => return self.restore(call),
            Primitive::Shuffle => return vec![self.shuffle(call)],
            Primitive::Ballot => return vec![self.ballot(call)],
            Primitive::Active => return vec![self.bits(self.mask.get())],
            Primitive::Save => self.save(call),
            Primitive::Report => self.report(call),
            Primitive::Stop => {
                _ = ir.store(self.place.stopped[&constant(call, 0)], self.bits(self.mask.get()))
            }
            Primitive::Service if constant(call, 0) == service::PAUSE => {
                call_service(ir, context, &call.arguments())
            }
            Primitive::Service => {
                let arguments =
                    call.arguments().into_iter().map(|it| self.vector(it)).collect::<Vec<_>>();
                self.as_each_thread(&arguments, &[], |arguments| {
                    call_service(ir, context, arguments);
                    Vec::new()
                });
            }
            _ => unreachable!("the cut leaves no {primitive:?} in a region"),
        }
        Vec::new()
    }

    pub fn register(&self, register: Register) -> Vec<Value> {
        let (ir, module, shape) = (self.ir, self.ir.module, self.analysis.of_register(register));
        let (word, packing) = (module.int(32), self.entry.layout.packing);
        // LLVM learns the alignment and the range from the masks.
        let known = |value| ir.with(Op::And, value, 2047 & (-1 << shape.zeros));
        let first = |field: usize| {
            let load = |group| {
                known(ir.load(
                    word,
                    ir.at(self.place.unit, offset_of!(Unit, first) + 16 * group + 4 * field),
                ))
            };
            (0..self.groups).map(load).collect()
        };
        let lanes =
            |ty: Type| (0..self.groups).map(|it| ty.int((it * self.group) as i64)).collect();
        match register {
            Register::Thread(axis) if packing == Packing::Packed => {
                let all = ir.load(
                    module.ptr(),
                    ir.at(self.entry.context, offset_of!(Context, coordinates)),
                );
                let count =
                    ir.load(word, ir.at(self.entry.context, offset_of!(Context, unit_count)));
                let index = ir.binary(Op::URem, ir.resize(self.place.index, 32), count);
                let own =
                    ir.index(module.int(8).array(size_of::<Coordinates>() as u64), all, index);
                vec![known(ir.load(word.vector(LANES), ir.at(own, 4 * LANES * axis)).aligned(4))]
            }
            Register::Thread(0) | Register::Number
                if packing == Packing::Line && !self.entry.kernel.has(flag::BATCHES) =>
            {
                let first = ir.with(Op::Mul, self.place.index, self.lanes as i64);
                ir.intrinsic("assume", &[], &[ir.is(Compare::Ult, first, MAX_THREADS.into())]);
                vec![ir.resize(first, 32)]
            }
            Register::Thread(0) if packing == Packing::Tile => vec![word.zero(); self.groups],
            Register::BlockSize(0) if packing == Packing::Tile => vec![word.int(self.group as i64)],
            Register::Thread(axis) => first(axis),
            Register::Number => first(3),
            Register::Lane => lanes(word),
            Register::FrameLane => lanes(module.int(64)),
            Register::Frame => vec![self.place.frame],
            Register::Block(0) if self.entry.kernel.has(flag::BATCHES) => {
                vec![ir.binary(
                    Op::Add,
                    self.entry.block_x,
                    ir.load(word, ir.at(self.place.unit, offset_of!(Unit, block))),
                )]
            }
            Register::Block(0) => vec![self.entry.block_x],
            _ => Vec::from_iter(self.entry.invariant(register)),
        }
    }
}
