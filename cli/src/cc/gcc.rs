//! Building with gcc or gfortran, when `DAVIT_CC` or `DAVIT_FC` names one.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use davit_common::setting::parse_switch;
use davit_common::{say, variables};

use super::request::{Kind, Request};
use crate::compilers::{CLANG, FLANG};
use crate::tree::Tree;

/// The compiler for a request, if that is GNU's. Objects alone are linked by gfortran if there is one,
/// since it adds its runtime.
pub fn find(request: &Request<'_>) -> Result<Option<PathBuf>> {
    let has_c = request.has(Kind::Cxx) || request.has_kernels() || request.has(Kind::C);
    let only_links = !has_c && request.has(Kind::Object);
    if request.has(Kind::Fortran) || only_links && FLANG.is_gnu()? {
        return FLANG.is_gnu()?.then(|| FLANG.find()).transpose();
    }
    CLANG.is_gnu()?.then(|| CLANG.find()).transpose()
}

pub fn command(compiler: PathBuf, tree: &Tree, mut request: Request<'_>) -> Result<Command> {
    ensure!(
        !request.has_kernels(),
        "CUDA and HIP files need clang, and {compiler:?} is gcc; unset DAVIT_CC"
    );
    let mut checks = false;
    variables::DAVIT_CC_CHECK.read(&mut checks, parse_switch)?;
    if request.take_flag("--check") | checks {
        say("warning: only clang's and flang's code can be \
            instrumented. `davit run --check` checks this program as \
            it is");
    }
    let is_cxx = request.take_flag("--driver-mode=g++") || request.has(Kind::Cxx);
    let mut command = Command::new(compiler);
    // Ours come first, so that the user's win. A device loads a second copy of the program.
    command.args(["-g1", "-fPIE"]).arg("-isystem").arg(&tree.include);
    command.args((!request.has_option(|it| it == "-fopenacc")).then_some("-fopenmp"));
    if !request.has(Kind::Fortran) {
        // gcc would give the host's answers.
        let routines = [
            "acc_on_device",
            "omp_is_initial_device",
            "omp_get_num_devices",
            "omp_get_initial_device",
        ];
        command.args(routines.map(|it| format!("-fno-builtin-{it}")));
    }
    let links = request.links() && request.0.iter().any(|it| it.is_input());
    command.args(
        (links && !request.has_option(|it| ["-shared", "-r"].contains(&it))).then_some("-pie"),
    );
    if links {
        // Before libgomp, whose calls it is to take. The symbol says that it should.
        command.args(["-Wl,--push-state,--no-as-needed", "-Xlinker"]).arg(tree.library());
        command.arg("-Wl,--pop-state,--defsym=__davit_takes_gcc=1,--export-dynamic-symbol=__davit_takes_gcc");
        command.arg("-L").arg(&tree.lib).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&tree.lib);
    }
    command.args(request.0.iter().flat_map(|it| it.words).map(OsString::as_os_str));
    if links {
        // Nothing refers to the tables of regions and variables.
        command.arg("-Wl,--no-gc-sections");
        if is_cxx || request.has(Kind::Object) {
            command.args(["-Wl,--push-state,--as-needed", "-lstdc++", "-lm", "-Wl,--pop-state"]);
        }
    }
    Ok(command)
}
