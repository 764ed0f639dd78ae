//! Fortran, built by `davit cc`. Each program first makes sure that its regions run on a device.

use std::path::PathBuf;

use rstest::rstest;

use crate::harness::*;

fn build(name: &str, flags: &str) -> PathBuf {
    let (label, script) = (
        format!("fortran-{name}{flags}"),
        format!(r#"davit cc {flags} "$TESTS"/fortran/{{checks,{name}}}.f90 "$1" -o program"#),
    );
    let folder = folder(&label);
    succeed(shell(&folder, &script).arg(proof(&label)));
    folder.join("program")
}

#[rstest]
fn passes(
    #[values("data", "descriptors", "loops", "routines")] name: &str,
    #[values("-O0", "-O2")] flags: &str,
) {
    let program = build(name, flags);
    for devices in ["cpu:2", "isolated:2"] {
        let mut run = command(&program);
        run.env("DAVIT_DEVICES", devices).env("OMP_TARGET_OFFLOAD", "mandatory");
        run.env("OMP_NUM_THREADS", "2");
        assert_eq!(succeed(&mut run), if name == "routines" { "from device 1\n" } else { "" });
    }
}

#[rstest]
fn loops_keep_their_results(
    #[values("nests", "bodies", "teams")] name: &str,
    #[values("-O0", "-O1", "-O2 -g", "-O3 -march=native -ffast-math")] flags: &str,
) {
    let program = build(name, flags);
    for threads in ["1", "3"] {
        let mut run = command(&program);
        run.env("DAVIT_DEVICES", "cpu:2").env("OMP_TARGET_OFFLOAD", "mandatory");
        run.env("OMP_NUM_THREADS", threads);
        assert_eq!(succeed(&mut run), "");
    }
}

/// The device's object for one of the loops in `vectors.F90`, with its imports.
fn device_code(shape: u32, flags: &str) -> String {
    let script = format!(
        r#"davit cc {flags} -DSHAPE={shape} -c "$TESTS"/fortran/vectors.F90 -o host.o
        objcopy --dump-section .llvm.offloading=images host.o
        start=$(LC_ALL=C grep -abo $'\x7fELF' images | sed -n '1s/:.*//p')
        tail -c +$((start + 1)) images > device.o
        objdump -d device.o
        nm -u device.o"#
    );
    succeed(&mut shell(&folder(&format!("fortran-vectors{shape}{flags}")), &script))
}

#[rstest]
#[case::triad(1, "__kmpc_dist_for_static_init_8u")]
#[case::collapsed_stencil(2, "__kmpc_dist_for_static_init_8u")]
#[case::simd_sum(3, "__kmpc_dist_for_static_init_8u")]
#[case::loop_in_a_loop(4, "__kmpc_for_static_init_8u")]
fn a_loop_is_inlined_and_vectorised(#[case] shape: u32, #[case] import: &str) {
    let code = device_code(shape, "-O2");
    assert!(code.contains("addpd") && code.contains(import), "{code}");
    assert!(!code.contains("_static_loop_") && !code.contains("omp_get_num_threads"), "{code}");
}

#[test]
fn the_device_s_code_follows_the_options() {
    assert!(device_code(1, "-O3 -march=x86-64-v3").contains("%ymm"));
    assert!(!device_code(1, "-O3 -fno-vectorize").contains("addpd"));
}

#[test]
fn optimised_files_can_be_built_in_steps() {
    let script = r#"mkdir 'a "b" $c' tmp && cd 'a "b" $c' && export TMPDIR=$PWD/../tmp
        cp "$TESTS"/fortran/checks.f90 'the checks.f90' && cp "$TESTS"/fortran/nests.f90 .
        davit cc -O2 -c 'the checks.f90' && ar rc libchecks.a 'the checks.o'
        davit cc -O2 -fsyntax-only nests.f90
        davit cc -O2 -E nests.f90 > expanded && grep -qi 'program nests' expanded
        davit cc -O2 -S nests.f90 && grep -q llvm.offloading nests.s
        davit cc -O2 -c nests.f90 -o 'the nests.o'
        davit cc 'the nests.o' libchecks.a -o program
        DAVIT_DEVICES=cpu:2 OMP_TARGET_OFFLOAD=mandatory KMP_TEAMS_THREAD_LIMIT=64 ./program
        ls -A "$TMPDIR""#;
    assert_eq!(succeed(&mut shell(&folder("fortran-steps"), script)), "");
}

#[test]
fn a_mistake_in_an_optimised_file_is_reported_once() {
    let script = "printf 'x = (\nend\n' > wrong.f90; davit cc -O2 -c wrong.f90";
    let folder = folder("fortran-mistake");
    let outcome = Outcome::of(&mut shell(&folder, script));
    assert_eq!(outcome.stderr.matches("Unmatched").count(), 1, "{outcome:?}");
    outcome.expect(1, &["wrong.f90:1:"]);
    assert!(!folder.join("wrong.o").exists());
}

#[test]
fn a_message_names_the_array_and_its_declaration() {
    let outcome = Outcome::of(&mut command(build("absent", "-O1")));
    assert!(!outcome.stderr.contains("-g1"), "{outcome:?}");
    outcome.expect(1, &["'pressure' (declared at ", "absent.f90:4)"]);
}

#[test]
fn a_missing_flang_is_named() {
    let mut cc = davit("cc");
    cc.arg(format!("{TESTS}/fortran/absent.f90")).env("DAVIT_FC", "no-such-flang");
    Outcome::of(&mut cc).expect(1, &["DAVIT_FC", "no-such-flang"]);
}

#[test]
fn the_tools_name_arrays_and_lines() {
    let mut run = davit("run");
    let outcome =
        Outcome::of(run.args(["--check", "--profile"]).arg(build("mistakes", "--check -O1")));
    let said = outcome.stderr.replace("\n  ", " ");
    for part in [
        "reads byte 8 of 'field', which the host has changed",
        "the host reads byte 16 of 'field'",
        "of 'total', which",
        "mistakes.f90:10, read at",
        "mistakes.f90:15",
        "mistakes.f90:17",
    ] {
        assert!(said.contains(part), "{part}: {said}");
    }
    assert!(!said.contains("unknown") && !said.contains("FIRModule"), "{said}");
    assert!(outcome.stderr.lines().all(|it| it.chars().count() <= 120), "{}", outcome.stderr);
}
