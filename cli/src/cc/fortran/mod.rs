//! Fortran files, which flang compiles and clang links.
//!
//! flang's driver has no way to change the device's code between the front end and the optimiser.
//! So it is asked for its [`jobs`], and they are run here, with [`loops`] in the middle of that
//! one.

mod body;
mod collapse;
mod counters;
mod fast_path;
mod jobs;
mod loops;
mod reductions;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::{TempDir, TempPath};

use self::jobs::Job;
use super::OPENMP_TARGET;
use super::request::{Kind, Request};
use crate::compilers::{FLANG, ask};

/// flang says this for any version after 3.1, which has no `target`, and cannot be told not to.
const INCOMPLETE: &str = "OpenMP support for version 52 in flang is still incomplete";
/// The optimiser says this of the general copy of a `simd` loop, even if the fast one is
/// vectorised.
const NOT_VECTORISED: &str = "loop not vectorized: the optimizer was unable to perform";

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
    let object = request.links().then(|| tempfile::NamedTempFile::with_suffix(".o")).transpose()?;
    let driver = || {
        let mut command = Command::new(flang);
        command.args(["-fopenmp", "-fopenmp-version=52", "-Qunused-arguments"]);
        command.args(super::default_target(request));
        command.args(io::stderr().is_terminal().then_some("-fcolor-diagnostics"));
        command.args(request.words_of(Kind::Option)).args(language).arg(source);
        match &object {
            Some(object) => command.args(["-c", "-o"]).arg(object.path()),
            None => command.args(request.words_of(Kind::Stop)).args(request.words_of(Kind::Output)),
        };
        command
    };
    let is_dry_run = request.has_option(|option| option == "-###");
    if is_dry_run || !request.makes_code() || !run_jobs(&mut driver(), request)? {
        run(&mut driver(), &[INCOMPLETE])?;
    }
    Ok(object.map(tempfile::NamedTempFile::into_temp_path))
}

/// Passes on the lines of flang's that have none of the texts in `noise`.
fn report<'a>(lines: impl Iterator<Item = &'a [u8]>, noise: &[&str]) -> io::Result<()> {
    let is_news = |line: &&[u8]| !noise.iter().any(|it| String::from_utf8_lossy(line).contains(it));
    lines.filter(is_news).try_for_each(|line| io::stderr().write_all(line))
}

fn run(command: &mut Command, noise: &[&str]) -> Result<()> {
    command.stdin(Stdio::inherit()).stdout(Stdio::inherit());
    let said = command.output().with_context(|| format!("{:?}", command.get_program()))?;
    report(said.stderr.split_inclusive(|&byte| byte == b'\n'), noise)?;
    super::check(said.status)
}

/// Does the driver's work, if that includes optimised code for the CPU device. Says whether it has.
fn run_jobs(driver: &mut Command, request: &Request<'_>) -> Result<bool> {
    let folder = TempDir::with_prefix("davit-").context("cannot make a temporary folder")?;
    let listing = driver.arg("-###").env("TMPDIR", folder.path()).output();
    let Some(listing) = listing.ok().filter(|it| it.status.success()) else { return Ok(false) };
    let (jobs, lines) = jobs::parse(&listing.stderr);
    if !jobs.iter().any(Job::optimises_for_the_cpu) {
        return Ok(false);
    }
    if request.has_option(|option| option == "-v") {
        io::stderr().write_all(&listing.stderr)?;
    } else {
        // The rest is the driver's version.
        let is_warning = |line: &&[u8]| String::from_utf8_lossy(line).contains("warning: ");
        report(lines.into_iter().filter(is_warning), &[INCOMPLETE])?;
    }
    let code = folder.path().join("device.ll");
    for job in jobs {
        if job.optimises_for_the_cpu() {
            run(&mut job.front_end(&code), &[INCOMPLETE])?;
            fs::write(&code, loops::inline_loops(&fs::read_to_string(&code)?))?;
            run(&mut job.back_end(&code), &[INCOMPLETE, NOT_VECTORISED])?;
        } else {
            run(&mut job.command(), &[INCOMPLETE])?;
        }
    }
    Ok(true)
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
