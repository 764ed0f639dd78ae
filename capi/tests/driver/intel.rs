//! Intel's offload API.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;

use crate::harness::*;

/// Builds a file with `compiler` and pkg-config alone.
fn build(compiler: &str, source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let script = r#""$@" $(pkg-config --cflags --libs davit-intel)"#;
    let mut shell = command("sh");
    shell.env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig")).current_dir(scratch(""));
    shell.args(["-c", script, "sh", compiler, "-O1", "-g", "-Wall", "-Werror", "-I", TESTS]);
    succeed(shell.arg(format!("{TESTS}/{source}")).args(flags).args(["-o", name]));
    scratch(name)
}

fn library(compiler: &str, name: &str) -> PathBuf {
    build(compiler, "intel/device.c", name, &["-fopenmp", "-shared", "-fPIC"])
}

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| library("cc", "intel.so"));
static PROBE: LazyLock<PathBuf> =
    LazyLock::new(|| build("cc", "intel/probe.c", "intel-probe", &[]));

/// `settings` are like `A=1 B=2`.
fn probe(case: &str, settings: &str) -> Command {
    let mut probe = command(&*PROBE);
    probe.arg(&*LIBRARY).arg(case).env("DAVIT_DEVICES", "isolated:2").current_dir("/");
    probe.envs(settings.split_whitespace().filter_map(|setting| setting.split_once('=')));
    probe
}

#[rstest]
fn passes(#[values("variables", "calls")] name: &str, #[values("cc", "clang-22")] compiler: &str) {
    let output = format!("intel-{name}-{compiler}");
    let image = library(compiler, &format!("{output}.so"));
    let program = build(compiler, &format!("intel/{name}.c"), &output, &["-fopenmp"]);
    for devices in ["cpu:2", "isolated:2"] {
        Outcome::of(command(&program).arg(&image).env("DAVIT_DEVICES", devices))
            .expect(0, &["a.c:12: "]);
    }
}

#[rstest]
fn an_executable_is_the_device_s_process(#[values("-pie", "-no-pie")] kind: &str) {
    let image = build(
        "cc",
        "intel/device.c",
        &format!("intel{kind}"),
        &["-fopenmp", "-DEXECUTABLE", "-rdynamic", kind],
    );
    let run = |program: &PathBuf, devices| {
        Outcome::of(command(program).arg(&image).arg("executable").env("DAVIT_DEVICES", devices))
    };
    run(&PROBE, "isolated:2").expect(0, &["a second executable"]);
    run(&PROBE, "cpu").expect(3, &["needs an isolated device"]);
    let variables = build("cc", "intel/variables.c", &format!("intel-variables{kind}"), &[]);
    run(&variables, "isolated:2").expect(0, &["a.c:12: "]);
}

#[test]
fn the_checker_names_intel_s_variables_and_lines() {
    build("cc", "../examples/intel/device.c", "stale-device.so", &["-shared", "-fPIC"]);
    let host = build("cc", "intel/stale.c", "intel-stale", &[]);
    let stale =
        ["reads byte 8 of 'values', which the host", "mapped at a.c:10, read at ", "device.c:"];
    Outcome::of(command(&host).env("DAVIT_CHECK", "1")).expect(1, &stale);
    pass_check(command(host).arg("fixed"));
}

#[test]
fn the_example_runs() {
    build("cc", "../examples/intel/device.c", "device.so", &["-shared", "-fPIC"]);
    let host = build("cc", "../examples/intel/host.c", "intel-example", &[]);
    let printed = pass_check(&mut command(&host));
    assert_eq!(printed, "device 0 took 44 bytes and gave 40; the sum is 100\n");
    let profiled = Outcome::of(command(host).env("DAVIT_PROFILE", "1"));
    assert_eq!(
        profiled.expect(0, &["1 kernel took", "host.c:25  scale", "32 B to devices"]),
        printed
    );
}

#[rstest]
#[case("c++", "-std=c++98")]
#[case("clang++-22", "-std=c++20")]
fn the_allocator_gives_shared_memory(#[case] compiler: &str, #[case] standard: &str) {
    let program =
        build(compiler, "intel/allocator.cpp", &format!("allocator{standard}"), &[standard]);
    succeed(command(program).env("DAVIT_DEVICES", "isolated"));
}

#[test]
fn settings_reach_openmp_s_regions() {
    let mut cc = davit("cc");
    cc.args(["-fopenmp-offload-mandatory", "-I", TESTS]).arg(format!("{TESTS}/intel/region.c"));
    succeed(cc.arg("-o").arg(scratch("intel-region")));
    for devices in ["cpu:2", "isolated:2"] {
        succeed(command(scratch("intel-region")).env("DAVIT_DEVICES", devices));
    }
}

