//! How the mistakes of a kernel's threads are put to the user.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_backends::cpu::monitor::TeamKind;
use davit_backends::lock;
use davit_common::instrumentation::flag;
use davit_common::short_name;

use super::super::Check;
use super::super::findings::Key;
use super::super::mistakes::Mistake;
use super::super::record::Record;
use super::regions::Memory;
use super::sites::known;
use super::team::{Run, Team};
use crate::names::counted;
use crate::report::{Finding, Kind, Level, Place};

/// Who has made the earlier access of a race.
#[derive(Clone, Copy)]
pub enum Other {
    Thread(u32),
    /// Several of the same team's.
    Threads,
    Team,
}

/// The earlier access of a race, and what comes of it.
pub struct Race {
    pub other: Other,
    pub site: u16,
    pub is_write: bool,
    /// No thread can tell the order, since the word gets only one value.
    pub is_harmless: bool,
    pub level: Level,
}

/// The sites of the races that are findings.
static RACES: Mutex<BTreeSet<[u16; 2]>> = Mutex::new(BTreeSet::new());

static IS_HOST_ACCESSIBLE: AtomicBool = AtomicBool::new(false);

/// The program has asked whether a device can reach the host's memory, so it may rely on the answer.
pub fn note_host_accessible() {
    IS_HOST_ACCESSIBLE.store(true, Relaxed);
}

fn ordered<T: Ord + Copy>([one, other]: [T; 2]) -> [T; 2] {
    [one.min(other), one.max(other)]
}

pub fn is_known_race(sites: [u16; 2]) -> bool {
    lock(&RACES).contains(&ordered(sites))
}

/// What an access does, and has done.
fn verbs(is_write: bool) -> [&'static str; 2] {
    if is_write { ["writes", "written"] } else { ["reads", "read"] }
}

fn quoted_or(name: &str, otherwise: &str) -> String {
    if name.is_empty() { otherwise.into() } else { format!("'{name}'") }
}

/// Such as `3`, or `(3, 1, 0)`.
fn coordinates([x, y, z]: [u32; 3], is_row: bool) -> String {
    if is_row { x.to_string() } else { format!("({x}, {y}, {z})") }
}

/// A message, the places before its own, what its own does, and a remedy.
struct Text(String, Vec<Place>, &'static str, &'static str);

impl Team {
    /// Whether this launch has yet to count the mistake.
    fn is_new(&mut self, kind: Kind, level: Level, sites: [u16; 2]) -> bool {
        let lines = || ordered(sites.map(|it| (&*known(it).line.file, known(it).line.line)));
        self.reported.insert((kind, level, sites))
            && lock(&self.launch.reported).insert((kind, level, lines()))
    }

    /// The last site is the one at which it shows.
    fn report(
        &mut self,
        (kind, level): (Kind, Level),
        sites: [u16; 2],
        variable: impl FnOnce() -> &'static str,
        text: impl FnOnce(&Self, &str) -> Text,
    ) {
        if !self.is_new(kind, level, sites) {
            return;
        }
        let (variable, mut lines) = (variable(), sites.map(|it| known(it).line));
        let own = lines[1];
        lines.sort_by_key(|it| (&it.file, it.line));
        Check::get().findings.add(Key { kind, level, variable, sites: lines }, |finding| {
            let Text(message, mut places, action, fix) = text(self, variable);
            places.push(Place::new(action, own));
            let message = format!("in {}, {message}", short_name(self.launch.name));
            Finding {
                message,
                places,
                device: Some(self.launch.device.number()),
                fix: fix.into(),
                ..finding
            }
        });
    }

    pub fn report_in(&mut self, record: &Record, mistake: Mistake, one: &Run) {
        let (kind, level) = mistake.class();
        if self.is_new(kind, level, [one.site; 2]) {
            Check::get().add(mistake, record, known(one.site).line);
        }
    }

    pub fn is_block(&self) -> bool {
        matches!(self.kind, TeamKind::Block { .. })
    }

    fn thread(&self, number: u32) -> String {
        let [width, height, depth] =
            if let TeamKind::Block { size, .. } = self.kind { size } else { [u32::MAX, 1, 1] };
        format!(
            "thread {}",
            coordinates(
                [number % width, number / width % height, number / width / height],
                height * depth == 1
            )
        )
    }

