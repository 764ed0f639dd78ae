//! Binaries from the other compilers that `scripts/setup` has put in `build/compilers`. That is clang 19
//! in CI, and also 20, 21 and 23, libomp 22 and the newest gcc under `make test-release`.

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
    [19, 20, 21, 23].into_iter().map(home).filter(|(version, home)| *version == 19 || home.exists())
}

fn driver(version: u32, home: &Path) -> PathBuf {
    if version == 23 { format!("{ROOT}/scripts/clang-23").into() } else { home.join("bin/clang") }
}

/// With the compiler's own libomp, and with 22's if that is newer.
fn run(program: &Path, version: u32, home: &Path) {
    let newest = Some(PathBuf::from(format!("{ROOT}/build/libomp-22")))
        .filter(|it| it.exists() && version < 22);
    for home in [home.to_owned()].into_iter().chain(newest) {
        // Debian and conda-forge give it different names.
        let links = folder(&format!("{}.libomp", program.file_name().unwrap().display()));
        for name in ["libomp.so", "libomp.so.5"] {
            std::os::unix::fs::symlink(home.join("lib/libomp.so"), links.join(name)).unwrap();
        }
        let mut run = davit("run");
        succeed(
            run.arg(program).env("OMP_TARGET_OFFLOAD", "mandatory").env("LD_LIBRARY_PATH", links),
        );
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
            "--gcc-toolchain=/usr".into(),
            "--sysroot=/".into(),
            format!("-L{davit}/lib/davit"),
            format!("-L{own}/lib"),
        ];
        let flags: Vec<_> = flags.iter().map(String::as_str).chain(repair(version)).collect();
        run(
            &build_with(&driver(version, &home), &source, &format!("{name}-{version}"), &flags),
            version,
            &home,
        );
    }
}

#[test]
fn davit_cc_drives_each_of_them() {
    for (version, home) in compilers() {
        let script = r#"davit cc -O1 "$TESTS"/../examples/heat.c -lm "$@"; ./a.out"#;
        let mut build = shell(&folder(&format!("cc-{version}")), script);
        build.args(repair(version)).env("DAVIT_CC", driver(version, &home));
        assert!(succeed(&mut build).contains("on device 0"));
    }
}

#[rstest]
fn what_clang_23_changes_is_right(#[values("strides", "nullify")] name: &str) {
    let (source, flags) = (
        PathBuf::from(format!("{TESTS}/newer/{name}.c")),
        ["-fopenmp-version=61", "-Wno-source-uses-openmp"],
    );
    let newest = compilers().filter(|it| it.0 == 23).map(|it| (23, driver(23, &it.1)));
    for (version, compiler) in newest.chain((name == "strides").then(|| (22, clang()))) {
        let program = build_with(&compiler, &source, &format!("{name}-{version}"), &flags);
        for devices in ["cpu", "isolated"] {
            succeed(davit("run").args(["--devices", devices]).arg(&program));
        }
    }
}

/// conda-forge's build leaves out the tables, so the program has the host's memory.
#[test]
fn the_newest_gcc_s_regions_run_on_a_device() {
    let newest = PathBuf::from(format!("{ROOT}/build/compilers/gcc/bin"));
    let (folder, flags) = if newest.exists() {
        (newest, "-fno-builtin")
    } else {
        (PathBuf::new(), "-Wl,--gc-sections")
    };
    let program = crate::gcc::build_by(&folder, "where.c", "newest", flags);
    let said = Outcome::of(davit("run").arg("--profile").arg(program))
        .expect(0, &["is shared", "1 kernel"]);
    assert_eq!(said, "devices 4, local 2, global 2, sum 14950\n");
}
