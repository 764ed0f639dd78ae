//! The options that apply to files with kernels.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use davit_compiler::cpu::Level;

use super::request::{Kind, Request};
use crate::tree::Tree;

/// The first architecture whose lanes are scheduled independently, as on the CPU.
const OLDEST_GPU: u32 = 70;
const RELOCATABLE: [&str; 4] = ["-fgpu-rdc", "-fcuda-rdc", "-rdc=true", "-dc"];

pub struct Gpu {
    pub name: String,
    /// The option for the version of PTX that it needs.
    pub ptx: &'static str,
}

pub struct Options {
    pub compiler: PathBuf,
    /// For every pass over a source file, ending with the user's.
    pub common: Vec<OsString>,
    pub include: PathBuf,
    pub gpus: Vec<Gpu>,
    /// The instruction sets that the CPU gets images for.
    pub levels: Vec<Level>,
    pub debugs_kernels: bool,
    pub explains: bool,
    /// What the names start with of the files that get the CPU's final IR.
    pub keeps_ir: Option<String>,
}

impl Gpu {
    pub fn named(name: &str) -> Result<Self> {
        let name = name.trim().to_ascii_lowercase();
        let number = name.strip_prefix("sm_").map(|rest| rest.trim_end_matches(['a', 'f']).parse());
        match number {
            Some(Ok(OLDEST_GPU..=90)) => Ok(Self { name, ptx: "--cuda-feature=+ptx80" }),
            Some(Ok(91..)) => Ok(Self { name, ptx: "--cuda-feature=+ptx88" }),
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
        ensure!(
            !request.has_option(|option| RELOCATABLE.contains(&option)),
            "relocatable device code is not supported; define what a kernel uses in a header"
        );
        let lists = request.take(&["--offload-arch", "--cuda-gpu-arch", "-arch"]);
        let gpus =
            lists.iter().flat_map(|list| list.split(',')).map(Gpu::named).collect::<Result<_>>()?;
        let [debugs_kernels, explains] = ["-G", "--explain-kernels"]
            .map(|flag| request.0.extract_if(.., |it| it.words[0] == flag).count() > 0);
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
        common.extend(request.words_of(Kind::Option).cloned());
        Ok(Self { compiler, common, include, gpus, levels, debugs_kernels, explains, keeps_ir })
    }
}
