//! `davit merge`.

use std::collections::HashSet;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error, Result, bail, ensure};
use davit_common::say;
use davit_tools::Input;
use davit_tools::report::Report;
use tempfile::{NamedTempFile, TempPath};

use crate::gate::GateOptions;

/// What tells a file from every other, by whatever name it is reached.
type Identity = (u64, u64);

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

#[derive(Default)]
struct Inputs {
    list: Vec<Input>,
    identities: HashSet<Identity>,
    /// The copies of those that can be read only once.
    copies: Vec<TempPath>,
}

impl Inputs {
    fn add(&mut self, name: &Path) -> io::Result<()> {
        let (metadata, mut path) = (name.metadata()?, name.to_owned());
        if !self.identities.insert(identity(&metadata)) {
            say(format_args!("warning: {name:?} is given more than once, and is counted once"));
            return Ok(());
        }
        if metadata.file_type().is_fifo() || metadata.file_type().is_socket() {
            let mut copy = NamedTempFile::with_prefix("davit-")?;
            io::copy(&mut File::open(name)?, &mut copy)?;
            path = copy.path().into();
            self.copies.push(copy.into_temp_path());
        }
        self.list.push(Input { name: name.into(), path });
        Ok(())
    }
}

pub fn run(files: &[PathBuf], output: Option<&Path>, options: &GateOptions) -> Result<ExitCode> {
    let mut inputs = Inputs::default();
    files.iter().try_for_each(|name| inputs.add(name).with_context(|| format!("{name:?}")))?;
    let is_input =
        |path: &Path| path.metadata().is_ok_and(|it| inputs.identities.contains(&identity(&it)));
    let mut start = Vec::new();
    // If it cannot be read, merging will say so.
    let _ = File::open(&inputs.list[0].path).and_then(|it| it.take(256).read_to_end(&mut start));
    if !Report::is_start_of_one(&start) {
        ensure!(
            !options.has_any(),
            "{:?} is no JSON report of the checker's, which those options are for",
            files[0]
        );
        ensure!(
            !output.is_some_and(is_input),
            "{:?} is one of the inputs; give the timeline another name",
            output.unwrap_or(&files[0])
        );
        return merge_traces(&inputs, output).map(|()| ExitCode::SUCCESS);
    }
    let mut gate = options.resolve()?;
    gate.files.extend(output.map(Path::to_owned));
    if let Some(file) = gate.files.iter().find(|it| is_input(it)) {
        bail!("{file:?} is one of the inputs; give the joined report another name");
    }
    let reports: Result<Vec<_>, _> = inputs.list.iter().map(|it| Report::read(&it.path)).collect();
    Ok(gate.conclude(&mut Report::merge(reports.map_err(Error::msg)?), 0).unwrap_or(0).into())
}

fn merge_traces(inputs: &Inputs, output: Option<&Path>) -> Result<()> {
    let Some(output) = output else {
        let summary = davit_tools::merge(&inputs.list, &mut io::sink())?;
        return Ok(writeln!(io::stdout(), "davit: {summary}")?);
    };
    let there = output.metadata().ok().map(|metadata| identity(&metadata));
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if there == Some(identity(&stdout.metadata()?)) {
        // The timeline has that stream to itself.
        say(write_through(&inputs.list, output, || Ok(stdout))?);
        return Ok(());
    }
    let summary = match output.symlink_metadata() {
        Ok(it) if !it.is_file() || it.nlink() > 1 => {
            write_through(&inputs.list, output, || File::create(output))?
        }
        old => replace(&inputs.list, output, old.ok())?,
    };
    Ok(writeln!(io::stdout(), "davit: {summary}")?)
}

fn refusal(output: &Path) -> String {
    format!("cannot write {output:?}")
}

fn write_draft(inputs: &[Input], draft: &mut File, output: &Path) -> Result<String> {
    let mut timeline = BufWriter::new(draft);
    let summary = davit_tools::merge(inputs, &mut timeline)?;
    timeline.flush().with_context(|| refusal(output))?;
    Ok(summary)
}

/// For a plain file. Whatever was there stays, unless all goes well.
fn replace(inputs: &[Input], output: &Path, old: Option<Metadata>) -> Result<String> {
    let folder = std::path::absolute(output)?.with_file_name("");
    let permissions = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder);
    let mut draft = draft.with_context(|| refusal(output))?;
    let summary = write_draft(inputs, draft.as_file_mut(), output)?;
    draft.persist(output).with_context(|| refusal(output))?;
    Ok(summary)
}

/// For a link, a pipe or a device, which has to stay what it is. It is opened once every input has
/// been read.
fn write_through(
    inputs: &[Input],
    output: &Path,
    open: impl FnOnce() -> io::Result<File>,
) -> Result<String> {
    let mut draft = tempfile::tempfile().context("cannot make a temporary file")?;
    let summary = write_draft(inputs, &mut draft, output)?;
    draft.rewind()?;
    open().and_then(|mut file| io::copy(&mut draft, &mut file)).with_context(|| refusal(output))?;
    Ok(summary)
}
