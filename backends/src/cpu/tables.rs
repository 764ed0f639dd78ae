//! What Intel's offload API wants of an image: its tables of names, and whether it is a program.

use object::elf::{self, FileHeader64};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as Le, Object, ObjectSection, ObjectSymbol};

/// A section of names and addresses: of the functions that can be offloaded.
pub const ENTRY_TABLE: &str = ".OffloadEntryTable.";
/// Likewise, of the functions whose addresses can cross.
pub const FUNCTION_TABLE: &str = ".OffloadFuncTable.";
/// Likewise, of statics. The host's also has their sizes.
pub const VARIABLE_TABLE: &str = ".OffloadVarTable.";

/// Where an image has those, before it is moved.
#[derive(Default)]
pub(super) struct Tables {
    /// The address and the count of entries of each, and whether it is of variables.
    pub places: Vec<(usize, usize, bool)>,
    /// The variables' sizes by address, as far as it has symbols.
    pub sizes: rustc_hash::FxHashMap<usize, usize>,
}

impl Tables {
    pub fn read(image: &[u8]) -> Self {
        let Ok(file) = ElfFile64::<Le>::parse(image) else { return Self::default() };
        let place = |name| {
            let section = file.section_by_name(name)?;
            Some((section.address() as usize, section.size() as usize / 16, name == VARIABLE_TABLE))
        };
        let places: Vec<_> =
            [ENTRY_TABLE, FUNCTION_TABLE, VARIABLE_TABLE].into_iter().filter_map(place).collect();
        let symbols = file.symbols().take_while(|_| !places.is_empty()).filter(|it| it.size() > 0);
        Self {
            sizes: symbols.map(|it| (it.address() as usize, it.size() as usize)).collect(),
            places,
        }
    }
}

/// Whether it is a program, at a fixed address or not.
pub fn is_executable(image: &[u8]) -> bool {
    FileHeader64::<Le>::parse(image).is_ok_and(|header| {
        let segments = header.program_headers(Le, image).unwrap_or_default();
        header.e_type(Le) == elf::ET_EXEC
            || segments.iter().any(|it| it.p_type(Le) == elf::PT_INTERP)
    })
}

/// The length of the x86-64 program or library in `bytes`, or why there is none.
pub fn length_of(bytes: &[u8]) -> Result<usize, String> {
    let header = FileHeader64::<Le>::parse(bytes).map_err(|_| "it is not an ELF file")?;
    if header.e_machine(Le) != elf::EM_X86_64
        || ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(Le))
    {
        return Err("it is not an x86-64 executable or shared object".into());
    }
    let sections = header.section_headers(Le, bytes).map_err(|_| "its size leaves out its end")?;
    let segments = header.program_headers(Le, bytes).map_err(|error| error.to_string())?;
    let parts = sections.iter().filter_map(|it| it.file_range(Le));
    let parts = parts.chain(segments.iter().map(|it| it.file_range(Le)));
    let table = header.e_shoff(Le).saturating_add(size_of_val(sections) as u64);
    match parts.map(|(begin, len)| begin.saturating_add(len)).fold(table, u64::max) as usize {
        end if sections.is_empty() || end > bytes.len() => Err("it is not whole".into()),
        // That allows for padding.
        end if bytes.len() - end > 4096 => Err(format!("it has {end} bytes, not {}", bytes.len())),
        end => Ok(end),
    }
}
