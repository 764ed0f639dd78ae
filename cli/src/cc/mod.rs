//! `davit cc`: clang and flang, or GNU's compilers, with the flags that make a program offload to Davit.

/// A regular expression, compiled once.
macro_rules! pattern {
    ($text:literal) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| regex_lite::Regex::new($text).expect("it is valid"));
        &*PATTERN
    }};
}

mod c_files;
mod chevrons;
mod cpu_images;
mod device_link;
mod fortran;
mod gcc;
mod jobs;
mod narrow_stores;
mod nvcc;
mod options;
mod request;
mod sanitizers;
mod source;
mod toolkit;
pub mod wrappers;

use std::ffi::OsString;
use std::fmt;
use std::process::Command;

use anyhow::{Context, Result};

pub use self::nvcc::Driver;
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
fn command(
    tree: &Tree,
    request: &Request<'_>,
    args: &[OsString],
    has_openmp: bool,
    driver: Driver,
) -> Result<Command> {
    let mut command = Command::new(CLANG.find()?);
    let has_cxx = request.has(Kind::Cxx);
    if has_cxx {
        command.arg("--driver-mode=g++");
    }
    // Ours come first, so that the user's -g and -O win. Without -g1 clang drops the variable
    // names and lines that messages use.
    command.args(["--start-no-unused-arguments", "-g1"]);
    command.args(
        has_openmp
            .then(|| ["-fopenmp".into()].into_iter().chain(default_target(request)))
            .into_iter()
            .flatten(),
    );
    if has_openmp && request.links() && default_target(request).is_some() {
        // Or clang 19 and 20 would link the GPUs' runtime, which not all their packages have.
        command.arg("-nogpulib");
        command.args(sanitizers::link_options(&CLANG.find()?, request)?);
    }
    command.arg("-isystem").arg(&tree.include);
    // Among OpenMP files alone, a vendor's own header of the same name wins.
    command
        .arg(if request.has_kernels() || driver != Driver::Davit {
            "-isystem"
        } else {
            "-idirafter"
        })
        .arg(tree.kernel_include());
    if request.links() {
        // clang adds -lomptarget, which this folder answers. -Wl would split a path at commas.
        command.arg("-L").arg(&tree.aliases).arg("-L").arg(&tree.lib);
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&tree.lib);
    }
    if request.links() && driver != Driver::Davit {
        // By its path, which CMake does not repeat for other linkers that would lack the run path.
        command.arg("-Xlinker").arg(tree.library());
    }
    command.arg("--end-no-unused-arguments").args(args);
    if request.links() && (driver != Driver::Davit || request.has_kernels()) {
        // After the user's folders, which may have a vendor's libraries.
        command
            .arg("-L")
            .arg(tree.toolkit().join("lib64"))
            .args((driver != Driver::Davit).then_some("-lcudart_static"));
    }
    if (request.has(Kind::Object) || request.has_kernels()) && !has_cxx && request.links() {
        // An object's name does not say which language it was written in.
        command.args(["-Wl,--push-state,--as-needed", "-lstdc++", "-lm", "-Wl,--pop-state"]);
    }
    if request.links()
        && (request.has(Kind::Fortran) || request.has(Kind::Object) && driver == Driver::Davit)
    {
        command.args(fortran::runtime().unwrap_or_default());
    }
    Ok(command)
}

/// Builds what `args` ask for. Where one command does that, it is returned instead.
pub fn build(args: &[OsString], driver: Driver) -> Result<Option<Command>> {
    let tree = Tree::find()?;
    if toolkit::answer(&tree, args, driver) {
        return Ok(None);
    }
    let args = nvcc::translate(args, driver)?;
    let request = Request::read(&args);
    request.check_output()?;
    if driver == Driver::Davit || !c_files::need_own_commands(&request) {
        return build_together(&tree, &args, driver);
    }
    let finish = |args: &[OsString]| match build_together(&tree, args, driver)? {
        Some(mut command) => wait_for(&mut command),
        None => Ok(()),
    };
    let (rest, _objects) = c_files::compile(&request, finish)?;
    if Request::read(&rest).0.iter().any(|argument| argument.is_input()) {
        finish(&rest)?;
    }
    Ok(None)
}

