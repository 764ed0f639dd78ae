//! Linking a program with `-fsanitize=`.
//!
//! clang would link a sanitizer's static runtime into the CPU's image too, which fails. So the host and
//! the image share the dynamic one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::request::Request;
use crate::compilers::ask;

/// Each sanitizer's runtime. The first two include the last.
const RUNTIMES: [(&str, &str); 3] =
    [("address", "asan"), ("thread", "tsan"), ("undefined", "ubsan_standalone")];

/// The options for the link, which have to come before any library.
pub fn link_options(clang: &Path, request: &Request<'_>) -> Result<Vec<OsString>> {
    let is_asked = |name: &str| {
        request.has_option(|option| {
            option.strip_prefix("-fsanitize=").is_some_and(|it| it.split(',').any(|it| it == name))
        })
    };
    let Some((name, runtime)) = RUNTIMES.into_iter().find(|(name, _)| is_asked(name)) else {
        return Ok(Vec::new());
    };
    let find = |file: &str| ask(clang, &format!("-print-file-name={file}")).map(PathBuf::from);
    let file = format!("libclang_rt.{runtime}-x86_64.so");
    let mut libraries = vec![find(&file)?, find(&file.replace("-x86_64", ""))?];
    libraries.retain(|path| path.is_absolute());
    ensure!(!libraries.is_empty(), "-fsanitize={name} needs {file} (Debian: libclang-rt-22-dev)");
    if name == "thread" {
        // Archer tells ThreadSanitizer how libomp orders threads.
        let resources = PathBuf::from(ask(clang, "-print-resource-dir")?);
        let archer = resources.ancestors().nth(2).map(|folder| folder.join("libarcher.so"));
        libraries.extend(archer.filter(|path| path.exists()));
    }
    let mut options = vec!["-fno-sanitize-link-runtime".into()];
    for library in libraries {
        let folder = library.with_file_name("");
        options.extend([
            library.into(),
            "-Xlinker".into(),
            "-rpath".into(),
            "-Xlinker".into(),
            folder.into(),
        ]);
    }
    Ok(options)
}
