//! What is left at exit, and which line has left it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use davit_backends::lock;
use davit_engine::tool::Site;

use super::Check;
use super::findings::Key;
use super::record::Record;
use crate::names::counted;
use crate::report::{Finding, Kind, Level, Place};

/// The names that one note has.
const NAMED: usize = 4;

/// The lines that hold references to a mapping, each with their number. The latest is last.
#[derive(Default)]
pub struct References {
    all: Vec<(&'static Site, u64)>,
    /// The last construct that has changed them. Its items take one reference between them.
    construct: u64,
}

impl References {
    fn find(&self, site: &Site) -> Option<usize> {
        self.all.iter().position(|(other, _)| other.line == site.line && other.file == site.file)
    }

    pub fn take(&mut self, site: &'static Site, construct: u64) {
        if std::mem::replace(&mut self.construct, construct) != construct {
            let count = self.find(site).map_or(0, |place| self.all.remove(place).1);
            self.all.push((site, count + 1));
        }
    }

    /// The end of `target data` has the line of its start. Any other release is taken to be the latest one's.
    pub fn release(&mut self, site: &Site, construct: u64) {
        let place = self.find(site).or(self.all.len().checked_sub(1));
        if let Some(place) =
            place.filter(|_| std::mem::replace(&mut self.construct, construct) != construct)
        {
            self.all[place].1 -= 1;
            self.all.retain(|&(_, count)| count > 0);
        }
    }
}

/// What one line has left.
#[derive(Default)]
struct Leak<'a> {
    records: Vec<&'a Record>,
    references: u64,
}

impl Check {
    /// Adds a note for each line that has left some of these.
    pub(super) fn note_leaks(&self, records: &[Arc<Record>]) {
        let mut lines = BTreeMap::new();
        for record in records.iter().filter(|it| !it.is_global() && it.ended.get().is_none()) {
            let mut holders = lock(&record.state).references.all.clone();
            holders.extend(holders.is_empty().then_some((record.site, 1)));
            for (site, count) in holders.into_iter().filter(|(site, _)| !site.file.is_empty()) {
                let (_, leak) =
                    lines.entry((&site.file, site.line)).or_insert((site, Leak::default()));
                leak.records.push(record);
                leak.references += count;
            }
        }
        for (site, leak) in lines.into_values() {
            let names: BTreeSet<_> =
                leak.records.iter().map(|it| it.name()).filter(|it| !it.is_empty()).collect();
            let variable = names.first().copied().unwrap_or_default();
            let key = Key { kind: Kind::Leak, level: Level::Note, variable, sites: [site; 2] };
            self.findings.add(key, |finding| leak.describe(&names, site, finding));
        }
    }
}

impl Leak<'_> {
    fn describe(&self, names: &BTreeSet<&str>, site: &Site, finding: Finding) -> Finding {
        let (count, first) = (self.records.len() as u64, self.records[0]);
        let bytes =
            counted(self.records.iter().map(|it| it.bytes.len() as u64).sum::<u64>(), "byte");
        let is = if count == 1 { "is" } else { "are" };
        let (message, action, fix) = if first.mapping.get().is_some() {
            let mut list: Vec<_> = names.iter().take(NAMED).map(|it| format!("'{it}'")).collect();
            list.extend((names.len() > NAMED).then(|| "others".into()));
            let of =
                if list.is_empty() { String::new() } else { format!(" of {}", list.join(", ")) };
            let held = match self.references > count {
                true => format!(", with {} references that are never released", self.references),
                false => String::new(),
            };
            let message =
                format!("{}{of} ({bytes}) {is} left at exit{held}", counted(count, "mapping"));
            (
                message,
                "mapped",
                "end each by `target exit data` with `map(release: ...)`, or your API's way to unmap it",
            )
        } else {
            (
                format!("{} ({bytes}) {is} never freed", counted(count, "allocation")),
                "allocated",
                "free each",
            )
        };
        Finding {
            message,
            places: vec![Place::new(action, site)],
            device: Some(first.device),
            fix: fix.into(),
            ..finding
        }
    }
}
