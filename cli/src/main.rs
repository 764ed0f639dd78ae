//! The `davit` command.

mod cc;
mod run;
mod tree;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::{Args, Parser};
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
        #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Compile C, C++, CUDA or HIP with clang, so that the result runs on Davit as it is
    #[command(disable_help_flag = true)]
    Cc {
        /// Passed to the compiler
        #[arg(value_name = "COMPILER ARG", trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// List the devices that a program would see
    Devices(Choice),
}

#[derive(Args)]
struct Choice {
    /// The devices to offer, such as cpu:2, cuda or cpu@0-7,cpu@8-15 [variable: DAVIT_DEVICES]
    #[arg(long, value_name = "LIST", value_parser = |list: &str| list.parse::<DeviceList>().map(|_| list.to_owned()))]
    devices: Option<String>,
}

impl Choice {
    /// Sets the variables that stand for the options, and checks all the settings.
    fn apply(&self) -> anyhow::Result<Settings> {
        if let Some(devices) = &self.devices {
            // SAFETY: this program has one thread.
            unsafe { std::env::set_var("DAVIT_DEVICES", devices) };
        }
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
    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    anyhow::anyhow!("{:?}: {error}", command.get_program()).context(NotStarted(status))
}

fn list_devices(settings: &Settings) -> anyhow::Result<()> {
    let runtime = settings.runtime()?;
    let mut out = io::stdout().lock();
    if runtime.devices().is_empty() {
        writeln!(out, "no devices: DAVIT_DEVICES offers none")?;
    }
    runtime.devices().iter().try_for_each(|device| writeln!(out, "{device}"))?;
    if settings.devices.is_automatic() {
        let mut with_gpus = settings.clone();
        with_gpus.devices = "cuda".parse().map_err(anyhow::Error::msg)?;
        match with_gpus.runtime() {
            Ok(gpus) => {
                writeln!(
                    out,
                    "\nA program with an image for them gets these instead, as does `--devices cuda`:"
                )?;
                gpus.devices().iter().try_for_each(|device| writeln!(out, "{device}"))?;
            }
            Err(error) => writeln!(out, "\nThere is no GPU to offer: {}", error.problem)?,
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let result = match Cli::parse() {
        Cli::Run { choice, tools, command } => {
            choice.apply().and_then(|_| Err(exec(&mut run::command(&command, &tools)?)))
        }
        Cli::Cc { args } => {
            cc::build(&args).and_then(|rest| rest.map_or(Ok(()), |mut rest| Err(exec(&mut rest))))
        }
        Cli::Devices(choice) => choice.apply().and_then(|settings| list_devices(&settings)),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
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
