//! Reading an environment variable. [`variables`](crate::variables) lists them all.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::{Mutex, PoisonError};

use crate::say;

/// An environment variable that Davit reads.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    /// Its name.
    pub name: &'static str,
    /// What holds if it is not set, for the manual.
    pub default: &'static str,
    /// What it does, for the manual.
    pub meaning: &'static str,
}

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}={value:?}: {problem}")]
pub struct SettingError {
    /// The variable.
    pub name: &'static str,
    /// What it was set to.
    pub value: String,
    /// What is wrong with that.
    pub problem: String,
}

fn trimmed(name: &str) -> Option<OsString> {
    let value = std::env::var_os(name)?.as_bytes().trim_ascii().to_vec();
    (!value.is_empty()).then(|| OsString::from_vec(value))
}

/// Every variable of the process, for settings that go by a prefix.
pub fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os()
}

impl Variable {
    /// Its value as it stands, even if that is blank.
    pub fn raw(self) -> Option<OsString> {
        std::env::var_os(self.name)
    }

    /// Its value, trimmed, unless it is unset or blank.
    pub fn get(self) -> Option<OsString> {
        trimmed(self.name)
    }

    /// The error for its present value.
    pub fn error(self, problem: String) -> SettingError {
        let value = self.raw().unwrap_or_default().to_string_lossy().into_owned();
        SettingError { name: self.name, value, problem }
    }

    /// Sets `setting` from it, unless it is unset or blank.
    pub fn read<T>(
        self,
        setting: &mut T,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<(), SettingError> {
        if let Some(value) = self.get() {
            *setting = parse(&value.to_string_lossy()).map_err(|problem| self.error(problem))?;
        }
        Ok(())
    }

    /// The value of one of OpenMP's or LLVM's variables, unless it is unset or blank. Those runtimes go
    /// on after a bad value, so here too that is only a warning, given once.
    pub fn read_or_warn<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        self.read_with_suffix("", parse)
    }

    /// The same, for the variable whose name has `suffix` added.
    pub fn read_with_suffix<T>(
        self,
        suffix: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        static WARNED: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let name = format!("{}{suffix}", self.name);
        let value = trimmed(&name)?;
        let problem = match parse(&value.to_string_lossy()) {
            Ok(setting) => return Some(setting),
            Err(problem) => problem,
        };
        let mut warned = WARNED.lock().unwrap_or_else(PoisonError::into_inner);
        if !warned.contains(&name) {
            say(format_args!("warning: ignoring {name}={value:?}: {problem}"));
            warned.push(name);
        }
        None
    }
}

/// Reads a setting that is on or off.
pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err("it must be 1 or 0 (or on, off, true, false, yes, no)".into()),
    }
}

/// Reads a size, such as `512M`.
pub fn parse_bytes(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes.map(|bytes| bytes as usize).map_err(|_| "it must be a size such as 512M or 2 GiB".into())
}

/// The same, but a bare number is of KiB.
pub fn parse_kib(text: &str) -> Result<usize, String> {
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "K" } else { "" };
    parse_bytes(&format!("{text}{unit}"))
}

/// Reads a whole number.
pub fn parse_count(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| "it must be a whole number".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_switches_ignore_case() {
        assert_eq!(parse_bytes("512m"), Ok(512 << 20));
        assert_eq!(parse_bytes("2 GiB"), Ok(2 << 30));
        assert!(parse_bytes("lots").is_err());
        assert_eq!((parse_switch("ON"), parse_switch("False")), (Ok(true), Ok(false)));
        assert!(parse_switch("2").is_err());
    }
}
