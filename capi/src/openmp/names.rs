//! The variable names and source lines that the compiler leaves for messages.

use std::ffi::{CStr, c_char};

use davit_engine::{HostAddr, Label};

use super::abi::Ident;
use crate::process::{object_at, printable};

/// The two names and the line in `;first;second;line;column;;`. A path may hold semicolons, so
/// the caller says which of the names is one.
fn split(text: &str, path_first: bool) -> Option<(&str, &str, &str)> {
    let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(3, ';');
    let (line, names) = (fields.nth(1)?, fields.next()?);
    let (first, second) = if path_first { names.rsplit_once(';') } else { names.split_once(';') }?;
    (line != "0").then_some((first, second, line))
}

/// `main.c:12: in step: `, or how to get that.
///
/// # Safety
/// `location` is null or valid.
#[cold]
pub unsafe fn prefix(location: *const Ident) -> String {
    // SAFETY: the caller's contract.
    let source = unsafe {
        location.as_ref().filter(|at| !at.source.is_null()).map(|at| CStr::from_ptr(at.source))
    };
    let Some(source) = source else { return String::new() };
    match split(&source.to_string_lossy(), true) {
        Some((file, function, line)) => printable(&format!("{file}:{line}: in {function}: ")),
        None => "(compile with -g1 for names and lines) ".into(),
    }
}

/// `'a[0:n]' (main.c:7)`, where the line is that of the declaration. A label is the address of
/// the compiler's string, in an object that may have been unloaded since.
pub fn describe_label(label: Label) -> Option<String> {
    let text = HostAddr(label.0).as_ptr::<c_char>();
    object_at(text.cast())?;
    // SAFETY: the address is inside a loaded object, and the compiler terminated the string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    let (name, file, line) = split(&text, false)?;
    Some(printable(&format!("'{name}' (declared at {file}:{line})")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_may_hold_the_separator_and_control_characters() {
        assert_eq!(split(";a;b.c;main;12;3;;", true), Some(("a;b.c", "main", "12")));
        assert_eq!(split(";p[0:n];a;b.c;7;1;;", false), Some(("p[0:n]", "a;b.c", "7")));
        assert_eq!(split(";unknown;unknown;0;0;;", true), None);
        assert_eq!(printable("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
    }
}
