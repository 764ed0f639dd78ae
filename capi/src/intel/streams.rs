//! Streams: queues, with the failures that nobody has waited for yet.

use std::collections::BTreeMap;
use std::sync::Mutex;

use davit_engine::interface::Handle;
use davit_engine::{Error, Queue, Result};
use rustix::thread::CpuSet;

use super::devices::{self, Target};
use super::signals::Outcome;
use crate::boundary::or_report;
use crate::process::{lock, runtime};

#[derive(Clone)]
pub struct Stream {
    pub target: &'static Target,
    pub queue: Queue,
    pub cores: CpuSet,
    pub outcome: Outcome,
}

/// By the handles of their queues.
static STREAMS: Mutex<BTreeMap<i64, Stream>> = Mutex::new(BTreeMap::new());

/// The stream `handle`, or with 0 all of them, which have to be the device's unless that is -1.
pub fn select(device: i32, handle: i64) -> Result<Vec<Stream>> {
    let target = (device != -1).then(|| devices::numbered(device)).transpose()?;
    let is_its = |stream: &&Stream| target.is_none_or(|target| std::ptr::eq(target, stream.target));
    let streams = lock(&STREAMS);
    match streams.get(&handle) {
        _ if handle == 0 => Ok(streams.values().filter(is_its).cloned().collect()),
        Some(stream) if is_its(&stream) => Ok(vec![stream.clone()]),
        Some(_) => Err(Error::invalid(format!("the stream {handle:#x} is not device {device}'s"))),
        None => Err(Error::invalid(format!("{handle:#x} is not a stream"))),
    }
}

impl Stream {
    pub fn wait(&self) -> Result<()> {
        self.queue.synchronize()?;
        lock(&self.outcome).take().map_or(Ok(()), Err)
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_stream_create(device: i32, count: i32) -> i64 {
    or_report("_Offload_stream_create", 0, || {
        let (target, mut streams, mut cores) =
            (devices::numbered(device)?, lock(&STREAMS), CpuSet::new());
        if count <= 0 {
            return Err(Error::invalid(format!("a stream cannot have {count} CPUs")));
        }
        let all = target.device.backend().workers().placement().cores;
        let mut free: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| all.is_set(core)).collect();
        free.sort_by_cached_key(|&core| {
            streams.values().filter(|it| it.cores.is_set(core)).count()
        });
        free.iter().take(count as usize).for_each(|&core| cores.set(core));
        let queue = Queue::new(target.device);
        let handle = runtime()?.queues().insert(queue.clone())?.0 as i64;
        streams.insert(handle, Stream { target, queue, cores, outcome: Outcome::default() });
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_stream_destroy(device: i32, handle: i64) -> i32 {
    or_report("_Offload_stream_destroy", 0, || {
        select(device, handle)?;
        runtime()?.queues().remove(Handle(handle as u64))?;
        Ok(lock(&STREAMS).remove(&handle).is_some().into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_stream_delete(handle: i64) -> i32 {
    _Offload_stream_destroy(-1, handle)
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_stream_completed(device: i32, handle: i64) -> i32 {
    or_report("_Offload_stream_completed", -1, || {
        Ok(select(device, handle)?.iter().all(|stream| stream.queue.query() != Ok(false)).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_device_streams_completed(device: i32) -> i32 {
    _Offload_stream_completed(device, 0)
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_stream_is_empty(handle: i64) -> i32 {
    _Offload_stream_completed(-1, handle)
}

#[unsafe(no_mangle)]
extern "C" fn _Offload_signaled(device: i32, key: usize) -> i32 {
    or_report("_Offload_signaled", -1, || {
        Ok((devices::numbered(device)?.signals.get(key)?.event.query() != Ok(false)).into())
    })
}
