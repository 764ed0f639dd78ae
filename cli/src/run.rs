//! `davit run`: the environment that puts Davit in libomptarget's place.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};
use rustix::fs::Mode;
use rustix::process::{getgid, getuid};

use crate::tree::Tree;

pub fn command(words: &[OsString]) -> Result<Command> {
    let tree = Tree::find()?;
    // If there is no such program, starting it will say so.
    if let Ok(program) = which::which(&words[0]) {
        check_replaceable(&program)?;
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    // The search path keeps LLVM's library from being loaded at all. An old-style RPATH beats
    // it, and then the preloaded library still gets every call. Spaces separate the names in
    // LD_PRELOAD, so a path with one has to be left to the search.
    let library = tree.library();
    let has_space = library.as_os_str().as_encoded_bytes().contains(&b' ');
    let preload = if has_space { "libdavit.so".as_ref() } else { library.as_os_str() };
    command
        .env("LD_LIBRARY_PATH", joined([tree.aliases.as_os_str(), &inherited("LD_LIBRARY_PATH")]));
    // After the user's own, since a sanitizer's runtime has to come first.
    command.env("LD_PRELOAD", joined([&inherited("LD_PRELOAD"), preload]));
    Ok(command)
}

fn inherited(variable: &str) -> OsString {
    std::env::var_os(variable).unwrap_or_default()
}

/// An empty element would stand for the current directory.
fn joined(parts: [&OsStr; 2]) -> OsString {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(":".as_ref())
}

/// Refuses a program that the system loader would not let Davit into.
fn check_replaceable(program: &Path) -> Result<()> {
    // A script, or a file that we may only execute, tells us nothing.
    let Ok(file) = File::open(program) else { return Ok(()) };
    let (metadata, mode) =
        file.metadata().map(|metadata| (metadata.clone(), Mode::from_raw_mode(metadata.mode())))?;
    let has_capabilities =
        rustix::fs::fgetxattr(&file, "security.capability", &mut [0u8; 64]).is_ok();
    let is_privileged = (mode.contains(Mode::SUID) && metadata.uid() != getuid().as_raw())
        || (mode.contains(Mode::SGID) && metadata.gid() != getgid().as_raw())
        || (has_capabilities && !getuid().is_root());
    let cache = ReadCache::new(file);
    let Ok(elf) = ElfFile64::<Endianness, _>::parse(&cache) else { return Ok(()) };

    let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
    let Some(entry) = symbols.find(|symbol| symbol.name() == Ok("__tgt_register_lib")) else {
        return Ok(());
    };
    ensure!(
        entry.is_undefined(),
        "{program:?} has an offload runtime linked into it, which Davit cannot replace; relink it with `davit cc`"
    );
    ensure!(
        !is_privileged,
        "{program:?} is set-user-ID or otherwise privileged, so it would load LLVM's library; relink it with `davit cc`"
    );
    Ok(())
}
