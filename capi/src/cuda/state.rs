//! What CUDA keeps for each device.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, OnceLock};

use davit_backends::cuda::StreamKind;
use davit_engine::interface::{Handle, Lease, ThreadOwned};
use davit_engine::{Cause, Device, Error, Event, HostAddr, Queue};

use super::attributes::gpu;
use super::error::{Code, Failure, Outcome};
use super::legacy::Legacy;
use super::thread::THREAD;
use crate::process::runtime;

/// What CUDA calls a device's primary context.
pub struct Primary {
    pub device: &'static Arc<Device>,
    pub legacy: Arc<Legacy>,
    /// Each thread's default stream.
    pub thread_queues: ThreadOwned<Option<Queue>>,
    pub resources: Mutex<Resources>,
}

/// What a reset takes away, besides memory.
#[derive(Default)]
pub struct Resources {
    pub streams: Handles<Queue>,
    pub events: Handles<Event>,
    /// The queues that work in place of libraries' streams.
    pub proxies: HashMap<usize, Queue>,
    pub registered: HashSet<HostAddr>,
    pub peers: HashSet<i32>,
    pub limits: HashMap<u32, usize>,
    /// The dynamic shared memory that kernels have asked for, by key.
    pub grants: HashMap<HostAddr, u32>,
}

/// The streams or the events that the program has made on one device.
pub struct Handles<T: 'static> {
    pub live: HashMap<usize, Handle>,
    pub destroyed: VecDeque<(usize, Lease<'static, T>)>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { live: HashMap::new(), destroyed: VecDeque::new() }
    }
}

static ALL: OnceLock<Vec<Primary>> = OnceLock::new();

/// A queue whose stream, if the device is a GPU, is of that kind.
pub fn new_queue(device: &'static Arc<Device>, kind: StreamKind) -> Queue {
    match gpu(device) {
        Some(gpu) => Queue::with_stream(device, move || gpu.open_stream_of(kind)),
        None => Queue::new(device),
    }
}

/// Refuses to wait on behalf of a stream's callback, which the work may be behind.
#[inline]
pub fn may_wait() -> Outcome {
    match THREAD.with(|thread| thread.is_in_callback.get()) {
        true => Code::NotPermitted.because("a stream's callback may not wait for a device"),
        false => Ok(()),
    }
}

impl Primary {
    #[inline]
    pub fn all() -> Outcome<&'static [Self]> {
        ALL.get().map_or_else(Self::start, |all| Ok(all))
    }

    /// Those that there are, without starting anything.
    pub fn started() -> &'static [Self] {
        ALL.get().map_or(&[], |all| all)
    }

    #[cold]
    fn start() -> Outcome<&'static [Self]> {
        let runtime = runtime().map_err(|error| Failure(Code::InitializationError, error))?;
        let primary = |device| {
            let (thread_queues, resources) = Default::default();
            Self {
                device,
                legacy: Legacy::new(new_queue(device, StreamKind::Default)),
                thread_queues,
                resources,
            }
        };
        Ok(ALL.get_or_init(|| runtime.devices().iter().map(primary).collect()))
    }

    #[inline]
    pub fn numbered(number: i32) -> Outcome<&'static Self> {
        let all = Self::all()?;
        let missing = || Cause::NoSuchDevice { number: number.into(), count: all.len() };
        all.get(number as usize).ok_or_else(|| Error::from(missing()).into())
    }

    /// The calling thread's, whatever state it is in.
    #[inline]
    pub fn chosen() -> Outcome<&'static Self> {
        Self::numbered(THREAD.with(|thread| thread.device.get()))
    }

    /// The calling thread's, if it can take work.
    #[inline]
    pub fn current() -> Outcome<&'static Self> {
        let primary = Self::chosen()?.healthy()?;
        if !THREAD.with(|thread| thread.is_bound.get() || thread.is_in_callback.get()) {
            primary.bind()?;
        }
        Ok(primary)
    }

    /// Leaves libraries on this thread what NVIDIA's runtime would: the GPU's context as the current one,
    /// and its default stream as the legacy one.
    #[cold]
    fn bind(&self) -> Outcome {
        if let Some(gpu) = gpu(self.device) {
            gpu.make_current()?;
            self.legacy.queue().share_stream()?;
        }
        THREAD.with(|thread| thread.is_bound.set(true));
        Ok(())
    }

    /// After a kernel's fault, every use of its device fails in the same way until a reset.
    #[inline]
    pub fn healthy(&self) -> Outcome<&Self> {
        self.device.fault().map_or(Ok(self), |fault| Err(fault.into()))
    }

    /// Every one, starting from this.
    pub fn and_others(&self) -> impl Iterator<Item = &'static Self> {
        let (before, rest) = Self::started().split_at(self.device.number());
        rest.iter().chain(before)
    }

    pub fn synchronize(&self) -> Outcome {
        may_wait()?;
        self.device.synchronize()?;
        gpu(self.device).map_or(Ok(()), |gpu| gpu.synchronize())?;
        self.healthy().map(drop)
    }
}
