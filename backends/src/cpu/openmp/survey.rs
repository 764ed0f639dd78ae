//! Finding out what a parallel region can call, before it runs.
//!
//! A region that only shares loops computes the same on any number of threads, and is fastest on one
//! for each core. One that asks for its thread's number has to get the threads that it asked for. The
//! compiler does not say which kind a region is, so the survey looks for the runtime's functions among
//! the targets of its machine code, and of the functions that this refers to.
//!
//! The code is not decoded: each place that could be a call, a jump or an address is tried. A call
//! through a pointer from elsewhere is missed. The region then has fewer threads than it might, and
//! is told so truthfully.

use std::ops::Range;
use std::sync::OnceLock;

use object::read::elf::ElfFile64;
use object::{LittleEndian as Le, Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cpu::scheduler::History;
use crate::host::at;

bitflags::bitflags! {
    /// What the runtime's functions are for.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Calls: u16 {
        /// Sharing a loop, or sections, among threads.
        const LOOP = 1;
        /// Sharing one among teams and threads at once.
        const COMPOSITE = 1 << 1;
        /// Sharing one by calling its body, which flang also passes the number of threads to.
        const CALLBACK = 1 << 2;
        /// Sharing one chunk by chunk.
        const DISPATCH = 1 << 3;
        /// Telling threads apart, or whether there are several.
        const IDENTITY = 1 << 4;
        /// Counting them.
        const TEAM_SIZE = 1 << 5;
        const BARRIER = 1 << 6;
        const REDUCE = 1 << 7;
        const ORDERED = 1 << 8;
        const TASKS = 1 << 9;
        /// Telling teams apart, or counting them.
        const LEAGUE = 1 << 10;
        /// Reporting to the checker.
        const MONITOR = 1 << 11;
    }
}

/// What a function can call.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub all: Calls,
    /// Without the regions and tasks that it starts.
    pub own: Calls,
}

/// What has to be assumed of a function that the image has no symbol for.
const ANYTHING: Reach = Reach { all: Calls::all(), own: Calls::all() };

#[derive(Default)]
pub(super) struct Function {
    len: usize,
    reach: OnceLock<Reach>,
    /// For the regions that have it as their body.
    pub history: History,
}

/// The functions of one loaded image.
#[derive(Default)]
pub struct Survey {
    functions: FxHashMap<usize, Function>,
    unknown: Function,
    /// Its sections of stubs for imported functions, and those of their addresses.
    stubs: Vec<Range<usize>>,
    slots: Vec<Range<usize>>,
    routines: FxHashMap<usize, Calls>,
}

/// The addresses that `code` might refer to, each with whether that would be by a call or a jump.
fn targets(code: &[u8], address: usize) -> impl Iterator<Item = (usize, bool)> {
    (1..code.len().saturating_sub(3)).filter_map(move |at| {
        let is_branch = match (code[at.saturating_sub(2)], code[at - 1]) {
            (_, 0xe8 | 0xe9) | (0x0f, 0x80..=0x8f) | (0xff, 0x15 | 0x25) => true,
            // An operand that is relative to the instruction pointer.
            (_, operand) if operand & 0xc7 == 0x05 => false,
            _ => return None,
        };
        let offset = i32::from_le_bytes(*code[at..].first_chunk()?);
        Some(((address + at + 4).wrapping_add_signed(offset as isize), is_branch))
    })
}

impl Survey {
    /// Whether the function at this address reports to the checker.
    pub fn is_instrumented(&self, entry: usize) -> bool {
        let has_any = self.routines.values().any(|it| it.contains(Calls::MONITOR));
        has_any && self.function(entry).1.all.contains(Calls::MONITOR)
    }

    /// Whether the function at this address certainly calls no other.
    pub fn is_leaf(&self, entry: usize) -> bool {
        let Some(Function { len, .. }) = self.functions.get(&entry) else { return false };
        // SAFETY: the function lies in the image, which is loaded.
        let code = unsafe { std::slice::from_raw_parts(at::<u8>(entry), *len) };
        let leaves = |(at, pair): (usize, &[u8])| match *pair {
            // A call or a jump through a register or memory.
            [0xff, operand] => (2..=5).contains(&(operand >> 3 & 7)),
            [0xeb | 0x70..=0x7f, offset] => {
                (at + 2).wrapping_add_signed(offset as i8 as isize) >= *len
            }
            _ => false,
        };
        let is_own =
            |(target, is_branch): (usize, bool)| !is_branch || target.wrapping_sub(entry) < *len;
        targets(code, entry).all(is_own) && !code.windows(2).enumerate().any(leaves)
    }

