//! The CPU devices' OpenMP runtime where it meets settings, failures and the rest of the process.
//! `openmp/` has its constructs.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;

use crate::harness::*;

fn build(name: &str) -> PathBuf {
    let source = format!("{TESTS}/teams/{name}.c");
    build_openmp(source.as_ref(), &format!("teams-{name}"), &["-fopenmp-offload-mandatory"])
}

/// `settings` are assignments, with spaces between them.
fn scene(name: &str, settings: &str) -> Command {
    static SCENES: LazyLock<PathBuf> = LazyLock::new(|| build("scenes"));
    let mut run = davit("run");
    run.arg(&*SCENES).arg(name).envs(settings.split(' ').filter_map(|it| it.split_once('=')));
    run
}

fn cores() -> String {
    succeed(&mut command("nproc"))
}

#[rstest]
#[case("OMP_NUM_TEAMS=5 OMP_NUM_THREADS=3", "5 teams of 3, at most 4096; 3 then 1; schedule 1,0")]
#[case(
    "OMP_NUM_TEAMS=2 OMP_TEAMS_THREAD_LIMIT=6 OMP_NUM_THREADS=9,2 OMP_SCHEDULE=Guided,4",
    "2 teams of 6, at most 6; 9 then 2; schedule 3,4"
)]
#[case(
    "OMP_NUM_TEAMS=1 OMP_NUM_THREADS=1 OMP_NUM_THREADS_DEV=4 OMP_NUM_THREADS_DEV_1=2 OMP_THREAD_LIMIT=50",
    "1 teams of 4, at most 50; 4 then 1; schedule 1,0"
)]
fn the_variables_hold(
    #[case] settings: &str,
    #[case] said: &str,
    #[values("cpu", "isolated")] kind: &str,
) {
    assert_eq!(succeed(scene("settings", settings).env("DAVIT_DEVICES", kind)).trim(), said);
}

#[test]
fn a_bad_variable_is_named_once_and_ignored() {
    let outcome = Outcome::of(&mut scene("settings", "OMP_STACKSIZE_DEV=big"));
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
    outcome.expect(0, &["ignoring OMP_STACKSIZE_DEV=\"big\": it must be a size"]);
}

#[rstest]
#[case::large_stacks("stack", "OMP_STACKSIZE=40M", "")]
#[case::cancellation("cancel", "OMP_CANCELLATION=true", "1000 4 0\n")]
#[case::no_cancellation("cancel", "", "1000 10 4\n")]
#[case::few_workers_for_kernels_that_compute("flood", "", "")]
fn a_scene_plays(
    #[case] name: &str,
    #[case] settings: &str,
    #[case] said: &str,
    #[values("cpu", "isolated")] kind: &str,
) {
    assert_eq!(succeed(scene(name, settings).env("DAVIT_DEVICES", kind)), said);
}

#[rstest]
fn the_process_is_left_as_it_was(#[values("fork", "signals", "never-wait")] name: &str) {
    succeed(&mut scene(name, ""));
}

#[rstest]
fn a_spin_that_is_mostly_in_a_call_makes_progress(#[values("cpu", "isolated")] kind: &str) {
    succeed(scene("spin-in-calls", "").env("DAVIT_DEVICES", kind));
}

#[rstest]
fn every_shape_uses_the_cores_however_the_host_is_bound(
    #[values("", "OMP_PROC_BIND=true", "OMP_PLACES=threads")] settings: &str,
    #[values("cpu", "isolated")] kind: &str,
) {
    assert_eq!(succeed(scene("cores", settings).env("DAVIT_DEVICES", kind)), cores());
}

#[rstest]
#[case(
    "barrier",
    "failed in team 3: a barrier can never complete: of 64 threads, 60 had reached it"
)]
#[case("lock", "waits for a lock, whose owner waits at the barrier")]
#[case("error", "it reached an error directive: out of range")]
fn a_kernel_that_cannot_go_on_is_named(
    #[case] name: &str,
    #[case] problem: &str,
    #[values("cpu", "isolated")] kind: &str,
) {
    let outcome = Outcome::of(scene(name, "").env("DAVIT_DEVICES", kind));
    outcome.expect(1, &["the target region at line ", problem]);
}

#[rstest]
fn a_nowait_kernel_can_end_the_program(#[values("exit", "exit-on-worker")] name: &str) {
    Outcome::of(&mut scene(name, "")).expect(7, &[]);
}

#[test]
fn a_plug_in_has_tasks_the_cores_and_a_threaded_library() {
    let script = r#"
        cc() { "$1" -O1 -Wall -Werror -fopenmp -I"$TESTS" "$TESTS/teams/$2.c" "${@:3}"; }
        cc "$1" threaded -fPIC -shared -o libthreaded.so
        cc "$1" late -fPIC -shared -o late.so
        cc "$1" plug_in -fPIC -shared -fopenmp-targets=x86_64-pc-linux-gnu -fopenmp-offload-mandatory \
            -L. -lthreaded -o plug_in.so
        cc "$1" loader -o loader
        export LD_LIBRARY_PATH=$PREFIX/lib/davit:$PWD
        ./loader
        OMP_PROC_BIND=true ./loader"#;
    assert_eq!(succeed(shell(&folder("teams-plug-in"), script).arg(clang())), cores().repeat(2));
}

#[test]
fn a_mixed_run_survives_its_pauses() {
    // An idle worker ends after ten seconds, which is the longest of Davit's timers.
    let arguments = [trials(4, 12), trials(300, 10_000), trials(30, 11_000)];
    let mut soak = davit("run");
    soak.arg(build("soak")).args(arguments.map(|it| it.to_string()));
    let said = succeed(soak.env("DAVIT_DEVICES", "cpu:2,isolated"));
    println!("resident KiB and threads after each pause:\n{said}");
    let threads =
        said.lines().map(|line| line.split_once(' ').unwrap().1.parse::<usize>().unwrap());
    // After a long pause, only the program's own two are left.
    assert!(threads.max().is_some_and(|most| most <= trials(usize::MAX, 2)), "{said}");
}
