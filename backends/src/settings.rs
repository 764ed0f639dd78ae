//! The `DAVIT_*` variables, and the runtime that they describe.

use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use davit_engine::{Backend, Config, Runtime};
use rustix::thread::CpuSet;

use crate::cpu::{self, Cpu};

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

/// The devices to offer, in order: `cpu:2`, `cpu@0-7,cpu@8-15+24-31`, or `none`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceList(Vec<Cores>);

/// The cores of one `cpu` device; empty for all that the process has.
type Cores = Vec<RangeInclusive<usize>>;

impl Default for DeviceList {
    /// As many as LLVM offers, since programs and test suites have come to expect that.
    fn default() -> Self {
        Self(vec![Cores::new(); 4])
    }
}

impl FromStr for DeviceList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut devices = Vec::new();
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(devices));
        }
        for group in text.split(',').filter(|group| !group.trim().is_empty()) {
            let (group, cores) = group.split_once('@').map_or((group, None), |(a, b)| (a, Some(b)));
            let (kind, count) = group.split_once(':').unwrap_or((group, "1"));
            let (kind, count) = (kind.trim(), count.trim());
            if !kind.eq_ignore_ascii_case("cpu") {
                return Err(format!("there is no kind of device called '{kind}'; try 'cpu:2'"));
            }
            let count: usize =
                count.parse().map_err(|_| format!("'{count}' is not a number of devices"))?;
            if count > cpu::MAX_DEVICES - devices.len() {
                return Err(format!("there can be at most {} devices", cpu::MAX_DEVICES));
            }
            let cores = cores.into_iter().flat_map(|cores| cores.split('+')).map(parse_cores);
            devices.extend(std::iter::repeat_n(cores.collect::<Result<Cores, _>>()?, count));
        }
        if devices.is_empty() {
            return Err("it names no device; say 'none' to run without any".into());
        }
        Ok(Self(devices))
    }
}

fn parse_cores(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last && last < CpuSet::MAX_CPU => Ok(first..=last),
        _ => Err(format!("'{}' is not a core, or a range of them such as 0-7", text.trim())),
    }
}

fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err("it must be 1 or 0 (or on, off, true, false, yes, no)".into()),
    }
}

fn parse_bytes(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes.map(|bytes| bytes as usize).map_err(|_| "it must be a size such as 512M or 2 GiB".into())
}

/// Everything that shapes a [`Runtime`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// `DAVIT_DEVICES`.
    pub devices: DeviceList,
    /// `DAVIT_POOL_LIMIT` and `DAVIT_ZERO_COPY`.
    pub config: Config,
    /// The soname of a loaded library that stands in for libomptarget in images that need it.
    pub libomptarget: Option<&'static CStr>,
}

impl Settings {
    /// Reads the environment. A variable that is blank counts as unset.
    pub fn from_env() -> Result<Self, SettingError> {
        let mut settings = Self::default();
        Self::read("DAVIT_DEVICES", &mut settings.devices, str::parse)?;
        Self::read("DAVIT_POOL_LIMIT", &mut settings.config.pool_limit, parse_bytes)?;
        Self::read("DAVIT_ZERO_COPY", &mut settings.config.zero_copy, parse_switch)?;
        Ok(settings)
    }

    /// Sets `setting` from the variable `name`, trimmed, unless that is unset or blank.
    pub fn read<T>(
        name: &'static str,
        setting: &mut T,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<(), SettingError> {
        let value = std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        if !value.trim().is_empty() {
            *setting =
                parse(value.trim()).map_err(|problem| SettingError { name, value, problem })?;
        }
        Ok(())
    }

    /// Creates the devices. That starts no thread and loads nothing.
    pub fn runtime(&self) -> Result<Runtime, SettingError> {
        let allowed = cpu::process_cores();
        let device = |(index, ranges): (usize, &Cores)| {
            let mut cores = if ranges.is_empty() { allowed } else { CpuSet::new() };
            let wanted = ranges.iter().flat_map(Clone::clone);
            wanted.filter(|&core| allowed.is_set(core)).for_each(|core| cores.set(core));
            if cores.count() == 0 {
                let value = ranges.iter().map(|r| format!("{}-{}", r.start(), r.end()));
                let value = format!("cpu@{}", value.collect::<Vec<_>>().join("+"));
                let problem = "none of these cores is in the process's affinity mask".into();
                return Err(SettingError { name: "DAVIT_DEVICES", value, problem });
            }
            let options = cpu::Options {
                index,
                cores,
                is_confined: cores != allowed,
                libomptarget: self.libomptarget,
            };
            Ok(Arc::new(Cpu::new(options)) as Arc<dyn Backend>)
        };
        let backends = self.devices.0.iter().enumerate().map(device).collect::<Result<_, _>>()?;
        Ok(Runtime::new(backends, self.config))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_lists_are_read_as_people_type_them() {
        let parse = |text: &str| text.parse::<DeviceList>().map(|list| list.0);
        assert_eq!(parse("cpu"), Ok(vec![vec![]]));
        assert_eq!(parse(" CPU : 2 , Cpu ,"), Ok(vec![vec![]; 3]));
        assert_eq!(parse("cpu:2 @ 0-3 + 8"), Ok(vec![vec![0..=3, 8..=8]; 2]));
        assert_eq!(parse(" None "), Ok(vec![]));
        for (text, blamed) in [
            ("gpu", "'gpu'"),
            ("cpu:-1", "'-1'"),
            ("cpu:", "''"),
            ("cpu:0", "no device"),
            ("cpu:64,cpu", "at most 64"),
            ("cpu:18446744073709551615", "at most 64"),
            ("cpu@3-1", "'3-1'"),
            ("cpu@99999", "'99999'"),
        ] {
            assert!(parse(text).unwrap_err().contains(blamed), "{text}");
        }
    }

    #[test]
    fn sizes_and_switches_ignore_case() {
        assert_eq!(parse_bytes("512m"), Ok(512 << 20));
        assert_eq!(parse_bytes("2 GiB"), Ok(2 << 30));
        assert!(parse_bytes("lots").is_err());
        assert_eq!((parse_switch("ON"), parse_switch("False")), (Ok(true), Ok(false)));
        assert!(parse_switch("2").is_err());
    }
}
