//! Finding the compilers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use davit_common::variables;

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
