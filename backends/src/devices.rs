//! Lists of devices, and the back ends that they stand for.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::{Arc, Once};

use davit_common::say;
use davit_engine::Backend;
use davit_engine::backend::{Program, Registry};
use rustix::thread::CpuSet;

use crate::cpu::{self, Cpu};
use crate::cuda::{self, Cuda};
use crate::isolated::Isolated;
use crate::{MAX_DEVICES, OffloadDevices, Settings, host};

/// As many as LLVM offers, since programs and test suites have come to expect that.
const USUAL_CPUS: usize = 4;

/// The devices to offer, in order: `cpu:2,cuda`, `cpu@0-7,cpu@8-15+24-31`, `cuda@1+3`, or `none`.
/// The default is the GPUs that can run the program, or else four `cpu` devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceList(Option<Vec<Group>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Cpu,
    Isolated,
    Cuda,
}

/// `KIND:COUNT@PLACES`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Group {
    kind: Kind,
    count: Option<usize>,
    /// The cores of each device, or the GPUs' numbers; empty for all that the process has.
    places: Vec<RangeInclusive<usize>>,
}

/// A device that the process may or may not take. Another rank's cores need not be within its reach.
enum Offer<'a> {
    Gpu(Arc<dyn Backend>),
    Cores(&'a Group),
}

impl Offer<'_> {
    fn gpu(gpu: Cuda) -> Self {
        Self::Gpu(Arc::new(gpu))
    }
}

fn too_many() -> String {
    format!("there can be at most {MAX_DEVICES} devices")
}

impl FromStr for Group {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, places) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let (kind, count) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b.trim())));
        let kind = match kind.trim().to_ascii_lowercase().as_str() {
            "cpu" => Kind::Cpu,
            "isolated" => Kind::Isolated,
            "cuda" => Kind::Cuda,
            _ => {
                return Err(format!(
                    "there is no kind of device called '{}'; try 'cpu:2', 'isolated' or 'cuda'",
                    kind.trim()
                ));
            }
        };
        let count = count.map(|count| {
            count.parse().map_err(|_| format!("'{count}' is not a number of devices"))
        });
        let places = places.into_iter().flat_map(|places| places.split('+')).map(parse_range);
        Ok(Self { kind, count: count.transpose()?, places: places.collect::<Result<_, _>>()? })
    }
}

pub(crate) fn parse_range(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last && last < CpuSet::MAX_CPU => Ok(first..=last),
        _ => Err(format!(
            "'{}' is not a core or a GPU, nor a range of them such as 0-7",
            text.trim()
        )),
    }
}

impl FromStr for DeviceList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(Some(Vec::new())));
        }
        let groups = text.split(',').filter(|group| !group.trim().is_empty()).map(str::parse);
        let groups: Vec<Group> = groups.collect::<Result<_, _>>()?;
        match groups.iter().fold(0usize, |sum, group| sum.saturating_add(group.count.unwrap_or(1)))
        {
            0 => Err("it names no device; say 'none' to run without any".into()),
            1..=MAX_DEVICES => Ok(Self(Some(groups))),
            _ => Err(too_many()),
        }
    }
}

impl Group {
    fn cores(&self) -> Result<CpuSet, String> {
        let allowed = host::cores();
        let mut cores = if self.places.is_empty() { allowed } else { CpuSet::new() };
        let wanted = self.places.iter().flat_map(Clone::clone);
        wanted.filter(|&core| allowed.is_set(core)).for_each(|core| cores.set(core));
        if cores.count() == 0 {
            return Err("none of a device's cores is in the process's affinity mask".into());
        }
        Ok(cores)
    }

    fn gpus(&self, options: cuda::Options) -> Result<Vec<Cuda>, String> {
        let mut ordinals: Vec<_> = match self.places[..] {
            [] => (0..Cuda::count()?).collect(),
            _ => self.places.iter().flat_map(Clone::clone).collect(),
        };
        if let Some(count) = self.count {
            if count > ordinals.len() {
                return Err(format!("it asks for {count} GPUs out of {}", ordinals.len()));
            }
            ordinals.truncate(count);
        }
        ordinals.into_iter().map(|ordinal| Cuda::new(ordinal, options)).collect()
    }
}

/// The GPUs that can run some of the programs. Only an image for one loads the driver.
fn gpus_for(registry: &Registry, options: cuda::Options) -> Result<Vec<Cuda>, String> {
    let programs = registry.programs();
    let wanting: Vec<_> =
        programs.iter().filter(|program| program.has_image(cuda::is_for_nvidia)).collect();
    if wanting.is_empty() {
        return Err("no GPU was wanted when the devices were chosen. Set DAVIT_DEVICES=cuda".into());
    }
    let (mut gpus, mut refusal) =
        (Group { kind: Kind::Cuda, count: None, places: Vec::new() }.gpus(options)?, String::new());
    gpus.retain(|gpu| {
        let mut runs = |image: &[u8]| {
            cuda::is_for_nvidia(image)
                && gpu.check_image(image).map_err(|why| refusal = why).is_ok()
        };
        wanting.iter().any(|program| program.has_image(&mut runs))
    });
    if gpus.is_empty() { Err(refusal) } else { Ok(gpus) }
}

