//! The executables and shared objects that have registered, and whether any device can run them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use davit_engine::backend::Program;
use davit_engine::{Device, Error, Result};

use super::abi::requires;
use crate::process::{self, REGISTRY};

/// The requirements that every object in a process has to agree on.
const SHARED_REQUIREMENTS: [(u64, &str); 3] = [
    (requires::UNIFIED_SHARED_MEMORY, "unified_shared_memory"),
    (requires::UNIFIED_ADDRESS, "unified_address"),
    (requires::REVERSE_OFFLOAD, "reverse_offload"),
];

pub struct Objects {
    pub by_descriptor: BTreeMap<usize, Arc<Program>>,
    /// The first object to state its requirements, and those.
    pub requirements: Option<(String, u64)>,
}

/// Whether some object is known to run on some device, or there is none.
static SOMETHING_RUNS: AtomicBool = AtomicBool::new(true);

pub fn objects() -> process::Locked<'static, Objects> {
    static OBJECTS: Mutex<Objects> =
        Mutex::new(Objects { by_descriptor: BTreeMap::new(), requirements: None });
    process::lock(&OBJECTS)
}

/// Why no device can run any of the registered objects, if that is so. OpenMP then has no
/// devices: with data on a device and kernels on the host, results would be lost.
#[inline]
pub fn why_nothing_runs(devices: &[Arc<Device>]) -> Option<Error> {
    if SOMETHING_RUNS.load(Relaxed) { None } else { examine(devices) }
}

#[cold]
fn examine(devices: &[Arc<Device>]) -> Option<Error> {
    let objects = objects();
    let pairs = objects
        .by_descriptor
        .values()
        .flat_map(|program| devices.iter().map(move |device| (program, device)));
    let refusals: Option<Vec<_>> =
        pairs.map(|(program, device)| device.check_program(program).err()).collect();
    let first = refusals.and_then(|refusals| refusals.into_iter().next());
    SOMETHING_RUNS.store(first.is_none(), Relaxed);
    first
}

impl Objects {
    pub fn changed(&self) {
        SOMETHING_RUNS.store(false, Relaxed);
    }

    pub fn require(&mut self, object: &str, bits: u64) -> Result<()> {
        let (first, agreed) = self.requirements.get_or_insert_with(|| (object.into(), bits));
        if let Some((bit, name)) =
            SHARED_REQUIREMENTS.iter().find(|(bit, _)| (bits ^ *agreed) & bit != 0)
        {
            let (with, without) =
                if bits & bit != 0 { (object, &**first) } else { (&**first, object) };
            return Err(Error::invalid(format!(
                "code in {with} requires {name} and code in {without} does not. Put the \
                 `requires` directive in every file that offloads"
            )));
        }
        if bits & requires::UNIFIED_SHARED_MEMORY != 0 {
            REGISTRY.require_unified_memory();
        }
        Ok(())
    }
}
