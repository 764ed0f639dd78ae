//! The native API's examples and tests, built by the system's compiler through pkg-config alone.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rstest::rstest;

use crate::harness::*;

pub fn build(source: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let script =
        r#"cc -std=gnu99 -O1 -g -Wall -Werror -pthread "$@" $(pkg-config --cflags --libs davit)"#;
    let mut shell = command("sh");
    shell
        .env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig"))
        .args(["-c", script, "sh", "-I", TESTS]);
    succeed(shell.args(flags).arg(source).arg("-o").arg(scratch(name)));
    scratch(name)
}

static KERNELS: LazyLock<PathBuf> = LazyLock::new(|| {
    build(format!("{TESTS}/../examples/kernels.c").as_ref(), "kernels.so", &["-shared", "-fPIC"])
});
static PROBES: LazyLock<PathBuf> = LazyLock::new(|| {
    build(format!("{TESTS}/probes.c").as_ref(), "probes.so", &["-shared", "-fPIC"])
});

#[rstest]
fn an_example_checks_its_results(#[values("first", "pipeline", "threads")] name: &str) {
    let program = build(format!("{TESTS}/../examples/{name}.c").as_ref(), name, &[]);
    for zero_copy in ["0", "1"] {
        succeed(command(&program).arg(&*KERNELS).env("DAVIT_ZERO_COPY", zero_copy));
    }
    pass_check(command(&program).arg(&*KERNELS));
}

#[test]
fn a_pragma_and_the_native_api_share_one_table() {
    let sources = ["../examples/mixed.c", "proof.c"].map(|name| format!("{TESTS}/{name}"));
    succeed(
        davit("cc")
            .args(["-Wall", "-Werror", "-fopenmp-offload-mandatory"])
            .args(sources)
            .arg("-o")
            .arg(scratch("mixed")),
    );
    succeed(command(scratch("mixed")).arg(&*KERNELS));
    pass_check(command(scratch("mixed")).arg(&*KERNELS));
}

#[rstest]
fn passes(#[files("tests/native/*.c")] source: PathBuf) {
    let name = format!("native-{}", source.file_stem().unwrap().display());
    succeed(command(build(&source, &name, &[])).arg(&*PROBES));
}
