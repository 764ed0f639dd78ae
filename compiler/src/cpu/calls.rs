//! The call graph: what to inline, and what a function may do through those that it calls.

use rustc_hash::{FxHashMap, FxHashSet};

use super::primitives::Primitive;
use crate::llvm::{Module, Op, Value};

/// The most unoptimised instructions that inlining one function may add to a module. A call that
/// stays is made for one thread at a time.
const MOST_GROWTH: usize = 60_000;

pub struct Calls {
    /// The definitions that each one calls, once for each call.
    callees: FxHashMap<Value, Vec<Value>>,
}

impl Calls {
    /// A call through a pointer counts as one of each function whose address is taken.
    pub fn new(module: &Module) -> Self {
        let functions = module.definitions();
        let is_pointed_to = |it: &Value| {
            it.users()
                .iter()
                .any(|user| user.callee() != Some(*it) || user.arguments().contains(it))
        };
        let pointed_to: Vec<_> = functions.iter().copied().filter(is_pointed_to).collect();
        let targets = |call: Value| match call.callee() {
            Some(callee) => Vec::from_iter((!callee.is_declaration()).then_some(callee)),
            None if call.op() == Op::Call && call.assembly().is_none() => pointed_to.clone(),
            None => Vec::new(),
        };
        let callees =
            |function: Value| function.instructions().into_iter().flat_map(targets).collect();
        Self { callees: functions.iter().map(|&it| (it, callees(it))).collect() }
    }

    /// The functions that this one may lead to. It is among them only if it is recursive.
    pub fn reached_from(&self, function: Value) -> Vec<Value> {
        let (mut all, mut seen, mut next) = (Vec::new(), FxHashSet::default(), vec![function]);
        while let Some(caller) = next.pop() {
            let new = self.callees[&caller].iter().filter(|&&it| seen.insert(it));
            new.for_each(|&it| [&mut all, &mut next].into_iter().for_each(|list| list.push(it)));
        }
        all
    }

    /// The functions that call such a primitive, however indirectly.
    fn leading_to(&self, test: impl Fn(Primitive) -> bool) -> FxHashSet<Value> {
        let calls = |it: &Value| Primitive::all_in(*it).iter().any(|call| test(call.1));
        let mut found: FxHashSet<_> = self.callees.keys().copied().filter(calls).collect();
        loop {
            let leads = |(caller, callees): (&Value, &Vec<Value>)| {
                (!found.contains(caller) && callees.iter().any(|it| found.contains(it)))
                    .then_some(*caller)
            };
            match self.callees.iter().filter_map(leads).collect::<Vec<_>>() {
                more if more.is_empty() => return found,
                more => found.extend(more),
            }
        }
    }

    /// Marks all that can be inlined without making the module much larger, and all that waits.
    pub fn mark_for_speed(&self, module: &Module) {
        let (waiters, mut sizes) = (self.leading_to(Primitive::waits), FxHashMap::default());
        module
            .definitions()
            .into_iter()
            .for_each(|it| _ = self.size_at_call(it, &waiters, &mut sizes));
    }

    fn size_at_call(
        &self,
        function: Value,
        waiters: &FxHashSet<Value>,
        sizes: &mut FxHashMap<Value, usize>,
    ) -> usize {
        if let Some(&size) = sizes.get(&function) {
            return size;
        }
        // That stands for it in a recursive call.
        sizes.insert(function, 1);
        let instructions = function.instructions();
        let callees =
            instructions.iter().filter_map(|it| it.callee()).filter(|it| !it.is_declaration());
        let size = callees
            .map(|it| self.size_at_call(it, waiters, sizes))
            .fold(instructions.len(), usize::saturating_add);
        let growth = size.saturating_mul(function.users().len().saturating_sub(1));
        // A small function adds to each caller about what the call did.
        if growth <= MOST_GROWTH || size <= MOST_GROWTH / 50 || waiters.contains(&function) {
            function.with_attributes(&["alwaysinline"]);
            sizes.insert(function, size);
        }
        sizes[&function]
    }

    /// Marks only what asks for the active mask, which follows from the place of each call.
    pub fn mark_for_debugging(&self) {
        for function in self.leading_to(|it| it == Primitive::Active) {
            function.with_attributes(&["alwaysinline"]);
        }
    }
}
