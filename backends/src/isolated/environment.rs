//! The settings of a device's process. They have the names that Intel's runtime gave them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use davit_common::setting::{SettingError, parse_kib, parse_switch};
use davit_common::variables;
use davit_engine::{Error, Result};

use crate::host;

#[derive(Clone)]
pub struct Environment {
    pub stack: usize,
    /// The size from which device memory asks for huge pages.
    pub huge_from: usize,
    /// The device memory that has its pages from the start.
    pub ready: usize,
    /// Whether each side polls for a moment before it sleeps.
    pub polls: bool,
    has_output: bool,
}

/// The variables that `MIC_ENV_PREFIX` forwards to the device with this number.
fn forwarded(prefix: &[u8], number: usize) -> BTreeMap<OsString, OsString> {
    let (mut common, mut own) = (BTreeMap::new(), BTreeMap::new());
    let text = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    for (name, value) in davit_common::setting::environment() {
        let Some(rest) = name.as_bytes().strip_prefix(prefix).and_then(|it| it.strip_prefix(b"_"))
        else {
            continue;
        };
        match rest.strip_prefix(format!("{number}_").as_bytes()) {
            Some(b"ENV") => {
                for pair in value.as_bytes().split(|&byte| byte == b'|') {
                    let at = pair.iter().position(|&byte| byte == b'=');
                    own.extend(at.map(|at| (text(pair[..at].trim_ascii()), text(&pair[at + 1..]))));
                }
            }
            Some(name) => drop(own.insert(text(name), value)),
            None if rest.first().is_some_and(u8::is_ascii_digit) => {}
            None => drop(common.insert(text(rest), value)),
        }
    }
    common.append(&mut own);
    common
}

impl Environment {
    pub fn read() -> Result<Self> {
        let stack = host::stack_size().max(12 << 20);
        let mut it = Self { stack, huge_from: usize::MAX, ready: 0, polls: true, has_output: true };
        let mut read = || -> Result<(), SettingError> {
            variables::MIC_STACKSIZE.read(&mut it.stack, |text| match parse_kib(text)? {
                bytes @ 0x4000..=0x4000_0000 if bytes % 4096 == 0 => Ok(bytes),
                _ => Err("it must be from 16K to 1G, and a multiple of 4K".into()),
            })?;
            variables::MIC_USE_2MB_BUFFERS.read(&mut it.huge_from, parse_kib)?;
            variables::MIC_BUFFERSIZE.read(&mut it.ready, parse_kib)?;
            variables::OFFLOAD_ACTIVE_WAIT.read(&mut it.polls, parse_switch)?;
            variables::MIC_PROXY_IO.read(&mut it.has_output, parse_switch)
        };
        read().map_err(|error| Error::invalid(error.to_string()))?;
        Ok(it)
    }

    /// `number` is the device's in Intel's API.
    pub fn apply(&self, command: &mut Command, number: usize) {
        let mut paths = variables::LD_LIBRARY_PATH.raw();
        if let Some(prefix) = variables::MIC_ENV_PREFIX.get() {
            let own = forwarded(prefix.as_bytes(), number);
            paths = own.get(OsStr::new("LD_LIBRARY_PATH")).cloned();
            command.env_clear().envs(own);
        }
        if let Some(first) = variables::MIC_LD_LIBRARY_PATH.get() {
            let all: Vec<_> =
                [first].into_iter().chain(paths).filter(|it| !it.is_empty()).collect();
            command.env("LD_LIBRARY_PATH", all.join(OsStr::new(":")));
        }
        if let Some(folder) = variables::MIC_PROXY_FS_ROOT.get() {
            command.current_dir(folder);
        }
        if !self.has_output {
            command.stdout(Stdio::null()).stderr(Stdio::null());
        }
    }
}
