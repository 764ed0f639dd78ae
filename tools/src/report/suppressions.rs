//! The file of findings that a project has chosen to live with.
//!
//! Each line is a kind or `*`, and then a pattern or nothing. A `#` at the start of a line or after a
//! blank begins a comment.

use std::path::Path;

use wildmatch::WildMatch;

use super::{Finding, Kind, Place, read_text};

/// The rules of such files.
#[derive(Clone, Debug, Default)]
pub struct Suppressions(Vec<(Option<Kind>, WildMatch)>);

impl Suppressions {
    /// Adds those of a file.
    pub fn add_file(&mut self, path: &Path) -> Result<(), String> {
        self.add(&read_text(path)?).map_err(|problem| format!("{path:?}, {problem}"))
    }

    fn add(&mut self, text: &str) -> Result<(), String> {
        for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
            let is_comment =
                |&(at, _): &(usize, _)| at == 0 || line[..at].ends_with(char::is_whitespace);
            let line = line
                [..line.match_indices('#').find(is_comment).map_or(line.len(), |it| it.0)]
                .trim();
            if line.is_empty() {
                continue;
            }
            let (kind, pattern) =
                line.split_once(|it: char| it == ':' || it.is_whitespace()).unwrap_or((line, ""));
            // Reports have a kind in brackets, and a variable in quotes.
            let (kind, pattern) = (
                kind.trim_matches(['[', ']']),
                pattern.trim().trim_start_matches(':').trim().trim_matches(['\'', '"']),
            );
            let kind = (kind != "*").then(|| Kind::named(kind)).transpose();
            let kind = kind.map_err(|problem| format!("line {number}: {problem}"))?;
            self.0.push((
                kind,
                WildMatch::new(if pattern.is_empty() {
                    "*"
                } else {
                    pattern.trim_start_matches("./")
                }),
            ));
        }
        Ok(())
    }

    pub(super) fn cover(&self, finding: &Finding) -> bool {
        // `a` stands for `a[0:n]` too, and a path for any that ends with it.
        let whole = finding.variable.split(['[', '(']).next().unwrap_or_default();
        let mut names = vec![finding.variable.clone(), whole.into()];
        for Place { file, line, function, .. } in &finding.places {
            let ends = file.match_indices('/').map(|(at, _)| &file[at + 1..]).chain([&**file]);
            names.extend(
                ends.flat_map(|end| [end.into(), format!("{end}:{line}")])
                    .chain([function.clone()]),
            );
        }
        self.0.iter().any(|(kind, pattern)| {
            kind.is_none_or(|it| it == finding.kind) && names.iter().any(|it| pattern.matches(it))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Level;

    fn covers(text: &str) -> bool {
        let place = Place {
            action: "read".into(),
            file: "src/a b#.cu".into(),
            line: 12,
            function: "scan".into(),
        };
        let finding =
            Finding { places: vec![place], ..Finding::new(Kind::Race, Level::Finding, "p[0:n]") };
        let mut all = Suppressions::default();
        all.add(text).unwrap();
        all.cover(&finding)
    }

    #[test]
    fn a_pattern_is_a_file_a_line_a_function_or_a_variable() {
        for text in [
            "race",
            "RACE: a b#.cu:12 # why",
            "\t* ./src/*\r\n",
            "#\rrace scan",
            "[race] 'p'",
            "race p[0:n]",
        ] {
            assert!(covers(text), "{text}");
        }
        for text in ["", "# race", "leak", "race a b#.cu:1", "race b#.cu", "* sca"] {
            assert!(!covers(text), "{text}");
        }
    }

    #[test]
    fn an_unknown_kind_is_named_with_its_line() {
        let problem = Suppressions::default().add("race\r\n\r\nrace x\r\nraces x").unwrap_err();
        assert!(problem.starts_with("line 4: \"races\" is no kind of finding"), "{problem}");
    }
}
