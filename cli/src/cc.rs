//! `davit cc`: clang, with the flags that make a program offload to Davit.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::tree::Tree;

const CXX_EXTENSIONS: [&str; 8] = ["cc", "cp", "cpp", "cxx", "c++", "C", "CPP", "ii"];
/// Options whose value is the next argument, and might look like a source file.
const TAKE_A_FILE: [&str; 5] = ["-o", "-MF", "-MT", "-MQ", "-include"];
const STOP_BEFORE_LINKING: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

/// What the arguments ask for.
#[derive(Debug, Default, PartialEq)]
struct Request {
    has_cxx: bool,
    has_objects: bool,
    compiles_only: bool,
    names_targets: bool,
}

impl Request {
    fn read(args: &[OsString]) -> Self {
        let mut request = Self::default();
        let mut args = args.iter().map(|arg| arg.to_string_lossy());
        while let Some(arg) = args.next() {
            if TAKE_A_FILE.contains(&&*arg) {
                args.next();
            } else if let Some(language) = arg.strip_prefix("-x") {
                request.has_cxx |= language.starts_with("c++")
                    || (language.is_empty()
                        && args.next().is_some_and(|next| next.starts_with("c++")));
            } else if arg.starts_with('-') {
                request.compiles_only |= STOP_BEFORE_LINKING.contains(&&*arg);
                request.names_targets |=
                    arg.starts_with("-fopenmp-targets=") || arg.starts_with("--offload-arch");
            } else if let Some(extension) = Path::new(&*arg).extension().and_then(OsStr::to_str) {
                request.has_cxx |= CXX_EXTENSIONS.contains(&extension);
                request.has_objects |= ["o", "a"].contains(&extension);
            }
        }
        request
    }
}

fn compiler() -> Result<PathBuf> {
    match std::env::var_os("DAVIT_CC").filter(|name| !name.is_empty()) {
        Some(name) => which::which(&name).with_context(|| format!("DAVIT_CC={name:?}")),
        None => which::which("clang-22").or_else(|_| which::which("clang")).ok().context(
            "there is no clang-22 or clang on PATH; install one (Debian: clang-22 clang-tools-22 \
             libomp-22-dev), or name it in DAVIT_CC",
        ),
    }
}

pub fn command(args: &[OsString]) -> Result<Command> {
    let (tree, request) = (Tree::find()?, Request::read(args));
    let mut command = Command::new(compiler()?);
    if request.has_cxx {
        command.arg("--driver-mode=g++");
    }
    // Ours come first, so that the user's -g and -O win. Without -g1 clang drops the variable
    // names and lines that messages use.
    command.args(["--start-no-unused-arguments", "-fopenmp", "-g1"]);
    if !request.names_targets {
        command.arg("-fopenmp-targets=x86_64-pc-linux-gnu");
    }
    command.arg("-isystem").arg(&tree.include);
    if !request.compiles_only {
        // clang adds -lomptarget, which this folder answers. -Wl would split a path at commas.
        command.arg("-L").arg(&tree.aliases).arg("-L").arg(&tree.lib);
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&tree.lib);
    }
    command.arg("--end-no-unused-arguments").args(args);
    if request.has_objects && !request.has_cxx && !request.compiles_only {
        // An object's name does not say which language it was written in.
        command.args(["-Wl,--push-state,--as-needed", "-lstdc++", "-lm", "-Wl,--pop-state"]);
    }
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Request {
        Request::read(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_language_comes_from_the_inputs_alone() {
        assert_eq!(read("a.c -o b.cpp -DX=c.cc"), Request::default());
        assert!(
            read("-O2 dir/a.cpp").has_cxx && read("-x c++ a.h").has_cxx && read("-xc++ -").has_cxx
        );
        assert_eq!(read("-c a.c -o a.o"), Request { compiles_only: true, ..Request::default() });
        assert_eq!(read("a.o b.a"), Request { has_objects: true, ..Request::default() });
    }
}
