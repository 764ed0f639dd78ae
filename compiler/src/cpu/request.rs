//! How a primitive that waits is put to the runtime.

use std::mem::offset_of;

use davit_common::grid::{Requests, question};

use super::primitives::Primitive;
use super::private::own;
use crate::llvm::{Builder, Value};

pub struct Request {
    pub question: u32,
    /// The offset of each field of [`Requests`] that it sets besides, and the value.
    pub fields: Vec<(usize, Value)>,
}

impl Request {
    pub fn of(call: Value, primitive: Primitive) -> Self {
        let (question, count) = match primitive {
            Primitive::Barrier => (question::BARRIER, 1),
            Primitive::Shuffle => (question::SHUFFLE, 3),
            Primitive::Ballot => (question::BALLOT, 2),
            Primitive::Active | Primitive::Turn => (question::ACTIVE, 1),
            _ => (question::YIELD, 0),
        };
        let offsets = [
            offset_of!(Requests, detail),
            offset_of!(Requests, value),
            offset_of!(Requests, source),
        ];
        Self { question, fields: offsets.into_iter().zip(call.arguments()).take(count).collect() }
    }

    /// Writes it in the running thread's frame.
    pub fn post(&self, ir: &Builder, site: u32) {
        let known =
            [(offset_of!(Requests, site), site), (offset_of!(Requests, question), self.question)];
        for (offset, value) in known
            .map(|(offset, it)| (offset, ir.module.i32(it)))
            .into_iter()
            .chain(self.fields.clone())
        {
            ir.store(own(ir, offset, 4), value);
        }
    }

    pub fn answer(ir: &Builder) -> Value {
        ir.load(ir.module.int(32), own(ir, offset_of!(Requests, value), 4))
    }
}
