//! Random OpenMP programs, which check themselves against a plain model of the mapping rules.
//!
//! The model sees memory as cells of one `int`, numbered in address order within each variable.

use std::fmt::Write;
use std::ops::Range;

use fastrand::Rng;

use crate::harness::*;

const PREAMBLE: &str = r#"#include "check.h"
#include <omp.h>
struct inner { int v[4], w[2]; };
struct outer { int a[4]; struct inner in; int b[2]; };
struct row { int *cells; };
static int absent[2];
static int length(int *cells) { return cells && cells != absent ? 2 : 0; }
#pragma omp declare mapper(struct row it) map(it, it.cells[0 : length(it.cells)])
#define VARIABLES                                                                                  \
  static int x[8], *alias = x, pool[3][4], token;                                                  \
  static struct outer s;                                                                           \
  static struct row rows[5] = {{pool[0]}, {pool[1]}, {pool[2]}, {0}, {absent}};                   \
  size_t far = (size_t)absent;                                                                     \
  (void)far, (void)alias, (void)token, (void)s, (void)rows
"#;

/// Arrays, with their first cells and lengths. Cells between variables are not used.
const ARRAYS: [(&str, usize, usize); 8] = [
    ("x", 0, 8),
    ("s.a", 10, 4),
    ("s.in.v", 14, 4),
    ("s.in.w", 18, 2),
    ("s.b", 20, 2),
    ("pool[0]", 30, 2),
    ("pool[1]", 34, 2),
    ("pool[2]", 38, 2),
];
/// The first of five cells that stand for `rows`, and hold no number. The fourth row's pointee is null,
/// and the fifth's is never mapped.
const ROWS: usize = 24;
const CELLS: usize = 40;

fn spell(cell: usize) -> Option<String> {
    let (name, first, _) = ARRAYS.iter().find(|it| (it.1..it.1 + it.2).contains(&cell))?;
    Some(format!("{name}[{}]", cell - first))
}

/// One clause's list.
struct List {
    text: String,
    /// What has to lie in one entry each, and what is copied.
    spans: Vec<Range<usize>>,
    cells: Vec<usize>,
    /// A cell, as a kernel reaches it.
    target: (usize, String),
    /// What holds in a kernel for the pointers that lead to no mapping.
    loose_pointers: &'static str,
}

fn section(random: &mut Rng, len: usize) -> Range<usize> {
    let first = if random.bool() { 0 } else { random.usize(..len) };
    first..if random.bool() { len } else { random.usize(first + 1..=len) }
}

fn array_list(random: &mut Rng, name: &str, first: usize, len: usize) -> List {
    let part = section(random, len);
    let cells = first + part.start..first + part.end;
    let (text, target) =
        (format!("{name}[{}:{}]", part.start, part.len()), format!("{name}[{}]", part.start));
    let (target, spans) = ((cells.start, target), vec![cells.clone()]);
    List { text, target, cells: cells.collect(), spans, loose_pointers: "1" }
}

fn random_list(random: &mut Rng) -> List {
    let member =
        |random: &mut Rng, at: usize| array_list(random, ARRAYS[at].0, ARRAYS[at].1, ARRAYS[at].2);
    let whole = |text: &str, cells: Range<usize>| {
        let target = (15, "s.in.v[1]".into());
        List {
            text: text.into(),
            cells: cells.clone().collect(),
            spans: vec![cells],
            target,
            loose_pointers: "1",
        }
    };
    match random.u8(..8) {
        0 => array_list(random, "x", 0, 8),
        1 => array_list(random, "alias", 0, 8),
        2 => whole("s", 10..22),
        3 => whole("s.in", 14..20),
        // Members share an entry, which covers what lies between them.
        4 | 5 => {
            let places = [random.usize(1..3), random.usize(3..5)];
            let [mut low, high] = places.map(|at| member(random, at));
            low.spans[0].end = high.spans[0].end;
            List {
                text: format!("{}, {}", low.text, high.text),
                cells: [low.cells, high.cells].concat(),
                ..low
            }
        }
        _ => {
            let mut part = section(random, 3);
            let loose = if part.end == 3 { random.usize(..3) } else { 0 };
            let pointees = part.clone().map(|row| 30 + 4 * row..32 + 4 * row);
            part.end += loose;
            List {
                text: format!("rows[{}:{}]", part.start, part.len()),
                cells: pointees.clone().flatten().collect(),
                spans: std::iter::once(ROWS + part.start..ROWS + part.end)
                    .chain(pointees)
                    .collect(),
                target: (31 + 4 * part.start, format!("rows[{}].cells[1]", part.start)),
                loose_pointers: [
                    "1",
                    "!rows[3].cells",
                    "!rows[3].cells && (size_t)rows[4].cells == far",
                ][loose],
            }
        }
    }
}

/// A value is `None` where the rules leave it open.
#[derive(Clone)]
struct Model {
    host: [Option<i32>; CELLS],
    device: [Option<i32>; CELLS],
    entries: Vec<(Range<usize>, u32)>,
}

impl Model {
    fn is_mapped(&self, cell: usize) -> bool {
        self.entries.iter().any(|(range, _)| range.contains(&cell))
    }

    /// Whether every span lies wholly inside an entry or outside them all.
    fn allows(&self, list: &List) -> bool {
        let fits = |span: &Range<usize>, entry: &Range<usize>| {
            span.end <= entry.start
                || entry.end <= span.start
                || (entry.start <= span.start && span.end <= entry.end)
        };
        list.spans.iter().all(|span| self.entries.iter().all(|(entry, _)| fits(span, entry)))
    }

