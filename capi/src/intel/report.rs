//! `OFFLOAD_REPORT`, `H_TRACE` and `H_TIME`, all on stdout.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{LazyLock, Mutex};

use davit_common::variables;
use davit_engine::{Error, Result};
use rustix::time::{ClockId, clock_gettime};

use super::decode::Variable;
use crate::process::{lock, print};

/// The host's phases that Davit has, by Intel's numbers. The others take no time.
#[derive(Clone, Copy, Debug)]
pub enum Phase {
    Initialize = 1,
    WaitForSignals = 3,
    SetUpBuffers = 4,
    AllocateBuffers = 5,
    AllocateData = 7,
    SendPointers = 8,
    Gather = 9,
    Compute = 13,
    ReadBuffers = 14,
    Scatter = 15,
    Destroy = 19,
}

const HOST_PHASES: &str = "total_offload initialize target_acquire wait_deps setup_buffers \
    alloc_buffers setup_misc_data alloc_data_buffer send_pointers gather_inputs map_in_data_buffer \
    unmap_in_data_buffer start_compute wait_compute start_buffers_reads scatter_outputs \
    map_out_data_buffer unmap_out_data_buffer wait_buffers_reads destroy_buffers";
const TARGET_PHASES: &str = "total_time descriptor_setup func_lookup func_time scatter_inputs \
    add_buffer_refs compute gather_outputs release_buffer_refs";

/// Nanoseconds: the host's 20 phases, and then the device's 9.
type Times = [u64; 29];

#[derive(Clone, Copy, Default)]
struct Levels {
    report: u8,
    trace: u8,
    time: u8,
}

static LEVELS: LazyLock<Result<Levels>> = LazyLock::new(|| {
    let mut levels = Levels::default();
    let Levels { report, trace, time } = &mut levels;
    for (variable, level) in [
        (variables::OFFLOAD_REPORT, report),
        (variables::H_TRACE, trace),
        (variables::H_TIME, time),
    ] {
        let parse = |text: &str| text.parse().map_err(|_| "it must be a level from 0 up".into());
        variable.read(level, parse).map_err(|error| Error::invalid(error.to_string()))?;
    }
    if levels.time > 0 {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(print_totals) };
    }
    Ok(levels)
});
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
/// The count of offloads from each line, and their times.
static TOTALS: Mutex<BTreeMap<(String, u64), (u64, Times)>> = Mutex::new(BTreeMap::new());

/// A time that means the same in a device's process.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

extern "C" fn print_totals() {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let speed = cpus.lines().find_map(|line| line.strip_prefix("cpu MHz")?.split_once(": "));
    print(format_args!(
        "[Offload] [Timers] CPU frequency: {} MHz",
        speed.map_or("unknown", |it| it.1)
    ));
    for ((file, line), (count, times)) in lock(&TOTALS).iter() {
        print(format_args!("[Offload] [Timers] {file}:{line}: {count} offloads"));
        let sides = [("host", HOST_PHASES), ("target", TARGET_PHASES)];
        let phases =
            sides.iter().flat_map(|(side, names)| names.split(' ').map(move |name| (side, name)));
        for ((side, name), &time) in phases.zip(times) {
            print(format_args!("[Offload] [Timers]   {side}: {name:<24}{:.6}", seconds(time)));
        }
    }
}

/// What is known of one offload.
#[derive(Default)]
pub struct Report {
    levels: Levels,
    file: String,
    line: u64,
    device: usize,
    tag: usize,
    /// When the phase that is going on began; 0 if nobody wants to know.
    since: u64,
    times: Times,
    pub bytes: [usize; 2],
}

impl Report {
    pub fn new(file: &str, line: u64) -> Result<Self> {
        let mut levels = LEVELS.clone()?;
        levels.report *= u8::from(!IS_PAUSED.load(Relaxed));
        let since = if levels.report | levels.trace | levels.time == 0 { 0 } else { now() };
        let file = if since == 0 { String::new() } else { file.into() };
        Ok(Self { levels, file, line, since, ..Self::default() })
    }

