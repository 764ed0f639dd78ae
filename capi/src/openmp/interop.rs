//! The `interop` construct, through the entry points of clang 19 to 22 and the newer ones.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_engine::interface::Handle;
use davit_engine::interop::{Interop, Preference, Request};
use davit_engine::{Error, Result};

use super::abi::{self, Dependence, Dependences, Ident, InteropContext, InteropSpec};
use super::libomp::libomp;
use super::location::or_die;
use super::properties::{OTHER, SUCCESS};
use super::{constructs, tasks};
use crate::boundary::or_report;
use crate::native::davit_interop_callback;
use crate::process::runtime;

const FAILURE: i32 = -1;

/// Whether any thread has asked for an implicit object. libomp tells us of every barrier.
static HAS_IMPLICIT: AtomicBool = AtomicBool::new(false);

/// What a construct says besides its object.
struct Clauses {
    nowait: bool,
    dependences: Vec<Dependence>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Init,
    Use,
    Destroy,
}

impl Clauses {
    /// # Safety
    /// The list is the compiler's.
    unsafe fn old(count: i32, list: *const Dependence, nowait: i32) -> Self {
        Self {
            nowait: nowait != 0,
            // SAFETY: the compiler's list has `count` dependences.
            dependences: unsafe { abi::slice(list, count) }.to_vec(),
        }
    }

    /// # Safety
    /// The pointers are null or the compiler's.
    unsafe fn new(context: *const InteropContext, pack: *const Dependences) -> Self {
        // SAFETY: the pointers are null or the compiler's.
        unsafe {
            let nowait =
                context.as_ref().is_some_and(|context| context.flags & InteropContext::NOWAIT != 0);
            let lists = |pack: &Dependences| {
                [
                    abi::slice(pack.list, pack.count),
                    abi::slice(pack.no_alias_list, pack.no_alias_count),
                ]
                .concat()
            };
            Self { nowait, dependences: pack.as_ref().map(lists).unwrap_or_default() }
        }
    }

    /// Carries out the construct's task: it begins after the work that is in the object's queue,
    /// and work that is submitted later begins after it.
    fn order(mut self, object: Handle, action: Action) -> Result<()> {
        let runtime = runtime()?;
        let interop = runtime.interops().get(object)?;
        // The constructs on one object follow each other. A blocking one thus lets libomp run
        // the tasks that an earlier `nowait` one is waiting for.
        self.dependences.push(Dependence::inout(std::ptr::from_ref(&*interop).addr()));
        let finish = move || {
            if action == Action::Destroy { runtime.release_interop(object) } else { Ok(()) }
        };
        if self.nowait && libomp().is_some() {
            let (fence, device) = (interop.fence(), interop.device().number());
            return tasks::spawn("interop", &[device as i32], &mut self.dependences, move || {
                let reached = fence.reached.synchronize();
                drop(fence);
                reached.and(finish())
            });
        }
        tasks::wait_for(&mut self.dependences);
        if action == Action::Use { interop.barrier() } else { finish() }
    }

    /// Makes an object; none for the host. An implicit one is cached for the thread `owner`.
    fn init(self, device: i64, request: Request<'_>, owner: Option<i32>) -> Result<*mut c_void> {
        let (runtime, Some(device)) = (runtime()?, constructs::device_for(device)?) else {
            return self.act(null_mut(), Action::Init).map(|()| null_mut());
        };
        let object = match owner {
            Some(owner) => {
                HAS_IMPLICIT.store(true, Relaxed);
                runtime.implicit_interop(device, request, owner)?
            }
            None => runtime.interops().insert(Interop::new(runtime, device, request)?)?,
        };
        if !self.dependences.is_empty() {
            self.order(object, Action::Init)?;
        }
        Ok(std::ptr::without_provenance_mut(object.0 as usize))
    }

    /// `omp_interop_none` has no work, but the dependences still hold.
    fn act(mut self, object: *mut c_void, action: Action) -> Result<()> {
        match object.addr() as u64 {
            0 => {
                tasks::wait_for(&mut self.dependences);
                Ok(())
            }
            object => self.order(Handle(object), action),
        }
    }