/// Says why a program that was built for a GPU is about to run on the CPU. One that cannot run there
/// gets the reason in its error.
fn warn_of_fallback(registry: &Registry, why: &str) {
    static WARNED: Once = Once::new();
    let has_both = |program: &Arc<Program>| {
        program.has_image(cuda::is_for_nvidia) && program.has_image(|it| !cuda::is_for_nvidia(it))
    };
    if registry.programs().iter().any(has_both) {
        let advice = "To choose the CPU, set DAVIT_DEVICES=cpu";
        WARNED.call_once(|| {
            say(format_args!("warning: the kernels will run on the CPU: {why}. {advice}"))
        });
    }
}

impl DeviceList {
    /// Whether it leaves the choice to the program's images.
    pub fn is_automatic(&self) -> bool {
        self.0.is_none()
    }

    /// Every device that it stands for, and why none is a GPU.
    fn offers<'a>(
        &'a self,
        settings: &Settings,
        registry: &Registry,
    ) -> Result<(Vec<Offer<'a>>, String), String> {
        static USUAL: [Group; 1] =
            [Group { kind: Kind::Cpu, count: Some(USUAL_CPUS), places: Vec::new() }];
        let (groups, why_no_gpu) = match &self.0 {
            Some(groups) => (&groups[..], "choose a `cuda` device, with DAVIT_DEVICES=cuda".into()),
            None => match gpus_for(registry, settings.cuda) {
                Ok(gpus) => {
                    let gpus = gpus.into_iter().take(MAX_DEVICES).map(Offer::gpu);
                    return Ok((gpus.collect(), String::new()));
                }
                Err(why) => {
                    warn_of_fallback(registry, &why);
                    (&USUAL[..], why)
                }
            },
        };
        let mut offers = Vec::new();
        for group in groups {
            match group.kind {
                Kind::Cuda => offers.extend(group.gpus(settings.cuda)?.into_iter().map(Offer::gpu)),
                _ => offers.extend((0..group.count.unwrap_or(1)).map(|_| Offer::Cores(group))),
            }
        }
        if offers.len() > MAX_DEVICES { Err(too_many()) } else { Ok((offers, why_no_gpu)) }
    }

    pub(crate) fn backends(
        &self,
        settings: &Settings,
        registry: &Registry,
    ) -> Result<Vec<Arc<dyn Backend>>, String> {
        let (offers, why_no_gpu) = self.offers(settings, registry)?;
        let only = settings.only_device.and_then(|rank| (rank as usize).checked_rem(offers.len()));
        // Only Intel's API minds if it is wrong.
        let wish = OffloadDevices::from_env().unwrap_or_default();
        let (mut backends, mut next_place) = (Vec::new(), 0);
        for (index, offer) in offers.into_iter().enumerate() {
            let group = match offer {
                _ if only.is_some_and(|only| only != index) => continue,
                Offer::Gpu(gpu) => {
                    backends.push(gpu);
                    continue;
                }
                Offer::Cores(group) => group,
            };
            let (place, cores) = wish.of(backends.len()).unwrap_or((next_place, &[]));
            let own = Group { places: cores.to_vec(), ..*group };
            next_place += 1;
            let cores = if cores.is_empty() { group } else { &own }.cores()?;
            let options = cpu::Options {
                monitor: settings.monitor,
                index: backends.len(),
                offload_number: place,
                stack: None,
                cores,
                is_confined: cores != host::cores(),
                libomptarget: settings.libomptarget,
                images: settings.images.clone(),
                why_no_gpu: why_no_gpu.clone(),
            };
            backends.push(match group.kind {
                Kind::Cpu => Arc::new(Cpu::new(options)),
                _ => Arc::new(Isolated::new(options, settings.prefix.clone())),
            });
        }
        Ok(backends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_lists_are_read_as_people_type_them() {
        let parse = |text: &str| text.parse::<DeviceList>().map(|list| list.0.unwrap());
        let group = |kind, count, places: &[_]| Group { kind, count, places: places.to_vec() };
        assert_eq!(
            parse(" CPU : 2 , Cuda ,"),
            Ok(vec![group(Kind::Cpu, Some(2), &[]), group(Kind::Cuda, None, &[])])
        );
        assert_eq!(parse("cpu:2 @ 0-3 + 8"), Ok(vec![group(Kind::Cpu, Some(2), &[0..=3, 8..=8])]));
        assert_eq!(parse(" None "), Ok(vec![]));
        for (text, blamed) in [
            ("gpu", "'gpu'"),
            ("cpu:-1", "'-1'"),
            ("cpu:", "''"),
            ("cpu:0", "no device"),
            ("cpu:64,cuda", "at most 64"),
            ("cpu:18446744073709551615,cpu", "at most 64"),
            ("cpu@3-1", "'3-1'"),
            ("cuda@99999", "'99999'"),
        ] {
            assert!(parse(text).unwrap_err().contains(blamed), "{text}");
        }
    }
}
