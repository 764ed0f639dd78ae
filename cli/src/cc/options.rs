//! The options that apply to files with kernels.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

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
    pub debugs_kernels: bool,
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
        let debugs_kernels = request.0.extract_if(.., |it| it.words[0] == "-G").count() > 0;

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
        Ok(Self { compiler, common, include, gpus, debugs_kernels })
    }
}
