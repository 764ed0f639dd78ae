//! Writing the instructions of one LLVM function. A [`Value`]'s methods and operators each add one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};

/// An LLVM type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Llvm {
    Void,
    Pointer,
    Int(u32),
    Float(u32),
    /// An integer for each lane of a warp.
    Lanes(u32),
}

pub const I1: Llvm = Llvm::Int(1);
pub const I32: Llvm = Llvm::Int(32);
pub const I64: Llvm = Llvm::Int(64);

impl Display for Llvm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => f.write_str("void"),
            Self::Pointer => f.write_str("ptr"),
            Self::Int(bits) => write!(f, "i{bits}"),
            Self::Float(16) => f.write_str("half"),
            Self::Float(32) => f.write_str("float"),
            Self::Float(64) => f.write_str("double"),
            Self::Float(_) => f.write_str("x86_fp80"),
            Self::Lanes(bits) => write!(f, "<32 x i{bits}>"),
        }
    }
}

impl Llvm {
    pub fn bits(self) -> u32 {
        match self {
            Self::Void => 0,
            Self::Pointer => 64,
            Self::Int(bits) | Self::Float(bits) => bits,
            Self::Lanes(bits) => 32 * bits,
        }
    }

    /// As in the name of an overloaded intrinsic.
    fn suffix(self) -> String {
        match self {
            Self::Float(bits) => format!("f{bits}"),
            Self::Lanes(bits) => format!("v32i{bits}"),
            _ => self.to_string(),
        }
    }
}

#[derive(Default)]
pub struct Builder {
    /// The entry block, which has every `alloca`.
    entry: RefCell<String>,
    body: RefCell<String>,
    /// The declarations of the functions that it calls.
    imports: RefCell<BTreeSet<String>>,
    names: Cell<u32>,
}

#[derive(Clone, Copy)]
enum Name {
    Temporary(u32),
    Integer(i128),
    Argument(&'static str),
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Temporary(number) => write!(f, "%t{number}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Argument(name) => write!(f, "%{name}"),
        }
    }
}

/// It is displayed with its type.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    builder: &'b Builder,
    pub ty: Llvm,
    name: Name,
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.name)
    }
}

/// The name of a basic block. It is displayed as an operand.
#[derive(Clone, Copy)]
pub struct Label(u32);

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "label %b{}", self.0)
    }
}

impl Builder {
    /// A number that it has not given before.
    pub fn fresh(&self) -> u32 {
        self.names.replace(self.names.get() + 1)
    }

    /// Adds an instruction that has no result.
    pub fn effect(&self, text: impl Display) {
        _ = writeln!(self.body.borrow_mut(), "  {text}");
    }

