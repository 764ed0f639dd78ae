//! The `davit` command.

use std::os::unix::process::ExitStatusExt;

use crate::harness::*;

#[test]
fn devices_lists_what_a_program_would_see() {
    assert_eq!(succeed(&mut davit("devices")).matches(": cpu").count(), 4);
    assert_eq!(succeed(davit("devices").args(["--devices", "CPU:2"])).lines().count(), 2);
    Outcome::of(davit("devices").args(["--devices", "tpu"])).expect(2, &["'tpu'"]);
}

#[test]
fn devices_diagnoses_a_broken_set_up() {
    let describe = |command: &mut std::process::Command| -> serde_json::Value {
        serde_json::from_str(&succeed(command.arg("--json"))).unwrap()
    };
    let sound = describe(&mut davit("devices"));
    assert_eq!(sound["devices"][3]["number"], 3);
    assert!(sound["setup"].as_object().unwrap().values().all(|part| part["ok"] == true), "{sound}");

    let libraries = folder("broken");
    for name in ["libomp.so.5", "libcuda.so", "libcuda.so.1"] {
        std::fs::write(libraries.join(name), "not a library").unwrap();
    }
    let broken = || {
        let mut devices = davit("devices");
        devices.env("LD_LIBRARY_PATH", &libraries).env("DAVIT_CC", "no-such-clang");
        devices
    };
    let listed = Outcome::of(&mut broken()).expect(0, &["no-such-clang", "broken/libomp.so.5"]);
    assert!(listed.contains("broken/libcuda.so"), "{listed}");
    let said = describe(&mut broken());
    assert!(said["setup"]["clang"]["ok"] == false && said["setup"]["libomp"]["ok"] == false);
}

#[test]
fn run_passes_on_arguments_status_and_signals() {
    let shell = |script| {
        Outcome::of(davit("run").args([
            "--devices",
            "cpu",
            "sh",
            "-c",
            script,
            "sh",
            "--devices",
            "a b",
        ]))
    };
    assert_eq!(
        shell("echo \"$DAVIT_DEVICES|$1|$2\"; exit 42").expect(42, &[]),
        "cpu|--devices|a b\n"
    );
    assert_eq!(shell("kill -USR1 $$").status.signal(), Some(libc::SIGUSR1));
    Outcome::of(davit("run").arg("/no/such/program")).expect(127, &["/no/such/program"]);
}

#[test]
fn run_refuses_a_program_that_has_a_runtime_built_in() {
    let (source, program) = (scratch("built_in.c"), scratch("built_in"));
    std::fs::write(&source, "void __tgt_register_lib(void) {} int main(void) {}").unwrap();
    succeed(command("cc").arg(source).arg("-o").arg(&program));
    Outcome::of(davit("run").arg(program)).expect(1, &["linked into it"]);
}

#[test]
fn a_moved_tree_builds_programs_that_run_as_they_are() {
    let tree = scratch("moved, with spaces");
    succeed(command("rm").arg("-rf").arg(&tree));
    succeed(command("cp").arg("-a").arg(prefix()).arg(&tree));
    let davit = || command(tree.join("bin/davit"));
    let (object, program) = (tree.join("structures.o"), tree.join("structures"));
    let flags = ["cc", "-Wall", "-Werror", "-fopenmp-offload-mandatory", "-I", TESTS];
    succeed(
        davit()
            .args(flags)
            .arg("-c")
            .arg(format!("{TESTS}/openmp/structures.cpp"))
            .arg("-o")
            .arg(&object),
    );
    succeed(
        davit().args(flags).arg(object).arg(format!("{TESTS}/proof.c")).arg("-o").arg(&program),
    );
    succeed(&mut command(&program));
    succeed(davit().arg("run").arg(program));
}

#[test]
fn cc_keeps_names_and_lines_for_messages() {
    let program = scratch("named");
    succeed(
        davit("cc")
            .args(["-O2", "-I", TESTS])
            .arg(format!("{TESTS}/misuse.c"))
            .arg("-o")
            .arg(&program),
    );
    Outcome::of(command(program).arg("absent")).expect(1, &["misuse.c:22", "'table[2:3]'"]);
    Outcome::of(davit("cc").env("DAVIT_CC", "no-such-compiler")).expect(1, &["no-such-compiler"]);
}
