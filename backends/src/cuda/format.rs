//! What is in an image for NVIDIA's GPUs: a cubin, PTX, or a fatbin of several.
//!
//! The driver is given no length, so an image that is cut short has to be refused here.

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

pub(crate) const FATBIN: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
/// Either of the ways in which a fatbin's member may be compressed.
const COMPRESSED: u64 = 0x2000 | 0x8000;
/// Marks the functions of a cubin that are kernels.
const ENTRY: u8 = 0x10;

/// Code for one architecture.
#[derive(Clone, Copy, Debug)]
pub(super) struct Code<'a> {
    is_ptx: bool,
    /// Such as 90 for sm_90.
    architecture: u32,
    /// `None` if it is compressed, so that only the driver can read it.
    bytes: Option<&'a [u8]>,
}

/// The names of an image's kernels and globals.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Names {
    pub kernels: Vec<String>,
    pub globals: Vec<String>,
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(bytes.get(at..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(wide))
}

fn is_cubin(image: &[u8]) -> bool {
    FileHeader64::<Le>::parse(image).is_ok_and(|header| header.e_machine(Le) == elf::EM_CUDA)
}

fn cubin(image: &[u8]) -> object::Result<Code<'_>> {
    let header = FileHeader64::<Le>::parse(image)?;
    header.program_headers(Le, image)?;
    header.sections(Le, image)?.iter().try_for_each(|section| section.data(Le, image).map(drop))?;
    // CUDA 13's tools moved the architecture up a byte.
    let shift = if header.e_ident.abi_version >= 8 { 8 } else { 0 };
    Ok(Code {
        is_ptx: false,
        architecture: header.e_flags(Le).0 >> shift & 0xff,
        bytes: Some(image),
    })
}

/// The words of PTX, without its comments.
fn words(text: &[u8]) -> impl Iterator<Item = &str> {
    let lines = text.split(|&byte| byte == b'\n').map_while(|line| str::from_utf8(line).ok());
    let code = lines.map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    code.flat_map(|code| code.split(|c: char| c.is_whitespace() || "[(;,=\0".contains(c)))
        .filter(|word| !word.is_empty())
}

fn ptx(image: &[u8]) -> Option<Code<'_>> {
    let mut words = words(image);
    words.next().filter(|&word| word == ".version")?;
    let target = words.take(3).find_map(|word| word.strip_prefix("sm_"))?;
    Some(Code {
        is_ptx: true,
        architecture: target.trim_end_matches(char::is_alphabetic).parse().ok()?,
        bytes: Some(image),
    })
}

fn fatbin(image: &[u8]) -> Option<Vec<Code<'_>>> {
    let mut rest =
        image.get(number::<2>(image, 6)? as usize..)?.get(..number::<8>(image, 8)? as usize)?;
    let mut members = Vec::new();
    while !rest.is_empty() {
        let (header, after) = rest.split_at_checked(number::<4>(rest, 4)? as usize)?;
        let (bytes, after) = after.split_at_checked(number::<8>(header, 8)? as usize)?;
        let (kind, architecture) = (number::<2>(header, 0)?, number::<4>(header, 28)? as u32);
        let bytes = (number::<8>(header, 40)? & COMPRESSED == 0).then_some(bytes);
        members.extend(matches!(kind, 1 | 2).then_some(Code {
            is_ptx: kind == 1,
            architecture,
            bytes,
        }));
        rest = after;
    }
    Some(members)
}

/// Whether an image is meant for NVIDIA's GPUs.
pub fn is_for_nvidia(image: &[u8]) -> bool {
    image.starts_with(&FATBIN) || is_cubin(image) || ptx(image).is_some()
}

