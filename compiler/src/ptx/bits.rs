//! Logic, shifts and bit fields. PTX defines a shift by any amount, where LLVM does not.

use super::Result;
use super::builder::{I1, Like, Value};
use super::function::Current;
use super::syntax::Type;

fn at_most<'b>(value: Value<'b>, most: u32) -> Value<'b> {
    value.intrinsic("umin", &[i128::from(most).like(value)])
}

/// `opcode` is LLVM's. The amount has 32 bits.
fn shift<'b>(value: Value<'b>, opcode: &str, amount: Value<'b>) -> Value<'b> {
    let bits = value.ty.bits();
    let shifted = value.binary(opcode, at_most(amount, bits - 1).resize(bits, false));
    if opcode == "ashr" { shifted } else { shifted.unless(amount.is("uge", i128::from(bits)), 0) }
}

/// The mask of `len` bits from `start`, in the type of `like`.
fn field<'b>(like: Value<'b>, start: Value<'b>, len: Value<'b>) -> Value<'b> {
    shift(!shift((-1).like(like), "shl", len), "shl", start)
}

impl<'b> Current<'_, 'b, '_> {
    pub fn bits(&self) -> Result<()> {
        let ty = self.modifiers.next_type()?;
        let (a, no) = (self.read(1, ty)?, self.builder.constant(I1, 0));
        let word = |index| self.read(index, Type::U32);
        // The manual allows a field's place and length up to 255. An H100 wraps them only in 32 bits.
        let byte =
            |index| word(index).map(|it| if ty.bits == 32 { it & 0xff } else { at_most(it, 0xff) });
        let result = match self.opcode {
            "and" | "or" | "xor" => a.binary(self.opcode, self.read(2, ty)?),
            "not" => !a,
            "cnot" => a.is("eq", 0).resize(ty.bits, false),
            "lop3" => {
                let (inputs, table) = ([word(3)?, word(2)?, a], word(4)?);
                (0..8).fold(0.like(a), |result, row: i128| {
                    let output = (table >> row).resize(1, false).resize(32, true);
                    let term = |it, bit: usize| {
                        if row >> bit & 1 == 1 { it & inputs[bit] } else { it & !inputs[bit] }
                    };
                    result | (0..3).fold(output, |it: Value<'b>, bit| term(it, bit))
                })
            }
            "shl" => shift(a, "shl", word(2)?),
            "shr" => shift(a, ty.by_sign("ashr", "lshr"), word(2)?),
            "shf" => {
                let both = word(2)?.resize(64, false) << 32 | a.resize(64, false);
                let amount = self.clamp_or_wrap()?(word(3)?).resize(64, false);
                let is_left = self.modifiers.required(&["l", "r"])? == "l";
                if is_left { both << amount >> 32 } else { both >> amount }.resize(32, false)
            }
            "popc" => a.intrinsic("ctpop", &[]).resize(32, false),
            "clz" => a.intrinsic("ctlz", &[no]).resize(32, false),
            "bfind" => {
                let a = if ty.is_signed() { a.unless(a.is("slt", 0), !a) } else { a };
                let zeros = a.intrinsic("ctlz", &[no]).resize(32, false);
                let place = i128::from(ty.bits - 1).like(zeros) - zeros;
                if self.modifiers.has("shiftamt") { zeros } else { place }.unless(a.is("eq", 0), -1)
            }
            "brev" => a.intrinsic("bitreverse", &[]),
            "bfe" => extract(a, byte(2)?, byte(3)?, ty),
            "bfi" => {
                let start = byte(3)?;
                let mask = field(a, start, byte(4)?);
                shift(a, "shl", start) & mask | self.read(2, ty)? & !mask
            }
            "bmsk" => {
                let limit = self.clamp_or_wrap()?;
                field(a, limit(a), limit(word(2)?))
            }
            _ => permute(word(2)?.resize(64, false) << 32 | a.resize(64, false), word(3)?),
        };
        self.write(result, ty)
    }

    fn clamp_or_wrap(&self) -> Result<impl Fn(Value<'b>) -> Value<'b>> {
        let clamps = self.modifiers.required(&["clamp", "wrap"])? == "clamp";
        Ok(move |amount| if clamps { at_most(amount, 32) } else { amount & 31 })
    }
}

/// A signed field is filled with its last bit, or with the source's if it runs past that.
fn extract<'b>(source: Value<'b>, start: Value<'b>, len: Value<'b>, ty: Type) -> Value<'b> {
    let mask = field(source, 0.like(start), len);
    let low = shift(source, ty.by_sign("ashr", "lshr"), start) & mask;
    if !ty.is_signed() {
        return low;
    }
    let sign = shift(source, "ashr", start + len - 1).resize(1, false) & len.is("ne", 0);
    low.unless(sign, low | !mask)
}

/// Each of four hexadecimal digits picks one of eight bytes, or with its top bit that byte's sign.
fn permute<'b>(bytes: Value<'b>, selector: Value<'b>) -> Value<'b> {
    (0..4).fold(0.like(selector), |result, place: i128| {
        let digit = selector >> (4 * place);
        let byte = (bytes >> ((digit & 7) << 3).resize(64, false)).resize(8, false);
        let byte = byte.unless((digit & 8).is("ne", 0), byte.binary("ashr", 7));
        result | byte.resize(32, false) << (8 * place)
    })
}
