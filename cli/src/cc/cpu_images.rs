//! Makes the CPU's images of a file's kernels.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use davit_compiler::cpu::{Level, Program};

use super::options::Options;
use super::{Image, complaint, each};
use crate::compilers::load_llvm_of;

/// `modules` are the front end's IR, and `folder` is for temporary files.
/// A device takes the first image that it can run.
pub fn build(options: &Options, modules: &[Vec<u8>], folder: &Path) -> Result<Vec<Image>> {
    load_llvm_of(&options.compiler)?;
    let program =
        Program::new(modules, !options.debugs_kernels, options.checks).map_err(|it| anyhow!(it))?;
    if options.explains {
        program
            .explain()
            .iter()
            .for_each(|line| eprintln!("davit: {}", davit_common::printable(line)));
    }
    let levels = if options.debugs_kernels { &[Level::Baseline][..] } else { &options.levels };
    each(levels, |&level| {
        let (image, object) =
            (folder.join(level.name()), folder.join(format!("{}.o", level.name())));
        if let Some(stem) = &options.keeps_ir {
            let path = format!("{stem}.{}.ll", level.name());
            fs::write(&path, program.text(level).map_err(|it| anyhow!(it))?)
                .with_context(|| path)?;
        }
        fs::write(&object, program.object(level).map_err(|it| anyhow!(it))?)?;
        let mut link = Command::new(&options.compiler);
        link.arg("-shared")
            .arg(object)
            .args(["-Wl,-Bsymbolic,-z,defs,--as-needed", "-lm", "-o"])
            .arg(&image);
        match complaint(&mut link)? {
            None => Ok((level.name().into(), fs::read(image)?)),
            Some(said) if said.contains("undefined") => bail!(
                "device code can use only the functions and variables that its own file defines, unless all are compiled with -rdc=true:\n{said}"
            ),
            Some(said) => bail!("cannot build its kernels for the CPU:\n{said}"),
        }
    })
}
