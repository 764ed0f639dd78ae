//! The host's accesses, and the places where it may have waited for target tasks.

use davit_common::instrumentation::{PAGE_BITS, PAGE_SLOTS, SHORT_ACCESS, flag, symbol};
use rustc_hash::FxHashSet;

use super::accesses::{
    Access, Size, can_split, escapes, instructions_to_split, is_of_constant, variables, with_line,
};
use crate::llvm::{Builder, Compare, Linkage, Module, Op, Value, base_of};

/// Parts of the names of libomp's functions that may wait for tasks, or for a thread that has.
const WAITS: [&str; 7] =
    ["barrier", "wait", "taskgroup", "fork", "reduce", "copyprivate", "serialized"];

/// The C library's functions that use the program's data: for each buffer its argument and flags,
/// and the arguments whose product is its size.
const BUFFERS: [(&str, usize, u16, &[usize]); 8] = [
    ("fwrite", 0, flag::READS, &[1, 2]),
    ("fread", 0, flag::WRITES, &[1, 2]),
    ("write", 1, flag::READS, &[2]),
    ("read", 1, flag::WRITES, &[2]),
    ("memcmp", 0, flag::READS, &[2]),
    ("memcmp", 1, flag::READS, &[2]),
    ("bcmp", 0, flag::READS, &[2]),
    ("bcmp", 1, flag::READS, &[2]),
];

pub fn run(module: &Module) {
    let ir = &Builder::new(module);
    for function in module.definitions() {
        let (variables, instructions) =
            (variables(module, function), instructions_to_split(function));
        let can_split = can_split(function);
        let shared: FxHashSet<_> =
            variables.iter().map(|it| it.0).filter(|&it| escapes(it)).collect();
        let private: FxHashSet<_> =
            variables.iter().map(|it| it.0).filter(|it| !shared.contains(it)).collect();
        // What was at its place before is of no more concern.
        let births: Vec<_> = variables
            .iter()
            .filter(|it| shared.contains(&it.0))
            .flat_map(|&it| births(it))
            .collect();
        for (instruction, access) in births {
            check(ir, instruction, &access, can_split);
        }
        // An atomic access is how the host talks to a kernel that is running.
        for instruction in
            instructions.into_iter().filter(|it| it.address().is_none() || !it.is_atomic())
        {
            for access in
                Access::all_of(ir, instruction).into_iter().chain(buffers(ir, instruction))
            {
                if !private.contains(&base_of(access.address)) && !is_of_constant(&access) {
                    check(ir, instruction, &access, can_split);
                }
            }
            let callee = instruction.callee().map(Value::name).unwrap_or_default();
            if callee.starts_with("__kmpc_") && WAITS.iter().any(|it| callee.contains(it)) {
                instruction.next().into_iter().for_each(|it| note_wait(ir.before(it)));
            }
        }
        // A task of the host's may depend on target tasks.
        if function.name().starts_with(".omp_task_entry.") {
            note_wait(ir.at_start(function.entry()));
        }
    }
    let announce = module.declare(symbol::HOST, module.void().function(&[]));
    module
        .add_variable("__davit_check_constructor", module.ptr(), Some(announce))
        .linked(Linkage::Weak)
        .hidden()
        .in_section(".init_array.00001")
        .aligned(8);
}

fn note_wait(ir: &Builder) {
    ir.call_named(ir.module.void(), symbol::WAITED, &[]).target().with_attributes(&["nounwind"]);
}

/// A write of the whole variable, before each instruction at which its life has just begun.
fn births((variable, size): (Value, u64)) -> Vec<(Value, Access)> {
    let mut starts = variable.users();
    starts.retain(|it| it.intrinsic().as_deref() == Some("lifetime.start"));
    starts.extend(starts.is_empty().then_some(variable));
    let after = |start: Value| {
        std::iter::successors(start.next(), |it| it.next()).find(|it| it.op() != Op::Alloca)
    };
    let write = |place| (place, Access::new(variable, Size::Fixed(size), flag::WRITES));
    starts.into_iter().filter(|_| size > 0).filter_map(after).map(write).collect()
}

fn buffers(ir: &Builder, call: Value) -> Vec<Access> {
    let Some(name) = call.callee().filter(|it| it.is_declaration()).map(Value::name) else {
        return Vec::new();
    };
    let arguments = call.arguments();
    let access = |&(_, buffer, flags, factors): &(&str, usize, u16, &[usize])| {
        let address = *arguments.get(buffer).filter(|it| it.ty().is_pointer())?;
        let factor = |&it: &usize| arguments.get(it).copied().filter(|it| it.ty().is_int());
        let factors = factors.iter().map(factor).collect::<Option<Vec<_>>>()?;
        let size = factors.into_iter().fold(ir.before(call).module.i64(1), |all, it| {
            ir.binary(Op::Mul, all, ir.resize(it, 64))
        });
        Some(Access::new(address, Size::of(size), flags))
    };
    BUFFERS.iter().filter(|it| it.0 == name).filter_map(access).collect()
}

/// Whether the count of an address's page is not zero.
fn is_watched(ir: &Builder, address: Value) -> Value {
    let module = ir.module;
    let table = module
        .variable(symbol::PAGES)
        .unwrap_or_else(|| module.add_variable(symbol::PAGES, module.ptr(), None));
    let table = ir.load(module.ptr(), table).annotate("invariant.load", None, &[]);
    let page = ir.with(Op::LShr, ir.cast(Op::PtrToInt, address, module.int(64)), PAGE_BITS.into());
    let slot = ir.index(module.int(16), table, ir.with(Op::And, page, PAGE_SLOTS as i64 - 1));
    ir.is(Compare::Ne, ir.load(module.int(16), slot), 0)
}

fn check(ir: &Builder, instruction: Value, access: &Access, can_split: bool) {
    ir.before(instruction)
        .locate(with_line(instruction).location().or(ir.function().root_location()));
    let call = || {
        for (flag, name) in [(flag::READS, symbol::READ), (flag::WRITES, symbol::WRITE)] {
            if access.flags & flag != 0 {
                let call =
                    ir.call_named(ir.module.void(), name, &[access.address, access.size.value(ir)]);
                // The checker finds the line from the return address.
                call.target().with_attributes(&["nounwind", "nomerge"]);
            }
        }
    };
    match (access.condition, access.size) {
        (Some(_), _) if !can_split => {}
        (Some(condition), _) => ir.before_if(instruction, condition, call),
        (_, Size::Fixed(size)) if can_split && size <= SHORT_ACCESS as u64 => {
            ir.before_if(instruction, is_watched(ir, access.address), call)
        }
        _ => call(),
    }
}
