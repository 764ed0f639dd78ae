//! Code that runs as one thread: a kernel's thread entry, and functions that were not inlined. Its
//! primitives read the context, and call the runtime through that.

use std::mem::offset_of;

use davit_common::grid::{Context, Requests, service};
use davit_common::instrumentation::Lanes;

use super::kernel::Kernel;
use super::primitives::{Primitive, Register};
use super::private::own;
use super::request::Request;
use crate::llvm::{Builder, Linkage, Module, Op, Value};

/// Where a function that was not inlined finds the context. A module has it only if one needs it.
const CURRENT: &str = "__davit_context";

fn current(ir: &Builder) -> Option<Value> {
    Some(ir.apply("threadlocal.address", &[ir.module.variable(CURRENT)?]))
}

/// Makes a context the one that the module's functions find on this system thread.
pub fn publish(ir: &Builder, context: Value) {
    current(ir).into_iter().for_each(|place| _ = ir.store(place, context));
}

/// Calls the runtime, which may run other blocks before it returns.
pub fn call_service(ir: &Builder, context: Value, arguments: &[Value]) {
    let service = ir.load(ir.module.ptr(), ir.at(context, offset_of!(Context, service)));
    ir.call(ir.module.void(), service, &[&[context], arguments].concat());
    publish(ir, context);
}

/// Tells the runtime of an event. The rest are the fields of [`Lanes`].
pub fn call_report(ir: &Builder, context: Value, site: Value, lanes: [Value; 4]) {
    let (module, record) =
        (ir.module, ir.variable(ir.module.int(64).array(size_of::<Lanes>() as u64 / 8)));
    let offsets = [
        offset_of!(Lanes, first),
        offset_of!(Lanes, mask),
        offset_of!(Lanes, addresses),
        offset_of!(Lanes, operands),
    ];
    offsets.into_iter().zip(lanes).for_each(|(offset, it)| _ = ir.store(ir.at(record, offset), it));
    let report = ir.load(module.ptr(), ir.at(context, offset_of!(Context, report)));
    ir.call(module.void(), report, &[context, site, record]);
}

pub fn read(ir: &Builder, context: Value, register: Register) -> Value {
    let word = |offset, index| ir.load(ir.module.int(32), ir.at(context, offset + 4 * index));
    let pointer = |offset| ir.load(ir.module.ptr(), ir.at(context, offset));
    let below = |limit: u32, value: Value| {
        value.annotate("range", None, &[ir.module.i32(0), ir.module.i32(limit)])
    };
    match register {
        Register::Thread(axis) => word(offset_of!(Context, thread), axis),
        Register::Number => word(offset_of!(Context, thread), 3),
        Register::Lane => ir.with(Op::And, read(ir, context, Register::Number), 31),
        Register::Block(axis) => word(offset_of!(Context, block), axis),
        Register::BlockSize(axis) => below(1025, word(offset_of!(Context, block_size), axis)),
        Register::GridSize(axis) => word(offset_of!(Context, grid_size), axis),
        Register::DynamicSharedBytes => word(offset_of!(Context, dynamic_shared_bytes), 0),
        Register::Shared => pointer(offset_of!(Context, shared)),
        Register::Frame => pointer(offset_of!(Context, frame)),
        Register::FrameLane => ir.resize(word(offset_of!(Context, lane), 0), 64),
    }
}

/// Has each primitive that waits suspend the thread's fibre.
pub fn suspend_at_waits(module: &Module, function: Value) {
    let ir = Builder::new(module);
    for (call, primitive) in Primitive::all_in(function) {
        let which = match primitive {
            Primitive::Exit => service::EXIT,
            _ if primitive.waits() => service::SUSPEND,
            _ => continue,
        };
        Request::of(call, primitive).post(ir.before(call), 0);
        Primitive::Service.call(&ir, module.void(), &[module.i32(which), module.i32(0)]);
        if call.is_used() {
            call.replace_uses(Request::answer(&ir));
        }
        call.erase();
    }
}

/// Replaces a function's primitives. None of them waits.
pub fn lower(module: &Module, function: Value, context: Value) {
    let ir = Builder::new(module);
    for (call, primitive) in Primitive::all_in(function) {
        ir.before(call);
        match primitive {
            Primitive::Read(register) => call.replace_uses(read(&ir, context, register)),
            Primitive::Service => call_service(&ir, context, &call.arguments()),
            Primitive::Report => {
                let [address, operand] = [1, 2].map(|index| {
                    let variable = ir.variable(module.int(64));
                    ir.store(variable, call.operand(index));
                    variable
                });
                let thread = read(&ir, context, Register::Number);
                call_report(
                    &ir,
                    context,
                    call.operand(0),
                    [thread, module.i32(1), address, operand],
                );
            }
            Primitive::Missing => call.replace_uses(call.ty().zero()),
            _ => unreachable!("{primitive:?} is only in vector code"),
        }
        call.erase();
    }
}

/// The same, for a function that is not given the context.
pub fn lower_callee(module: &Module, function: Value) {
    if Primitive::all_in(function).is_empty() {
        return;
    }
    if module.variable(CURRENT).is_none() {
        module
            .add_variable(CURRENT, module.ptr(), Some(module.ptr().zero()))
            .linked(Linkage::Internal)
            .thread_local();
    }
    let ir = Builder::new(module);
    let place = current(ir.at_start(function.entry())).expect("it has just been added");
    lower(module, function.with_attributes(&["noinline"]), ir.load(module.ptr(), place));
}

/// Adds the thread entry, which calls the body from the site that the frame names.
pub fn add_entry(module: &Module, kernel: &Kernel, body: Value) -> Value {
    let entry = module.define(&kernel.thread_name(), module.int(8).function(&[module.ptr()]));
    let (ir, context) = (Builder::new(module), entry.parameters()[0]);
    publish(ir.at_start(entry.entry()), context);
    let arguments = ir.load(module.ptr(), ir.at(context, offset_of!(Context, arguments)));
    let site = match kernel.sites.is_empty() {
        true => module.i32(0),
        false => ir.load(module.int(32), own(&ir, offset_of!(Requests, site), 4)),
    };
    let waits = ir.call(module.int(1), body, &[arguments, module.int(1).zero(), site]);
    ir.ret(Some(ir.resize(waits, 8)));
    entry
}
