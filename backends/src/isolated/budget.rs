//! How much shared memory the isolated devices can have within the process's limits.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::{Error, Result};
use rustix::process::{Resource, getrlimit};

use super::ring::Control;

/// Every part of the shared file is a multiple of this.
pub const GRAIN: usize = 2 << 20;

static DEVICES: AtomicUsize = AtomicUsize::new(0);

/// Notes that one more device may need a share.
pub fn count_device() {
    DEVICES.fetch_add(1, Relaxed);
}

pub fn machine_memory() -> usize {
    let system = rustix::system::sysinfo();
    ((system.totalram + system.totalswap) * u64::from(system.mem_unit)) as usize
}

/// Whether addresses count against a limit even while they are only reserved.
pub fn are_addresses_limited() -> bool {
    getrlimit(Resource::As).current.is_some()
}

/// The sizes of the parts of the shared file.
pub struct Budget {
    /// The most that the file may have, if that is limited.
    pub file: Option<usize>,
    /// The memory of each device, and that which they have in common.
    pub each: usize,
    pub common: usize,
    /// The limit that makes those less than the machine has.
    pub limit: Option<&'static str>,
}

impl Budget {
    /// The devices get all of the limit on a file, and half of that on addresses.
    pub fn new() -> Result<Self> {
        let limit_of = |resource| getrlimit(resource).current.map(|bytes| bytes as usize);
        let limits = [
            limit_of(Resource::Fsize)
                .map(|bytes| (bytes, "the limit on a file's size (ulimit -f)")),
            limit_of(Resource::As).map(|bytes| (bytes / 2, "the limit on addresses (ulimit -v)")),
        ];
        // Twice the memory leaves room for gaps.
        let ample = (2 * machine_memory()).next_multiple_of(GRAIN);
        let Some((total, name)) = limits.into_iter().flatten().min() else {
            return Ok(Self { file: None, each: ample, common: ample, limit: None });
        };
        let devices = DEVICES.load(Relaxed).max(1);
        let channels = devices * size_of::<Control>().next_multiple_of(GRAIN);
        let usable = total.saturating_sub(channels);
        let [each, common] =
            [usable / 4 * 3 / devices, usable / 4].map(|bytes| ample.min(bytes / GRAIN * GRAIN));
        if each.min(common) == 0 {
            let (has, needs) = (total >> 20, (channels + 4 * devices * GRAIN) >> 20);
            let problem = format!("{name} leaves it {has} MiB, and it needs at least {needs}");
            return Err(Error::system("start an isolated device", problem));
        }
        let limit = (each.min(common) < machine_memory()).then_some(name);
        Ok(Self { file: Some(total), each, common, limit })
    }
}
