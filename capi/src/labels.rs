//! The names and lines that compilers give the items of a construct, for messages.

use std::ffi::{CStr, c_char};

use davit_common::printable;
use davit_engine::{HostAddr, Label};

use crate::objects::object_at;

pub const DECLARED: &str = "declared at";

/// The two names and the line in `;first;second;line;column;;`. A path may hold semicolons, so
/// the caller says which of the names is one.
pub fn split(text: &str, path_first: bool) -> Option<(&str, &str, &str)> {
    let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(3, ';');
    let (line, names) = (fields.nth(1)?, fields.next()?);
    let (first, second) = if path_first { names.rsplit_once(';') } else { names.split_once(';') }?;
    (line != "0").then_some((first, second, line))
}

/// Whether it cannot be a source file's name.
fn is_variable(name: &str) -> bool {
    !name.contains(['.', '/', '<'])
}

/// An item's name, file and line. clang puts the name first. flang puts it last, where it cannot be
/// taken for a file.
fn split_item(text: &str) -> Option<(&str, &str, &str)> {
    match split(text, true)? {
        (file, name, line) if is_variable(name) => Some((name, file, line)),
        _ => split(text, false),
    }
}

/// flang has no name for an item that no clause names. For an allocatable array it has the place of the
/// declaration, and for anything else that of some statement.
fn name_in_source(label: &str) -> Option<String> {
    let ((_, file, line), column) = (split_item(label)?, label.rsplit(';').nth(2)?);
    let [line, column] = [line, column].map(|it| it.parse::<usize>().ok()?.checked_sub(1));
    let source = std::fs::read(file).ok()?;
    let line = String::from_utf8_lossy(source.split(|&it| it == b'\n').nth(line?)?);
    let (_, rest) = line.split_at_checked(column?).filter(|it| it.0.contains("::"))?;
    rest.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next().map(Into::into)
}

/// Calls `body` with an item's spelling, and the file and line of its declaration. A label is the
/// address of the compiler's string, in an object that may have been unloaded since.
fn with_label(label: Label, body: impl FnOnce(&str, &str, &str) -> String) -> Option<String> {
    let text = HostAddr(label.0).as_ptr::<c_char>();
    object_at(text.cast())?;
    // SAFETY: the address is inside a loaded object, and the compiler terminated the string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    // Intel's API gives only the name.
    let (name, file, line) =
        if text.starts_with(';') { split_item(&text)? } else { (&*text, "", "") };
    let name =
        if name == "unknown" { name_in_source(&text).unwrap_or_default() } else { name.into() };
    Some(printable(&body(&name, file, line)))
}

/// `'a[0:n]' (declared at main.c:7)`
pub fn describe_label(label: Label) -> Option<String> {
    with_label(label, |name, file, line| match file {
        "" => format!("'{name}'"),
        _ if name.is_empty() => format!("a variable ({DECLARED} {file}:{line})"),
        _ => format!("'{name}' ({DECLARED} {file}:{line})"),
    })
}

/// Whether flang has made this label.
pub fn is_flang_s(label: Label) -> bool {
    let text = HostAddr(label.0).as_ptr::<c_char>();
    // SAFETY: the label is that of a construct which is running, so the compiler's string is loaded.
    let text = (label.0 != 0).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    text.is_some_and(|text| split(&text, true).is_some_and(|(_, name, _)| is_variable(name)))
}

/// `a[0:n]`
pub fn spell_label(label: Label) -> Option<String> {
    with_label(label, |name, _, _| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_may_hold_the_separator_and_control_characters() {
        assert_eq!(split(";a;b.c;main;12;3;;", true), Some(("a;b.c", "main", "12")));
        assert_eq!(split_item(";p[0:n];a;b.c;7;1;;"), Some(("p[0:n]", "a;b.c", "7")));
        assert_eq!(split_item(";/a;b.f90;r%cells;7;1;;"), Some(("r%cells", "/a;b.f90", "7")));
        assert_eq!(split(";unknown;unknown;0;0;;", true), None);
        assert_eq!(printable("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
    }
}
