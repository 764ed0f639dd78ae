//! The `DAVIT_*` variables, and the runtime that they describe.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Arc;

use davit_engine::{Config, Registry, Runtime};

use crate::DeviceList;
use crate::cpu::Keeping;
use crate::cuda::{self, Staging};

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

/// Reads a setting that is on or off.
pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err("it must be 1 or 0 (or on, off, true, false, yes, no)".into()),
    }
}

pub(crate) fn parse_bytes(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes.map(|bytes| bytes as usize).map_err(|_| "it must be a size such as 512M or 2 GiB".into())
}

/// The same, but a bare number is of KiB.
pub(crate) fn parse_kib(text: &str) -> Result<usize, String> {
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "K" } else { "" };
    parse_bytes(&format!("{text}{unit}"))
}

fn parse_count(text: &str) -> Result<Option<u32>, String> {
    let count = text.parse().map_err(|_| "it must be a whole number")?;
    Ok(Some(count).filter(|&count| count > 0))
}

fn parse_staging(text: &str) -> Result<Staging, String> {
    match (text.to_ascii_lowercase().as_str(), parse_switch(text)) {
        ("small", _) => Ok(Staging::Small),
        ("all", _) | (_, Ok(true)) => Ok(Staging::All),
        (_, Ok(false)) => Ok(Staging::Off),
        _ => Err("it must be off, small or all".into()),
    }
}

fn text_of(variable: &str) -> String {
    std::env::var_os(variable).unwrap_or_default().to_string_lossy().into_owned()
}

/// Everything that shapes a [`Runtime`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// `DAVIT_DEVICES`.
    pub devices: DeviceList,
    /// With `DAVIT_DEVICE_PER_RANK`, the local rank: the process then gets only that one of the
    /// devices, counting round.
    pub only_device: Option<u32>,
    /// `DAVIT_POOL_LIMIT` and `DAVIT_ZERO_COPY`.
    pub config: Config,
    /// Those of GPUs.
    pub cuda: cuda::Options,
    /// `DAVIT_KEEP_IMAGES`.
    pub images: Keeping,
    /// The soname of a loaded library that stands in for libomptarget in images that need it.
    pub libomptarget: Option<&'static CStr>,
    /// The installed tree, whose program `isolated` devices start.
    pub prefix: Option<PathBuf>,
}

impl Settings {
    /// Reads the environment. A variable that is blank counts as unset.
    pub fn from_env() -> Result<Self, SettingError> {
        let mut settings = Self::default();
        Self::read("DAVIT_DEVICES", &mut settings.devices, str::parse)?;
        Self::read("DAVIT_DEVICE_PER_RANK", &mut settings.only_device, |text| {
            Ok(parse_switch(text)?.then(|| crate::local_rank().unwrap_or(0)))
        })?;
        // `perf record` sets the second for its child, and reads the images when that has ended.
        let folder = |name| std::env::var_os(name).filter(|_| !text_of(name).trim().is_empty());
        let perf_s = || Some(PathBuf::from(folder("PERF_BUILDID_DIR")?).join("davit"));
        let folder = folder("DAVIT_KEEP_IMAGES").map(PathBuf::from).or_else(perf_s);
        settings.images = folder.map_or(Keeping::Briefly, Keeping::In);
        let Self { config, cuda, .. } = &mut settings;
        let some_bytes = |text: &str| parse_bytes(text).map(Some);
        Self::read("DAVIT_POOL_LIMIT", &mut config.pool_limit, some_bytes)?;
        Self::read("DAVIT_ZERO_COPY", &mut config.zero_copy, parse_switch)?;
        Self::read("DAVIT_CUDA_STAGING", &mut cuda.staging, parse_staging)?;
        Self::read("LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS", &mut cuda.pins_mapped, parse_switch)?;
        Self::read("DAVIT_CUDA_PIN_MAPPED", &mut cuda.pins_mapped, parse_switch)?;
        Self::read("OMP_NUM_TEAMS", &mut cuda.teams, parse_count)?;
        Self::read("OMP_TEAMS_THREAD_LIMIT", &mut cuda.thread_limit, parse_count)?;
        Self::read("LIBOMPTARGET_STACK_SIZE", &mut cuda.stack_bytes, some_bytes)?;
        Self::read("LIBOMPTARGET_HEAP_SIZE", &mut cuda.heap_bytes, some_bytes)?;
        Self::read("LIBOMPTARGET_SHARED_MEMORY_SIZE", &mut cuda.shared_bytes, |text| {
            parse_bytes(text)?.try_into().map_err(|_| "no GPU has that much shared memory".into())
        })?;
        Ok(settings)
    }

    /// Sets `setting` from the variable `name`, trimmed, unless that is unset or blank.
    pub fn read<T>(
        name: &'static str,
        setting: &mut T,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<(), SettingError> {
        let value = text_of(name);
        if !value.trim().is_empty() {
            *setting =
                parse(value.trim()).map_err(|problem| SettingError { name, value, problem })?;
        }
        Ok(())
    }

    /// Creates the devices. That starts no thread and loads no image.
    pub fn runtime(&self) -> Result<Runtime, SettingError> {
        self.runtime_for(Arc::default())
    }

    /// The same, for programs that have been registered already and may call for a GPU.
    pub fn runtime_for(&self, registry: Arc<Registry>) -> Result<Runtime, SettingError> {
        let backends = self.devices.backends(self, &registry).map_err(|problem| SettingError {
            name: "DAVIT_DEVICES",
            value: text_of("DAVIT_DEVICES"),
            problem,
        })?;
        Ok(Runtime::with_registry(backends, self.config, registry))
    }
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
