//! The tables that are printed at the end.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};
use davit_backends::lock;

use super::{Profile, Row, Subject, Total, Waste};
use crate::names::counted;

/// The rows that a table shows.
const SHOWN: usize = 30;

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
    fn add(&mut self, other: &Self) {
        self.launches += other.launches;
        self.copies.iter_mut().zip(other.copies).for_each(|(own, more)| *own += more);
        self.waste.iter_mut().zip(other.waste).for_each(|(own, more)| *own += more);
    }

    fn nanos(&self) -> u64 {
        self.launches.nanos + sum(self.copies).nanos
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

/// Columns from the third up to `last_number` hold numbers.
fn table(heading: &[&str], last_number: usize, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(heading).add_rows(rows);
    let numbers = table.column_iter_mut().take(last_number + 1).skip(2);
    numbers.for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.lines().map(|line| format!("\n {}", line.trim_end())).collect()
}

fn start_of(Subject { site, name }: Subject) -> Vec<String> {
    vec![site.to_string(), if name.is_empty() { "-" } else { name }.into()]
}

impl Profile {
    pub fn report(&self) -> String {
        self.settle_all();
        let mut merged = BTreeMap::new();
        for own in self.threads.all() {
            for row in lock(&own.rows).values() {
                let Subject { site, name } = row.subject;
                merged
                    .entry((&site.file, site.line, name))
                    .or_insert(Row::new(row.subject))
                    .add(row);
            }
        }
        let mut rows: Vec<Row> = merged.into_values().collect();
        rows.sort_by_key(|row| Reverse(row.nanos()));
        let [launches, to, from] =
            [|row: &Row| row.launches, |row: &Row| row.copies[0], |row: &Row| row.copies[1]]
                .map(|part| sum(rows.iter().map(part)));
        let mut text = format!(
            "profile{}: {} took {}, {} to devices {}, and {} to the host {}",
            crate::options::rank().map(|rank| format!(" of rank {rank}")).unwrap_or_default(),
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

    fn times(rows: &[Row]) -> String {
        let (shown, rest) = rows.split_at(rows.len().min(SHOWN));
        let others = rest.first().map(|first| {
            let mut all = Row::new(first.subject);
            rest.iter().for_each(|row| all.add(row));
            (vec![counted(rest.len() as u64, "more row"), String::new()], all)
        });
        let lines = shown.iter().map(|row| (start_of(row.subject), *row)).chain(others);
        let heading = [
            "Line",
            "Kernel or variable",
            "Launches",
            "Copies",
            "Time",
            "To device",
            "To host",
            "Bandwidth",
        ];
        table(&heading, 7, lines.map(|(start, row)| [start, row.cells().into()].concat()))
    }

    fn wastes(rows: &[Row]) -> String {
        let each =
            |row: &Row| row.waste.into_iter().zip(Waste::ALL).zip(std::iter::repeat(row.subject));
        let mut all: Vec<_> =
            rows.iter().flat_map(each).filter(|((total, _), _)| total.count > 0).collect();
        if all.is_empty() {
            return String::new();
        }
        all.sort_by_key(|((total, _), _)| Reverse(total.nanos));
        let lines = all.iter().take(SHOWN).map(|&((total, (what, remedy)), subject)| {
            let figures = [time(total.nanos), total.count.to_string(), size(total.bytes as f64)];
            [start_of(subject), figures.into(), vec![format!("{what}: {remedy}")]].concat()
        });
        let heading = ["Line", "Variable", "Cost", "Copies", "Bytes", "Waste"];
        format!("\ndavit: waste, the costliest first:{}", table(&heading, 4, lines))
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
