//! The memory that an instruction reads and writes.

use davit_common::instrumentation::flag;

use crate::cpu::primitives::Primitive;
use crate::llvm::{Builder, Module, Op, Value, base_of, uses};

/// Code that reads unset items on purpose, and then leaves them out of its results.
const DISCARDING: [&str; 4] = ["/cub/", "/thrust/", "/cuda/std/", "/detail/cpu_threads.h"];

pub struct Access {
    pub address: Value,
    pub size: Size,
    /// Some of [`flag`]'s.
    pub flags: u16,
    pub alignment: u32,
    /// What a plain store writes.
    pub value: Option<Value>,
    /// For a lane of a masked access, whether it is made.
    pub condition: Option<Value>,
}

#[derive(Clone, Copy)]
pub enum Size {
    Fixed(u64),
    Computed(Value),
}

impl Size {
    pub fn of(length: Value) -> Self {
        length
            .as_int()
            .filter(|&it| it > 0)
            .map_or(Self::Computed(length), |it| Self::Fixed(it as u64))
    }

    pub fn value(self, ir: &Builder) -> Value {
        match self {
            Self::Fixed(bytes) => ir.module.i64(bytes as i64),
            Self::Computed(bytes) => ir.resize(bytes, 64),
        }
    }
}

impl Access {
    pub fn new(address: Value, size: Size, flags: u16) -> Self {
        Self { address, size, flags, alignment: 1, value: None, condition: None }
    }

    /// Those of an instruction, its reads first. It may add code before that.
    pub fn all_of(ir: &Builder, instruction: Value) -> Vec<Self> {
        let operand = |index| instruction.operand(index);
        let copy = |index, flags| Self::new(operand(index), Size::of(operand(2)), flags);
        let mut all = match instruction.intrinsic().as_deref() {
            Some("memcpy" | "memmove" | "memcpy.inline") => {
                vec![copy(1, flag::READS | flag::MAY_DISCARD), copy(0, flag::WRITES)]
            }
            Some("memset" | "memset.inline") => vec![copy(0, flag::WRITES)],
            Some("masked.load" | "masked.gather") => lanes(ir, instruction, 0, flag::READS),
            Some("masked.store" | "masked.scatter") => lanes(ir, instruction, 1, flag::WRITES),
            _ => Vec::from_iter(Self::single(ir.module, instruction)),
        };
        all.retain(|it| it.address.ty().address_space() == 0);
        all
    }

    fn single(module: &Module, instruction: Value) -> Option<Self> {
        let (address, op) =
            (instruction.address().filter(|_| !may_be_speculative(instruction))?, instruction.op());
        let (ty, mut flags) = match op {
            Op::Load => (instruction.ty(), flag::READS),
            Op::Store => (instruction.operand(0).ty(), flag::WRITES),
            _ => (instruction.operand(1).ty(), flag::READS | flag::WRITES),
        };
        if instruction.is_atomic()
            || instruction.is_volatile() && is_poll(instruction)
            || is_guess(instruction)
        {
            flags |= flag::ATOMIC;
        } else if instruction.is_volatile() {
            flags |= flag::VOLATILE;
        }
        if flags & (flag::ATOMIC | flag::VOLATILE) != 0 && instruction.is_used() {
            flags |= flag::ACQUIRES;
        }
        if op != Op::Store && may_discard(instruction) {
            flags |= flag::MAY_DISCARD;
        }
        if op == Op::Load && is_shuffled(instruction, 2) {
            flags |= flag::SHUFFLED;
        }
        let size = Some(module.stored_size(ty)).filter(|&it| it > 0)?;
        let value = (op == Op::Store).then(|| instruction.operand(0));
        // clang loads the pointer to a `link` variable with that variable's alignment.
        let alignment =
            if address.name().ends_with("_decl_tgt_ref_ptr") { 1 } else { instruction.alignment() };
        Some(Self { alignment, value, ..Self::new(address, Size::Fixed(size), flags) })
    }
}

/// One for each lane of a masked intrinsic, whose operand at `pointers` has its address or addresses.
fn lanes(ir: &Builder, call: Value, pointers: usize, flags: u16) -> Vec<Access> {
    let is_mask = |it: &Value| it.ty().lanes().is_some() && it.ty().scalar().bits() == 1;
    let (pointers, mask) = (call.operand(pointers), call.arguments().into_iter().find(is_mask));
    let element = if flags == flag::READS { call } else { call.operand(0) }.ty().scalar();
    let of_lane = |mask, lane: usize| {
        let (lane, size) =
            (ir.module.i64(lane as i64), Size::Fixed(ir.module.stored_size(element)));
        let address = match pointers.ty().lanes() {
            Some(_) => ir.lane(pointers, lane),
            None => ir.index(element, pointers, lane),
        };
        Access { condition: Some(ir.lane(mask, lane)), ..Access::new(address, size, flags) }
    };
    ir.before(call);
    let all =
        |mask: Value| (0..mask.ty().lanes().unwrap_or(0)).map(move |lane| of_lane(mask, lane));
    mask.into_iter().flat_map(all).collect()
}

