//! What becomes of the checker's findings: the status, suppressions, and saved reports.

use std::path::PathBuf;
use std::sync::LazyLock;

use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::*;

/// `stale` has a finding and `leak` a note. Each is correct if it is given an argument.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = r#"mkdir 'a b'; cp "$TESTS"/check.h .; cp "$TESTS"/mistakes/{twin.h,stale_one_element.c,leaked_mappings.c} 'a b'
        davit cc -O1 'a b'/stale_one_element.c -o stale; davit cc -O1 'a b'/leaked_mappings.c -o leak
        echo 'int main(void) { return 0; }' >idle.c; davit cc idle.c -Wl,--no-as-needed -ldavit -o idle"#;
    succeed(&mut shell(&folder("gate"), script));
    scratch("gate")
});

/// Runs a script in a folder of its own, with the programs on its path.
fn run(script: &str) -> (Outcome, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("PATH={}:$PATH; export TMPDIR=$PWD; {script}", PROGRAMS.display());
    let outcome = Outcome::of(&mut shell(folder.path(), &script));
    let is_left = |it: std::fs::DirEntry| it.file_name().to_string_lossy().starts_with("davit-");
    assert!(!folder.path().read_dir().unwrap().flatten().any(is_left));
    (outcome, folder)
}

fn read(folder: &tempfile::TempDir, name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(folder.path().join(name)).unwrap()).unwrap()
}

#[rstest]
#[case(
    "davit run --check stale fixed",
    0,
    "check: 1 kernel, 2 mappings and 0 allocations: 0 findings\n"
)]
#[case("davit run --check stale fixed", 0, "check: rebuild with `davit cc --check`")]
#[case("davit run --check leak", 0, ": 0 findings, 1 note\n")]
#[case("davit run --check true", 1, "nothing was offloaded")]
#[case("DAVIT_CHECK=1 idle", 1, "nothing was offloaded")]
#[case("davit run --check --devices none sh -c 'stale; true'", 1, "nothing was offloaded")]
#[case("davit run --check sh -c 'stale; stale; true'", 1, "in 2 processes: 1 finding\n")]
#[case("davit run --check sh -c 'stale; exit 7'", 7, ": 1 finding\n")]
#[case("davit run --check sh -c 'davit run --check --fail-on none stale'", 1, ": 1 finding\n")]
#[case("davit run --fail-status 42 stale", 42, "[stale-device]")]
#[case("davit run --fail-on none stale", 0, "[stale-device]")]
#[case("davit run --fail-on 'Race, leak' stale", 0, "[stale-device]")]
#[case("davit run --fail-on findings,leak leak", 1, "[leak]")]
#[case("DAVIT_CHECK=1 DAVIT_CHECK_FAIL_ON=' Notes ' DAVIT_CHECK_FAIL_STATUS=9 leak", 9, "[leak]")]
#[case(r"printf '\xef\xbb\xbf# Known\r\nstale-device stale_*.c:11\r\n' >s; davit run --suppress s stale", 0, "0 findings, 1 suppressed")]
#[case(
    "echo '* a' | iconv -t utf-16 >s; DAVIT_CHECK=1 DAVIT_CHECK_SUPPRESS=s stale",
    0,
    "1 suppressed"
)]
#[case("echo 'stale-device b' >s; davit run --suppress s stale", 1, ": 1 finding\n")]
#[case("echo 'stale a' >s; davit run --suppress s stale", 1, "\"s\", line 1: \"stale\" is no kind")]
#[case("davit run --suppress missing stale", 1, "cannot read \"missing\"")]
#[case("davit run --report no/r.json stale", 1, "cannot write \"no/r.json\"")]
#[case("davit run --fail-on races stale", 2, "\"races\" is no kind of finding")]
#[case("davit run --fail-status 256 stale", 2, "from 0 to 255")]
#[case("davit run --check no-such-program", 127, "command not found")]
#[case(
    "davit run --check sh -c 'stale; kill -TERM $PPID; exec sleep 100' || exit",
    143,
    ": 1 finding\n"
)]
#[case("davit run --report r.json leak; davit merge -o r.json r.json", 1, "is one of the inputs")]
#[case(r#"davit run --report r.json leak; sed -i 's/"version": 1/"version": 2/' r.json; davit merge r.json"#, 1, "has version 2")]
fn a_run_ends_as_its_options_say(#[case] script: &str, #[case] status: i32, #[case] said: &str) {
    run(script).0.expect(status, &[said]);
}

#[test]
fn a_report_is_saved_as_json_and_as_sarif() {
    let (outcome, folder) = run("davit run --report r.json --report r.sarif stale");
    outcome.expect(1, &["1 finding"]);
    let (report, log) = (read(&folder, "r.json"), read(&folder, "r.sarif"));
    assert_eq!(
        [&report["version"], &report["checked"]["kernels"], &log["version"]],
        [&json!(1), &json!(1), &json!("2.1.0")]
    );
    let (result, rules) =
        (&log["runs"][0]["results"][0], &log["runs"][0]["tool"]["driver"]["rules"]);
    assert!(rules.as_array().unwrap().iter().any(|it| it["id"] == result["ruleId"]));
    assert_eq!(
        [&result["ruleId"], &result["level"], &report["findings"][0]["kind"]],
        ["stale-device", "error", "stale-device"]
    );
    let place = &result["locations"][0]["physicalLocation"];
    assert!(
        place["artifactLocation"]["uri"].as_str().unwrap().ends_with("a%20b/stale_one_element.c")
    );
    assert_eq!(place["region"]["startLine"], 11);
}

#[rstest]
#[case("davit run --report all.json mpirun -np 3 stale")]
#[case(
    "mpirun -np 3 davit run --fail-on none --report r.json stale; davit merge -o all.json r.json r.[12].json"
)]
fn the_findings_of_ranks_merge(#[case] script: &str) {
    let (outcome, folder) = run(script);
    outcome.expect(
        1,
        &["ranks 0-2", "3 kernels, 6 mappings and 0 allocations in 3 processes: 1 finding"],
    );
    let finding = &read(&folder, "all.json")["findings"][0];
    assert_eq!([&finding["ranks"], &finding["count"]], [&json!([0, 1, 2]), &json!(3)]);
}

#[test]
fn a_report_of_the_first_format_still_opens() {
    let said = [
        "finding: a kernel reads byte 3111108 of 'a[0:n]'",
        "1 kernel, 2 mappings and 0 allocations: 1 finding",
    ];
    run(r#"davit merge "$TESTS"/stored/check-1.json"#).0.expect(1, &said);
}

#[rstest]
#[case("davit cc --check -c k.cu && davit cc k.o -o k")]
#[case("$PREFIX/lib/davit/cuda/bin/nvcc --check k.cu -o k")]
#[case("DAVIT_CC_CHECK=1 $PREFIX/lib/davit/cuda/bin/hipcc -x cu k.cu -o k")]
fn each_compiler_instruments_and_the_result_also_runs_unchecked(#[case] build: &str) {
    let source = r##"echo "#include \"$TESTS/mistakes/instrumented/race_reused_tile.cu\"" >k.cu"##;
    run(&format!("{source}; {build}; ./k; davit run --check ./k")).0.expect(1, &["[race]"]);
}
