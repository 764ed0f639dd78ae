//! Barriers, and the operations in which a warp's lanes exchange values.

use super::Result;
use super::builder::{I32, I64, Like, Llvm, Value};
use super::function::Current;
use super::syntax::Type;

impl<'b> Current<'_, 'b, '_> {
    /// Waits for the lanes in the last operand, and gives them `value`. Returns those that took part.
    fn exchange(&self, value: Value<'b>) -> Result<Value<'b>> {
        self.modifiers.required(&["sync"])?;
        let mask = self.read(self.operands.len().max(1) - 1, Type::U32)?;
        Ok(self.function.runtime(I32, "ptx_exchange", &[mask, value.to_bits().resize(64, false)]))
    }

    pub fn barrier(&self) -> Result<()> {
        let constant = |value: bool| self.builder.constant(I32, value);
        if self.modifiers.has("warp") {
            return self.exchange(constant(false)).map(drop);
        }
        self.modifiers.ignore(&["cta", "aligned"]);
        let kind = self.modifiers.required(&["sync", "arrive", "red"])?;
        // A reduction has a result before the barrier's number, and a vote at the end.
        let (extra, count) = (usize::from(kind == "red"), self.operands.len());
        let id = self.read(extra, Type::U32)?;
        let has_threads = count > 2 * extra + 1;
        let threads = if has_threads { self.read(extra + 1, Type::U32)? } else { constant(false) };
        let vote = if kind == "red" { self.read(count - 1, Type::PRED)? } else { constant(false) };
        let arguments = [id, threads, constant(kind != "arrive"), vote.resize(32, false)];
        let counts = self.function.runtime(I32, "ptx_barrier", &arguments);
        if kind != "red" {
            return Ok(());
        }
        let votes = counts & 0xffff;
        let result = match self.modifiers.required(&["popc", "and", "or"])? {
            "popc" => votes,
            "and" => votes.is("eq", counts >> 16),
            _ => votes.is("ne", 0),
        };
        self.write(result, self.modifiers.next_type()?)
    }

    pub fn shuffle(&self) -> Result<()> {
        let ty = self.modifiers.next_type()?;
        let (own, b, c) =
            (self.read(1, ty)?, self.read(2, Type::U32)? & 31, self.read(3, Type::U32)?);
        let lane = self.function.special("%laneid").expect("it is a special register");
        let segment = c >> 8 & 31;
        let (first, limit) = (lane & segment, lane & segment | c & 31 & !segment);
        let (source, test) = match self.modifiers.required(&["up", "down", "bfly", "idx"])? {
            "up" => (lane - b, "sge"),
            "down" => (lane + b, "sle"),
            "bfly" => (lane ^ b, "sle"),
            _ => (first | b & !segment, "sle"),
        };
        let is_in_range = source.is(test, limit);
        self.exchange(own)?;
        let offset = (lane.unless(is_in_range, source) << 3).resize(64, false);
        self.write_pair(self.function.lanes().offset(offset).load(I32), is_in_range)
    }

    pub fn collective(&self) -> Result<()> {
        let ty = self.modifiers.next_type()?;
        if self.opcode == "activemask" {
            let site = self.builder.constant(I32, self.builder.fresh());
            return self.write(self.function.runtime(I32, "ptx_active_mask", &[site]), ty);
        }
        let own = self.read(1, if self.opcode == "vote" { Type::PRED } else { ty })?;
        let members = self.exchange(own)?;
        let lanes = self.function.lanes().load(Llvm::Lanes(64));
        let equal_to = |value: Value<'b>| {
            lanes.is("eq", value.to_bits().resize(64, false).splat()).to_bits() & members
        };
        let ballot = || equal_to(self.builder.constant(I64, 1));
        let all_agree = || equal_to(own).is("eq", members);
        let result = match self.opcode {
            "vote" => match self.modifiers.required(&["all", "any", "uni", "ballot"])? {
                "all" => ballot().is("eq", members),
                "any" => ballot().is("ne", 0),
                "uni" => all_agree(),
                _ => ballot(),
            },
            "match" if self.modifiers.required(&["any", "all"])? == "any" => equal_to(own),
            "match" => {
                let all_agree = all_agree();
                return self.write_pair(members.unless(!all_agree, 0), all_agree);
            }
            _ => {
                let name = self.modifiers.required(&["add", "min", "max", "and", "or", "xor"])?;
                // In place of a lane that is absent goes a value that changes nothing.
                let neutral = if matches!(name, "add" | "xor") { 0.like(own) } else { own };
                let present = members.reinterpret(Llvm::Lanes(1));
                let values = neutral.splat().unless(present, lanes.cast("trunc", Llvm::Lanes(32)));
                let sign = if name.starts_with('m') { ty.by_sign("s", "u") } else { "" };
                values.intrinsic_to(I32, &format!("vector.reduce.{sign}{name}"), &[])
            }
        };
        self.write(result, Type::U32)
    }
}
