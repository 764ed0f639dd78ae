//! Finding the compilers, and the library that they run on.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use davit_common::variables;
use davit_compiler::load_llvm;
use object::read::elf::{Dyn, ElfFile64};

/// A compiler that `davit cc` runs.
pub struct Compiler {
    variable: davit_common::setting::Variable,
    /// The best first.
    names: &'static [&'static str],
    packages: &'static str,
}

pub const CLANG: Compiler = Compiler {
    variable: variables::DAVIT_CC,
    names: &["clang-22", "clang", "clang-21", "clang-20", "clang-19"],
    packages: "clang-22 clang-tools-22 libomp-22-dev",
};
pub const FLANG: Compiler =
    Compiler { variable: variables::DAVIT_FC, names: &["flang-22", "flang"], packages: "flang-22" };

impl Compiler {
    /// Whether its variable names gcc or gfortran, or a script that runs one.
    pub fn is_gnu(&self) -> Result<bool> {
        Ok(self.variable.get().is_some()
            && ask(&self.find()?, "--version")?.contains("Free Software Foundation"))
    }

    pub fn find(&self) -> Result<PathBuf> {
        let Self { variable, names, packages } = self;
        let (value, variable) = (variable.raw().unwrap_or_default(), variable.name);
        match value.as_encoded_bytes().trim_ascii() {
            [] => names.iter().find_map(|name| which::which(name).ok()).with_context(|| {
                let [best, plain, ..] = names else { unreachable!("each has two names") };
                format!(
                    "there is no {best} or {plain} on PATH; install one (Debian: {packages}), or \
                     name it in {variable}"
                )
            }),
            name => which::which(OsStr::from_bytes(name))
                .with_context(|| format!("{variable}={value:?}")),
        }
    }
}

/// What a compiler prints for one option.
pub fn ask(compiler: &Path, question: &str) -> Result<String> {
    let said = Command::new(compiler).arg(question).output();
    let said = said.with_context(|| format!("{compiler:?} does not start"))?;
    ensure!(said.status.success(), "{compiler:?} {question} ended with {}", said.status);
    Ok(String::from_utf8_lossy(&said.stdout).trim().into())
}

/// The name under which a program needs LLVM's library.
fn llvm_of(program: &[u8]) -> Option<String> {
    let file = ElfFile64::<object::LittleEndian>::parse(program).ok()?;
    let (sections, endian) = (file.elf_section_table(), file.endian());
    let (entries, names) = sections.dynamic(endian, program).ok()??;
    let names = sections.strings(endian, program, names).ok()?;
    let needed = entries.iter().filter(|it| it.d_tag(endian) == object::elf::DT_NEEDED);
    let name = needed
        .filter_map(|it| it.string(endian, names).ok())
        .find(|it| it.starts_with(b"libLLVM"))?;
    Some(String::from_utf8_lossy(name).into())
}

/// Loads the library that the compiler runs on, or else the system's for LLVM 22.
pub fn load_llvm_of(compiler: &Path) -> Result<()> {
    let compiler = std::fs::canonicalize(compiler)?;
    let name = llvm_of(&std::fs::read(&compiler)?).unwrap_or_else(|| "libLLVM.so.22.1".into());
    let beside = compiler.with_file_name("../lib").join(&name);
    load_llvm(&if beside.exists() { beside } else { PathBuf::from(name) }).map_err(|error| {
        anyhow!("CUDA kernels and --check need the shared library of LLVM 22 or later (Debian: libllvm22): {error}")
    })
}
