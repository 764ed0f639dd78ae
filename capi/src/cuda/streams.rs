//! Streams, each of which is a queue.

use std::ffi::c_void;

use davit_backends::cuda::{Cuda, StreamKind};
use davit_engine::interface::{Lease, host_heap};
use davit_engine::{Cause, Error, HostAddr, Queue, backend};

use super::attributes::gpu;
use super::error::{Code, Failure, Outcome};
use super::state::{self, Primary, may_wait};
use super::thread::THREAD;
use super::{handles, legacy};
use crate::convert::{null, out};
use crate::process::{lock, runtime};

/// A `cudaStream_t`.
pub type Raw = *mut c_void;

const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
const NON_BLOCKING: u32 = 1;

enum Kind {
    Legacy,
    Created(Lease<'static, Queue>),
    /// A thread's own, or the one behind a stream of the driver's that an interop object gave out.
    Other(Queue),
    /// One of the driver's that Davit has not made, and the queue that works in its place.
    Foreign(Box<dyn backend::Stream>, Queue),
}

/// A stream of a device that can take work.
pub struct Stream {
    pub primary: &'static Primary,
    kind: Kind,
}

/// A new queue whose stream, if it has one, libraries may use too.
fn new_queue(primary: &Primary, is_blocking: bool) -> Outcome<(Queue, Option<usize>)> {
    let kind = if is_blocking { StreamKind::Blocking } else { StreamKind::Independent };
    let queue = state::new_queue(primary.device, kind);
    if is_blocking {
        primary.legacy.make_blocking(&queue);
    }
    let drivers = queue.share_stream()?;
    Ok((queue, drivers))
}

/// The calling thread's default stream.
fn of_thread(primary: &Primary) -> Outcome<Kind> {
    // SAFETY: the driver keeps such a stream for as long as the thread lives.
    let drivers =
        gpu(primary.device).map_or(Ok(None), |it| unsafe { it.borrow_stream(PER_THREAD) })?;
    let queue = primary.thread_queues.with(|own| -> Outcome<Queue> {
        match own {
            Some(queue) => Ok(queue.clone()),
            None => Ok(own.insert(new_queue(primary, drivers.is_none())?.0).clone()),
        }
    })?;
    Ok(match drivers {
        Some(stream) => Kind::Foreign(stream, queue),
        None => Kind::Other(queue),
    })
}

/// The queue that works in place of a library's stream.
fn proxy(primary: &Primary, stream: usize) -> Outcome<Queue> {
    if let Some(queue) = lock(&primary.resources).proxies.get(&stream) {
        return Ok(queue.clone());
    }
    let (queue, _) = new_queue(primary, false)?;
    let proxies = &mut lock(&primary.resources).proxies;
    // Nothing tells when a library destroys a stream.
    if proxies.len() == proxies.capacity() {
        proxies.retain(|_, other| other.query() != Ok(true));
    }
    Ok(proxies.entry(stream).or_insert(queue).clone())
}

/// A stream that the program has not made.
#[cold]
fn of_others(raw: Raw) -> Outcome<(&'static Primary, Kind)> {
    for (primary, _) in handles::gpus_for(raw)? {
        if let Some(queue) = primary.device.queue_of_stream(raw.addr()) {
            return Ok((primary, Kind::Other(queue)));
        }
    }
    for (primary, gpu) in handles::gpus_for(raw)? {
        // SAFETY: the program passes only streams that it has not destroyed.
        if let Some(stream) = unsafe { gpu.borrow_stream(raw.addr()) }? {
            return Ok((primary, Kind::Foreign(stream, proxy(primary, raw.addr())?)));
        }
    }
    handles::refuse::<Queue, _>(raw)
}

impl Stream {
    #[inline]
    pub fn new(raw: Raw) -> Outcome<Self> {
        let (primary, kind) = match raw.addr() {
            0 | LEGACY => (Primary::current()?, Kind::Legacy),
            PER_THREAD => (Primary::current()?, of_thread(Primary::current()?)?),
            _ => match handles::find::<Queue>(raw)? {
                Some(found) => {
                    let queue = runtime()?.queues().get(found)?;
                    (&Primary::started()[queue.device().number()], Kind::Created(queue))
                }
                None => of_others(raw)?,
            },
        };
        Ok(Self { primary: primary.healthy()?, kind })
    }

    /// One that the call is about to add to.
    #[inline]
    pub fn for_work(raw: Raw) -> Outcome<Self> {
        host_heap::check()?;
        Self::new(raw)
    }

    /// Lets `submit` add work, in the order that this kind of stream promises.
    #[inline]
    pub fn submit<R>(&self, submit: impl FnOnce(&Queue) -> R) -> R {
        match &self.kind {
            Kind::Legacy => self.primary.legacy.in_turn(submit),
            Kind::Created(queue) => legacy::in_turn(queue, submit),
            Kind::Other(queue) => legacy::in_turn(queue, submit),
            Kind::Foreign(stream, proxy) => proxy.in_place_of(&**stream, submit),
        }
    }

    /// The queue, to ask about its work. The legacy stream's includes that of the blocking ones.
    pub fn queue(&self) -> &Queue {
        match &self.kind {
            Kind::Legacy => self.primary.legacy.catch_up(),
            Kind::Created(queue) => queue,
            Kind::Other(queue) | Kind::Foreign(_, queue) => queue,
        }
    }

