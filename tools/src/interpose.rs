//! Having the process call other functions in place of some of a library's.
//!
//! libomp comes before Davit in a program's search order, so exporting its names would do nothing.
//! Instead each loaded object's slots for those imports are rewritten, and so are the library's own
//! symbols, which serve the objects that are loaded later.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use davit_engine::HostAddr;
use davit_engine::backend::PAGE;
use libc::{Elf64_Rela, Elf64_Sym};
use object::elf;
use rustix::mm::{MprotectFlags, mprotect};

use crate::objects::Object;

/// A function, and what takes its place.
pub struct Replacement {
    /// As objects import it.
    pub name: &'static CStr,
    /// Its address.
    pub original: usize,
    /// That of the other.
    pub new: usize,
}

impl Object {
    /// The value of an entry of its dynamic section.
    fn dynamic(&self, tag: elf::DynamicTag) -> Option<usize> {
        let (range, _) = self.segments(libc::PT_DYNAMIC).next()?;
        // SAFETY: the segment is loaded, and is made of such pairs.
        let entries = unsafe {
            std::slice::from_raw_parts(
                HostAddr(range.start).as_ptr::<[usize; 2]>(),
                range.len() / 16,
            )
        };
        let entries = entries.iter().take_while(|[tag, _]| *tag != 0);
        entries.copied().find(|entry| entry[0] == tag.0 as usize).map(|[_, value]| value)
    }

    /// The same, for an address. The loader has moved it, unless the section is read-only.
    fn table<T>(&self, tag: elf::DynamicTag) -> Option<*const T> {
        let address = self.dynamic(tag)?;
        Some(HostAddr(if address < self.bias { self.bias + address } else { address }).as_ptr())
    }

    /// The slots that hold, or will hold, the addresses of functions, each with the function's name.
    fn slots(&self) -> impl Iterator<Item = (usize, &CStr)> {
        let (symbols, names) =
            (self.table::<Elf64_Sym>(elf::DT_SYMTAB), self.table::<c_char>(elf::DT_STRTAB));
        let tables = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)];
        let relocations = tables.into_iter().filter_map(|(table, size)| {
            let count = self.dynamic(size)? / size_of::<Elf64_Rela>();
            // SAFETY: the loader has relied on this table and its size.
            Some(unsafe { std::slice::from_raw_parts(self.table::<Elf64_Rela>(table)?, count) })
        });
        let is_slot = |it: &&Elf64_Rela| {
            [elf::R_X86_64_JUMP_SLOT.0, elf::R_X86_64_GLOB_DAT.0].contains(&(it.r_info as u32))
        };
        relocations.flatten().filter(is_slot).filter_map(move |relocation| {
            // SAFETY: the loader has relied on the symbol and on its name.
            unsafe {
                let symbol = &*symbols?.add((relocation.r_info >> 32) as usize);
                let name = CStr::from_ptr(names?.add(symbol.st_name as usize));
                // An absolute one is a device image's, which has a runtime of its own.
                (symbol.st_shndx != elf::SHN_ABS.0)
                    .then(|| (self.bias + relocation.r_offset as usize, name))
            }
        })
    }

    /// Whether it calls a function by one of these names.
    pub fn imports_any(&self, names: &[&CStr]) -> bool {
        self.slots().any(|(_, name)| names.contains(&name))
    }

    /// Makes the replacements in this object's own calls, and says whether all have been made.
    ///
    /// # Safety
    /// Each new function can stand for its original, whichever of the others are in place.
    pub unsafe fn rebind(&self, replacements: &[Replacement]) -> bool {
        let mut is_whole = true;
        for (slot, name) in self.slots() {
            if let Some(replacement) = replacements.iter().find(|it| it.name == name) {
                // SAFETY: the slot is this object's, for a function that the new one can stand for.
                is_whole &= unsafe { self.store(slot, replacement.new) };
            }
        }
        is_whole
    }

    /// The symbol by which it exports the function at `address`.
    fn symbol_of(&self, address: usize) -> Option<*const Elf64_Sym> {
        const RTLD_DL_SYMENT: i32 = 1;
        // SAFETY: the call takes any address, and fills in these two.
        unsafe {
            let (mut info, mut symbol) = (std::mem::zeroed(), std::ptr::null_mut());
            libc::dladdr1(HostAddr(address).as_ptr(), &mut info, &mut symbol, RTLD_DL_SYMENT);
            (info.dli_saddr.addr() == address).then_some(symbol.cast_const().cast())
        }
    }

    /// Stores a word, even where the object is read-only. Says whether the system has let it.
    ///
    /// # Safety
    /// The word is the object's, is aligned, and may have that value.
    unsafe fn store(&self, address: usize, value: usize) -> bool {
        let page = address & !(PAGE - 1);
        let is_sealed = self
            .segments(libc::PT_GNU_RELRO)
            .any(|(it, _)| it.start < page + PAGE && page + PAGE <= it.end);
        let flags =
            self.segments(libc::PT_LOAD).find(|(it, _)| it.contains(&address)).map_or(0, |it| it.1);
        let is_writable = flags & libc::PF_W != 0 && !is_sealed;
        let mut usual = MprotectFlags::READ;
        usual.set(MprotectFlags::EXEC, flags & libc::PF_X != 0);
        // SAFETY: the word is the object's, is aligned, and may have that value. The page keeps its
        // other rights meanwhile.
        unsafe {
            if !is_writable
                && mprotect(HostAddr(page).as_ptr(), PAGE, usual | MprotectFlags::WRITE).is_err()
            {
                return false;
            }
            AtomicUsize::from_ptr(HostAddr(address).as_ptr()).store(value, Release);
            is_writable || mprotect(HostAddr(page).as_ptr(), PAGE, usual).is_ok()
        }
    }
}

/// Makes the replacements, and says whether all have been made.
///
/// # Safety
/// Each new function can stand for its original, whichever of the others are in place. No other thread
/// is loading an object.
pub unsafe fn replace(replacements: &[Replacement]) -> bool {
    let mut is_whole = replacements.iter().all(|&Replacement { original, new, .. }| {
        let export = Object::holding(original).and_then(|it| Some((it.symbol_of(original)?, it)));
        // SAFETY: the new function can stand for the original, and no thread is loading an object.
        // A symbol's value is relative to its object.
        export.is_some_and(|(symbol, library)| unsafe {
            library.store((&raw const (*symbol).st_value).addr(), new.wrapping_sub(library.bias))
        })
    });
    // SAFETY: the caller says that each new function can stand for its original.
    Object::each(|object| is_whole &= unsafe { object.rebind(replacements) });
    is_whole
}
