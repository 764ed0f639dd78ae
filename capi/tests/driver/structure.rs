//! Which of the sources may use which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use rstest::rstest;

use crate::harness::*;

/// The engine's folders, from the lowest.
const LAYERS: [&str; 9] =
    ["base", "raw", "hal", "memory", "mapping", "device", "construct", "queue", "api"];

/// The modules directly in one folder, each with those of them that it uses.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// Adds the paths that start at `crate` or `super`, with those of a `use` group spelt out.
fn add_paths(tokens: TokenStream, prefix: &[String], paths: &mut Vec<Vec<String>>) {
    let (mut path, mut continues) = (prefix.to_vec(), !prefix.is_empty());
    for token in tokens {
        match token {
            TokenTree::Ident(name) if continues => {
                path.push(name.to_string());
                paths.push(path.clone());
                continues = false;
            }
            TokenTree::Ident(name) => {
                path =
                    Vec::from_iter((name == "crate" || name == "super").then(|| name.to_string()));
            }
            TokenTree::Punct(mark) if mark.as_char() == ':' => continues = !path.is_empty(),
            TokenTree::Group(group) => {
                add_paths(group.stream(), if continues { &path } else { &[] }, paths);
                continues = false;
            }
            _ => (path, continues) = (prefix.to_vec(), !prefix.is_empty()),
        }
    }
}

/// `inner` is a folder in the crate's `src`, or empty. Its own `mod.rs` or `lib.rs` is left out.
fn graph(src: &Path, inner: &str) -> Graph {
    let (folder, depth) = (src.join(inner), Path::new(inner).iter().count());
    let module_of = |file: &Path| -> Vec<String> {
        let parts = file.strip_prefix(src).unwrap().with_extension("");
        parts
            .iter()
            .map(|it| it.display().to_string())
            .filter(|it| it != "mod" && it != "lib")
            .collect()
    };
    let own = |module: &[String]| {
        module.starts_with(&module_of(&folder)).then(|| module.get(depth).cloned())?
    };
    let mut graph = Graph::new();
    for file in sources(&folder) {
        let (module, mut paths) = (module_of(&file), Vec::new());
        let Some(user) = own(&module) else { continue };
        let text = std::fs::read_to_string(&file).unwrap();
        // `super` means something else inside a module of tests.
        let code = text.split("\nmod tests {").next().unwrap();
        add_paths(code.parse().unwrap(), &[], &mut paths);
        let resolve = |path: Vec<String>| {
            let ups = path.iter().take_while(|&it| it == "super").count();
            let start = if ups == 0 { &[] } else { &module[..module.len().saturating_sub(ups)] };
            own(&[start, &path[ups.max(1)..]].concat())
        };
        let used = paths.into_iter().filter_map(resolve).filter(|used| *used != user);
        graph.entry(user.clone()).or_default().extend(used);
    }
    graph
}

/// What is left when the modules that use no other are taken away, again and again.
fn cycles(mut graph: Graph) -> Graph {
    let is_leaf =
        |graph: &Graph, used: &BTreeSet<String>| !used.iter().any(|it| graph.contains_key(it));
    while let Some(leaf) =
        graph.iter().find(|(_, used)| is_leaf(&graph, used)).map(|it| it.0.clone())
    {
        graph.remove(&leaf);
    }
    graph
}

/// The uses of a higher layer, or of the crate's root.
fn upward_uses(src: &Path) -> Vec<String> {
    let rank = |name: &str| LAYERS.iter().position(|&layer| layer == name).unwrap_or(LAYERS.len());
    let pairs = graph(src, "")
        .into_iter()
        .flat_map(|(user, used)| used.into_iter().map(move |it| (user.clone(), it)));
    pairs
        .filter(|(user, used)| rank(used) >= rank(user))
        .map(|(user, used)| format!("{user} uses {used}"))
        .collect()
}

#[test]
fn the_engine_s_layers_use_only_lower_ones() {
    let src = Path::new(ROOT).join("engine/src");
    assert_eq!(BTreeSet::from_iter(graph(&src, "").into_keys()), LAYERS.map(String::from).into());
    assert_eq!(upward_uses(&src), [""; 0]);
}

#[rstest]
#[case("backends", "cuda")]
#[case("capi", "")]
#[case("capi", "cuda")]
#[case("capi", "gcc")]
#[case("capi", "intel")]
#[case("capi", "native")]
#[case("capi", "openmp")]
fn modules_form_no_cycle(#[case] name: &str, #[case] inner: &str) {
    let graph = graph(&Path::new(ROOT).join(name).join("src"), inner);
    assert!(graph.values().any(|used| !used.is_empty()));
    assert_eq!(cycles(graph), Graph::new());
}

#[test]
fn an_upward_import_or_a_cycle_would_be_seen() {
    let src = folder("layers");
    let script = "mkdir -p raw/table queue; echo 'use crate::{base::X, raw::Y};' >queue/mod.rs
        echo '/// [crate::api]
        fn f() { super::super::super::queue::g(); crate::Device::new() }' >raw/table/leaf.rs";
    succeed(&mut shell(&src, script));
    assert_eq!(upward_uses(&src), ["raw uses Device", "raw uses queue"]);
    assert_eq!(Vec::from_iter(cycles(graph(&src, "")).into_keys()), ["queue", "raw"]);
}

#[test]
fn the_environment_is_read_in_one_file() {
    let script = r"grep -rlE '\benv::vars?(_os)?\(|\bgetenv\(' */src --include '*.rs'";
    assert_eq!(succeed(&mut shell(ROOT.as_ref(), script)), "common/src/setting.rs\n");
}
