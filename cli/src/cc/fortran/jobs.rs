//! The commands that flang's driver would run, which it lists for `-###`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::Command;

/// The options that make the front end write code, in one form or another.
const ACTIONS: [&str; 4] = ["-emit-obj", "-S", "-emit-llvm-bc", "-emit-llvm"];

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Job(Vec<OsString>);

/// Splits what the driver prints into its jobs and its other lines.
///
/// A job's line has a space before each word. Words are in quotes, with backslashes for escapes.
pub fn parse(mut listing: &[u8]) -> (Vec<Job>, Vec<&[u8]>) {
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

impl Job {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    fn value_of(&self, option: &str) -> Option<&OsStr> {
        self.0.windows(2).rfind(|pair| pair[0] == option).map(|pair| &*pair[1])
    }

    fn action(&self) -> Option<usize> {
        self.0.iter().position(|word| ACTIONS.iter().any(|action| word == action))
    }

    /// Whether it compiles Fortran for the CPU device, with optimisation.
    pub fn optimises_for_the_cpu(&self) -> bool {
        let level = self.0.iter().rfind(|word| word.as_encoded_bytes().starts_with(b"-O"));
        self.0.iter().any(|word| word == "-fopenmp-is-target-device")
            && self
                .value_of("-triple")
                .is_some_and(|it| it.as_encoded_bytes().starts_with(b"x86_64-"))
            && matches!(&self.0[..], [.., option, language, _] if option == "-x" && language != "ir")
            && self.action().is_some()
            && level.is_some_and(|level| level != "-O0")
    }

    /// The first half of such a job, which writes the LLVM IR that the optimiser would be given.
    pub fn front_end(&self, output: &Path) -> Command {
        let mut job = self.clone();
        job.0[self.action().expect("it writes code")] = "-emit-llvm".into();
        let mut command = job.command();
        // flang has no -disable-llvm-passes, and -O0 would lose its own passes and its alias tags.
        command.args(["-mllvm", "-opt-bisect-limit=0", "-mllvm", "-opt-bisect-verbose=false"]);
        command.arg("-o").arg(output);
        command
    }

    /// The second half, which optimises that IR and writes what the whole job would.
    pub fn back_end(&self, input: &Path) -> Command {
        let mut command = Self(self.0[..self.0.len() - 3].to_vec()).command();
        command.args(["-x", "ir"]).arg(input);
        command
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
        assert!(job(&line).optimises_for_the_cpu());
        for (from, to) in [
            (OPENMP_TARGET, "amdgcn-amd-amdhsa"),
            (" -fopenmp-is-target-device", ""),
            ("-emit-obj", "-E"),
            ("-O2", "-O0"),
            (" -O2", ""),
            ("f95", "ir"),
        ] {
            assert!(!job(&line.replace(from, to)).optimises_for_the_cpu(), "{from} {to}");
        }
    }
}
