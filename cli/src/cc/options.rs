//! The options that apply to files with kernels.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use davit_common::setting::parse_switch;
use davit_common::variables;
use davit_compiler::cpu::Level;

use super::request::{Kind, Request};
use crate::tree::Tree;

/// The first architecture whose lanes are scheduled independently, as on the CPU.
const OLDEST_GPU: u32 = 70;

pub struct Gpu {
    pub name: String,
    pub number: u32,
    /// Whether it gets no image without NVIDIA's tools.
    pub needs_tools: bool,
    /// The option for the version of PTX that it needs.
    pub ptx: &'static str,
}

pub struct Options {
    pub compiler: PathBuf,
    /// For every pass over a source file, ending with the user's.
    pub common: Vec<OsString>,
    /// For the passes over device code.
    pub for_devices: Vec<String>,
    pub include: PathBuf,
    pub cuda_path: Option<PathBuf>,
    pub is_relocatable: bool,
    /// Whether the host's code has OpenMP.
    pub has_openmp: bool,
    pub gpus: Vec<Gpu>,
    /// The instruction sets that the CPU gets images for.
    pub levels: Vec<Level>,
    pub debugs_kernels: bool,
    pub explains: bool,
    /// Whether all code is instrumented for the checker.
    pub checks: bool,
    /// What the names start with of the files that get the CPU's final IR.
    pub keeps_ir: Option<String>,
}

impl Gpu {
    pub fn named(name: &str) -> Result<Self> {
        let name = name.trim().to_ascii_lowercase();
        let number = name.strip_prefix("sm_").map(|rest| rest.trim_end_matches(['a', 'f']).parse());
        match number {
            Some(Ok(number @ OLDEST_GPU..=90)) => {
                Ok(Self { name, number, needs_tools: false, ptx: "--cuda-feature=+ptx80" })
            }
            Some(Ok(number @ 91..)) => {
                Ok(Self { name, number, needs_tools: false, ptx: "--cuda-feature=+ptx88" })
            }
            _ => bail!(
                "cannot build kernels for {name:?}; name an NVIDIA GPU, from sm_{OLDEST_GPU} up"
            ),
        }
    }
}

/// Those that some lists name, or else all.
fn levels(lists: &[String]) -> Result<Vec<Level>> {
    let find = |name: &str| {
        let found = Level::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name.trim()));
        found.with_context(|| {
            format!("--kernel-cpu takes {}, not {name:?}", Level::ALL.map(Level::name).join(", "))
        })
    };
    let named: Vec<_> =
        lists.iter().flat_map(|it| it.split(',')).map(find).collect::<Result<_>>()?;
    Ok(Level::ALL.into_iter().filter(|it| named.is_empty() || named.contains(it)).collect())
}

impl Options {
    /// Takes those that are about kernels alone out of `request`.
    pub fn new(compiler: PathBuf, tree: &Tree, request: &mut Request<'_>) -> Result<Self> {
        let names = ["--kernel-gpu", "--offload-arch", "--cuda-gpu-arch"];
        let [sure, optional] =
            [&names[..if request.has_kernels() { 3 } else { 1 }], &["--kernel-gpu-if-tools"]]
                .map(|it| request.take(it));
        let mut gpus = Vec::<Gpu>::new();
        for (list, needs_tools) in
            sure.iter().map(|it| (it, false)).chain(optional.iter().map(|it| (it, true)))
        {
            for gpu in list.split(',').map(Gpu::named).collect::<Result<Vec<_>>>()? {
                gpus.extend(
                    gpus.iter().all(|it| it.name != gpu.name).then_some(Gpu { needs_tools, ..gpu }),
                );
            }
        }
        let flags = [
            "-G",
            "--explain-kernels",
            "-fgpu-rdc",
            "-fcuda-rdc",
            "--openmp-on-request",
            "--hip-by-default",
        ];
        let [debugs_kernels, explains, rdc, old_rdc, on_request, _] =
            flags.map(|it| request.take_flag(it));
        let mut checks = false;
        variables::DAVIT_CC_CHECK.read(&mut checks, parse_switch)?;
        checks |= request.take_flag("--check");
        let has_openmp = !on_request || request.has_option(|it| it.starts_with("-fopenmp"));
        let for_devices = request.take(&["--kernel-option"]);
        let cuda_path = request
            .words_of(Kind::Option)
            .filter_map(|it| it.to_str()?.strip_prefix("--cuda-path="))
            .last()
            .map(Into::into);
        let (keeps_ir, levels) =
            (request.take(&["--keep-kernel-ir"]).pop(), levels(&request.take(&["--kernel-cpu"]))?);

        let fixed = "--driver-mode=g++ -Qunused-arguments -Wno-unknown-cuda-version \
                     --no-cuda-version-check -nogpuinc -D__CUDACC__";
        let mut common: Vec<OsString> = fixed.split(' ').map(Into::into).collect();
        let modes = request.take(&["--default-stream", "-fgpu-default-stream"]);
        match modes.last().map(|mode| mode.trim().to_ascii_lowercase()).as_deref() {
            Some("per-thread") => common.push("-DCUDA_API_PER_THREAD_DEFAULT_STREAM".into()),
            None | Some("legacy") => {}
            Some(mode) => bail!("there is no default stream {mode:?}; say legacy or per-thread"),
        }
        // With -I, so that no SDK's headers come first.
        let include = tree.kernel_include();
        common.extend([
            "-I".into(),
            include.clone().into(),
            "-isystem".into(),
            tree.include.clone().into(),
        ]);
        common.extend((rdc || old_rdc).then(|| "-D__CUDACC_RDC__".into()));
        common.extend(request.words_of(Kind::Option).cloned());
        Ok(Self {
            compiler,
            common,
            for_devices,
            cuda_path,
            has_openmp,
            is_relocatable: rdc || old_rdc,
            include,
            gpus,
            levels,
            debugs_kernels,
            explains,
            checks,
            keeps_ir,
        })
    }
}
