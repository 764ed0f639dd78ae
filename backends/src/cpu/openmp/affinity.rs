//! The routines that describe a thread in text. A device has no places, and binds no thread.

use std::ffi::{CStr, c_char};

use rustix::thread::CpuSet;

use super::routines;
use super::thread::Thread;
use crate::lock;

const USUAL_FORMAT: &[u8] = b"team %t of %T, thread %n of %N, level %L, on cores %A";
/// The widest that a field is padded.
const MAX_WIDTH: usize = 4096;
const FIELDS: [(u8, &str); 10] = [
    (b't', "team_num"),
    (b'T', "num_teams"),
    (b'L', "nesting_level"),
    (b'n', "thread_num"),
    (b'N', "num_threads"),
    (b'a', "ancestor_tnum"),
    (b'H', "host"),
    (b'P', "process_id"),
    (b'i', "native_thread_id"),
    (b'A', "thread_affinity"),
];

fn field(letter: u8) -> String {
    match letter {
        b't' => routines::team_number().to_string(),
        b'T' => routines::team_count().to_string(),
        b'L' => routines::level().to_string(),
        b'n' => routines::thread_number().to_string(),
        b'N' => routines::thread_count().to_string(),
        b'a' => routines::ancestor(routines::level() - 1).to_string(),
        b'H' => rustix::system::uname().nodename().to_string_lossy().into(),
        b'P' => std::process::id().to_string(),
        b'i' => rustix::thread::gettid().as_raw_pid().to_string(),
        b'A' => {
            let cores = Thread::current().team.run.launch.scheduler.workers.placement().cores;
            let numbers = (0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core));
            numbers.map(|core| core.to_string()).collect::<Vec<_>>().join(",")
        }
        b'%' => "%".into(),
        _ => "undefined".into(),
    }
}

/// Fills in the fields, each of the form `%[0][.][width]letter` or with `{name}` for the letter.
fn expand(mut format: &[u8], field: impl Fn(u8) -> String) -> Vec<u8> {
    let mut text = Vec::new();
    while let Some(at) = format.iter().position(|&byte| byte == b'%') {
        text.extend(&format[..at]);
        let rest = &format[at + 1..];
        let (flags, rest) =
            rest.split_at(rest.iter().take_while(|it| b"0123456789.".contains(it)).count());
        let (letter, len) = match (rest, rest.iter().position(|&byte| byte == b'}')) {
            ([b'{', ..], Some(end)) => {
                let known = FIELDS.iter().find(|(_, name)| name.as_bytes() == &rest[1..end]);
                (known.map_or(0, |&(letter, _)| letter), end + 1)
            }
            _ => rest.first().map_or((0, 0), |&letter| (letter, 1)),
        };
        let digits = String::from_utf8_lossy(flags).replace('.', "");
        let (value, width) = (field(letter), digits.parse().unwrap_or(0).min(MAX_WIDTH));
        let padded = match (flags.contains(&b'.'), flags.starts_with(b"0")) {
            (true, true) => format!("{value:0>width$}"),
            (true, false) => format!("{value:>width$}"),
            (false, _) => format!("{value:<width$}"),
        };
        text.extend(padded.bytes());
        format = &rest[len..];
    }
    [&text, format].concat()
}

/// The format that a routine has been given, or else the device's.
///
/// # Safety
/// It is null or terminated.
unsafe fn format_or_usual(format: *const c_char) -> Vec<u8> {
    // SAFETY: a format that is not null is terminated.
    let given = (!format.is_null()).then(|| unsafe { CStr::from_ptr(format) }.to_bytes().to_vec());
    let set = || lock(&Thread::current().team.run.settings.affinity_format).clone();
    given.filter(|text| !text.is_empty()).or_else(set).unwrap_or(USUAL_FORMAT.into())
}

/// Stores as much of `text` as fits, terminated, and returns its whole length.
///
/// # Safety
/// The buffer is null or has that size.
unsafe fn store(text: &[u8], buffer: *mut u8, size: usize) -> usize {
    if !buffer.is_null() && size > 0 {
        let len = text.len().min(size - 1);
        // SAFETY: the buffer has the size that the program gave, and `len` is less.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr(), len);
            buffer.add(len).write(0);
        }
    }
    text.len()
}

pub(super) unsafe extern "C" fn set_format(format: *const c_char) {
    // SAFETY: the program passes a terminated string.
    let format = unsafe { format_or_usual(format) };
    *lock(&Thread::current().team.run.settings.affinity_format) = Some(format);
}

pub(super) unsafe extern "C" fn get_format(buffer: *mut u8, size: usize) -> usize {
    // SAFETY: the program passes a buffer of that size.
    unsafe { store(&format_or_usual(std::ptr::null()), buffer, size) }
}

pub(super) unsafe extern "C" fn capture(
    buffer: *mut u8,
    size: usize,
    format: *const c_char,
) -> usize {
    // SAFETY: the program passes a buffer of that size, and a terminated string.
    unsafe { store(&expand(&format_or_usual(format), field), buffer, size) }
}

pub(super) unsafe extern "C" fn display(format: *const c_char) {
    // SAFETY: the program passes a terminated string, and the line is terminated too.
    unsafe {
        let line = [expand(&format_or_usual(format), field), vec![0]].concat();
        libc::puts(line.as_ptr().cast());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_named_and_padded_as_the_specification_says() {
        let text = expand(b"%n|%3n|%.3n|%0.3{thread_num}|%{none}|%", |letter| match letter {
            b'n' => "7".into(),
            _ => "?".into(),
        });
        assert_eq!(text, b"7|7  |  7|007|?|?");
    }
}
