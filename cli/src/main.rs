//! The `davit` command.

mod cc;
mod compilers;
mod devices;
mod gate;
mod manual;
mod merge;
mod run;
mod setup;
mod tree;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use cc::wrappers::{self, Language};
use clap::{Args, CommandFactory, Parser, ValueHint};
use davit_backends::{DeviceList, Settings};

/// Runs, builds and inspects programs that offload with Davit.
#[derive(Parser)]
#[command(name = "davit", version)]
enum Cli {
    /// Run a program on Davit in place of LLVM's libomptarget
    Run {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        tools: run::Tools,
        /// The program and its arguments
        #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Compile C, C++, Fortran, CUDA or HIP with clang or flang, so that the result runs on Davit as it is
    #[command(disable_help_flag = true)]
    Cc {
        /// Passed to the compiler
        #[arg(value_name = "COMPILER ARG", trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// List the devices that a program would see, and say what is wrong with the set-up
    Devices {
        #[command(flatten)]
        choice: Choice,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Join the traces, profiles or checker's reports of a job's ranks
    Merge {
        /// Write the timeline, or the joined report, here
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        gate: gate::GateOptions,
        /// What `--trace`, `--profile-file` or `--report` wrote
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Write the man pages and shell completions under a `share` folder
    #[command(hide = true)]
    Manual { share: PathBuf },
}

#[derive(Args)]
struct Choice {
    /// The devices to offer, such as cpu:2, cuda or cpu@0-7,cpu@8-15 [variable: DAVIT_DEVICES]
    #[arg(long, value_name = "LIST", value_parser = |list: &str| list.parse::<DeviceList>().map(|_| list.to_owned()))]
    devices: Option<String>,
    /// Give each local MPI or Slurm rank one of them, as its device 0
    /// [variable: DAVIT_DEVICE_PER_RANK]
    #[arg(long)]
    device_per_rank: bool,
}

impl Choice {
    /// Sets the variables that stand for the options, and checks all the settings.
    fn apply(&self) -> anyhow::Result<Settings> {
        // SAFETY: this program has one thread.
        let set = |name, value: &str| unsafe { std::env::set_var(name, value) };
        if let Some(devices) = &self.devices {
            set("DAVIT_DEVICES", devices);
        }
        self.device_per_rank.then(|| set("DAVIT_DEVICE_PER_RANK", "1"));
        Ok(Settings::from_env()?)
    }
}

/// A program could not be started. The statuses are the shell's.
#[derive(Debug)]
struct NotStarted(u8);

impl std::fmt::Display for NotStarted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.0 == 127 { "command not found" } else { "command not started" })
    }
}

/// Becomes `command`, so that its status and signals are ours. Returns only if that fails.
fn exec(command: &mut Command) -> anyhow::Error {
    let error = command.exec();
    not_started(command, &error)
}

fn not_started(command: &Command, error: &io::Error) -> anyhow::Error {
    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    anyhow::anyhow!("{:?}: {error}", command.get_program()).context(NotStarted(status))
}

fn main() -> ExitCode {
    let (name, args) =
        (std::env::args_os().next().unwrap_or_default(), std::env::args_os().skip(1));
    let name = std::path::Path::new(&name).file_name().and_then(|it| it.to_str());
    let finish =
        |rest: Option<_>| rest.map_or(Ok(ExitCode::SUCCESS), |mut rest| Err(exec(&mut rest)));
    let build = |args: &[OsString]| match name {
        Some("nvcc") => cc::build(args, cc::Driver::Nvcc),
        Some("hipcc") => cc::build(args, cc::Driver::Hipcc),
        Some("davit-link") => cc::build(args, cc::Driver::Linker),
        Some("davit-cc") => wrappers::build(args, Language::C),
        Some("davit-c++") => wrappers::build(args, Language::Cxx),
        Some("davit-fc") => wrappers::build(args, Language::Fortran),
        _ => cc::build(args, cc::Driver::Davit),
    };
    let cli = match name {
        Some("nvcc" | "hipcc" | "davit-link" | "davit-cc" | "davit-c++" | "davit-fc") => {
            Cli::Cc { args: args.collect() }
        }
        _ => Cli::parse(),
    };
    let result = match cli {
        Cli::Run { choice, tools, command } => {
            choice.apply().and_then(|_| run::run(&command, &tools))
        }
        Cli::Cc { args } => build(&args).and_then(finish),
        Cli::Devices { choice, json } => {
            choice.apply().and_then(|it| devices::list(&it, json)).map(|()| ExitCode::SUCCESS)
        }
        Cli::Merge { output, gate, files } => merge::run(&files, output.as_deref(), &gate),
        Cli::Manual { share } => manual::write(Cli::command(), &share).map(|()| ExitCode::SUCCESS),
    };
    let error = match result {
        Ok(status) => return status,
        Err(error) => error,
    };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    if let Some(&cc::Refused(status)) = error.downcast_ref() {
        return ExitCode::from(status);
    }
    eprintln!("davit: error: {error:#}");
    ExitCode::from(error.downcast_ref().map_or(1, |NotStarted(status)| *status))
}
