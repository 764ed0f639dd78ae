//! A report as it is printed.

use std::fmt;

use davit_common::printable;

use super::{Finding, Level, Place, Report, Totals};
use crate::names::{counted, wrapped};

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { action, file, .. } if file.is_empty() => f.write_str(action),
            Self { action, file, line: 0, .. } => write!(f, "{action} at {file}"),
            Self { action, file, line, .. } => write!(f, "{action} at {file}:{line}"),
        }
    }
}

/// Such as `0-3, 7`.
fn runs(numbers: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|this, next| this + 1 == *next).map(run).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, level, message, places, device, fix, count, ranks, .. } = self;
        let level = if *level == Level::Finding { "finding" } else { "note" };
        let times = if *count > 1 { format!(" ({count} times)") } else { String::new() };
        let mut details: Vec<_> = places.iter().map(Place::to_string).collect();
        details.extend(device.map(|it| format!("on device {it}")));
        let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
        details.extend(
            (!ranks.is_empty())
                .then(|| format!("in {noun} {}", runs(&Vec::from_iter(ranks.iter().copied())))),
        );
        let lines = [
            format!("{level}: {message}{times} [{}]", kind.name()),
            details.join(", "),
            format!("fix: {fix}"),
        ];
        f.write_str(&wrapped(lines.iter().filter(|it| !it.is_empty()).map(|it| printable(it))))
    }
}

impl Report {
    /// The messages that end a run.
    pub(super) fn summary(&self) -> impl Iterator<Item = String> {
        let Totals {
            processes,
            instrumented_processes,
            kernels,
            instrumented_kernels,
            mappings,
            allocations,
        } = self.checked;
        let count = |test: &dyn Fn(&Finding) -> bool| {
            self.findings.iter().filter(|it| test(it)).count() as u64
        };
        let [findings, notes] = [Level::Finding, Level::Note]
            .map(|level| count(&|it| it.level == level && !it.suppressed));
        let mut totals = format!(
            "check: {}, {} and {}",
            counted(kernels, "kernel"),
            counted(mappings, "mapping"),
            counted(allocations, "allocation")
        );
        if processes > 1 {
            totals += &format!(" in {processes} processes");
        }
        totals += &format!(": {}", counted(findings, "finding"));
        if notes > 0 {
            totals += &format!(", {}", counted(notes, "note"));
        }
        if let suppressed @ 1.. = count(&|it| it.suppressed) {
            totals += &format!(", {suppressed} suppressed");
        }
        let advice = match kernels.saturating_sub(instrumented_kernels) {
            _ if kernels > 0 && instrumented_processes < processes => Some(
                "check: rebuild with `davit cc --check` to find races and \
                 the host's stale reads too"
                    .into(),
            ),
            0 => None,
            rest => Some(format!(
                "check: races were not looked for in {}; that takes `davit \
                 cc --check` and a `cpu` device",
                counted(rest, "kernel")
            )),
        };
        let lacks_lines =
            count(&|it| it.places.last().is_some_and(|it| it.line == 0 && !it.file.is_empty())) > 0;
        let hint = lacks_lines.then(|| "check: compile with -g1 for names and lines".into());
        hint.into_iter().chain(advice).chain([totals]).map(|it| wrapped([it]))
    }
}
