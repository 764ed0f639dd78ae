//! Davit's own tools: the checker, the profile, the trace and the log. They see every interface
//! through the engine's [`Tool`] events. `docs/diagnostics.md` describes what they report.
//!
//! They are the process's, like the files, signals and exit status that they use. Whoever makes
//! the process's runtime calls [`Options::shape`], then [`Options::start`], and [`finish`] at the end.

mod check;
mod log;
mod memo;
mod merge;
mod names;
pub mod objects;
mod options;
mod profile;
mod recording;
mod signals;
pub mod sites;
mod trace;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use check::Check;
use davit_backends::Settings;
use davit_backends::cpu::Keeping;
use davit_common::{rank, say};
use davit_engine::backend::fork::ForkDetector;
use davit_engine::tool::Tool;
use davit_engine::{Device, Error, Label, Result, Runtime};
pub use log::set_log_flags;
pub use memo::Memo;
pub use merge::{Input, merge};
pub use options::{Options, unheeded_variables};
use profile::Profile;
use trace::Trace;
pub use trace::{run_id, write_empty_trace};

struct Running {
    devices: Vec<Arc<Device>>,
    check: Option<&'static Check>,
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
    /// Changes the settings as the tools need. `name_of` gives an item's spelling in the source.
    pub fn shape(&self, settings: &mut Settings, name_of: fn(Label) -> Option<String>) {
        names::NAME_OF.get_or_init(|| name_of);
        settings.config.locate = sites::caller;
        if self.check {
            settings.config.allocator_hook = Some(Check::get());
            if settings.images == Keeping::Briefly {
                settings.images = Keeping::Open;
            }
        }
    }

    /// Starts the tools, once, on a runtime that was made from those settings and has not been used.
    pub fn start(&self, runtime: &Runtime) -> Result<()> {
        set_log_flags(runtime, self.log)?;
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
            profile,
            profile_file,
            trace,
        });
        FORK_DETECTOR.claim();
        signals::catch_endings();
        Ok(())
    }
}

fn running() -> Option<&'static Running> {
    RUNNING.get().filter(|_| !FORK_DETECTOR.has_forked())
}

/// Whether [`finish`] has anything to do.
pub fn is_running() -> bool {
    running().is_some()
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
    running().inspect(|Running { check, trace, .. }| {
        if let Some(trace) = &trace {
            trace.flush_and_hold();
        }
        if let Some(check) = &check {
            check.findings.print();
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

/// Completes the trace and prints the reports, once. Says whether the checker has found anything.
pub fn finish(ending: Ending) -> bool {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let Some(Running { devices, check, profile, profile_file, trace }) = running() else {
        return false;
    };
    if HAS_BEGUN.swap(true, Relaxed) {
        // Threads often fail together, and the caller is about to end the process.
        recording::retry(|| IS_DONE.load(Acquire).then_some(()));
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
        if let Some(check) = &check {
            check.finish(devices, ending);
        }
        IS_DONE.store(true, Release);
    }
    check.is_some_and(|check| check.findings.count() > 0)
}
