//! One function: its scopes, the reading and writing of operands, and the choice by opcode.
//!
//! Each register is an `alloca` of an integer, which LLVM's optimiser turns into SSA form.

use std::cell::{OnceCell, RefCell};

use rustc_hash::FxHashMap;

use super::builder::{Builder, I1, I32, I64, Label, Llvm, Value};
use super::modifiers::Modifiers;
use super::module::{Static, Statics};
use super::syntax::{Instruction, Operand, Space, Statement, Type, Variable};
use super::{Error, Result};

/// The special registers that a `Thread` starts with, in order.
const SPECIAL: [&str; 16] = [
    "%tid.x",
    "%tid.y",
    "%tid.z",
    "%ntid.x",
    "%ntid.y",
    "%ntid.z",
    "%ctaid.x",
    "%ctaid.y",
    "%ctaid.z",
    "%nctaid.x",
    "%nctaid.y",
    "%nctaid.z",
    "%laneid",
    "%warpid",
    "%dynamic_smem_size",
    "%smid",
];
/// The offsets of its other fields.
const SHARED: u64 = 64;
const LANES: u64 = 72;

#[derive(Clone)]
pub enum Symbol<'b, 's> {
    Register {
        slot: Value<'b>,
        bits: u32,
    },
    /// A `.local` or `.param` variable.
    Stack(Value<'b>),
    Static(Static),
    Label(Label),
    Targets(&'s [Operand<'s>]),
}

#[derive(Default)]
struct Scope<'b, 's> {
    symbols: RefCell<FxHashMap<&'s str, Symbol<'b, 's>>>,
    /// Declarations such as `%r<4>`, by prefix. A register gets its slot at its first use.
    numbered: FxHashMap<&'s str, &'s Variable<'s>>,
}

pub struct Function<'a, 'b, 's> {
    pub builder: &'b Builder,
    statics: &'a mut Statics<'s>,
    scopes: Vec<Scope<'b, 's>>,
    carry: OnceCell<Value<'b>>,
}

/// An instruction that is being translated.
pub struct Current<'f, 'b, 's> {
    pub function: &'f Function<'f, 'b, 's>,
    pub builder: &'b Builder,
    pub opcode: &'s str,
    pub modifiers: Modifiers<'s>,
    pub operands: &'s [Operand<'s>],
}

impl<'a, 'b, 's> Function<'a, 'b, 's> {
    pub fn new(builder: &'b Builder, statics: &'a mut Statics<'s>) -> Self {
        Self { builder, statics, scopes: Vec::new(), carry: OnceCell::new() }
    }

    pub fn translate(
        mut self,
        parameters: &[Variable<'s>],
        body: &'s [Statement<'s>],
    ) -> Result<(), Error> {
        let mut scope = Scope::default();
        for (parameter, offset) in parameters.iter().zip((0..).step_by(8)) {
            let address = self.builder.argument("arguments").at(offset).load(Llvm::Pointer);
            scope.symbols.get_mut().insert(parameter.name, Symbol::Stack(address));
        }
        self.scopes.push(scope);
        self.block(body)
    }

