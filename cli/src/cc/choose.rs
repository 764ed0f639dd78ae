//! Gives each kernel the cheapest entry that its optimised code allows:
//!
//! - one that does not need its blocks runs row by row;
//! - one that never waits runs block by block;
//! - one that waits becomes a coroutine, which keeps only its live values;
//! - unless something waits in a function that could not be inlined. Then threads need stacks.

use std::collections::HashSet;
use std::fmt::Write;

use anyhow::Result;
use davit_backends::cpu::LEVEL_SECTION;

use super::coroutine::{self, WAIT};

/// How a thread with a stack waits.
const WAIT_ON_STACK: &str = "
define internal i64 @__davit_wait(ptr %wait, ptr %runtime) alwaysinline nounwind {
  %answer = call i64 %wait(ptr %runtime)
  ret i64 %answer
}
";
const ATTRIBUTES: &str = r#"nounwind uwtable "prefer-vector-width"="512""#;

/// A definition, without its first line and its last.
struct Function<'a> {
    head: &'a str,
    body: &'a str,
    /// The kernel and the sweep, if it is a candidate for an entry.
    candidate: Option<[&'a str; 2]>,
}

/// The module's functions, and the rest of it.
fn split(module: &str) -> (Vec<Function<'_>>, String) {
    let (mut functions, mut parts) = (Vec::new(), module.split("\ndefine "));
    let mut rest = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (definition, after) = part.split_once("\n}").unwrap_or((part, ""));
        let (head, body) = definition.split_once('\n').unwrap_or((definition, ""));
        let name = pattern!(r#"@"?([^"(]+)\.(blocks|rows|probe)"?\("#).captures(head);
        functions.push(Function { head, body, candidate: name.map(|it| it.extract().1) });
        rest.push_str(after);
    }
    (functions, rest)
}

/// The whole module. Unless it `is_inlined`, nothing can be told from it.
pub fn choose_entries(module: &str, is_inlined: bool) -> Result<String> {
    let (functions, rest) = split(module);
    let needs_stacks = functions
        .iter()
        .any(|it| it.body.contains(WAIT) && (it.candidate.is_none() || !is_inlined));
    let flat = functions.iter().filter_map(|it| match it.candidate? {
        [kernel, "probe"] if is_inlined && !it.body.contains("@__davit_any_block(") => Some(kernel),
        _ => None,
    });
    let (flat, mut out): (HashSet<_>, _) =
        (flat.collect(), format!("{WAIT_ON_STACK}{}", coroutine::support()));
    let variable = pattern!(r"(?m)^@([\w.]+) = [a-z ]*thread_local ");
    let shared = variable.captures_iter(&rest).map(|it| it.extract::<1>().1[0]).collect();
    let mut defined = HashSet::from(["__davit_wait", "memalign", "free"].map(String::from));
    for Function { head, body, candidate } in functions {
        let debug = head.find(" !dbg ").map_or("", |at| head[at..].trim_end_matches('{'));
        let attributes = || format!("{ATTRIBUTES}{debug}");
        match candidate {
            None => writeln!(out, "define {head}\n{body}\n}}")?,
            Some([kernel, sweep])
                if sweep != if flat.contains(kernel) { "rows" } else { "blocks" } => {}
            Some([kernel, _]) if body.contains(WAIT) && !needs_stacks => {
                coroutine::write(&mut out, kernel, &attributes(), body, &shared)?;
                defined.insert(format!("{kernel}.coroutine"));
            }
            Some([kernel, _]) => {
                let (name, attributes) = (format!("{kernel}.entry"), attributes());
                writeln!(
                    out,
                    "define internal void @\"{name}\"(ptr %start) {attributes} {{\n{body}\n}}"
                )?;
                defined.insert(name);
            }
        }
    }
    let is_outdated = |line: &str| {
        let name = pattern!(r#"^declare [^@]*@"?([^"(]+)"#).captures(line);
        name.is_some_and(|name| defined.contains(&name[1]))
    };
    Ok(rest.lines().filter(|line| !is_outdated(line)).chain([&*out]).collect::<Vec<_>>().join("\n"))
}

/// Marks a module with the instruction set that it is about to be built for.
pub fn with_level(module: &str, level: &str) -> String {
    let len = level.len();
    format!(
        "{module}@__davit_level = hidden constant [{len} x i8] c\"{level}\", section \"{LEVEL_SECTION}\"\n"
    )
}
