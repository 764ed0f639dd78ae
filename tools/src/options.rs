//! The variables that turn tools on.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use davit_common::setting::{SettingError, parse_switch};
use davit_common::{rank, variables};

use crate::report::Gate;

/// The starts of the names of LLVM's variables that do nothing here, and why.
const UNHEEDED: [(&str, &str); 13] = [
    ("LIBOMPTARGET_AMDGPU_", "Davit has no back end for AMD GPUs"),
    ("LIBOMPTARGET_DEBUG", "try LIBOMPTARGET_INFO=-1"),
    ("LIBOMPTARGET_DEVICE_RTL_DEBUG", "the device's runtime is not told to debug"),
    ("LIBOMPTARGET_JIT_", "Davit has no compiler in it; build the images ahead of time"),
    ("LIBOMPTARGET_MAP_FORCE_ATOMIC", "maps are always atomic"),
    ("LIBOMPTARGET_MEMORY_MANAGER_", "blocks of every size are pooled; see DAVIT_POOL_LIMIT"),
    ("LIBOMPTARGET_NUM_INITIAL_", "streams and events are made as they are needed"),
    ("LIBOMPTARGET_PROFILE_GRANULARITY", "the trace has every event"),
    ("LIBOMPTARGET_RECORD", "Davit does not record and replay kernels"),
    ("LIBOMPTARGET_RR_", "Davit does not record and replay kernels"),
    ("OFFLOAD_TRACK_", "`davit run --check` names the lines of allocations and launches"),
    ("OMPX_APU_MAPS", "try DAVIT_ZERO_COPY=1"),
    ("OMP_TEAM_LIMIT", "try OMP_NUM_TEAMS"),
];
const UNHEEDED_SHAPES: [&str; 2] = [
    "LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT",
    "LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT",
];

/// Which tools run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// `DAVIT_CHECK`.
    pub check: bool,
    /// What becomes of its findings.
    pub gate: Gate,
    /// `DAVIT_PROFILE`.
    pub profile: bool,
    /// `DAVIT_PROFILE_FILE`, before `%p` and `%r` are replaced.
    pub profile_file: Option<PathBuf>,
    /// `DAVIT_TRACE`, or else `LIBOMPTARGET_PROFILE`, before `%p` and `%r` are replaced.
    pub trace: Option<PathBuf>,
    /// `LIBOMPTARGET_INFO`.
    pub log: u32,
}

fn parse_flags(text: &str) -> Result<u32, String> {
    let flags = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    flags.map(|flags| flags as u32).map_err(|_| "it must be a number, such as 0x28 or -1".into())
}

impl Options {
    /// Reads the environment. A variable that is blank counts as unset.
    pub fn from_env() -> Result<Self, SettingError> {
        let trace = variables::DAVIT_TRACE
            .get()
            .or_else(|| variables::LIBOMPTARGET_PROFILE.get())
            .map(PathBuf::from);
        let profile_file = variables::DAVIT_PROFILE_FILE.get().map(PathBuf::from);
        let mut options = Self { trace, profile_file, ..Self::default() };
        variables::DAVIT_CHECK.read(&mut options.check, parse_switch)?;
        if options.check {
            options.gate = Gate::from_env()?;
        }
        variables::DAVIT_PROFILE.read(&mut options.profile, parse_switch)?;
        options.log = variables::LIBOMPTARGET_INFO.read_or_warn(parse_flags).unwrap_or(0);
        Ok(options)
    }

    /// Whether `DAVIT_CHECK` is on. A bad value is reported when the runtime starts.
    pub(crate) fn asks_for_check() -> bool {
        let mut check = false;
        variables::DAVIT_CHECK.read(&mut check, parse_switch).is_ok() && check
    }

    /// The file of this process's trace.
    pub fn trace_path(&self) -> Option<PathBuf> {
        self.trace.as_deref().map(|name| own_file(name, rank()))
    }

    /// The file of this process's profile.
    pub fn profile_path(&self) -> Option<PathBuf> {
        self.profile_file.as_deref().map(|name| own_file(name, rank()))
    }
}

/// `%p` is the process's id, `%r` its rank or else 0, and `%%` is `%`. In a name with neither, any
/// rank but 0 goes before the extension, so that ranks do not overwrite each other.
pub(crate) fn own_file(name: &Path, rank: Option<u32>) -> PathBuf {
    let (mut rest, mut path, mut is_own) = (name.as_os_str().as_bytes(), Vec::new(), false);
    loop {
        let (number, after) = match rest {
            [] => break,
            [b'%', b'p', after @ ..] => (std::process::id(), after),
            [b'%', b'r', after @ ..] => (rank.unwrap_or(0), after),
            [b'%', byte @ b'%', after @ ..] | [byte, after @ ..] => {
                path.push(*byte);
                rest = after;
                continue;
            }
        };
        path.extend(number.to_string().bytes());
        (rest, is_own) = (after, true);
    }
    let path = PathBuf::from(OsString::from_vec(path));
    match rank.filter(|&rank| rank > 0 && !is_own) {
        Some(rank) => path
            .with_extension(rank.to_string())
            .with_added_extension(path.extension().unwrap_or_default()),
        None => path,
    }
}

/// A warning for each of LLVM's variables that is set and has no effect.
pub fn unheeded_variables() -> Vec<String> {
    let shapes = UNHEEDED_SHAPES.map(|name| (name, "launches get the shapes of LLVM's defaults"));
    let warn = |(name, value): (OsString, OsString)| {
        let name = name.to_str()?;
        let (_, why) = UNHEEDED.iter().chain(&shapes).find(|(start, _)| name.starts_with(start))?;
        (!value.as_bytes().trim_ascii().is_empty())
            .then(|| format!("{} has no effect: {why}", name.escape_debug()))
    };
    davit_common::setting::environment().filter_map(warn).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_s_name_has_placeholders() {
        let name = |text: &str, rank| own_file(text.as_ref(), rank).display().to_string();
        assert_eq!(name("é%%p-%p-%x%", Some(2)), format!("é%p-{}-%x%", std::process::id()));
        assert_eq!([name("t-%r.json", None), name("t.json", Some(0))], ["t-0.json", "t.json"]);
        assert_eq!(
            [name("a.b/t.json", Some(3)), name("a.b/t", Some(3))],
            ["a.b/t.3.json", "a.b/t.3"]
        );
    }

    #[test]
    fn flags_are_read_as_llvm_s_users_write_them() {
        assert_eq!(["-1", "0X28", "17"].map(parse_flags), [Ok(u32::MAX), Ok(0x28), Ok(17)]);
        assert!(parse_flags("all").is_err());
    }
}
