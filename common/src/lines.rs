//! Finding the line of the program's source that an instruction came from.

use std::ops::Range;

use addr2line::gimli::{self, EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::demangle;

/// The line tables and symbols of an ELF file.
pub struct Lines<'a> {
    file: ElfFile64<'a, object::LittleEndian>,
    tables: addr2line::Context<EndianSlice<'a, LittleEndian>>,
}

/// What is known of an instruction. Control characters in the names are escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// Empty if the file has no line tables.
    pub file: String,
    /// Zero then, and for an instruction that serves several lines.
    pub number: u32,
    /// Empty if the file has no symbols.
    pub function: String,
    /// Whether it is in a header or a stub, through which the program's own code has called.
    pub is_wrapper: bool,
}

/// Whether a source file is one of Davit's headers or the C++ library's, which reports pass over.
pub fn is_header(file: &str) -> bool {
    ["/include/davit/", "/include/davit.h", "/include/c++/"].iter().any(|it| file.contains(it))
}

impl<'a> Lines<'a> {
    /// `None` if the bytes are no ELF file.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let file = ElfFile64::parse(bytes).ok()?;
        let section = |id: gimli::SectionId| {
            let section = file.section_by_name(id.name());
            let data = section.and_then(|it| it.compressed_data().ok());
            let plain = data.filter(|it| it.format == object::CompressionFormat::None);
            Ok::<_, gimli::Error>(EndianSlice::new(plain.map_or(&[], |it| it.data), LittleEndian))
        };
        let tables = addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()?;
        Some(Self { file, tables })
    }

    /// Describes the instruction at `address`. Among inlined calls, the innermost that is not
    /// in a wrapper is the one described.
    pub fn at(&self, address: u64) -> Line {
        let (mut frames, mut lines) =
            (self.tables.find_frames(address).skip_all_loads(), Vec::new());
        while let Ok(Ok(Some(frame))) = frames.as_mut().map(|frames| frames.next()) {
            let name = frame.function.and_then(|it| Some(demangle(&it.raw_name().ok()?)));
            let (file, number) = frame.location.map_or((None, None), |it| (it.file, it.line));
            let (file, function) =
                (crate::printable(file.unwrap_or_default()), name.unwrap_or_default());
            // A kernel's stub has the kernel's name in line tables, and its own only as a symbol.
            let is_stub =
                lines.last().is_some_and(|inner: &Line| inner.function.contains("LaunchKernel"));
            let is_wrapper = is_stub || is_header(&file);
            lines.push(Line { file, number: number.unwrap_or(0), function, is_wrapper });
        }
        let (mut outermost, function) =
            (lines.pop().unwrap_or_default(), demangle(self.symbol_at(address)));
        outermost.is_wrapper = function.contains("__device_stub__") || is_header(&outermost.file);
        lines.into_iter().find(|line| !line.is_wrapper).unwrap_or(Line { function, ..outermost })
    }

    /// The function that has this address. Empty if none is known.
    pub fn symbol_at(&self, address: u64) -> &'a str {
        let mut all = self.file.symbols().chain(self.file.dynamic_symbols());
        let symbol = all.find(|it| address.wrapping_sub(it.address()) < it.size());
        symbol.and_then(|it| it.name().ok()).unwrap_or_default()
    }

    /// The addresses and symbols of the variables that it defines, in order. One that a library has versioned is
    /// that library's.
    pub fn variables(&self) -> Vec<(Range<u64>, &'a str)> {
        let is_own = |name: &str| !name.contains('@') && !name.starts_with("_ZT");
        let data = self.file.symbols().filter(|it| it.kind() == SymbolKind::Data && it.size() > 0);
        let own = data.filter(|it| it.is_definition() && it.name().is_ok_and(is_own));
        let mut all: Vec<_> = own
            .map(|it| (it.address()..it.address() + it.size(), it.name().unwrap_or_default()))
            .collect();
        all.sort_by_key(|it| (it.0.start, it.0.end));
        all
    }
}