    fn enter(&mut self, list: &List, copies: bool, always: bool) {
        let before = self.clone();
        for span in &list.spans {
            match self.entries.iter_mut().find(|(entry, _)| entry.contains(&span.start)) {
                Some((_, count)) => *count += 1,
                None => {
                    self.entries.push((span.clone(), 1));
                    self.device[span.clone()].fill(None);
                }
            }
        }
        for &cell in
            list.cells.iter().filter(|&&cell| copies && (always || !before.is_mapped(cell)))
        {
            self.device[cell] = self.host[cell];
        }
    }

    fn exit(&mut self, list: &List, copies: bool, always: bool, deletes: bool) {
        let before = self.clone();
        for (entry, count) in &mut self.entries {
            if list.spans.iter().any(|span| entry.contains(&span.start)) {
                *count = if deletes { 0 } else { *count - 1 };
            }
        }
        self.entries.retain(|(_, count)| *count > 0);
        for &cell in list.cells.iter().filter(|&&cell| copies && before.is_mapped(cell)) {
            if always || !self.is_mapped(cell) {
                self.host[cell] = self.device[cell];
            }
        }
    }

    /// Takes a random step, and returns its directive and any statement.
    fn step(&mut self, random: &mut Rng, list: &List) -> (String, String) {
        let (text, always) = (&list.text, random.u8(..4) == 0);
        let clause =
            |kind: &str| format!("map({}{kind}: {text})", if always { "always, " } else { "" });
        match random.u8(..10) {
            ..3 => {
                let kind = ["to", "to", "alloc"][random.usize(..3)];
                self.enter(list, kind == "to", always);
                (format!("enter data {}", clause(kind)), String::new())
            }
            3..6 => {
                let kind = ["from", "from", "release", "delete"][random.usize(..4)];
                self.exit(list, kind == "from", always, kind == "delete");
                (format!("exit data {}", clause(kind)), String::new())
            }
            6 => {
                let (is_to, before) = (random.bool(), self.clone());
                for &cell in list.cells.iter().filter(|&&cell| before.is_mapped(cell)) {
                    let value = if is_to { self.host[cell] } else { self.device[cell] };
                    (self.host[cell], self.device[cell]) = (value, value);
                }
                (format!("update {}({text})", if is_to { "to" } else { "from" }), String::new())
            }
            _ => {
                let (kind, (cell, name)) =
                    (["to", "from", "tofrom"][random.usize(..3)], &list.target);
                self.enter(list, kind != "from", always);
                let (old, amount) = (self.device[*cell], random.i32(1..1000));
                self.device[*cell] = Some(old.unwrap_or(0) + amount);
                self.exit(list, kind != "to", always, false);
                (
                    clause(kind),
                    format!(
                        "{name} {}= {} ? {amount} : -1;",
                        if old.is_some() { "+" } else { "" },
                        list.loose_pointers
                    ),
                )
            }
        }
    }

    /// Statements that check the host's cells and what is present.
    fn checks(&self) -> String {
        let check = |cell| {
            let name = spell(cell)?;
            let value = self.host[cell].map(|value| format!("{name} == {value} && "));
            let sign = if self.is_mapped(cell) { "" } else { "!" };
            Some(format!("{}{sign}PRESENT(&{name}) && ", value.unwrap_or_default()))
        };
        let pointers = "rows[2].cells == pool[2] && !rows[3].cells && rows[4].cells == absent";
        format!("  CHECK({}{pointers});\n", (0..CELLS).filter_map(check).collect::<String>())
    }
}

fn function(seed: u64) -> Result<String, std::fmt::Error> {
    let mut model = Model { host: [Some(0); CELLS], device: [None; CELLS], entries: Vec::new() };
    let (mut random, mut text) =
        (Rng::with_seed(seed), format!("static void seed_{seed}(void) {{\n  VARIABLES;\n"));
    for round in 0..6 {
        for (cell, name) in (0..CELLS).filter_map(|cell| Some((cell, spell(cell)?))) {
            if round == 0 || random.u8(..4) == 0 {
                let value = *model.host[cell].insert(random.i32(..1000).rem_euclid(1000));
                write!(text, "  {name} = {value};")?;
            }
        }
        let order = if random.u8(..3) == 0 { " nowait depend(inout: token)" } else { "" };
        for _ in 0..4 {
            let list = random_list(&mut random);
            if model.allows(&list) {
                let (directive, statement) = model.step(&mut random, &list);
                write!(text, "\n#pragma omp target {directive}{order}\n  {statement}")?;
            }
        }
        write!(text, "\n#pragma omp taskwait\n{}", model.checks())?;
    }
    Ok(text + "}\n")
}

#[test]
fn programs_agree_with_the_model() {
    const EACH: u64 = 16;
    for first in (0..trials(1, 40) as u64).map(|program| program * EACH) {
        let seeds = first..first + EACH;
        let functions: String = seeds.clone().map(|seed| function(seed).unwrap()).collect();
        let calls: String = seeds.map(|seed| format!("  seed_{seed}();\n")).collect();
        let source = scratch("generated.c");
        std::fs::write(&source, format!("{PREAMBLE}{functions}int main(void) {{\n{calls}}}\n"))
            .unwrap();
        let program =
            build_openmp(&source, "generated", &["-O0", "-g0", "-fopenmp-offload-mandatory"]);
        for devices in ["cpu", "isolated"] {
            succeed(davit("run").args(["--devices", devices]).arg(&program));
        }
    }
}
