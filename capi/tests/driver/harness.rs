//! Building C programs against an installed tree, and running them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
pub const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// The tree under test.
pub fn prefix() -> PathBuf {
    std::env::var_os("DAVIT_PREFIX").expect("run these tests with `make test`").into()
}

/// The first number in CI, and the second under `make soak`.
pub fn trials(few: usize, many: usize) -> usize {
    if std::env::var_os("DAVIT_SOAK").is_some() { many } else { few }
}

/// Where to build something called `name`.
pub fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// An empty folder there.
pub fn folder(name: &str) -> PathBuf {
    succeed(command("rm").arg("-rf").arg(scratch(name)));
    std::fs::create_dir_all(scratch(name)).unwrap();
    scratch(name)
}

/// The compiler that `davit cc` would choose.
pub fn clang() -> PathBuf {
    let chosen = std::env::var_os("DAVIT_CC").map(PathBuf::from);
    chosen.or(which::which("clang-22").ok()).unwrap_or("clang".into())
}

/// The option that builds kernels only for the level that this machine would choose, which is quicker.
pub fn for_this_cpu() -> &'static str {
    match (is_x86_feature_detected!("avx512vl"), is_x86_feature_detected!("avx2")) {
        (true, _) => "--kernel-cpu=x86-64-v4",
        (_, true) => "--kernel-cpu=x86-64-v3",
        _ => "--kernel-cpu=x86-64",
    }
}

/// A command that is killed if it hangs, and that no setting of the user's reaches.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", "400"]).arg(program).env_remove("LD_LIBRARY_PATH");
    let is_setting = |name: &String| {
        !["DAVIT_CC", "DAVIT_FC"].contains(&&**name)
            && ["DAVIT_", "OMP_", "LIBOMPTARGET_", "OFFLOAD_", "MIC_", "H_T", "OMPX_", "PERF_"]
                .iter()
                .any(|p| name.starts_with(p))
    };
    for name in std::env::vars().map(|(name, _)| name).filter(is_setting) {
        command.env_remove(name);
    }
    command
}

pub fn davit(verb: &str) -> Command {
    let mut command = command(prefix().join("bin/davit"));
    command.arg(verb);
    command
}

/// A script that stops at its first failure, in `folder`, with `davit` on its path.
pub fn shell(folder: &Path, script: &str) -> Command {
    let mut shell = command("bash");
    let path = format!("{}/bin:{}", prefix().display(), std::env::var("PATH").unwrap());
    shell.args(["-euo", "pipefail", "-c", script, "bash"]).current_dir(folder);
    shell.env("PATH", path).env("TESTS", TESTS).env("PREFIX", prefix());
    shell.env_remove("MAKEFLAGS").env_remove("DESTDIR");
    // Open MPI's own guards against root, too few cores and a missing network.
    shell.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    shell.env("OMPI_MCA_rmaps_base_oversubscribe", "1").env("OMPI_MCA_plm_rsh_agent", "");
    shell.env("OMPI_MCA_btl", "self,tcp").env("OMPI_MCA_btl_tcp_if_include", "lo");
    shell.env("OMPI_MCA_oob_tcp_if_include", "lo").env("OMPI_MCA_pml", "ob1");
    shell
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: std::process::ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Checks the exit status, and that stderr has each fragment, or is empty if there is none.
    #[track_caller]
    pub fn expect(self, status: i32, fragments: &[&str]) -> String {
        // Where a finding's lines are wrapped depends on the lengths of its paths.
        let unwrapped = self.stderr.replace("\n  ", " ");
        let has = |text: &str| self.stderr.contains(text) || unwrapped.contains(text);
        let missing: Vec<_> = fragments.iter().filter(|text| !has(text)).collect();
        let is_right = self.status.code() == Some(status)
            && missing.is_empty()
            && fragments.is_empty() == self.stderr.is_empty();
        assert!(
            is_right,
            "wanted status {status}, and {missing:?}; got {}\n{}{}",
            self.status, self.stdout, self.stderr
        );
        self.stdout
    }
}

/// Runs a command in which the checker must find nothing, unless that things are left at exit.
#[track_caller]
pub fn pass_check(command: &mut Command) -> String {
    let outcome = Outcome::of(command.env("DAVIT_CHECK", "1"));
    let is_harmless =
        |it: &str| it.starts_with("check: ") || it.starts_with("note: ") && it.contains("[leak]");
    assert!(
        outcome.stderr.split("davit: ").filter(|it| !it.is_empty()).all(is_harmless),
        "{}",
        outcome.stderr
    );
    outcome.expect(0, &[": 0 findings"])
}

/// Runs a command that must succeed and say nothing on stderr. Returns its stdout.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    Outcome::of(command).expect(0, &[])
}

/// Builds `source` as its users would for LLVM's library, with no help from Davit. A file with
/// a `LIBRARY` part is also built as `NAME.so`.
pub fn build_openmp(source: &Path, name: &str, flags: &[&str]) -> PathBuf {
    build_with(&clang(), source, name, flags)
}

/// As [`build_openmp`], with any clang.
pub fn build_with(compiler: &Path, source: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let clang = || {
        let mut clang = command(compiler);
        if source.extension() == Some("cpp".as_ref()) {
            clang.arg("--driver-mode=g++");
        }
        clang.args([
            "-O1",
            "-g",
            "-Wall",
            "-Werror",
            "-fopenmp",
            "-fopenmp-version=60",
            "-I",
            TESTS,
        ]);
        // The checker sees changes of value, so what it says would depend on what the stack held before.
        clang.arg("-ftrivial-auto-var-init=pattern");
        clang.arg("-fopenmp-targets=x86_64-pc-linux-gnu").args(flags).arg(source);
        clang
    };
    if std::fs::read_to_string(source).unwrap().contains("#ifdef LIBRARY") {
        succeed(
            clang()
                .args(["-DLIBRARY", "-fPIC", "-shared", "-o"])
                .arg(scratch(&format!("{name}.so"))),
        );
    }
    succeed(clang().arg(proof(name)).arg("-o").arg(scratch(name)));
    scratch(name)
}

/// An object that ends the program `name` unless its constructs go to Davit.
pub fn proof(name: &str) -> PathBuf {
    let proof = scratch(&format!("{name}.proof.o"));
    succeed(
        command("cc")
            .args(["-Wall", "-Werror", "-c"])
            .arg(format!("{TESTS}/proof.c"))
            .arg("-o")
            .arg(&proof),
    );
    proof
}