    fn foreign(&self) -> Option<&dyn backend::Stream> {
        match &self.kind {
            Kind::Foreign(stream, _) => Some(&**stream),
            _ => None,
        }
    }

    /// Its GPU and the driver's handle of it, if it is a GPU's.
    pub fn on_gpu(&self) -> Outcome<Option<(&'static Cuda, usize)>> {
        let handle =
            self.foreign().map_or_else(|| self.queue().share_stream(), |it| Ok(Some(it.handle())));
        Ok(gpu(self.primary.device).zip(handle?))
    }

    /// The queue, once it holds everything that new work would have to wait for.
    fn caught_up(&self) -> &Queue {
        if !matches!(self.kind, Kind::Legacy | Kind::Foreign(..)) {
            self.submit(|_| ());
        }
        self.queue()
    }

    /// Whether new work could start at once, so that the caller may as well do it.
    pub fn is_clear(&self) -> bool {
        !self.primary.device.properties().has_streams && {
            let queue = self.caught_up();
            !queue.has_backlog() && queue.query() == Ok(true)
        }
    }

    /// Waits until it could.
    pub fn clear(&self) -> Outcome {
        self.wait_for(self.caught_up())
    }

    fn wait_for(&self, queue: &Queue) -> Outcome {
        may_wait()?;
        let theirs = self.foreign().map_or(Ok(()), backend::Stream::synchronize);
        queue.synchronize().and(theirs)?;
        self.primary.healthy().map(drop)
    }

    /// Submits a call of the program's, which is told how the work before it went.
    fn call(&self, function: impl Fn(i32) + Send + Sync + 'static) {
        self.submit(|queue| {
            queue.notify(move |so_far| {
                let code = so_far.map_or_else(|error| Failure::from(error).report(), |()| 0);
                THREAD.with(|thread| thread.is_in_callback.set(true));
                function(code);
                THREAD.with(|thread| thread.is_in_callback.set(false));
            });
        });
    }
}

/// The answer to a query.
pub fn if_done(is_done: bool) -> Outcome {
    if is_done { Ok(()) } else { Err(Error::from(Cause::NotReady).into()) }
}

calls! {
    fn __davit_stream_create(stream: *mut Raw, flags: u32) {
        // SAFETY: the pointer is null or writable.
        let (stream, primary) = (unsafe { out(stream, "stream")? }, Primary::current()?);
        if flags > NON_BLOCKING {
            return Code::InvalidValue.because(format!("{flags:#x} are no stream's flags"));
        }
        let (queue, drivers) = new_queue(primary, flags != NON_BLOCKING)?;
        Ok(stream.set(handles::create(primary, queue, drivers)?)?)
    }

    fn __davit_stream_destroy(stream: Raw) {
        if let Some(found) = handles::find::<Queue>(stream)? {
            let queue = runtime()?.queues().get(found)?;
            if queue.device().properties().has_streams {
                // It may outlive its handle, and nobody else would see its work end.
                queue.keep(());
            }
            return handles::destroy::<Queue>(stream.addr(), found);
        }
        let (primary, kind) = of_others(stream)?;
        match (gpu(primary.device), kind) {
            // SAFETY: a library has made it, and the program gives it up.
            (Some(gpu), Kind::Foreign(..)) => Ok(unsafe { gpu.destroy_stream(stream.addr()) }?),
            _ => handles::refuse::<Queue, _>(stream),
        }
    }

    fn __davit_stream_flags(stream: Raw, flags: *mut u32) {
        let stream = Stream::new(stream)?;
        let value = match gpu(stream.primary.device).zip(stream.foreign()) {
            Some((gpu, foreign)) => gpu.stream_flags(foreign)?,
            None if matches!(stream.kind, Kind::Legacy) || legacy::is_blocking(stream.queue()) => 0,
            None => NON_BLOCKING,
        };
        // SAFETY: the pointer is null or writable.
        Ok(unsafe { out(flags, "flags")? }.set(value)?)
    }

    fn __davit_stream_synchronize(stream: Raw) {
        let stream = Stream::new(stream)?;
        stream.wait_for(stream.queue())
    }

    fn __davit_stream_query(stream: Raw) {
        let stream = Stream::new(stream)?;
        if_done(stream.foreign().map_or(Ok(true), backend::Stream::query)? && stream.queue().query()?)
    }

    /// The function is skipped after a failure.
    fn __davit_stream_call(
        stream: Raw,
        function: Option<unsafe extern "C" fn(*mut c_void)>,
        data: *mut c_void,
    ) {
        let (function, data) = (function.ok_or_else(|| null("fn"))?, HostAddr::of(data));
        Stream::for_work(stream)?.call(move |code| {
            if code == 0 {
                // SAFETY: the program's own function and data.
                unsafe { function(data.as_ptr()) }
            }
        });
        Ok(())
    }

    /// `named` is the stream as the program spelt it.
    fn __davit_stream_callback(
        stream: Raw,
        named: Raw,
        callback: Option<unsafe extern "C" fn(Raw, i32, *mut c_void)>,
        data: *mut c_void,
    ) {
        let callback = callback.ok_or_else(|| null("callback"))?;
        let (named, data) = (HostAddr::of(named), HostAddr::of(data));
        // SAFETY: the program's own function and data.
        Stream::for_work(stream)?
            .call(move |code| unsafe { callback(named.as_ptr(), code, data.as_ptr()) });
        Ok(())
    }
}
