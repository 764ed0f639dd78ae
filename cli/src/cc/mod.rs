//! `davit cc`: clang, with the flags that make a program offload to Davit.

/// A regular expression, compiled once.
macro_rules! pattern {
    ($text:literal) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| regex_lite::Regex::new($text).expect("it is valid"));
        &*PATTERN
    }};
}

mod choose;
mod coroutine;
mod entry;
mod options;
mod request;
mod retarget;
mod source;

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use self::options::Options;
use self::request::{Kind, Request};
use self::source::Source;
use crate::tree::Tree;

const OPENMP_TARGET: &str = "x86_64-pc-linux-gnu";

/// The compiler has failed with this status, and has said why.
#[derive(Debug)]
pub struct Refused(pub u8);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the compiler ended with status {}", self.0)
    }
}

impl std::error::Error for Refused {}

fn wait_for(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("{:?}", command.get_program()))?;
    match status.code() {
        Some(0) => Ok(()),
        Some(code) => Err(Refused(code as u8).into()),
        None => anyhow::bail!("the compiler ended with {status}"),
    }
}

fn compiler() -> Result<PathBuf> {
    match std::env::var_os("DAVIT_CC").filter(|name| !name.is_empty()) {
        Some(name) => which::which(&name).with_context(|| format!("DAVIT_CC={name:?}")),
        None => which::which("clang-22").or_else(|_| which::which("clang")).ok().context(
            "there is no clang-22 or clang on PATH; install one (Debian: clang-22 clang-tools-22 \
             libomp-22-dev), or name it in DAVIT_CC",
        ),
    }
}

/// The command for everything but files with kernels. `args` stand for the request's own.
fn command(tree: &Tree, request: &Request<'_>, args: &[OsString]) -> Result<Command> {
    let mut command = Command::new(compiler()?);
    let has_cxx = request.has(Kind::Cxx);
    if has_cxx {
        command.arg("--driver-mode=g++");
    }
    // Ours come first, so that the user's -g and -O win. Without -g1 clang drops the variable
    // names and lines that messages use.
    command.args(["--start-no-unused-arguments", "-fopenmp", "-g1"]);
    let names_targets = |option: &str| {
        option.starts_with("-fopenmp-targets=") || option.starts_with("--offload-arch")
    };
    if !request.has_option(names_targets) {
        command.arg(format!("-fopenmp-targets={OPENMP_TARGET}"));
    }
    command.arg("-isystem").arg(&tree.include);
    // Among OpenMP files alone, a vendor's own header of the same name wins.
    command
        .arg(if request.has_kernels() { "-isystem" } else { "-idirafter" })
        .arg(tree.kernel_include());
    if request.links() {
        // clang adds -lomptarget, which this folder answers. -Wl would split a path at commas.
        command.arg("-L").arg(&tree.aliases).arg("-L").arg(&tree.lib);
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&tree.lib);
    }
    command.arg("--end-no-unused-arguments").args(args);
    if (request.has(Kind::Object) || request.has_kernels()) && !has_cxx && request.links() {
        // An object's name does not say which language it was written in.
        command.args(["-Wl,--push-state,--as-needed", "-lstdc++", "-lm", "-Wl,--pop-state"]);
    }
    Ok(command)
}

/// Builds what `args` ask for. Where one command does that, it is returned instead.
pub fn build(args: &[OsString]) -> Result<Option<Command>> {
    let (tree, mut request) = (Tree::find()?, Request::read(args));
    if !request.has_kernels() || request.has_option(|option| option == "-foffload-via-llvm") {
        return command(&tree, &request, args).map(Some);
    }
    let options = Options::new(compiler()?, &tree, &mut request)?;
    let (mut rest, mut language, mut sources) = (Vec::new(), &[][..], Vec::new());
    for argument in &request.0 {
        match argument.kind {
            Kind::Kernels(dialect) => {
                let path = argument.words[0].as_ref();
                let mut source = Source::new(&options, path, dialect)?;
                source.compile(&request).with_context(|| format!("{path:?}"))?;
                if request.links() {
                    rest.extend(["-xnone".into(), source.object().into()]);
                    // Its object lasts as long as it does.
                    sources.push(source);
                }
            }
            // Said again before each input, since objects have come between.
            Kind::Language => language = argument.words,
            _ if argument.is_input() => rest.extend([language, argument.words].concat()),
            _ => rest.extend_from_slice(argument.words),
        }
    }
    let is_left = |kind| request.has(kind);
    if request.links() || [Kind::Cxx, Kind::Object, Kind::OtherInput].into_iter().any(is_left) {
        wait_for(command(&tree, &request, &rest)?.arg("-Qunused-arguments"))?;
    }
    Ok(None)
}
