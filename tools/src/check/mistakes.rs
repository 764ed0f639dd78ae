//! The mistakes that concern one record, and how they are put to the user.

use davit_engine::tool::Site;

use super::Check;
use super::findings::Key;
use super::record::Record;
use crate::names::counted;
use crate::report::{Finding, Kind, Level, Place};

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
    StaleHost { addr: usize, end: Option<Line> },
    UsedByHost { addr: usize, is_write: bool },
    MappedAsHost { name: &'static str },
    WiderExit { name: &'static str, len: usize },
}

impl Record {
    /// Such as `'a[0:n]'`, or `an allocation of 80 bytes`.
    pub fn title(&self) -> String {
        let noun = if self.mapping.get().is_some() { "a mapping" } else { "an allocation" };
        match self.name() {
            "" => format!("{noun} of {}", counted(self.bytes.len() as u64, "byte")),
            name => format!("'{name}'"),
        }
    }

    /// Where it comes from.
    pub fn origin(&self) -> Place {
        match self.mapping.get() {
            _ if self.is_global() => Place::new("a global of the device's", Site::unknown()),
            Some(_) => Place::new("mapped", self.site),
            None => Place::new("allocated", self.site),
        }
    }
}

impl Mistake {
    pub fn class(&self) -> (Kind, Level) {
        let (kind, is_sure) = match *self {
            Self::Stale { is_sure, .. } => (Kind::StaleDevice, is_sure),
            Self::MayBeStale { .. } => (Kind::StaleDevice, false),
            Self::Unfilled { is_sure, .. } => (Kind::Unfilled, is_sure),
            Self::BringsUnfilled { .. } => (Kind::Unfilled, false),
            Self::Outside { .. } => (Kind::Overrun, true),
            Self::AfterEnd { .. } => (Kind::UseAfterFree, true),
            Self::Overwrites { is_sure, .. } => (Kind::Overwrite, is_sure),
            Self::Lost { is_sure, .. } => (Kind::LostResult, is_sure),
            Self::FreedAndUsed { .. } | Self::HostGone => (Kind::HostFreed, true),
            Self::FreedBeforeUnmap { .. } | Self::FreedAndLeft => (Kind::HostFreed, false),
            Self::StaleHost { .. } => (Kind::StaleHost, true),
            Self::UsedByHost { .. } | Self::MappedAsHost { .. } => (Kind::DeviceAddress, true),
            Self::WiderExit { .. } => (Kind::PartialExit, true),
        };
        (kind, Level::of(is_sure))
    }

    /// What has happened, what the line that tripped did, and the remedy.
    fn explain(&self, record: &Record) -> [String; 3] {
        let (name, it, is_mapped) = (record.name(), record.title(), record.mapping.get().is_some());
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
                    "the host memory of {it} was freed at {freed} while it was \
                     mapped, and {} finds the old mapping",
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
            Self::StaleHost { addr, end: None } => (
                format!("the host reads {}, whose newer value is on the device", byte(addr)),
                "read",
                format!("before the read, add {fetch}"),
            ),
            Self::StaleHost { addr, end: Some(end) } => (
                format!(
                    "the host reads {}, whose newer value was dropped when it \
                     was unmapped at {end}",
                    byte(addr)
                ),
                "read",
                format!("copy it back, with {} or `tofrom`", map("from", "unmap it with a copy")),
            ),
            Self::UsedByHost { addr, is_write } => (
                format!(
                    "the host {} {} by its address on the device",
                    if is_write { "writes" } else { "reads" },
                    byte(addr)
                ),
                if is_write { "written" } else { "read" },
                "copy the data, for example by `omp_target_memcpy` or \
                 `cudaMemcpy`, or use managed memory"
                    .into(),
            ),
            Self::MappedAsHost { name: other } => (
                format!(
                    "{} is mapped as the host's data, but is the device's \
                     address of {it}",
                    if other.is_empty() { "an item".into() } else { format!("'{other}'") }
                ),
                "mapped again",
                "pass it by `is_device_ptr` or `has_device_addr`, with no `map`".into(),
            ),
            Self::WiderExit { name: other, len } => (
                format!(
                    "`exit data` names {}{}, of which only {} are mapped, as \
                     {it}",
                    counted(len as u64, "byte"),
                    if other.is_empty() { String::new() } else { format!(" of '{other}'") },
                    record.bytes.len()
                ),
                "unmapped",
                "name the same section or members as when it was mapped".into(),
            ),
        };
        [what, deed.into(), remedy]
    }
}

impl Check {
    /// `site` is the line that tripped.
    pub(super) fn add(&self, mistake: Mistake, record: &Record, site: Line) {
        let (kind, level) = mistake.class();
        self.findings.add(
            Key { kind, level, variable: record.name(), sites: [record.site, site] },
            |finding| {
                let [message, deed, fix] = mistake.explain(record);
                let trip = (!site.file.is_empty()).then(|| Place::new(&deed, site));
                let places = [record.origin()].into_iter().chain(trip).collect();
                Finding { message, places, device: Some(record.device), fix, ..finding }
            },
        );
    }

    /// A kernel is given a host pointer, which it may or may not follow.
    pub(super) fn add_unmapped(&self, name: &'static str, site: Line) {
        let key =
            Key { kind: Kind::HostAddress, level: Level::Note, variable: name, sites: [site; 2] };
        self.findings.add(key, |finding| {
            let (it, item) = if name.is_empty() {
                ("a pointer".into(), "p")
            } else {
                (format!("'{name}'"), name)
            };
            let message = format!("a kernel is given {it}, which points to no mapped data");
            let fix = format!(
                "if it follows it, add `map({item}[0:n])`; a build with `--check` can tell"
            );
            Finding { message, places: vec![Place::new("launched", site)], fix, ..finding }
        });
    }
}