/// The code that the driver would choose for a GPU of this architecture, or why there is none.
pub(super) fn choose(image: &[u8], architecture: u32) -> Result<Code<'_>, String> {
    let rebuild = format!("Rebuild with --offload-arch=sm_{architecture}");
    let all = if is_cubin(image) {
        vec![cubin(image).map_err(|error| format!("a cubin is damaged: {error}"))?]
    } else if image.starts_with(&FATBIN) {
        fatbin(image).ok_or("a fatbin is damaged or cut short")?
    } else if image.starts_with(b"BC\xc0\xde") {
        return Err(format!(
            "an image is LLVM bitcode. {rebuild}, and without -fopenmp-target-jit"
        ));
    } else {
        vec![
            ptx(image)
                .ok_or_else(|| format!("an image is not a cubin, a fatbin or PTX. {rebuild}"))?,
        ]
    };
    let runs = |code: &&Code<'_>| {
        code.architecture <= architecture
            && (code.is_ptx || code.architecture / 10 == architecture / 10)
    };
    all.iter().filter(runs).max_by_key(|code| (!code.is_ptx, code.architecture)).copied().ok_or_else(|| {
        let targets: Vec<_> = all.iter().map(|code| format!("sm_{}", code.architecture)).collect();
        format!("an image was built for another architecture, {}, and this GPU is sm_{architecture}. {rebuild}", targets.join(" and "))
    })
}

impl Code<'_> {
    /// Whether a cubin's code refers to this global. The linker keeps the device runtime's globals even
    /// where it has dropped every function that uses them.
    pub fn uses_global(&self, name: &str) -> bool {
        let search = || {
            let bytes = self.bytes.filter(|_| !self.is_ptx)?;
            let sections = FileHeader64::<Le>::parse(bytes).ok()?.sections(Le, bytes).ok()?;
            let symbols = sections.symbols(Le, bytes, elf::SHT_SYMTAB).ok()?;
            let is_it = |symbol| symbols.symbol_name(Le, symbol) == Ok(name.as_bytes());
            let index = symbols.iter().position(is_it)?;
            let tables = sections.iter().filter_map(|section| section.rela(Le, bytes).ok()?);
            tables.flat_map(|(all, _)| all).find(|it| it.r_sym(Le, false) as usize == index)
        };
        search().is_some()
    }

    /// `None` if they cannot be read. The driver may know only some of the globals.
    pub fn names(&self) -> Option<Names> {
        let (bytes, mut names) = (self.bytes?, Names::default());
        if self.is_ptx {
            let mut words = words(bytes);
            while let Some(word) = words.next() {
                let list = match word {
                    ".entry" => &mut names.kernels,
                    ".global" | ".const" => &mut names.globals,
                    _ => continue,
                };
                list.extend(
                    words
                        .find(|word| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()))
                        .map(String::from),
                );
            }
            return Some(names);
        }
        let sections = FileHeader64::<Le>::parse(bytes).ok()?.sections(Le, bytes).ok()?;
        let symbols = sections.symbols(Le, bytes, elf::SHT_SYMTAB).ok()?;
        for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(Le)) {
            let list = match symbol.st_type() {
                elf::STT_FUNC if symbol.st_other().0 & ENTRY != 0 => &mut names.kernels,
                elf::STT_OBJECT => &mut names.globals,
                _ => continue,
            };
            list.push(String::from_utf8_lossy(symbols.symbol_name(Le, symbol).ok()?).into());
        }
        Some(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &[u8] = b"// .entry no\n.version 8.0\n.target sm_80a\n.visible .global .align 4 .b8 table[16] = {1};\n\
        .visible .entry scale(.param .u64 p) { ld.global.u32 %r, [p]; }\n\0";

    #[test]
    fn ptx_runs_on_its_target_and_later_ones() {
        let names = Names { kernels: vec!["scale".into()], globals: vec!["table".into()] };
        assert_eq!(choose(PTX, 90).unwrap().names(), Some(names));
        assert!(choose(PTX, 75).unwrap_err().contains("sm_80, and this GPU is sm_75"));
        assert!(!is_for_nvidia(b"\x7fELF") && !is_for_nvidia(b""));
    }
}
