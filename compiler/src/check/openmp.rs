//! The events of OpenMP's target regions. The runtime itself reports how their threads synchronise.

use davit_common::instrumentation::{Event, symbol};

use super::accesses::{escapes, variables};
use super::events::{Events, Site};
use crate::llvm::{Builder, Linkage, Module, Op, Value, uses};

/// The calls by which a function gives its variables to other threads.
const FORKS: [&str; 4] =
    ["__kmpc_fork_call", "__kmpc_fork_call_if", "__kmpc_fork_teams", "__kmpc_parallel_60"];

pub struct Regions<'m>(Events<'m>);

/// The image gets both functions when it is loaded, so its link does not need them.
fn report(ir: &Builder, [site, address, operand]: [Value; 3]) {
    let thread = ir.call_named(ir.module.ptr(), symbol::THREAD, &[]);
    // It has no effect, and one result throughout a call, so the optimiser keeps just one.
    thread.target().linked(Linkage::ExternalWeak).with_attributes(&[
        "nounwind",
        "willreturn",
        "memory",
        "speculatable",
    ]);
    let call = ir.call_named(ir.module.void(), symbol::EVENT, &[thread, site, address, operand]);
    call.target().linked(Linkage::ExternalWeak).with_attributes(&["nounwind", "nomerge"]);
}

/// Whether the compiler has made the function of a construct's body.
fn is_outlined(function: Value) -> bool {
    function.name().starts_with("__omp_offloading_") || function.name().contains("omp_outlined")
}

/// Whether a value only goes into what is stored in `variable`.
fn only_updates(value: Value, variable: Value) -> bool {
    value.users().into_iter().all(|user| match user.op() {
        Op::Store => user.address() == Some(variable),
        op => (op.is_arithmetic() || user.intrinsic().is_some()) && only_updates(user, variable),
    })
}

impl<'m> Regions<'m> {
    pub fn new(module: &'m Module) -> Self {
        Self(Events::new(module, report))
    }

    /// Reports the scalars that a region is given by value and assigns to, only to drop the result.
    /// clang keeps such a one in a variable called `NAME.addr`.
    pub fn note_discarded_results(&self) {
        let module = self.0.ir.module;
        for function in module.definitions().into_iter().filter(|&it| is_outlined(it)) {
            let all = variables(module, function);
            // A loop has a copy of its counter by the same name, and assigns to the original when it ends.
            let has_copy = |name: &str| {
                all.iter()
                    .any(|it| it.0.name().trim_end_matches(|it: char| it.is_ascii_digit()) == name)
            };
            for &(variable, _) in &all {
                let (users, name) = (variable.users(), variable.name());
                let is_unused = |&it: &Value| match it.op() {
                    Op::Load => only_updates(it, variable),
                    op => op == Op::Store && it.address() == Some(variable),
                };
                let assigns = |it: &&Value| it.op() == Op::Store && !it.operand(0).is_parameter();
                if let Some(name) = name.strip_suffix(".addr").filter(|it| !has_copy(it))
                    && let Some(&store) = users.iter().find(assigns)
                    && users.iter().all(is_unused)
                {
                    self.0.ir.before(function.entry().terminator());
                    self.0.add_plain(Site { name, ..Event::Discard.into() }, store);
                }
            }
        }
    }

    /// An outlined body is given the arrays of the code around it by reference, with their sizes.
    pub fn guard_arrays(&self) {
        let module = self.0.ir.module;
        for function in module.definitions() {
            // The size that one of variable length is given is that of its elements.
            let has_lengths = function.parameters().iter().any(|it| it.name().starts_with("vla"));
            let size_of = |base: Value| {
                let index = function.parameters().iter().position(|&it| it == base)?;
                let is_array =
                    |(user, _): (Value, Value)| user.address().is_some_and(|it| it != base);
                let size = function.attribute(Some(index), "dereferenceable")?;
                let is_local =
                    function.name().contains("omp_outlined") && size > 16 && !has_lengths;
                (is_local && uses(base).into_iter().any(is_array)).then_some(size)
            };
            self.0.guard_arrays(function, size_of);
        }
    }

    pub fn add_events(&self) {
        let (events, ir) = (&self.0, &self.0.ir);
        for function in ir.module.definitions() {
            let is_fork = |it: &Value| it.callee().is_some_and(|it| FORKS.contains(&&*it.name()));
            let fork = function.instructions().into_iter().find(is_fork);
            let mut shared =
                if fork.is_some() { variables(ir.module, function) } else { Vec::new() };
            shared.retain(|&(variable, _)| escapes(variable) && !variable.name().starts_with('.'));
            let is_tracked =
                |base: Value| base.op() != Op::Alloca || shared.iter().any(|it| it.0 == base);
            events.add_accesses(function, |base| is_tracked(base).then_some(0));
            shared.iter().for_each(|&(variable, size)| self.declare(function, variable, size));
            if function.name().starts_with("__omp_offloading_") {
                // The runtime takes a kernel that can reach this call to be instrumented.
                let start = function.entry().terminator();
                ir.before(start);
                events.add_plain(Event::Forget.into(), start);
            }
        }
    }

    /// The variable then lives for the whole call, so that it shares its place with no other.
    fn declare(&self, function: Value, variable: Value, size: u64) {
        let (events, ir, name) = (&self.0, &self.0.ir, variable.name());
        let is_marker = |it: &Value| it.intrinsic().is_some_and(|it| it.starts_with("lifetime."));
        variable.users().into_iter().filter(is_marker).for_each(Value::erase);
        let operands = [variable, ir.module.i64(size as i64)];
        let after = std::iter::successors(variable.next(), |it| it.next());
        let (first, last) =
            (after.clone().find(|it| it.op() != Op::Alloca), function.entry().terminator());
        ir.before(first.unwrap_or(last));
        events.add(Site { name: &name, ..Event::Declare.into() }, last, operands);
        for exit in function.instructions().into_iter().filter(|it| it.op() == Op::Ret) {
            ir.before(exit);
            events.add(Event::Forget.into(), exit, operands);
        }
    }
}
