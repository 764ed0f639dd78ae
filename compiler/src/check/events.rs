//! Adds the events of device code, in whatever form its kind of kernel reports them.

use davit_common::instrumentation::{Event, flag};

use super::accesses::{
    Access, Size, can_split, instructions_to_split, is_of_constant, size_of_variable, with_line,
};
use crate::llvm::{Builder, Compare, Linkage, Module, Op, Value, base_of, terms};

/// Adds a call that takes a site, an address and an operand.
pub type Report = fn(&Builder, [Value; 3]);

pub struct Events<'m> {
    pub ir: Builder<'m>,
    report: Report,
}

/// The fields of a [`Site`](davit_common::instrumentation::Site), but for its place in the source.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub event: Event,
    pub flags: u16,
    pub size: u64,
    pub alignment: u32,
    pub name: &'a str,
}

impl From<Event> for Site<'_> {
    fn from(event: Event) -> Self {
        Self { event, flags: 0, size: 0, alignment: 1, name: "" }
    }
}

impl<'m> Events<'m> {
    pub fn new(module: &'m Module, report: Report) -> Self {
        Self { ir: Builder::new(module), report }
    }

    fn text(&self, text: &str) -> Value {
        let (module, name) = (self.ir.module, format!("__davit_text.{text}"));
        let add = || module.add_constant(&name, module.bytes(format!("{text}\0").as_bytes()));
        module.variable(&name).unwrap_or_else(|| add().linked(Linkage::Private))
    }

    /// Reports an event where the builder is, with the line of `instruction`.
    pub fn add(&self, site: Site<'_>, instruction: Value, operands: [Value; 2]) {
        let (ir, module, located) = (&self.ir, self.ir.module, with_line(instruction));
        let (file, line) = located.source().or(located.sources().next()).unwrap_or_default();
        let record = module.record(&[
            module.i32(0),
            module.int(16).int(site.event as i64),
            module.int(16).int(site.flags.into()),
            module.i64(site.size as i64),
            module.i32(site.alignment),
            module.i32(line),
            self.text(&file),
            self.text(site.name),
        ]);
        let site = module.add_variable("", record.ty(), Some(record)).linked(Linkage::Private);
        let [address, operand] = operands.map(|it| match it.ty().is_pointer() {
            true => ir.cast(Op::PtrToInt, it, module.int(64)),
            false => ir.resize(it, 64),
        });
        (self.report)(ir, [site, address, operand]);
    }

    /// The same, for one that has no operands.
    pub fn add_plain(&self, site: Site<'_>, instruction: Value) {
        self.add(site, instruction, [self.ir.module.i64(0); 2]);
    }

    /// Tests the indices of a function's accesses. `size_of` gives the size of any variable that is
    /// not the function's own.
    pub fn guard_arrays(&self, function: Value, size_of: impl Fn(Value) -> Option<u64>) {
        let (ir, module) = (&self.ir, self.ir.module);
        if !can_split(function) {
            return;
        }
        for instruction in instructions_to_split(function) {
            for Access { address, size, flags, .. } in Access::all_of(ir, instruction) {
                let (base, (constant, indices)) = (base_of(address), terms(module, address));
                let room = if base.op() == Op::Alloca {
                    size_of_variable(module, base)
                } else {
                    size_of(base)
                };
                let (Some(room), Size::Fixed(len)) = (room, size) else { continue };
                if flags & flag::MAY_DISCARD != 0 && instruction.op() == Op::Load {
                    continue;
                }
                let add = |sum, (index, scale): (Value, i64)| {
                    let index = if index.ty().bits() < 64 {
                        ir.cast(Op::SExt, index, module.int(64))
                    } else {
                        index
                    };
                    ir.binary(Op::Add, sum, ir.with(Op::Mul, index, scale))
                };
                ir.before(instruction);
                let offset = indices.into_iter().fold(module.i64(constant), add);
                let is_outside = ir.is(Compare::Uge, offset, (room + 1).saturating_sub(len) as i64);
                if is_outside.as_int() != Some(0) {
                    let name = base.name();
                    let site = Site { flags, size: room, name: &name, ..Event::Overrun.into() };
                    let report = || self.add(site, instruction, [offset, module.i64(0)]);
                    ir.before_if(instruction, is_outside, report);
                }
            }
        }
    }

    /// Reports a function's fences and accesses. `flags_of` is given what an address is an offset
    /// from, and has `None` for memory that no other thread can reach.
    pub fn add_accesses(&self, function: Value, flags_of: impl Fn(Value) -> Option<u16>) {
        let (ir, can_split) = (&self.ir, can_split(function));
        for instruction in instructions_to_split(function) {
            let releases = instruction.is_ordered() && instruction.op() != Op::Load;
            if releases || instruction.op() == Op::Fence {
                ir.before(instruction);
                self.add_plain(Event::Fence.into(), instruction);
            }
            for access in Access::all_of(ir, instruction).iter().filter(|it| !is_of_constant(it)) {
                let Some(flags) = flags_of(base_of(access.address)) else { continue };
                let report = || self.add_access(instruction, access, flags);
                ir.before(instruction);
                match access.condition {
                    Some(_) if !can_split => {}
                    Some(condition) => ir.before_if(instruction, condition, report),
                    None => report(),
                }
            }
        }
    }

    fn add_access(&self, instruction: Value, access: &Access, flags: u16) {
        let value = access.value.and_then(|it| self.first_bytes(it));
        let (size, operand) = match access.size {
            Size::Fixed(size) => (size, value.unwrap_or(self.ir.module.i64(0))),
            Size::Computed(size) => (0, size),
        };
        let flags = flags | access.flags | value.map_or(0, |_| flag::HAS_VALUE);
        let name =
            if flags & flag::SHARED != 0 { base_of(access.address).name() } else { String::new() };
        let site =
            Site { event: Event::Access, flags, size, alignment: access.alignment, name: &name };
        self.add(site, instruction, [access.address, operand]);
    }

    /// A pointer or an integer that has up to eight of a value's bytes.
    fn first_bytes(&self, value: Value) -> Option<Value> {
        let (ir, ty) = (&self.ir, value.ty());
        if ty.scalar().is_pointer() {
            return Some(ty.lanes().map_or(value, |_| ir.lane(value, ir.module.i64(0))));
        }
        let bits = ty.scalar().bits() * ty.lanes().unwrap_or(1) as u32;
        (bits > 0).then(|| ir.reinterpret(value, ir.module.int(bits)))
    }
}
