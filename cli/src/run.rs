//! `davit run`: the environment that puts Davit in libomptarget's place.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use davit_common::variables;
use davit_tools::Options;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};
use rustix::fs::Mode;
use rustix::process::{getgid, getuid};

use crate::gate::{self, GateOptions};
use crate::tree::Tree;

/// The options that turn tools on.
#[derive(clap::Args)]
pub struct Tools {
    /// Find mistakes in the program's mappings and kernels, and fail if there is one [variable: DAVIT_CHECK]
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    pub gate: GateOptions,
    /// Print where the time goes, and which copies are wasted [variable: DAVIT_PROFILE]
    #[arg(long)]
    profile: bool,
    /// Save that profile for `davit merge`, in place of printing it [variable: DAVIT_PROFILE_FILE]
    #[arg(long, value_name = "FILE")]
    profile_file: Option<PathBuf>,
    /// Write a timeline as Chrome trace JSON; %p stands for the process and %r for its MPI rank
    /// [variable: DAVIT_TRACE]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Tools {
    /// Sets the variables that stand for the options, and checks them.
    fn apply(&self) -> Result<Options> {
        // SAFETY: this program has one thread.
        let set = |name, value: &OsStr| unsafe { std::env::set_var(name, value) };
        (self.check || self.gate.has_any()).then(|| set(variables::DAVIT_CHECK.name, "1".as_ref()));
        self.profile.then(|| set(variables::DAVIT_PROFILE.name, "1".as_ref()));
        for (name, path) in [
            (variables::DAVIT_TRACE.name, &self.trace),
            (variables::DAVIT_PROFILE_FILE.name, &self.profile_file),
        ] {
            let Some(path) = path else { continue };
            // The program may change its directory before it first offloads.
            let here = std::env::current_dir()?.into_os_string().into_encoded_bytes();
            let here = here.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
            set(name, Path::new(OsStr::from_bytes(&here)).join(path).as_ref());
        }
        let options = Options::from_env()?;
        // Under another `davit run`, this is one more program of that one's run.
        if options.trace.is_some() || options.profile_file.is_some() {
            let id = davit_tools::run_id().unwrap_or_else(|| RandomState::new().hash_one(()) >> 16);
            set(variables::DAVIT_RUN_ID.name, id.to_string().as_ref());
        }
        Ok(options)
    }
}

/// Returns only for the checker, which needs a process that outlasts the program's.
pub fn run(words: &[OsString], tools: &Tools) -> Result<ExitCode> {
    let options = tools.apply()?;
    let mut command = command(words, &options)?;
    if !options.check {
        return Err(crate::exec(&mut command));
    }
    gate::supervise(command, &tools.gate.resolve()?)
}

fn command(words: &[OsString], options: &Options) -> Result<Command> {
    let tree = Tree::find()?;
    // If there is no such program, starting it will say so.
    if let Ok(program) = which::which(&words[0]) {
        check_replaceable(&program)?;
        // A program that never offloads leaves these files. Unless it is checked, it will have our process's id.
        let has_id = |name: &Option<PathBuf>| {
            name.as_ref().is_some_and(|it| it.to_string_lossy().contains("%p"))
        };
        let files = [
            (&options.trace, options.trace_path()),
            (&options.profile_file, options.profile_path()),
        ];
        for path in
            files.into_iter().filter(|it| !options.check || !has_id(it.0)).filter_map(|it| it.1)
        {
            davit_tools::write_empty_trace(&path)
                .with_context(|| format!("cannot write {path:?}"))?;
        }
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    // The search path keeps LLVM's library from being loaded at all. An old-style RPATH beats
    // it, and then the preloaded library still gets every call. Spaces separate the names in
    // LD_PRELOAD, so a path with one has to be left to the search.
    let library = tree.library();
    let has_space = library.as_os_str().as_encoded_bytes().contains(&b' ');
    let preload = if has_space { "libdavit.so".as_ref() } else { library.as_os_str() };
    command.env(
        "LD_LIBRARY_PATH",
        joined([tree.aliases.as_os_str(), &variables::LD_LIBRARY_PATH.raw().unwrap_or_default()]),
    );
    // After the user's own, since a sanitizer's runtime has to come first.
    command.env("LD_PRELOAD", joined([&variables::LD_PRELOAD.raw().unwrap_or_default(), preload]));
    if variables::DAVIT_GCC.get().is_none() {
        command.env(variables::DAVIT_GCC.name, "1");
    }
    // A linked one would refuse to follow the library, which takes the place of none of its functions.
    let order = "verify_asan_link_order=0".as_ref();
    command
        .env("ASAN_OPTIONS", joined([order, &variables::ASAN_OPTIONS.raw().unwrap_or_default()]));
    Ok(command)
}

/// An empty element would stand for the current directory.
fn joined(parts: [&OsStr; 2]) -> OsString {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(":".as_ref())
}

/// Refuses a program that the system loader would not let Davit into.
fn check_replaceable(program: &Path) -> Result<()> {
    // A script, or a file that we may only execute, tells us nothing.
    let Ok(file) = File::open(program) else { return Ok(()) };
    let (metadata, mode) =
        file.metadata().map(|metadata| (metadata.clone(), Mode::from_raw_mode(metadata.mode())))?;
    let has_capabilities =
        rustix::fs::fgetxattr(&file, "security.capability", &mut [0u8; 64]).is_ok();
    let is_privileged = (mode.contains(Mode::SUID) && metadata.uid() != getuid().as_raw())
        || (mode.contains(Mode::SGID) && metadata.gid() != getgid().as_raw())
        || (has_capabilities && !getuid().is_root());
    let cache = ReadCache::new(file);
    let Ok(elf) = ElfFile64::<Endianness, _>::parse(&cache) else { return Ok(()) };

    let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
    let Some(entry) = symbols.find(|symbol| symbol.name() == Ok("__tgt_register_lib")) else {
        return Ok(());
    };
    ensure!(
        entry.is_undefined(),
        "{program:?} has an offload runtime linked into it, which Davit cannot replace; relink it with `davit cc`"
    );
    ensure!(
        !is_privileged,
        "{program:?} is set-user-ID or otherwise privileged, so it would load LLVM's library; relink it with `davit cc`"
    );
    Ok(())
}
