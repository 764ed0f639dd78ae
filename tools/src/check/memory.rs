//! Looking at memory that may be another process's, or gone; poison; and closing pages.

use std::borrow::Cow;
use std::ops::Range;

use davit_engine::backend::Route;
use davit_engine::{Device, HostAddr};
use rustix::mm::{MprotectFlags, mprotect};

use super::record::Record;

pub const PAGE: usize = 4096;
/// What every aligned word of unfilled memory holds. It is a NaN as a `float`, two are one as a
/// `double`, and they are no address.
const POISON: [u8; 4] = 0x7ffa_deb7u32.to_le_bytes();
static POISONED: [[u8; 4]; PAGE / 4 + 1] = [POISON; _];

/// `range`, cut at each multiple of `size`.
pub fn cut(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let first = if range.is_empty() { range.end } else { range.start / size * size };
    (first..range.end).step_by(size).map(move |at| at.max(range.start)..range.end.min(at + size))
}

/// # Safety
/// They are readable. Another thread may be writing them, which makes them no more than a hint.
pub unsafe fn bytes_at<'a>(range: Range<usize>) -> &'a [u8] {
    // SAFETY: the bytes are readable, and are taken only as a hint.
    unsafe { std::slice::from_raw_parts(HostAddr(range.start).as_ptr(), range.len()) }
}

/// The poison that belongs in a range within one page.
pub fn poison_for(range: &Range<usize>) -> &'static [u8] {
    &POISONED.as_flattened()[range.start % 4..][..range.len()]
}

/// Whether all of `bytes`, which are from `addr`, are poison.
pub fn is_poison(addr: usize, bytes: &[u8]) -> bool {
    let mut parts = cut(addr..addr + bytes.len(), PAGE);
    parts.all(|part| bytes[part.start - addr..part.end - addr] == *poison_for(&part))
}

/// The address of the first aligned word among them that is.
pub fn find_poison(addr: usize, bytes: &[u8]) -> Option<usize> {
    let skipped = (addr.wrapping_neg() % 4).min(bytes.len());
    let words = bytes[skipped..].as_chunks::<4>().0;
    // The fold has no branch, so it is vectorised.
    let has_any = |block: &[[u8; 4]]| block.iter().fold(false, |any, word| any | (*word == POISON));
    let block = words.chunks(64).position(has_any)? * 64;
    Some(addr + skipped + 4 * (block + words[block..].iter().position(|word| *word == POISON)?))
}

/// # Safety
/// The bytes are writable, and nothing is using them.
pub unsafe fn fill_with_poison(range: Range<usize>) {
    for part in cut(range, PAGE) {
        // SAFETY: the bytes are writable.
        unsafe {
            HostAddr(part.start).as_ptr::<u8>().copy_from(poison_for(&part).as_ptr(), part.len())
        };
    }
}

impl Record {
    /// Some bytes of its block, which are not closed for good. `None` if the device has failed.
    pub fn read(&self, device: &Device, range: Range<usize>) -> Option<Cow<'_, [u8]>> {
        // SAFETY: a record's block is allocated, and the copy has room.
        unsafe {
            if self.is_direct || range.is_empty() {
                return Some(bytes_at(range).into());
            }
            let mut copy = vec![0; range.len()];
            let to = HostAddr::of(copy.as_mut_ptr()).0;
            device
                .copy_unseen(Route::ToHost, to, range.start, range.len())
                .ok()
                .map(|()| copy.into())
        }
    }

    /// That of the program's bytes.
    pub fn hash(&self, device: &Device) -> Option<u64> {
        self.read(device, self.bytes.clone()).map(|bytes| twox_hash::XxHash3_64::oneshot(&bytes))
    }

    /// Poisons the margins on both sides of the program's bytes.
    pub fn poison_margins(&self, device: &Device) {
        self.poison(device, self.margins.start..self.bytes.start);
        self.poison(device, self.bytes.end..self.margins.end);
    }

    /// Poisons some bytes of its block, which the program must not be using.
    pub fn poison(&self, device: &Device, range: Range<usize>) {
        // SAFETY: a record's block is allocated. After a failure nothing is read back either.
        unsafe {
            if self.is_direct {
                return fill_with_poison(range);
            }
            for part in cut(range, PAGE) {
                let from = HostAddr::of(poison_for(&part).as_ptr()).0;
                let _ = device.copy_unseen(Route::ToDevice, part.start, from, part.len());
            }
        }
    }
}

/// Opens or closes whole pages. One that cannot be closed is only watched less.
///
/// # Safety
/// They hold nothing but data of a device's, and a trap in them will be answered.
pub unsafe fn set_open(pages: Range<usize>, is_open: bool) {
    let flags =
        if is_open { MprotectFlags::READ | MprotectFlags::WRITE } else { MprotectFlags::empty() };
    // SAFETY: the pages hold only a device's data, and a trap in them is answered.
    let _ = unsafe { mprotect(HostAddr(pages.start).as_ptr(), pages.len(), flags) };
}

/// Opens them for reading only.
///
/// # Safety
/// As for [`set_open`].
pub unsafe fn set_readable(pages: Range<usize>) {
    // SAFETY: the pages hold only a device's data, and a trap in them is answered.
    let _ = unsafe { mprotect(HostAddr(pages.start).as_ptr(), pages.len(), MprotectFlags::READ) };
}

/// Whether the host's byte at `addr` is still there. If not, its first instruction traps, and
/// [`fail_probe`] goes on for it.
#[unsafe(naked)]
pub extern "C" fn is_readable(addr: usize) -> bool {
    std::arch::naked_asm!("mov al, [rdi]", "mov eax, 1", "ret")
}

/// Makes a trap in [`is_readable`] return false, and says whether it was one.
pub fn fail_probe(context: &mut libc::ucontext_t) -> bool {
    extern "C" fn refuse() -> bool {
        false
    }
    let next = &mut context.uc_mcontext.gregs[libc::REG_RIP as usize];
    let is_probe = *next == is_readable as *const () as i64;
    if is_probe {
        *next = refuse as *const () as i64;
    }
    is_probe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poison_is_told_by_its_address() {
        assert!(cut(4090..8200, PAGE).eq([4090..4096, 4096..8192, 8192..8200]));
        assert_eq!(cut(5..5, PAGE).count(), 0);
        let mut bytes = [0; 1000];
        bytes[701..707].copy_from_slice(&POISONED.as_flattened()[..6]);
        assert_eq!((find_poison(3, &bytes), find_poison(4, &bytes)), (Some(704), None));
        assert!(is_poison(4093, &bytes[702..707]) && !is_poison(4092, &bytes[702..707]));
        assert!(f32::from_le_bytes(POISON).is_nan());
    }
}
