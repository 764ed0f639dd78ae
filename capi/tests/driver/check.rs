//! `davit run --check`.

use std::path::{Path, PathBuf};
use std::process::Command;

use rstest::rstest;

use crate::gpu::*;
use crate::harness::*;

fn build(source: &Path, name: &str, level: &str) -> PathBuf {
    let mut cc = davit("cc");
    cc.args([level, "-Wall", "-Werror", "-fopenmp-offload-mandatory", "-o"]).arg(scratch(name));
    succeed(cc.arg(source).args((source.extension().unwrap() != "cu").then(|| proof(name))));
    scratch(name)
}

fn checked(program: &Path, devices: &str) -> Command {
    let mut run = davit("run");
    run.args(["--check", "--devices", devices]).arg(program);
    run
}

/// Checks that `run` gets the one finding that `source` describes, and its twin nothing.
#[track_caller]
fn expect_finding(source: &Path, run: impl Fn() -> Command, has_lines: bool) {
    let text = std::fs::read_to_string(source).unwrap();
    let place = |mark: &str| {
        let is_marked = |line: &str| {
            line.rsplit_once("// ").is_some_and(|it| it.1.split(", ").any(|it| it == mark))
        };
        Some(format!(
            "{}:{}, ",
            source.file_name()?.display(),
            text.lines().position(is_marked)? + 1
        ))
    };
    let outcome = Outcome::of(&mut run());
    let (_, finding) =
        outcome.stderr.split_once("davit: finding: ").unwrap_or_else(|| panic!("{outcome:?}"));
    let [what, lines, remedy] = finding.lines().take(3).collect::<Vec<_>>()[..] else {
        panic!("{finding}")
    };
    let (origin, trip) = lines.split_at(lines.find(", ").unwrap() + 2);
    let is_right = what.contains(text.lines().next().unwrap().trim_start_matches("// finding: "))
        || remedy.contains(text.lines().next().unwrap().trim_start_matches("// finding: "));
    let is_placed = place("mapped").is_none_or(|it| origin.ends_with(&it))
        && place("trips").is_none_or(|it| trip.contains(&it) || !has_lines);
    assert!(is_right && is_placed && remedy.starts_with("  fix: "), "{}", outcome.stderr);
    outcome.expect(1, &["davit: check: 1 finding\n"]);
    succeed(run().arg("fixed"));
}

#[rstest]
fn a_mistake_is_found_and_its_twin_is_silent(#[files("tests/mistakes/*.c*")] source: PathBuf) {
    let name = source.file_stem().unwrap().to_str().unwrap();
    let program = build(&source, name, "-O2");
    expect_finding(&source, || checked(&program, "cpu:2"), true);
    let needs_no_trap = ["overwrite", "lost", "host_freed", "host_deleted", "pile", "write_one"];
    if needs_no_trap.iter().any(|kind| name.contains(kind)) {
        expect_finding(&source, || checked(&program, "isolated"), !name.starts_with("write"));
    }
}

#[rstest]
fn unoptimised_code_is_checked_too(
    #[values("stale_one_element.c", "cuda_without_a_memset.cu")] name: &str,
) {
    let source = Path::new(TESTS).join("mistakes").join(name);
    let program = build(&source, &format!("{name}-O0"), "-O0");
    expect_finding(&source, || checked(&program, "cpu"), true);
}

#[rstest]
fn a_gpu_gets_the_checks_that_need_no_trap(#[values("write_one_past", "lost_tofrom")] name: &str) {
    let source = format!("mistakes/{name}.c");
    succeed(&mut gpu_cc(&source, &format!("{name}-gpu")));
    let run = || {
        let mut run = over_double(scratch(&format!("{name}-gpu")), true);
        run.env("DAVIT_CHECK", " Yes ").env("DAVIT_DEVICES", "cuda");
        run
    };
    expect_finding(&Path::new(TESTS).join(source), run, false);
}

#[test]
fn the_examples_give_what_the_manual_says() {
    let examples = Path::new(ROOT).join("capi/examples").canonicalize().unwrap();
    let run = |name: &str| {
        succeed(
            davit("cc")
                .args(["-O2", &format!("{name}.c"), "-lm", "-o"])
                .arg(scratch(name))
                .current_dir(&examples),
        );
        Outcome::of(checked(&scratch(name), "cpu").current_dir(&examples))
    };
    run("heat").expect(0, &[]);
    let (decay, manual) = (run("decay"), include_str!("../../../docs/diagnostics.md"));
    assert!(manual.contains(&format!("./decay\n{}{}```", decay.stderr, decay.stdout)), "{decay:?}");
}

#[test]
fn it_lives_with_the_program_s_own_handlers_children_and_status() {
    let program = build(format!("{TESTS}/tools/habits.c").as_ref(), "habits", "-O2");
    let run = |habit: &str| Outcome::of(checked(&program, "cpu:2").arg(habit));
    let stale = "which the host has changed since it was last sent (3 times)";
    for (habit, status) in [("handler", 1), ("fork", 1), ("status", 7), ("fatal", 1)] {
        let outcome = run(habit);
        assert_eq!(outcome.stderr.matches("davit: finding").count(), 1, "{outcome:?}");
        assert_eq!(outcome.expect(status, &[stale]), "done\n");
    }
    let crashed = run("crash");
    assert!(crashed.stderr.contains(stale) && !crashed.status.success(), "{crashed:?}");
    run("intended").expect(0, &["note: a copy back brings", "note: a kernel is given 'spare'"]);
    run("rivals").expect(0, &["note: a copy back overwrites byte 0 of 'result'"]);
    run("correct").expect(0, &[]);
}
