//! `davit-cc`, `davit-c++` and `davit-fc`, which take the options that a project has for its GPU.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::request::{Kind, Request};
use super::{Driver, OPENMP_TARGET, complaint, gcc};
use crate::compilers::{CLANG, FLANG};
use crate::tree::Tree;

const NVIDIA: &str = "nvptx64-nvidia-cuda";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

/// Whether one of the compiler's own options does the same, or there is nothing to do on a CPU.
fn is_for_a_gpu(option: &str) -> bool {
    pattern!(
        r"(?x)^-( -(no-)?offload-arch | -cuda-gpu-arch | fopenmp-targets | Xopenmp-target | foffload(-options)?(=|$) | fopenmp=
            | mp(=|$) | acc(=|$) | gpu= | ta= | Minfo | fiopenmp$ | qopenmp$ | qoffload$ | qsmp | qtgtarch )"
    )
    .is_match(option)
}

/// Whether a compiler can link a region with these options.
fn can_build(compiler: &Path, options: &[OsString]) -> Result<bool> {
    let folder = tempfile::TempDir::with_prefix("davit-")?;
    let source = folder.path().join("probe.c");
    std::fs::write(&source, "int main(void) {\n#pragma omp target\n{}\n}\n")?;
    let mut command = Command::new(compiler);
    command.arg("-fopenmp").arg(source).args(options).arg("-o").arg(folder.path().join("probe"));
    Ok(complaint(&mut command)?.is_none())
}

/// clang's options for the CPU and for the NVIDIA GPUs that `asked` names, if it has the tools for those.
fn clang_targets(asked: &str, request: &Request<'_>) -> Result<Vec<OsString>> {
    let numbers = pattern!(r"\b(?:sm_|cc)(\d{2,3}a?)\b").captures_iter(asked);
    let mut gpus: Vec<_> = numbers.map(|it| format!("sm_{}", &it[1])).collect();
    gpus.extend(asked.contains("arch=native").then(|| "native".into()));
    // flang gives every target the same architecture.
    if gpus.is_empty() || request.has(Kind::Fortran) {
        return Ok(Vec::new());
    }
    let targets = [
        format!("-fopenmp-targets={OPENMP_TARGET},{NVIDIA}"),
        format!("-Xopenmp-target={NVIDIA}"),
        format!("--offload-arch={}", gpus.join(",")),
    ]
    .map(OsString::from);
    let finds_tools = pattern!(r"^-(-cuda-path|-ptxas-path|-libomptarget|-sysroot|Xoffload-|B|L)");
    let paths = request.0.iter().filter(|it| finds_tools.is_match(&it.words[0].to_string_lossy()));
    let aliases = ["-L".into(), Tree::find()?.aliases.into()];
    let options: Vec<_> =
        targets.iter().chain(paths.flat_map(|it| it.words)).chain(&aliases).cloned().collect();
    Ok(if can_build(&CLANG.find()?, &options)? { targets.into() } else { Vec::new() })
}

/// As [`super::build`].
pub fn build(args: &[OsString], language: Language) -> Result<Option<Command>> {
    let mut request = Request::read(args);
    if language == Language::Fortran && !request.0.iter().any(|it| it.is_input()) {
        // A question, such as `--version`.
        let mut command = Command::new(FLANG.find()?);
        command.args(args);
        return Ok(Some(command));
    }
    let has_openacc =
        request.has_option(|it| it == "-fopenacc" || pattern!("^-acc(=|$)").is_match(it));
    let taken = request.0.extract_if(.., |it| {
        it.kind == Kind::Option && is_for_a_gpu(&it.words[0].to_string_lossy())
    });
    let taken: Vec<_> = taken.flat_map(|it| it.words).cloned().collect();
    let mut ours: Vec<OsString> =
        Vec::from_iter((language == Language::Cxx).then(|| "--driver-mode=g++".into()));
    if let Some(compiler) = gcc::find(&request)? {
        let own: Vec<_> = taken
            .into_iter()
            .filter(|it| it.as_encoded_bytes().starts_with(b"-foffload"))
            .collect();
        ours.extend(if own.is_empty() || can_build(&compiler, &own)? {
            own
        } else {
            vec!["-foffload=disable".into()]
        });
        ours.extend(has_openacc.then(|| "-fopenacc".into()));
    } else {
        ensure!(!has_openacc, "OpenACC needs gcc; set DAVIT_CC=gcc and DAVIT_FC=gfortran");
        let asked = taken.join(" ".as_ref()).to_string_lossy().into_owned();
        if request.has_kernels() {
            let gpus = pattern!(r"\bsm_\d+a?").find_iter(&asked);
            ours.extend(gpus.map(|it| format!("--kernel-gpu-if-tools={}", it.as_str()).into()));
        } else {
            ours.extend(clang_targets(&asked, &request)?);
        }
    }
    ours.extend(request.0.iter().flat_map(|it| it.words).cloned());
    super::build(&ours, Driver::Davit)
}
