//! The settings that choose and shape devices, and the runtime that they describe.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Arc;

use davit_common::setting::{SettingError, Variable, parse_bytes, parse_count, parse_switch};
use davit_common::{Sanitizer, variables};
use davit_engine::backend::Registry;
use davit_engine::{Config, Runtime};

use crate::DeviceList;
use crate::cpu::Keeping;
use crate::cuda::{self, Staging};

fn parse_staging(text: &str) -> Result<Staging, String> {
    match (text.to_ascii_lowercase().as_str(), parse_switch(text)) {
        ("small", _) => Ok(Staging::Small),
        ("all", _) | (_, Ok(true)) => Ok(Staging::All),
        (_, Ok(false)) => Ok(Staging::Off),
        _ => Err("it must be off, small or all".into()),
    }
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
    /// What follows instrumented kernels on `cpu` devices.
    pub monitor: Option<crate::cpu::monitor::FindMonitor>,
    /// The soname of a loaded library that stands in for libomptarget in images that need it.
    pub libomptarget: Option<&'static CStr>,
    /// The installed tree, whose program `isolated` devices start.
    pub prefix: Option<PathBuf>,
}

impl Settings {
    /// Reads the environment. A variable that is blank counts as unset.
    pub fn from_env() -> Result<Self, SettingError> {
        let mut settings = Self::default();
        variables::DAVIT_DEVICES.read(&mut settings.devices, str::parse)?;
        variables::DAVIT_DEVICE_PER_RANK.read(&mut settings.only_device, |text| {
            Ok(parse_switch(text)?.then(|| davit_common::local_rank().unwrap_or(0)))
        })?;
        let sanitizer = Sanitizer::of_process();
        settings.config.exact_blocks = sanitizer.is_some_and(Sanitizer::watches_allocations);
        // `perf record` sets the second for its child, and reads the images when that has ended.
        settings.images = match (
            variables::DAVIT_KEEP_IMAGES.get(),
            variables::PERF_BUILDID_DIR.get(),
            sanitizer,
        ) {
            (Some(folder), ..) => Keeping::In(folder.into()),
            (_, Some(cache), _) => Keeping::PreferablyIn(PathBuf::from(cache).join("davit")),
            (.., Some(Sanitizer::Memcheck)) => Keeping::Named,
            (.., Some(_)) => Keeping::Open,
            _ => Keeping::Briefly,
        };
        let Self { config, cuda, .. } = &mut settings;
        let some_bytes = |text: &str| parse_bytes(text).map(Some);
        variables::DAVIT_POOL_LIMIT.read(&mut config.pool_limit, some_bytes)?;
        variables::DAVIT_ZERO_COPY.read(&mut config.zero_copy, parse_switch)?;
        variables::DAVIT_CUDA_STAGING.read(&mut cuda.staging, parse_staging)?;
        let locking = |text: &str| {
            parse_switch(text).or_else(|why| match text {
                _ if text.eq_ignore_ascii_case("mandatory") => Ok(true),
                _ => Err(why),
            })
        };
        cuda.pins_mapped |=
            variables::LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS.read_or_warn(locking).unwrap_or(false);
        variables::DAVIT_CUDA_PIN_MAPPED.read(&mut cuda.pins_mapped, parse_switch)?;
        // libomp tells of a bad value.
        if variables::OMP_WAIT_POLICY.get().is_some_and(|it| it.eq_ignore_ascii_case("passive")) {
            cuda.spinning_threads = 0;
        }
        let count =
            |variable: Variable| variable.read_or_warn(parse_count).filter(|&count| count > 0);
        (cuda.teams, cuda.thread_limit) =
            (count(variables::OMP_NUM_TEAMS), count(variables::OMP_TEAMS_THREAD_LIMIT));
        cuda.stack_bytes = variables::LIBOMPTARGET_STACK_SIZE.read_or_warn(parse_bytes);
        cuda.heap_bytes = variables::LIBOMPTARGET_HEAP_SIZE.read_or_warn(parse_bytes);
        let shared = variables::LIBOMPTARGET_SHARED_MEMORY_SIZE.read_or_warn(|text| {
            parse_bytes(text)?.try_into().map_err(|_| "no GPU has that much shared memory".into())
        });
        cuda.shared_bytes = shared.unwrap_or(cuda.shared_bytes);
        Ok(settings)
    }

    /// Creates the devices. That starts no thread and loads no image.
    pub fn runtime(&self) -> Result<Runtime, SettingError> {
        self.runtime_for(Arc::default())
    }

    /// The same, for programs that have been registered already and may call for a GPU.
    pub fn runtime_for(&self, registry: Arc<Registry>) -> Result<Runtime, SettingError> {
        let backends = self.devices.backends(self, &registry);
        let backends = backends.map_err(|problem| variables::DAVIT_DEVICES.error(problem))?;
        Ok(Runtime::with_registry(backends, self.config, registry))
    }
}
