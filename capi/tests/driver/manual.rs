//! The manual's commands, snippets and links.
//!
//! A page's `sh` blocks run in order, in a copy of the examples. In a `console` block the lines after
//! `$ ` run, and what starts with `davit: ` is looked for in their output, apart from its numbers. Code
//! is an extract from an example or a test. A `text` block is for what CI cannot run.

use std::path::{Path, PathBuf};

use rstest::rstest;

use crate::harness::*;

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// Its words, apart from quantities.
fn gist(text: &str) -> String {
    let is_unit = |word: &str| ["ns", "µs", "ms", "s"].contains(&word.trim_end_matches(','));
    let is_kept = |word: &&str| !word.contains(|c: char| c.is_ascii_digit()) && !is_unit(word);
    text.split_whitespace().filter(is_kept).collect::<Vec<_>>().join(" ")
}

fn squeezed(code: &str) -> String {
    code.split_whitespace().collect()
}

fn check_link(page: &Path, target: &str) {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    assert!(path.exists(), "{target} leads nowhere");
    if !anchor.is_empty() {
        let slug = |title: &str| {
            let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
            title
                .trim()
                .chars()
                .filter(is_kept)
                .collect::<String>()
                .to_lowercase()
                .replace(' ', "-")
        };
        let text = std::fs::read_to_string(path).unwrap();
        let mut titles = text.lines().filter(|line| line.starts_with('#'));
        assert!(
            titles.any(|it| slug(it.trim_start_matches('#')) == anchor),
            "{target}: no heading"
        );
    }
}

#[rstest]
fn is_true(
    #[files("../docs/*.md")]
    #[files("../README.md")]
    path: PathBuf,
) {
    let page = std::fs::read_to_string(&path).unwrap();
    let targets = page.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    targets.filter(|it| !it.starts_with("https:")).for_each(|target| check_link(&path, target));

    let here = folder(&format!("manual-{}", path.file_stem().unwrap().display()));
    succeed(&mut shell(&here, r#"cp -r "$PREFIX"/share/davit/examples/. ."#));
    let run = |script: &str| {
        let mut shell = shell(&here, script);
        Outcome::of(shell.env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig")))
    };
    for (language, text) in blocks(&page) {
        match language {
            "text" => {}
            // These are what CI itself runs.
            "sh" if text.starts_with("make ") => {
                let targets = text.lines().filter_map(|line| line.strip_prefix("make "));
                for target in targets.map(|rest| rest.split(' ').next().unwrap()) {
                    succeed(&mut shell(ROOT.as_ref(), &format!("make -n {target} >/dev/null")));
                }
            }
            "sh" => {
                // The shell would go on after a failure inside a list.
                let outcome = run(&text.replace(" && ", "; "));
                assert!(outcome.status.success(), "{text}{outcome:?}");
            }
            "console" => {
                let commands = text.lines().filter_map(|line| line.strip_prefix("$ "));
                let outcome = run(&commands.collect::<Vec<_>>().join("\n"));
                let said = gist(&(outcome.stdout + &outcome.stderr));
                for line in text.lines().filter(|line| line.starts_with("davit: ")) {
                    assert!(said.contains(&gist(line)), "{line}\n{said}");
                }
            }
            _ => {
                let all = r#"find "$TESTS"/{.,../examples} -type f -exec cat {} +"#;
                assert!(squeezed(&run(all).stdout).contains(&squeezed(text)), "{text}");
            }
        }
    }
}

#[test]
fn the_page_of_settings_is_up_to_date() {
    let path = format!("{ROOT}/docs/settings.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let introduction = page.split("\n## ").next().unwrap();
    let generated = introduction.to_owned() + &davit_common::variables::manual().unwrap();
    if std::env::var_os("WRITE_SETTINGS").is_some() {
        return std::fs::write(path, generated).unwrap();
    }
    assert!(page == generated, "settings.md is out of date: run `make settings`");
}
