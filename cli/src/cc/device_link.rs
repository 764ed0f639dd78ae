//! Relocatable device code. Each object then has its kernels as IR, in place of images, and registers
//! one set of images that is made when the objects are linked.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use davit_backends::container;
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection, ObjectSymbol};

use super::options::Options;
use super::{cpu_images, wait_for};

/// What a relocatable object registers. `include/davit/detail/compiler.h` declares it.
const WRAPPER: &str = "__davit_linked_kernels";
const SECTION: &str = ".davit.ir";

/// Assembles an object that has a file's bytes. `head` comes before them.
fn embed(options: &Options, file: &Path, head: &str, object: &Path) -> Result<()> {
    let (source, name) = (file.with_extension("s"), file.file_name().unwrap_or_default().display());
    fs::write(
        &source,
        format!("{head}\n.incbin \"{name}\"\n.section .note.GNU-stack,\"\",@progbits\n"),
    )?;
    let folder = file.parent().unwrap_or(".".as_ref());
    wait_for(
        Command::new(&options.compiler)
            .arg("-I")
            .arg(folder)
            .arg("-c")
            .arg(source)
            .arg("-o")
            .arg(object),
    )
}

/// Adds a file's IR to its object, in a section that the linker leaves out.
pub fn attach(options: &Options, code: &Path, object: &Path) -> Result<()> {
    let (own, host) = (code.with_file_name("ir.o"), code.with_file_name("alone.o"));
    embed(options, code, &format!(".section {SECTION},\"e\",@progbits"), &own)?;
    fs::copy(object, &host)?;
    wait_for(Command::new(&options.compiler).arg("-r").args([host, own]).arg("-o").arg(object))
}

/// The IR in the objects and archives among `paths`, unless they have been linked already.
pub fn pending(paths: impl Iterator<Item = PathBuf>) -> Vec<Vec<u8>> {
    let (mut all, mut is_linked) = (Vec::new(), false);
    for bytes in paths.filter_map(|it| fs::read(it).ok()) {
        let members = ArchiveFile::parse(&*bytes)
            .map(|it| it.members().filter_map(|it| it.ok()?.data(&*bytes).ok()).collect());
        for file in members
            .unwrap_or(vec![&*bytes])
            .into_iter()
            .filter_map(|it| object::File::parse(it).ok())
        {
            is_linked |= file.symbol_by_name(WRAPPER).is_some_and(|it| it.is_definition());
            all.extend(file.section_by_name(SECTION).and_then(|it| Some(it.data().ok()?.to_vec())));
        }
    }
    if is_linked { Vec::new() } else { all }
}

/// Writes the object with the images of all that IR.
pub fn link(options: &Options, modules: &[Vec<u8>], object: &Path) -> Result<()> {
    let folder =
        tempfile::TempDir::with_prefix("davit-").context("cannot make a temporary folder")?;
    let images = folder.path().join("images");
    fs::write(&images, container::pack(&cpu_images::build(options, modules, folder.path())?))?;
    let wrapper = format!(
        ".data\n.globl {WRAPPER}\n.hidden {WRAPPER}\n.balign 8\n{WRAPPER}: .long 0x466243b1, 1\n.quad 1f\n.section .rodata\n.balign 8\n1:"
    );
    embed(options, &images, &wrapper, object)
}
