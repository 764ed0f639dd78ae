//! Running the commands that clang's or flang's driver would, which it lists for `-###`.
//!
//! A driver has no way to change the code between the front end and the optimiser. So a job that needs
//! that is run in two halves: to inline Fortran's loops, or to instrument it for the checker. PTX is
//! [mended](super::narrow_stores) before NVIDIA's assembler gets it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow};
use davit_compiler::check::{Side, instrument};
use tempfile::TempDir;

use super::fortran::inline_loops;
use super::narrow_stores;
use crate::compilers::load_llvm_of;

/// flang says this for any version after 3.1, which has no `target`, and cannot be told not to.
const INCOMPLETE: &str = "OpenMP support for version 52 in flang is still incomplete";
/// The optimiser says this of the general copy of a `simd` loop, even if the fast one is vectorised.
const NOT_VECTORISED: &str = "loop not vectorized: the optimizer was unable to perform";
/// The options that make the front end write code, in one form or another.
const ACTIONS: [&str; 4] = ["-emit-obj", "-S", "-emit-llvm-bc", "-emit-llvm"];

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq)]
struct Job(Vec<OsString>);

/// Splits what the driver prints into its jobs and its other lines.
///
/// A job's line has a space before each word. Words are in quotes, with backslashes for escapes.
fn parse(mut listing: &[u8]) -> (Vec<Job>, Vec<&[u8]>) {
    let (mut jobs, mut lines) = (Vec::new(), Vec::new());
    while !listing.is_empty() {
        let mut words = Vec::new();
        while let Some(quoted) = listing.strip_prefix(b" \"") {
            let (mut bytes, mut word) = (quoted.iter(), Vec::new());
            while let Some(&byte) = bytes.next().filter(|&&byte| byte != b'"') {
                word.extend(if byte == b'\\' { bytes.next() } else { Some(&byte) });
            }
            words.push(OsString::from_vec(word));
            listing = bytes.as_slice();
        }
        let line = listing.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        listing = &listing[line.len()..];
        if words.is_empty() {
            lines.push(line);
        } else {
            jobs.push(Job(words));
        }
    }
    (jobs, lines)
}

/// Passes on the lines that have none of the texts in `noise`.
fn report<'a>(lines: impl Iterator<Item = &'a [u8]>, noise: &[&str]) -> io::Result<()> {
    let is_news = |line: &&[u8]| !noise.iter().any(|it| String::from_utf8_lossy(line).contains(it));
    lines.filter(is_news).try_for_each(|line| io::stderr().write_all(line))
}

fn run_quietly(command: &mut Command, noise: &[&str]) -> Result<()> {
    command.stdin(Stdio::inherit()).stdout(Stdio::inherit());
    let said = command.output().with_context(|| format!("{:?}", command.get_program()))?;
    report(said.stderr.split_inclusive(|&byte| byte == b'\n'), noise)?;
    super::check(said.status)
}

/// Does a driver's work. If it `checks`, all code for x86-64 is instrumented. Returns the last PTX that it made.
pub fn run(driver: &mut Command, checks: bool) -> Result<Option<String>> {
    let folder = TempDir::with_prefix("davit-").context("cannot make a temporary folder")?;
    driver.args(io::stderr().is_terminal().then_some("-fcolor-diagnostics"));
    let has = |option| driver.get_args().any(|it| it == option);
    let (is_dry_run, is_verbose) = (has("-###"), has("-v"));
    let mut ask = Command::new(driver.get_program());
    let listing = ask.args(driver.get_args()).arg("-###").env("TMPDIR", folder.path()).output();
    let listing = listing.ok().filter(|it| it.status.success() && !is_dry_run);
    let listing = listing.map(|it| it.stderr).unwrap_or_default();
    let (jobs, lines) = parse(&listing);
    let is_changed =
        |job: &Job| job.has_fortran_loops() || checks && job.makes_code() || job.ptx().is_some();
    if !jobs.iter().any(is_changed) {
        return run_quietly(driver, &[INCOMPLETE]).map(|()| None);
    }
    if is_verbose {
        io::stderr().write_all(&listing)?;
    } else {
        // The rest is the driver's version.
        let is_warning = |line: &&[u8]| String::from_utf8_lossy(line).contains("warning: ");
        report(lines.into_iter().filter(is_warning), &[INCOMPLETE])?;
    }
    let mut last_ptx = None;
    for (index, job) in jobs.iter().enumerate() {
        let output = job.value_of("-o").unwrap_or_default();
        let reads_it =
            |later: &Job| later.makes_code() && later.0.last().is_some_and(|it| it == output);
        match checks && job.makes_code() {
            true if jobs[index + 1..].iter().any(reads_it) => job.front_end(output.as_ref())?,
            false if !job.has_fortran_loops() => run_quietly(&mut job.command(), &[INCOMPLETE])?,
            checks => job.run_in_halves(checks, &folder.path().join("code.ll"))?,
        }
        if let Some(path) = job.ptx().filter(|it| it.is_file()) {
            let ptx = narrow_stores::mend(&String::from_utf8_lossy(&fs::read(path)?));
            fs::write(path, last_ptx.insert(ptx))?;
        }
    }
    Ok(last_ptx)
}

