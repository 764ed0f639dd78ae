//! Installing, packing, and building against the result. `scripts/try-release` has the slow checks.

use std::path::PathBuf;

use crate::harness::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `make` for one target that installs. Its files have been built already.
fn make(target: &str) -> String {
    format!(r#"make -s -C "{ROOT}" -o build {target}"#)
}

/// A copy of the tree under test, somewhere else.
fn moved(name: &str) -> PathBuf {
    let folder = folder(name);
    succeed(command("cp").arg("-a").arg(prefix()).arg(folder.join("tree")));
    folder
}

#[test]
fn uninstalling_undoes_installing_and_neither_touches_llvm_s_library() {
    let (install, uninstall) = (make("install"), make("uninstall"));
    let script = format!(
        r#"mkdir -p 'a root'/usr/{{lib,bin}}; echo llvm >'a root'/usr/lib/libomptarget.so.22.1
        find . | sort >../before
        where=(DESTDIR="$PWD/a root" PREFIX=/usr)
        {install} "${{where[@]}}"; {install} "${{where[@]}}"
        'a root'/usr/bin/davit run true; grep -qx llvm 'a root'/usr/lib/libomptarget*
        {uninstall} "${{where[@]}}"
        find . | sort | diff ../before -
        {uninstall} "${{where[@]}}""#
    );
    let outcome = Outcome::of(&mut shell(&folder("destdir"), &script));
    assert_eq!(outcome.expect(2, &["Check PREFIX"]).matches("removed Davit").count(), 1);
}

#[test]
fn the_demo_runs_from_the_tarball_and_from_the_debian_package() {
    let script = format!(
        r#""{ROOT}"/scripts/dist "$PREFIX" {VERSION} .
        tar -xf davit-{VERSION}-x86_64-linux.tar.gz; dpkg-deb -x davit_{VERSION}_amd64.deb root
        for tree in "$PWD"/davit-{VERSION}-x86_64-linux "$PWD"/root/usr; do
          "$tree"/bin/davit cc -O2 "$tree"/share/davit/examples/heat.c -lm
          ./a.out | grep "on device 0, through $tree/"
        done"#
    );
    assert_eq!(succeed(&mut shell(&folder("dist"), &script)).matches("4000 kernels").count(), 2);
}

#[test]
fn cmake_and_pkg_config_find_a_moved_tree() {
    let script = r#"
        cmake -S tree/share/davit/examples -B out -DCMAKE_PREFIX_PATH="$PWD/tree" -DCMAKE_C_COMPILER="$1"
        cmake --build out
        out/heat | grep "through $PWD/tree/"
        export PKG_CONFIG_PATH=$PWD/tree/lib/pkgconfig
        cc tree/share/davit/examples/first.c $(pkg-config --cflags --libs davit)
        for program in out/first ./a.out; do
          $program out/libkernels.so; ldd $program | grep "libdavit.so => $PWD/tree/"
        done"#;
    succeed(shell(&moved("cmake"), script).arg(clang()));
}

#[test]
fn davit_cc_serves_make_and_cmake_for_three_languages() {
    let script = r#"
        cp "$TESTS"/{../examples/{heat.c,saxpy.f90},openmp/globals.cpp,check.h,fortran/{checks,data}.f90} .
        export CC="davit cc" CXX="davit cc" FC="davit cc" CXXFLAGS=-fopenmp-version=52 OMP_TARGET_OFFLOAD=mandatory
        printf '%s\n' 'LDLIBS = -lm' 'saxpy: saxpy.o' '%.o: %.f90; $(FC) -c $<' >Makefile
        make heat globals saxpy; ./heat; ./globals; ./saxpy
        printf '%s\n' 'cmake_minimum_required(VERSION 3.24)' 'project(all C CXX Fortran)' \
          'add_executable(heat heat.c)' 'target_link_libraries(heat m)' \
          'add_executable(globals globals.cpp)' 'add_executable(data data.f90 checks.f90)' >CMakeLists.txt
        cmake -B out -DCMAKE_BUILD_TYPE=Release; cmake --build out
        out/heat; out/globals; out/data"#;
    let said = succeed(&mut shell(&folder("build-systems"), script));
    assert_eq!(said.matches("on device 0").count(), 2, "{said}");
}

#[test]
fn the_man_page_and_completions_follow_the_command() {
    let files = [
        "man/man1/davit-run.1",
        "bash-completion/completions/davit",
        "zsh/site-functions/_davit",
        "fish/vendor_completions.d/davit.fish",
    ];
    for file in files {
        let text = std::fs::read_to_string(prefix().join("share").join(file)).unwrap();
        assert!(text.replace('\\', "").contains("device-per-rank"), "{file}");
    }
}
