//! `davit run --check`: collects the reports of every process of a run, and judges them as one.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Error, Result};
use davit_common::variables;
use davit_tools::report::{Criteria, Gate, Report, parse_status};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, kill_process, set_parent_process_death_signal, setrlimit,
};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// Those that are meant for the program.
const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// What becomes of the checker's findings.
#[derive(clap::Args)]
pub struct GateOptions {
    /// Save the checker's report, as SARIF if FILE ends in .sarif and else as JSON; may be repeated
    /// [variable: DAVIT_CHECK_REPORT]
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
    /// Leave out the findings that FILE lists; may be repeated [variable: DAVIT_CHECK_SUPPRESS]
    #[arg(long, value_name = "FILE")]
    suppress: Vec<PathBuf>,
    /// What fails the check: findings, notes, none, or kinds such as race,leak [variable: DAVIT_CHECK_FAIL_ON]
    #[arg(long, value_name = "LIST", value_parser = str::parse::<Criteria>)]
    fail_on: Option<Criteria>,
    /// The status then, if not 1 [variable: DAVIT_CHECK_FAIL_STATUS]
    #[arg(long, value_name = "N", value_parser = parse_status)]
    fail_status: Option<u8>,
}

impl GateOptions {
    pub fn has_any(&self) -> bool {
        !self.report.is_empty()
            || !self.suppress.is_empty()
            || self.fail_on.is_some()
            || self.fail_status.is_some()
    }

    /// These, and the variables for the rest.
    pub fn resolve(&self) -> Result<Gate> {
        let mut gate = Gate::from_env()?;
        self.suppress
            .iter()
            .try_for_each(|it| gate.suppressions.add_file(it))
            .map_err(Error::msg)?;
        let files = if self.report.is_empty() { gate.files } else { self.report.clone() };
        let (criteria, status) = (
            self.fail_on.clone().unwrap_or(gate.criteria),
            self.fail_status.unwrap_or(gate.status),
        );
        Ok(Gate { files, criteria, status, ..gate })
    }
}

/// Runs the program, and returns its status if it has failed, or else the checker's.
pub fn supervise(mut command: Command, gate: &Gate) -> Result<ExitCode> {
    gate.check_files().map_err(Error::msg)?;
    let folder =
        tempfile::TempDir::with_prefix("davit-check-").context("cannot make a temporary folder")?;
    command.env(variables::DAVIT_CHECK_FOLDER.name, std::path::absolute(folder.path())?);
    let status = wait_for(command)?;
    let mut report = collect(folder.path())?;
    drop(folder);
    let failure = gate.conclude(&mut report, 0);
    if let Some(outer) = variables::DAVIT_CHECK_FOLDER.get() {
        // That run may have ended, or be on another host.
        let _ = report.hand_in(outer.as_ref(), RandomState::new().hash_one(()));
    }
    if let Some(signal) = status.signal() {
        // The program has left any core file.
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        let _ = signal_hook::low_level::emulate_default_handler(signal);
        return Ok((128 + signal as u8).into());
    }
    Ok(status.code().filter(|&it| it != 0).map(|it| it as u8).or(failure).unwrap_or(0).into())
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are an action, and the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

fn wait_for(mut command: Command) -> Result<ExitStatus> {
    // The program inherits what `nohup` or a shell has ignored.
    let caught = FORWARDED.into_iter().filter(|&it| !is_ignored(it));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught.chain([SIGCHLD]))?;
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.spawn().map_err(|error| crate::not_started(&command, &error))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // A terminal has signalled the program too.
        for info in
            signals.wait().filter(|it| it.si_signo != SIGCHLD && it.si_code != libc::SI_KERNEL)
        {
            Signal::from_named_raw(info.si_signo)
                .map(|it| kill_process(Pid::from_child(&child), it));
        }
    }
}

fn collect(folder: &Path) -> Result<Report> {
    let entries =
        folder.read_dir().with_context(|| format!("cannot read the reports in {folder:?}"))?;
    let mut files: Vec<_> = entries
        .flatten()
        .map(|it| it.path())
        .filter(|it| it.extension() == Some("json".as_ref()))
        .collect();
    files.sort_by_cached_key(|it| it.metadata().and_then(|it| it.modified()).ok());
    let reports: Result<Vec<_>, _> = files.iter().map(|it| Report::read(it)).collect();
    Ok(Report::merge(reports.map_err(Error::msg)?))
}
