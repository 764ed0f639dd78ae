//! Fortran files, which flang compiles and clang links.

mod body;
mod collapse;
mod counters;
mod fast_path;
mod loops;
mod reductions;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use davit_common::say;
use tempfile::TempPath;

pub use self::loops::inline_loops;
use super::request::{Kind, Request};
use super::{OPENMP_TARGET, jobs};
use crate::compilers::{FLANG, ask};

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
    checks: bool,
) -> Result<Option<TempPath>> {
    let object = request.links().then(|| tempfile::NamedTempFile::with_suffix(".o")).transpose()?;
    let mut command = Command::new(flang);
    command.args(["-fopenmp", "-fopenmp-version=52", "-Qunused-arguments"]);
    command.args(super::default_target(request));
    command.args(request.words_of(Kind::Option)).args(language).arg(source);
    if checks && super::default_target(request).is_some() && request.makes_code() {
        add_lines(&mut command, source);
    }
    match &object {
        Some(object) => command.args(["-c", "-o"]).arg(object.path()),
        None => command.args(request.words_of(Kind::Stop)).args(request.words_of(Kind::Output)),
    };
    jobs::run(&mut command, checks)?;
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

/// Adds `-g`, which the checker needs for its lines, unless flang 22 would fail with it. It fails on more
/// programs with only line tables.
fn add_lines(command: &mut Command, source: &Path) {
    let accepts = |options: &[&str]| {
        let mut trial = Command::new(command.get_program());
        trial.args(command.get_args()).args(options).args([
            "-O0",
            "-S",
            "-emit-llvm",
            "--offload-host-only",
            "-o",
            "-",
        ]);
        trial.output().is_ok_and(|it| it.status.success())
    };
    if accepts(&["-g"]) {
        command.arg("-g");
    } else if accepts(&["-g0"]) {
        say(format_args!(
            "warning: flang cannot compile {source:?} with -g, so the checker will lack its lines"
        ));
    }
}
