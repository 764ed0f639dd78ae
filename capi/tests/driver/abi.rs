//! What built programs rely on. `released.txt` has a line for each export, and for each function,
//! layout, type and constant of the C headers. None may go or change; `make abi` adds the new ones.
//!
//! Names that start with `__davit` are left out. Only the headers and `davit cc` use them.

use std::collections::BTreeSet;

use object::{Object, ObjectSymbol};
use serde_json::Value;

use crate::harness::*;

const HEADERS: [&str; 5] =
    ["davit.h", "cuda_runtime.h", "hip/hip_runtime.h", "offload.h", "offload_descriptor.h"];
/// Those that they include, whose declarations are not ours.
const OTHERS: [&str; 9] = [
    "limits.h",
    "omp.h",
    "stdbool.h",
    "stddef.h",
    "stdint.h",
    "stdio.h",
    "stdlib.h",
    "string.h",
    "sys/types.h",
];

fn exports() -> Vec<String> {
    let bytes = std::fs::read(prefix().join("lib/libdavit.so")).unwrap();
    let library = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).unwrap();
    let (endian, sections) = (library.endian(), library.elf_section_table());
    let versions = sections.versions(endian, &*bytes).unwrap().unwrap_or_default();
    let defined = library.dynamic_symbols().filter(|symbol| symbol.is_definition());
    let lines = defined.map(|symbol| {
        let version =
            versions.version(versions.version_index(endian, symbol.index()).into()).unwrap();
        let version = version.map(|it| format!("@{}", it.name().escape_ascii()));
        format!("export {}{}", symbol.name().unwrap(), version.unwrap_or_default())
    });
    lines.collect()
}

fn declarations(tree: &Value) -> Vec<String> {
    let inner = |node: &Value| node["inner"].as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut facts = Vec::new();
    for node in inner(tree) {
        let (name, of) = (text(&node["name"]), text(&node["type"]["qualType"]));
        match &*text(&node["kind"]) {
            "FunctionDecl" if node["isImplicit"] != true => {
                facts.push(format!("function {name}: {of}"))
            }
            "TypedefDecl" => facts.push(format!("type {name}: {of}")),
            "EnumDecl" => {
                let mut value = -1;
                for constant in inner(&node) {
                    let mut below = std::iter::successors(Some(&constant), |it| it["inner"].get(0));
                    let stated = below.find_map(|it| it["value"].as_str()?.parse::<i64>().ok());
                    value = stated.unwrap_or(value + 1);
                    facts.push(format!("constant {}: {value}", text(&constant["name"])));
                }
            }
            _ => {}
        }
    }
    facts
}

/// One line for each named record. Those inside it are spelt out, without their place in the header.
fn layouts(dump: &str) -> impl Iterator<Item = String> {
    let records = dump.split("*** Dumping AST Record Layout\n").skip(1);
    let named = records.filter(|record| !record.lines().next().unwrap().contains(" at "));
    named.map(|record| {
        let field = |line: &str| {
            let words = line.split_whitespace().filter(|it| *it != "|" && !it.contains('/'));
            words.collect::<Vec<_>>().join(" ")
        };
        let fields: Vec<_> = record.trim_end().lines().map(field).collect();
        format!("layout {}", fields.join("; ").trim_start_matches("0 "))
    })
}

fn facts(include: &std::path::Path, headers: &[&str]) -> BTreeSet<String> {
    let ask = |flags: &str| {
        let mut clang = command(clang());
        clang.args(["-xc", "/dev/null"]).args(flags.split(' '));
        clang.arg("-I").arg(include).arg("-I").arg(include.join("davit"));
        succeed(clang.args(headers.iter().flat_map(|header| ["-include", header])))
    };
    let tree = serde_json::from_str(&ask("-fsyntax-only -Xclang -ast-dump=json")).unwrap();
    let dump = ask("-fsyntax-only -Xclang -fdump-record-layouts-complete");
    let macros = ask("-E -dM");
    let numbers = macros.lines().filter_map(|line| {
        let (name, value) = line.strip_prefix("#define ")?.split_once(' ')?;
        let is_number =
            value.trim_start_matches(['(', '-']).starts_with(|c: char| c.is_ascii_digit());
        (is_number && !name.contains("VERSION")).then(|| format!("constant {name}: {value}"))
    });
    declarations(&tree).into_iter().chain(layouts(&dump)).chain(numbers).collect()
}

fn headers_of(include: &std::path::Path) -> BTreeSet<String> {
    &facts(include, &HEADERS) - &facts(include, &OTHERS)
}

#[test]
fn nothing_that_was_released_has_changed() {
    let mut now = headers_of(&prefix().join("include"));
    now.extend(exports());
    now.retain(|line| !line.contains(" __davit"));
    let path = format!("{TESTS}/released.txt");
    let released = std::fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    assert_eq!(&released - &now, BTreeSet::new(), "these have gone or changed");
    if std::env::var_os("WRITE_ABI").is_some() {
        return std::fs::write(path, now.into_iter().map(|it| it + "\n").collect::<String>())
            .unwrap();
    }
    assert_eq!(&now - &released, BTreeSet::new(), "these are new: run `make abi`");
}

#[test]
fn a_changed_field_argument_or_number_would_be_seen() {
    let folder = folder("abi");
    let script = r#"cp -r "$PREFIX"/include/. .; sed -i -e 's/char kind\[16/char kind[32/' \
        -e 's/device_count(int32_t/device_count(int64_t/' \
        -e 's/define DAVIT_MAP_TO .*/define DAVIT_MAP_TO 64/' davit.h"#;
    succeed(&mut shell(&folder, script));
    let lost = &headers_of(&prefix().join("include")) - &headers_of(&folder);
    let names: Vec<_> = lost.iter().filter_map(|line| line.split([':', ';']).next()).collect();
    assert_eq!(
        names,
        ["constant DAVIT_MAP_TO", "function davit_device_count", "layout struct davit_properties"]
    );
}
