//! Compiling a `.cu` or `.hip` file: its images first, and then the host's object around them.
//!
//! Both are compiled as CUDA. The CPU's images start as code for an NVIDIA GPU too, so that the
//! front end makes the same choices for every device.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use davit_backends::container;
use tempfile::TempDir;

use super::options::{Gpu, Options};
use super::request::{Dialect, Kind, Request};
use super::toolkit::find_cccl;
use super::{
    Image, OPENMP_TARGET, Refused, chevrons, complaint, cpu_images, device_link, each, jobs,
    wait_for,
};

pub struct Source<'a> {
    options: &'a Options,
    path: &'a Path,
    dialect: Dialect,
    /// Whether it has its own use for a name such as `uint8`, which NVIDIA leaves free.
    shuns_wide_vectors: bool,
    /// The folder with Thrust and CUB, once it has turned out to need them.
    cccl: Option<PathBuf>,
    /// A copy that clang reads in the file's place.
    mended: Option<PathBuf>,
    /// Every command runs where the user's would, and writes here.
    folder: TempDir,
}

impl<'a> Source<'a> {
    pub fn new(options: &'a Options, path: &'a Path, dialect: Dialect) -> Result<Self> {
        let folder = TempDir::with_prefix("davit-").context("cannot make a temporary folder")?;
        let text = path
            .is_file()
            .then(|| fs::read(path).ok())
            .flatten()
            .and_then(|it| chevrons::mend(&it));
        let copy = folder.path().join("mended");
        let mended = text.map(|it| fs::write(&copy, it).map(|()| copy)).transpose()?;
        Ok(Self { options, path, dialect, shuns_wide_vectors: false, cccl: None, mended, folder })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Where [`Self::compile`] puts an object that is for the linker.
    pub fn object(&self) -> PathBuf {
        self.file("host.o")
    }

    /// The values of `__CUDA_ARCH__`, in order. The first is the CPU's.
    fn architectures(&self) -> String {
        let gpus = self.options.gpus.iter().map(|it| it.number);
        let numbers = std::collections::BTreeSet::from_iter(gpus.chain([70]));
        numbers.iter().map(|it| format!("{it}0")).collect::<Vec<_>>().join(",")
    }

    fn pass(&self) -> Command {
        let mut command = Command::new(&self.options.compiler);
        let header = match self.dialect {
            Dialect::Cuda => "cuda_runtime.h",
            Dialect::Hip => {
                command.args(["-D__HIPCC__", "-D__HIP_PLATFORM_NVIDIA__"]);
                "hip/hip_runtime.h"
            }
        };
        // It is part of the names of CUB's kernels, so every pass has to have the same.
        command.args([
            "-U__CUDA_ARCH_LIST__",
            &format!("-D__CUDA_ARCH_LIST__={}", self.architectures()),
        ]);
        command.args(self.shuns_wide_vectors.then_some("-DDAVIT_NO_WIDE_VECTORS"));
        command.arg("-include").arg(self.options.include.join(header)).args(&self.options.common);
        command.args(self.cccl.iter().flat_map(|it| ["-idirafter".as_ref(), it.as_os_str()]));
        if let Some(mended) = &self.mended {
            command
                .args(["-Xclang", "-remap-file", "-Xclang"])
                .arg([self.path, mended].map(Path::as_os_str).join(";".as_ref()));
        }
        command.args(["-Xclang", "-target-sdk-version=12.0", "-xcuda"]).arg(self.path);
        command
    }

    /// The host's pass gives the warnings.
    fn device_pass(&self, gpu: &Gpu) -> Command {
        let mut command = self.pass();
        command.args(["--cuda-device-only", &format!("--offload-arch={}", gpu.name), gpu.ptx]);
        command
            .args(["-w", "-fno-openmp", "-fno-lto", "-O3", "-g0"])
            .args(&self.options.for_devices);
        // Lanes pass a shuffle values that they have never set. clang would take that as a promise
        // that they have, and delete the branch which sets only one lane's.
        command.args(["-Xclang", "-no-enable-noundef-analysis"]);
        command.args((self.dialect == Dialect::Hip).then_some("-D__HIP_DEVICE_COMPILE__"));
        command
    }

    fn host_pass(&self, request: &Request<'_>) -> Command {
        let mut command = self.pass();
        command.args(["--cuda-host-only", "-nogpulib"]);
        if self.options.has_openmp {
            // The driver would not take the second beside CUDA.
            command.args(["-fopenmp", "-Xclang", &format!("--offload-targets={OPENMP_TARGET}")]);
        }
        command.args((!request.has_option(|option| option.starts_with("-g"))).then_some("-g1"));
        command
    }

    /// Runs a pass that makes code for x86-64.
    fn run(&self, pass: &mut Command) -> Result<()> {
        if self.options.checks { jobs::run(pass, true).map(drop) } else { wait_for(pass) }
    }

    /// The kernels, as unoptimised LLVM IR for the CPU's compiler.
    fn cpu_code(&mut self) -> Result<PathBuf> {
        let (gpu, code) = (Gpu::named("sm_70")?, self.file("device.bc"));
        let front = |source: &Self| {
            let mut command = source.device_pass(&gpu);
            command.args(["-nogpulib", "-D__DAVIT_CPU__", "-fno-builtin-printf", "-fwrapv"]);
            // Lines are for the report of a fault.
            command.args(["-gline-tables-only", "--cuda-noopt-device-debug"]);
            if source.options.debugs_kernels {
                command.args(["-O0", "-g"]);
            }
            command.args(match source.options.checks {
                true => &["-D__DAVIT_CHECK__", "-fno-discard-value-names"][..],
                false => &["-fdiscard-value-names"],
            });
            command.args(["-Xclang", "-disable-llvm-passes"]);
            command.args(["-c", "-emit-llvm", "-o"]).arg(&code);
            command
        };
        while let Some(said) = complaint(&mut front(self))? {
            let lacks = |folder| {
                said.lines().any(|it| it.contains(folder) && it.contains("file not found"))
            };
            if self.cccl.is_none() && ["'thrust/", "'cub/", "'cuda/", "'nv/"].into_iter().any(lacks)
            {
                self.cccl = Some(find_cccl(self.options.cuda_path.as_deref()).context(
                    "Thrust, CUB and libcu++ are NVIDIA's. Install them with `pip install nvidia-cuda-cccl`, or name a toolkit with --cuda-path",
                )?);
            } else if !self.shuns_wide_vectors
                && said.contains("redefinition")
                && said.contains("detail/vectors.h")
            {
                self.shuns_wide_vectors = true;
            } else {
                eprint!("{said}");
                return Err(Refused(1).into());
            }
        }
        Ok(code)
    }

    /// Machine code if NVIDIA's tools are there, and in any case PTX, which the driver compiles.
    fn gpu_images(&self, gpu: &Gpu) -> Result<Vec<Image>> {
        let has_sdk = complaint(self.device_pass(gpu).args(["-c", "-###"]))?.is_none();
        if gpu.needs_tools && !has_sdk {
            return Ok(Vec::new());
        }
        let (name, mut pass) = (|kind| format!("{}.{kind}", gpu.name), self.device_pass(gpu));
        let output = self.file(&gpu.name);
        pass.args(if has_sdk { &["-c"][..] } else { &["-S", "-nogpulib"] });
        let ptx =
            jobs::run(pass.arg("-o").arg(&output), false)?.context("clang has made no PTX")?;
        if let Some((_, rest)) = ptx.split_once(" __nv_").filter(|_| !has_sdk) {
            let function = rest.split(['(', '\n']).next().unwrap_or_default();
            bail!("on a GPU, {function} comes from NVIDIA's SDK; name that with --cuda-path");
        }
        let cubin = has_sdk.then(|| fs::read(&output)).transpose()?.map(|it| (name("cubin"), it));
        Ok(cubin.into_iter().chain([(name("ptx"), ptx.into_bytes())]).collect())
    }

    /// Builds its OpenMP target regions for the CPU, in the steps that the driver takes for C++.
    /// Returns the option that embeds them.
    fn openmp_image(&self, request: &Request<'_>) -> Result<OsString> {
        let [host, device, image] = ["host.bc", "openmp.o", "openmp"].map(|name| self.file(name));
        let pass = |options: &[&str], output: &Path| {
            let mut command = self.host_pass(request);
            command.args(["-w", "-fno-lto", "-c", "-o"]).arg(output).args(options);
            command
        };
        wait_for(&mut pass(&["-emit-llvm", "-Xclang", "-disable-llvm-passes"], &host))?;
        let as_device = "-fPIC -fvisibility=protected -Xclang -fopenmp-is-target-device \
                         -Xclang -fopenmp-host-ir-file-path -Xclang";
        self.run(pass(&as_device.split(' ').collect::<Vec<_>>(), &device).arg(host))?;

        let mut ask = Command::new(&self.options.compiler);
        let packer =
            ask.arg("-print-prog-name=llvm-offload-binary").stderr(Stdio::inherit()).output()?;
        let mut pack = Command::new(OsString::from_vec(packer.stdout.trim_ascii().into()));
        pack.arg(format!("--image=file=openmp.o,triple={OPENMP_TARGET},arch=generic,kind=openmp"));
        wait_for(pack.args(["-o", "openmp"]).current_dir(&self.folder))?;
        Ok(["-fembed-offload-object=".as_ref(), image.as_os_str()].into_iter().collect())
    }

    pub fn compile(&mut self, request: &Request<'_>) -> Result<()> {
        let output = || request.words_of(Kind::Output);
        if !request.makes_code() {
            self.cccl = find_cccl(self.options.cuda_path.as_deref());
            return wait_for(self.host_pass(request).args(output()));
        }
        ensure!(self.path != "-", "kernels are compiled several times, so they must be in a file");
        let code = self.cpu_code()?;
        let mut images = Vec::new();
        if !self.options.is_relocatable {
            images = each(&self.options.gpus, |gpu| self.gpu_images(gpu))?.concat();
            // Machine code for any of the GPUs is better than PTX.
            images.sort_by_key(|(name, _)| name.ends_with("ptx"));
            images.extend(cpu_images::build(
                self.options,
                &[fs::read(&code)?],
                self.folder.path(),
            )?);
        }
        fs::write(self.file("images"), container::pack(&images))?;

        let mut host = self.host_pass(request);
        host.args(["-Xclang", "-fcuda-include-gpubinary", "-Xclang"]).arg(self.file("images"));
        let written = match request.links() {
            true => self.object(),
            false => request.output_for(self.path),
        };
        host.args(["-c", "-o"]).arg(&written).args(request.words_of(Kind::Stop));
        self.run(&mut host)?;
        let has_regions =
            |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(".offloading.entry");
        if written.is_file() && has_regions(fs::read(&written)?) {
            self.run(host.args(["-w", "-Xclang"]).arg(self.openmp_image(request)?))?;
        }
        if self.options.is_relocatable && written.is_file() {
            device_link::attach(self.options, &code, &written)?;
        }
        Ok(())
    }
}
