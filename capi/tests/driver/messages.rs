//! What a program is told when it, or its environment, is wrong.

use std::path::PathBuf;
use std::sync::LazyLock;

use rstest::rstest;

use crate::harness::*;

static MISUSE: LazyLock<PathBuf> =
    LazyLock::new(|| build_openmp(format!("{TESTS}/misuse.c").as_ref(), "misuse", &[]));

fn run(mistake: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut command = command(&*MISUSE);
    command.arg(mistake).env("LD_LIBRARY_PATH", prefix().join("lib/davit"));
    Outcome::of(command.envs(variables.iter().copied()))
}

#[rstest]
#[case("overlap", &["misuse.c:18: in main", "device 1", "'table[40:20]'", "overlaps", "'table[0:50]'"])]
#[case("absent", &["misuse.c:22", "device 0", "'table[2:3]'", "must be present"])]
#[case("device", &["misuse.c:25", "no device 9", "count is 4"])]
#[case("exhausted", &["misuse.c:28", "device 0", "out of device memory", "'p[0:huge]'"])]
#[case("negative", &["misuse.c:31", "'p[0:negative]'", "-8 bytes"])]
#[case("late", &["misuse.c:52", "device 0", "'p[4:50000]'", "must be present"])]
#[case("version", &["unknown ABI version 77"])]
#[case("entries", &["unknown offload ABI version", "version 9"])]
#[case("architecture", &["device 0", "another architecture", "NVIDIA"])]
fn a_construct_that_cannot_go_on_ends_the_program(
    #[case] mistake: &str,
    #[case] fragments: &[&str],
) {
    assert_eq!(run(mistake, &[]).expect(1, fragments), "started\n");
}

#[rstest]
#[case("frees", &["omp_target_free: device 1: cannot free", "device 0: double free"])]
#[case("routines", &["no device 17", "out of device memory", "not an address", "associated", "do not fit dimension 1"])]
fn a_routine_reports_and_the_program_goes_on(#[case] mistake: &str, #[case] fragments: &[&str]) {
    assert_eq!(run(mistake, &[]).expect(0, fragments), "started\nran on 0 of 4\n");
}

#[rstest]
#[case("routines", ("OMP_TARGET_OFFLOAD", "mandatory"), "no device 17")]
#[case("invalid routine", ("OMP_TARGET_OFFLOAD", "default"), "no device -2")]
#[case("invalid construct", ("OMP_TARGET_OFFLOAD", "default"), "no device -2")]
#[case("invalid construct", ("DAVIT_DEVICES", "none"), "no device -2")]
fn some_bad_device_numbers_end_the_program(
    #[case] mistake: &str,
    #[case] variable: (&str, &str),
    #[case] fragment: &str,
) {
    assert_eq!(run(mistake, &[variable]).expect(1, &[fragment]), "started\n");
}

#[rstest]
#[case(&[("OMP_DEFAULT_DEVICE", "2")], "2 of 4")]
#[case(&[("OMP_TARGET_OFFLOAD", "Disabled")], "-1 of 0")]
#[case(&[("DAVIT_DEVICES", " CPU : 2 "), ("DAVIT_POOL_LIMIT", "16 mib")], "0 of 2")]
#[case(&[("DAVIT_DEVICES", "none")], "-1 of 0")]
#[case(&[("DAVIT_DEVICES", "")], "0 of 4")]
fn settings_choose_the_device(#[case] variables: &[(&str, &str)], #[case] place: &str) {
    assert_eq!(run("nothing", variables).expect(0, &[]), format!("started\nran on {place}\n"));
}

#[rstest]
#[case(&[("DAVIT_DEVICES", "tpu")], "DAVIT_DEVICES=\"tpu\"")]
#[case(&[("DAVIT_POOL_LIMIT", "much")], "DAVIT_POOL_LIMIT=\"much\"")]
#[case(&[("OMP_DEFAULT_DEVICE", "7")], "no device 7")]
#[case(&[("DAVIT_DEVICES", "none"), ("OMP_TARGET_OFFLOAD", "mandatory")], "offers no device")]
fn a_bad_setting_is_named(#[case] variables: &[(&str, &str)], #[case] fragment: &str) {
    run("nothing", variables).expect(1, &[fragment]);
}

#[rstest]
#[case("OMP_NUM_TEAMS", "auto")]
#[case("OMP_TEAMS_THREAD_LIMIT", "-1")]
#[case("OMP_TARGET_OFFLOAD", "always")]
#[case("LIBOMPTARGET_HEAP_SIZE", "big")]
#[case("LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS", "maybe")]
fn a_value_that_llvm_runs_with_is_only_a_warning(#[case] name: &str, #[case] value: &str) {
    let warning = format!("davit: warning: ignoring {name}={value:?}");
    let outcome = run("nothing", &[(name, value)]);
    assert_eq!(outcome.stderr.matches(&warning).count(), 1, "{outcome:?}");
    assert_eq!(outcome.expect(0, &[&warning]), "started\nran on 0 of 4\n");
}

#[test]
fn zero_copy_applies_to_constructs() {
    assert_eq!(
        run("in place", &[("DAVIT_ZERO_COPY", "yes")]).expect(0, &[]),
        "started\nran on 0 of 4\n"
    );
    run("in place", &[]).expect(99, &["not true"]);
}