impl Job {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    fn has(&self, option: &str) -> bool {
        self.0.iter().any(|word| word == option)
    }

    fn value_of(&self, option: &str) -> Option<&OsStr> {
        self.0.windows(2).rfind(|pair| pair[0] == option).map(|pair| &*pair[1])
    }

    fn action(&self) -> Option<usize> {
        self.0.iter().position(|word| ACTIONS.iter().any(|action| word == action))
    }

    /// Whether it compiles one file for x86-64.
    fn makes_code(&self) -> bool {
        self.value_of("-triple").is_some_and(|it| it.as_encoded_bytes().starts_with(b"x86_64-"))
            && matches!(&self.0[..], [.., option, _, _] if option == "-x")
            && self.action().is_some()
    }

    /// The file to which it writes PTX.
    fn ptx(&self) -> Option<&Path> {
        let is_for_nvidia = self.value_of("-triple")?.as_encoded_bytes().starts_with(b"nvptx64-");
        self.value_of("-o").filter(|_| is_for_nvidia && self.has("-S")).map(Path::new)
    }

    fn optimises(&self) -> bool {
        let level = self.0.iter().rfind(|word| word.as_encoded_bytes().starts_with(b"-O"));
        level.is_some_and(|level| level != "-O0")
    }

    fn side(&self) -> Side {
        if self.has("-fopenmp-is-target-device") { Side::Device } else { Side::Host }
    }

    /// Whether it compiles Fortran for the CPU device, with optimisation.
    fn has_fortran_loops(&self) -> bool {
        let is_fortran = self.has("-fc1") && self.value_of("-x").is_some_and(|it| it != "ir");
        is_fortran && self.makes_code() && self.side() == Side::Device && self.optimises()
    }

    /// Writes the LLVM IR that its optimiser would be given.
    fn front_end(&self, output: &Path) -> Result<()> {
        let mut job = self.clone();
        let action = if self.has_fortran_loops() { "-emit-llvm" } else { "-emit-llvm-bc" };
        job.0[self.action().expect("it writes code")] = action.into();
        // The checker's messages use the names. An image is embedded by the other half.
        let is_unwanted = |it: &OsString| {
            it == "-discard-value-names"
                || it.as_encoded_bytes().starts_with(b"-fembed-offload-object=")
        };
        job.0.retain(|it| !is_unwanted(it));
        let mut command = job.command();
        // flang has no -disable-llvm-passes, and -O0 would lose its own passes and its alias tags.
        command.args(match self.has("-fc1") {
            true => &["-mllvm", "-opt-bisect-limit=0", "-mllvm", "-opt-bisect-verbose=false"][..],
            false => &["-disable-llvm-passes"],
        });
        run_quietly(command.arg("-o").arg(output), &[INCOMPLETE])
    }

    /// Does the job, but changes its IR on the way. That passes through the file `code`.
    fn run_in_halves(&self, checks: bool, code: &Path) -> Result<()> {
        let [rest @ .., _, language, input] = &self.0[..] else { unreachable!("it makes code") };
        if language == "ir" {
            fs::copy(input, code)?;
        } else {
            self.front_end(code)?;
        }
        if self.has_fortran_loops() {
            fs::write(code, inline_loops(&fs::read_to_string(code)?))?;
        }
        let mut back_end = Self(rest.to_vec()).command();
        if checks {
            load_llvm_of(self.0[0].as_ref())?;
            let changed = instrument(&fs::read(code)?, self.side(), self.optimises());
            fs::write(code, changed.map_err(|it| anyhow!(it))?)?;
            back_end.arg("-w");
        }
        run_quietly(back_end.args(["-x", "ir"]).arg(code), &[INCOMPLETE, NOT_VECTORISED])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cc::OPENMP_TARGET;

    fn job(line: &str) -> Job {
        Job(line.split(' ').map(Into::into).collect())
    }

    #[test]
    fn a_word_may_hold_any_byte() {
        let listing =
            b"Target: x\n \"fc\" \"a b\" \"\" \"\\\"\\\\\\$\n\xff\"\n \"ld\"\nwarning: y\n";
        let (jobs, lines) = parse(listing);
        let odd = OsString::from_vec(b"\"\\$\n\xff".into());
        assert_eq!(jobs, [Job(vec!["fc".into(), "a b".into(), "".into(), odd]), job("ld")]);
        assert_eq!(lines, [&b"Target: x\n"[..], b"warning: y\n"]);
    }

    #[test]
    fn only_the_cpu_s_optimised_code_is_taken_apart() {
        let line = format!(
            "flang -fc1 -triple {OPENMP_TARGET} -emit-obj -fopenmp-is-target-device -O2 -x f95 a.f"
        );
        assert!(job(&line).has_fortran_loops());
        for (from, to) in [
            (OPENMP_TARGET, "amdgcn-amd-amdhsa"),
            (" -fopenmp-is-target-device", ""),
            ("-emit-obj", "-E"),
            ("-O2", "-O0"),
            (" -O2", ""),
            ("f95", "ir"),
        ] {
            assert!(!job(&line.replace(from, to)).has_fortran_loops(), "{from} {to}");
        }
    }
}
