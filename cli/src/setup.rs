//! Whether this machine has what building and running programs takes.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::compilers::{CLANG, Compiler, FLANG, ask};
use crate::tree::Tree;

/// A name, and what was found or what is wrong.
pub type Part = (&'static str, Result<String>);

fn compiler(which: &Compiler, oldest: u32) -> Result<String> {
    let path = which.find()?;
    let version = ask(&path, "-dumpversion")?;
    let major = version.split('.').next().and_then(|major| major.parse().ok());
    let (maker, oldest, newest) =
        if which.is_gnu()? { ("GCC", 12, 16) } else { ("LLVM", oldest, 23) };
    ensure!(
        major.is_some_and(|major| (oldest..=newest).contains(&major)),
        "{path:?} is version {version}, and Davit works with those of {maker} {oldest} to {newest}"
    );
    Ok(format!("{} {version}", path.display()))
}

fn clang() -> Result<String> {
    let (found, path) = (compiler(&CLANG, 19)?, CLANG.find()?);
    let linker = PathBuf::from(ask(&path, "-print-prog-name=clang-linker-wrapper")?);
    ensure!(
        CLANG.is_gnu()? || which::which(linker).is_ok(),
        "{path:?} has no clang-linker-wrapper, so it cannot link a program that offloads; install \
         its tools (Debian: clang-tools-22)"
    );
    Ok(found)
}

fn libomp() -> Result<String> {
    const NAME: &str = "libomp.so.5";
    // SAFETY: an OpenMP runtime is sound to load, and it is never unloaded.
    match unsafe { libloading::Library::new(NAME) }.map(std::mem::forget) {
        Ok(()) => Ok(NAME.into()),
        Err(error) => bail!(
            "OpenMP programs need it, unless they have a run path to their own: {:#}. Install it \
             (Debian: libomp5), or add its folder to LD_LIBRARY_PATH",
            anyhow::Error::from(error)
        ),
    }
}

pub fn examine() -> [Part; 4] {
    [
        ("library", Tree::find().map(|tree| tree.library().display().to_string())),
        ("clang", clang()),
        ("flang", compiler(&FLANG, 22)),
        ("libomp", libomp()),
    ]
}
