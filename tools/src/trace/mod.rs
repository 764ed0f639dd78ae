//! A timeline in Chrome's JSON trace format.
//!
//! Each thread notes slices in a lane of its own. Every so often it takes the file, if that is free, and
//! spells them into the file's one buffer. A lane is always taken before the file.

mod claim;
mod file;
mod pen;
mod slice;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use davit_backends::lock;
use davit_engine::tool::{Biased, Change, Interests, Interval, Scene, Ticket, Tool, Work, now};
use rustc_hash::FxHashSet;
use serde_json::json;

use self::file::Output;
use self::slice::{Arrow, Head, Slice, head};
use crate::names;
use crate::per_thread::{PerThread, as_owner, as_visitor, is_in_use, patiently};
use crate::profile::Summary;

pub use claim::{RUN_VARIABLE, run_id};
pub use file::write_empty_trace;
pub(crate) use file::{CLOSING, OPENING};
pub(crate) use slice::ARROW_BITS;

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
    threads: PerThread<Biased<Lane>>,
    /// How many threads are flushing. The others leave the file to them, or they might never get it.
    flushing: AtomicUsize,
}

/// One thread's part. A later thread inherits it.
#[derive(Default)]
struct Lane {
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
        let rank = davit_backends::rank();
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
        let drain = |lane: &mut Lane| self.with_file(|file| self.drain(lane, file));
        if self.threads.all().all(|lane| as_visitor(lane, drain) != Some(false)) {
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
        self.threads.taken().is_some_and(is_in_use)
    }

    /// Fails if the file stays taken.
    fn with_file(&self, body: impl FnOnce(&mut Output)) -> bool {
        patiently(|| self.file.try_lock().ok()).map(|mut file| body(&mut file)).is_some()
    }

    #[inline(never)]
    fn drain(&self, lane: &mut Lane, file: &mut Output) {
        if file.is_held() {
            return;
        }
        file.add(|text| text.append(&mut lane.titles));
        for slice in &lane.slices {
            file.add(|text| slice.spell(self.process, text));
        }
        lane.slices.clear();
    }

    #[cold]
    fn name_track(&self, lane: &mut Lane, track: u64, name: &str) {
        let event = json!({"ph": "M", "name": "thread_name", "pid": self.process, "tid": track, "args": {"name": name}});
        let _ = write!(lane.titles, ",\n{event}");
    }

    #[cold]
    fn name_thread(&self, lane: &mut Lane, thread: u32) {
        lane.named_thread = thread;
        let name = rustix::thread::name().unwrap_or_default();
        self.name_track(lane, thread.into(), &name.to_string_lossy());
    }

    #[inline(always)]
    fn thread_track(&self, lane: &mut Lane, thread: u32) -> u64 {
        if lane.named_thread != thread {
            self.name_thread(lane, thread);
        }
        thread.into()
    }

    /// Submitted work is on its queue's track if it has one, and its first slice has the arrow's tip.
    #[inline(never)]
    fn place_submitted(
        &self,
        (lane, thread): (&mut Lane, u32),
        scene: &Scene<'_>,
        ticket: Ticket,
    ) -> (u64, Arrow) {
        let is_first = std::mem::replace(&mut lane.arrived, ticket.number) != ticket.number;
        let arrow = if is_first { Arrow::Tip(Arrow::number(ticket)) } else { Arrow::None };
        let Some(queue) = ticket.queue.map(u64::from) else {
            return (self.thread_track(lane, thread), arrow);
        };
        if lane.named_queues.len() >= REMEMBERED {
            lane.named_queues.clear();
        }
        if lane.named_queues.insert(queue) {
            let name = format!("queue {queue} of device {}", scene.device.number());
            self.name_track(lane, FIRST_QUEUE + queue, &name);
        }
        (FIRST_QUEUE + queue, arrow)
    }

    #[inline(always)]
    fn add(
        &self,
        scene: &Scene<'_>,
        head: &'static Head,
        bytes: usize,
        took: Interval,
        is_submit: bool,
    ) {
        let ((lane, thread), mut len) = (self.threads.own_with_id(), 0);
        // SAFETY: adding causes no event.
        unsafe {
            as_owner(
                lane,
                #[inline(always)]
                |lane| {
                    let (track, arrow) = match scene.origin.ticket {
                        Some(ticket) if !is_submit => {
                            self.place_submitted((lane, thread), scene, ticket)
                        }
                        ticket => (
                            self.thread_track(lane, thread),
                            ticket.map_or(Arrow::None, |it| Arrow::Tail(Arrow::number(it))),
                        ),
                    };
                    lane.slices.push(Slice { head, track, bytes, took, arrow });
                    len = lane.slices.len();
                },
            )
        };
        if len.is_multiple_of(BATCH) {
            self.relieve();
        }
    }

    /// Drains the thread's lane if the file is to be had, or else before the lane overflows.
    #[cold]
    fn relieve(&self) {
        let mut is_brimming = false;
        loop {
            // SAFETY: draining causes no event.
            unsafe {
                as_owner(self.threads.own(), |lane| {
                    match lane.slices.len() {
                        _ if !crate::is_running() => (lane.slices.clear(), lane.titles.clear()).0,
                        _ if self.flushing.load(Relaxed) > 0 => {}
                        BRIMMING.. => self.drain(lane, &mut lock(&self.file)),
                        _ => self.file.try_lock().map_or((), |mut it| self.drain(lane, &mut it)),
                    }
                    is_brimming = lane.slices.len() >= BRIMMING;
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

    fn needs_beginnings(&self) -> bool {
        false
    }

    fn end(&self, scene: &Scene<'_>, work: &Work<'_>, took: Interval) {
        let (deed, subject, bytes) = match *work {
            Work::Construct(operation, _) => (names::operation(operation), 0, 0),
            Work::Command(command, _, uses) => {
                (names::deed(command), names::subject_key(command, uses), command.bytes())
            }
            _ => ("wait", 0, 0),
        };
        self.add(scene, head(scene, deed, subject, Some(work)), bytes, took, false);
    }

    fn note(&self, scene: &Scene<'_>, change: &Change<'_>) {
        let (deed, bytes) = match *change {
            Change::Submit => ("submit", 0),
            Change::Allocate(_, bytes, _) => ("allocate", bytes),
            Change::Free(_) => ("free", 0),
            Change::Load(_, _, image) => ("image loaded", image.len()),
            _ => return,
        };
        // An arrow needs a slice to start from.
        let took = Interval { began: now(), nanos: 1 };
        self.add(scene, head(scene, deed, 0, None), bytes, took, matches!(change, Change::Submit));
    }
}