    /// Such as `thread 3 of block 1`.
    fn who(&self, number: u32) -> String {
        let team = match self.kind {
            TeamKind::Initial => String::new(),
            TeamKind::League(team) => format!(" of team {team}"),
            TeamKind::Block { index, .. } => {
                format!(" of block {}", coordinates(index, index[1..] == [0, 0]))
            }
        };
        self.thread(number) + &team
    }

    /// Such as `byte 8 of 'a'`.
    fn word(memory: &Memory, name: &str, addr: usize) -> String {
        match memory {
            Memory::Record(it) => format!("byte {} of {}", addr - it.bytes.start, it.title()),
            Memory::Variable(it) if it.range.len() <= 8 => quoted_or(name, "a variable"),
            Memory::Variable(it) => {
                format!("byte {} of {}", addr - it.range.start, quoted_or(name, "an array"))
            }
            Memory::Shared if name.is_empty() => "a word of shared memory".into(),
            Memory::Shared => format!("a word of the shared '{name}'"),
        }
    }

    pub fn report_race(&mut self, memory: &Memory, one: &Run, race: Race) {
        let (sites, [deed, action]) = ([race.site, one.site], verbs(one.is_write()));
        let variable = || {
            lock(&RACES).extend((race.level == Level::Finding).then(|| ordered(sites)));
            memory.name(sites)
        };
        self.report((Kind::Race, race.level), sites, variable, |team, name| {
            let (other, is_in_warp) = match race.other {
                Other::Thread(it) => (team.thread(it), it / 32 == one.thread / 32),
                Other::Threads => ("another thread".into(), false),
                Other::Team => {
                    (if team.is_block() { "another block" } else { "another team" }.into(), false)
                }
            };
            let (earlier, same) = (
                verbs(race.is_write)[1],
                if race.is_harmless { ". Its value is the same either way" } else { "" },
            );
            let message = format!(
                "{} {deed} {}, which {other} has {earlier}, and nothing \
                 orders the two{same}",
                team.who(one.thread),
                Self::word(memory, name, one.addr)
            );
            let fix = match (race.other, team.is_block()) {
                _ if one.flags & flag::VOLATILE != 0 && is_in_warp => {
                    "put `__syncwarp()` between the two. A warp has not run in \
                     lockstep since sm_70, and `volatile` does not make it"
                }
                (Other::Team, true) => {
                    "blocks cannot wait for each other: use atomics, give each \
                     its own part, or split the kernel"
                }
                (_, true) => {
                    "put `__syncthreads()` between the two, or `__syncwarp()` \
                     within a warp, or use atomics"
                }
                (Other::Team, _) => {
                    "use `reduction`, `private` or `atomic`. `critical`, locks \
                     and barriers do not reach across teams"
                }
                _ => {
                    "use `reduction`, `private`, `atomic` or `critical`, or \
                     put a barrier between the two"
                }
            };
            let origin = if let Memory::Record(it) = memory { Some(it.origin()) } else { None };
            Text(
                message,
                origin.into_iter().chain([Place::new(earlier, known(race.site).line)]).collect(),
                action,
                fix,
            )
        });
    }

    pub fn report_unset(&mut self, memory: &Memory, one: &Run) {
        let is_sure = one.flags & flag::SHUFFLED == 0;
        if let Memory::Record(record) = memory {
            return self.report_in(record, Mistake::Unfilled { addr: one.addr, is_sure }, one);
        }
        self.report(
            (Kind::Unfilled, Level::of(is_sure)),
            [one.site; 2],
            || memory.name([one.site; 2]),
            |team, name| {
                let message = format!(
                    "{} reads {}, which no thread has set",
                    team.who(one.thread),
                    Self::word(memory, name, one.addr)
                );
                let fix = if team.is_block() {
                    "shared memory starts with no value: set it, and then `__syncthreads()`"
                } else {
                    "give it a value first, or make it `firstprivate`"
                };
                Text(message, Vec::new(), "read", fix)
            },
        );
    }

    /// An access misses the variable that `named` has the name of.
    pub fn report_overrun(&mut self, one: &Run, named: u16, offset: i64, size: usize) {
        let [deed, action] = verbs(one.is_write());
        self.report(
            (Kind::Overrun, Level::Finding),
            [one.site; 2],
            || known(named).name,
            |team, name| {
                let (who, it) = (team.who(one.thread), quoted_or(name, "an array"));
                let message = match offset {
                    ..0 => format!(
                        "{who} {deed} {} before the start of {it}",
                        counted(offset.unsigned_abs(), "byte")
                    ),
                    _ => format!(
                        "{who} {deed} past the end of {it}, at byte {} of {size}",
                        offset.max(size as i64)
                    ),
                };
                Text(message, Vec::new(), action, "correct the index, or make the array larger")
            },
        );
    }

