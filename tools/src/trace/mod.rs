//! A timeline in Chrome's JSON trace format.
//!
//! Each thread writes text into a buffer of its own. A full one goes to the file in a single write.

mod file;

use std::cell::Cell;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use davit_backends::lock;
use davit_engine::tool::{Biased, Change, Interests, Interval, Origin, Scene, Tool, Work, now};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;

use self::file::{BLOCK, Output};
use crate::names;
use crate::per_thread::{PerThread, as_owner, as_visitor, patiently};
use crate::profile::Summary;

pub use file::write_empty_trace;
pub(crate) use file::{CLOSING, OPENING};

/// The size at which a thread's buffer is written out if the file is free, and that at which the
/// thread waits for it.
const FULL: usize = BLOCK;
const BRIMMING: usize = 2 * BLOCK;
/// Queues are tracks whose numbers no thread has.
const FIRST_QUEUE: u64 = 10_000_000;
/// An arrow's id has its process's above this many bits.
pub(crate) const ARROW_BITS: u32 = 31;
/// The most kinds of slice, and queues, that a thread remembers.
const REMEMBERED: usize = 4096;

pub struct Trace {
    process: u32,
    file: Mutex<Output>,
    threads: PerThread<Biased<Lane>>,
}

/// What a slice's text depends on: the addresses of its site, deed and name, its device and its track.
type Kind = (usize, usize, usize, usize, u64);

/// One thread's part. A later thread inherits it.
#[derive(Default)]
struct Lane {
    text: Vec<u8>,
    /// The constant part of each kind of slice.
    heads: FxHashMap<Kind, String>,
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

impl Lane {
    #[inline(always)]
    fn number(&mut self, key: &str, value: u64) {
        self.text.extend_from_slice(key.as_bytes());
        match value {
            ..10 => self.text.push(b'0' + value as u8),
            _ => self.text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
        }
    }

    /// The format counts in microseconds.
    #[inline(always)]
    fn time(&mut self, key: &str, nanos: u64) {
        self.number(key, nanos / 1000);
        let digit = |unit: u32| b'0' + ((nanos % 1000) as u32 / unit % 10) as u8;
        self.text.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
    }

    #[cold]
    fn name_track(&mut self, process: u32, track: u64, name: &str) {
        let event = json!({"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": {"name": name}});
        let _ = write!(self.text, ",\n{event}");
    }
}

impl Trace {
    pub fn create(path: &Path) -> io::Result<Self> {
        let (process, program) = (std::process::id(), std::env::current_exe().unwrap_or_default());
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let rank = davit_backends::rank();
        let name = rank.map_or(program.to_string(), |rank| format!("{program}, rank {rank}"));
        let args = json!({"name": name, "rank": rank, "unix_time_us": clock_zero()});
        let first =
            json!({"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": args});
        let file = Output::create(path, &first.to_string())?.into();
        Ok(Self { process, file, threads: PerThread::default() })
    }

    /// Writes out every thread's buffer. A signal's handler may call it.
    pub fn flush(&self) {
        for lane in self.threads.all() {
            if as_visitor(lane, |lane| self.write(&mut lane.text)) == Some(false) {
                return;
            }
        }
    }

    /// Fails if the file stays taken.
    fn write(&self, text: &mut Vec<u8>) -> bool {
        text.is_empty()
            || patiently(|| self.file.try_lock().ok()).map(|mut it| it.append(text)).is_some()
    }

    /// Adds the process's profile, for `davit merge`.
    pub fn add_profile(&self, summary: &Summary) {
        let event = json!({"ph": "M", "name": Summary::EVENT, "pid": self.process, "tid": 0, "args": summary});
        self.write(&mut format!(",\n{event}").into());
    }

    /// The track of the queue that the work came through, or else the thread's.
    #[inline]
    fn track(&self, lane: &mut Lane, scene: &Scene<'_>, queue: Option<u64>) -> u64 {
        thread_local!(static THREAD: Cell<u64> = const { Cell::new(0) });
        if let Some(queue) = queue {
            if lane.named_queues.len() >= REMEMBERED {
                lane.named_queues.clear();
            }
            if lane.named_queues.insert(queue) {
                let name = format!("queue {queue} of device {}", scene.device.number());
                lane.name_track(self.process, FIRST_QUEUE + queue, &name);
            }
            return FIRST_QUEUE + queue;
        }
        if THREAD.get() == 0 {
            THREAD.set(rustix::thread::gettid().as_raw_pid() as u64);
            lane.text.reserve(BRIMMING + FULL);
            let name = rustix::thread::name().unwrap_or_default();
            lane.name_track(self.process, THREAD.get(), &name.to_string_lossy());
        }
        THREAD.get()
    }

