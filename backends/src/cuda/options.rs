//! The settings of `cuda` devices.

use crate::host;

/// Which copies of pageable memory go through Davit's pinned buffers rather than the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Staging {
    /// None.
    Off,
    /// Those of up to 32 KiB.
    Small,
    /// Those, and those of 16 MiB or more.
    All,
}

/// The settings of every `cuda` device; `docs/settings.md` names their variables.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How to copy pageable memory.
    pub staging: Staging,
    /// Whether to pin large host ranges while they are mapped.
    pub pins_mapped: bool,
    /// How many of the program's threads may spin while they wait. Any more sleep.
    pub spinning_threads: usize,
    /// The most teams for a region that names no number.
    pub teams: Option<u32>,
    /// The most threads in each, likewise.
    pub thread_limit: Option<u32>,
    /// The least dynamic shared memory for an OpenMP kernel.
    pub shared_bytes: u32,
    /// Each thread's stack.
    pub stack_bytes: Option<usize>,
    /// The heap behind `malloc` in kernels.
    pub heap_bytes: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            // With few cores to help, the driver's own staging is as good.
            staging: if host::cores().count() >= 4 { Staging::All } else { Staging::Small },
            pins_mapped: false,
            spinning_threads: host::cores().count() as usize,
            teams: None,
            thread_limit: None,
            shared_bytes: 0,
            stack_bytes: None,
            heap_bytes: None,
        }
    }
}
