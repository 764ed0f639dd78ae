//! Reading an image's dynamic symbols, and editing them before the system loader sees them.

use davit_common::grid::LEVEL_SECTION;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as Le, U16, U64};

fn check_level(image: &[u8]) -> Result<(), String> {
    macro_rules! has {
        ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
    }
    let level = FileHeader64::<Le>::parse(image).and_then(|header| header.sections(Le, image));
    let level = level.ok().and_then(|all| all.section_by_name(Le, LEVEL_SECTION.as_bytes()));
    let has_v3 = || has!("avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe");
    match level.and_then(|(_, section)| section.data(Le, image).ok()) {
        None | Some(b"x86-64") => Ok(()),
        Some(b"x86-64-v3") if has_v3() => Ok(()),
        Some(b"x86-64-v4") if has_v3() && has!("avx512bw" "avx512cd" "avx512dq" "avx512vl") => {
            Ok(())
        }
        Some(other) => {
            Err(format!("an image needs {}, which this CPU is not", other.escape_ascii()))
        }
    }
}

/// Says why `image` is not an x86-64 shared object, if it is not.
pub(super) fn check(image: &[u8]) -> Result<(), String> {
    let (header, _) = object::pod::from_bytes::<FileHeader64<Le>>(image)
        .ok()
        .filter(|(header, _)| header.e_ident.magic == elf::ELFMAG)
        .ok_or("an image is not an ELF file")?;
    let built_for = match header.e_machine(Le) {
        elf::EM_X86_64 if header.e_type(Le) == elf::ET_DYN => return check_level(image),
        elf::EM_X86_64 => return Err("an image is not a shared object".into()),
        elf::EM_AMDGPU => "AMD GPUs (amdgcn)".into(),
        elf::EM_AARCH64 => "AArch64".into(),
        other => format!("ELF machine {other}"),
    };
    Err(format!(
        "an image was built for another architecture, {built_for}, and this device is x86-64. \
         Rebuild with -fopenmp-targets=x86_64-pc-linux-gnu"
    ))
}

/// A name in the image, and where to find what there is to edit about it.
pub(super) struct Named {
    pub name: String,
    /// The file offset of a symbol's record, or of a library's name.
    pub offset: usize,
}

/// A symbol that the image defines.
pub(super) struct Definition {
    pub symbol: Named,
    /// `None` for a function.
    pub size: Option<usize>,
}

/// What an image needs and offers.
#[derive(Default)]
pub(super) struct Linkage {
    pub libraries: Vec<Named>,
    pub imports: Vec<Named>,
    pub definitions: Vec<Definition>,
    /// Where its instructions are, before it is moved.
    pub text: std::ops::Range<usize>,
    pub has_thread_locals: bool,
}

impl Linkage {
    pub fn read(image: &[u8]) -> object::Result<Self> {
        let header = FileHeader64::<Le>::parse(image)?;
        // The section headers come last, so this also refuses a truncated file, which the
        // loader would map and then die of SIGBUS.
        let sections = header.sections(Le, image)?;
        let offset_of = |part: *const u8| part.addr() - image.as_ptr().addr();
        let text = |name| String::from_utf8_lossy(name).into_owned();
        let mut linkage = Self::default();

        for segment in header.program_headers(Le, image)? {
            linkage.has_thread_locals |= segment.p_type(Le) == elf::PT_TLS;
            if segment.p_type(Le) == elf::PT_LOAD && segment.p_flags(Le).contains(elf::PF_X) {
                let begin = segment.p_vaddr(Le) as usize;
                linkage.text = begin..begin.saturating_add(segment.p_memsz(Le) as usize);
            }
        }
        for section in sections.iter() {
            let Some((entries, link)) = section.dynamic(Le, image)? else { continue };
            let strings = sections.strings(Le, image, link)?;
            for entry in entries.iter().filter(|entry| entry.d_tag(Le) == elf::DT_NEEDED) {
                let name = entry.string(Le, strings)?;
                linkage
                    .libraries
                    .push(Named { name: text(name), offset: offset_of(name.as_ptr()) });
            }
        }
        let symbols = sections.symbols(Le, image, elf::SHT_DYNSYM)?;
        for record in symbols.iter().skip(1) {
            let name = text(symbols.symbol_name(Le, record)?);
            let symbol = Named { name, offset: offset_of(std::ptr::from_ref(record).cast()) };
            match record.st_type() {
                _ if record.is_undefined(Le) => linkage.imports.push(symbol),
                elf::STT_FUNC | elf::STT_GNU_IFUNC => {
                    linkage.definitions.push(Definition { symbol, size: None })
                }
                elf::STT_OBJECT if !record.is_absolute(Le) => {
                    let size = Some(record.st_size(Le) as usize);
                    linkage.definitions.push(Definition { symbol, size });
                }
                _ => {}
            }
        }
        Ok(linkage)
    }
}

fn record<'a>(image: &'a mut [u8], symbol: &Named) -> &'a mut Sym64<Le> {
    object::pod::from_bytes_mut(&mut image[symbol.offset..]).expect("`read` found a record here").0
}

/// Makes an import mean `addr`. The loader does not look up a hidden symbol, and does not
/// relocate an absolute one. Unlike a later change to the GOT, this holds in constructors too.
pub(super) fn bind(image: &mut [u8], import: &Named, addr: usize) {
    let record = record(image, import);
    record.st_other = elf::STV_HIDDEN.into();
    record.st_shndx = U16::new(Le, elf::SHN_ABS);
    record.st_value = U64::new(Le, addr as u64);
}

/// Makes the image use its own definition even if the host exports the same name.
pub(super) fn protect(image: &mut [u8], definition: &Definition) {
    let record = record(image, &definition.symbol);
    record.st_other = elf::STV_PROTECTED.into();
    // There is one `GNU_UNIQUE` definition in a process, and it is never unloaded.
    record.set_st_info(elf::STB_GLOBAL, record.st_type());
}

/// Makes the image need the library `name`, which is no longer than the one it names.
pub(super) fn rename(image: &mut [u8], library: &Named, name: &std::ffi::CStr) {
    if name.count_bytes() <= library.name.len() {
        let name = name.to_bytes_with_nul();
        image[library.offset..][..name.len()].copy_from_slice(name);
    }
}
