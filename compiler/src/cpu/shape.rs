//! How a value differs from lane to lane, and how arithmetic changes that.

use crate::llvm::{Compare, Op, Value};

/// From the most that is known to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// It is the same in every active lane.
    Uniform,
    /// Within a group it grows by the stride from one lane to the next, from the group's *base*.
    Linear,
    /// The same, unless a narrower integer that it comes from wraps. A scalar test tells.
    Checked,
    /// It is often linear. A comparison of the lanes tells.
    Guessed,
    Varying,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub kind: Kind,
    pub stride: i64,
    /// The low bits that are zero in a uniform value, or in a base.
    pub zeros: u32,
}

const MOST_ZEROS: u32 = 32;

impl Shape {
    pub const VARYING: Self = Self { kind: Kind::Varying, stride: 0, zeros: 0 };

    pub fn uniform(zeros: u32) -> Self {
        Self { kind: Kind::Uniform, stride: 0, zeros: zeros.min(MOST_ZEROS) }
    }

    pub fn linear(stride: i64, zeros: u32) -> Self {
        Self { kind: Kind::Linear, stride, zeros }
    }

    pub fn guessed(stride: i64) -> Self {
        Self { kind: Kind::Guessed, stride, zeros: 0 }
    }

    pub fn is_uniform(self) -> bool {
        self.kind == Kind::Uniform
    }

    /// Whether a few scalars hold it exactly.
    pub fn is_scalar(self) -> bool {
        self.kind <= Kind::Linear
    }

    /// The shape of a value that is one or the other, the same in all lanes.
    pub fn either(self, other: Self) -> Self {
        let kind = self.kind.max(other.kind);
        match (self.stride, other.stride) {
            _ if kind == Kind::Varying => Self::VARYING,
            (a, b) if a == b => Self { kind, stride: a, zeros: self.zeros.min(other.zeros) },
            (0, stride) | (stride, 0) => Self::guessed(stride),
            _ => Self::VARYING,
        }
    }

    /// The shape once each lane has chosen for itself among such values.
    pub fn mixed(self) -> Self {
        if self.stride == 0 { Self::VARYING } else { Self::guessed(self.stride) }
    }

    /// The shape after a phi or a stay in the frame, which the test of a checked value does not pass.
    pub fn stored(self) -> Self {
        if self.kind == Kind::Checked { Self::guessed(self.stride) } else { self }
    }

    /// The low bits that tell a group's lanes apart, if the others are the same in all of them.
    fn lane_bits(self, group: usize) -> Option<u32> {
        let span = self.stride.checked_mul(group as i64 - 1).filter(|&it| it > 0)?;
        Some(span.ilog2() + 1).filter(|&bits| self.kind == Kind::Linear && bits <= self.zeros)
    }
}

/// The opcode that an instruction's bases follow.
pub fn operation(instruction: Value) -> Op {
    if instruction.is_disjoint() { Op::Add } else { instruction.op() }
}

fn zeros(op: Op, constant: Option<i64>, operands: &[Shape]) -> u32 {
    match (op, operands) {
        (Op::Add | Op::Sub | Op::Or | Op::Xor, [a, b]) | (Op::Select, [_, a, b]) => {
            a.zeros.min(b.zeros)
        }
        (Op::Mul, [a, b]) => a.zeros + b.zeros,
        (Op::Shl, [a, _]) => a.zeros + constant.map_or(0, |it| it as u32 & 63),
        (Op::And, [a, b]) => a.zeros.max(b.zeros),
        (Op::ZExt | Op::SExt | Op::Trunc, [a]) => a.zeros,
        _ => 0,
    }
    .min(MOST_ZEROS)
}

