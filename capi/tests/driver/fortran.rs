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
fn passes(#[values("data", "loops", "routines")] name: &str, #[values("-O0", "-O2")] flags: &str) {
    let program = build(name, flags);
    for devices in ["cpu:2", "isolated:2"] {
        let mut run = command(&program);
        run.env("DAVIT_DEVICES", devices).env("OMP_TARGET_OFFLOAD", "mandatory");
        // The limits let libomp give the teams that are asked for, whatever the cores.
        run.env("OMP_NUM_THREADS", "2").env("KMP_TEAMS_THREAD_LIMIT", "64");
        assert_eq!(succeed(&mut run), if name == "routines" { "from device 1\n" } else { "" });
    }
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
