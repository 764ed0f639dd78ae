//! Floating-point arithmetic. An approximate instruction gets the nearest value, which is within
//! its bounds.

use super::Result;
use super::builder::{I32, Like, Llvm, Value};
use super::function::Current;
use super::syntax::Type;

fn sign_bit(value: Value<'_>) -> i128 {
    1 << (value.ty.bits() - 1).min(63)
}

/// The bits of 1.0, and of the least normal number.
fn one_and_least_normal(ty: Llvm) -> (i128, i128) {
    match ty.bits() {
        16 => (0x3c00, 1 << 10),
        32 => (0x3f80_0000, 1 << 23),
        _ => (0x3ff << 52, 1 << 52),
    }
}

pub fn one(like: Value<'_>) -> Value<'_> {
    one_and_least_normal(like.ty).0.like(like)
}

/// Replaces a subnormal number with the zero of its sign, if `is_wanted`.
pub fn flush(value: Value<'_>, is_wanted: bool) -> Value<'_> {
    if !is_wanted {
        return value;
    }
    let is_small = value.intrinsic("fabs", &[]).is("olt", one_and_least_normal(value.ty).1);
    value.unless(is_small, (value.to_bits() & sign_bit(value)).reinterpret(value.ty))
}

impl<'b> Current<'_, 'b, '_> {
    pub fn float(&self) -> Result<()> {
        let (ty, flushes) = (self.modifiers.next_type()?, self.modifiers.has("ftz"));
        if !ty.is_float() {
            return Err("its type is not a floating-point one".into());
        }
        self.modifiers.ignore(&["approx", "full"]);
        let count = match self.opcode {
            "fma" | "mad" => 3,
            "add" | "sub" | "mul" | "div" | "min" | "max" | "copysign" => 2,
            _ => 1,
        };
        let inputs = (1..=count).map(|index| Ok(flush(self.read(index, ty)?, flushes)));
        let result =
            self.rounded(&inputs.collect::<Result<Vec<_>>>()?, |a, rest| match self.opcode {
                "add" | "sub" | "mul" | "div" => a.binary(&format!("f{}", self.opcode), rest[0]),
                "fma" | "mad" => a.intrinsic("fma", rest),
                "rcp" => one(a).binary("fdiv", a),
                "rsqrt" => one(a).binary("fdiv", a.intrinsic("sqrt", &[])),
                "abs" => a.intrinsic("fabs", &[]),
                "neg" => (a.to_bits() ^ sign_bit(a)).reinterpret(a.ty),
                "min" | "max" => {
                    let suffix = if self.modifiers.has("NaN") { "imum" } else { "imumnum" };
                    a.intrinsic(&format!("{}{suffix}", self.opcode), rest)
                }
                "copysign" => rest[0].intrinsic("copysign", &[a]),
                "lg2" => a.intrinsic("log2", &[]),
                "ex2" => a.intrinsic("exp2", &[]),
                same_in_llvm => a.intrinsic(same_in_llvm, &[]),
            });
        self.write(self.finish_float(result, flushes), ty)
    }

    /// Computes with the instruction's rounding mode. `compute` gets the first input and the rest.
    pub fn rounded(
        &self,
        inputs: &[Value<'b>],
        compute: impl FnOnce(Value<'b>, &[Value<'b>]) -> Value<'b>,
    ) -> Value<'b> {
        // These are the numbers of `fenv.h`.
        let mode = match self.modifiers.one_of(&["rn", "rm", "rp", "rz"]) {
            Some("rm") => 0x400,
            Some("rp") => 0x800,
            Some("rz") => 0xc00,
            _ => return compute(inputs[0], &inputs[1..]),
        };
        let set =
            |mode: i32| self.builder.call(I32, "fesetround", &[self.builder.constant(I32, mode)]);
        set(mode);
        let inputs: Vec<_> = inputs.iter().map(|it| it.pinned()).collect();
        let result = compute(inputs[0], &inputs[1..]).pinned();
        set(0);
        result
    }

    /// Applies `.ftz` and `.sat` to a result. Below double precision, every NaN becomes the same one.
    pub fn finish_float(&self, result: Value<'b>, flushes: bool) -> Value<'b> {
        let result = flush(result, flushes);
        if self.modifiers.has("sat") {
            let above = result.unless(result.is("ule", 0), 0);
            return above.unless(above.is("ogt", one(above)), one(above));
        }
        if result.ty.bits() == 64 || self.opcode == "copysign" {
            return result;
        }
        // As an integer, because LLVM takes one NaN to be as good as another.
        result.to_bits().unless(result.is("uno", result), sign_bit(result) - 1)
    }

    pub fn test_float(&self) -> Result<()> {
        let ty = self.modifiers.next_type()?;
        // These are the classes of `llvm.is.fpclass`. PTX counts zero as normal.
        let classes = self.modifiers.take(|test| match test {
            "notanumber" => Some(0x003),
            "number" => Some(0x3fc),
            "infinite" => Some(0x204),
            "finite" => Some(0x1f8),
            "normal" => Some(0x168),
            "subnormal" => Some(0x090),
            _ => None,
        });
        let classes = self.builder.constant(I32, classes.ok_or("it has no test")?);
        let result = self.read(1, ty)?.intrinsic_to(Type::PRED.llvm(), "is.fpclass", &[classes]);
        self.write(result, Type::PRED)
    }
}
