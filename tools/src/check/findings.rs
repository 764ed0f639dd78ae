//! The mistakes that have been found, and how they are put to the user.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Mutex;

use davit_backends::lock;
use davit_engine::tool::Site;

use super::record::Record;
use crate::names::counted;
use crate::say;

type Line = &'static Site;

/// Addresses are the device's. One that is not sure is only a note.
#[derive(Clone, Copy)]
pub enum Mistake {
    Stale { addr: usize, idle_map: Option<(Line, &'static str)>, is_sure: bool },
    MayBeStale { addr: usize },
    Unfilled { addr: usize, is_sure: bool },
    Outside { addr: usize, is_write: bool, by: &'static str },
    AfterEnd { end: Line, by: &'static str },
    Overwrites { addr: usize, is_sure: bool },
    BringsUnfilled { addr: usize },
    Lost { end: Option<Line>, is_sure: bool },
    FreedAndUsed { freed: Line, name: &'static str },
    FreedBeforeUnmap { freed: Line },
    FreedAndLeft,
    HostGone,
    Pile { count: usize, bytes: usize },
    References { count: u64 },
}

impl Mistake {
    pub fn is_sure(&self) -> bool {
        match *self {
            Self::Stale { is_sure, .. }
            | Self::Unfilled { is_sure, .. }
            | Self::Overwrites { is_sure, .. }
            | Self::Lost { is_sure, .. } => is_sure,
            Self::MayBeStale { .. }
            | Self::BringsUnfilled { .. }
            | Self::FreedBeforeUnmap { .. } => false,
            _ => true,
        }
    }

    /// What has happened, what the line that tripped did, and the remedy.
    fn explain(&self, record: &Record) -> [String; 3] {
        let (name, size) = (record.name(), counted(record.bytes.len() as u64, "byte"));
        let is_mapped = record.mapping.get().is_some();
        let it = match name {
            "" => format!("{} of {size}", if is_mapped { "a mapping" } else { "an allocation" }),
            _ => format!("'{name}'"),
        };
        let byte = |addr: usize| format!("byte {} of {it}", addr - record.bytes.start);
        // Only OpenMP names its items.
        let step = |directive: &str, call: &str| match name {
            "" => format!("`{directive}(...)`, or your API's way to {call}"),
            _ => format!("`{directive}({name})`"),
        };
        let map = |kind: &str, call: &str| match name {
            "" => format!("`map({kind}: ...)`, or your API's way to {call}"),
            _ => format!("`map({kind}: {name})`"),
        };
        let (send, fetch) =
            (step("target update to", "send it"), step("target update from", "fetch it"));
        let unmap = format!(
            "unmap it before it is freed, by `target exit data` with {}",
            map("delete", "unmap it")
        );
        let (what, deed, remedy) = match *self {
            Self::Stale { addr, idle_map, .. } => (
                format!(
                    "a kernel reads {}, which the host has changed since it was last sent",
                    byte(addr)
                ),
                "read",
                match idle_map {
                    Some((line, other)) if other != name && !name.is_empty() => format!(
                        "mapping '{other}' at {line} copied nothing, since {it} is still mapped there. \
                         Unmap that first, or use `map(always, to: {other})`"
                    ),
                    Some((line, _)) => format!(
                        "the map at {line} copied nothing, since it was mapped already. Use {}",
                        map("always, to", "send it")
                    ),
                    None => format!("before the kernel, add {send}"),
                },
            ),
            Self::MayBeStale { addr } => (
                format!(
                    "the host has changed {} since it was last sent, and a kernel may read it",
                    byte(addr)
                ),
                "launched",
                format!(
                    "before the kernel, add {send}; a `cpu` device can tell whether it is read"
                ),
            ),
            Self::Unfilled { addr, .. } => (
                format!("a kernel reads {}, which was never filled", byte(addr)),
                "read",
                match is_mapped {
                    true => format!(
                        "map it with {}, or before the kernel add {send}",
                        map("to", "map it with a copy")
                    ),
                    false => "copy to it or fill it before the kernel".into(),
                },
            ),
            Self::Outside { addr, is_write, by } => {
                let (verb, deed) = if is_write { ("writes", "written") } else { ("reads", "read") };
                let what = match addr.checked_sub(record.bytes.start) {
                    Some(offset) => format!(
                        "{by} {verb} past the end of {it}, at byte {offset} of {}",
                        record.bytes.len()
                    ),
                    None => format!(
                        "{by} {verb} {} before the start of {it}",
                        counted((record.bytes.start - addr) as u64, "byte")
                    ),
                };
                let widen = if is_mapped {
                    "widen the section in the `map` clause"
                } else {
                    "allocate more"
                };
                (what, deed, format!("correct the index, or {widen}"))
            }
            Self::AfterEnd { end, by } if is_mapped => (
                format!("{by} uses {it} after it was unmapped at {end}"),
                "used",
                format!("unmap it later, or map it again with {}", map("tofrom", "map it")),
            ),
            Self::AfterEnd { end, by } => (
                format!("{by} uses {it} after it was freed at {end}"),
                "used",
                "free it later".into(),
            ),
            Self::Overwrites { addr, .. } => (
                format!("a copy back overwrites {}, which the host has changed since", byte(addr)),
                "copied back",
                format!(
                    "send the change with {send}, or do not copy back: use {}",
                    map("to", "unmap it without a copy")
                ),
            ),
            Self::BringsUnfilled { addr } => (
                format!("a copy back brings {}, which was never filled", byte(addr)),
                "copied back",
                format!(
                    "if the host needs its old values, use {}",
                    map("tofrom", "send them first")
                ),
            ),
            Self::Lost { end, .. } => (
                format!(
                    "what a kernel wrote to {it} never reaches the host before {}",
                    end.map_or("the program ends".into(), |end| format!("it is unmapped at {end}"))
                ),
                "asked for",
                format!(
                    "`from` copies only with the last reference. Add {fetch}, or use {}",
                    map("always, from", "fetch it")
                ),
            ),
            Self::FreedAndUsed { freed, name: other } => (
                format!(
                    "the host memory of {it} was freed at {freed} while it was mapped, and {} finds the old mapping",
                    if other.is_empty() || other == name {
                        "a later construct".into()
                    } else {
                        format!("'{other}'")
                    }
                ),
                "found",
                unmap,
            ),
            Self::FreedBeforeUnmap { freed } => (
                format!("the host memory of {it} was freed at {freed}, before it was unmapped"),
                "unmapped",
                unmap,
            ),
            Self::FreedAndLeft => {
                (format!("the host memory of {it} is freed, and stays mapped"), "freed", unmap)
            }
            Self::HostGone => (
                format!("the host memory of {it} is gone, and it is still mapped"),
                "launched",
                unmap,
            ),
            Self::Pile { count, bytes } if is_mapped => (
                format!("{count} mappings like {it}, with {bytes} bytes, are never unmapped"),
                "",
                format!("end each by `target exit data` with {}", map("delete", "unmap it")),
            ),
            Self::Pile { count, bytes } => (
                format!("{count} allocations, with {bytes} bytes, are never freed"),
                "",
                "free each".into(),
            ),
            Self::References { count } => (
                format!("{it} has {count} references that are never released"),
                "mapped again",
                format!(
                    "map it once, or end each by `target exit data` with {}",
                    map("release", "unmap it")
                ),
            ),
        };
        [what, deed.into(), remedy]
    }
}

/// One mistake of one variable, between two lines.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    kind: usize,
    is_sure: bool,
    name: &'static str,
    lines: [(&'static str, u32); 2],
}

struct Finding {
    is_sure: bool,
    what: String,
    details: String,
    count: u64,
}

#[derive(Default)]
struct List {
    /// In the order of their discovery.
    all: Vec<Finding>,
    places: BTreeMap<Key, usize>,
    kinds: Vec<Discriminant<Mistake>>,
    printed: usize,
}

#[derive(Default)]
pub struct Findings(Mutex<List>);

impl List {
    fn count(&mut self, key: Key, describe: impl FnOnce() -> (String, String)) {
        let is_sure = key.is_sure;
        let place = *self.places.entry(key).or_insert_with(|| {
            let (what, details) = describe();
            self.all.push(Finding { is_sure, what, details, count: 0 });
            self.all.len() - 1
        });
        self.all[place].count += 1;
    }
}

impl Findings {
    /// `site` is the line that tripped.
    pub fn add(&self, mistake: Mistake, record: &Record, site: Line) {
        let (list, kind) = (&mut *lock(&self.0), discriminant(&mistake));
        if !list.kinds.contains(&kind) {
            list.kinds.push(kind);
        }
        let kind = list.kinds.iter().take_while(|&&other| other != kind).count();
        let lines = [record.site, site].map(|it| (&*it.file, it.line));
        list.count(Key { kind, is_sure: mistake.is_sure(), name: record.name(), lines }, || {
            let [what, deed, remedy] = mistake.explain(record);
            let origin = match record.mapping.get() {
                _ if record.is_global() => "mapped by `declare target`".into(),
                Some(_) => format!("mapped at {}", record.site),
                None => format!("allocated at {}", record.site),
            };
            let is_known = !deed.is_empty() && !site.file.is_empty();
            let trip = if is_known { format!(", {deed} at {site}") } else { String::new() };
            (what, format!("{origin}{trip}, on device {}\n  fix: {remedy}", record.device))
        });
    }

    /// A kernel is given a host pointer, which it may or may not follow.
    pub fn add_unmapped(&self, name: &'static str, site: Line) {
        let key =
            Key { kind: usize::MAX, is_sure: false, name, lines: [(&site.file, site.line); 2] };
        lock(&self.0).count(key, || {
            let (it, item) = if name.is_empty() {
                ("a pointer".into(), "p")
            } else {
                (format!("'{name}'"), name)
            };
            let remedy =
                format!("if it follows it, add `map({item}[0:n])`; an `isolated` device can tell");
            (
                format!("a kernel is given {it}, which points to no mapped data"),
                format!("launched at {site}\n  fix: {remedy}"),
            )
        });
    }

    /// Those that are sure.
    pub fn count(&self) -> usize {
        lock(&self.0).all.iter().filter(|finding| finding.is_sure).count()
    }

    /// Prints those that have not been printed.
    pub fn print(&self) {
        let list = &mut *lock(&self.0);
        for Finding { is_sure, what, details, count } in &list.all[list.printed..] {
            let level = if *is_sure { "finding" } else { "note" };
            say(format_args!("{level}: {what} ({})\n  {details}", counted(*count, "time")));
        }
        list.printed = list.all.len();
    }

    pub fn conclude(&self) {
        self.print();
        if let count @ 1.. = self.count() {
            let lacks_lines = lock(&self.0).places.keys().any(|key| key.lines[0].1 == 0);
            let hint = if lacks_lines { "; compile with -g1 for names and lines" } else { "" };
            say(format_args!("check: {}{hint}", counted(count as u64, "finding")));
        }
    }
}
