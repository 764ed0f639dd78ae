//! gcc's task reductions. The compiled code fills and combines the threads' copies, which we only
//! allocate and find.
//!
//! A *list* is an array of words: a head with the places below, and then for each variable its address,
//! its offset in a thread's copies, and a spare word.

use std::ffi::c_void;
use std::ptr::{null, with_exposed_provenance_mut};
use std::sync::atomic::Ordering::Relaxed;

use super::super::dispatch::Construct;
use super::super::task_groups;
use super::super::thread::Thread;
use super::{Body, parallel_with};

const COUNT: usize = 0;
/// That of one thread's copies.
const SIZE: usize = 1;
/// Their alignment, until we store the address of the first thread's here, and at the next the end of all.
const COPIES: usize = 2;
const END: usize = 6;
const HEAD: usize = 7;

/// # Safety
/// The list is the compiler's.
unsafe fn allocate(list: *mut usize, threads: u32) {
    // SAFETY: the list has a head. The memory is cleared once it is known to be there.
    unsafe {
        let (bytes, alignment) = (*list.add(SIZE) * threads as usize, (*list.add(COPIES)).max(8));
        let copies = libc::aligned_alloc(alignment, bytes.next_multiple_of(alignment));
        if copies.is_null() {
            Thread::current()
                .fail(format_args!("there is no memory for a task reduction's {bytes} bytes"));
        }
        copies.write_bytes(0, bytes);
        (*list.add(COPIES), *list.add(END)) = (copies.expose_provenance(), copies.addr() + bytes);
    }
}

fn give_to_group(list: *mut usize) {
    Thread::current().task.borrow().group.iter().for_each(|it| it.gomp_list.store(list, Relaxed));
}

/// For the task group that has just begun.
pub(super) unsafe extern "C" fn register(list: *mut usize) {
    // SAFETY: the compiler emits this call.
    unsafe { allocate(list, Thread::current().team.size) };
    give_to_group(list);
}

pub(super) unsafe extern "C" fn unregister(list: *mut usize) {
    // SAFETY: the compiler emits this call, once it has combined the copies.
    unsafe { libc::free(with_exposed_provenance_mut(*list.add(COPIES))) }
}

/// For a construct that all of a team's threads meet, each with a list of its own or all with one.
pub(super) unsafe extern "C" fn begin_shared(list: *mut usize) {
    let thread = Thread::current();
    // SAFETY: the compiler emits this call. Only the first thread to come writes to a list that is shared.
    unsafe {
        let shared = thread.join(|| {
            allocate(list, thread.team.size);
            Construct::with_words([*list.add(COPIES), *list.add(END)])
        });
        for (place, word) in [COPIES, END].into_iter().zip(&shared.memory) {
            if *list.add(place) != word.load(Relaxed) {
                *list.add(place) = word.load(Relaxed);
            }
        }
    }
    task_groups::begin(null(), 0);
    give_to_group(list);
}

/// The first thread has combined the copies.
pub(super) unsafe extern "C" fn end_shared(is_cancelled: bool) {
    let thread = Thread::current();
    let list = thread.task.borrow().group.as_ref().map(|it| it.gomp_list.load(Relaxed));
    task_groups::end(null(), 0);
    if let Some(list) = list.filter(|_| thread.number == 0) {
        // SAFETY: it is the list of `begin_shared`.
        unsafe { unregister(list) };
    }
    if !is_cancelled {
        thread.barrier();
    }
}

/// Returns the number of threads. The region's data starts with its list.
pub(super) unsafe extern "C" fn parallel(body: Body, data: usize, threads: u32) -> u32 {
    let size = std::sync::atomic::AtomicU32::new(0);
    // SAFETY: the compiler passes a region and its data.
    parallel_with(threads, &|thread| unsafe {
        let data = with_exposed_provenance_mut::<c_void>(data);
        size.store(thread.team.size, Relaxed);
        begin_shared(*data.cast());
        body(data);
        task_groups::end(null(), 0);
    });
    size.into_inner()
}

/// Replaces each of `count` addresses by that of the thread's copy. For the first few, it stores the
/// original's after them all.
pub(super) unsafe extern "C" fn remap(count: usize, originals: usize, addresses: *mut usize) {
    let thread = Thread::current();
    let group = thread.task.borrow().group.clone();
    // SAFETY: the compiler passes that many addresses, and the lists of enclosing groups are alive.
    unsafe {
        let find = |list: *mut usize, address: usize| {
            let head = *list.cast::<[usize; HEAD]>().as_ref()?;
            let offset = (head[COPIES]..head[END])
                .contains(&address)
                .then(|| (address - head[COPIES]) % head[SIZE]);
            let variables =
                std::slice::from_raw_parts(list.add(HEAD).cast::<[usize; 3]>(), head[COUNT]);
            let [original, offset, _] =
                *variables.iter().find(|it| it[0] == address || Some(it[1]) == offset)?;
            Some((head[COPIES] + thread.number as usize * head[SIZE] + offset, original))
        };
        for index in 0..count {
            let mut groups = group.iter().flat_map(|it| it.enclosing());
            let Some((copy, original)) =
                groups.find_map(|it| find(it.gomp_list.load(Relaxed), *addresses.add(index)))
            else {
                thread.fail(format_args!(
                    "a task has `in_reduction`, and no task group reduces its variable"
                ));
            };
            *addresses.add(index) = copy;
            if index < originals {
                *addresses.add(count + index) = original;
            }
        }
    }
}
