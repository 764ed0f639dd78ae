//! Streams. One that the program creates is a queue of the native API, with the same handle.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::arena::Lease;
use davit_engine::{Cause, Error, HostAddr, Queue, host_heap};

use super::error::{Code, Failure, Outcome};
use super::state::{Primary, THREAD, may_wait};
use crate::native::convert::{handle, null, opaque, out};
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
}

/// A stream of a device that can take work.
pub struct Stream {
    pub primary: &'static Primary,
    kind: Kind,
}

/// The calling thread's default stream. Once its destructors have run, the legacy one serves.
fn of_thread(primary: &Primary) -> Kind {
    thread_local! {
        /// By device, each with the number of resets that it was made after.
        static OWN: RefCell<Vec<Option<(u32, Queue)>>> = const { RefCell::new(Vec::new()) };
    }
    let find = |own: &RefCell<Vec<Option<(u32, Queue)>>>| {
        let (mut own, resets) = (own.borrow_mut(), primary.resets.load(Relaxed));
        own.resize(Primary::started().len(), None);
        let slot = &mut own[primary.device.number()];
        slot.take_if(|(made_after, _)| *made_after != resets);
        slot.get_or_insert_with(|| (resets, primary.legacy.blocking_queue())).1.clone()
    };
    OWN.try_with(find).map_or(Kind::Legacy, Kind::Other)
}

impl Stream {
    #[inline]
    pub fn new(raw: Raw) -> Outcome<Self> {
        let (primary, kind) = match raw.addr() {
            0 | LEGACY => (Primary::chosen()?, Kind::Legacy),
            PER_THREAD => Primary::chosen().map(|primary| (primary, of_thread(primary)))?,
            _ => {
                let all = Primary::all()?;
                match runtime()?.queues().get(handle(raw)) {
                    Ok(queue) => (&all[queue.device().number()], Kind::Created(queue)),
                    Err(error) => {
                        let shared =
                            all.iter().find_map(|it| it.device.queue_of_stream(raw.addr()));
                        let queue = shared.ok_or(error)?;
                        (&all[queue.device().number()], Kind::Other(queue))
                    }
                }
            }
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
            Kind::Created(queue) => queue.in_turn(submit),
            Kind::Other(queue) => queue.in_turn(submit),
        }
    }

    /// The queue, to ask about its work. The legacy stream's includes that of the blocking ones.
    fn queue(&self) -> &Queue {
        match &self.kind {
            Kind::Legacy => self.primary.legacy.catch_up(),
            Kind::Created(queue) => queue,
            Kind::Other(queue) => queue,
        }
    }

    /// The queue, once it holds everything that new work would have to wait for.
    fn in_line(&self) -> &Queue {
        if !matches!(self.kind, Kind::Legacy) {
            self.submit(|_| ());
        }
        self.queue()
    }

    /// Whether new work could start at once, so that the caller may as well do it.
    pub fn is_clear(&self) -> bool {
        !self.primary.device.properties().has_streams && self.in_line().query() == Ok(true)
    }

    /// Waits until it could.
    pub fn clear(&self) -> Outcome {
        self.wait_for(self.in_line())
    }

    fn wait_for(&self, queue: &Queue) -> Outcome {
        may_wait()?;
        queue.synchronize()?;
        self.primary.healthy().map(drop)
    }

    /// Submits a call of the program's, which is told how the work before it went.
    fn call(&self, function: impl FnOnce(i32) + Send + 'static) {
        self.submit(|queue| {
            queue.call(move |so_far| {
                let code =
                    so_far.clone().map_or_else(|error| Failure::from(error).report(), |()| 0);
                THREAD.with(|thread| thread.is_in_callback.set(true));
                function(code);
                THREAD.with(|thread| thread.is_in_callback.set(false));
                so_far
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
        let queue = match flags {
            0 => primary.legacy.blocking_queue(),
            NON_BLOCKING => Queue::new(primary.device),
            _ => return Code::InvalidValue.because(format!("{flags:#x} are no stream's flags")),
        };
        let made = runtime()?.queues().insert(queue)?;
        lock(&primary.belongings).streams.insert(made);
        Ok(stream.set(opaque(made))?)
    }

    fn __davit_stream_destroy(stream: Raw) {
        let (all, gone) = (Primary::all()?, runtime()?.queues().remove(handle(stream))?);
        lock(&all[gone.device().number()].belongings).streams.remove(&handle(stream));
        Ok(())
    }

    fn __davit_stream_flags(stream: Raw, flags: *mut u32) {
        let stream = Stream::new(stream)?;
        let blocks = matches!(stream.kind, Kind::Legacy) || stream.queue().is_blocking();
        // SAFETY: the pointer is null or writable.
        Ok(unsafe { out(flags, "flags")? }.set(if blocks { 0 } else { NON_BLOCKING })?)
    }

    fn __davit_stream_synchronize(stream: Raw) {
        let stream = Stream::new(stream)?;
        stream.wait_for(stream.queue())
    }

    fn __davit_stream_query(stream: Raw) {
        if_done(Stream::new(stream)?.queue().query()?)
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
