//! `davit cc`: clang and flang, with the flags that make a program offload to Davit.

/// A regular expression, compiled once.
macro_rules! pattern {
    ($text:literal) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| regex_lite::Regex::new($text).expect("it is valid"));
        &*PATTERN
    }};
}

mod cpu_images;
mod fortran;
mod options;
mod request;
mod sanitizers;
mod source;

use std::ffi::OsString;
use std::fmt;
use std::process::Command;

use anyhow::{Context, Result};

use self::options::Options;
use self::request::{Kind, Request};
use self::source::Source;
use crate::compilers::{CLANG, FLANG};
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

/// An image's name, and its bytes.
type Image = (String, Vec<u8>);

/// Runs `job` for each item at once.
fn each<T: Sync, R: Send>(items: &[T], job: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| job(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("it has said why")).collect()
    })
}

/// What a command that fails has to say.
fn complaint(command: &mut Command) -> Result<Option<String>> {
    let output = command.output()?;
    Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into()))
}

fn wait_for(command: &mut Command) -> Result<()> {
    check(command.status().with_context(|| format!("{:?}", command.get_program()))?)
}

fn check(status: std::process::ExitStatus) -> Result<()> {
    match status.code() {
        Some(0) => Ok(()),
        Some(code) => Err(Refused(code as u8).into()),
        None => anyhow::bail!("the compiler ended with {status}"),
    }
}

/// The option that builds for `cpu` devices, unless the request names its own targets.
fn default_target(request: &Request<'_>) -> Option<String> {
    let names_targets = |option: &str| {
        option.starts_with("-fopenmp-targets=") || option.starts_with("--offload-arch")
    };
    (!request.has_option(names_targets)).then(|| format!("-fopenmp-targets={OPENMP_TARGET}"))
}

/// The command that links, and that compiles C and C++. `args` stand for the request's own.
fn command(tree: &Tree, request: &Request<'_>, args: &[OsString]) -> Result<Command> {
    let mut command = Command::new(CLANG.find()?);
    let has_cxx = request.has(Kind::Cxx);
    if has_cxx {
        command.arg("--driver-mode=g++");
    }
    // Ours come first, so that the user's -g and -O win. Without -g1 clang drops the variable
    // names and lines that messages use.
    command.args(["--start-no-unused-arguments", "-fopenmp", "-g1"]);
    command.args(default_target(request));
    if request.links() && default_target(request).is_some() {
        // Or clang 19 and 20 would link the GPUs' runtime, which not all their packages have.
        command.arg("-nogpulib");
        command.args(sanitizers::link_options(&CLANG.find()?, request)?);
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
    if request.links() && (request.has(Kind::Fortran) || request.has(Kind::Object)) {
        command.args(fortran::runtime().unwrap_or_default());
    }
    Ok(command)
}

/// Builds what `args` ask for. Where one command does that, it is returned instead.
pub fn build(args: &[OsString]) -> Result<Option<Command>> {
    let (tree, mut request) = (Tree::find()?, Request::read(args));
    request.check_output()?;
    let has_kernels =
        request.has_kernels() && !request.has_option(|option| option == "-foffload-via-llvm");
    let options =
        has_kernels.then(|| Options::new(CLANG.find()?, &tree, &mut request)).transpose()?;
    // Objects last as long as these do.
    let (mut sources, mut objects) = (Vec::new(), Vec::new());
    let (mut rest, mut language, mut has_inputs) = (Vec::new(), &[][..], false);
    for argument in &request.0 {
        let path = std::path::Path::new(&argument.words[0]);
        match (argument.kind, &options) {
            (Kind::Kernels(dialect), Some(options)) => {
                let mut source = Source::new(options, path, dialect)?;
                source.compile(&request).with_context(|| format!("{path:?}"))?;
                if request.links() {
                    rest.extend(["-xnone".into(), source.object().into()]);
                    sources.push(source);
                }
            }
            (Kind::Fortran, _) => {
                let object = fortran::compile(&FLANG.find()?, &request, language, path)?;
                rest.extend(object.iter().flat_map(|it| ["-xnone".into(), it.into()]));
                objects.extend(object);
            }
            // Said again before each input, since objects have come between.
            (Kind::Language, _) => language = argument.words,
            (Kind::Option, _) if fortran::is_its_own(&argument.words[0]) => {}
            _ if argument.is_input() => {
                has_inputs = true;
                rest.extend([language, argument.words].concat());
            }
            _ => rest.extend_from_slice(argument.words),
        }
    }
    if !has_kernels && !request.has(Kind::Fortran) {
        let is_fortran_s = |word: &OsString| fortran::is_its_own(word);
        let args = if args.iter().any(is_fortran_s) { &rest } else { args };
        return command(&tree, &request, args).map(Some);
    }
    if request.links() || has_inputs {
        wait_for(command(&tree, &request, &rest)?.arg("-Qunused-arguments"))?;
    }
    Ok(None)
}
