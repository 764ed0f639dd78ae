//! Mistakes in the host's ranges that constructs and copies name.

use std::ops::Range;

use davit_engine::interface::{Item, Operation};
use davit_engine::tool::EventContext;

use super::findings::Key;
use super::mistakes::Mistake;
use super::{Check, heap};
use crate::names::{self, counted};
use crate::report::{Finding, Kind, Level, Place};
use crate::sites;

/// A copy that is no longer is seldom of an array, and is not worth a search among the globals.
const SCALAR: usize = 16;

impl Check {
    /// Looks at the items of a construct that is about to begin.
    pub(super) fn check_items(
        &self,
        context: &EventContext<'_>,
        operation: &Operation,
        items: &[Item],
    ) {
        let (device, site) = (context.device, context.origin.site);
        for item in items
            .iter()
            .filter(|it| !it.range.is_empty() && !it.is_private() && !device.maps_in_place())
        {
            let (range, name) = (item.range, names::variable(item.label, item.range));
            if let Some(record) =
                self.records.shared.get(range.begin().0).filter(|it| it.is_private())
            {
                self.add(Mistake::MappedAsHost { name }, &record, site);
            }
            if matches!(operation, Operation::Exit)
                && let Some(mapping) =
                    device.mapping_in(range).filter(|it| !it.range.contains(range))
                && !item.flags.contains(davit_engine::MapFlags::IMPLICIT)
                && let Some(record) = self.record_of(&mapping)
            {
                self.add(Mistake::WiderExit { name, len: range.len() }, &record, site);
            }
        }
    }

    /// Reports a copy that is longer than the allocation at its host's end. The program ends here if
    /// that would damage other data.
    pub(super) fn check_host_end(
        &self,
        context: &EventContext<'_>,
        range: Range<usize>,
        is_written: bool,
        name: &str,
    ) {
        let global = || sites::variable_at(range.start).map(|(it, _)| (it.clone(), it.len()));
        let found = heap::find(range.start).or_else(|| (range.len() > SCALAR).then(global)?);
        let Some((block, usable)) = found.filter(|(block, _)| range.end > block.end) else {
            return;
        };
        let site = context.origin.site;
        let key = Key {
            kind: Kind::HostOverrun,
            level: Level::Finding,
            variable: name,
            sites: [site; 2],
        };
        self.findings.add(key, |finding| {
            let it =
                if name.is_empty() { "a copy".into() } else { format!("the copy of '{name}'") };
            let message = format!(
                "{it} {} {} past the end of its allocation on the host, which has {}",
                if is_written { "writes" } else { "reads" },
                counted((range.end - block.end) as u64, "byte"),
                counted(block.len() as u64, "byte"),
            );
            let fix = match name {
                "" => "copy less, or allocate more",
                _ => {
                    "shorten the section, or allocate more. A section's length \
                     counts elements, and not bytes"
                }
            };
            Finding {
                message,
                places: vec![Place::new("copied", site)],
                device: Some(context.device.number()),
                fix: fix.into(),
                ..finding
            }
        });
        if is_written && range.end > block.start + usable {
            crate::die("a copy would overwrite other data of the host's, so the program ends here");
        }
    }
}
