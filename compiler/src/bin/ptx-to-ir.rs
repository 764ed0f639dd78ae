//! Reads PTX on standard input, and writes LLVM IR. The driver's test double runs it.

use std::io::{Write, read_to_string, stdin, stdout};
use std::process::ExitCode;

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let ir = davit_compiler::ptx::translate(&read_to_string(stdin())?)?;
    Ok(stdout().write_all(ir.as_bytes())?)
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("ptx-to-ir: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