    pub fn value(&self, ty: Llvm, text: impl Display) -> Value<'_> {
        let name = Name::Temporary(self.fresh());
        self.effect(format_args!("{name} = {text}"));
        Value { builder: self, ty, name }
    }

    /// The value of this type that has these bits.
    pub fn constant(&self, ty: Llvm, bits: impl Into<i128>) -> Value<'_> {
        let width = ty.bits().min(128);
        let value = bits.into() << (128 - width) >> (128 - width);
        Value { builder: self, ty: Llvm::Int(width), name: Name::Integer(value) }.reinterpret(ty)
    }

    /// One of the function's own arguments, which are pointers.
    pub fn argument(&self, name: &'static str) -> Value<'_> {
        Value { builder: self, ty: Llvm::Pointer, name: Name::Argument(name) }
    }

    pub fn allocate(&self, ty: impl Display, align: u64) -> Value<'_> {
        let name = Name::Temporary(self.fresh());
        _ = writeln!(self.entry.borrow_mut(), "  {name} = alloca {ty}, align {align}");
        Value { builder: self, ty: Llvm::Pointer, name }
    }

    /// Calls a function that another module defines.
    pub fn call(&self, result: Llvm, function: &str, arguments: &[Value<'_>]) -> Value<'_> {
        let list = |each: fn(&Value<'_>) -> String| {
            arguments.iter().map(each).collect::<Vec<_>>().join(", ")
        };
        let declaration = format!("declare {result} @{function}({})", list(|it| it.ty.to_string()));
        self.imports.borrow_mut().insert(declaration);
        let call = format!("call {result} @{function}({})", list(|it| it.to_string()));
        if result != Llvm::Void {
            return self.value(result, call);
        }
        self.effect(call);
        Value { builder: self, ty: result, name: Name::Integer(0) }
    }

    pub fn label(&self) -> Label {
        Label(self.fresh())
    }

    /// Ends the current block with `terminator`, and starts the block `next`.
    pub fn end_block(&self, terminator: impl Display, next: Label) {
        _ = writeln!(self.body.borrow_mut(), "  {terminator}\nb{}:", next.0);
    }

    /// The function's body, and its imports.
    pub fn finish(self) -> (String, BTreeSet<String>) {
        (self.entry.take() + &self.body.take() + "  ret void\n", self.imports.take())
    }
}

/// A second operand: a value, or an integer that takes the first one's type.
pub trait Like<'b> {
    fn like(self, other: Value<'b>) -> Value<'b>;
}

impl<'b> Like<'b> for Value<'b> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'b> Like<'b> for i128 {
    fn like(self, other: Value<'b>) -> Value<'b> {
        other.builder.constant(other.ty, self)
    }
}

impl<'b> Value<'b> {
    /// Without its type.
    pub fn name(self) -> impl Display {
        self.name
    }

    /// A binary instruction, such as `fadd`.
    pub fn binary(self, opcode: &str, other: impl Like<'b>) -> Self {
        self.builder.value(self.ty, format_args!("{opcode} {self}, {}", other.like(self).name))
    }

    /// `icmp` or `fcmp`, with a predicate such as `ult`.
    pub fn is(self, predicate: &str, other: impl Like<'b>) -> Self {
        let (opcode, ty) = match self.ty {
            Llvm::Float(_) => ("fcmp", I1),
            Llvm::Lanes(_) => ("icmp", Llvm::Lanes(1)),
            _ => ("icmp", I1),
        };
        let other = other.like(self).name;
        self.builder.value(ty, format_args!("{opcode} {predicate} {self}, {other}"))
    }

    /// `other` if the condition holds, and else itself.
    pub fn unless(self, condition: Self, other: impl Like<'b>) -> Self {
        self.builder
            .value(self.ty, format_args!("select {condition}, {}, {self}", other.like(self)))
    }

    /// Calls `llvm.NAME`, which gives a value of its own type.
    pub fn intrinsic(self, name: &str, others: &[Self]) -> Self {
        self.intrinsic_to(self.ty, name, others)
    }

    pub fn intrinsic_to(self, result: Llvm, name: &str, others: &[Self]) -> Self {
        let name = format!("llvm.{name}.{}", self.ty.suffix());
        self.builder.call(result, &name, &[&[self], others].concat())
    }

    pub fn cast(self, opcode: &str, to: Llvm) -> Self {
        if self.ty == to {
            return self;
        }
        self.builder.value(to, format_args!("{opcode} {self} to {to}"))
    }

    /// The same bits, as another type of the same size.
    pub fn reinterpret(self, to: Llvm) -> Self {
        match (self.ty, to) {
            (Llvm::Pointer, _) => self.cast("ptrtoint", to),
            (_, Llvm::Pointer) => self.cast("inttoptr", to),
            _ => self.cast("bitcast", to),
        }
    }

    pub fn to_bits(self) -> Self {
        self.reinterpret(Llvm::Int(self.ty.bits()))
    }

    /// Truncates or extends an integer.
    pub fn resize(self, bits: u32, is_signed: bool) -> Self {
        let extension = if is_signed { "sext" } else { "zext" };
        self.cast(if bits < self.ty.bits() { "trunc" } else { extension }, Llvm::Int(bits))
    }

    /// An integer in every lane.
    pub fn splat(self) -> Self {
        let ty = Llvm::Lanes(self.ty.bits());
        let one = self.builder.value(ty, format_args!("insertelement {ty} poison, {self}, i32 0"));
        let text = format_args!("shufflevector {one}, {ty} poison, <32 x i32> zeroinitializer");
        self.builder.value(ty, text)
    }

    /// A pointer that many bytes on.
    pub fn offset(self, bytes: Self) -> Self {
        self.builder.value(self.ty, format_args!("getelementptr i8, {self}, {bytes}"))
    }

    pub fn at(self, bytes: u64) -> Self {
        if bytes == 0 { self } else { self.offset(self.builder.constant(I64, bytes)) }
    }

    pub fn load(self, ty: Llvm) -> Self {
        self.builder.value(ty, format_args!("load {ty}, {self}, align 1"))
    }

    pub fn store(self, value: Self) {
        self.builder.effect(format_args!("store {value}, {self}, align 1"));
    }

    /// The same value, which the optimiser cannot move across a call.
    pub fn pinned(self) -> Self {
        let slot = self.builder.allocate(self.ty, 16);
        self.builder.effect(format_args!("store volatile {self}, {slot}"));
        self.builder.value(self.ty, format_args!("load volatile {}, {slot}", self.ty))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $opcode:literal;)*) => {$(
        impl<'b, T: Like<'b>> std::ops::$operator<T> for Value<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary($opcode, other)
            }
        }
    )*};
}

// A shift by the width or more is poison, as in LLVM.
operators! {
    Add add "add";
    Sub sub "sub";
    Mul mul "mul";
    BitAnd bitand "and";
    BitOr bitor "or";
    BitXor bitxor "xor";
    Shl shl "shl";
    Shr shr "lshr";
}

impl std::ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
