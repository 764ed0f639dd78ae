//! C files on the command line of `nvcc` or `hipcc`.
//!
//! Those compile them as C, whatever else they are given. One command of clang's would take them
//! for C++ beside a C++ file, and would refuse a standard of C++.

use std::ffi::OsString;

use anyhow::Result;
use tempfile::{NamedTempFile, TempPath};

use super::request::{Argument, Kind, Request};

fn is_cxx_standard(argument: &Argument<'_>) -> bool {
    argument.value_of("-std").is_some_and(|it| it.contains("++"))
}

/// Whether the request has C files that need commands of their own.
pub fn need_own_commands(request: &Request<'_>) -> bool {
    request.has(Kind::C) && (request.has(Kind::Cxx) || request.0.iter().any(is_cxx_standard))
}

/// Has `build` compile each C file. Returns the arguments that are left, and the objects that they name.
pub fn compile(
    request: &Request<'_>,
    build: impl Fn(&[OsString]) -> Result<()>,
) -> Result<(Vec<OsString>, Vec<TempPath>)> {
    let applies = |it: &&Argument<'_>| match it.kind {
        Kind::Option => !is_cxx_standard(it),
        Kind::Stop | Kind::Output => !request.links(),
        _ => false,
    };
    let options: Vec<_> = request.0.iter().filter(applies).flat_map(|it| it.words).collect();
    let (mut rest, mut objects) = (Vec::new(), Vec::new());
    for argument in &request.0 {
        if argument.kind != Kind::C {
            rest.extend_from_slice(argument.words);
            continue;
        }
        let mut args: Vec<OsString> = options.iter().copied().cloned().collect();
        args.extend(["-xc".into(), argument.words[0].clone()]);
        if request.links() {
            let object = NamedTempFile::with_suffix(".o")?.into_temp_path();
            args.extend(["-c".into(), "-o".into(), (&object).into()]);
            rest.extend(["-xnone".into(), (&object).into()]);
            objects.push(object);
        }
        build(&args)?;
    }
    Ok((rest, objects))
}
