//! `davit.h` against the sources that it is generated from, and against the built library.

use std::collections::BTreeSet;

use object::{Object, ObjectSymbol};

use crate::harness::*;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_header_is_up_to_date() {
    let config = cbindgen::Config::from_file(format!("{CRATE}/cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(format!("{CRATE}/src/native/mod.rs"));
    let (mut generated, path) = (Vec::new(), format!("{CRATE}/include/davit.h"));
    builder.generate().unwrap().write(&mut generated);
    if std::env::var_os("WRITE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == generated, "davit.h is out of date: run `make header`");
}

#[test]
fn the_library_exports_exactly_what_the_header_declares() {
    let header = std::fs::read_to_string(prefix().join("include/davit.h")).unwrap();
    let declared: BTreeSet<_> = header
        .lines()
        .filter_map(|line| {
            let rest = line.strip_prefix("davit_status ").or(line.strip_prefix("const char *"))?;
            Some(rest.split_once('(')?.0)
        })
        .collect();
    let bytes = std::fs::read(prefix().join("lib/libdavit.so")).unwrap();
    let library = object::File::parse(&*bytes).unwrap();
    let names = library
        .dynamic_symbols()
        .filter(|symbol| symbol.is_definition())
        .map(|symbol| symbol.name().unwrap());
    assert_eq!(names.filter(|name| name.starts_with("davit_")).collect::<BTreeSet<_>>(), declared);
    assert!(declared.contains("davit_launch"));
}

#[test]
fn the_header_is_strict_c99_and_cxx() {
    for (compiler, language, standard) in [("cc", "c", "-std=c99"), ("c++", "c++", "-std=c++11")] {
        let flags = [
            "-fsyntax-only",
            "-Wall",
            "-Wextra",
            "-Wpedantic",
            "-Werror",
            standard,
            "-x",
            language,
        ];
        succeed(command(compiler).args(flags).arg(prefix().join("include/davit.h")));
    }
}