    fn say(&self, level: u8, is_host: bool, topic: &str, text: impl std::fmt::Display) {
        if self.levels.report >= level {
            let side = if is_host { "[HOST] ".into() } else { format!("[MIC {}]", self.device) };
            print(format_args!("{:<43} {text}", format!("[Offload] {side} {topic}")));
        }
    }

    fn say_tagged(&self, level: u8, is_host: bool, topic: &str, text: impl std::fmt::Display) {
        if self.levels.report >= level {
            self.say(level, is_host, &format!("[Tag {}] {topic}", self.tag), text);
        }
    }

    pub fn begin(&mut self, device: usize) {
        static TAGS: AtomicUsize = AtomicUsize::new(0);
        if self.since != 0 {
            (self.device, self.tag) = (device, TAGS.fetch_add(1, Relaxed));
            self.say(1, false, "[File]", &self.file);
            self.say(1, false, "[Line]", self.line);
            self.say(1, false, "[Tag]", format_args!("Tag {}", self.tag));
            self.end(Phase::Initialize);
        }
    }

    /// Leaves out the time that it has spent in a queue.
    pub fn resume(&mut self) {
        self.since = if self.since == 0 { 0 } else { now() };
    }

    pub fn end(&mut self, phase: Phase) {
        if self.since != 0 {
            let time = now() - self.since;
            self.times[phase as usize] += time;
            self.times[0] += time;
            self.say_tagged(3, true, "[State]", format_args!("{phase:?}"));
            if self.levels.trace >= 2 {
                print(format_args!("HOST:  offload {}: {phase:?} took {time} ns", self.tag));
            }
            self.resume();
        }
    }

    /// The device's times are when its two calls began and ended. They may be anything.
    pub fn end_compute(&mut self, [entering, entered, leaving, left]: [u64; 4]) {
        self.end(Phase::Compute);
        let most = self.times[Phase::Compute as usize];
        let span = |from: u64, to: u64| to.saturating_sub(from).min(most);
        let spans = [
            (0, entering, left),
            (3, entering, left),
            (4, entering, entered),
            (6, entered, leaving),
            (7, leaving, left),
        ];
        spans.into_iter().for_each(|(phase, from, to)| self.times[20 + phase] = span(from, to));
    }

    pub fn variable(&self, it: &Variable, name: impl FnOnce() -> String) {
        if self.levels.report >= 3 {
            let direction = ["NOCOPY", "IN", "OUT", "INOUT"]
                [usize::from(it.sends) + 2 * usize::from(it.receives)];
            self.say_tagged(
                3,
                true,
                "[Var]",
                format_args!("{}  {direction}  {} bytes", name(), it.bytes()),
            );
        }
    }

    pub fn count(&mut self, [sent, received]: [usize; 2]) {
        self.bytes = [self.bytes[0].saturating_add(sent), self.bytes[1].saturating_add(received)];
    }

    pub fn finish(self) {
        let [sent, received] = self.bytes;
        self.say_tagged(
            1,
            true,
            "[CPU Time]",
            format_args!("{:.6}(seconds)", seconds(self.times[0])),
        );
        self.say_tagged(2, false, "[CPU->MIC Data]", format_args!("{sent} (bytes)"));
        self.say_tagged(
            1,
            false,
            "[MIC Time]",
            format_args!("{:.6}(seconds)", seconds(self.times[20])),
        );
        self.say_tagged(2, false, "[MIC->CPU Data]", format_args!("{received} (bytes)"));
        let Self { levels, file, line, device, tag, .. } = self;
        if levels.trace > 0 {
            print(format_args!(
                "HOST:  offload {tag} at {file}:{line} on device {device} sent {sent} and received {received} bytes"
            ));
        }
        if levels.time > 0 {
            let mut totals = lock(&TOTALS);
            let (count, times) = totals.entry((file, line)).or_default();
            *count += 1;
            times.iter_mut().zip(self.times).for_each(|(total, time)| *total += time);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_report(resumes: i32) {
    if let 0 | 1 = resumes {
        IS_PAUSED.store(resumes == 0, Relaxed);
    }
}
