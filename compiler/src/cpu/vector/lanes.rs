//! Doing something for one active lane after another.

use std::mem::offset_of;

use davit_common::grid::{Context, Unit};

use super::super::primitives::Register;
use super::super::thread::call_report;
use super::values::Emitter;
use crate::llvm::{Compare, Op, Type, Value};

impl Emitter<'_> {
    /// Extends an integer, or a vector of them, to a width that memory has.
    pub fn widened(&self, value: Value) -> Value {
        let ty = value.ty().scalar();
        if ty.is_int() {
            self.ir.resize(value, ty.bits().next_power_of_two().max(8))
        } else {
            value
        }
    }

    fn array_of(&self, element: Type) -> Value {
        let (ty, mut spare) =
            (self.widened(element.zero()).ty().vector(self.lanes), self.spare.borrow_mut());
        match spare.iter().position(|it| it.allocated_type() == ty) {
            Some(index) => spare.swap_remove(index),
            None => self.ir.variable(ty).aligned(64),
        }
    }

    /// Gives `body` a lane's values of the operands that are vectors, and the others as they are.
    /// Returns a vector of each of its results, which have these types. It `unrolls` a short body that
    /// is likely to be hot.
    pub fn each_lane(
        &self,
        unrolls: bool,
        operands: &[Value],
        results: &[Type],
        body: impl Fn(&[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let ir = self.ir;
        let narrowed =
            |value, ty: Type| if ty.is_int() { ir.resize(value, ty.bits()) } else { value };
        let spill = |&operand: &Value| {
            let array = operand.ty().lanes().map(|_| self.array_of(operand.ty().scalar()))?;
            ir.store(array, self.widened(operand)).aligned(64);
            Some(array)
        };
        let inputs: Vec<_> = operands.iter().map(spill).collect();
        let outputs: Vec<_> = results.iter().map(|&it| self.array_of(it)).collect();
        let visit = |lane: Value| {
            let element = |array: Value| ir.index(array.allocated_type().scalar(), array, lane);
            let read = |(&operand, array): (&Value, &Option<Value>)| {
                array.map_or(operand, |it| {
                    narrowed(
                        ir.load(it.allocated_type().scalar(), element(it)),
                        operand.ty().scalar(),
                    )
                })
            };
            let values = body(&operands.iter().zip(&inputs).map(read).collect::<Vec<_>>());
            outputs
                .iter()
                .zip(values)
                .for_each(|(&array, value)| _ = ir.store(element(array), self.widened(value)));
        };
        if self.is_full().is_constant() {
            ir.repeat(ir.module.i64(0), |lane| {
                let step = if unrolls { 16 } else { 1 };
                (0..step).for_each(|it| visit(ir.with(Op::Add, lane, it)));
                let next = ir.with(Op::Add, lane, step);
                (next, ir.is(Compare::Ne, next, self.lanes as i64))
            });
        } else {
            ir.repeat(ir.resize(self.bits(self.mask.get()), 64), |left| {
                visit(ir.apply("cttz", &[left, ir.module.int(1).int(1)]));
                let next = ir.binary(Op::And, left, ir.with(Op::Sub, left, 1));
                (next, ir.is(Compare::Ne, next, 0))
            });
        }
        let vectors = outputs
            .iter()
            .zip(results)
            .map(|(&array, &ty)| narrowed(ir.get(array).aligned(64), ty))
            .collect();
        self.spare.borrow_mut().extend(inputs.into_iter().flatten().chain(outputs));
        vectors
    }

    /// The same, for code that asks the context which thread it is.
    pub fn as_each_thread(
        &self,
        operands: &[Value],
        results: &[Type],
        body: impl Fn(&[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (ir, context) = (self.ir, self.entry.context);
        let vector = |register| {
            let (shape, parts) = (self.analysis.of_register(register), self.register(register));
            if shape.is_scalar() { self.spread(&parts, shape.stride) } else { parts[0] }
        };
        let place =
            [Register::Thread(0), Register::Thread(1), Register::Thread(2), Register::Number]
                .map(vector);
        ir.store(ir.at(context, offset_of!(Context, block)), self.register(Register::Block(0))[0]);
        self.each_lane(false, &[&place, operands].concat(), results, |values| {
            let (place, operands) = values.split_at(place.len());
            (0..).zip(place).for_each(|(index, &it)| {
                _ = ir.store(ir.at(context, offset_of!(Context, thread) + 4 * index), it)
            });
            body(operands)
        })
    }

    /// Tells the checker of an event of all the active lanes at once. They are a warp's.
    pub fn report(&self, call: Value) {
        let ir = self.ir;
        let [addresses, operands] = [1, 2].map(|index| {
            let (array, values) = (self.array_of(ir.module.int(64)), call.operand(index));
            ir.store(array, ir.freeze(self.vector(values))).aligned(64);
            array
        });
        let first =
            ir.load(ir.module.int(32), ir.at(self.place.unit, offset_of!(Unit, first) + 12));
        let lanes = [first, self.bits(self.mask.get()), addresses, operands];
        call_report(ir, self.entry.context, self.scalar(call.operand(0)), lanes);
        self.spare.borrow_mut().extend([addresses, operands]);
    }

    /// A vector from which each lane's address follows, and how. Narrow indices are less to move than pointers.
    pub fn addresses(&self, address: Value) -> (Value, impl Fn(Value) -> Value) {
        let operands = if address.op() == Op::Gep { address.operands() } else { Vec::new() };
        let extension = match operands
            .iter()
            .filter(|&&it| !self.shape(it).is_uniform())
            .collect::<Vec<_>>()[..]
        {
            [&index] if matches!(index.op(), Op::SExt | Op::ZExt) => Some(index),
            _ => None,
        };
        let complete = move |own: Value| {
            let operand = |&it: &Value| {
                if Some(it) == extension { self.ir.redo(it, &[own]) } else { self.scalar(it) }
            };
            extension.map_or(own, |_| {
                self.ir.redo(address, &operands.iter().map(operand).collect::<Vec<_>>())
            })
        };
        (self.vector(extension.map_or(address, |it| it.operand(0))), complete)
    }

    /// Runs any instruction as it is, and returns its parts.
    pub fn serially(&self, instruction: Value) -> Vec<Value> {
        let (ir, ty, operands) = (self.ir, instruction.ty(), instruction.operands());
        let flatten = |&it: &Value| {
            if self.shape(it).is_uniform() { self.parts(it) } else { self.fields(it) }
        };
        let flat: Vec<_> = operands.iter().map(flatten).collect();
        let results = ty.fields().unwrap_or_else(|| Vec::from_iter((!ty.is_void()).then_some(ty)));
        let body = |mut values: &[Value]| {
            let rebuild = |(operand, parts): (&Value, &Vec<Value>)| {
                let own = values.split_off(..parts.len()).expect("there is one for each part");
                if own[0].ty() == operand.ty() { own[0] } else { ir.aggregate(operand.ty(), own) }
            };
            let result =
                ir.copy(instruction, &operands.iter().zip(&flat).map(rebuild).collect::<Vec<_>>());
            ty.fields().map_or(vec![result], |fields| {
                (0..fields.len()).map(|it| ir.field(result, it)).collect()
            })
        };
        if instruction.op() == Op::Call
            && instruction.callee().is_none_or(|it| !it.is_declaration())
        {
            self.as_each_thread(&flat.concat(), &results, body)
        } else {
            self.each_lane(false, &flat.concat(), &results, body)
        }
    }
}
