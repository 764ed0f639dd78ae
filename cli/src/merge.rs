//! `davit merge`.

use std::fs::Permissions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub fn run(files: &[PathBuf], output: Option<&Path>) -> Result<()> {
    let summary = match output {
        Some(output) => write_timeline(files, output)?,
        None => davit_tools::merge(files, &mut io::sink())?,
    };
    Ok(writeln!(io::stdout(), "davit: {summary}")?)
}

/// Whatever was at `output` stays, unless all goes well.
fn write_timeline(files: &[PathBuf], output: &Path) -> Result<String> {
    if let Ok(there) = output.canonicalize() {
        let is_input = files.iter().any(|file| file.canonicalize().is_ok_and(|it| it == there));
        ensure!(!is_input, "{output:?} is one of the inputs; give the timeline another name");
        ensure!(there.is_file(), "{output:?} is not a regular file");
    }
    let refusal = || format!("cannot write {output:?}");
    let folder = std::path::absolute(output)?.with_file_name("");
    let draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    let mut timeline = BufWriter::new(draft.with_context(refusal)?);
    let summary = davit_tools::merge(files, &mut timeline)?;
    let draft = timeline.into_inner().map_err(io::Error::from).with_context(refusal)?;
    draft.persist(output).with_context(refusal)?;
    Ok(summary)
}
