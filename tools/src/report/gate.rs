//! What becomes of a run's report: what is suppressed, what is written, and whether the run fails.

use std::path::PathBuf;
use std::str::FromStr;

use davit_common::setting::SettingError;
use davit_common::{rank, say, variables};
use rustix::fs::{Access, access};

use super::{Finding, Kind, Level, Report, Suppressions, Totals};
use crate::options::own_file;

/// What fails a run.
#[derive(Clone, Debug)]
pub struct Criteria {
    /// Every kind fails it at this level, or at one that is surer.
    level: Option<Level>,
    /// These do at any level.
    kinds: Vec<Kind>,
}

impl FromStr for Criteria {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = Self { level: None, kinds: Vec::new() };
        let words: Vec<_> =
            text.split([',', ' ']).map(str::trim).filter(|it| !it.is_empty()).collect();
        if words.is_empty() {
            return Err("it must have findings, notes, none, or kinds of finding".into());
        }
        for word in words {
            match &*word.to_ascii_lowercase() {
                "none" => {}
                "finding" | "findings" => all.level = all.level.max(Some(Level::Finding)),
                "note" | "notes" => all.level = Some(Level::Note),
                _ => all
                    .kinds
                    .push(Kind::named(word).map_err(|it| it + ". Or say findings, notes or none")?),
            }
        }
        Ok(all)
    }
}

/// Reads the status of a run that fails.
pub fn parse_status(text: &str) -> Result<u8, String> {
    text.trim().parse().map_err(|_| "it must be a number from 0 to 255".into())
}

/// The user's choices.
#[derive(Clone, Debug)]
pub struct Gate {
    /// `DAVIT_CHECK_SUPPRESS`.
    pub suppressions: Suppressions,
    /// `DAVIT_CHECK_FAIL_ON`.
    pub criteria: Criteria,
    /// `DAVIT_CHECK_FAIL_STATUS`.
    pub status: u8,
    /// `DAVIT_CHECK_REPORT`, before `%p` and `%r` are replaced.
    pub files: Vec<PathBuf>,
}

impl Default for Gate {
    fn default() -> Self {
        let criteria = Criteria { level: Some(Level::Finding), kinds: Vec::new() };
        Self { suppressions: Suppressions::default(), criteria, status: 1, files: Vec::new() }
    }
}

impl Gate {
    /// Reads the environment.
    pub fn from_env() -> Result<Self, SettingError> {
        // The program may change its directory.
        let file = variables::DAVIT_CHECK_REPORT.get().and_then(|it| std::path::absolute(it).ok());
        let mut gate = Self { files: Vec::from_iter(file), ..Self::default() };
        variables::DAVIT_CHECK_FAIL_ON.read(&mut gate.criteria, str::parse)?;
        variables::DAVIT_CHECK_FAIL_STATUS.read(&mut gate.status, parse_status)?;
        let file = variables::DAVIT_CHECK_SUPPRESS;
        file.get()
            .map_or(Ok(()), |it| gate.suppressions.add_file(it.as_ref()))
            .map_err(|it| file.error(it))?;
        Ok(gate)
    }

    /// Refuses a file that could not be written, before the run rather than after it.
    pub fn check_files(&self) -> Result<(), String> {
        self.files.iter().map(|name| own_file(name, rank())).try_for_each(|path| {
            let folder = std::path::absolute(&path).map(|it| it.with_file_name(""));
            let place = if path.exists() { Ok(path.clone()) } else { folder };
            let result = place.and_then(|it| Ok(access(it, Access::WRITE_OK)?));
            let result =
                if path.is_dir() { Err(std::io::ErrorKind::IsADirectory.into()) } else { result };
            result.map_err(|error| format!("cannot write {path:?}: {error}"))
        })
    }

    /// Writes a report to each of the files.
    fn save(&self, report: &Report) -> Result<(), String> {
        self.files.iter().try_for_each(|name| report.save(&own_file(name, rank())))
    }

    /// Prints the findings that are not suppressed, after the first `printed`.
    pub(crate) fn print(&self, report: &Report, printed: usize) {
        let shown = report.findings.iter().skip(printed);
        shown.filter(|it| !it.suppressed && !self.suppressions.cover(it)).for_each(say);
    }

    /// Prints and saves a run's report, but for its first `printed` findings. Returns the status
    /// if the run fails.
    pub fn conclude(&self, report: &mut Report, printed: usize) -> Option<u8> {
        if let Totals { kernels: 0, mappings: 0, allocations: 0, .. } = report.checked {
            let message = "nothing was offloaded, so nothing has been checked".into();
            let fix = "see that `davit devices` lists a device, and that the program was built to offload".into();
            let finding = Finding::new(Kind::NothingOffloaded, Level::Finding, "");
            report.findings.push(Finding { message, fix, count: 1, ..finding });
        }
        report.findings.iter_mut().for_each(|it| it.suppressed |= self.suppressions.cover(it));
        self.print(report, printed);
        report.summary().for_each(say);
        let Criteria { level, kinds } = &self.criteria;
        let fails =
            |it: &Finding| !it.suppressed && (Some(it.level) <= *level || kinds.contains(&it.kind));
        match self.save(report) {
            Ok(()) => report.findings.iter().any(fails).then_some(self.status),
            Err(problem) => {
                say(format_args!("error: {problem}"));
                Some(self.status.max(1))
            }
        }
    }
}
