//! Turns a file's unoptimised LLVM IR for NVPTX into IR for the host's own processor.
//!
//! The header has already put thread indices and barriers in terms of the CPU, and both targets
//! lay types out alike. What is left is address spaces, linkage, telling each function which
//! thread it runs as, and a way into each kernel.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use anyhow::{Result, bail};
use davit_backends::cpu::grid::{DYNAMIC_SHARED_BYTES, MAX_THREADS};

use super::entry::{self, HERE};

/// Every `extern __shared__` array starts here.
const DYNAMIC_SHARED: &str = "@__davit_dynamic_shared";

/// Applies `change` to what is not between quotes. A quote inside a string is always escaped.
fn outside_strings(line: &str, change: impl Fn(&str) -> String) -> String {
    let part =
        |(index, text): (usize, &str)| if index % 2 == 0 { change(text) } else { text.into() };
    line.split('"').enumerate().map(part).collect::<Vec<_>>().join("\"")
}

fn has_outside_strings(line: &str, word: &str) -> bool {
    line.split('"').step_by(2).any(|text| text.contains(word))
}

/// A variable's definition, or `None` if it is an `extern __shared__` array.
fn variable(line: &str) -> Option<String> {
    let head = pattern!(
        r#"^(@"[^"]*"|@\S+) = ([a-z_ ]*)addrspace\((\d)\) (externally_initialized )?(?:global|constant) (.*)"#
    );
    let Some(parts) = head.captures(line) else { return Some(line.into()) };
    let (name, linkage, rest) = (&parts[1], &parts[2], &parts[5]);
    let is_declared = linkage.starts_with("external");
    Some(match &parts[3] {
        "3" if is_declared => return None,
        // If it were internal, the optimiser would see no other thread, and keep it in a register.
        "3" => format!("{name} = weak hidden thread_local global {rest}"),
        // The host may write it, even if kernels may not.
        _ if parts.get(4).is_some() => {
            format!("{name} = {}global {rest}", linkage.replace("linkonce", "weak"))
        }
        _ => line.into(),
    })
}

/// Only kernels' descriptors are exported. `noalias` goes because other threads run at a barrier.
fn function(line: &str) -> String {
    let linkage = pattern!(
        r"^define( (internal|private|linkonce_odr|weak_odr|weak|available_externally|dso_local|hidden|protected|ptx_kernel)\b)*"
    );
    outside_strings(&linkage.replace(line, "define internal"), |text| text.replace(" noalias", ""))
}

