//! Fortran files, which flang compiles and clang links.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::OPENMP_TARGET;
use super::request::{Kind, Request};
use crate::compilers::{FLANG, ask};

/// flang says this for any version after 3.1, which has no `target`, and cannot be told not to.
const NOISE: &[u8] = b"OpenMP support for version 52 in flang is still incomplete";

/// Whether an option is one that only flang takes. Build systems repeat them when they link.
pub fn is_its_own(option: &OsStr) -> bool {
    pattern!(
        r"(?x)^-( J | Xflang | (no)?cpp$ | module- | std=f | (shared|static)-libflangrt | f(no-)?(
            alternative-parameter | automatic | backslash | coarray | convert= | d-lines | default-(double|integer|real)
            | do-concurrent | fast-real-mod | fixed-(form|line) | free-form | hermetic | implicit-none
            | intrinsic-modules | large-sizes | logical-abbreviations | realloc-lhs | repack-arrays | save-main
            | stack-(repack-)?arrays | underscoring | unsafe-cray | unsigned$ | version-loops | xor-operator
        ))"
    )
    .is_match(&option.to_string_lossy())
}

/// Compiles one file as the request says. If that links, the result is an object for it.
pub fn compile(
    flang: &Path,
    request: &Request<'_>,
    language: &[OsString],
    source: &Path,
) -> Result<Option<TempPath>> {
    let mut command = Command::new(flang);
    command.args(["-fopenmp", "-fopenmp-version=52", "-Qunused-arguments"]);
    command.args(super::default_target(request));
    command.args(io::stderr().is_terminal().then_some("-fcolor-diagnostics"));
    command.args(request.words_of(Kind::Option)).args(language).arg(source);
    let object = request.links().then(|| tempfile::NamedTempFile::with_suffix(".o")).transpose()?;
    match &object {
        Some(object) => command.args(["-c", "-o"]).arg(object.path()),
        None => command.args(request.words_of(Kind::Stop)).args(request.words_of(Kind::Output)),
    };
    command.stdin(Stdio::inherit()).stdout(Stdio::inherit());
    let said = command.output().with_context(|| format!("{flang:?}"))?;
    let is_news = |line: &&[u8]| !line.windows(NOISE.len()).any(|it| it == NOISE);
    let lines = said.stderr.split_inclusive(|&byte| byte == b'\n');
    lines.filter(is_news).try_for_each(|line| io::stderr().write_all(line))?;
    super::check(said.status)?;
    Ok(object.map(tempfile::NamedTempFile::into_temp_path))
}

/// What links flang's runtime to the host's code and the device's, if flang is installed. It is an
/// archive, so a program without Fortran gets nothing from it.
pub fn runtime() -> Option<Vec<OsString>> {
    let folder = ask(&FLANG.find().ok()?, "-print-resource-dir").ok()?;
    let beside = std::fs::read_dir(Path::new(&folder).join("lib")).ok()?.flatten();
    let mut archives = beside.map(|target| target.path().join("libflang_rt.runtime.a"));
    let archive = archives.find(|archive| archive.exists())?;
    let linkers = ["-Xlinker".into(), format!("-Xoffload-linker-{OPENMP_TARGET}")];
    let give = |linker: String| {
        [linker.clone().into(), archive.clone().into(), linker.into(), "-lm".into()]
    };
    Some(linkers.into_iter().flat_map(give).collect())
}
