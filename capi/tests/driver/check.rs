//! `davit run --check`.

use std::path::{Path, PathBuf};
use std::process::Command;

use rstest::rstest;
use serde_json::Value;

use crate::gpu::*;
use crate::harness::*;

fn build(source: &Path, name: &str, flags: &str) -> PathBuf {
    let mut cc = davit("cc");
    cc.args(flags.split(' '))
        .args(["-Wall", "-Werror", "-I", TESTS, "-o"])
        .arg(scratch(name))
        .arg(source);
    if source.extension().unwrap() != "cu" {
        cc.arg("-fopenmp-offload-mandatory").arg(proof(name));
    } else if !flags.contains("--kernel-cpu") {
        cc.arg(for_this_cpu());
    }
    succeed(&mut cc);
    scratch(name)
}

fn checked(program: &Path, devices: &str) -> Command {
    let mut run = davit("run");
    run.args(["--check", "--devices", devices]).arg(program);
    run
}

/// Checks that `run` gets the one finding or note that `source` describes, and its twin nothing.
#[track_caller]
fn expect_mistake(source: &Path, run: impl Fn() -> Command, has_lines: bool) {
    let (text, file) =
        (std::fs::read_to_string(source).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let (level, wanted) = text.lines().next().unwrap()[3..].split_once(": ").unwrap();
    let outcome = Outcome::of(run().env("DAVIT_CHECK_REPORT", file.path()));
    let report: Value = serde_json::from_reader(&file).unwrap_or_else(|_| panic!("{outcome:?}"));
    let found: Vec<_> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| {
            it["level"] == level
                && (it["kind"] != "leak" || wanted.contains("left") || wanted.contains("never"))
        })
        .collect();
    let [found] = found[..] else { panic!("{}", outcome.stderr) };
    let marked = |mark: &'static str| {
        let is_marked = move |line: &str| {
            line.rsplit_once("// ").is_some_and(|it| it.1.split(", ").any(|it| it == mark))
        };
        text.lines().zip(1..).filter(move |it| is_marked(it.0)).map(|it| it.1)
    };
    let lines: Vec<_> =
        found["places"].as_array().unwrap().iter().map(|it| it["line"].as_u64().unwrap()).collect();
    let is_placed = marked("mapped").all(|it| lines[0] == it)
        && (!has_lines
            || marked("trips").next().is_none()
            || marked("trips").any(|it| lines.last() == Some(&it)))
        && marked("races").all(|it| lines.contains(&it));
    let printed = outcome.stderr.replace("\n  ", " ");
    assert!(is_placed && printed.contains(wanted), "{}", outcome.stderr);
    assert!(outcome.stderr.lines().all(|it| it.chars().count() <= 120), "{}", outcome.stderr);
    outcome.expect(
        (level == "finding").into(),
        &[if level == "finding" { ": 1 finding" } else { ": 0 findings" }],
    );
    let twin = Outcome::of(run().arg("fixed"));
    assert!(!twin.stderr.contains(wanted), "{twin:?}");
    pass_check(run().arg("fixed"));
}

#[rstest]
fn a_mistake_is_found_and_its_twin_is_silent(#[files("tests/mistakes/*.c*")] source: PathBuf) {
    let name = source.file_stem().unwrap().to_str().unwrap();
    let program = build(&source, name, "-O2");
    expect_mistake(&source, || checked(&program, "cpu:2"), true);
    let needs_no_trap = [
        "overwrite",
        "lost",
        "host_freed",
        "host_deleted",
        "leaked",
        "write_one",
        "longer",
        "wider",
        "address",
    ];
    if needs_no_trap.iter().any(|kind| name.contains(kind)) {
        expect_mistake(&source, || checked(&program, "isolated"), !name.starts_with("write"));
    }
}

#[rstest]
fn an_instrumented_program_shows_those_and_more(
    #[files("tests/mistakes/**/*.c*")] source: PathBuf,
) {
    let name = format!("instrumented-{}", source.file_stem().unwrap().display());
    let program = build(&source, &name, "--check -O2");
    expect_mistake(&source, || checked(&program, "cpu:2"), true);
}

#[rstest]
#[case("stale_one_element.c", "-O0")]
#[case("cuda_without_a_memset.cu", "-O0")]
#[case("instrumented/stale_host_missing_update.c", "--check -O0")]
#[case("instrumented/race_on_a_team_s_array.c", "--check -O0")]
#[case("instrumented/race_reused_tile.cu", "--check -G")]
#[case("instrumented/race_in_lockstep.cu", "--check -O2 --kernel-cpu=x86-64")]
#[case("instrumented/race_missing_barrier.cu", "--check -O2 --kernel-cpu=x86-64-v3")]
fn any_way_of_compiling_is_checked(#[case] name: &str, #[case] flags: &str) {
    let source = Path::new(TESTS).join("mistakes").join(name);
    let program = build(&source, &format!("{name}{flags}").replace(['/', ' '], ""), flags);
    expect_mistake(&source, || checked(&program, "cpu"), true);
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
    expect_mistake(&Path::new(TESTS).join(source), run, false);
}