/// The function that a line declares, defines or calls, and where its arguments start.
fn callee(line: &str) -> Option<(&str, usize)> {
    let found = pattern!(r#"[@%]("[^"]*"|[\w.$]+)\("#).find(line)?;
    Some((found.as_str(), found.end()))
}

/// Adds the hidden argument to a definition, or to a call of anything but a library's function.
fn pass_here(line: &str, libraries: &HashSet<&str>) -> String {
    match callee(line) {
        Some(("@__davit_here(", _)) => {
            format!("{}= bitcast ptr %here to ptr", line.split('=').next().unwrap_or_default())
        }
        Some((name, at)) if !libraries.contains(name) => {
            let (head, rest) = line.split_at(at);
            format!("{head}{HERE}{}{rest}", if rest.starts_with(')') { "" } else { ", " })
        }
        _ => line.into(),
    }
}

/// Without `norecurse`, since a barrier does run the kernel again, and without what counts
/// parameters.
fn attributes(line: &str) -> String {
    let unwanted = pattern!(
        r#" (convergent|norecurse|allocsize\([^)]*\)|"(target-|nvvm\.|frame-pointer|uniform-work|no-builtin)[^"]*"(="[^"]*")?)"#
    );
    unwanted.replace_all(line, "").replacen('{', "{ nounwind", 1)
}

fn refuse_the_gpu_s_own(line: &str, function: &str) -> Result<()> {
    let problem = if let Some(code) = pattern!(r#" asm (?:[a-z]+ )*"([^"]+)""#).captures(line) {
        format!("inline PTX is not supported: {:?}", &code[1])
    } else if let Some(name) = pattern!(r"@llvm\.nvvm\.([\w.]+)").captures(line) {
        format!("the NVVM builtin {} is not supported", &name[1])
    } else {
        return Ok(());
    };
    bail!(
        "in {}: {problem}. A CPU cannot run it; give it another way under `#ifdef __DAVIT_CPU__`",
        davit_common::demangle(function.trim_matches('"'))
    )
}

/// The most threads that each group of attributes allows.
fn launch_bounds(module: &str) -> HashMap<&str, u32> {
    let bound = pattern!(r#"^attributes (#\d+) = .*"nvvm.maxntid"="(\d+)"#);
    let groups = module.lines().filter(|line| line.starts_with("attributes"));
    let read = |line| {
        let (_, [group, threads]) = bound.captures(line)?.extract();
        Some((group, threads.parse().ok()?))
    };
    groups.filter_map(read).collect()
}

/// The module for a CPU, or what keeps a CPU from running it.
pub fn retarget(module: &str) -> Result<String> {
    let (mut result, mut entries) = (String::new(), String::new());
    let (bounds, mut current) = (launch_bounds(module), "");
    let unit =
        module.split_once("\n!llvm.dbg.cu = !{").and_then(|(_, rest)| rest.split('}').next());
    let unit = unit.unwrap_or_default();
    let declarations = module.lines().filter(|line| line.starts_with("declare"));
    let libraries = declarations.filter_map(callee).map(|(name, _)| name).collect();
    for line in module.lines() {
        let changed = match line.split(' ').next().unwrap_or_default() {
            "target" | "@llvm.used" | "@llvm.compiler.used" => continue,
            first if first.starts_with('$') => continue,
            first if first.starts_with('@') => variable(line).unwrap_or_else(|| {
                format!("{first} = hidden thread_local alias i8, ptr {DYNAMIC_SHARED}")
            }),
            "attributes" => attributes(line),
            "define" => {
                let head = pattern!(r#"@("[^"]*"|[^(]+)\((.*)\)[^#]* (#\d+)"#).captures(line);
                let Some((_, [name, parameters, group])) = head.map(|it| it.extract()) else {
                    bail!("cannot read the compiler's definition {line:?}");
                };
                current = name;
                if has_outside_strings(line, " ptx_kernel ") {
                    let max_threads = bounds.get(group).map_or(MAX_THREADS, |&threads| threads);
                    entry::write(&mut entries, name, parameters, max_threads, unit)?;
                }
                function(&pass_here(line, &libraries))
            }
            "" => {
                if line.contains(" asm ") || line.contains("@llvm.nvvm.") {
                    refuse_the_gpu_s_own(line, current)?;
                }
                if has_outside_strings(line, " volatile ") {
                    let place = pattern!(r", !dbg !\d+").find(line).map_or("", |it| it.as_str());
                    writeln!(result, "  call void @__davit_yield({HERE}){place}")?;
                }
                if line.contains(" call ") { pass_here(line, &libraries) } else { line.into() }
            }
            _ => line.into(),
        };
        let is_plain =
            !["addrspace", " comdat", "DW_OP_xderef"].iter().any(|it| changed.contains(it));
        let spaces = pattern!(
            r" addrspace\(\d+\)|,? comdat\b(\([^)]*\))?|DW_OP_constu, \d+, DW_OP_swap, DW_OP_xderef(, )?"
        );
        let flatten =
            |text: &str| spaces.replace_all(text, "").replace(" addrspacecast ", " bitcast ");
        writeln!(
            result,
            "{}",
            if is_plain { changed } else { outside_strings(&changed, flatten) }
        )?;
    }
    if result.contains(DYNAMIC_SHARED) {
        let kind = format!("[{DYNAMIC_SHARED_BYTES} x i8]");
        writeln!(result, "{DYNAMIC_SHARED} = hidden thread_local global {kind} undef, align 128")?;
    }
    Ok(result + &entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_not_taken_for_code() {
        let text = "@s = constant [36 x i8] c\"ptr addrspace(1) addrspacecast comdat\"\n";
        assert_eq!(retarget(text).unwrap(), text);
    }
}
