//! What only the `isolated` device does. The other tests of programs also run on it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;

use crate::harness::*;
use crate::native::build;

fn source(name: &str) -> PathBuf {
    format!("{TESTS}/isolated/{name}").into()
}

fn host(case: &str) -> Command {
    static BUILT: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
        let hazards = build(&source("hazards.c"), "hazards.so", &["-shared", "-fPIC"]);
        [build(&source("host.c"), "isolated-host", &[]), hazards]
    });
    let mut host = command(&BUILT[0]);
    host.arg(&BUILT[1]).args(case.split(' ')).env("DAVIT_DEVICES", "Isolated:2");
    host
}

#[rstest]
#[case("store host", &["the kernel 'store' faulted at", "hazards.c:11 on the address 0x7f", "never mapped"])]
#[case("copy_from host", &["'copy_from' faulted at", "never mapped"])]
#[case("store null", &["address 0x0, through a null pointer"])]
#[case("store foreign", &["not this device's memory"])]
#[case("recurses cell", &["'recurses' faulted", "past a stack"])]
#[case("divides cell", &["'divides' divided by zero at", "hazards.c:17"])]
#[case("aborts", &["'aborts' aborted at", "hazards.c:15"])]
#[case("exits", &["exited with status 3 during the kernel 'exits'"])]
fn the_host_outlives_a_fault(#[case] case: &str, #[case] fragments: &[&str]) {
    let said = succeed(&mut host(case));
    assert!(fragments.iter().all(|fragment| said.contains(fragment)), "{said}");
}

#[rstest]
fn holds(#[values("globals", "apart", "orphan", "kills", "scribbles")] case: &str) {
    succeed(&mut host(case));
}

#[test]
fn output_stays_in_order() {
    let turns = (0..4).map(|turn| format!("host {turn}\ndevice {turn}\n"));
    assert_eq!(succeed(&mut host("output")), turns.collect::<String>());
}

#[test]
fn a_member_that_was_not_mapped_is_found() {
    let program = build_openmp(&source("member.c"), "member", &["-fopenmp-offload-mandatory"]);
    let run = |devices| Outcome::of(davit("run").args(["--devices", devices]).arg(&program));
    run("cpu").expect(0, &[]);
    let fragments = ["target region at line 11 in main", "member.c:13", "never mapped", "s.p[0:n]"];
    run("isolated").expect(1, &fragments);
}

#[rstest]
fn a_host_pointer_is_an_illegal_address(#[values("-O1", "-G")] flag: &str) {
    let (mut cc, program) = (davit("cc"), scratch(&format!("host_pointer{flag}")));
    succeed(cc.args([flag, "-I", TESTS]).arg(source("host_pointer.cu")).arg("-o").arg(&program));
    let outcome = Outcome::of(command(program).env("DAVIT_DEVICES", "isolated:2"));
    outcome.expect(0, &["'clear(int*)' faulted at", "host_pointer.cu:4", "never mapped"]);
}

#[rstest]
#[case::addresses("-v 4000000", 0, &[])]
#[case::files("-f 1000000", 0, &[])]
#[case::too_few("-f 2000", 1, &["ulimit -f", "it needs at least"])]
fn it_keeps_within_the_process_s_limits(
    #[case] limit: &str,
    #[case] status: i32,
    #[case] said: &[&str],
) {
    let source = format!("{TESTS}/cases/mapper_array_unmaps.c");
    let program = build_openmp(source.as_ref(), &format!("limited{}", limit.replace(' ', "")), &[]);
    let script = format!(r#"ulimit {limit}; davit run --devices isolated:2 "$1""#);
    Outcome::of(shell(&scratch(""), &script).arg(program)).expect(status, said);
}
