//! Shared memory. Its variables are globals while the code is optimised, so that LLVM can tell them
//! apart. Then they become offsets from the block's own memory.

use davit_common::grid::ALIGNMENT;
use rustc_hash::{FxHashMap, FxHashSet};

use super::constants;
use super::kernel::Kernel;
use super::primitives::{Primitive, Register};
use crate::llvm::{Builder, Linkage, Module, Op, Value, base_of};

const SECTION: &str = "shared";
/// Every `extern __shared__` array starts here.
const DYNAMIC: &str = "__davit_dynamic_shared";

/// Moves a `__shared__` variable to the generic address space.
pub fn mark(module: &Module, variable: Value) {
    if variable.is_declaration() {
        let declare =
            || module.add_variable(DYNAMIC, module.int(8).array(0), None).in_section(SECTION);
        module.replace_variable(variable, module.variable(DYNAMIC).unwrap_or_else(declare));
    } else {
        // If it were internal, the optimiser would see no other thread, and keep it in a register.
        module.make_generic(variable).linked(Linkage::Weak).in_section(SECTION);
    }
}

/// Whether a value is such a variable, before it has been placed.
pub fn is_variable(value: Value) -> bool {
    value.is_variable() && value.section() == SECTION
}

/// Whether every way to a pointer starts at such a variable.
fn leads_into_variable(pointer: Value) -> bool {
    let (mut seen, mut pending) = (FxHashSet::default(), vec![pointer]);
    while let Some(base) = pending.pop().map(base_of) {
        match base.op() {
            _ if is_variable(base) || !seen.insert(base) => {}
            Op::Phi => pending.extend(base.operands()),
            Op::Select => pending.extend([base.operand(1), base.operand(2)]),
            _ => return false,
        }
    }
    true
}

/// Cuts the indices into shared memory to 32 bits, which is all that a GPU's addresses of it have.
/// Programs count on that when they write `(s + 1)[threadIdx.x - 1]`, whose index is unsigned.
pub fn wrap_indices(module: &Module, function: Value) {
    let ir = Builder::new(module);
    for offset in function.instructions() {
        if offset.op() == Op::Gep && leads_into_variable(offset) {
            for (place, index) in offset.operands().into_iter().enumerate() {
                if index.ty() == module.int(64) {
                    let low = ir.before(offset).cast(Op::Trunc, index, module.int(32));
                    offset.set_operand(place, ir.cast(Op::SExt, low, index.ty()));
                }
            }
            offset.allow_negative_offset();
        }
    }
}

/// Static variables are placed downwards from the start of the dynamic ones.
#[derive(Clone)]
struct Placement<'m> {
    module: &'m Module,
    /// How far below that each is, once it has a place.
    depths: FxHashMap<Value, Option<u64>>,
    bytes: u64,
}

impl Placement<'_> {
    fn depth(&mut self, variable: Value) -> Option<u64> {
        let size = self
            .depths
            .contains_key(&variable)
            .then(|| self.module.size_of(variable.value_type()))?;
        let vector = if size >= 64 { 64 } else { 1 };
        let alignment = u64::from(variable.alignment()).clamp(vector, ALIGNMENT as u64);
        let place = || {
            self.bytes = (self.bytes + size).next_multiple_of(alignment);
            self.bytes
        };
        Some(*self.depths.get_mut(&variable)?.get_or_insert_with(place))
    }

    fn apply(&mut self, function: Value) {
        let module = self.module;
        constants::replace(module, function, &mut |ir, constant| {
            let depth = self.depth(constant)?;
            let base = Primitive::Read(Register::Shared).call(ir, module.ptr(), &[]);
            Some(ir.offset(base, module.i64(-(depth as i64))))
        });
    }
}

/// Places the variables. Those of functions that were not inlined have one place for all kernels.
pub fn run(module: &Module, kernels: &mut [Kernel]) {
    let variables: Vec<_> = module.variables().into_iter().filter(|&it| is_variable(it)).collect();
    let depths = variables.iter().map(|&it| (it, it.is_declaration().then_some(0))).collect();
    let bodies: Vec<_> = kernels.iter().filter_map(|it| module.function(&it.body_name())).collect();
    let mut common = Placement { module, depths, bytes: 0 };
    module
        .definitions()
        .into_iter()
        .filter(|it| !bodies.contains(it))
        .for_each(|it| common.apply(it));
    for (kernel, body) in kernels.iter_mut().zip(bodies) {
        let mut own = common.clone();
        own.apply(body);
        kernel.shared_bytes = own.bytes;
    }
    for variable in variables {
        module.replace_variable(variable, module.ptr().poison());
    }
}
