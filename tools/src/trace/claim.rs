//! Choosing a file that no other process has events in.
//!
//! A process locks its file while it writes. `davit run` also gives all the processes under it one
//! *run* id, which each puts in its first event. A file that is locked, or has this run's id, is left
//! alone. Any other is from an earlier run, and is replaced.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use davit_common::variables;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

/// More than the length of any first event.
const HEAD: u64 = 4096;

/// The id of the run that this process is part of.
pub fn run_id() -> Option<u64> {
    variables::DAVIT_RUN_ID.get()?.to_str()?.parse().ok()
}

/// Opens the file and empties it, unless it has another process's events.
pub fn try_claim(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    if !file.metadata()?.is_file() {
        return Ok(Some(file));
    }
    // Unlike `flock`, this kind is not passed on to a child. Some file systems have no locks.
    let locked = fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
    if matches!(locked, Err(Errno::AGAIN | Errno::ACCESS)) {
        return Ok(None);
    }
    let mut head = Vec::new();
    (&file).take(HEAD).read_to_end(&mut head)?;
    if run_id().is_some_and(|id| String::from_utf8_lossy(&head).contains(&format!("\"run\":{id},")))
    {
        return Ok(None);
    }
    file.set_len(0).map(|()| Some(file))
}

/// The file at `wanted`, or else one beside it that has the process's id in its name.
pub fn claim(wanted: &Path) -> io::Result<(File, PathBuf)> {
    let (process, extension) = (std::process::id(), wanted.extension().unwrap_or_default());
    let mut path = wanted.to_owned();
    for attempt in 1.. {
        if let Some(file) = try_claim(&path)? {
            return Ok((file, path));
        }
        // A process keeps its id through `exec`, and other machines give out the same ones.
        let mark =
            if attempt == 1 { format!("p{process}") } else { format!("p{process}-{attempt}") };
        path = wanted.with_extension(mark).with_added_extension(extension);
    }
    unreachable!("a folder has only so many files")
}