#[rstest]
#[case("init", "DAVIT_DEVICES=cpu:3", "registered 0, used 3, ")]
#[case("init", "DAVIT_DEVICES=cpu:3 OFFLOAD_INIT=On_Start", "registered 3, used 3, ")]
#[case("init", "DAVIT_DEVICES=cpu:3 OFFLOAD_INIT=on_offload", "registered 0, used 1, ")]
#[case("facts", "DAVIT_DEVICES=cpu:3 OFFLOAD_DEVICES=2,0", "\n1 is 0: ")]
#[case("facts", "OFFLOAD_DEVICES=1[0],0", "0 is 1: 1 cores")]
#[case("facts", "A=1 MIC_A=2", "K, 1 - -, in / with -\n1 is 1")]
#[case("facts", "MIC_ENV_PREFIX=P C=0 P_A=1 P_B=2 P_1_A=3", "K, 1 2 -, in / with -\n1 is 1")]
#[case("facts", "MIC_ENV_PREFIX=P P_A=1 P_B=2 P_1_ENV=A=3|C=4", "K, 3 2 4, in")]
#[case("facts", "MIC_STACKSIZE=20480", " 20480K, ")]
#[case("facts", "MIC_STACKSIZE=1m", " 1024K, ")]
#[case("facts", "MIC_PROXY_FS_ROOT=/usr MIC_LD_LIBRARY_PATH=/opt", "in /usr with /opt\n")]
#[case("memory", "", "huge 0, ready 0")]
#[case("memory", "MIC_USE_2MB_BUFFERS=64K", "huge 1, ready 0")]
#[case("memory", "MIC_BUFFERSIZE=16M", "huge 0, ready 1")]
#[case("sleeps", "OFFLOAD_ACTIVE_WAIT=0 OFFLOAD_DEVICES=0", "slept 1")]
#[case("default", "OMP_DEFAULT_DEVICE=1", "on 1")]
#[case("report", "", "from the device\nfrom the device\nfrom the device\n")]
#[case("report", "H_TRACE=1", "offload 2 at a.c:12 on device 0 sent 4 and received 0 bytes")]
#[case("report", "H_TRACE=2", "offload 0: Compute took ")]
fn a_variable_has_its_effect(#[case] case: &str, #[case] settings: &str, #[case] effect: &str) {
    let said = succeed(&mut probe(case, settings));
    assert!(said.contains(effect), "{said}");
}

#[rstest]
#[case("optional", "OFFLOAD_DEVICES=none", &["b.c:2: there is no device"])]
#[case("optional", "OFFLOAD_DEVICES=0,7", &["warning: OFFLOAD_DEVICES", "b.c:2"])]
#[case("default", "MIC_STACKSIZE=17", &["MIC_STACKSIZE", "a multiple of 4K"])]
#[case("default", "OFFLOAD_REPORT=lots", &["OFFLOAD_REPORT"])]
#[case("crash", "", &["a.c:12: device 0: the kernel 'crash' aborted", "b.c:2"])]
fn a_mandatory_offload_without_a_status_is_fatal(
    #[case] case: &str,
    #[case] settings: &str,
    #[case] fragments: &[&str],
) {
    Outcome::of(&mut probe(case, settings)).expect(1, fragments);
}

#[test]
fn reports_have_intel_s_form() {
    let report =
        |settings: &str| succeed(&mut probe("report", &format!("MIC_PROXY_IO=0 {settings}")));
    assert_eq!(report(""), "");
    let shape = |text: String| {
        text.lines()
            .map(|line| {
                if line.ends_with("(seconds)") { &line[..44] } else { line }.to_owned() + "\n"
            })
            .collect::<String>()
    };
    let second = "\
        [Offload] [MIC 0] [File]                    a.c\n\
        [Offload] [MIC 0] [Line]                    12\n\
        [Offload] [MIC 0] [Tag]                     Tag 0\n\
        [Offload] [HOST]  [Tag 0] [CPU Time]        \n\
        [Offload] [MIC 0] [Tag 0] [CPU->MIC Data]   4 (bytes)\n\
        [Offload] [MIC 0] [Tag 0] [MIC Time]        \n\
        [Offload] [MIC 0] [Tag 0] [MIC->CPU Data]   0 (bytes)\n";
    assert_eq!(shape(report("OFFLOAD_REPORT=2")), second);
    assert_eq!(report("OFFLOAD_REPORT=1").lines().count(), 5);
    let third = report("OFFLOAD_REPORT=3");
    assert!(
        third.contains("[Var]             x  IN  4 bytes") && third.contains("[State]"),
        "{third}"
    );
    let times = report("H_TIME=1");
    let count = |text| times.matches(text).count();
    assert_eq!(
        [count(" MHz"), count("a.c:12: 3 offloads"), count("host: "), count("target: ")],
        [1, 1, 20, 9]
    );
}

#[test]
fn a_process_that_is_killed_has_died() {
    Outcome::of(&mut probe("kills", "OFFLOAD_DEVICES=0")).expect(0, &["killed by signal 9"]);
}
