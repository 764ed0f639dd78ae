//! Tells the optimiser what it knows of a `do` variable on the host.

use std::collections::HashSet;
use std::fmt::Write;

use super::body::{Body, definition, locals};

/// Has the body take the innermost `do` variable in `%index`. `column` is the value that counts
/// that loop's iterations. Returns lines that define `%start` and `%step` for its caller, or
/// `None`, with no change, if the body is in any other form.
///
/// flang computes `column * step + start`, which may wrap on its way to the right value. So each
/// subscript would be widened anew in every iteration. Adding the step to `%index` never wraps.
pub fn take_index(body: &mut Body<'_>, column: &str) -> Option<String> {
    let counter = body.counter;
    let only_use = |value: &str, operation: &str| {
        let &[line] = body.users(value) else { return None };
        let (result, instruction) = definition(line)?;
        Some((result, instruction.strip_prefix(&format!("{operation} {counter} {value}, "))?))
    };
    let (offset, step) = only_use(column, "mul")?;
    let (index, start) = only_use(offset, "add")?;
    let lines = body.load_invariant(start, "%start")? + &body.load_invariant(step, "%step")?;
    body.redefine(index, format!("  {index} = add {counter} %index, 0"));
    Some(lines)
}

/// The addresses of a body's own `do` variables, each with its type.
///
/// flang names a private variable's address after its `alloca`, so it has one name in all the
/// functions that are outlined from one procedure or target region.
pub fn own_variables<'a>(body: &Body<'a>) -> HashSet<(&'a str, &'a str)> {
    let store = pattern!(r"^  store (i\d+) (%\w+), ptr (%loadgep_omp\.private\.alloc\d*),");
    let addresses = body.definitions().filter(|it| it.0.starts_with("%loadgep_omp.private.alloc"));
    let first_uses =
        addresses.filter_map(|(address, _)| store.captures(body.users(address).first()?));
    first_uses
        .map(|found| found.extract().1)
        .filter(|[_, value, _]| body.comes_from_counter(value))
        .map(|[kind, _, address]| (address, kind))
        .collect()
}

/// Lines that point the struct at `%shared` to copies of the variables of enclosing loops.
///
/// Fortran lets nothing change those while the body runs, but flang's alias tags say that any store
/// may. `variables` are those of all the loops that come from the same code as the body.
pub fn copy_enclosing_variables(body: &Body<'_>, variables: &HashSet<(&str, &str)>) -> String {
    let mut lines = String::new();
    for (address, _) in body.definitions() {
        let Some((_, kind)) = variables.iter().find(|it| it.0 == address) else { continue };
        let load = format!("load {kind}, ptr ");
        let is_load = |line: &&str| {
            definition(line)
                .is_some_and(|(_, it)| it.starts_with(&load) && locals(it).eq([address]))
        };
        let name = format!("%outer.{}", &address[1..]);
        let member = body.load_member(address, &name);
        if let Some(member) = member.filter(|_| body.users(address).iter().all(is_load)) {
            let _ = write!(
                lines,
                "{member}  {name}.copy = alloca {kind}
  {name}.value = load {kind}, ptr {name}
  store {kind} {name}.value, ptr {name}.copy
  store ptr {name}.copy, ptr {name}.at\n"
            );
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: &str = "  %gep = getelementptr { ptr }, ptr %1, i32 0, i32 0
  %loadgep_omp.private.alloc3 = load ptr, ptr %gep, align 8
";
    const COUNTING: &str = "  %2 = mul i32 %0, -2
  %3 = add i32 %2, 7
  store i32 %3, ptr %loadgep_omp.private.alloc3, align 4
";

    #[test]
    fn the_caller_steps_the_variable() {
        let mut body = Body::new("i32", COUNTING);
        let lines = take_index(&mut body, "%0").unwrap();
        assert_eq!(lines, "  %start = add i32 7, 0\n  %step = add i32 -2, 0\n");
        assert!(body.text().contains("  %3 = add i32 %index, 0\n"));

        let unknown_start = COUNTING.replace('7', "%n");
        assert_eq!(take_index(&mut Body::new("i32", &unknown_start), "%0"), None);
    }

    #[test]
    fn only_an_enclosing_loop_s_variable_is_copied() {
        let outer = format!("{ADDRESS}{COUNTING}");
        let outer = Body::new("i32", &outer);
        let variables = own_variables(&outer);
        assert_eq!(variables, [("%loadgep_omp.private.alloc3", "i32")].into());
        assert_eq!(copy_enclosing_variables(&outer, &variables), "");

        let inner = format!("{ADDRESS}  %2 = load i32, ptr %loadgep_omp.private.alloc3, align 4\n");
        let inner = Body::new("i32", &inner);
        assert!(copy_enclosing_variables(&inner, &variables).contains(".copy = alloca i32\n"));
        assert_eq!(copy_enclosing_variables(&inner, &HashSet::new()), "");
    }
}
