//! Compiling a `.cu` or `.hip` file: its images first, and then the host's object around them.
//!
//! Both are compiled as CUDA. The CPU's images start as code for an NVIDIA GPU too, so that the
//! front end makes the same choices for every device; see [`retarget`](super::retarget).

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use davit_backends::container;
use tempfile::TempDir;

use super::request::{Dialect, Kind, Request};
use super::retarget::{retarget, with_level};
use super::wait_for;
use crate::tree::Tree;

/// The instruction sets that the CPU gets an image for. A device takes the first that it can run.
const LEVELS: [&str; 3] = ["x86-64-v4", "x86-64-v3", "x86-64"];
/// The first architecture whose lanes are scheduled independently, as on the CPU.
const OLDEST_GPU: u32 = 70;

/// An image's name, and its bytes.
type Image = (String, Vec<u8>);

pub struct Builder {
    compiler: PathBuf,
    /// For every pass over a source file, ending with the user's.
    options: Vec<OsString>,
    include: PathBuf,
    /// Each with the version of PTX that it needs.
    gpus: Vec<(String, &'static str)>,
    debugs_kernels: bool,
    folder: TempDir,
    files: usize,
}

fn gpu(name: &str) -> Result<(String, &'static str)> {
    let name = name.trim().to_ascii_lowercase();
    let number = name.strip_prefix("sm_").map(|rest| rest.trim_end_matches(['a', 'f']).parse());
    match number {
        Some(Ok(OLDEST_GPU..=90)) => Ok((name, "--cuda-feature=+ptx80")),
        Some(Ok(91..)) => Ok((name, "--cuda-feature=+ptx88")),
        _ => {
            bail!("cannot build kernels for {name:?}; name an NVIDIA GPU, from sm_{OLDEST_GPU} up")
        }
    }
}

/// Runs `job` for each item at once.
fn each<T: Sync, R: Send>(items: &[T], job: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| job(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("it has said why")).collect()
    })
}

impl Builder {
    /// Takes the options that are about kernels alone out of `request`.
    pub fn new(compiler: PathBuf, tree: &Tree, request: &mut Request<'_>) -> Result<Self> {
        ensure!(
            !request.has_option(
                |option| ["-fgpu-rdc", "-fcuda-rdc", "-rdc=true", "-dc"].contains(&option)
            ),
            "relocatable device code is not supported; define what a kernel uses in a header"
        );
        let inputs = request.0.iter().filter(|argument| argument.is_input()).count();
        ensure!(
            inputs == 1 || request.links() || !request.has(Kind::Output),
            "-o names one file, but each of the {inputs} inputs has an output of its own"
        );
        let names =
            ["--offload-arch", "--cuda-gpu-arch", "-arch"].map(|name| request.take(name)).concat();
        let gpus = names.iter().flat_map(|list| list.split(',')).map(gpu).collect::<Result<_>>()?;
        let debugs_kernels = request.0.extract_if(.., |it| it.words[0] == "-G").count() > 0;

        let mut options: Vec<OsString> = [
            "--driver-mode=g++",
            "-Qunused-arguments",
            "-Wno-unknown-cuda-version",
            "--no-cuda-version-check",
            "-nogpuinc",
            "-D__CUDACC__",
        ]
        .map(Into::into)
        .into();
        let modes =
            ["--default-stream", "-fgpu-default-stream"].map(|name| request.take(name)).concat();
        match modes.last().map(|mode| mode.trim().to_ascii_lowercase()).as_deref() {
            Some("per-thread") => options.push("-DCUDA_API_PER_THREAD_DEFAULT_STREAM".into()),
            None | Some("legacy") => {}
            Some(mode) => bail!("there is no default stream {mode:?}; say legacy or per-thread"),
        }
        let include = tree.kernel_include();
        // -I, so that no SDK's headers come first.
        options.extend(["-I".into(), include.clone().into()]);
        options.extend(["-isystem".into(), tree.include.clone().into()]);
        options.extend(request.words_of(Kind::Option).cloned());
        let folder = TempDir::with_prefix("davit-").context("cannot make a temporary folder")?;
        Ok(Self { compiler, options, include, gpus, debugs_kernels, folder, files: 0 })
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.folder.path().join(format!("{}.{extension}", self.files))
    }

    fn pass(&self, source: &Path, dialect: Dialect) -> Command {
        let mut command = Command::new(&self.compiler);
        let header = match dialect {
            Dialect::Cuda => "cuda_runtime.h",
            Dialect::Hip => {
                command.args(["-D__HIPCC__", "-D__HIP_PLATFORM_NVIDIA__"]);
                "hip/hip_runtime.h"
            }
        };
        command.arg("-include").arg(self.include.join(header)).args(&self.options);
        command.args(["-Xclang", "-target-sdk-version=12.0", "-xcuda"]).arg(source);
        command
    }

