//! Messages, and what they call a kernel.

use std::fmt::Display;
use std::io::Write;

/// What follows the name of a function in those of its regions, where gcc has compiled it.
const GCC_REGION: &str = "._omp_fn.";

/// A symbol as the source spells it, with control characters escaped.
pub fn demangle(symbol: &str) -> String {
    let plain = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    let plain = plain.and_then(|symbol| symbol.demangle().ok()).or_else(|| fortran_name(symbol));
    plain.as_deref().unwrap_or(symbol).escape_debug().to_string()
}

/// flang's symbols are `_Q` and then names, each after a capital that says what it is.
fn fortran_name(symbol: &str) -> Option<String> {
    let names = symbol
        .strip_prefix("_Q")
        .filter(|it| it.starts_with(|it: char| it.is_ascii_uppercase()))?;
    let names: Vec<_> =
        names.split(|it: char| it.is_ascii_uppercase()).filter(|it| !it.is_empty()).collect();
    Some(names.join("::")).filter(|it| !it.is_empty())
}

/// A demangled name without its result, parameters, template arguments and outer scopes, such as
/// `Grid::step<>` for `void lib::Grid::step<float>(float*) const`. Any `:LINE` at its end stays.
pub fn short_name(name: &str) -> String {
    let (name, line) = name.split_at(
        name.rfind(':').filter(|&at| name[at + 1..].parse::<u32>().is_ok()).unwrap_or(name.len()),
    );
    let (mut plain, mut depth) = (String::new(), 0usize);
    for letter in name.replace("(anonymous namespace)::", "").chars() {
        let is_operator =
            depth == 0 && plain.trim_end_matches(['<', '>', '-', '=']).ends_with("operator");
        match letter {
            '<' | '>' if is_operator => plain.push(letter),
            '<' | '(' | '[' | '{' => {
                plain.extend((depth == 0).then_some(match letter {
                    '<' => "<>",
                    '{' => "{lambda}",
                    _ => "",
                }));
                depth += 1;
            }
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(letter),
            _ => {}
        }
    }
    let plain = plain.replace(" const", "");
    let scopes: Vec<_> = plain.split_whitespace().last().unwrap_or_default().split("::").collect();
    scopes[scopes.len().saturating_sub(2)..].join("::") + line
}

/// The function and line in `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`, which may have a count too.
fn region(symbol: &str) -> Option<(&str, u32)> {
    let (function, line) =
        symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    Some((function, line.split(['_', '.']).next()?.parse().ok()?))
}

/// Such as `scale(float*)`, or `main:12` for the target region at that line of that function.
pub fn kernel_name(symbol: &str) -> String {
    if let Some((function, _)) = symbol.split_once(GCC_REGION) {
        return if function.is_empty() { "a region".into() } else { demangle(function) };
    }
    region(symbol)
        .map_or_else(|| demangle(symbol), |(name, line)| format!("{}:{line}", demangle(name)))
}

/// Prints a message to stderr, in one write so that threads do not interleave.
#[cold]
pub fn say(message: impl Display) {
    // There is nowhere to report that stderr is closed.
    let _ = std::io::stderr().write_all(format!("davit: {message}\n").as_bytes());
}

/// Keeps a name from passing for more of the message, or for a command to the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// Such as `the kernel 'scale(float*)'`, or `the target region at line 12 in main (SYMBOL)`.
pub fn kernel_title(symbol: &str) -> String {
    match region(symbol) {
        Some((function, line)) => format!(
            "the target region at line {line} in {} ({})",
            demangle(function),
            symbol.escape_debug()
        ),
        None if symbol.starts_with(GCC_REGION) => kernel_name(symbol),
        None if symbol.contains(GCC_REGION) => format!("a region in {}", kernel_name(symbol)),
        None => format!("the kernel '{}'", demangle(symbol)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_short() {
        for (name, short) in [
            ("void lib::Grid::step<float, std::pair<int, int> >(float*) const", "Grid::step<>"),
            ("(anonymous namespace)::run(int):12", "run:12"),
            ("main::{lambda(int)#1}::operator()(int) const", "{lambda}::operator"),
            ("V::operator<<(int)", "V::operator<<"),
            (&demangle("_QMsolverPstep"), "solver::step"),
            (&kernel_name("__omp_offloading_1_2__QQmain_l9"), "main:9"),
        ] {
            assert_eq!(short_name(name), short);
        }
    }

    #[test]
    fn a_title_has_the_source_s_names() {
        assert_eq!(kernel_title("_Z5scalePf"), "the kernel 'scale(float*)'");
        assert_eq!(kernel_title("f\n"), "the kernel 'f\\n'");
        assert!(
            kernel_title("__omp_offloading_fe00_9a_on_line_l12_1")
                .starts_with("the target region at line 12 in on_line (")
        );
    }
}
