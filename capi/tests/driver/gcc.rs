//! Programs that gcc and gfortran have built, and the wrappers that take a project's options for its GPU.

use std::path::{Path, PathBuf};

use rstest::{Context, rstest};

use crate::harness::*;

/// Builds `source` with no help from Davit, by the compilers in `folder` or else on the path.
pub fn build_by(folder: &Path, source: &str, name: &str, flags: &str) -> PathBuf {
    let (path, program) = (format!("{TESTS}/gcc/{source}"), scratch(&format!("gcc-{name}")));
    let text = std::fs::read_to_string(&path).unwrap();
    let compiler = || {
        let mut compiler = command(folder.join(match source.rsplit('.').next() {
            Some("f90") => "gfortran",
            Some("cpp") => "g++",
            _ => "gcc",
        }));
        compiler.args([
            "-g",
            "-Wall",
            "-Werror",
            "-I",
            TESTS,
            if text.contains("acc ") { "-fopenacc" } else { "-fopenmp" },
        ]);
        // gfortran takes each descriptor that it has filled for one that is unset.
        compiler.args(
            source
                .ends_with("f90")
                .then_some(["-Wno-uninitialized", "-Wno-maybe-uninitialized"])
                .into_iter()
                .flatten(),
        );
        compiler
            .args(flags.split_whitespace())
            .arg(&path)
            .current_dir(crate::harness::folder(&format!("gcc-{name}.modules")));
        compiler
    };
    if text.contains("#ifdef LIBRARY") {
        succeed(
            compiler()
                .args(["-DLIBRARY", "-fPIC", "-shared", "-o"])
                .arg(scratch(&format!("gcc-{name}.so"))),
        );
    }
    succeed(compiler().arg("-o").arg(&program));
    program
}

fn build(source: &str, name: &str, flags: &str) -> PathBuf {
    build_by("".as_ref(), source, name, flags)
}

/// On libgomp's fallback each would fail, since the host's data would change.
#[rstest]
fn runs_on_separate_memory(
    #[values("openmp.c", "objects.cpp", "arrays.f90", "openacc.c", "openacc_arrays.f90")]
    source: &str,
    #[values("-O0", "-O2 -s")] flags: &str,
) {
    let program = build(source, &format!("{source}{}", &flags[..3]), flags);
    assert!(!command(&program).output().unwrap().status.success());
    for devices in ["cpu:2", "isolated:2"] {
        succeed(
            davit("run")
                .args(["--devices", devices])
                .arg(&program)
                .env("OMP_TARGET_OFFLOAD", "mandatory"),
        );
    }
}

const SEPARATE: &str = "devices 4, local 1, global 2, sum 14950\n";
const SHARED: &str = "devices 4, local 2, global 2, sum 14950\n";
const LIBGOMP_S: &str = "devices 0, local 2, global 2, sum 4950\n";

#[rstest]
#[case::movable("-DGLOBAL", SEPARATE, &[])]
#[case::fixed("-no-pie", SEPARATE, &[])]
#[case::fixed_with_a_global("-no-pie -DGLOBAL", SHARED, &["all of its data is shared", "-pie"])]
#[case::without_tables("-Wl,--gc-sections -DGLOBAL", SHARED, &["all of its data is shared", "--gc-sections"])]
fn what_cannot_be_separate_is_shared_and_said(
    #[case] flags: &str,
    #[case] wanted: &str,
    #[case] said: &[&str],
) {
    let program = build("where.c", &format!("where{}", flags.replace([' ', ','], "")), flags);
    assert_eq!(Outcome::of(davit("run").arg(&program)).expect(0, said), wanted);
    if flags != "-DGLOBAL" {
        let remedy = if flags.contains("pie") { "-pie" } else { "--gc-sections" };
        Outcome::of(davit("run").args(["--devices", "isolated"]).arg(&program))
            .expect(1, &[remedy]);
    }
}