    /// The host's pass gives the warnings.
    fn device_pass(&self, source: &Path, dialect: Dialect, gpu: &str, ptx: &str) -> Command {
        let mut command = self.pass(source, dialect);
        command.args(["--cuda-device-only", &format!("--offload-arch={gpu}"), ptx, "-w"]);
        command.args(["-fno-openmp", "-fno-lto", "-O3", "-g0"]);
        command.args((dialect == Dialect::Hip).then_some("-D__HIP_DEVICE_COMPILE__"));
        command
    }

    fn cpu_images(&self, source: &Path, dialect: Dialect) -> Result<Vec<Image>> {
        let mut front = self.device_pass(source, dialect, "sm_70", "--cuda-feature=+ptx70");
        let (levels, effort) = match self.debugs_kernels {
            true => {
                (&LEVELS[LEVELS.len() - 1..], ["-O0", "-g", "--cuda-noopt-device-debug"].as_slice())
            }
            false => (&LEVELS[..], ["-O3"].as_slice()),
        };
        front.args([
            "-nogpulib",
            "-D__DAVIT_CPU__",
            "-fno-builtin-printf",
            "-fdiscard-value-names",
        ]);
        front.args(effort).args(["-Xclang", "-disable-llvm-passes", "-S", "-emit-llvm", "-o"]);
        wait_for(front.arg(self.path("ll")))?;
        let code = retarget(&fs::read_to_string(self.path("ll"))?)?;
        each(levels, |level| {
            let (text, image) = (self.path(&format!("{level}.ll")), self.path(level));
            fs::write(&text, with_level(&code, level))?;
            let mut back = Command::new(&self.compiler);
            back.args([
                effort[0],
                &format!("-march={level}"),
                "-w",
                "-fPIC",
                "-shared",
                "-nostartfiles",
            ]);
            back.args((!self.debugs_kernels).then_some("-s")).arg(text).arg("-o").arg(&image);
            let output = back.args(["-Wl,-Bsymbolic,-z,defs,--as-needed", "-lm"]).output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success(),
                "cannot build its kernels for the CPU. Device code can use only the functions and \
                 variables that its own file defines:\n{}",
                said.trim_end()
            );
            Ok((level.to_string(), fs::read(image)?))
        })
    }

    /// Machine code if NVIDIA's tools are there, and in any case PTX, which the driver compiles.
    fn gpu_images(
        &self,
        source: &Path,
        dialect: Dialect,
        gpu: &str,
        ptx: &str,
    ) -> Result<Vec<Image>> {
        let pass = || self.device_pass(source, dialect, gpu, ptx);
        let has_sdk = pass().args(["-c", "-###"]).stderr(Stdio::null()).status()?.success();
        each(&[("cubin", "-c"), ("ptx", "-S")][usize::from(!has_sdk)..], |(kind, stop)| {
            let name = format!("{gpu}.{kind}");
            wait_for(
                pass()
                    .args((!has_sdk).then_some("-nogpulib"))
                    .args([stop, "-o"])
                    .arg(self.path(&name)),
            )?;
            let image = fs::read(self.path(&name))?;
            if !has_sdk
                && let Some((_, rest)) = String::from_utf8_lossy(&image).split_once(" __nv_")
            {
                bail!(
                    "on a GPU, {} comes from the libdevice of NVIDIA's SDK; name that with --cuda-path",
                    rest.split(['(', '\n']).next().unwrap_or_default()
                );
            }
            Ok((name, image))
        })
    }

    /// Returns the object, if that is for the linker and not what was asked for.
    pub fn compile(
        &mut self,
        source: &Path,
        dialect: Dialect,
        request: &Request<'_>,
    ) -> Result<Option<PathBuf>> {
        self.files += 1;
        self.compile_next(source, dialect, request).with_context(|| format!("{source:?}"))
    }

    fn compile_next(
        &self,
        source: &Path,
        dialect: Dialect,
        request: &Request<'_>,
    ) -> Result<Option<PathBuf>> {
        let mut host = self.pass(source, dialect);
        host.args(["--cuda-host-only", "-nogpulib", "-fopenmp"]);
        // Data constructs and interop objects work here; with no target named they would vanish.
        host.args(["-Xclang", "--offload-targets=x86_64-pc-linux-gnu"]);
        host.args((!request.has_option(|option| option.starts_with("-g"))).then_some("-g1"));
        if request.makes_code() {
            ensure!(source != "-", "kernels are compiled several times, so they must be in a file");
            let cpu = self.cpu_images(source, dialect)?;
            let gpus = each(&self.gpus, |(gpu, ptx)| self.gpu_images(source, dialect, gpu, ptx))?;
            let mut images = gpus.concat();
            // Machine code for any of the GPUs is better than PTX.
            images.sort_by_key(|(name, _)| name.ends_with("ptx"));
            fs::write(self.path("images"), container::pack(&[images, cpu].concat()))?;
            host.args(["-Xclang", "-fcuda-include-gpubinary", "-Xclang"]).arg(self.path("images"));
        }
        let object = request.links().then(|| self.path("o"));
        match &object {
            Some(object) => host.args(["-c", "-o"]).arg(object),
            None => host.args(request.words_of(Kind::Stop)).args(request.words_of(Kind::Output)),
        };
        wait_for(&mut host).map(|()| object)
    }
}