/// Whether the optimiser may have moved a load out of a branch in a loop, which no attribute forbids. It
/// needs to know that the address is valid, and leaves the load with no line and no type.
fn may_be_speculative(load: Value) -> bool {
    let is_valid =
        |base: Value| base.is_variable() || base.is_parameter() || base.op() == Op::Alloca;
    let is_bare =
        || !load.has_annotation("tbaa") && load.sources().next().is_none_or(|it| it.1 == 0);
    load.op() == Op::Load
        && !load.is_atomic()
        && !load.is_volatile()
        && is_valid(base_of(load.operand(0)))
        && is_bare()
}

/// Whether a load is only compared, as that of a flag is.
fn is_poll(load: Value) -> bool {
    let only_decides = |it: Value| it.op() == Op::ICmp || it.op() == Op::And && is_poll(it);
    load.is_used() && load.users().into_iter().all(only_decides)
}

/// Whether a load only decides whether to make an atomic update of its address, or what that is to expect.
fn is_guess(load: Value) -> bool {
    fn is_tested(value: Value, depth: u32) -> bool {
        value.users().into_iter().any(|user| match user.op() {
            Op::CmpXchg | Op::ICmp | Op::FCmp => true,
            op => (op == Op::Phi || op.is_cast()) && depth > 0 && is_tested(user, depth - 1),
        })
    }
    let updates = |it: Value| {
        matches!(it.op(), Op::AtomicRmw | Op::CmpXchg)
            && it.block().function() == load.block().function()
    };
    load.op() == Op::Load && load.operand(0).users().into_iter().any(updates) && is_tested(load, 3)
}

fn is_shuffled(value: Value, depth: u32) -> bool {
    value.users().into_iter().any(|user| match user.op() {
        op if op == Op::Phi || op.is_cast() => depth > 0 && is_shuffled(user, depth - 1),
        _ => Primitive::of(user) == Some(Primitive::Shuffle),
    })
}

fn may_discard(load: Value) -> bool {
    let only = |test: &dyn Fn(Value) -> bool| load.is_used() && load.users().into_iter().all(test);
    // SROA gives this name to each piece of a struct that it copies, padding too.
    let is_piece =
        load.name().contains("copyload") && only(&|it| matches!(it.op(), Op::Store | Op::Phi));
    let is_bit_field = only(&|it| is_put_back(it, load));
    let is_library_s = |(file, _): (String, u32)| DISCARDING.iter().any(|it| file.contains(it));
    is_piece || is_bit_field || load.sources().next().is_some_and(is_library_s)
}

/// Whether `user` sets or clears some bits of what has been loaded, which then only goes back to its place.
fn is_put_back(user: Value, load: Value) -> bool {
    let goes_back =
        |it: Value| it.op() == Op::Store && it.address() == load.address() || is_put_back(it, load);
    matches!(user.op(), Op::And | Op::Or) && user.users().into_iter().all(goes_back)
}

/// Whether code that is given a variable's address could reach it.
pub fn escapes(variable: Value) -> bool {
    let stays = |(user, pointer): (Value, Value)| match user.op() {
        Op::Load | Op::ICmp => true,
        Op::Store => user.operand(0) != pointer,
        _ => user.intrinsic().is_some(),
    };
    !uses(variable).into_iter().all(stays)
}

/// A function's variables that have its whole call, and a known size.
pub fn variables(module: &Module, function: Value) -> Vec<(Value, u64)> {
    let all = function.entry().instructions().into_iter().filter(|it| it.op() == Op::Alloca);
    all.filter_map(|it| Some((it, size_of_variable(module, it)?))).collect()
}

pub fn size_of_variable(module: &Module, variable: Value) -> Option<u64> {
    Some(module.size_of(variable.allocated_type()) * variable.operand(0).as_int()? as u64)
}

/// Whether an access is to memory that nothing can change.
pub fn is_of_constant(access: &Access) -> bool {
    base_of(access.address).is_read_only()
}

/// The instruction itself, or the nearest that has a line if the optimiser has taken its own away.
pub fn with_line(instruction: Value) -> Value {
    const MOST_TRIED: usize = 32;
    let (mut tried, mut next) = (vec![instruction], 0);
    while let Some(&it) = tried.get(next).filter(|_| next < MOST_TRIED) {
        if it.sources().next().is_some_and(|(_, line)| line > 0) {
            return it;
        }
        let is_read = instruction.op() == Op::Load && it.is_used();
        let neighbours = if is_read { it.users() } else { it.operands() };
        tried.extend(neighbours.into_iter().filter(|it| it.is_instruction()));
        next += 1;
    }
    instruction
}

/// A function's instructions, the last first, so that each split of a block moves only a few.
pub fn instructions_to_split(function: Value) -> Vec<Value> {
    function.instructions().into_iter().rev().collect()
}

/// A block's address, for a computed `goto`, would come to be that of its second part.
pub fn can_split(function: Value) -> bool {
    function.blocks().iter().all(|it| !it.terminator().is_indirect_branch())
}