    #[inline]
    fn add(&self, scene: &Scene<'_>, slice: &Slice) {
        // SAFETY: adding causes no event.
        unsafe { as_owner(self.threads.own(), |lane| self.add_to(lane, scene, slice)) };
    }

    #[inline(always)]
    fn add_to(&self, lane: &mut Lane, scene: &Scene<'_>, slice: &Slice) {
        let (Origin { site, ticket }, device) = (scene.origin, scene.device.number());
        let queue = ticket.filter(|_| !slice.is_submit).map(|ticket| ticket.queue);
        let track = self.track(lane, scene, queue);

        let Slice { deed, name, bytes, took, .. } = *slice;
        let kind = (
            std::ptr::from_ref(site).addr(),
            deed.as_ptr().addr(),
            name.as_ptr().addr(),
            device,
            track,
        );
        if lane.heads.len() >= REMEMBERED {
            lane.heads.clear();
        }
        let head = lane.heads.entry(kind).or_insert_with(|| {
            let name = json!(format!("{deed} {name}").trim_end());
            let (line, process) = (json!(site.to_string().rsplit('/').next()), self.process);
            format!(",\n{{\"ph\":\"X\",\"name\":{name},\"pid\":{process},\"tid\":{track},\"args\":{{\"at\":{line},\"device\":{device}")
        });
        lane.text.extend_from_slice(head.as_bytes());
        if bytes > 0 {
            lane.number(",\"bytes\":", bytes as u64);
        }
        lane.time("},\"ts\":", took.began);
        lane.time(",\"dur\":", took.nanos);
        lane.text.push(b'}');

        if let Some(ticket) = ticket.filter(|it| queue.is_none() || it.number != lane.arrived) {
            let start = match queue {
                None => ",\n{\"ph\":\"s\",\"id\":",
                Some(_) => ",\n{\"ph\":\"f\",\"bp\":\"e\",\"id\":",
            };
            lane.arrived = queue.map_or(lane.arrived, |_| ticket.number);
            // Unique among the ranks of a job too, and exact as a double.
            let id = (u64::from(self.process) << ARROW_BITS) + ticket.number % (1 << ARROW_BITS);
            lane.number(start, id);
            lane.number(",\"name\":\"submit\",\"cat\":\"queue\",\"pid\":", self.process.into());
            lane.number(",\"tid\":", track);
            lane.time(",\"ts\":", took.began);
            lane.text.push(b'}');
        }
        match lane.text.len() {
            ..FULL => {}
            _ if !crate::is_running() => lane.text.clear(),
            BRIMMING.. => lock(&self.file).append_blocks(&mut lane.text),
            _ => self.file.try_lock().map_or((), |mut file| file.append_blocks(&mut lane.text)),
        }
    }
}

struct Slice {
    deed: &'static str,
    name: &'static str,
    bytes: usize,
    took: Interval,
    /// It is where an arrow starts, on the thread's track.
    is_submit: bool,
}

impl Tool for Trace {
    fn interests(&self) -> Interests {
        Interests::CONSTRUCTS
    }

    fn end(&self, scene: &Scene<'_>, work: &Work<'_>, took: Interval) {
        let (deed, name, bytes) = match *work {
            Work::Construct(operation, _) => (names::operation(operation), "", 0),
            Work::Command(command, _, uses) => {
                (names::deed(command), names::subject(scene.device, command, uses), command.bytes())
            }
            _ => ("wait", "", 0),
        };
        self.add(scene, &Slice { deed, name, bytes, took, is_submit: false });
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
        let (took, is_submit) =
            (Interval { began: now(), nanos: 1 }, matches!(change, Change::Submit));
        self.add(scene, &Slice { deed, name: "", bytes, took, is_submit });
    }
}
