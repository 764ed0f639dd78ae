//! A profile's figures, as they are printed, saved and added up.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use davit_engine::backend::Route;
use serde::{Deserialize, Serialize};

use super::Waste;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Total {
    pub count: u64,
    pub bytes: u64,
    pub nanos: u64,
}

impl AddAssign for Total {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        // A saved profile may say anything.
        self.count = self.count.saturating_add(more.count);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.nanos = self.nanos.saturating_add(more.nanos);
    }
}

/// What one kernel or variable has cost at one line.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Row {
    pub launches: Total,
    /// By [`Route`]. Fills count as copies on the device.
    pub copies: [Total; 3],
    /// By [`Waste`].
    pub waste: [Total; Waste::ALL.len()],
}

impl Row {
    pub fn add(&mut self, other: &Self) {
        self.launches += other.launches;
        self.copies.iter_mut().zip(other.copies).for_each(|(own, more)| *own += more);
        self.waste.iter_mut().zip(other.waste).for_each(|(own, more)| *own += more);
    }
}

/// One process's profile, or the sum of several. Users keep these: `docs/clusters.md` has the format.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub version: u32,
    /// By line, and then by kernel or variable.
    lines: BTreeMap<String, BTreeMap<String, Row>>,
}

impl Default for Summary {
    fn default() -> Self {
        Self { version: Self::VERSION, lines: BTreeMap::new() }
    }
}

impl Summary {
    pub const VERSION: u32 = 1;
    /// The name of the event that carries one in a trace.
    pub const EVENT: &str = "davit_profile";

    pub(super) fn add(&mut self, line: &str, name: &str, row: &Row) {
        self.lines.entry(line.into()).or_default().entry(name.into()).or_default().add(row);
    }

    pub fn absorb(&mut self, other: &Self) {
        other.rows().for_each(|([line, name], row)| self.add(line, name, &row));
    }

    /// Counts one of a trace's slices, if it is a command.
    pub fn add_slice(&mut self, line: &str, title: &str, bytes: u64, nanos: u64) {
        let deeds = [
            ("kernel", None),
            ("to device", Some(Route::ToDevice)),
            ("to host", Some(Route::ToHost)),
            ("on device", Some(Route::OnDevice)),
            ("fill", Some(Route::OnDevice)),
        ];
        for (deed, route) in deeds {
            let Some(name) = title.strip_prefix(deed) else { continue };
            let mut row = Row::default();
            *route.map_or(&mut row.launches, |route| &mut row.copies[route as usize]) =
                Total { count: 1, bytes, nanos };
            self.add(line, name.trim_start(), &row);
        }
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = ([&str; 2], Row)> {
        let lines = self.lines.iter();
        lines.flat_map(|(line, rows)| rows.iter().map(move |(name, row)| ([&**line, name], *row)))
    }
}
