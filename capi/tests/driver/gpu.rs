//! Building for a GPU, and running over the test double of its driver.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::*;

/// What `scripts/gpu-fixtures` builds.
pub static FIXTURES: LazyLock<PathBuf> = LazyLock::new(|| {
    succeed(command(format!("{ROOT}/scripts/gpu-fixtures")).arg(scratch("gpu")));
    scratch("gpu")
});

/// Builds an OpenMP program with an image for sm_90.
pub fn gpu_cc(source: &str, name: &str) -> Command {
    let mut cc = command(format!("{ROOT}/scripts/gpu-cc"));
    cc.arg(scratch(name));
    // Fixed addresses make traces comparable.
    cc.args(["-O2", "-Wall", "-Werror", "-no-pie", "-fopenmp-version=60", "-I", TESTS]);
    cc.args(["-fopenmp-offload-mandatory", "-fopenmp-extensions"]);
    cc.arg(Path::new(TESTS).join(source));
    cc
}

/// The flags of `davit cc` for sm_90. With line information, a cubin keeps its PTX for the double to execute.
pub fn for_gpu() -> [String; 4] {
    let sdk = format!("--cuda-path={ROOT}/build/cuda/sdk");
    ["--offload-arch=sm_90", &sdk, "-Xcuda-ptxas", "-lineinfo"].map(String::from)
}

/// Runs `program` over the double, on Davit or else on the library that it was linked with.
pub fn over_double(program: impl AsRef<OsStr>, on_davit: bool) -> Command {
    let davit = on_davit.then(|| prefix().join("lib/davit"));
    let libraries = std::env::join_paths(davit.into_iter().chain([FIXTURES.join("double")]));
    let path = format!("{ROOT}/build/cuda/sdk/bin:{}", std::env::var("PATH").unwrap());
    let mut command = command(program);
    command.env("LD_LIBRARY_PATH", libraries.unwrap()).env("PATH", path);
    command.env("OMP_TARGET_OFFLOAD", "mandatory").env("KMP_WARNINGS", "0");
    command.env_remove("CUDA_VISIBLE_DEVICES");
    if !on_davit {
        // LLVM's library lets go of a pageable source once the call returns, as real drivers allow.
        command.env("DOUBLE_PAGEABLE_BLOCKS", "1");
    }
    command
}

/// Runs a command that must succeed, and returns the double's trace of it.
#[track_caller]
pub fn trace(command: &mut Command, name: &str) -> String {
    let file = scratch(&format!("{name}.trace"));
    std::fs::write(&file, "").unwrap();
    succeed(command.env("DOUBLE_TRACE", &file));
    std::fs::read_to_string(file).unwrap()
}
