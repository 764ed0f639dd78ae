//! A timeline in Chrome's JSON trace format.
//!
//! Each thread notes slices in a buffer of its own. Every so often it takes the file, if that is free, and
//! spells them into the file's one buffer. A buffer is always taken before the file.

mod claim;
mod file;
mod json;
mod slice;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use claim::run_id;
use davit_backends::lock;
use davit_engine::interface::PerThread;
use davit_engine::tool::{
    Biased, Change, EventContext, Interests, Interval, Submission, Tool, Work, now,
};
pub use file::write_empty_trace;
pub(crate) use file::{CLOSING, OPENING};
use rustc_hash::FxHashSet;
use serde_json::json;
pub(crate) use slice::ARROW_BITS;

use self::file::Output;
use self::slice::{Arrow, Head, Slice, head};
use crate::names;
use crate::profile::Summary;
use crate::recording::{as_owner, as_visitor, is_in_use, retry};

/// The slices between two tries for the file, and those at which a thread waits for it.
const BATCH: usize = 512;
const BRIMMING: usize = 2048;
/// Queues are tracks whose numbers no thread has.
const FIRST_QUEUE: u64 = 10_000_000;
/// The most queues that a thread remembers to have named.
const REMEMBERED: usize = 4096;

pub struct Trace {
    process: u32,
    file: Mutex<Output>,
    threads: PerThread<Biased<TraceBuffer>>,
    /// How many threads are flushing. The others leave the file to them, or they might never get it.
    flushing: AtomicUsize,
}

/// One thread's part. A later thread inherits it.
#[derive(Default)]
struct TraceBuffer {
    slices: Vec<Slice>,
    /// The last thread whose track has been named here.
    named_thread: u32,
    /// The events that name new tracks.
    titles: Vec<u8>,
    named_queues: FxHashSet<u64>,
    /// The last submission whose arrow has ended here.
    arrived: u64,
}

/// When the events' clock was at zero, in microseconds since 1970. A thread may lose its core between
/// reading one clock and the other, so this takes the closest of several pairs.
fn clock_zero() -> u64 {
    let pairs = (0..5).map(|_| {
        let (before, wall, after) = (now(), SystemTime::now().duration_since(UNIX_EPOCH), now());
        let wall = wall.unwrap_or_default().as_micros() as u64;
        (after.saturating_sub(before), wall.saturating_sub(after / 1000))
    });
    pairs.min().map_or(0, |(_, zero)| zero)
}

impl Trace {
    pub fn create(path: &Path) -> io::Result<Self> {
        let (process, program) = (std::process::id(), std::env::current_exe().unwrap_or_default());
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let rank = davit_common::rank();
        let name = rank.map_or(program.to_string(), |rank| format!("{program}, rank {rank}"));
        let args = json!({"name": name, "rank": rank, "run": claim::run_id(), "unix_time_us": clock_zero()});
        let first =
            json!({"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": args});
        let file = Output::create(path, &first.to_string())?.into();
        Ok(Self { process, file, threads: PerThread::default(), flushing: 0.into() })
    }

    /// Adds the process's profile, if there is one, for `davit merge`. Nothing is written after that.
    pub fn close(&self, profile: Option<&Summary>) {
        self.with_file(|file| {
            if let Some(summary) = profile {
                let event = json!({"ph": "M", "name": Summary::EVENT, "pid": self.process, "tid": 0, "args": summary});
                file.add(|text| _ = write!(text, ",\n{event}"));
            }
            file.close();
        });
    }

    /// Writes out every thread's slices, and holds the file for a thread that may end the process. A
    /// signal's handler may call it.
    pub fn flush_and_hold(&self) {
        self.flushing.fetch_add(1, Relaxed);
        let drain = |buffer: &mut TraceBuffer| self.with_file(|file| self.drain(buffer, file));
        if self.threads.iter().all(|buffer| as_visitor(buffer, drain) != Some(false)) {
            self.with_file(Output::hold);
        }
        self.flushing.fetch_sub(1, Relaxed);
    }

    /// The process goes on.
    pub fn release(&self) {
        self.with_file(Output::release);
    }

    /// Whether a signal's handler has interrupted what [`Self::flush_and_hold`] would wait for.
    pub fn is_interrupted(&self) -> bool {
        self.threads.own_if_present().is_some_and(is_in_use)
    }

    /// Fails if the file stays taken.
    fn with_file(&self, body: impl FnOnce(&mut Output)) -> bool {
        retry(|| self.file.try_lock().ok()).map(|mut file| body(&mut file)).is_some()
    }

    #[inline(never)]
    fn drain(&self, buffer: &mut TraceBuffer, file: &mut Output) {
        if file.is_held() {
            return;
        }
        file.add(|text| text.append(&mut buffer.titles));
        for slice in &buffer.slices {
            file.add(|text| slice.spell(self.process, text));
        }
        buffer.slices.clear();
    }

