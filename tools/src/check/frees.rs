//! Seeing the host free memory that is mapped.
//!
//! Each loaded object's links to `free` and `realloc` are pointed here. Davit's own stay as they
//! are, and lead to whichever allocator the process has.

use std::ffi::{CStr, c_void};
use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::lock;
use davit_engine::HostAddr;
use object::LittleEndian as Le;
use object::elf::{self, Rela64, Sym64};

use super::Check;
use crate::objects::{self, Object};
use crate::sites;

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the program's own call.
    unsafe {
        Check::get().host_freed(block, libc::malloc_usable_size(block));
        libc::free(block);
    }
}

unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the program's own call.
    let (len, new) = unsafe { (libc::malloc_usable_size(block), libc::realloc(block, size)) };
    if new != block && !new.is_null() {
        Check::get().host_freed(block, len);
    }
    new
}

impl Check {
    fn host_freed(&self, block: *mut c_void, len: usize) {
        self.each_record_over(block.addr()..block.addr() + len, None, |record| {
            if !record.is_freed.swap(true, Relaxed) {
                lock(&record.state).freed = Some(sites::caller());
            }
        });
    }
}

/// Shows `visit` the name and the place of each address that an object has imported.
///
/// # Safety
/// It stays loaded meanwhile.
unsafe fn each_import(object: &Object, mut visit: impl FnMut(&CStr, usize)) -> Option<()> {
    let dynamic = object.segments.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?;
    let first = HostAddr(object.bias + dynamic.p_vaddr as usize).as_ptr::<[usize; 2]>();
    // SAFETY: the loader has checked these tables. It has added the bias to their addresses.
    unsafe {
        let entries = std::slice::from_raw_parts(first, dynamic.p_memsz as usize / 16);
        let value =
            |tag: elf::DynamicTag| entries.iter().find(|it| it[0] as i64 == tag.0).map(|it| it[1]);
        let table = |tag| value(tag).filter(|&addr| object.holds(addr));
        let (symbols, names) =
            (HostAddr(table(elf::DT_SYMTAB)?).as_ptr::<Sym64<Le>>(), table(elf::DT_STRTAB)?);
        for (start, size) in [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)] {
            let (Some(start), Some(size)) = (table(start), value(size)) else { continue };
            let all = std::slice::from_raw_parts(HostAddr(start).as_ptr::<Rela64<Le>>(), size / 24);
            let is_link = |it: &&Rela64<Le>| {
                matches!(it.r_type(Le, false), elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT)
            };
            for link in all.iter().filter(is_link) {
                let name =
                    names + (*symbols.add(link.r_sym(Le, false) as usize)).st_name.get(Le) as usize;
                visit(
                    CStr::from_ptr(HostAddr(name).as_ptr()),
                    object.bias + link.r_offset.get(Le) as usize,
                );
            }
        }
    }
    Some(())
}

/// Points the links of the objects that are loaded now. The system may refuse.
pub fn intercept() {
    // This writes through any protection, so no page has to be opened behind the loader's back.
    let Ok(memory) = OpenOptions::new().write(true).open("/proc/thread-self/mem") else { return };
    let ours = [free as *const (), libc::free as _, libc::realloc as _];
    let theirs = objects::holding(libc::free as *const () as usize);
    // Another allocator's blocks would be measured by the wrong one.
    if theirs.is_none_or(|it| !it.holds(libc::malloc_usable_size as *const () as usize)) {
        return;
    }
    objects::each(|object| {
        let point = |name: &CStr, place: usize| {
            let target = match name.to_bytes() {
                b"free" => free as *const (),
                b"realloc" => realloc as *const (),
                _ => return,
            };
            // The loader may be about to add the bias to it, on another thread.
            // SAFETY: a link is an aligned word of the object's.
            let value = unsafe { HostAddr(place).as_ptr::<usize>().read_volatile() };
            if value != target.addr() && (object.holds(value) || value >= 1 << 32) {
                let _ = memory.write_all_at(&target.addr().to_ne_bytes(), place as u64);
            }
        };
        if !ours.iter().any(|code| object.holds(code.addr())) {
            // SAFETY: `each` keeps it loaded.
            unsafe { each_import(&object, point) };
        }
    });
}
