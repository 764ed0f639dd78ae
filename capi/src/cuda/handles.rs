//! What a `cudaStream_t` or a `cudaEvent_t` stands for.
//!
//! On a GPU it is the driver's handle, so that it can pass between the program and its libraries. On any
//! other device it is the native API's.

use std::ffi::c_void;

use davit_backends::cuda::Cuda;
use davit_engine::interface::{Arena, Handle};
use davit_engine::{Event, HostAddr, Queue, Runtime};

use super::attributes::gpu;
use super::error::{Code, Outcome};
use super::state::{Handles, Primary, Resources};
use crate::convert::handle;
use crate::process::{lock, runtime};

/// How many destroyed objects keep their driver's handle, so that using one is an error and not a crash.
const KEPT: usize = 64;
/// No handle of the driver's is smaller.
const PAGE: usize = 4096;

/// A stream or an event.
pub trait Object: Sized + 'static {
    const NOUN: &str;

    fn arena(runtime: &Runtime) -> &Arena<Self>;

    fn handles(resources: &mut Resources) -> &mut Handles<Self>;
}

impl Object for Queue {
    const NOUN: &str = "stream";

    fn arena(runtime: &Runtime) -> &Arena<Self> {
        runtime.queues()
    }

    fn handles(resources: &mut Resources) -> &mut Handles<Self> {
        &mut resources.streams
    }
}

impl Object for Event {
    const NOUN: &str = "event";

    fn arena(runtime: &Runtime) -> &Arena<Self> {
        runtime.events()
    }

    fn handles(resources: &mut Resources) -> &mut Handles<Self> {
        &mut resources.events
    }
}

/// Adds an object, and returns what the program is to know it by: the driver's handle, if it has one.
pub fn create<T: Object>(
    primary: &Primary,
    object: T,
    drivers: Option<usize>,
) -> Outcome<*mut c_void> {
    let made = T::arena(runtime()?).insert(object)?;
    let raw = drivers.unwrap_or(made.0 as usize);
    T::handles(&mut lock(&primary.resources)).live.insert(raw, made);
    Ok(HostAddr(raw).as_ptr())
}

/// The native API's handle of an object, or `None` if the program has not made it.
#[inline]
pub fn find<T: Object>(raw: *mut c_void) -> Outcome<Option<Handle>> {
    let primary = Primary::chosen()?;
    if handle(raw).is_tagged() {
        return Ok(Some(handle(raw)));
    }
    for primary in primary.and_others() {
        let mut resources = lock(&primary.resources);
        let handles = T::handles(&mut resources);
        if let Some(&found) = handles.live.get(&raw.addr()) {
            return Ok(Some(found));
        }
        if handles.destroyed.iter().any(|(other, _)| *other == raw.addr()) {
            return Code::InvalidResourceHandle
                .because(format!("the {} {raw:p} has been destroyed", T::NOUN));
        }
    }
    Ok(None)
}

/// The error for a handle that stands for nothing.
pub fn refuse<T: Object, R>(raw: *mut c_void) -> Outcome<R> {
    Code::InvalidResourceHandle.because(format!("{raw:p} is no {} that can be used here", T::NOUN))
}

/// The GPUs on which a library may have made such a handle, the calling thread's first.
pub fn gpus_for(
    raw: *mut c_void,
) -> Outcome<impl Iterator<Item = (&'static Primary, &'static Cuda)>> {
    let all = Primary::chosen()?.and_others().filter(move |_| raw.addr() >= PAGE);
    Ok(all.filter_map(|primary| Some((primary, gpu(primary.device)?))))
}

/// Ends the handle `raw`, which [`find`] has taken for `found`.
pub fn destroy<T: Object>(raw: usize, found: Handle) -> Outcome {
    let gone = T::arena(runtime()?).remove(found)?;
    for primary in Primary::chosen()?.and_others() {
        let mut resources = lock(&primary.resources);
        let handles = T::handles(&mut resources);
        if handles.live.remove(&raw).is_some() {
            handles.destroyed.extend((raw as u64 != found.0).then_some((raw, gone)));
            let oldest = (handles.destroyed.len() > KEPT).then(|| handles.destroyed.pop_front());
            drop((resources, oldest));
            break;
        }
    }
    Ok(())
}

/// Ends all of a device's handles of one kind.
pub fn destroy_all<T: Object>(primary: &Primary) {
    let live = T::handles(&mut lock(&primary.resources)).live.clone();
    // Another interface may have destroyed any of them.
    live.into_iter().for_each(|(raw, found)| _ = destroy::<T>(raw, found));
    T::handles(&mut lock(&primary.resources)).live.clear();
}

/// The native API's handle of an object that the program has made.
pub fn native<T: Object>(raw: *mut c_void) -> davit_engine::Result<Handle> {
    let found = find::<T>(raw).map_err(|failure| failure.1)?.unwrap_or(handle(raw));
    T::arena(runtime()?).get(found).map(|_| found)
}
