//! Comparison and selection.

use super::Result;
use super::builder::{Like, Value};
use super::float::{flush, one};
use super::function::Current;
use super::syntax::Type;

/// LLVM's name for one of PTX's comparisons.
fn predicate(name: &str, ty: Type) -> Option<String> {
    let is_order = |name| matches!(name, "lt" | "le" | "gt" | "ge");
    let is_basic = |name| is_order(name) || matches!(name, "eq" | "ne");
    Some(match (name, ty.is_float()) {
        ("num", true) => "ord".into(),
        ("nan", true) => "uno".into(),
        (_, true) if is_basic(name) => format!("o{name}"),
        (_, true) => format!("u{}", name.strip_suffix('u').filter(|it| is_basic(it))?),
        ("eq" | "ne", _) => name.into(),
        ("lo", _) => "ult".into(),
        ("ls", _) => "ule".into(),
        ("hi", _) => "ugt".into(),
        ("hs", _) => "uge".into(),
        _ => is_order(name).then(|| format!("{}{name}", ty.by_sign('s', 'u')))?,
    })
}

impl<'b> Current<'_, 'b, '_> {
    pub fn compare(&self) -> Result<()> {
        let to = if self.opcode == "set" { self.modifiers.next_type()? } else { Type::PRED };
        let (ty, flushes) = (self.modifiers.next_type()?, self.modifiers.has("ftz"));
        let predicate =
            self.modifiers.take(|it| predicate(it, ty)).ok_or("it has no comparison")?;
        let [a, b] = [self.read(1, ty)?, self.read(2, ty)?].map(|it| flush(it, flushes));
        let holds = a.is(&predicate, b);
        let mut results = [holds, !holds];
        if let Some(operator) = self.modifiers.one_of(&["and", "or", "xor"]) {
            let other = self.read(3, Type::PRED)?;
            results = results.map(|it| it.binary(operator, other));
        }
        let no: Value<'b> = self.builder.constant(to.llvm(), 0);
        let yes = if to.is_float() { one(no) } else { (-1).like(no) };
        self.write_pair(no.unless(results[0], yes), results[1])
    }

    pub fn select(&self) -> Result<()> {
        let ty = self.modifiers.next_type()?;
        let takes_first = if self.opcode == "selp" {
            self.read(3, Type::PRED)?
        } else {
            let tested = self.modifiers.next_type()?;
            let value = flush(self.read(3, tested)?, self.modifiers.has("ftz"));
            value.is(if tested.is_float() { "oge" } else { "sge" }, 0)
        };
        self.write(self.read(2, ty)?.unless(takes_first, self.read(1, ty)?), ty)
    }
}
