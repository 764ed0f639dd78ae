//! The structures and bits that compiled programs pass.

use std::ffi::{c_char, c_void};

pub use davit_backends::cpu::openmp::dependences::Dependence;

/// Where a construct is in the source.
#[repr(C)]
pub struct Ident {
    _unused: [i32; 4],
    /// `;file;function;line;column;;`
    pub source: *const c_char,
}

/// The images and symbols of one executable or shared object.
#[repr(C)]
pub struct Descriptor {
    pub image_count: i32,
    pub images: *const DeviceImage,
    pub entries_begin: *const u8,
    pub entries_end: *const u8,
}

#[repr(C)]
pub struct DeviceImage {
    pub begin: *const u8,
    pub end: *const u8,
    _entries: [*const u8; 2],
}

/// A symbol, from LLVM 20 on.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub zero: u64,
    pub version: u16,
    pub kind: u16,
    pub flags: u32,
    pub address: usize,
    pub name: *const c_char,
    pub size: usize,
    pub data: u64,
    pub aux: usize,
}

/// A symbol, up to LLVM 19.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OldEntry {
    pub address: usize,
    pub name: *const c_char,
    pub size: usize,
    pub flags: u32,
    pub data: u32,
}

pub mod entry {
    pub const VERSION: u16 = 1;
    pub const KIND_OPENMP: u16 = 1;
    pub const INDIRECT: u32 = 0x8;
    pub const REQUIRES: u32 = 0x10;
    pub const VTABLE: u32 = 0x20;
}

pub mod requires {
    pub const REVERSE_OFFLOAD: u64 = 0x2;
    pub const UNIFIED_ADDRESS: u64 = 0x4;
    pub const UNIFIED_SHARED_MEMORY: u64 = 0x8;
}

/// The bits of a row's type that are not also [`davit_engine::MapFlags`].
pub mod map {
    use davit_engine::MapFlags;

    pub const TO: u64 = 0x1;
    pub const FROM: u64 = 0x2;
    pub const ALWAYS: u64 = 0x4;
    pub const DELETE: u64 = 0x8;
    pub const PTR_AND_OBJ: u64 = 0x10;
    pub const TARGET_PARAM: u64 = 0x20;
    pub const RETURN_PARAM: u64 = 0x40;
    pub const PRIVATE: u64 = 0x80;
    pub const LITERAL: u64 = 0x100;
    pub const IMPLICIT: u64 = 0x200;
    pub const CLOSE: u64 = 0x400;
    pub const PRESENT: u64 = 0x1000;
    pub const HOLD: u64 = 0x2000;
    pub const ATTACH: u64 = 0x4000;
    /// `use_device_ptr(fb_nullify: p)`
    pub const NULLIFY: u64 = 0x8000;
    pub const NON_CONTIG: u64 = 1 << 44;
    /// The bits below the parent's index that no compiler is known to set.
    pub const UNKNOWN: u64 = ((1 << MEMBER_OF_SHIFT) - 1) & !(NON_CONTIG | 0xffff & !0x800);
    /// The bits above this hold the parent's index plus one.
    pub const MEMBER_OF_SHIFT: u32 = 48;

    /// The engine's flags for a row's bits.
    #[inline]
    pub fn flags(bits: u64) -> MapFlags {
        // Each run of bits is in the same order on both sides, so it takes one shift.
        let run = |mask: u64, first: MapFlags| {
            let shift = mask.trailing_zeros() - first.bits().trailing_zeros();
            MapFlags::from_bits_retain(((bits & mask) >> shift) as u32)
        };
        run(TO | FROM | ALWAYS | DELETE, MapFlags::TO)
            | run(IMPLICIT | CLOSE, MapFlags::IMPLICIT)
            | run(PRESENT | HOLD, MapFlags::PRESENT)
    }

    #[test]
    fn each_bit_becomes_its_flag() {
        let bits = [TO, FROM, ALWAYS, DELETE, IMPLICIT, CLOSE, PRESENT, HOLD];
        let names = bits.map(|bit| flags(bit).iter_names().map(|it| it.0).collect::<String>());
        assert_eq!(names.join(" "), "TO FROM ALWAYS DELETE IMPLICIT CLOSE PRESENT HOLD");
        assert!(flags(!bits.iter().sum::<u64>()).is_empty());
    }
}

/// `mapper(handle, base, begin, bytes, type, name)`
pub type Mapper = unsafe extern "C" fn(*mut c_void, usize, usize, i64, u64, usize);

/// A construct's map clauses, a row for each list item. `names` and `mappers` may be null.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Columns {
    pub bases: *mut usize,
    pub begins: *const usize,
    pub sizes: *const i64,
    pub types: *const u64,
    pub names: *const usize,
    pub mappers: *const Option<Mapper>,
}

#[repr(C)]
pub struct KernelArgs {
    pub version: u32,
    pub count: u32,
    pub columns: Columns,
    pub trip_count: u64,
    /// This and what follows are absent from version 1.
    pub flags: u64,
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
}

impl KernelArgs {
    /// The version whose kernels take a hidden first argument.
    pub const HIDDEN_FIRST: u32 = 3;
    /// That of clang 23, whose last row stands for the hidden argument. No release has had the one between.
    pub const HIDDEN_LAST: u32 = 5;
    pub const PACKED: u64 = 2;
}

/// One axis of a non-contiguous update.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dimension {
    pub offset: usize,
    pub count: usize,
    pub stride: usize,
}

/// The `depend` clauses of an `interop` construct.
#[repr(C)]
pub struct Dependences {
    pub count: i32,
    pub no_alias_count: i32,
    pub list: *const Dependence,
    pub no_alias_list: *const Dependence,
}

/// One entry of a `prefer_type` list.
#[repr(C)]
pub struct InteropSpec {
    pub runtime: i32,
    pub flags: u32,
    pub attributes: i64,
}

impl InteropSpec {
    pub const IN_ORDER: u32 = 1;
}

#[repr(C)]
pub struct InteropContext {
    _version: u32,
    pub flags: u32,
    pub thread: i32,
}

impl InteropContext {
    pub const IMPLICIT: u32 = 1;
    pub const NOWAIT: u32 = 2;
}

const _: () = assert!(size_of::<Entry>() == 56 && size_of::<OldEntry>() == 32);
const _: () = assert!(size_of::<KernelArgs>() == 104);

/// `count` values at `first`, which may be null if there are none.
///
/// # Safety
/// Otherwise they are valid for `'a`.
pub unsafe fn slice<'a, T>(first: *const T, count: impl TryInto<usize>) -> &'a [T] {
    match count.try_into() {
        // SAFETY: a pointer that is not null has `count` values, which are valid for `'a`.
        Ok(count) if !first.is_null() => unsafe { std::slice::from_raw_parts(first, count) },
        _ => &[],
    }
}
