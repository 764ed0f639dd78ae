//! User-defined mappers: compiled functions that turn one row into many.

use std::ffi::c_void;

use davit_engine::interface::{Attach, Construct, Item, When};
use davit_engine::{HostAddr, HostRange, Label, MapFlags, Result};

use super::abi::{Mapper, map};
use super::members;
use super::rows::{Directive, POINTER, Row, add};
use crate::process::die;

/// The most rows that one call of a mapper may add.
const MOST_ROWS: i64 = 1 << 26;
/// The most stack that mappers may take, and what they have to leave.
const MOST_STACK: usize = 64 << 20;
const STACK_TO_SPARE: usize = 6 << 10;

/// What a mapper's handle points to.
struct Expansion<'a> {
    construct: &'a mut Construct,
    directive: Directive,
    /// The item that the mapper was called for.
    range: HostRange,
    original: Row,
    pushed: i64,
    /// The first item of the structure that rows have last come from.
    head: usize,
    result: Result<()>,
}

impl Expansion<'_> {
    /// Takes the latest item as a member of the current structure, or as the start of another.
    #[inline]
    fn note_member(&mut self) {
        let items = &mut self.construct.items[self.head..];
        let [head, .., latest] = *items else { return };
        if head.base != latest.base {
            self.head += items.len() - 1;
        } else if !head.range.contains(latest.range) {
            members::cover(items, latest.range);
        }
    }

    /// Ends the program if the mapper is about to use up the stack or the memory. Nothing else
    /// can stop one.
    #[inline]
    fn check_limits(&mut self) {
        let depth = std::ptr::from_ref(self).addr().abs_diff((&raw const self).addr());
        let Construct { items, attaches, .. } = self.construct;
        let problem = if depth > 1 << 10
            && (depth > MOST_STACK
                || davit_engine::backend::stack::remaining()
                    .is_some_and(|left| left < STACK_TO_SPARE))
        {
            "its mapper nests too deeply for this thread's stack. Do its pointers form a cycle?"
        } else if self.pushed >= MOST_ROWS {
            "its mapper maps more than 67,108,864 items"
        } else if items.try_reserve(2).and(attaches.try_reserve(1)).is_err() {
            "the host has no memory for all that its mapper maps"
        } else {
            return;
        };
        davit_engine::backend::stack::with_large_stack(|| die(self.original.invalid(problem)))
    }
}

/// Has a user-defined mapper add the row's components. Returns the item that stands for it.
pub fn expand(
    mapper: Mapper,
    row: &Row,
    directive: Directive,
    construct: &mut Construct,
) -> Result<usize> {
    let (first, range) = (construct.items.len(), row.range(row.begin, row.size)?);
    let mut expansion = Expansion {
        construct,
        directive,
        range,
        original: *row,
        pushed: 0,
        head: first,
        result: Ok(()),
    };
    // SAFETY: these are the arguments that the compiler's mapper expects, and the handle is
    // what the two callbacks below expect.
    unsafe {
        mapper(
            (&raw mut expansion).cast(),
            row.base.0,
            row.begin.0,
            row.size,
            row.bits,
            row.label.0,
        )
    };
    expansion.result?;
    if row.has(map::PTR_AND_OBJ) && matches!(directive, Directive::Enter | Directive::Target) {
        // The mapper passes this on only for an array.
        let attach = Attach {
            pointer: row.range(row.base, POINTER)?,
            pointee: row.begin,
            when: When::NewOrChanged,
        };
        construct.attaches.push(attach);
    }
    let inside = construct.items[first..].iter().position(|item| range.contains(item.range));
    Ok(first
        + inside.unwrap_or_else(|| {
            construct.items.push(Item::new(HostRange::at(row.begin), row.flags() & MapFlags::HOLD));
            construct.items.len() - 1 - first
        }))
}

versioned! {
    fn __tgt_push_mapper_component(handle: *mut c_void, base: usize, begin: usize, size: i64, bits: u64, name: usize) {
        // SAFETY: a mapper passes on the handle that `expand` gave it.
        let expansion = unsafe { &mut *handle.cast::<Expansion<'_>>() };
        let original = expansion.original;
        // The compiler's mapper keeps only `to` and `from`, but the construct's modifiers apply
        // to everything that it maps.
        let mut inherited = map::ALWAYS | map::DELETE | map::HOLD | map::CLOSE;
        if expansion.range.contains(HostRange::at(HostAddr(begin))) {
            inherited |= map::PRESENT | map::IMPLICIT;
        }
        if bits & map::ATTACH != 0 {
            inherited = 0;
        }
        let mut bits = bits | original.bits & inherited;
        // It also calls the row for a whole array implicit, which would excuse an overlap.
        if (begin, size) == (original.begin.0, original.size) && !original.has(map::IMPLICIT) {
            bits &= !map::IMPLICIT;
        }
        let label = if name == 0 { original.label } else { Label(name) };
        let row = Row { base: HostAddr(base), begin: HostAddr(begin), size, bits, label };
        expansion.check_limits();
        expansion.pushed += 1;
        if expansion.result.is_ok() {
            // SAFETY: the row is the compiler's.
            expansion.result = unsafe { add(row, expansion.directive, expansion.construct) };
            if row.lies_at_base() {
                expansion.note_member();
            }
        }
    }

    fn __tgt_mapper_num_components(handle: *mut c_void) -> i64 {
        // SAFETY: a mapper passes on the handle that `expand` gave it.
        unsafe { (*handle.cast::<Expansion<'_>>()).pushed }
    }
}