/// As [`build`], for clang's arguments, and with one language for all the files of C and C++.
fn build_together(tree: &Tree, args: &[OsString], driver: Driver) -> Result<Option<Command>> {
    let mut request = Request::read(args);
    if let Some(compiler) =
        gcc::find(&request)?.filter(|_| driver == Driver::Davit || request.has_kernels())
    {
        return gcc::command(compiler, tree, request).map(Some);
    }
    if request.has_option(|option| option == "-foffload-via-llvm") {
        anyhow::ensure!(
            !request.take_flag("--check"),
            "--check cannot instrument what -foffload-via-llvm builds; leave out the latter"
        );
        return command(tree, &request, args, true, driver).map(Some);
    }
    let only_links_kernels = request.take_flag("--device-link");
    // Fortran alone needs no clang until it is linked.
    let options = Options::new(
        CLANG
            .find()
            .or_else(|it| if request.has(Kind::Fortran) { Ok("clang".into()) } else { Err(it) })?,
        tree,
        &mut request,
    )?;
    // Objects last as long as these do.
    let (mut sources, mut objects) = (Vec::new(), Vec::new());
    let (mut rest, mut language, mut has_inputs) = (Vec::new(), &[][..], false);
    for argument in &request.0 {
        let path = std::path::Path::new(&argument.words[0]);
        match argument.kind {
            Kind::Kernels(dialect) => {
                let mut source = Source::new(&options, path, dialect)?;
                source.compile(&request).with_context(|| format!("{path:?}"))?;
                if request.links() {
                    rest.extend(["-xnone".into(), source.object().into()]);
                    sources.push(source);
                }
            }
            Kind::Fortran => {
                let object =
                    fortran::compile(&FLANG.find()?, &request, language, path, options.checks)?;
                rest.extend(object.iter().flat_map(|it| ["-xnone".into(), it.into()]));
                objects.extend(object);
            }
            // Said again before each input, since objects have come between.
            Kind::Language => language = argument.words,
            Kind::Option if fortran::is_its_own(&argument.words[0]) => {}
            _ if argument.is_input() => {
                has_inputs = true;
                rest.extend([language, argument.words].concat());
            }
            _ => rest.extend_from_slice(argument.words),
        }
    }
    let inputs = rest
        .iter()
        .map(std::path::PathBuf::from)
        .filter(|it| it.extension().is_some_and(|it| it == "o" || it == "a"));
    let modules = if request.links() { device_link::pending(inputs) } else { Vec::new() };
    if only_links_kernels {
        return device_link::link(&options, &modules, &request.output_for("a_dlink".as_ref()))
            .map(|()| None);
    }
    if !modules.is_empty() {
        let object = tempfile::NamedTempFile::with_suffix(".o")?.into_temp_path();
        device_link::link(&options, &modules, &object)?;
        rest.extend(["-xnone".into(), (&object).into()]);
        objects.push(object);
    }
    let mut command = command(tree, &request, &rest, options.has_openmp, driver)?;
    let has_compiled = request.has_kernels() || request.has(Kind::Fortran) || !objects.is_empty();
    command.args((has_compiled || driver != Driver::Davit).then_some("-Qunused-arguments"));
    let may_make_ptx = options.has_openmp && default_target(&request).is_none();
    if (options.checks || may_make_ptx) && has_inputs && request.makes_code() {
        jobs::run(&mut command, options.checks)?;
    } else if !has_compiled {
        return Ok(Some(command));
    } else if request.links() || has_inputs {
        wait_for(&mut command)?;
    }
    Ok(None)
}
