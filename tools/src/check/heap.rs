//! The blocks of the host's heap: how long each is, and when it is freed.
//!
//! Each loaded object's links to `malloc` and its kin are pointed here. Davit's own and the C library's
//! stay as they are, as do those of an object that is loaded later, until a device loads an image. So
//! a block may be freed unseen, and is believed in only while the allocator's word before it is unchanged.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};

use davit_backends::lock;
use davit_common::Sanitizer;
use davit_engine::HostAddr;
use davit_engine::backend::fork::ForkDetector;

use super::Check;
use super::memory::is_readable;
use crate::Object;
use crate::interpose::Replacement;

/// A block that is shorter than this is kept in the shard of the stretch of addresses that it starts in.
const STRETCH: usize = 1 << 16;
const SHARDS: usize = 61;

#[derive(Clone, Copy)]
struct Block {
    len: usize,
    /// See [`tag`].
    tag: usize,
}

type Blocks = Mutex<BTreeMap<usize, Block>>;

static SHORT: [Blocks; SHARDS] = [const { Mutex::new(BTreeMap::new()) }; _];
static LONG: Blocks = Mutex::new(BTreeMap::new());
/// Whether the allocator is the GNU C library's. Only frees are followed in any other.
static HAS_TAGS: AtomicBool = AtomicBool::new(false);
/// A child may find a shard locked.
static FORK_DETECTOR: ForkDetector = ForkDetector::new();

fn shard(addr: usize) -> &'static Blocks {
    &SHORT[addr / STRETCH % SHARDS]
}

/// The size that the allocator has noted before a block, without its flags.
///
/// # Safety
/// That word is readable.
unsafe fn tag(start: usize) -> usize {
    // SAFETY: the word is readable, and aligned as the block is.
    unsafe { HostAddr(start - 8).as_ptr::<usize>().read_volatile() & !7 }
}

/// The block that an address lies in or just behind, and how many bytes of it can be used without harm.
pub fn find(addr: usize) -> Option<(Range<usize>, usize)> {
    let look = |blocks: &Blocks| {
        let (start, Block { len, tag: noted }) =
            lock(blocks).range(..=addr).next_back().map(|(&start, &it)| (start, it))?;
        let usable = len.max(noted - 16);
        // SAFETY: the word has just been read.
        let is_live = || is_readable(start - 8) && unsafe { tag(start) } == noted;
        (addr < start + usable && is_live()).then_some((start..start + len, usable))
    };
    look(shard(addr)).or_else(|| look(shard(addr.saturating_sub(STRETCH)))).or_else(|| look(&LONG))
}

/// # Safety
/// `block` is null, or has just been allocated with that many bytes.
unsafe fn allocated(block: *mut c_void, len: usize) -> *mut c_void {
    let start = block.addr();
    if block.is_null() || FORK_DETECTOR.has_forked() {
        return block;
    }
    super::host::forget(start..start + len);
    if HAS_TAGS.load(Relaxed) && !super::is_in_device_code() {
        // SAFETY: that allocator has a word before each block.
        let block = Block { len, tag: unsafe { tag(start) } };
        lock(if len < STRETCH { shard(start) } else { &LONG }).insert(start, block);
    }
    block
}

/// # Safety
/// `block` is null or allocated.
unsafe fn drop_from_index(block: *mut c_void) -> Range<usize> {
    // SAFETY: the block is null or allocated.
    let (start, usable) = (block.addr(), unsafe { libc::malloc_usable_size(block) });
    if block.is_null() || FORK_DETECTOR.has_forked() {
        return 0..0;
    }
    if lock(shard(start)).remove(&start).is_none() && usable >= STRETCH {
        lock(&LONG).remove(&start);
    }
    start..start + usable
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: it is the program's own call.
    unsafe {
        Check::host_freed(drop_from_index(block));
        libc::free(block);
    }
}

unsafe extern "C" fn realloc(block: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: it is the program's own call.
    unsafe {
        let (old, new) = (drop_from_index(block), libc::realloc(block, len));
        if new != block && !new.is_null() {
            Check::host_freed(old);
        }
        allocated(new, len)
    }
}

unsafe extern "C" fn malloc(len: usize) -> *mut c_void {
    // SAFETY: it is the program's own call.
    unsafe { allocated(libc::malloc(len), len) }
}

unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    // SAFETY: it is the program's own call, which fails if the product overflows.
    unsafe { allocated(libc::calloc(count, size), count.wrapping_mul(size)) }
}

unsafe extern "C" fn aligned_alloc(alignment: usize, len: usize) -> *mut c_void {
    // SAFETY: it is the program's own call.
    unsafe { allocated(libc::aligned_alloc(alignment, len), len) }
}

unsafe extern "C" fn memalign(alignment: usize, len: usize) -> *mut c_void {
    // SAFETY: it is the program's own call.
    unsafe { allocated(libc::memalign(alignment, len), len) }
}

unsafe extern "C" fn posix_memalign(block: *mut *mut c_void, alignment: usize, len: usize) -> i32 {
    // SAFETY: it is the program's own call, which sets the block if it succeeds.
    unsafe {
        let error = libc::posix_memalign(block, alignment, len);
        if error == 0 {
            allocated(*block, len);
        }
        error
    }
}

/// Points the links of the objects that are loaded now. The system may refuse.
pub fn intercept() {
    macro_rules! replacements {
        ($($name:literal $function:ident)*) => {
            [$(Replacement { name: $name, original: libc::$function as *const () as usize, new: $function as *const () as usize }),*]
        };
    }
    let all = replacements!(
        c"free" free c"realloc" realloc c"malloc" malloc c"calloc" calloc c"aligned_alloc" aligned_alloc
        c"memalign" memalign c"posix_memalign" posix_memalign
    );
    // A sanitizer follows the heap itself, and tells by the caller whose block it is.
    static HAS_SANITIZER: LazyLock<bool> = LazyLock::new(|| Sanitizer::of_process().is_some());
    let Some(allocator) = Object::holding(all[0].original).filter(|_| !*HAS_SANITIZER) else {
        return;
    };
    // Another allocator's blocks would be measured by the wrong one.
    if !allocator.holds(libc::malloc_usable_size as *const () as usize) {
        return;
    }
    FORK_DETECTOR.claim();
    crate::signals::catch_faults();
    HAS_TAGS.store(allocator.holds(libc::gnu_get_libc_version as *const () as usize), Relaxed);
    Object::each(|object| {
        if !object.holds(all[0].original) && !object.holds(all[0].new) {
            // SAFETY: each replacement calls its original.
            unsafe { object.rebind(&all) };
        }
    });
}