    #[cold]
    fn name_track(&self, buffer: &mut TraceBuffer, track: u64, name: &str) {
        let event = json!({"ph": "M", "name": "thread_name", "pid": self.process, "tid": track, "args": {"name": name}});
        let _ = write!(buffer.titles, ",\n{event}");
    }

    #[cold]
    fn name_thread(&self, buffer: &mut TraceBuffer, thread: u32) {
        buffer.named_thread = thread;
        let name = rustix::thread::name().unwrap_or_default();
        self.name_track(buffer, thread.into(), &name.to_string_lossy());
    }

    #[inline]
    fn thread_track(&self, buffer: &mut TraceBuffer, thread: u32) -> u64 {
        if buffer.named_thread != thread {
            self.name_thread(buffer, thread);
        }
        thread.into()
    }

    /// Submitted work is on its queue's track if it has one, and its first slice has the arrow's tip.
    #[inline(never)]
    fn place_submitted(
        &self,
        (buffer, thread): (&mut TraceBuffer, u32),
        context: &EventContext<'_>,
        submission: Submission,
    ) -> (u64, Arrow) {
        let is_first =
            std::mem::replace(&mut buffer.arrived, submission.number) != submission.number;
        let arrow = if is_first { Arrow::Tip(Arrow::number(submission)) } else { Arrow::None };
        let Some(queue) = submission.queue.map(u64::from) else {
            return (self.thread_track(buffer, thread), arrow);
        };
        if buffer.named_queues.len() >= REMEMBERED {
            buffer.named_queues.clear();
        }
        if buffer.named_queues.insert(queue) {
            let name = format!("queue {queue} of device {}", context.device.number());
            self.name_track(buffer, FIRST_QUEUE + queue, &name);
        }
        (FIRST_QUEUE + queue, arrow)
    }

    #[inline]
    fn add(
        &self,
        context: &EventContext<'_>,
        head: &'static Head,
        bytes: usize,
        took: Interval,
        is_submit: bool,
    ) {
        let (buffer, thread, mut len) =
            (self.threads.own(), davit_engine::backend::threads::system_id(), 0);
        // SAFETY: adding causes no event.
        unsafe {
            as_owner(buffer, |buffer| {
                let (track, arrow) = match context.origin.submission {
                    Some(submission) if !is_submit => {
                        self.place_submitted((buffer, thread), context, submission)
                    }
                    submission => (
                        self.thread_track(buffer, thread),
                        submission.map_or(Arrow::None, |it| Arrow::Tail(Arrow::number(it))),
                    ),
                };
                buffer.slices.push(Slice { head, track, bytes, took, arrow });
                len = buffer.slices.len();
            })
        };
        if len.is_multiple_of(BATCH) {
            self.collect();
        }
    }

    /// Drains the thread's buffer if the file is to be had, or else before the buffer overflows.
    #[cold]
    fn collect(&self) {
        let mut is_brimming = false;
        loop {
            // SAFETY: draining causes no event.
            unsafe {
                as_owner(self.threads.own(), |buffer| {
                    match buffer.slices.len() {
                        _ if !crate::is_running() => {
                            buffer.slices.clear();
                            buffer.titles.clear();
                        }
                        _ if self.flushing.load(Relaxed) > 0 => {}
                        BRIMMING.. => self.drain(buffer, &mut lock(&self.file)),
                        _ => self.file.try_lock().map_or((), |mut it| self.drain(buffer, &mut it)),
                    }
                    is_brimming = buffer.slices.len() >= BRIMMING;
                })
            };
            if !is_brimming {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Tool for Trace {
    fn interests(&self) -> Interests {
        Interests::CONSTRUCTS
    }

    fn end(&self, context: &EventContext<'_>, work: &Work<'_>, took: Interval) {
        let (deed, subject, bytes) = match *work {
            Work::Construct(operation, ..) => (names::operation(operation), 0, 0),
            Work::Command(command, _, uses) => {
                (names::deed(command), names::subject_key(command, uses), command.bytes())
            }
            _ => ("wait", 0, 0),
        };
        self.add(context, head(context, deed, subject, Some(work)), bytes, took, false);
    }

    fn note(&self, context: &EventContext<'_>, change: &Change<'_>) {
        let (deed, bytes) = match *change {
            Change::Submit => ("submit", 0),
            Change::Allocate(_, bytes, _) => ("allocate", bytes),
            Change::Free(_) => ("free", 0),
            Change::Load(_, _, image) => ("image loaded", image.len()),
            _ => return,
        };
        // An arrow needs a slice to start from.
        let took = Interval { began: now(), nanos: 1 };
        self.add(
            context,
            head(context, deed, 0, None),
            bytes,
            took,
            matches!(change, Change::Submit),
        );
    }
}