#[rstest]
#[case::only_linked(r#"gcc -fopenmp "$0" -Wl,--no-as-needed,-rpath,"$PREFIX/lib" "$PREFIX/lib/libdavit.so"; ./a.out"#, LIBGOMP_S)]
#[case::turned_off(r#"gcc -fopenmp "$0"; DAVIT_GCC=0 davit run ./a.out"#, LIBGOMP_S)]
#[case::disabled(r#"gcc -fopenmp "$0"; OMP_TARGET_OFFLOAD=disabled davit run ./a.out"#, LIBGOMP_S)]
#[case::zero_copy(r#"gcc -fopenmp -DGLOBAL "$0"; DAVIT_ZERO_COPY=1 davit run ./a.out"#, SHARED)]
#[case::by_davit_cc(r#"DAVIT_CC=gcc davit cc -DGLOBAL -Wl,--gc-sections "$0"; ./a.out"#, SEPARATE)]
#[case::gcc_s_options(
    r#"DAVIT_CC=gcc davit-cc -fopenmp -foffload=amdgcn-amdhsa=-march=gfx908 "$0"; ./a.out"#,
    SEPARATE
)]
#[case::clang_s_for_gcc(r#"export DAVIT_CC=gcc; davit-c++ -fopenmp=libomp --offload-arch=sm_80 -c "$0"; davit-c++ where.o; ./a.out"#, SEPARATE)]
#[case::clang_s(r#"davit-cc -fopenmp -fopenmp-targets=nvptx64 -Xopenmp-target -march=sm_80 --cuda-path=/none "$0"; ./a.out"#, SEPARATE)]
#[case::amd_s(r#"davit-cc -fopenmp --offload-arch=gfx90a "$0"; ./a.out"#, SEPARATE)]
#[case::nvidia_s(
    r#"davit-c++ -mp=gpu -gpu=cc80,managed -Minfo=mp --cuda-path=/none -x c++ "$0"; ./a.out"#,
    SEPARATE
)]
fn takes_the_constructs_only_if_asked(
    #[case] script: &str,
    #[case] wanted: &str,
    #[context] case: Context,
) {
    let script = script.replace("$0", "$TESTS/gcc/where.c");
    assert_eq!(
        succeed(&mut shell(&folder(&format!("gcc-{}", case.description.unwrap())), &script)),
        wanted
    );
}

/// libomp has most of libgomp's names, and some distributions give it that one too.
#[test]
fn another_runtime_under_libgomp_s_name_keeps_its_calls() {
    let script = r#"ln -s "$(clang-22 -print-file-name=libomp.so.5)" libgomp.so.1
        printf '%s\n' '#include <omp.h>' 'int main(void) { return omp_get_default_device(); }' | gcc -fopenmp -x c -
        LD_LIBRARY_PATH=. davit run ./a.out; LD_LIBRARY_PATH=. ldd a.out"#;
    assert!(succeed(&mut shell(&folder("gcc-libomp"), script)).contains("./libgomp.so.1"));
}

#[test]
fn cmake_takes_the_wrappers() {
    let script = r#"
        printf '%s\n' 'cmake_minimum_required(VERSION 3.20)' 'project(p C CXX Fortran)' 'find_package(OpenMP REQUIRED)' \
          "add_executable(where $TESTS/gcc/where.c)" "add_executable(arrays $1)" >CMakeLists.txt
        CC=davit-cc CXX=davit-c++ FC=davit-fc CFLAGS=-foffload=nvptx-none FFLAGS="$2" cmake -B build >/dev/null
        cmake --build build >/dev/null
        DAVIT_DEVICES=cpu:2 build/arrays >/dev/null; build/where"#;
    let mut gnu = shell(&folder("wrappers-gnu"), script);
    gnu.args([&format!("{TESTS}/gcc/openacc_arrays.f90"), "-acc -gpu=cc80"]);
    assert_eq!(succeed(gnu.env("DAVIT_CC", "gcc").env("DAVIT_FC", "gfortran")), SEPARATE);
    let mut llvm = shell(&folder("wrappers-llvm"), script);
    llvm.arg(format!("{TESTS}/../examples/saxpy.f90")).arg("--offload-arch=gfx90a");
    assert_eq!(succeed(&mut llvm), SEPARATE);
}

#[test]
fn mistakes_are_named_with_their_lines() {
    let program = build("mistakes.c", "mistakes", "-O1");
    let run = |options: &[&str], mistake| {
        Outcome::of(davit("run").args(options).arg(&program).arg(mistake))
    };
    run(&["--check"], "stale")
        .expect(1, &["reads byte 0 of 'field'", "mistakes.c:10", "mistakes.c:14"]);
    run(&["--profile"], "stale").expect(0, &["1 kernel", "mistakes.c:13", "field"]);
    run(&[], "absent").expect(1, &["mistakes.c:18: in main", "must be present"]);
    run(&[], "longer").expect(1, &["mistakes.c:20", "only 8 bytes"]);
    run(&[], "freed").expect(1, &["mistakes.c:23", "acc_unmap_data"]);
}
