//! Barriers, and the operations in which a warp's lanes exchange values.

use super::Result;
use super::builder::{I32, Like, Llvm, Value};
use super::function::Current;
use super::syntax::Type;

impl<'b> Current<'_, 'b, '_> {
    /// Calls a function of the runtime's that waits for the lanes in the last operand.
    fn together(&self, name: &str, arguments: &[Value<'b>]) -> Result<Value<'b>> {
        let mask = self.read(self.operands.len().max(1) - 1, Type::U32)?;
        Ok(self.function.runtime(I32, name, &[&[mask], arguments].concat()))
    }

    pub fn barrier(&self) -> Result<()> {
        let constant = |value: bool| self.builder.constant(I32, value);
        if self.modifiers.has("warp") {
            self.modifiers.required(&["sync"])?;
            return self.together("ptx_ballot", &[constant(false)]).map(drop);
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
        self.modifiers.required(&["sync"])?;
        let value =
            self.together("ptx_shuffle", &[own.to_bits(), lane.unless(is_in_range, source)])?;
        self.write_pair(value, is_in_range)
    }

    fn vote(&self) -> Result<Value<'b>> {
        let own = self.read(1, Type::PRED)?;
        let ballot = |vote: Value<'b>| self.together("ptx_ballot", &[vote.resize(32, false)]);
        let none = |vote| ballot(vote).map(|it| it.is("eq", 0));
        match self.modifiers.required(&["all", "any", "uni", "ballot"])? {
            "all" => none(!own),
            "any" => Ok(!none(own)?),
            "uni" => Ok(none(own)? | none(!own)?),
            _ => ballot(own),
        }
    }

    pub fn collective(&self) -> Result<()> {
        let ty = self.modifiers.next_type()?;
        if self.opcode == "activemask" {
            let site = self.builder.constant(I32, self.builder.fresh());
            return self.write(self.function.runtime(I32, "ptx_active_mask", &[site]), ty);
        }
        self.modifiers.required(&["sync"])?;
        if self.opcode == "vote" {
            return self.write(self.vote()?, Type::U32);
        }
        let own = self.read(1, ty)?;
        let members = self.together("ptx_exchange", &[own.to_bits().resize(64, false)])?;
        let lanes = self.function.lanes().load(Llvm::Lanes(64));
        let equal_to = |value: Value<'b>| {
            lanes.is("eq", value.to_bits().resize(64, false).splat()).to_bits() & members
        };
        let result = match self.opcode {
            "match" if self.modifiers.required(&["any", "all"])? == "any" => equal_to(own),
            "match" => {
                let all_agree = equal_to(own).is("eq", members);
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
