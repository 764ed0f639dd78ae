//! The devices as Intel's API numbers them, and when they start.

use std::sync::{Arc, Mutex, OnceLock};

use davit_backends::OffloadDevices;
use davit_backends::cpu::is_executable;
use davit_common::{say, variables};
use davit_engine::{Cause, Device, Error, Kernel, Library, Result};

use super::debugger;
use super::images::{IMAGES, Image, isolated};
use super::signals::Signals;
use crate::boundary::or_report;
use crate::process::{lock, runtime};

pub struct Target {
    /// Its place in `OFFLOAD_DEVICES`.
    pub number: usize,
    pub device: &'static Arc<Device>,
    pub loaded: Mutex<Vec<(Arc<Image>, Library)>>,
    pub signals: Signals,
}

impl Target {
    /// Loads the images that it lacks.
    pub fn start(&self) -> Result<()> {
        let (mut loaded, mut images) = (lock(&self.loaded), lock(&IMAGES).clone());
        images.retain(|image| !loaded.iter().any(|(other, _)| Arc::ptr_eq(other, image)));
        // It has to be the process before anything else starts one.
        images.sort_by_key(|image| !is_executable(&image.bytes));
        for image in images {
            loaded.push((Arc::clone(&image), image.load(self.device)?));
            if loaded.len() == 1 {
                debugger::announce(self.device, &image.name)?;
            }
        }
        Ok(())
    }

    pub fn entry(&self, name: &str) -> Result<Kernel> {
        let found = lock(&self.loaded).iter().find_map(|(_, library)| library.kernel(name).ok());
        found.ok_or_else(|| Cause::NoSymbol { kind: "entry", name: name.into() }.into())
    }

    /// A function's address on the other side.
    pub fn counterpart(&self, function: usize, is_the_host_s: bool) -> Result<usize> {
        let loaded = lock(&self.loaded);
        let on_device =
            |name| loaded.iter().find_map(|(_, library)| library.function_address(name));
        let mut all = loaded.iter().flat_map(|(image, _)| &image.tables.functions);
        let found = all.find_map(|(name, host)| match is_the_host_s {
            true => (host.0 == function).then(|| on_device(name))?.map(|addr| addr.0),
            false => (on_device(name)?.0 == function).then_some(host.0),
        });
        let missing = || {
            Error::invalid(format!(
                "the function at {function:#x} is not in the tables of both sides"
            ))
        };
        found.or((function == 0).then_some(0)).ok_or_else(missing)
    }

    pub fn unload(&self, key: usize) {
        // A failure stays with its signal or its stream.
        let _ = self.device.synchronize();
        let mut loaded = lock(&self.loaded);
        for (image, library) in
            loaded.extract_if(.., |(image, _)| image.key == key).collect::<Vec<_>>()
        {
            drop(library);
            if let Some(device) = isolated(self.device).filter(|_| is_executable(&image.bytes)) {
                device.stop();
            }
            if loaded.is_empty() {
                debugger::announce_unload();
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    AtRegistration,
    EachAtFirstUse,
    AllAtFirstUse,
}

impl Policy {
    pub fn from_env() -> Result<Self> {
        let mut policy = Self::AllAtFirstUse;
        variables::OFFLOAD_INIT
            .read(&mut policy, |text| match &*text.to_ascii_lowercase() {
                "on_start" => Ok(Self::AtRegistration),
                "on_offload" => Ok(Self::EachAtFirstUse),
                "on_offload_all" => Ok(Self::AllAtFirstUse),
                _ => Err("it must be on_start, on_offload or on_offload_all".into()),
            })
            .map_err(|error| Error::invalid(error.to_string()))?;
        Ok(policy)
    }
}

static ALL: OnceLock<(Vec<Target>, Policy)> = OnceLock::new();

/// Those that there are, without starting anything.
pub fn started() -> &'static [Target] {
    ALL.get().map_or(&[], |(all, _)| all)
}

pub fn all() -> Result<&'static [Target]> {
    if ALL.get().is_none() {
        let (devices, policy) = (runtime()?.devices(), Policy::from_env()?);
        ALL.get_or_init(|| {
            let usable: Vec<_> =
                devices.iter().map(|device| !device.properties().has_streams).collect();
            let order = OffloadDevices::from_env().and_then(|wish| wish.order(&usable));
            let order = order
                .inspect_err(|error| say(format_args!("warning: {error}")))
                .unwrap_or_default();
            let target = |(number, physical): (usize, usize)| {
                let (loaded, signals) = Default::default();
                Target { number, device: &devices[physical], loaded, signals }
            };
            (order.into_iter().enumerate().map(target).collect(), policy)
        });
    }
    Ok(started())
}

/// Numbers wrap around.
pub fn numbered(number: i32) -> Result<&'static Target> {
    let all = all()?;
    match (usize::try_from(number), all.len()) {
        (Ok(number), count @ 1..) => Ok(&all[number % count]),
        (_, count) => Err(Cause::NoSuchDevice { number: number.into(), count }.into()),
    }
}

/// The same, ready for an offload.
pub fn ready(number: i32) -> Result<&'static Target> {
    static STARTED_ALL: std::sync::Once = std::sync::Once::new();
    let target = numbered(number)?;
    if ALL.get().is_some_and(|(_, policy)| *policy != Policy::EachAtFirstUse) {
        // One that fails says so when it is used.
        STARTED_ALL.call_once(|| started().iter().for_each(|target| _ = target.start()));
    }
    target.start().map(|()| target)
}

#[unsafe(no_mangle)]
extern "C" fn __offload_init_library() -> i32 {
    (_Offload_number_of_devices() > 0).into()
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_number_of_devices() -> i32 {
    or_report("_Offload_number_of_devices", 0, || Ok(all()?.len() as i32))
}

/// An image's calls of this and the next are answered by its device.
#[unsafe(no_mangle)]
extern "C" fn _Offload_get_device_number() -> i32 {
    davit_backends::isolated::child::numbers().map_or(-1, |[_, logical]| logical as i32)
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_get_physical_device_number() -> i32 {
    davit_backends::isolated::child::numbers().map_or(-1, |[physical, _]| physical as i32)
}
