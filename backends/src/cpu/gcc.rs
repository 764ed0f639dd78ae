//! The images of programs that gcc has built.
//!
//! Such a program has no code for our devices but the host's own. So its image is a second copy of the
//! executable or shared object, whose `declare target` variables are then the device's. Two tables in
//! it list its regions and those variables.

use std::ops::Range;

use davit_engine::HostAddr;
use object::elf::{self, Dyn64, FileHeader64};
use object::read::elf::{Dyn, ElfFile64, FileHeader};
use object::{LittleEndian as Le, Object, ObjectSection, ObjectSymbol, U64};
use rustc_hash::FxHashMap;

const REGIONS: &str = ".gnu.offload_funcs";
const VARIABLES: &str = ".gnu.offload_vars";
/// What the symbol of every region has in it.
pub const UNNAMED_REGION: &str = "._omp_fn.";
/// In a variable's size, for `declare target link`.
const LINK: usize = 1 << 63;
/// The entry point of a copy, which tells it from any other image.
const COPY: u64 = 0xda71;
/// What an [`in_place`] image starts with.
const IN_PLACE: &[u8] = b"davit: code in place\0";

/// What a loaded object's tables list. The names are those in its image.
#[derive(Default)]
pub struct Tables {
    /// The function of each region.
    pub regions: Vec<(String, HostAddr)>,
    /// Each variable, and whether it is a `link` one.
    pub variables: Vec<(String, Range<usize>, bool)>,
}

impl Tables {
    /// Whether a file has any.
    pub fn are_in(file: &[u8]) -> bool {
        ElfFile64::<Le>::parse(file).is_ok_and(|file| {
            [REGIONS, VARIABLES].iter().any(|it| file.section_by_name(it).is_some())
        })
    }

    /// `None` if it has none.
    ///
    /// # Safety
    /// `file` is loaded, `base` bytes above its own addresses.
    pub unsafe fn read(file: &[u8], base: usize) -> Option<Self> {
        let file = ElfFile64::<Le>::parse(file).ok()?;
        let words = |name| {
            let section = file.section_by_name(name)?;
            let first = HostAddr(base + section.address() as usize).as_ptr::<usize>();
            // SAFETY: the section is loaded, and the loader has finished writing its addresses.
            Some(unsafe { std::slice::from_raw_parts(first, section.size() as usize / 8) })
        };
        let (regions, variables) = (words(REGIONS), words(VARIABLES));
        regions.or(variables)?;
        let outlined =
            file.symbols().filter_map(|it| Some((base + it.address() as usize, it.name().ok()?)));
        let names: FxHashMap<_, _> = outlined.filter(|it| it.1.contains(UNNAMED_REGION)).collect();
        let region = |(index, &addr): (usize, &usize)| {
            (format!("{}@{index}", names.get(&addr).unwrap_or(&UNNAMED_REGION)), HostAddr(addr))
        };
        let variable = |(index, &[addr, size]): (usize, &[usize; 2])| {
            (format!("@{index}"), addr..addr + (size & !LINK), size & LINK != 0)
        };
        Some(Self {
            regions: regions.unwrap_or_default().iter().enumerate().map(region).collect(),
            variables: variables
                .unwrap_or_default()
                .as_chunks()
                .0
                .iter()
                .enumerate()
                .map(variable)
                .collect(),
        })
    }
}

/// A copy of an object that the loader takes as one more library, and of which it runs no code. `None`
/// for an executable that has to be at one address.
pub fn copy_of(file: &[u8]) -> Option<Vec<u8>> {
    let header = FileHeader64::<Le>::parse(file).ok().filter(|it| it.e_type(Le) == elf::ET_DYN)?;
    let (entries, _) = header.sections(Le, file).ok()?.dynamic(Le, file).ok()??;
    let (mut copy, offset) = (file.to_vec(), entries.as_ptr().addr() - file.as_ptr().addr());
    for entry in
        object::pod::slice_from_bytes_mut::<Dyn64<Le>>(&mut copy[offset..], entries.len()).ok()?.0
    {
        match entry.d_tag(Le) {
            elf::DT_INIT
            | elf::DT_FINI
            | elf::DT_INIT_ARRAY
            | elf::DT_FINI_ARRAY
            | elf::DT_PREINIT_ARRAY
            | elf::DT_SONAME => {
                // The loader passes over this one.
                entry.d_tag.set(Le, elf::DT_CHECKSUM);
            }
            elf::DT_FLAGS_1 => entry.d_val.set(Le, entry.d_val(Le) & !elf::DF_1_PIE.0),
            _ => {}
        }
    }
    object::pod::from_bytes_mut::<FileHeader64<Le>>(&mut copy).ok()?.0.e_entry = U64::new(Le, COPY);
    Some(copy)
}

pub(super) fn is_copy(image: &[u8]) -> bool {
    FileHeader64::<Le>::parse(image).is_ok_and(|it| it.e_entry(Le) == COPY)
}

/// An image with no code of its own, for a device in this process. Its kernel calls `runner` with the
/// array of its arguments, `region`, and the device's number.
pub fn in_place(runner: HostAddr, region: HostAddr) -> Vec<u8> {
    [IN_PLACE, &runner.0.to_ne_bytes(), &region.0.to_ne_bytes()].concat()
}

/// Those two of such an image.
pub(crate) fn runner_of(image: &[u8]) -> Option<[HostAddr; 2]> {
    let words: [_; 2] = image.strip_prefix(IN_PLACE)?.as_chunks().0.try_into().ok()?;
    Some(words.map(|it| HostAddr(usize::from_ne_bytes(it))))
}
