//! The tables that are printed at the end.

use std::cmp::Reverse;
use std::ops::Range;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};
use davit_common::{printable, short_name};

use super::{Row, Summary, Total, Waste};
use crate::names::{COLUMNS, counted};

/// The rows that a table shows.
const SHOWN: usize = 30;
/// The most that a line or a name takes, so that a table fits in [`COLUMNS`].
const NAME_WIDTH: usize = 28;

/// Three digits, and the largest unit that leaves a whole part. Each is 1,000 of the last.
fn scaled(value: f64, units: &[&str]) -> String {
    let steps = (1..units.len()).take_while(|&step| value >= 999.5 * 1e3f64.powi(step as i32 - 1));
    let step = steps.count();
    let value = value / 1e3f64.powi(step as i32);
    let decimals = [9.995, 99.95].iter().filter(|&&limit| step > 0 && value < limit).count();
    format!("{value:.decimals$} {}", units[step])
}

fn time(nanos: u64) -> String {
    scaled(nanos as f64, &["ns", "µs", "ms", "s"])
}

fn size(bytes: f64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB"])
}

fn sum(totals: impl IntoIterator<Item = Total>) -> Total {
    let mut sum = Total::default();
    totals.into_iter().for_each(|total| sum += total);
    sum
}

impl Row {
    fn nanos(&self) -> u64 {
        sum([self.launches, sum(self.copies)]).nanos
    }

    fn cells(&self) -> [String; 6] {
        let (copies, [to, from, _]) = (sum(self.copies), self.copies);
        let if_any =
            |total: Total, text: String| if total.count > 0 { text } else { String::new() };
        let rate = copies.bytes as f64 * 1e9 / copies.nanos.max(1) as f64;
        [
            if_any(self.launches, self.launches.count.to_string()),
            if_any(copies, copies.count.to_string()),
            time(self.nanos()),
            if_any(to, size(to.bytes as f64)),
            if_any(from, size(from.bytes as f64)),
            if_any(copies, size(rate) + "/s"),
        ]
    }
}

/// The columns in `numbers` are set to the right.
fn table(
    heading: &[&str],
    numbers: Range<usize>,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(heading).add_rows(rows);
    // Only the last column wraps.
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(COLUMNS as u16);
    table.set_constraints(heading.iter().skip(1).map(|_| ColumnConstraint::ContentWidth));
    let numbers = table.column_iter_mut().take(numbers.end).skip(numbers.start);
    numbers.for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.lines().map(|line| format!("\n {}", line.trim_end())).collect()
}

/// A row, with its line and its kernel or variable.
type Named<'a> = ([&'a str; 2], Row);

const FIGURES: [&str; 6] = ["Launches", "Copies", "Time", "To device", "To host", "Bandwidth"];

/// A row's line, and its kernel or variable. A long path loses its start, and a long name its end.
fn start_of(([line, name], row): Named<'_>) -> Vec<String> {
    let name = if row.launches.count > 0 { short_name(name) } else { name.into() };
    let [line, name] = [line, if name.is_empty() { "-" } else { &name }]
        .map(|it| Vec::from_iter(printable(it).chars()));
    let cut = |text: &[char]| text.len().checked_sub(NAME_WIDTH + 1).map(|excess| excess + 2);
    vec![
        cut(&line).map_or(String::from_iter(&line), |cut| {
            format!("…{}", String::from_iter(&line[cut..]))
        }),
        cut(&name).map_or(String::from_iter(&name), |cut| {
            String::from_iter(&name[..name.len() - cut]) + "…"
        }),
    ]
}

fn whole<'a>(rows: impl IntoIterator<Item = Named<'a>>) -> Row {
    let mut all = Row::default();
    rows.into_iter().for_each(|(_, row)| all.add(&row));
    all
}

impl Summary {
    /// The tables, after a line of totals.
    pub fn report(&self) -> String {
        let mut rows: Vec<_> = self.rows().collect();
        rows.sort_by_key(|(_, row)| Reverse(row.nanos()));
        let Row { launches, copies: [to, from, _], .. } = whole(self.rows());
        let mut text = format!(
            "{} took {}, {} to devices {}, and {} to the host {}",
            counted(launches.count, "kernel"),
            time(launches.nanos),
            size(to.bytes as f64),
            time(to.nanos),
            size(from.bytes as f64),
            time(from.nanos),
        );
        if !rows.is_empty() {
            text += &Self::times(&rows);
            text += &Self::wastes(&rows);
        }
        text
    }

    /// A table of processes, the busiest first.
    pub fn compare<'a>(processes: impl Iterator<Item = (&'a str, &'a Self)>) -> String {
        let mut all: Vec<_> = processes.map(|(name, it)| (name, whole(it.rows()))).collect();
        all.sort_by_key(|(_, row)| Reverse(row.nanos()));
        let lines = all.iter().map(|(name, row)| [&[printable(name)][..], &row.cells()].concat());
        table(&[&["Process"][..], &FIGURES].concat(), 1..7, lines)
    }

    fn times(rows: &[Named<'_>]) -> String {
        let (shown, rest) = rows.split_at(rows.len().min(SHOWN));
        let others = (!rest.is_empty()).then(|| {
            (vec![counted(rest.len() as u64, "more row"), String::new()], whole(rest.to_vec()))
        });
        let lines = shown.iter().map(|&it| (start_of(it), it.1)).chain(others);
        let heading = [&["Line", "Kernel or variable"][..], &FIGURES].concat();
        table(&heading, 2..8, lines.map(|(start, row)| [start, row.cells().into()].concat()))
    }

    fn wastes(rows: &[Named<'_>]) -> String {
        let each = rows.iter().flat_map(|&(subject, row)| {
            row.waste.into_iter().zip(Waste::ALL).zip(std::iter::repeat((subject, row)))
        });
        let mut all: Vec<_> = each.filter(|((total, _), _)| total.count > 0).collect();
        if all.is_empty() {
            return String::new();
        }
        all.sort_by_key(|((total, _), _)| Reverse(total.nanos));
        let lines = all.iter().take(SHOWN).map(|&((total, (what, remedy)), subject)| {
            let figures = [time(total.nanos), total.count.to_string(), size(total.bytes as f64)];
            [start_of(subject), figures.into(), vec![format!("{what}: {remedy}")]].concat()
        });
        let heading = ["Line", "Variable", "Cost", "Copies", "Bytes", "Waste"];
        format!("\ndavit: waste, the costliest first:{}", table(&heading, 2..5, lines))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits() {
        let times = [0, 999, 1000, 9996, 999_499, 999_500, 5_000_000_000_000].map(time);
        assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "999 µs", "1.00 ms", "5000 s"]);
    }
}