/// The shape of an [arithmetic](Op::is_arithmetic) instruction other than a `getelementptr`, in groups
/// of that many lanes.
pub fn of_arithmetic(instruction: Value, operands: &[Shape], group: usize) -> Shape {
    let (op, ty) = (operation(instruction), instruction.ty());
    let constant = (operands.len() == 2).then(|| instruction.operand(1).as_int()).flatten();
    let kind = operands.iter().map(|it| it.kind).max().unwrap_or(Kind::Uniform);
    let zeros = if kind <= Kind::Linear { zeros(op, constant, operands) } else { 0 };
    if kind == Kind::Uniform {
        return Shape::uniform(zeros);
    }
    if ty.is_float() || !ty.is_element() {
        return Shape::VARYING;
    }
    let unused = 64 - ty.bits();
    let exactly = |stride: i64| Shape { kind, stride: stride << unused >> unused, zeros };
    if let (Op::Select, &[condition, yes, no]) = (op, operands) {
        let either = yes.either(no);
        let is_exact =
            condition.stride == 0 && kind <= Kind::Checked && either.kind <= Kind::Checked;
        return if is_exact {
            exactly(either.stride)
        } else if either.stride == 0 && kind == Kind::Guessed {
            Shape::guessed(0)
        } else {
            either.mixed()
        };
    }
    let (a, b) = (operands[0], *operands.last().expect("it has operands"));
    // A group without active lanes may hold anything, so its base cannot be divided by just any number.
    let may_trap = op.is_division() && constant.is_none();
    let lane_bits = a.lane_bits(group).filter(|&bits| bits < instruction.operand(0).ty().bits());
    let ignores_lanes =
        |zeros: u32| lane_bits.is_some_and(|bits| b.stride == 0 && b.is_scalar() && zeros >= bits);
    let ones = constant.map_or(0, i64::trailing_ones);
    match op {
        _ if kind == Kind::Varying => Shape::VARYING,
        _ if a.stride == 0 && b.stride == 0 => {
            if may_trap {
                Shape::guessed(0)
            } else {
                exactly(0)
            }
        }
        Op::Add => exactly(a.stride.wrapping_add(b.stride)),
        Op::Sub => exactly(a.stride.wrapping_sub(b.stride)),
        Op::Mul => constant.map_or(Shape::VARYING, |it| exactly(a.stride.wrapping_mul(it))),
        Op::Shl => constant.map_or(Shape::VARYING, |it| exactly(a.stride.wrapping_shl(it as u32))),
        Op::Trunc | Op::Freeze => exactly(a.stride),
        Op::PtrToInt | Op::IntToPtr if instruction.operand(0).ty().bits() == 64 => {
            exactly(a.stride)
        }
        Op::ZExt | Op::SExt => extend(a, instruction.operand(0).ty().bits(), group),
        Op::And if ignores_lanes(b.zeros) => exactly(0),
        Op::And if ignores_lanes(ones) => exactly(a.stride),
        Op::Or | Op::Xor if ignores_lanes(b.zeros) => exactly(a.stride),
        Op::Xor if constant == Some(-1) => Shape { zeros: 0, ..exactly(a.stride.wrapping_neg()) },
        Op::LShr | Op::AShr if ignores_lanes(constant.map_or(0, |it| it as u32)) => exactly(0),
        Op::LShr | Op::AShr => {
            Shape::guessed(constant.map_or(0, |it| a.stride.wrapping_shr(it as u32)))
        }
        Op::ICmp => match instruction.predicate() {
            Compare::Ult | Compare::Slt | Compare::Uge | Compare::Sge if ignores_lanes(b.zeros) => {
                exactly(0)
            }
            Compare::Ugt | Compare::Sgt | Compare::Ule | Compare::Sle if ignores_lanes(ones) => {
                exactly(0)
            }
            _ => Shape::VARYING,
        },
        Op::UDiv | Op::SDiv if b.stride == 0 => Shape::guessed(0),
        Op::And if constant.is_some_and(|it| it & 1 == 0) => Shape::guessed(0),
        Op::URem | Op::SRem | Op::And | Op::Or | Op::Xor if a.stride == 0 || b.stride == 0 => {
            Shape::guessed(a.stride | b.stride)
        }
        _ => Shape::VARYING,
    }
}

fn extend(narrow: Shape, bits: u32, group: usize) -> Shape {
    let span = narrow.stride.unsigned_abs().saturating_mul(group as u64);
    match narrow.kind {
        _ if span >> (bits - 1) != 0 => Shape::VARYING,
        Kind::Linear if narrow.lane_bits(group).is_some() => narrow,
        kind => Shape { kind: kind.max(Kind::Checked), stride: narrow.stride, zeros: 0 },
    }
}
