//! Moves and conversions.

use super::Result;
use super::builder::{Llvm, Value};
use super::float::flush;
use super::function::Current;
use super::integer::saturate;
use super::syntax::{Class, Operand, Type};

impl<'b> Current<'_, 'b, '_> {
    /// A list on either side stands for equal parts of the value, from the lowest.
    pub fn mov(&self) -> Result<()> {
        let ty = self.modifiers.next_type()?;
        let part_of = |list: &[Operand]| match list.len() {
            count @ (2 | 4) if ty.bits >= 16 => {
                Ok(Type { class: Class::Bits, bits: ty.bits / count as u32 })
            }
            _ => Err("its list has the wrong length"),
        };
        let shifts = |part: Type| (0_i128..).step_by(part.bits as usize);
        match (self.operand(0)?, self.operand(1)?) {
            (Operand::List(list), _) => {
                let (part, whole) = (part_of(list)?, self.read(1, ty)?.to_bits());
                list.iter().zip(shifts(part)).try_for_each(|(to, shift)| {
                    self.function.write(to, (whole >> shift).resize(part.bits, false), false)
                })
            }
            (_, Operand::List(list)) => {
                let (part, mut whole) =
                    (part_of(list)?, self.builder.constant(Llvm::Int(ty.bits), 0));
                for (from, shift) in list.iter().zip(shifts(part)) {
                    whole = whole | self.function.read(from, part)?.resize(ty.bits, false) << shift;
                }
                self.write(whole, ty)
            }
            _ => self.write(self.read(1, ty)?, ty),
        }
    }

    pub fn convert(&self) -> Result<()> {
        let (to, from) = (self.modifiers.next_type()?, self.modifiers.next_type()?);
        let (value, flushes) = (self.read(1, from)?, self.modifiers.has("ftz"));
        let value = self.round_to_integer(flush(value, flushes && from == Type::F32));
        let result = match (from.is_float(), to.is_float()) {
            (false, false) if self.modifiers.has("sat") => {
                saturate(value.resize(128, from.is_signed()), to)
            }
            (false, false) => value.resize(to.bits, from.is_signed()),
            (true, false) => {
                self.modifiers.ignore(&["sat"]);
                let name = format!("fpto{}i.sat.i{}", to.by_sign('s', 'u'), to.bits);
                let for_nan =
                    if from.bits == 64 || to.bits == 64 { 1 << (to.bits - 1).min(63) } else { 0 };
                value.intrinsic_to(to.llvm(), &name, &[]).unless(value.is("uno", value), for_nan)
            }
            (is_float, true) => {
                // Extended precision holds every integer exactly, so there is one rounding.
                let exact = match is_float {
                    true => value,
                    false => value.cast(from.by_sign("sitofp", "uitofp"), Llvm::Float(80)),
                };
                let opcode = if to.bits < exact.ty.bits() { "fptrunc" } else { "fpext" };
                let result = self.rounded(&[exact], |it, _| it.cast(opcode, to.llvm()));
                self.finish_float(result, flushes && to == Type::F32)
            }
        };
        self.write(result, to)
    }

    fn round_to_integer(&self, value: Value<'b>) -> Value<'b> {
        let intrinsic = self.modifiers.take(|mode| match mode {
            "rni" => Some("roundeven"),
            "rzi" => Some("trunc"),
            "rmi" => Some("floor"),
            "rpi" => Some("ceil"),
            _ => None,
        });
        intrinsic.map_or(value, |it| value.intrinsic(it, &[]))
    }
}
