//! What the checker has seen and found, as it is stored and merged. `docs/diagnostics.md` has the format.

mod gate;
mod sarif;
mod suppressions;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use davit_common::{kernel_name, short_name};
use davit_engine::tool::Site;
use serde::{Deserialize, Serialize};

pub use self::gate::{Criteria, Gate, parse_status};
pub use self::suppressions::Suppressions;

/// What a stored report starts with, which tells it from a trace.
const FORMAT: &str = "davit-check";
const VERSION: u32 = 1;

macro_rules! kinds {
    ($($kind:ident $name:literal $meaning:literal,)*) => {
        /// A class of mistake.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind {
            $(#[doc = $meaning] #[serde(rename = $name)] $kind,)*
        }

        impl Kind {
            /// Each with its name and meaning.
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$kind, $name, $meaning)),*];
        }
    };
}

kinds! {
    StaleDevice "stale-device" "A kernel reads what the host has changed since it was sent",
    StaleHost "stale-host" "The host reads data whose newer value is on a device",
    Unfilled "unfilled" "Memory that was never filled is read",
    Overwrite "overwrite" "A copy back overwrites the host's newer changes",
    LostResult "lost-result" "Results for a `from` never reach the host",
    Firstprivate "firstprivate" "A region's result is left in a `firstprivate` scalar",
    InFlight "in-flight" "The host touches data before asynchronous work on it has ended",
    Overrun "overrun" "A kernel or a copy reaches outside a section, an allocation or an array",
    HostOverrun "host-overrun" "A section or a copy is longer than its allocation on the host",
    PartialExit "partial-exit" "`exit data` names more than was mapped",
    UseAfterFree "use-after-free" "Device memory is used after its unmapping or free",
    HostFreed "host-freed" "Host memory is freed while it is mapped",
    DeviceAddress "device-address" "A device address is mapped, read or written as host memory",
    HostAddress "host-address" "A kernel is given, or follows, a pointer to the host's memory",
    Race "race" "Two threads of a kernel use one word with nothing to order them",
    Misaligned "misaligned" "An address is not a multiple of its type's alignment",
    WarpMask "warp-mask" "A warp function's mask leaves out a lane that takes part",
    Barrier "barrier" "Only some of a block's threads reach a barrier",
    Leak "leak" "A mapping or an allocation is left at exit",
    NothingOffloaded "nothing-offloaded" "The program has not used a device",
}

impl Kind {
    /// As in reports and options.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    fn named(text: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().find(|it| it.1.eq_ignore_ascii_case(&text.replace('_', "-")));
        found.map(|it| it.0).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|it| it.1).collect();
            format!("{text:?} is no kind of finding; those are {}", names.join(", "))
        })
    }
}

/// How sure the checker is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// It is a mistake.
    Finding,
    /// It may be intended.
    Note,
}

impl Level {
    pub(crate) fn of(is_sure: bool) -> Self {
        if is_sure { Self::Finding } else { Self::Note }
    }
}

/// A line that has a part in a mistake.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Such as `mapped` or `read`.
    pub action: String,
    /// The source file, or else an object file and an offset. Empty if neither is known.
    pub file: String,
    /// Zero if it is not known.
    pub line: u32,
    pub function: String,
}

impl Place {
    pub fn new(action: &str, site: &Site) -> Self {
        // That of a target region is the function that it is in.
        let name = short_name(&kernel_name(&site.function));
        let function = name
            .trim_end_matches(|it: char| it.is_ascii_digit())
            .strip_suffix(':')
            .unwrap_or(&name)
            .into();
        Self { action: action.into(), file: site.file.clone(), line: site.line, function }
    }
}

/// One mistake of one variable, at the same lines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub kind: Kind,
    pub level: Level,
    pub message: String,
    pub variable: String,
    /// The last is the one at which it shows.
    pub places: Vec<Place>,
    pub device: Option<usize>,
    pub fix: String,
    pub count: u64,
    pub ranks: BTreeSet<u32>,
    pub suppressed: bool,
}

