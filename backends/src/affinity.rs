//! The cores that the process has.
//!
//! Linux keeps an affinity mask only for each thread. OpenMP runtimes and programs narrow the first
//! thread's to one core, so its mask is read when Davit is loaded, and again at its first use.

use std::ffi::CStr;
use std::sync::LazyLock;

use davit_common::setting::Variable;
use davit_common::variables;
use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::libomp;

/// Each of these makes an OpenMP runtime bind the first thread, perhaps before Davit is loaded.
const BINDINGS: [Variable; 4] = [
    variables::OMP_PROC_BIND,
    variables::OMP_PLACES,
    variables::KMP_AFFINITY,
    variables::GOMP_CPU_AFFINITY,
];

/// The first thread's mask, and whether an OpenMP runtime had narrowed that.
static AT_LOAD: LazyLock<(CpuSet, bool)> = LazyLock::new(|| (first_thread_s(), is_bound()));

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn constructor() {
        LazyLock::force(&AT_LOAD);
    }
    constructor
};

fn first_thread_s() -> CpuSet {
    sched_getaffinity(Some(getpid())).unwrap_or_else(|_| {
        // The kernel's mask is wider than a `CpuSet`; it ignores the cores that it lacks.
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|core| all.set(core));
        all
    })
}

/// A routine of the host's OpenMP runtime that takes at most a place and an array, and returns at most
/// an `int`.
type Routine = unsafe extern "C" fn(i32, *mut i32) -> i32;

fn find(name: &CStr) -> Option<Routine> {
    // SAFETY: only such routines are asked for.
    libomp::find(name)
        .map(|it| unsafe { std::mem::transmute::<*mut std::ffi::c_void, Routine>(it) })
}

/// libgomp binds in its constructor, and libomp only once it has started.
fn is_bound() -> bool {
    // SAFETY: it only reads a counter.
    let has_started = |threads: Routine| unsafe { threads(0, std::ptr::null_mut()) } > 0;
    BINDINGS.iter().any(|name| name.raw().is_some())
        && find(c"kmp_get_num_known_threads").is_none_or(has_started)
}

/// The cores of that runtime's places, which it has made from the mask that the process had before.
fn places() -> Option<Vec<i32>> {
    let (count, size) = (find(c"omp_get_num_places")?, find(c"omp_get_place_num_procs")?);
    let (list, none) = (find(c"omp_get_place_proc_ids")?, std::ptr::null_mut());
    // SAFETY: any thread may call them, and the array has the size that the place has.
    let cores_of = |place| unsafe {
        let mut cores = vec![0; size(place, none).max(0) as usize];
        list(place, cores.as_mut_ptr());
        cores
    };
    // SAFETY: as above.
    Some((0..unsafe { count(0, none) }).flat_map(cores_of).collect())
}

/// The cores that the process may use.
pub(crate) fn cores() -> CpuSet {
    static CORES: LazyLock<CpuSet> = LazyLock::new(|| {
        let (mut cores, (at_load, was_bound)) = (first_thread_s(), *AT_LOAD);
        let places = was_bound.then(places).flatten().unwrap_or_default();
        let is_ours = |&core: &usize| at_load.is_set(core) || places.contains(&(core as i32));
        (0..CpuSet::MAX_CPU).filter(is_ours).for_each(|core| cores.set(core));
        cores
    });
    *CORES
}
