//! The back-end conformance suite, on every kind of device.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;

use crate::gpu::*;
use crate::harness::*;

static SUITE: LazyLock<PathBuf> = LazyLock::new(|| {
    crate::native::build(format!("{TESTS}/conformance/suite.c").as_ref(), "suite", &[])
});

fn on_the_double(image: &str) -> Command {
    let mut suite = over_double(&*SUITE, true);
    suite.arg(FIXTURES.join(image)).env("DAVIT_DEVICES", "cuda").env("DOUBLE_NO_LEAKS", "1");
    suite
}

#[rstest]
fn passes_on_the_host_s_cores(#[values("cpu", "isolated")] kind: &str) {
    let mut suite = command(&*SUITE);
    suite.arg(FIXTURES.join("kernels.so")).env("DAVIT_DEVICES", format!("{kind}:2"));
    assert!(succeed(&mut suite).starts_with(&format!("conformance of {kind} ")));
}

#[rstest]
#[case("kernels.cubin", "DAVIT_CUDA_STAGING=all")]
#[case("kernels.ptx", "DOUBLE_SM=80")]
#[case("kernels.fatbin", "DAVIT_CUDA_STAGING=off")]
#[case("kernels.fatbin", "DOUBLE_SM=80")]
#[case("kernels.cubin", "DAVIT_CUDA_PIN_MAPPED=1")]
#[case("kernels.cubin", "DAVIT_DEVICES=cuda@1,cpu")]
#[case("kernels.cubin", "DOUBLE_PEERS=0")]
#[case("kernels.cubin", "DOUBLE_PAGEABLE_BLOCKS=1")]
#[case("kernels.cubin", "DOUBLE_BEFORE_12_4=1")]
#[case("kernels.cubin", "DOUBLE_DELAY_US=2000")]
fn passes_over_the_double(#[case] image: &str, #[case] setting: &str) {
    let (name, value) = setting.split_once('=').unwrap();
    let said = succeed(on_the_double(image).env(name, value));
    assert!(said.starts_with("conformance of cuda (test double"));
}

#[rstest]
#[case("large", 50)]
#[case("rest", 300)]
fn survives_each_driver_call_failing_and_leaks_nothing(#[case] steps: &str, #[case] least: usize) {
    let suite = || {
        let mut suite = on_the_double("kernels.cubin");
        suite
            .args(["retry", steps])
            .env("DAVIT_CUDA_STAGING", "all")
            .env("DAVIT_CUDA_PIN_MAPPED", "1");
        suite.env("DOUBLE_DELAY_US", "0");
        suite
    };
    let has_that_many = |call: &usize| {
        let outcome = Outcome::of(suite().env("DOUBLE_FAIL_CALL", call.to_string()));
        assert!(outcome.status.success() && outcome.stderr.is_empty(), "call {call}: {outcome:?}");
        outcome.stdout.contains("the double fails")
    };
    let every_other = |first: usize| (first..).step_by(2).take_while(has_that_many).count();
    let calls = std::thread::scope(|scope| {
        let odd = scope.spawn(|| every_other(1));
        every_other(2) + odd.join().unwrap()
    });
    assert!(calls > least, "only {calls} calls were made to fail");
}

#[test]
fn passes_on_a_real_gpu_or_says_why_not() {
    let listed = Outcome::of(davit("devices").args(["--devices", "cuda"]));
    if !listed.status.success() {
        assert!(listed.stderr.contains("driver"), "{listed:?}");
        // Written directly, since the test harness hides what a passing test prints.
        return write!(std::io::stderr(), "SKIPPED on a real GPU: {}", listed.stderr).unwrap();
    }
    let mut suite = command(&*SUITE);
    suite.arg(FIXTURES.join("kernels.fatbin")).env("DAVIT_DEVICES", "cuda,cpu");
    assert!(succeed(&mut suite).starts_with("conformance of cuda "));
}

#[test]
fn survives_each_thread_and_allocation_being_refused() {
    let source = format!("{TESTS}/life/refuse.c");
    let refuser = crate::native::build(source.as_ref(), "refuse.so", &["-shared", "-fPIC"]);
    let has_that_many = |request: &usize| {
        let mut suite = command("env");
        suite.arg(format!("LD_PRELOAD={}", refuser.display())).arg(&*SUITE);
        suite.arg(FIXTURES.join("kernels.so")).arg("retry").env("REFUSE", request.to_string());
        succeed(&mut suite).contains("refused")
    };
    assert!((1..).take_while(has_that_many).count() >= 5);
}
