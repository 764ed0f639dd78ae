//! Davit's own tools: the checker, the profile, the trace and the log. They see every interface
//! through the engine's [`Tool`] events. `docs/diagnostics.md` describes what they report.
//!
//! They are the process's, like the files, signals and exit status that they use. Whoever makes
//! the process's runtime calls [`Options::shape`], then [`Options::start`], and [`finish`] at the end.

mod check;
pub mod interpose;
mod log;
mod memo;
mod merge;
mod names;
mod objects;
mod options;
mod profile;
mod recording;
pub mod report;
mod signals;
pub mod sites;
mod trace;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use check::Check;
pub use check::host::{PAGES, access, announce, waited};
pub use check::note_host_accessible;
use davit_backends::Settings;
use davit_backends::cpu::Keeping;
use davit_common::{rank, say};
use davit_engine::backend::fork::ForkDetector;
use davit_engine::tool::Tool;
use davit_engine::{Device, Error, Label, Result, Runtime};
pub use log::set_log_flags;
pub use memo::Memo;
pub use merge::{Input, merge};
pub use objects::Object;
pub use options::{Options, unheeded_variables};
use profile::Profile;
use report::{Gate, Report};
use trace::Trace;
pub use trace::{run_id, write_empty_trace};

struct Running {
    devices: Vec<Arc<Device>>,
    check: Option<&'static Check>,
    gate: Gate,
    profile: Option<Arc<Profile>>,
    /// Where the profile goes in place of stderr: a trace that has nothing else.
    profile_file: Option<Trace>,
    trace: Option<Arc<Trace>>,
}

static RUNNING: OnceLock<Running> = OnceLock::new();
/// What has been recorded is the parent's to report.
static FORK_DETECTOR: ForkDetector = ForkDetector::new();

/// Gives every device a tool.
pub fn add_to_all_devices(runtime: &Runtime, tool: Arc<dyn Tool>) -> Result<()> {
    runtime.devices().iter().try_for_each(|device| device.add_tool(Arc::clone(&tool)))
}

impl Options {
    /// Has the checker follow the host's heap from now on, if the environment asks for it. Call it before `main`.
    pub fn prepare() {
        if Self::asks_for_check() {
            check::prepare();
        }
    }

    /// Changes the settings as the tools need. `name_of` gives an item's spelling in the source.
    pub fn shape(&self, settings: &mut Settings, name_of: fn(Label) -> Option<String>) {
        names::NAME_OF.get_or_init(|| name_of);
        settings.config.locate = sites::caller;
        if self.check {
            settings.config.allocator_hook = Some(Check::get());
            settings.monitor = Some(check::monitor);
            if settings.images == Keeping::Briefly {
                settings.images = Keeping::Open;
            }
        }
    }

    /// Starts the tools, once, on a runtime that was made from those settings and has not been used.
    pub fn start(&self, runtime: &Runtime) -> Result<()> {
        set_log_flags(runtime, self.log)?;
        signals::catch_faults();
        let profiles = self.profile || self.profile_file.is_some();
        if !self.check && !profiles && self.trace.is_none() {
            return Ok(());
        }
        let create = |action, path: Option<PathBuf>| {
            let file = path.map(|path| {
                let refusal = |error| Error::system(action, format_args!("{path:?}: {error}"));
                Trace::create(&path).map_err(refusal)
            });
            file.transpose()
        };
        let trace = create("write the trace", self.trace_path())?.map(Arc::new);
        // A trace gets the profile anyway.
        let own_path = self.profile_path().filter(|path| self.trace_path().as_ref() != Some(path));
        let profile_file = create("write the profile", own_path)?;
        let profile = profiles.then(Arc::<Profile>::default);
        let check = self.check.then(Check::get);
        check.map_or(Ok(()), |check| add_to_all_devices(runtime, Arc::new(check)))?;
        profile.clone().map_or(Ok(()), |profile| add_to_all_devices(runtime, profile))?;
        trace.clone().map_or(Ok(()), |trace| add_to_all_devices(runtime, trace))?;
        RUNNING.get_or_init(|| Running {
            devices: runtime.devices().into(),
            check,
            gate: self.gate.clone(),
            profile,
            profile_file,
            trace,
        });
        FORK_DETECTOR.claim();
        signals::catch_endings();
        if self.check && check::host::is_instrumented() {
            davit_engine::tool::waits::follow_waits();
        }
        Ok(())
    }
}

fn running() -> Option<&'static Running> {
    RUNNING.get().filter(|_| !FORK_DETECTOR.has_forked())
}

fn is_running() -> bool {
    running().is_some()
}

/// Whether [`finish`] has anything to do.
pub fn has_reports() -> bool {
    is_running() || is_idle_check()
}

/// Whether the checker was asked for, and has nobody else to tell that the program has used no device.
fn is_idle_check() -> bool {
    RUNNING.get().is_none() && check::FOLDER.is_none() && Options::asks_for_check()
}

/// Prints an error and ends the process with status 1.
///
/// The program's buffered output is written first. Its exit handlers do not run: they could
/// offload, or wait for threads that are waiting for the construct that failed.
#[cold]
pub fn die(message: impl std::fmt::Display) -> ! {
    say(format_args!("error: {message}"));
    finish(Ending::Abrupt);
    // SAFETY: the process ends here.
    unsafe {
        davit_backends::flush_without_locks();
        libc::_exit(1)
    }
}

/// How the process is ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The program has run to its end, and has had its chance to clean up.
    Exit,
    /// A signal or a fatal error has cut it short.
    Abrupt,
}

/// Writes out what could be lost, for a process that may or may not go on. If it does, call [`resume`].
fn salvage() {
    running().inspect(|Running { check, gate, trace, .. }| {
        if let Some(trace) = &trace {
            trace.flush_and_hold();
        }
        if let Some(check) = &check {
            check.findings.salvage(gate);
        }
    });
}

fn resume() {
    running().and_then(|running| running.trace.as_ref()).inspect(|trace| trace.release());
}

/// Whether a signal has come while its thread was recording, so that [`finish`] would wait for it.
fn is_interrupted() -> bool {
    running().is_some_and(|Running { profile, trace, .. }| {
        trace.as_deref().is_some_and(Trace::is_interrupted)
            || profile.as_deref().is_some_and(Profile::is_interrupted)
    })
}

/// Completes the trace and prints the reports, once. Returns the status if the checker fails the run.
pub fn finish(ending: Ending) -> Option<u8> {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static STATUS: OnceLock<Option<u8>> = OnceLock::new();
    let Some(Running { devices, check, gate, profile, profile_file, trace }) = running() else {
        let gate = (ending == Ending::Exit && is_idle_check()).then(Gate::from_env)?.ok()?;
        return gate.conclude(&mut Report::default(), 0);
    };
    if HAS_BEGUN.swap(true, Relaxed) {
        // Threads often fail together, and the caller is about to end the process.
        recording::retry(|| STATUS.get().copied())?
    } else {
        if let Some(trace) = &trace {
            trace.flush_and_hold();
        }
        let summary = profile.as_deref().map(Profile::summary);
        let files = trace.as_deref().into_iter().chain(profile_file);
        files.for_each(|file| file.close(summary.as_ref()));
        if let Some(summary) = summary.filter(|_| profile_file.is_none()) {
            let rank = rank().map(|rank| format!(" of rank {rank}")).unwrap_or_default();
            say(format_args!("profile{rank}: {}", summary.report()));
        }
        *STATUS.get_or_init(|| check.and_then(|it| it.finish(devices, gate, ending)))
    }
}
