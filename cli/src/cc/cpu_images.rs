//! Makes the CPU's images of a file's kernels.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use davit_compiler::cpu::{Level, Program, load_llvm};
use object::read::elf::{Dyn, ElfFile64};

use super::options::Options;
use super::{Image, complaint, each};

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
fn load_llvm_of(compiler: &Path) -> Result<()> {
    let compiler = fs::canonicalize(compiler)?;
    let name = llvm_of(&fs::read(&compiler)?).unwrap_or_else(|| "libLLVM.so.22.1".into());
    let beside = compiler.with_file_name("../lib").join(&name);
    load_llvm(&if beside.exists() { beside } else { PathBuf::from(name) }).map_err(|error| {
        anyhow!("kernels for the CPU need the shared library of LLVM 22 or later (Debian: libllvm22): {error}")
    })
}

/// `modules` are the front end's IR, and `folder` is for temporary files.
/// A device takes the first image that it can run.
pub fn build(options: &Options, modules: &[Vec<u8>], folder: &Path) -> Result<Vec<Image>> {
    load_llvm_of(&options.compiler)?;
    let program = Program::new(modules, !options.debugs_kernels).map_err(|it| anyhow!(it))?;
    if options.explains {
        program
            .explain()
            .iter()
            .for_each(|line| eprintln!("davit: {}", davit_common::printable(line)));
    }
    let levels = if options.debugs_kernels { &[Level::Baseline][..] } else { &options.levels };
    each(levels, |&level| {
        let (image, object) =
            (folder.join(level.name()), folder.join(format!("{}.o", level.name())));
        if let Some(stem) = &options.keeps_ir {
            let path = format!("{stem}.{}.ll", level.name());
            fs::write(&path, program.text(level).map_err(|it| anyhow!(it))?)
                .with_context(|| path)?;
        }
        fs::write(&object, program.object(level).map_err(|it| anyhow!(it))?)?;
        let mut link = Command::new(&options.compiler);
        link.arg("-shared")
            .arg(object)
            .args(["-Wl,-Bsymbolic,-z,defs,--as-needed", "-lm", "-o"])
            .arg(&image);
        match complaint(&mut link)? {
            None => Ok((level.name().into(), fs::read(image)?)),
            Some(said) if said.contains("undefined") => bail!(
                "device code can use only the functions and variables that its own file defines, unless all are compiled with -rdc=true:\n{said}"
            ),
            Some(said) => bail!("cannot build its kernels for the CPU:\n{said}"),
        }
    })
}
