//! Lets a reduction's private variable stay in a register.
//!
//! flang gives the variable's address to `__kmpc_reduce` after the loop. The optimiser then assumes
//! that any store in the loop may change it. Here the call gets the address of a copy instead.

use std::collections::HashMap;
use std::fmt::Write;

use super::body::{definition, size_of_number};

/// Rewrites one function.
pub fn reduce_copies(function: &str) -> String {
    let listing = pattern!(r"^  store ptr (%[\w.]+), ptr %red\.array\.elem");
    let listed = |line| Some(listing.captures(line)?.get(1)?.as_str());
    let mut variables: HashMap<_, Option<&str>> = HashMap::new();
    let lines = function.lines().filter(|line| line.contains("%red.array.elem"));
    variables.extend(lines.filter_map(listed).map(|variable| (variable, None)));

    let (mut out, mut copies_back) = (String::new(), String::new());
    for line in function.lines() {
        let variable = line.contains("%red.array.elem").then(|| listed(line)).flatten();
        if let Some((variable, kind)) = variable.and_then(|it| Some((it, variables[it]?))) {
            // The line's position keeps the names apart if the variable is listed twice.
            let (copy, at) = (format!("%copy.{}", &variable[1..]), out.len());
            let transfer = |value: &str, from: &str, to: &str| {
                format!("  {value} = load {kind}, ptr {from}\n  store {kind} {value}, ptr {to}\n")
            };
            out += &transfer(&format!("%part.{at}"), variable, &copy);
            let _ = writeln!(out, "{}", line.replacen(variable, &copy, 1));
            // The call may add other threads' parts to the copy.
            copies_back += &transfer(&format!("%parts.{at}"), &copy, variable);
            continue;
        }
        let _ = writeln!(out, "{line}");
        let Some((value, instruction)) = definition(line) else { continue };
        if instruction.starts_with("call i32 @__kmpc_reduce") {
            out += &std::mem::take(&mut copies_back);
        } else if let Some(known) = variables.get_mut(value) {
            let kind =
                instruction.strip_prefix("alloca ").and_then(|it| it.split(", align").next());
            *known = kind.filter(|kind| size_of_number(kind).is_some());
            if known.is_some() {
                let _ = writeln!(out, "  %copy.{} = {instruction}", &value[1..]);
            }
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::reduce_copies;

    const FUNCTION: &str = "  %1 = alloca double, align 8, !dbg !3
  store ptr %1, ptr %red.array.elem.0, align 8
  %reduce = call i32 @__kmpc_reduce(ptr %red.array)
  ret void
";

    #[test]
    fn the_call_gets_a_copy_which_is_read_back() {
        let numbered = pattern!(r"(%parts?)\.\d+");
        assert_eq!(
            numbered.replace_all(&reduce_copies(FUNCTION), "$1"),
            "  %1 = alloca double, align 8, !dbg !3
  %copy.1 = alloca double, align 8
  %part = load double, ptr %1
  store double %part, ptr %copy.1
  store ptr %copy.1, ptr %red.array.elem.0, align 8
  %reduce = call i32 @__kmpc_reduce(ptr %red.array)
  %parts = load double, ptr %copy.1
  store double %parts, ptr %1
  ret void
"
        );
    }

    #[test]
    fn only_local_numbers_are_copied() {
        for other in ["alloca ptr", "alloca double, i64 4", "load ptr, ptr %0"] {
            let function = FUNCTION.replace("alloca double", other);
            assert_eq!(reduce_copies(&function), function);
        }
    }
}