impl Finding {
    pub fn new(kind: Kind, level: Level, variable: &str) -> Self {
        let (message, places, device, fix, count, suppressed) = Default::default();
        let (variable, ranks) = (variable.into(), davit_common::rank().into_iter().collect());
        Self { kind, level, message, variable, places, device, fix, count, ranks, suppressed }
    }
}

/// What has been checked.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub processes: u64,
    /// Those with instrumented host code.
    pub instrumented_processes: u64,
    /// Launches.
    pub kernels: u64,
    /// Those whose every access has been followed.
    pub instrumented_kernels: u64,
    pub mappings: u64,
    pub allocations: u64,
}

/// That of one process, or of several.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    format: String,
    version: u32,
    pub(crate) checked: Totals,
    pub(crate) findings: Vec<Finding>,
}

impl Default for Report {
    fn default() -> Self {
        Self::new(Totals::default(), Vec::new())
    }
}

impl Report {
    pub(crate) fn new(checked: Totals, findings: Vec<Finding>) -> Self {
        Self { format: FORMAT.into(), version: VERSION, checked, findings }
    }

    /// Whether a file that starts with these bytes is meant to be one.
    pub fn is_start_of_one(bytes: &[u8]) -> bool {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        text.contains(&format!("\"{FORMAT}\"")) && !text.contains("\"traceEvents\"")
    }

    /// Reads one that [`Self::save`] has written.
    pub fn read(path: &Path) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            format: String,
            version: u32,
        }
        let text = read_text(path)?;
        let refuse = |error| format!("{path:?} is no report of Davit's checker: {error}");
        match serde_json::from_str(&text).map_err(refuse)? {
            Head { format, .. } if format != FORMAT => {
                Err(format!("{path:?} has the format {format:?}"))
            }
            Head { version: VERSION, .. } => serde_json::from_str(&text).map_err(refuse),
            Head { version, .. } => Err(format!(
                "{path:?} has version {version}, and this Davit reads version {VERSION}"
            )),
        }
    }

    /// Writes it as JSON, or as SARIF if the name has that extension.
    pub fn save(&self, path: &Path) -> Result<(), String> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let text = match name.ends_with(".sarif") || name.ends_with(".sarif.json") {
            true => serde_json::to_string_pretty(&sarif::log(self)),
            false => serde_json::to_string_pretty(self),
        };
        let text = text.expect("it has only strings and numbers") + "\n";
        std::fs::write(path, text).map_err(|error| format!("cannot write {path:?}: {error}"))
    }

    /// Leaves it in a folder in which `davit run` collects reports, in place of any by that name.
    pub fn hand_in(&self, folder: &Path, name: u64) -> Result<(), String> {
        let [draft, path] = ["part", "json"].map(|it| folder.join(format!("{name:016x}.{it}")));
        self.save(&draft)?;
        std::fs::rename(draft, &path).map_err(|error| format!("cannot write {path:?}: {error}"))
    }

    /// Joins the reports of several processes. What they have in common is one finding.
    pub fn merge(reports: impl IntoIterator<Item = Self>) -> Self {
        let (mut all, mut places) = (Self::default(), BTreeMap::new());
        for Self { checked, findings, .. } in reports {
            let sums = &mut all.checked;
            for (sum, part) in [
                (&mut sums.processes, checked.processes),
                (&mut sums.instrumented_processes, checked.instrumented_processes),
                (&mut sums.kernels, checked.kernels),
                (&mut sums.instrumented_kernels, checked.instrumented_kernels),
                (&mut sums.mappings, checked.mappings),
                (&mut sums.allocations, checked.allocations),
            ] {
                *sum = sum.saturating_add(part);
            }
            // One rank may have had nothing to do.
            for new in findings.into_iter().filter(|it| it.kind != Kind::NothingOffloaded) {
                let key = (new.kind, new.level, new.variable.clone(), new.places.clone());
                let place = *places.entry(key).or_insert(all.findings.len());
                let Some(old) = all.findings.get_mut(place) else {
                    all.findings.push(new);
                    continue;
                };
                old.count = old.count.saturating_add(new.count);
                old.suppressed &= new.suppressed;
                old.ranks.extend(new.ranks);
            }
        }
        all
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}
