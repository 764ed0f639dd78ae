//! The syntax tree of a PTX module.

use super::builder::Llvm;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
}

/// A scalar type, such as `.u32`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub const PRED: Self = Self { class: Class::Predicate, bits: 1 };
    pub const U32: Self = Self { class: Class::Unsigned, bits: 32 };
    pub const U64: Self = Self { class: Class::Unsigned, bits: 64 };
    pub const F32: Self = Self { class: Class::Float, bits: 32 };

    /// `name` has no dot.
    pub fn named(name: &str) -> Option<Self> {
        let (class, bits) = match name.split_at_checked(1)? {
            ("p", "red") => return Some(Self::PRED),
            ("b", bits @ ("8" | "16" | "32" | "64" | "128")) => (Class::Bits, bits),
            ("u", bits @ ("8" | "16" | "32" | "64")) => (Class::Unsigned, bits),
            ("s", bits @ ("8" | "16" | "32" | "64")) => (Class::Signed, bits),
            ("f", bits @ ("16" | "32" | "64")) => (Class::Float, bits),
            _ => return None,
        };
        Some(Self { class, bits: bits.parse().ok()? })
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    pub fn is_float(self) -> bool {
        self.class == Class::Float
    }

    pub fn bytes(self) -> u64 {
        self.bits.div_ceil(8).into()
    }

    pub fn llvm(self) -> Llvm {
        if self.is_float() { Llvm::Float(self.bits) } else { Llvm::Int(self.bits) }
    }

    /// One of two spellings, such as `sdiv` and `udiv`.
    pub fn by_sign<T>(self, signed: T, unsigned: T) -> T {
        if self.is_signed() { signed } else { unsigned }
    }
}

/// A state space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Register,
    Global,
    Const,
    Shared,
    Local,
    Param,
}

impl Space {
    /// `name` has no dot.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Register,
            "global" => Self::Global,
            "const" => Self::Const,
            "shared" | "shared::cta" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Param,
            _ => return None,
        })
    }
}

pub enum Operand<'s> {
    /// A register, variable, function or label, and an offset from it.
    Name(&'s str, i64),
    /// `!p`.
    Not(&'s str),
    Integer(u64),
    /// `0f3F800000`.
    Single(u32),
    /// `0d3FF0000000000000`, or a decimal.
    Double(f64),
    /// `[a]`.
    Address(Box<Self>),
    /// `{a, b}`, or a call's `(a, b)`.
    List(Vec<Self>),
    /// `a|b`.
    Pair(Box<Self>, Box<Self>),
    /// In an initialiser, `0xff00(a)`: the byte of an address that the mask selects.
    Masked(u64, Box<Self>),
}

impl Operand<'_> {
    /// The bits of a literal, as a value of this type.
    pub fn literal(&self, to: Type) -> Option<u64> {
        Some(match (self, to.bits) {
            (Self::Integer(value), _) => *value,
            (Self::Single(bits), 64) => f64::from(f32::from_bits(*bits)).to_bits(),
            (Self::Single(bits), _) => (*bits).into(),
            (Self::Double(value), 64) => value.to_bits(),
            (Self::Double(value), _) => (*value as f32).to_bits().into(),
            _ => return None,
        })
    }
}

/// Which other modules see a name. Of two definitions, the greater wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Private,
    Extern,
    Weak,
    Visible,
}

pub struct Variable<'s> {
    pub line: usize,
    pub name: &'s str,
    pub space: Space,
    pub element: Type,
    /// In bytes.
    pub size: u64,
    pub align: u64,
    /// `%r<4>` stands for this many registers, from `%r0`.
    pub copies: Option<u64>,
    pub linkage: Linkage,
    /// The first elements.
    pub initialiser: Vec<Operand<'s>>,
}

pub struct Instruction<'s> {
    pub line: usize,
    /// The predicate after `@`.
    pub guard: Option<Operand<'s>>,
    /// The opcode with its modifiers.
    pub name: &'s str,
    pub operands: Vec<Operand<'s>>,
}

pub enum Statement<'s> {
    Variable(Variable<'s>),
    Label(&'s str),
    /// A `.branchtargets` list and its name.
    Targets(&'s str, Vec<Operand<'s>>),
    Instruction(Instruction<'s>),
    Block(Vec<Self>),
}

pub struct Function<'s> {
    pub name: &'s str,
    pub linkage: Linkage,
    pub is_kernel: bool,
    /// Its results, and then its parameters.
    pub parameters: Vec<Variable<'s>>,
    pub body: Option<Vec<Statement<'s>>>,
}

#[derive(Default)]
pub struct Module<'s> {
    pub variables: Vec<Variable<'s>>,
    pub functions: Vec<Function<'s>>,
    /// Each `.alias`, with the function that it stands for.
    pub aliases: Vec<(&'s str, &'s str)>,
}