    /// An access is outside the block's shared memory.
    pub fn report_shared_overrun(&mut self, one: &Run) {
        let [deed, action] = verbs(one.is_write());
        self.report(
            (Kind::Overrun, Level::Finding),
            [one.site; 2],
            || known(one.site).name,
            |team, _| {
                let dynamic = if let TeamKind::Block { dynamic_bytes, .. } = team.kind {
                    dynamic_bytes
                } else {
                    0
                };
                let (who, bytes) = (team.who(one.thread), counted(dynamic as u64, "byte"));
                let message = format!(
                    "{who} {deed} outside its shared memory, of which the \
                     launch has asked for {bytes}"
                );
                Text(
                    message,
                    Vec::new(),
                    action,
                    "correct the index, or the launch's third parameter, which \
                     counts bytes",
                )
            },
        );
    }

    pub fn report_host_address(&mut self, one: &Run) {
        let [deed, action] = verbs(one.is_write());
        self.report(
            (Kind::HostAddress, Level::of(!IS_HOST_ACCESSIBLE.load(Relaxed))),
            [one.site; 2],
            || "",
            |team, _| {
                let fix = match team.is_block() {
                    true => {
                        "copy the data to memory from `cudaMalloc`, or allocate it \
                         by `cudaMallocManaged`"
                    }
                    false => {
                        "map what the pointer points to. For a struct's member, \
                         that takes an item of its own, such as `s.p[0:n]`"
                    }
                };
                Text(
                    format!(
                        "{} {deed} the host's own memory, which a GPU cannot reach",
                        team.who(one.thread)
                    ),
                    Vec::new(),
                    action,
                    fix,
                )
            },
        );
    }

    #[cold]
    pub fn report_misalignment(&mut self, one: &Run) {
        let ([deed, action], Run { addr, alignment, .. }) = (verbs(one.is_write()), *one);
        self.report(
            (Kind::Misaligned, Level::Finding),
            [one.site; 2],
            || known(one.site).name,
            |team, _| {
                let message = format!(
                    "{} {deed} a value that has to be aligned to {alignment} \
                     bytes, at an address that is {} off",
                    team.who(one.thread),
                    counted((addr % alignment) as u64, "byte")
                );
                Text(
                    message,
                    Vec::new(),
                    action,
                    "align the address, or access the elements one by one",
                )
            },
        );
    }

    /// A mask leaves out the caller, or else the lane that it reads.
    #[cold]
    pub fn report_mask(&mut self, one: &Run, mask: u32, source: Option<u64>) {
        self.report(
            (Kind::WarpMask, Level::of(source.is_none())),
            [one.site; 2],
            || "",
            |team, _| {
                let what = source
                    .map_or("its own lane".into(), |it| format!("lane {it}, whose value it reads"));
                let message = format!(
                    "{} calls a warp function with the mask {mask:#x}, which \
                     leaves out {what}",
                    team.who(one.thread)
                );
                Text(
                    message,
                    Vec::new(),
                    "called",
                    "name every lane that takes part, for example by \
                     `__ballot_sync` before the branch",
                )
            },
        );
    }

    pub fn report_barrier(&mut self, site: u16, thread: u32) {
        self.report(
            (Kind::Barrier, Level::Note),
            [site; 2],
            || "",
            |team, _| {
                let message = format!(
                    "{} writes and then ends, without reaching the \
                     `__syncthreads()` at which others wait",
                    team.who(thread)
                );
                Text(
                    message,
                    Vec::new(),
                    "waited",
                    "if the others need what it writes, move the barrier out \
                     of the branch",
                )
            },
        );
    }

    pub fn report_discard(&mut self, one: &Run) {
        self.report(
            (Kind::Firstprivate, Level::Note),
            [one.site; 2],
            || known(one.site).name,
            |_, name| {
                let message = format!(
                    "'{name}' is `firstprivate`, as a scalar is by default, so \
                     what the region assigns to it is dropped"
                );
                Text(
                    message,
                    Vec::new(),
                    "assigned",
                    "if the host needs it, add `map(tofrom: ...)` or `reduction`",
                )
            },
        );
    }
}
