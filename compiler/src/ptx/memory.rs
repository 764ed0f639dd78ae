//! Addresses, loads, stores and atomic operations. Every ordering is taken as the strongest.

use super::Result;
use super::builder::{I32, Llvm, Value};
use super::function::{Current, Symbol};
use super::syntax::{Operand, Space, Type};

const SCOPES: [&str; 5] = ["cta", "cluster", "gpu", "gl", "sys"];
const ORDERINGS: [&str; 5] = ["relaxed", "acquire", "release", "acq_rel", "sc"];

impl<'b, 's> Current<'_, 'b, 's> {
    fn generic(&self, address: Value<'b>, space: Option<Space>) -> Value<'b> {
        match space {
            // A GPU uses the low 32 bits of a shared address.
            Some(Space::Shared) => {
                self.function.shared_memory().offset(address.resize(32, false).resize(64, true))
            }
            _ => address.reinterpret(Llvm::Pointer),
        }
    }

    pub fn convert_address(&self) -> Result<()> {
        let (ty, space) = (self.modifiers.next_type()?, self.modifiers.space());
        let address = self.read(1, Type::U64)?;
        let result = match (self.modifiers.has("to"), space) {
            (true, Some(Space::Shared)) => address - self.function.shared_memory().to_bits(),
            _ => self.generic(address, space).to_bits(),
        };
        self.write(result, ty)
    }

    pub fn test_space(&self) -> Result<()> {
        let wanted = match self.modifiers.space() {
            Some(Space::Global) => 0,
            Some(Space::Shared) => 1,
            Some(Space::Local) => 2,
            _ => return Err("its state space is not supported".into()),
        };
        let address = self.generic(self.read(1, Type::U64)?, None);
        self.write(self.function.runtime(I32, "ptx_space", &[address]).is("eq", wanted), Type::PRED)
    }

    /// The pointer that an operand such as `[%rd1+8]` stands for, checked for an access of that size.
    fn pointer(&self, index: usize, size: u64) -> Result<Value<'b>> {
        let Operand::Address(address) = self.operand(index)? else {
            return Err("an operand is not an address".into());
        };
        let space = self.modifiers.space();
        // Left as pointers, so that the optimiser can keep parameters in registers.
        if let Operand::Name(name, offset) = **address
            && let Ok(Symbol::Stack(variable)) = self.function.look_up(name)
        {
            return Ok(variable.at(offset as u64));
        }
        // A generic access that names a shared variable means that variable.
        let space = space.or_else(|| self.function.space_of(address));
        let pointer = self.generic(self.function.read(address, Type::U64)?, space);
        self.function.runtime(
            Llvm::Void,
            "ptx_access",
            &[pointer, self.builder.constant(I32, size)],
        );
        Ok(pointer)
    }

    /// Takes the modifiers for ordering and caching. Says whether other threads' accesses may race with it.
    fn is_strong(&self) -> bool {
        self.modifiers.ignore(&SCOPES);
        self.modifiers.ignore(&["weak", "nc", "ca", "cs", "lu", "wb", "wt"]);
        let is_hint = |it: &str| it.starts_with("L1::") || it.starts_with("L2::");
        while self.modifiers.take(|it| is_hint(it).then_some(())).is_some() {}
        let is_ordered = self.modifiers.one_of(&ORDERINGS).is_some();
        self.modifiers.one_of(&["volatile", "cg", "cv"]).is_some() || is_ordered
    }

    /// The registers of a load or store in runs, and the pointer for each run. A GPU makes one access of
    /// up to 16 bytes, and CUB relies on that, so a strong one is a single run.
    fn runs(
        &self,
        (values, address): (usize, usize),
        ty: Type,
        is_strong: bool,
    ) -> Result<impl Iterator<Item = (&'s [Operand<'s>], Value<'b>)>> {
        self.modifiers.ignore(&["v2", "v4", "v8"]);
        let list = match self.operand(values)? {
            Operand::List(list) => list,
            single => std::slice::from_ref(single),
        };
        let size = list.len() as u64 * ty.bytes();
        let (first, is_whole) =
            (self.pointer(address, size)?, is_strong && size <= 16 && size.is_power_of_two());
        let runs = list.chunks(if is_whole { list.len() } else { 1 });
        Ok(runs.zip(0..).map(move |(it, index)| (it, first.at(index * ty.bytes()))))
    }

    pub fn load(&self) -> Result<()> {
        let (ty, is_strong) = (self.modifiers.next_type()?, self.is_strong());
        if is_strong {
            self.poll();
        }
        for (registers, pointer) in self.runs((0, 1), ty, is_strong)? {
            let size = ty.bytes() * registers.len() as u64;
            let llvm = Llvm::Int(8 * size as u32);
            let atomic = format_args!("load atomic {llvm}, {pointer} seq_cst, align {size}");
            let all = if is_strong { self.builder.value(llvm, atomic) } else { pointer.load(llvm) };
            for (register, index) in registers.iter().zip(0..) {
                let value = (all >> (index * i128::from(ty.bits))).resize(ty.bits, false);
                self.function.write(register, value, ty.is_signed())?;
            }
        }
        Ok(())
    }

    pub fn store(&self) -> Result<()> {
        let (ty, is_strong) = (self.modifiers.next_type()?, self.is_strong());
        if is_strong {
            self.poll();
        }
        for (operands, pointer) in self.runs((1, 0), ty, is_strong)? {
            let size = ty.bytes() * operands.len() as u64;
            let mut all = self.builder.constant(Llvm::Int(8 * size as u32), 0);
            for (operand, index) in operands.iter().zip(0..) {
                let value = self.function.read(operand, ty)?.to_bits().resize(all.ty.bits(), false);
                all = all | value << (index * i128::from(ty.bits));
            }
            if is_strong {
                self.builder
                    .effect(format_args!("store atomic {all}, {pointer} seq_cst, align {size}"));
            } else {
                pointer.store(all);
            }
        }
        Ok(())
    }

    /// `red` is `atom` without a result.
    pub fn atomic(&self) -> Result<()> {
        let (ty, first) = (self.modifiers.next_type()?, usize::from(self.opcode == "atom"));
        self.is_strong();
        self.modifiers.ignore(&["noftz"]);
        self.poll();
        let (pointer, value) = (self.pointer(first, ty.bytes())?, self.read(first + 1, ty)?);
        let operation = self.modifiers.take(|name| match name {
            "add" if ty.is_float() => Some("fadd"),
            "add" | "and" | "or" | "xor" | "cas" => Some(name),
            "min" => Some(ty.by_sign("min", "umin")),
            "max" => Some(ty.by_sign("max", "umax")),
            "inc" => Some("uinc_wrap"),
            "dec" => Some("udec_wrap"),
            "exch" => Some("xchg"),
            _ => None,
        });
        let old = match operation.ok_or("it has no operation")? {
            "cas" => {
                let new = self.read(first + 2, ty)?;
                let swap = format_args!("cmpxchg {pointer}, {value}, {new} seq_cst seq_cst");
                let pair = self.builder.value(ty.llvm(), swap).name();
                self.builder.value(
                    ty.llvm(),
                    format_args!("extractvalue {{ {}, i1 }} {pair}, 0", ty.llvm()),
                )
            }
            name => self
                .builder
                .value(ty.llvm(), format_args!("atomicrmw {name} {pointer}, {value} seq_cst")),
        };
        if first == 1 { self.write(old, ty) } else { Ok(()) }
    }

    /// A hint, whose address need not be valid.
    pub fn prefetch(&self) -> Result<()> {
        self.modifiers.space();
        self.modifiers.ignore(&["L1", "L2"]);
        self.is_strong();
        self.operand(0).map(drop)
    }

    pub fn fence(&self) -> Result<()> {
        self.is_strong();
        self.builder.effect("fence seq_cst");
        self.poll();
        Ok(())
    }

    pub fn poll(&self) {
        self.function.runtime(Llvm::Void, "ptx_poll", &[]);
    }
}
