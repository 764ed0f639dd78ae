//! Has a kernel report its events to the checker.

use davit_common::grid::flag::REPORTS;
use davit_common::instrumentation::{Event, flag};

use super::kernel::Kernel;
use super::primitives::Primitive;
use super::shared;
use crate::check::events::Events;
use crate::check::{allow_speculation, forbid_speculation};
use crate::llvm::{Builder, Module, Op, Value};

pub struct Reports<'m>(Events<'m>);

fn report(ir: &Builder, arguments: [Value; 3]) {
    let call = Primitive::Report.call(ir, ir.module.void(), &arguments);
    call.target().with_attributes(&["nomerge"]);
}

impl<'m> Reports<'m> {
    /// Call it before the module is optimised.
    pub fn new(module: &'m Module) -> Self {
        forbid_speculation(module);
        Self(Events::new(module, report))
    }

    /// Call it once functions have been inlined. The runtime knows the size of dynamic shared memory.
    pub fn guard_arrays(&self) {
        let module = self.0.ir.module;
        let size_of = |base: Value| {
            (shared::is_variable(base) && !base.is_declaration())
                .then(|| module.size_of(base.value_type()))
        };
        module.definitions().into_iter().for_each(|it| self.0.guard_arrays(it, size_of));
    }

    /// Call it before shared memory is placed.
    pub fn add_events(&self, kernels: &mut [Kernel]) {
        let (events, ir, module) = (&self.0, &self.0.ir, self.0.ir.module);
        let bodies = kernels.iter().filter_map(|it| module.function(&it.body_name()));
        let arguments: Vec<_> = bodies.map(|body| body.parameters()[0]).collect();
        let flags_of = |base: Value| match base {
            _ if base.op() == Op::Alloca || arguments.contains(&base) => None,
            _ => Some(if shared::is_variable(base) { flag::SHARED } else { 0 }),
        };
        for function in module.definitions() {
            events.add_accesses(function, flags_of);
            for (call, primitive) in Primitive::all_in(function) {
                let (event, operands) = match primitive {
                    Primitive::Barrier => (Event::Barrier, [module.i64(0); 2]),
                    Primitive::Shuffle => (Event::Warp, [call.operand(0), call.operand(2)]),
                    Primitive::Ballot => (Event::Warp, [call.operand(0), module.i64(-1)]),
                    _ => continue,
                };
                ir.before(call.next().expect("a call is no terminator"));
                events.add(event.into(), call, operands);
            }
        }
        kernels.iter_mut().for_each(|kernel| kernel.flags |= REPORTS);
        allow_speculation(module);
    }
}