    fn block(&mut self, statements: &'s [Statement<'s>]) -> Result<(), Error> {
        let (mut scope, mut labels) = (Scope::default(), Vec::new());
        for statement in statements {
            let (name, symbol) = match statement {
                Statement::Variable(it) if it.copies.is_some() => {
                    scope.numbered.insert(it.name, it);
                    continue;
                }
                Statement::Variable(it) => {
                    (it.name, self.declare(it).map_err(|message| Error { line: it.line, message })?)
                }
                Statement::Label(name) => {
                    let label = self.builder.label();
                    labels.push(label);
                    (*name, Symbol::Label(label))
                }
                Statement::Targets(name, all) => (*name, Symbol::Targets(all)),
                Statement::Instruction(_) | Statement::Block(_) => continue,
            };
            scope.symbols.get_mut().insert(name, symbol);
        }
        self.scopes.push(scope);
        let mut labels = labels.into_iter();
        for statement in statements {
            match statement {
                Statement::Label(_) => {
                    let label = labels.next().expect("the first pass made one for each");
                    self.builder.end_block(format_args!("br {label}"), label);
                }
                Statement::Block(inner) => self.block(inner)?,
                Statement::Instruction(it) => self.instruction(it).map_err(|message| Error {
                    line: it.line,
                    message: format!("`{}`: {message}", it.name),
                })?,
                Statement::Variable(_) | Statement::Targets(..) => {}
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn declare(&mut self, variable: &Variable<'s>) -> Result<Symbol<'b, 's>> {
        Ok(match variable.space {
            Space::Register | Space::Local | Space::Param => self.allocate(variable),
            _ => Symbol::Static(self.statics.add_inner(variable)?),
        })
    }

    fn allocate(&self, variable: &Variable<'s>) -> Symbol<'b, 's> {
        let Variable { size, align, element: Type { bits, .. }, .. } = *variable;
        match variable.space {
            Space::Register => {
                Symbol::Register { slot: self.builder.allocate(Llvm::Int(bits), align), bits }
            }
            _ => Symbol::Stack(self.builder.allocate(format_args!("[{size} x i8]"), align)),
        }
    }

    fn instruction(&self, instruction: &'s Instruction<'s>) -> Result<()> {
        let mut parts = instruction.name.split('.');
        let (opcode, modifiers) = (parts.next().unwrap_or_default(), Modifiers::new(parts));
        let (builder, operands) = (self.builder, &instruction.operands);
        let it = Current { function: self, builder, opcode, modifiers, operands };
        let Some(guard) = &instruction.guard else { return it.translate() };
        let (body, next) = (builder.label(), builder.label());
        builder
            .end_block(format_args!("br {}, {body}, {next}", self.read(guard, Type::PRED)?), body);
        it.translate()?;
        builder.end_block(format_args!("br {next}"), next);
        Ok(())
    }

    pub fn look_up(&self, name: &'s str) -> Result<Symbol<'b, 's>> {
        let digits = name.len() - name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let in_scope = |scope: &Scope<'b, 's>| {
            if let Some(symbol) = scope.symbols.borrow().get(name) {
                return Some(symbol.clone());
            }
            let variable = (1..=digits.min(19)).find_map(|digits| {
                let (prefix, number) = name.split_at(name.len() - digits);
                scope.numbered.get(prefix).filter(|it| number.parse().ok() < it.copies)
            })?;
            Some(scope.symbols.borrow_mut().entry(name).or_insert(self.allocate(variable)).clone())
        };
        let found = self.scopes.iter().rev().find_map(in_scope);
        let found = found.or_else(|| self.statics.find(name).map(Symbol::Static));
        found.ok_or_else(|| format!("`{name}` is not declared"))
    }

    /// The state space that an address is in, if it names a shared variable.
    pub fn space_of(&self, address: &Operand<'s>) -> Option<Space> {
        let Operand::Name(name, _) = address else { return None };
        let symbol = self.look_up(name).ok()?;
        let is_shared = matches!(symbol, Symbol::Static(Static::Shared(_) | Static::DynamicShared));
        is_shared.then_some(Space::Shared)
    }

    /// The carry flag of extended arithmetic.
    pub fn carry(&self) -> Value<'b> {
        *self.carry.get_or_init(|| self.builder.allocate(I1, 1))
    }

    /// Calls one of the runtime's functions.
    pub fn runtime(&self, result: Llvm, name: &str, arguments: &[Value<'b>]) -> Value<'b> {
        self.builder.call(result, name, &[&[self.builder.argument("thread")], arguments].concat())
    }

    /// The start of the block's shared memory.
    pub fn shared_memory(&self) -> Value<'b> {
        self.builder.argument("thread").at(SHARED).load(Llvm::Pointer)
    }

    /// The address of the values from the last exchange.
    pub fn lanes(&self) -> Value<'b> {
        self.builder.argument("thread").at(LANES)
    }

    pub fn special(&self, name: &str) -> Option<Value<'b>> {
        if let Some(index) = SPECIAL.iter().position(|it| *it == name) {
            return Some(self.builder.argument("thread").at(4 * index as u64).load(I32));
        }
        let own = || Some(self.builder.constant(I32, 1) << self.special("%laneid")?);
        Some(match name {
            "WARP_SZ" => self.builder.constant(I32, 32),
            "%lanemask_eq" => own()?,
            "%lanemask_lt" => own()? - 1,
            "%lanemask_le" => (own()? << 1) - 1,
            "%lanemask_gt" => !((own()? << 1) - 1),
            "%lanemask_ge" => !(own()? - 1),
            "%clock" | "%clock64" | "%globaltimer" => self.runtime(I64, "ptx_clock", &[]),
            _ => return None,
        })
    }

    /// A register's contents, or the address of anything else in its own state space.
    fn integer_named(&self, name: &'s str) -> Result<Value<'b>> {
        let builder = self.builder;
        Ok(match self.look_up(name) {
            Ok(Symbol::Register { slot, bits }) => slot.load(Llvm::Int(bits)),
            Ok(Symbol::Stack(address)) => address.to_bits(),
            Ok(Symbol::Static(Static::Global(global))) => {
                builder.value(I64, format_args!("ptrtoint ptr {global} to i64"))
            }
            Ok(Symbol::Static(Static::Shared(offset))) => builder.constant(I64, offset),
            Ok(Symbol::Static(Static::DynamicShared)) => {
                builder.value(I64, "load i64, ptr @ptx.shared_size")
            }
            Ok(_) => return Err(format!("`{name}` is a label")),
            Err(error) => self.special(name).ok_or(error)?,
        })
    }

    /// A register may be wider than the type, and is then truncated.
    pub fn read(&self, operand: &Operand<'s>, ty: Type) -> Result<Value<'b>> {
        let bits = match *operand {
            Operand::Name(name, 0) => self.integer_named(name)?,
            Operand::Name(name, offset) => self.integer_named(name)? + i128::from(offset),
            Operand::Not(name) => !self.integer_named(name)?,
            _ => {
                let literal = operand.literal(ty).ok_or("an operand has the wrong form")?;
                let is_true = ty == Type::PRED && literal != 0;
                self.builder.constant(I64, literal | u64::from(is_true))
            }
        };
        Ok(bits.resize(ty.bits, false).reinterpret(ty.llvm()))
    }

    /// A register may be wider than the value, which is then extended.
    pub fn write(&self, operand: &Operand<'s>, value: Value<'b>, is_signed: bool) -> Result<()> {
        match *operand {
            Operand::Name("_", 0) => {}
            Operand::Name(name, 0) => match self.look_up(name)? {
                Symbol::Register { slot, bits } => {
                    slot.store(value.to_bits().resize(bits, is_signed))
                }
                _ => return Err(format!("`{name}` is not a register")),
            },
            _ => return Err("its destination is not a register".into()),
        }
        Ok(())
    }
}

impl<'b, 's> Current<'_, 'b, 's> {
    fn translate(self) -> Result<()> {
        let is_float = self.modifiers.has_float_type();
        match self.opcode {
            "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if is_float => {
                self.float()
            }
            "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh"
            | "copysign" => self.float(),
            "add" | "sub" | "addc" | "subc" | "mul" | "mad" | "madc" | "mul24" | "mad24"
            | "div" | "rem" | "abs" | "neg" | "min" | "max" | "sad" | "dp4a" => self.integer(),
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc"
            | "clz" | "bfind" | "brev" | "bfe" | "bfi" | "bmsk" | "prmt" => self.bits(),
            "setp" | "set" => self.compare(),
            "selp" | "slct" => self.select(),
            "testp" => self.test_float(),
            "mov" => self.mov(),
            "cvt" => self.convert(),
            "cvta" => self.convert_address(),
            "isspacep" => self.test_space(),
            "ld" | "ldu" => self.load(),
            "st" => self.store(),
            "atom" | "red" => self.atomic(),
            "prefetch" | "prefetchu" => self.prefetch(),
            "fence" | "membar" => self.fence(),
            "bra" | "brx" | "ret" | "exit" | "trap" => self.branch(),
            "call" => self.call(),
            "nanosleep" => self.sleep(),
            "bar" | "barrier" => self.barrier(),
            "shfl" => self.shuffle(),
            "activemask" | "vote" | "match" | "redux" => self.collective(),
            _ => Err("it is not supported".into()),
        }?;
        self.modifiers.finish()
    }

    pub fn operand(&self, index: usize) -> Result<&'s Operand<'s>> {
        self.operands.get(index).ok_or_else(|| "it has too few operands".into())
    }

    pub fn read(&self, index: usize, ty: Type) -> Result<Value<'b>> {
        self.function.read(self.operand(index)?, ty)
    }

    /// Writes the first operand.
    pub fn write(&self, value: Value<'b>, ty: Type) -> Result<()> {
        self.function.write(self.operand(0)?, value, ty.is_signed())
    }

    /// Writes a first operand of the form `a` or `a|p`.
    pub fn write_pair(&self, value: Value<'b>, predicate: Value<'b>) -> Result<()> {
        let Operand::Pair(first, second) = self.operand(0)? else {
            return self.write(value, Type::U32);
        };
        self.function.write(first, value, false)?;
        self.function.write(second, predicate, false)
    }
}
