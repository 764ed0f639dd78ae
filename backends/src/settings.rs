//! The `DAVIT_*` variables, and the runtime that they describe.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use davit_engine::{Config, Registry, Runtime};

use crate::cpu::Keeping;
use crate::cuda::{self, Staging};
use crate::{DeviceList, Sanitizer, lock, say};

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

pub(crate) fn parse_count(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| "it must be a whole number".into())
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
        let sanitizer = Sanitizer::of_process();
        settings.config.exact_blocks = sanitizer.is_some_and(Sanitizer::watches_allocations);
        let folder = |name| std::env::var_os(name).filter(|_| !text_of(name).trim().is_empty());
        // `perf record` sets the second for its child, and reads the images when that has ended.
        settings.images = match (folder("DAVIT_KEEP_IMAGES"), folder("PERF_BUILDID_DIR"), sanitizer)
        {
            (Some(folder), ..) => Keeping::In(folder.into()),
            (_, Some(cache), _) => Keeping::PreferablyIn(PathBuf::from(cache).join("davit")),
            (.., Some(Sanitizer::Memcheck)) => Keeping::Named,
            (.., Some(_)) => Keeping::Open,
            _ => Keeping::Briefly,
        };
        let Self { config, cuda, .. } = &mut settings;
        let some_bytes = |text: &str| parse_bytes(text).map(Some);
        Self::read("DAVIT_POOL_LIMIT", &mut config.pool_limit, some_bytes)?;
        Self::read("DAVIT_ZERO_COPY", &mut config.zero_copy, parse_switch)?;
        Self::read("DAVIT_CUDA_STAGING", &mut cuda.staging, parse_staging)?;
        let locking = |text: &str| {
            parse_switch(text).or_else(|why| match text {
                _ if text.eq_ignore_ascii_case("mandatory") => Ok(true),
                _ => Err(why),
            })
        };
        cuda.pins_mapped |=
            Self::read_or_warn("LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS", locking).unwrap_or(false);
        Self::read("DAVIT_CUDA_PIN_MAPPED", &mut cuda.pins_mapped, parse_switch)?;
        // libomp tells of a bad value.
        if text_of("OMP_WAIT_POLICY").trim().eq_ignore_ascii_case("passive") {
            cuda.spinning_threads = 0;
        }
        let count = |name| Self::read_or_warn(name, parse_count).filter(|&count| count > 0);
        (cuda.teams, cuda.thread_limit) = (count("OMP_NUM_TEAMS"), count("OMP_TEAMS_THREAD_LIMIT"));
        cuda.stack_bytes = Self::read_or_warn("LIBOMPTARGET_STACK_SIZE", parse_bytes);
        cuda.heap_bytes = Self::read_or_warn("LIBOMPTARGET_HEAP_SIZE", parse_bytes);
        let shared = Self::read_or_warn("LIBOMPTARGET_SHARED_MEMORY_SIZE", |text| {
            parse_bytes(text)?.try_into().map_err(|_| "no GPU has that much shared memory".into())
        });
        cuda.shared_bytes = shared.unwrap_or(cuda.shared_bytes);
        Ok(settings)
    }

    /// The value of one of OpenMP's or LLVM's variables, trimmed, unless it is unset or blank. Those
    /// runtimes go on after a bad value, so here too that is only a warning, given once.
    pub fn read_or_warn<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        static WARNED: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let value = text_of(name);
        let problem = match parse(Some(value.trim()).filter(|text| !text.is_empty())?) {
            Ok(setting) => return Some(setting),
            Err(problem) => problem,
        };
        let mut warned = lock(&WARNED);
        if !warned.iter().any(|other| other == name) {
            say(format_args!("warning: ignoring {name}={value:?}: {problem}"));
            warned.push(name.into());
        }
        None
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