    fn act_or_report(self, routine: &str, object: *mut c_void, action: Action) -> i32 {
        let is_none = object.is_null();
        or_report(routine, FAILURE, || {
            self.act(object, action).map(|()| if is_none { FAILURE } else { 0 })
        })
    }
}

versioned! {
    /// clang passes the type of `target` for `target, targetsync` too, so every object has a queue.
    fn __tgt_interop_init(location: *const Ident, _thread: i32, object: *mut *mut c_void, _type: i32, device: i32, count: i32, list: *const Dependence, nowait: i32) {
        let request = Request { has_queue: true, preferences: &[] };
        // SAFETY: the compiler emits this call.
        unsafe { *object = or_die(location, || Clauses::old(count, list, nowait).init(device.into(), request, None)) }
    }

    fn __tgt_interop_use(location: *const Ident, _thread: i32, object: *mut *mut c_void, _device: i32, count: i32, list: *const Dependence, nowait: i32) {
        // SAFETY: the compiler emits this call.
        unsafe { or_die(location, || Clauses::old(count, list, nowait).act(*object, Action::Use)) }
    }

    fn __tgt_interop_destroy(location: *const Ident, _thread: i32, object: *mut *mut c_void, _device: i32, count: i32, list: *const Dependence, nowait: i32) {
        // SAFETY: the compiler emits this call.
        unsafe {
            or_die(location, || Clauses::old(count, list, nowait).act(*object, Action::Destroy));
            *object = null_mut();
        }
    }

    /// The type is 0 for `target` and 1 for `targetsync`. A failure gives `omp_interop_none`.
    fn __tgt_interop_get(_: *const Ident, kind: i32, device: i64, count: i32, specs: *const InteropSpec, context: *const InteropContext, pack: *const Dependences) -> *mut c_void {
        // SAFETY: the compiler emits this call.
        let (specs, clauses, context) = unsafe { (abi::slice(specs, count), Clauses::new(context, pack), context.as_ref()) };
        or_report("__tgt_interop_get", null_mut(), || {
            if !matches!(kind, 0 | 1) {
                return Err(Error::invalid(format!("there is no interop type numbered {kind}")));
            }
            let prefer = |spec: &InteropSpec| Preference { runtime: spec.runtime, in_order: spec.flags & InteropSpec::IN_ORDER != 0, attributes: spec.attributes };
            let preferences: Vec<_> = specs.iter().map(prefer).collect();
            let owner = context.filter(|context| context.flags & InteropContext::IMPLICIT != 0).map(|context| context.thread);
            clauses.init(device, Request { has_queue: kind == 1, preferences: &preferences }, owner)
        })
    }

    fn __tgt_interop_use60(_: *const Ident, object: *mut c_void, context: *const InteropContext, pack: *const Dependences) -> i32 {
        // SAFETY: the compiler emits this call.
        unsafe { Clauses::new(context, pack) }.act_or_report("__tgt_interop_use60", object, Action::Use)
    }

    fn __tgt_interop_release(_: *const Ident, object: *mut c_void, context: *const InteropContext, pack: *const Dependences) -> i32 {
        // SAFETY: the compiler emits this call.
        unsafe { Clauses::new(context, pack) }.act_or_report("__tgt_interop_release", object, Action::Destroy)
    }

    /// libomp 22 calls this wherever a thread waits for its tasks.
    fn __tgt_target_sync(location: *const Ident, thread: i32, _task: *mut c_void, _event: *mut c_void) {
        if HAS_IMPLICIT.load(Relaxed) {
            // SAFETY: libomp passes a location or null.
            unsafe { or_die(location, || runtime()?.synchronize_implicit_interops(thread)) }
        }
    }

    fn ompx_interop_add_completion_callback(object: *mut c_void, callback: davit_interop_callback, data: *mut c_void) -> i32 {
        // SAFETY: the program's own function and data.
        let status = unsafe { crate::native::davit_interop_on_completion(object.cast(), callback, data) };
        if status == crate::native::DAVIT_OK { SUCCESS } else { OTHER }
    }
}
