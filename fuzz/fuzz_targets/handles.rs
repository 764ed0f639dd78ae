//! The native C API, driven with live, stale, foreign, null and made-up handles. A call has to
//! succeed exactly when its handles are live and of the right kind.
#![no_main]

use std::ffi::c_void;
use std::ptr::{null, null_mut, without_provenance_mut};

use davit::native::*;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Queue,
    /// The queue of the interop object that was made just before it.
    LentQueue,
    Event,
    Interop,
    Dead,
}

struct Handles(Vec<(*mut c_void, Kind)>);

impl Handles {
    fn pick(&self, choice: u8, noise: u64) -> *mut c_void {
        let known = self.0.get(usize::from(choice % 16)).map_or(null_mut(), |(handle, _)| *handle);
        match choice / 16 {
            0 => without_provenance_mut(noise as usize),
            1 => known.map_addr(|addr| addr ^ 1 << (noise % 64)),
            _ => known,
        }
    }

    fn is(&self, handle: *mut c_void, kinds: &[Kind]) -> bool {
        kinds.iter().any(|&kind| self.0.contains(&(handle, kind)))
    }

    fn end(&mut self, handle: *mut c_void, kind: Kind) -> bool {
        let Some(index) = self.0.iter().position(|&known| known == (handle, kind)) else {
            return false;
        };
        self.0[index..][..1 + usize::from(kind == Kind::Interop)]
            .iter_mut()
            .for_each(|known| known.1 = Kind::Dead);
        true
    }
}

unsafe extern "C" fn pass_on(so_far: davit_status, _: *mut c_void) -> davit_status {
    so_far
}

unsafe extern "C" fn ignore(_: davit_interop, _: *mut c_void) {}

/// Makes one call, and returns its status and whether its handles were good.
///
/// # Safety
/// No other thread uses the API.
unsafe fn call(
    handles: &mut Handles,
    action: u8,
    a: *mut c_void,
    b: *mut c_void,
) -> (davit_status, bool) {
    let is_queue = |handle| handles.is(handle, &[Kind::Queue, Kind::LentQueue]);
    let (queue, event, interop) =
        (is_queue(a), handles.is(b, &[Kind::Event]), handles.is(a, &[Kind::Interop]));
    let (mut new, mut done, device) = (null_mut::<c_void>(), false, i32::from(action / 128));
    // SAFETY: every pointer but the handles is valid, and no memory is named.
    unsafe {
        let mut made = |status, new, kind| {
            handles.0.push((new, kind));
            (status, true)
        };
        match action % 20 {
            0 => made(davit_queue_create(device, (&raw mut new).cast()), new, Kind::Queue),
            1 => made(davit_event_create((&raw mut new).cast()), new, Kind::Event),
            2 => {
                let mut info = davit_interop_info {
                    struct_size: size_of::<davit_interop_info>(),
                    ..std::mem::zeroed()
                };
                made(
                    davit_interop_create(
                        device,
                        DAVIT_INTEROP_QUEUE,
                        null(),
                        0,
                        (&raw mut new).cast(),
                    ),
                    new,
                    Kind::Interop,
                );
                made(
                    davit_interop_describe(new.cast(), &mut info),
                    info.queue.cast(),
                    Kind::LentQueue,
                )
            }
            3 => (davit_queue_destroy(a.cast()), handles.end(a, Kind::Queue)),
            4 => (davit_event_destroy(a.cast()), handles.end(a, Kind::Event)),
            5 => (davit_interop_release(a.cast()), handles.end(a, Kind::Interop)),
            6 => (davit_queue_synchronize(a.cast()), queue),
            7 => (davit_queue_query(a.cast(), &mut done), queue),
            8 => (davit_queue_callback(a.cast(), Some(pass_on), null_mut()), queue),
            9 => (davit_event_record(b.cast(), a.cast()), queue && event),
            10 => (davit_queue_wait(a.cast(), b.cast()), queue && event),
            11 => (davit_event_synchronize(b.cast()), event),
            12 => (davit_event_query(b.cast(), &mut done), event),
            13 => (davit_fill(device, null_mut(), 0, 0, a.cast()), queue || a.is_null()),
            14 => (davit_interop_on_completion(a.cast(), Some(ignore), null_mut()), interop),
            15 => (davit_interop_barrier(a.cast()), interop),
            16 => {
                (davit_interop_barrier_async(a.cast(), b.cast()), interop && (event || b.is_null()))
            }
            17 => (davit_interop_flush(a.cast()), interop),
            18 => (davit_image_unload(a.cast()), false),
            _ => (davit_launch(a.cast(), null(), null(), 0, b.cast()), false),
        }
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, u8, u8, u64)>| {
    let mut handles = Handles(Vec::new());
    let check = |handles: &mut Handles, action, a, b| {
        // SAFETY: the fuzzer has one thread.
        let (status, is_good) = unsafe { call(handles, action, a, b) };
        assert_eq!(
            status,
            if is_good { DAVIT_OK } else { DAVIT_ERROR_BAD_HANDLE },
            "action {action}"
        );
    };
    for (action, a, b, noise) in steps {
        let (a, b) = (handles.pick(a, noise), handles.pick(b, noise));
        check(&mut handles, action, a, b);
    }
    for (handle, _) in handles.0.clone() {
        (3..=5).for_each(|destroy| check(&mut handles, destroy, handle, null_mut()));
    }
});
