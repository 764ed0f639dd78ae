//! Turning the compiler's rows into a construct.
//!
//! `MEMBER_OF` matters little here: a member lies in its parent's entry, and the engine counts
//! an entry once however many items name it.

use std::sync::atomic::Ordering::Relaxed;

use davit_engine::interface::{Arg, Attach, Construct, Item, When};
use davit_engine::{HostAddr, HostRange, MapFlags, Result, Value};

use super::abi::map::{self, PRESENT};
use super::rows::{ALWAYS_ATTACHES, Directive, POINTER, Row, Rows, SPECIAL, add};
use super::{mappers, members, sections};
use crate::labels;
use crate::process::REGISTRY;

impl Rows {
    /// The item, if the rows are just one ordinary one, as for `map(x)`. For `map(p[2:4])`, also the
    /// pointer to attach if the mapping is new.
    #[inline(always)]
    pub fn only_item(&self) -> Option<(Item, Option<Attach>)> {
        let range = |begin, row: Row| HostRange::new(begin, row.size.try_into().ok()?);
        let attach = match self.len() {
            1 => None,
            2 if self.get(1).bits == map::ATTACH && !ALWAYS_ATTACHES.load(Relaxed) => {
                let row = self.get(1);
                Some(Attach { pointer: range(row.base, row)?, pointee: row.begin, when: When::New })
            }
            _ => return None,
        };
        let row = self.get(0);
        if row.has(SPECIAL | PRESENT) || row.base == HostAddr(0) || self.mapper(0).is_some() {
            return None;
        }
        let item = Item {
            range: range(row.begin, row)?,
            base: row.base,
            flags: row.flags(),
            label: row.label,
        };
        Some((item, attach))
    }

    /// Adds the rows to `construct`. Says whether any wants its device address back.
    #[inline(never)]
    pub fn translate(&self, directive: Directive, construct: &mut Construct) -> Result<bool> {
        let mut all_bits = 0;
        for index in 0..self.len() {
            let row = self.get(index);
            all_bits |= row.bits;
            let arg = if self.mapper(index).is_some()
                || row.has(SPECIAL & !(map::ATTACH | map::LITERAL) | PRESENT)
                || row.base == HostAddr(0)
            {
                let Some(arg) = self.add_special(index, directive, construct)? else { continue };
                arg
            } else if row.has(map::LITERAL) {
                Arg::Value(Value::Word(row.base.0 as u64))
            } else {
                let item = construct.items.len();
                // SAFETY: the rows are the compiler's.
                unsafe { add(row, directive, construct)? };
                Arg::Mapped { item, base: row.base }
            };
            if directive == Directive::Target && row.has(map::TARGET_PARAM) {
                construct.args.push(arg);
            }
        }
        if all_bits >> map::MEMBER_OF_SHIFT != 0 && directive != Directive::Update {
            self.cover_members(&mut construct.items)?;
        }
        if all_bits & PRESENT != 0 && REGISTRY.requires_unified_memory() {
            // All the host's memory is then present, unless a copy is asked for.
            for item in construct.items.iter_mut().filter(|it| !it.flags.contains(MapFlags::CLOSE))
            {
                item.flags.remove(MapFlags::PRESENT);
            }
        }
        Ok(all_bits & map::RETURN_PARAM != 0)
    }

    #[inline(never)]
    fn cover_members(&self, items: &mut [Item]) -> Result<()> {
        for row in self.iter().filter(|row| row.lies_at_base() && row.base != HostAddr(0)) {
            let parent = row.parent().filter(|&it| it < self.len()).map(|it| self.get(it));
            let Some(parent) = parent.filter(|it| it.base == row.base) else { continue };
            let span = parent.range(parent.begin, parent.size)?;
            let member = row.range(row.begin, row.size)?;
            let is_parent = |it: &Item| it.base == row.base && it.range.contains(span);
            if !span.contains(member)
                && let Some(first) = items.iter().position(is_parent)
            {
                members::cover(&mut items[first..], member);
            }
        }
        Ok(())
    }

    /// A row, with what flang says of an array put right. flang maps the descriptor, then the pointer
    /// in that, and then the elements.
    fn mended(&self, index: usize) -> Row {
        let mut row = self.get(index);
        let Some(parent) = row.parent().filter(|&parent| parent < index) else { return row };
        if !row.has(map::PTR_AND_OBJ) {
            // `present` is meant for the elements: a dummy argument's descriptor is new on each call.
            // clang would have put it on the parent too.
            row.bits &= self.get(parent).bits | !PRESENT;
        } else if index > parent + 2 {
            // Only the descriptor's rows have the array's name.
            let (descriptor, pointer) = (self.get(index - 2), self.get(index - 1));
            let is_beside = descriptor.begin.0.wrapping_sub(row.base.0) <= POINTER as usize;
            if pointer.label == row.label && is_beside && descriptor.size > POINTER {
                row.label = descriptor.label;
            }
        }
        row
    }

    /// Adds one of the rarer kinds of row. Returns what a kernel would be passed for it.
    #[inline(never)]
    fn add_special(
        &self,
        index: usize,
        directive: Directive,
        construct: &mut Construct,
    ) -> Result<Option<Arg>> {
        let (row, first) = (self.mended(index), construct.items.len());
        if row.has(map::UNKNOWN) {
            let bits = row.bits & map::UNKNOWN;
            return Err(row.invalid(&format!(
                "its map type has the unknown bit {bits:#x}. Davit reads those of clang 19 to 23"
            )));
        }
        Ok(Some(if row.has(map::LITERAL) {
            if row.has(map::PTR_AND_OBJ) && directive == Directive::Target {
                add_capture(&row, construct)?;
            }
            Arg::Value(Value::Word(row.base.0 as u64))
        } else if row.base == HostAddr(0) && labels::is_flang_s(row.label) {
            // An optional argument that is absent.
            Arg::Value(Value::Word(0))
        } else if row.has(map::PRIVATE) {
            add_private(&row, construct)?
        } else if row.has(map::NON_CONTIG) {
            return sections::add(self, &row, construct).map(|()| None);
        } else {
            let item = match self.mapper(index) {
                Some(mapper) => mappers::expand(mapper, &row, directive, construct)?,
                // SAFETY: the rows are the compiler's.
                None => unsafe { add(row, directive, construct) }.map(|()| first)?,
            };
            // SAFETY: the rows are the compiler's.
            Arg::Mapped { item, base: unsafe { row.pointer_value() } }
        }))
    }
}

/// A firstprivate copy, or with `ATTACH` a private pointer that starts out translated.
fn add_private(row: &Row, construct: &mut Construct) -> Result<Arg> {
    let mut item = Item {
        range: row.range(row.begin, row.size)?,
        base: row.base,
        flags: row.flags() & MapFlags::TO | MapFlags::PRIVATE,
        label: row.label,
    };
    if row.has(map::ATTACH) {
        item.range = row.range(row.base, row.size)?;
        let when = When::Private(construct.items.len());
        construct.attaches.push(Attach { pointer: item.range, pointee: row.begin, when });
    }
    Ok(construct.push(item))
}

/// A lambda's capture, (&field, target): the device's closure has to refer to device memory.
fn add_capture(row: &Row, construct: &mut Construct) -> Result<()> {
    let pointer = row.range(row.base, POINTER)?;
    let closure =
        construct.items.iter().rposition(|it| it.is_private() && it.range.contains(pointer));
    let when = closure.map_or(When::Always, When::Private);
    construct.attaches.push(Attach { pointer, pointee: row.begin, when });
    Ok(())
}