    /// `routines` are the imports that have been bound to this runtime.
    ///
    /// # Safety
    /// The image is loaded, `base` bytes above its own addresses, for as long as the result is used.
    pub unsafe fn new(
        image: &[u8],
        base: usize,
        routines: impl Iterator<Item = (usize, Calls)>,
    ) -> Self {
        let mut survey = Self::default();
        let Ok(file) = ElfFile64::<Le>::parse(image) else { return survey };
        for (address, calls) in routines {
            *survey.routines.entry(address).or_default() |= calls;
        }
        let place =
            |address: u64, size: u64| base + address as usize..base + (address + size) as usize;
        let sections = |prefix| {
            let named =
                file.sections().filter(|it| it.name().is_ok_and(|it| it.starts_with(prefix)));
            named.map(|it| place(it.address(), it.size())).collect()
        };
        (survey.stubs, survey.slots) = (sections(".plt"), sections(".got"));
        for symbol in file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() > 0) {
            let code = place(symbol.address(), symbol.size());
            survey
                .functions
                .insert(code.start, Function { len: code.len(), ..Function::default() });
        }
        survey
    }

    #[inline]
    pub(super) fn function(&self, address: usize) -> (&Function, Reach) {
        match self.functions.get(&address) {
            Some(function) => (function, *function.reach.get_or_init(|| self.reach_of(address))),
            None => (&self.unknown, ANYTHING),
        }
    }

    /// The function that a stub or a slot leads to; any other address as it is.
    fn resolve(&self, target: usize) -> usize {
        let room = |sections: &[Range<usize>]| {
            sections.iter().find(|it| it.contains(&target)).map_or(0, |it| it.end - target)
        };
        // SAFETY: the bytes lie in the image's sections, which the loader has finished writing.
        unsafe {
            if room(&self.slots) >= size_of::<usize>() {
                return at::<usize>(target).read_unaligned();
            }
            // A stub jumps through its slot, perhaps after an `endbr64` and a prefix.
            let stub =
                std::slice::from_raw_parts(at::<u8>(target.max(1)), room(&self.stubs).min(11));
            let slot = targets(stub, target).map(|(slot, _)| slot).find(|slot| self.is_slot(slot));
            slot.map_or(target, |slot| self.resolve(slot))
        }
    }

    fn is_slot(&self, address: &usize) -> bool {
        self.slots.iter().any(|it| it.contains(address))
    }

    #[cold]
    fn reach_of(&self, root: usize) -> Reach {
        Reach { all: self.search(root, true), own: self.search(root, false) }
    }

    fn search(&self, root: usize, follows_addresses: bool) -> Calls {
        let (mut found, mut seen, mut todo) = (Calls::empty(), FxHashSet::default(), vec![root]);
        while let Some(address) = todo.pop() {
            // SAFETY: the image's symbol table says that these bytes are code.
            let code =
                unsafe { std::slice::from_raw_parts(at(address), self.functions[&address].len) };
            let mut direct = Calls::empty();
            for (target, is_branch) in targets(code, address) {
                let target = self.resolve(target);
                if let Some(&calls) = self.routines.get(&target) {
                    direct |= calls;
                } else if (is_branch || follows_addresses)
                    && self.functions.contains_key(&target)
                    && seen.insert(target)
                {
                    todo.push(target);
                }
            }
            if direct.contains(Calls::CALLBACK) {
                direct -= Calls::TEAM_SIZE;
            }
            found |= direct;
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_jumps_and_addresses_are_found_and_constants_are_not() {
        let code = [
            &[0xe8, 0x10, 0, 0, 0][..],                  // call +0x10
            &[0xb8, 0x20, 0, 0, 0],                      // mov eax, 0x20
            &[0x48, 0x8d, 0x15, 0xf0, 0xff, 0xff, 0xff], // lea rdx, [rip - 0x10]
            &[0x0f, 0x84, 0x01, 0, 0, 0],                // je +1
        ];
        let found: Vec<_> = targets(&code.concat(), 1000).collect();
        assert_eq!(found, [(1021, true), (1001, false), (1024, true)]);
    }
}
