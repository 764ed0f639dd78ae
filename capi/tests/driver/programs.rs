//! Self-checking OpenMP programs, each built for LLVM's library and run on Davit.

use std::path::{Path, PathBuf};

use rstest::rstest;

use crate::harness::*;

/// Leaves out the host versions of target regions, so that there is nothing to fall back to.
const NO_FALLBACK: &str = "-fopenmp-offload-mandatory";

/// The programs that make a mistake to see how the runtime takes it, and what the checker says.
const ON_PURPOSE: [(&str, i32, &str); 3] = [
    ("globals", 0, "note: a kernel reads byte 0 of 'built'"),
    ("modifiers", 1, "finding: a kernel reads byte 0 of 'x'"),
    ("structures", 1, "finding: a kernel reads byte 4 of 'data'"),
];

fn run(program: &Path) -> std::process::Command {
    let mut command = davit("run");
    command.arg(program).env("OMP_TARGET_OFFLOAD", "mandatory");
    command
}

/// A program that also uses the native API needs its header and library.
fn build(source: &Path, name: &str) -> PathBuf {
    let (include, lib) =
        (format!("-I{}/include", prefix().display()), format!("-L{}/lib", prefix().display()));
    let is_native = std::fs::read_to_string(source).unwrap().contains("native.h");
    let flags = [NO_FALLBACK, &include, &lib, "-ldavit"];
    build_openmp(source, name, &flags[..if is_native { 4 } else { 1 }])
}

#[rstest]
fn passes(
    #[files("tests/cases/*.c")]
    #[files("tests/openmp/*.c*")]
    source: PathBuf,
) {
    let name = source.file_stem().unwrap().to_str().unwrap();
    let program = build(&source, name);
    succeed(&mut run(&program));
    match ON_PURPOSE.iter().find(|(other, ..)| *other == name) {
        Some(&(_, status, text)) => {
            Outcome::of(run(&program).env("DAVIT_CHECK", "1")).expect(status, &[text])
        }
        None => pass_check(&mut run(&program)),
    };
    let isolated = Outcome::of(run(&program).env("DAVIT_DEVICES", "isolated:4"));
    match name {
        _ if name.contains("unified") => isolated.expect(1, &["requires unified shared memory"]),
        _ => isolated.expect(0, &[]),
    };
}

#[test]
fn a_library_path_is_all_that_a_binary_needs_and_the_proof_can_fail() {
    let program =
        build_openmp(format!("{TESTS}/openmp/modifiers.c").as_ref(), "plain", &[NO_FALLBACK]);
    succeed(command(&program).env("LD_LIBRARY_PATH", prefix().join("lib/davit")));
    assert!(!Outcome::of(&mut command(&program)).status.success());
}

#[test]
fn llvm_s_setting_attaches_pointers_between_old_mappings() {
    let source = format!("{TESTS}/openmp/pointees.c");
    let mut program = run(&build(source.as_ref(), "pointees-always"));
    succeed(program.arg("always").env("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS", "true"));
}

#[test]
fn a_run_path_to_another_runtime_does_not_win() {
    let flags = [NO_FALLBACK, "-Wl,--disable-new-dtags,-rpath,/usr/lib/llvm-22/lib"];
    succeed(&mut run(&build_openmp(
        format!("{TESTS}/openmp/globals.cpp").as_ref(),
        "rpath",
        &flags,
    )));
}

#[rstest]
fn tasks_work_without_hidden_helpers_or_preloading(#[values("nowait", "interop")] name: &str) {
    let program = build(format!("{TESTS}/openmp/{name}.c").as_ref(), &format!("{name}-plain"));
    succeed(
        command(program)
            .env("LD_LIBRARY_PATH", prefix().join("lib/davit"))
            .env("LIBOMP_USE_HIDDEN_HELPER_TASK", "0"),
    );
}

#[rstest]
fn a_benchmark_s_results_are_right(
    #[values(
        "walkers 8 50",
        "triad",
        "tail 4",
        "yardstick deep 2 10",
        "parallel chain 2 65536",
        "barriers 64 3"
    )]
    line: &str,
) {
    let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let source = format!("{TESTS}/../../benches/programs/{name}.c");
    succeed(
        run(&build_openmp(source.as_ref(), name, &[NO_FALLBACK, "-lm"]))
            .args(arguments.split_whitespace()),
    );
}
