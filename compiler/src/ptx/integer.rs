//! Integer arithmetic.

use super::Result;
use super::builder::{I1, Like, Value};
use super::function::Current;
use super::syntax::Type;

/// Clamps a signed value, which is wider than `to`, to that type's range.
pub fn saturate(wide: Value<'_>, to: Type) -> Value<'_> {
    let count = 1_i128 << to.bits.min(64);
    let least = to.by_sign(-count / 2, 0);
    let above = wide.intrinsic("smax", &[least.like(wide)]);
    above.intrinsic("smin", &[(least + count - 1).like(wide)]).resize(to.bits, false)
}

impl<'b> Current<'_, 'b, '_> {
    pub fn integer(&self) -> Result<()> {
        let ty = self.modifiers.next_type()?;
        let a = self.read(1, ty)?;
        let b = || self.read(2, ty);
        let extreme = |name| {
            Ok::<_, String>(a.intrinsic(&format!("{}{name}", ty.by_sign('s', 'u')), &[b()?]))
        };
        let result = match self.opcode {
            "add" | "addc" | "sub" | "subc" => self.sum(a, b()?, ty)?,
            "mul" | "mul24" => self.product(a, b()?, ty)?,
            "mad" | "madc" | "mad24" => {
                let product = self.product(a, b()?, ty)?;
                let ty = Type { bits: product.ty.bits(), ..ty };
                self.sum(product, self.read(3, ty)?, ty)?
            }
            "div" | "rem" => self.divide(a, b()?, ty),
            "abs" => a.intrinsic("abs", &[self.builder.constant(I1, 0)]),
            "neg" => 0.like(a) - a,
            "min" | "max" if self.modifiers.has("relu") => {
                extreme(self.opcode)?.intrinsic("smax", &[0.like(a)])
            }
            "min" | "max" => extreme(self.opcode)?,
            "sad" => extreme("max")? - extreme("min")? + self.read(3, ty)?,
            _ => {
                let (other, b) = (self.modifiers.next_type()?, b()?);
                let byte = |word: Value<'b>, shift: i128, ty: Type| {
                    (word >> shift).resize(8, false).resize(32, ty.is_signed())
                };
                let products = [0, 8, 16, 24].map(|at| byte(a, at, ty) * byte(b, at, other));
                products.into_iter().fold(self.read(3, Type::U32)?, |sum, it| sum + it)
            }
        };
        self.write(result, ty)
    }

    /// A sum or difference, with the carry or saturation that the instruction asks for.
    fn sum(&self, a: Value<'b>, b: Value<'b>, ty: Type) -> Result<Value<'b>> {
        let opcode = if self.opcode.starts_with("sub") { "sub" } else { "add" };
        if self.modifiers.has("sat") {
            return Ok(a.intrinsic(&format!("s{opcode}.sat"), &[b]));
        }
        let (carries_in, carries_out) = (self.opcode.ends_with('c'), self.modifiers.has("cc"));
        if !carries_in && !carries_out {
            return Ok(a.binary(opcode, b));
        }
        let widen = |value: Value<'b>| value.resize(2 * ty.bits, false);
        let mut sum = widen(a).binary(opcode, widen(b));
        if carries_in {
            sum = sum.binary(opcode, widen(self.function.carry().load(I1)));
        }
        if carries_out {
            self.function.carry().store((sum >> i128::from(ty.bits)).resize(1, false));
        }
        Ok(sum.resize(ty.bits, false))
    }

    fn product(&self, a: Value<'b>, b: Value<'b>, ty: Type) -> Result<Value<'b>> {
        let (used, high) = if self.opcode.ends_with("24") { (24, 16) } else { (ty.bits, ty.bits) };
        let widen = |it: Value<'b>| it.resize(used, false).resize(2 * ty.bits, ty.is_signed());
        let product = widen(a) * widen(b);
        Ok(match self.modifiers.required(&["lo", "hi", "wide"])? {
            "lo" => product.resize(ty.bits, false),
            "hi" => (product >> i128::from(high)).resize(ty.bits, false),
            _ => product,
        })
    }

    /// A GPU does not trap. Division by zero gives all ones, and the least integer over -1 wraps.
    fn divide(&self, a: Value<'b>, b: Value<'b>, ty: Type) -> Value<'b> {
        let is_zero = b.is("eq", 0);
        let overflows = match ty.is_signed() {
            true => b.is("eq", -1) & a.is("eq", 1 << (ty.bits - 1).min(63)),
            false => self.builder.constant(I1, 0),
        };
        let opcode = format!("{}{}", ty.by_sign('s', 'u'), self.opcode);
        a.binary(&opcode, b.unless(is_zero | overflows, 1)).unless(is_zero, -1)
    }
}