#[rstest]
#[case("decay.c", "-O2")]
#[case("residual.c", "--check -O2")]
#[case("reverse.cu", "--check -O2")]
fn the_examples_give_what_the_manual_says(#[case] file: &str, #[case] flags: &str) {
    let name = file.split('.').next().unwrap();
    let command = format!("davit cc {flags} {file} -o {name} && davit run --check ./{name}");
    let script = format!(r#"cp "$TESTS"/../examples/{file} .; {command} 2>&1"#);
    let said = Outcome::of(&mut shell(&folder(&format!("example-{name}")), &script)).expect(1, &[]);
    assert!(
        include_str!("../../../docs/diagnostics.md").contains(&format!("$ {command}\n{said}```")),
        "{said}"
    );
}

#[test]
fn it_lives_with_the_program_s_own_handlers_children_and_status() {
    let program = build(format!("{TESTS}/tools/habits.c").as_ref(), "habits", "-O2");
    let run = |habit: &str| {
        let outcome = Outcome::of(checked(&program, "cpu:2").arg(habit));
        Outcome { stderr: outcome.stderr.replace("\n  ", " "), ..outcome }
    };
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
    pass_check(checked(&program, "cpu:2").arg("correct"));
}

/// The programs that make a mistake to see how the runtime takes it, and the kinds of those.
const ON_PURPOSE: &[(&str, &str)] = &[
    ("globals.cpp", "stale-host"),
    ("modifiers.c", "overwrite stale-device stale-host"),
    ("reduction_tree.cu", "race"),
    ("structures.cpp", "stale-device stale-host"),
    ("width.c", "race"),
];

#[rstest]
fn a_correct_program_passes_when_it_is_instrumented(
    #[files("tests/openmp/*.c*")]
    #[files("tests/kernels/programs/*.cu")]
    #[files("tests/tools/correct.*")]
    #[exclude("objects.c")]
    source: PathBuf,
) {
    let name = source.file_name().unwrap().to_str().unwrap();
    let program = build(
        &source,
        &format!("correct-{name}"),
        "--check -O2 -fopenmp-version=60 -Wno-unused-command-line-argument",
    );
    let outcome = Outcome::of(davit("run").arg("--check").arg(program));
    let kinds = outcome
        .stderr
        .split("davit: finding")
        .skip(1)
        .filter_map(|it| it.split_once("]\n")?.0.rsplit('[').next());
    let kinds = Vec::from_iter(std::collections::BTreeSet::from_iter(kinds)).join(" ");
    assert_eq!(
        kinds,
        ON_PURPOSE.iter().find(|it| it.0 == name).map_or("", |it| it.1),
        "{}",
        outcome.stderr
    );
    outcome.expect((!kinds.is_empty()).into(), &["davit: check: "]);
}

#[rstest]
#[case("far", "the target region at line 16 in main", "faults.c:17 on the address 0x")]
#[case("null", "the target region at line 16 in main", "through a null pointer")]
#[case("zero", "the target region at line 19 in main", "divided by zero at ")]
#[case("deep", "the target region at line 22 in main", "ran out of stack at ")]
#[case("short", "a copy faulted at ", "faults.c:26 on the address 0x")]
#[case("long", "a copy faulted at ", "faults.c:26 on the address 0x")]
fn a_fault_has_a_message_with_its_line(
    #[case] fault: &str,
    #[case] who: &str,
    #[case] what: &str,
    #[values("0", "1")] check: &str,
) {
    static PROGRAM: std::sync::LazyLock<PathBuf> = std::sync::LazyLock::new(|| {
        build(format!("{TESTS}/tools/faults.c").as_ref(), "faults", "-O1")
    });
    let outcome = Outcome::of(command(&*PROGRAM).arg(fault).env("DAVIT_CHECK", check));
    let said = outcome.stderr.replace("\n  ", " ");
    assert!(said.contains(&format!("davit: error: {who}")) && said.contains(what), "{said}");
    assert!(!outcome.status.success() && said.matches("error").count() == 1, "{outcome:?}");
    let own = Outcome::of(command(&*PROGRAM).arg("own"));
    assert!(!own.status.success() && !own.stderr.contains("davit"), "{own:?}");
}
