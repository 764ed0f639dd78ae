//! Binaries from the older compilers that `scripts/setup` has put in `build/compilers`. That is
//! clang 19 in CI, and also 20 and 21, and libomp 22, under `make test-release`.

use std::path::{Path, PathBuf};

use rstest::rstest;

use crate::harness::*;

/// The programs that need a later clang, and which. Before 22 it drops the step of `a[1:3:2]`.
const TOO_NEW: [(&str, u32); 1] = [("strided", 22)];

/// clang 20 asks the linker for a plug-in that conda-forge's build lacks.
fn repair(version: u32) -> Option<&'static str> {
    (version == 20).then_some("-Wl,--device-compiler=-fno-lto")
}

/// Each compiler's version and tree.
fn compilers() -> impl Iterator<Item = (u32, PathBuf)> {
    let home = |version| (version, PathBuf::from(format!("{ROOT}/build/compilers/{version}")));
    (19..22).map(home).filter(|(version, home)| *version == 19 || home.exists())
}

fn run(program: &Path) {
    let newest = PathBuf::from(format!("{ROOT}/build/libomp-22/lib/libomp.so"));
    for libomp in ["libomp.so.5".into()].into_iter().chain(newest.exists().then_some(newest)) {
        let mut run = davit("run");
        succeed(run.arg(program).env("OMP_TARGET_OFFLOAD", "mandatory").env("LD_PRELOAD", libomp));
    }
}

#[rstest]
fn passes(
    #[files("tests/cases/*.c")]
    #[files("tests/openmp/*.c*")]
    #[exclude("interop.c")]
    source: PathBuf,
) {
    let name = source.file_stem().unwrap().to_str().unwrap();
    let needed = TOO_NEW.iter().find(|(other, _)| *other == name).map_or(0, |&(_, first)| first);
    for (version, home) in compilers().filter(|(version, _)| *version >= needed) {
        let (own, davit) = (home.display(), prefix().display().to_string());
        let flags = [
            "-fopenmp-offload-mandatory".into(),
            "-fopenmp-version=52".into(),
            format!("-I{davit}/include"),
            "-nogpulib".into(),
            format!("-L{davit}/lib/davit"),
            format!("-L{own}/lib"),
        ];
        let flags: Vec<_> = flags.iter().map(String::as_str).chain(repair(version)).collect();
        run(&build_with(&home.join("bin/clang"), &source, &format!("{name}-{version}"), &flags));
    }
}

#[test]
fn davit_cc_drives_each_of_them() {
    for (version, home) in compilers() {
        let script = r#"davit cc -O1 "$TESTS"/../examples/heat.c -lm "$@"; ./a.out"#;
        let mut build = shell(&folder(&format!("cc-{version}")), script);
        build.args(repair(version)).env("DAVIT_CC", home.join("bin/clang"));
        assert!(succeed(&mut build).contains("on device 0"));
    }
}
