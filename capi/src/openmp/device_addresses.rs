//! What `use_device_ptr` and `use_device_addr` give the program, in place of its rows' bases.
//!
//! That is a device address, except for a Fortran array with a descriptor. The host's code then goes
//! on to read a descriptor there. So it gets a copy on the host's heap that points to the device's
//! elements, which lasts until the region's end comes with the same rows.

use davit_engine::interface::Context;
use davit_engine::{Device, HostAddr, MapFlags};

use super::abi::map;
use super::rows::{POINTER, Row, Rows};

/// The start of Fortran's `CFI_cdesc_t`.
#[repr(C)]
struct DescriptorHeader {
    elements: usize,
    element_size: usize,
    version: i32,
    rank: u8,
}

/// The values of `CFI_VERSION` that flang has used.
const VERSIONS: [i32; 2] = [20180515, 20240719];
const DIMENSION_SIZE: usize = 24;
/// A derived type's description and one length parameter may follow the dimensions.
const ADDENDUM_SIZE: usize = 16;

/// A descriptor of the program's that a row stands for.
struct Descriptor {
    original: HostAddr,
    words: usize,
    /// The start of the section that the clause names, if it may name one.
    section: Option<HostAddr>,
}

impl Descriptor {
    /// flang gives a dummy argument's descriptor one row, which copies it. Any other has a parent row,
    /// and then members: an empty one, all but the address, the address, and the elements.
    ///
    /// # Safety
    /// The rows are the compiler's.
    unsafe fn of(rows: &Rows, row: &Row) -> Option<Self> {
        let (whole, section) = match row.parent() {
            None if row.flags().contains(MapFlags::TO | MapFlags::ALWAYS) => (*row, None),
            Some(parent) if parent + 4 < rows.len() => {
                let [whole, rest, elements] = [0, 2, 4].map(|it| rows.get(parent + it));
                let is_flang_s = rest.begin.0.wrapping_sub(whole.begin.0) == POINTER as usize
                    && rest.size + POINTER == whole.size
                    && elements.has(map::PTR_AND_OBJ);
                is_flang_s.then_some((whole, Some(elements.begin)))?
            }
            _ => return None,
        };
        let size = usize::try_from(whole.size).ok()?;
        let rest = size.checked_sub(size_of::<DescriptorHeader>())?;
        let start = Some(whole.begin).filter(|begin| begin.0 != 0 && begin.0 % 8 == 0)?;
        // SAFETY: the row maps that many bytes of the program's, and they are aligned.
        let header = unsafe { start.as_ptr::<DescriptorHeader>().read() };
        let addendum = rest.checked_sub(usize::from(header.rank) * DIMENSION_SIZE)?;
        (VERSIONS.contains(&header.version) && addendum <= ADDENDUM_SIZE).then_some(Self {
            original: start,
            words: size / 8,
            section,
        })
    }
}

fn asking(rows: &Rows) -> impl Iterator<Item = (usize, Row)> {
    rows.iter().enumerate().filter(|(_, row)| row.has(map::RETURN_PARAM))
}

/// Replaces the bases, once the rows have been mapped. What is not mapped keeps its host address,
/// unless the clause asks for null.
///
/// # Safety
/// The rows are the compiler's.
#[inline(never)]
pub unsafe fn hand_out(rows: &Rows, device: &Device, context: &mut Context) {
    for (index, row) in asking(rows) {
        let mut translate = |base: HostAddr, begin| {
            let otherwise = if row.has(map::NULLIFY) { 0 } else { base.0 };
            device.translate_pointer(base, begin, context).map_or(otherwise, |addr| addr.0)
        };
        // SAFETY: the rows are the compiler's, and `of` has found a descriptor of that many words.
        let base = unsafe {
            match Descriptor::of(rows, &row) {
                Some(Descriptor { original, words, section }) => {
                    let mut copy: Box<[usize]> =
                        std::slice::from_raw_parts(original.as_ptr(), words).into();
                    copy[0] = translate(HostAddr(copy[0]), section.unwrap_or(HostAddr(copy[0])));
                    HostAddr::of(Box::into_raw(copy)).0
                }
                None => translate(row.pointer_value(), row.begin),
            }
        };
        rows.set_base(index, base);
    }
}

/// Frees the descriptors that [`hand_out`] made for these rows, and restores their bases.
///
/// # Safety
/// The rows are the compiler's, for the end of a region.
#[inline]
pub unsafe fn take_back(rows: &Rows) {
    for (index, row) in asking(rows) {
        // SAFETY: the rows are the compiler's. Only `hand_out` moves such a row's base off its
        // descriptor, and it stores a box of that many words.
        unsafe {
            if let Some(Descriptor { original, words, .. }) = Descriptor::of(rows, &row)
                && row.base != original
            {
                let copy = std::ptr::slice_from_raw_parts_mut(row.base.as_ptr::<usize>(), words);
                drop(Box::from_raw(copy));
                rows.set_base(index, original.0);
            }
        }
    }
}
