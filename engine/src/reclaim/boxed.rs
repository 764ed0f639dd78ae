//! The memory of the table's nodes and entries.
//!
//! They are cut from chunks that grow into huge pages, since at a million mappings a look-up would
//! otherwise spend most of its time on TLB misses, and `malloc` doubles the size of an entry to
//! align it. Freed nodes are reused, but never given back to the system. Nothing here waits.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// A `Box` for a value that takes a few whole cache lines.
pub struct NodeBox<T>(NonNull<T>);

// SAFETY: it owns a `T`.
unsafe impl<T: Send> Send for NodeBox<T> {}

impl<T> NodeBox<T> {
    pub(crate) fn new(value: T) -> Self {
        let place = lines::allocate::<T>();
        // SAFETY: the place is new, and has a `T`'s size and alignment.
        unsafe { place.write(value) };
        Self(place)
    }

    #[inline]
    pub(crate) fn into_raw(self) -> NonNull<T> {
        std::mem::ManuallyDrop::new(self).0
    }

    /// # Safety
    /// The pointer came from [`Self::into_raw`], and nobody else uses it any more.
    #[inline]
    pub(crate) unsafe fn from_raw(pointer: NonNull<T>) -> Self {
        Self(pointer)
    }
}

impl<T> Deref for NodeBox<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: we own the value.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for NodeBox<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we own the value.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for NodeBox<T> {
    fn drop(&mut self) {
        // SAFETY: we own the value and its place.
        unsafe {
            self.0.drop_in_place();
            lines::free(self.0);
        }
    }
}

/// Models and sanitizers have to see each node come and go.
#[cfg(any(loom, fuzzing))]
mod lines {
    use std::mem::MaybeUninit;
    use std::ptr::NonNull;

    pub fn allocate<T>() -> NonNull<T> {
        NonNull::from(Box::leak(Box::<T>::new_uninit())).cast()
    }

    /// # Safety
    /// The place is from `allocate`, and is the caller's.
    pub unsafe fn free<T>(place: NonNull<T>) {
        // SAFETY: the caller's contract.
        drop(unsafe { Box::<MaybeUninit<T>>::from_raw(place.cast().as_ptr()) });
    }
}

#[cfg(not(any(loom, fuzzing)))]
mod lines {
    use std::alloc::{Layout, alloc, handle_alloc_error};
    use std::ptr::{NonNull, null_mut, with_exposed_provenance_mut};
    use std::sync::Mutex;
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

    use rustix::mm::{Advice, madvise};

    const LINE: usize = 64;
    const HUGE_PAGE: usize = 2 << 20;

    struct Free {
        next: *mut Free,
    }

    /// The nodes of one size.
    struct Class {
        /// Anybody pushes. The holder of `stock` takes them all at once, so there is no ABA.
        returned: AtomicPtr<Free>,
        stock: Mutex<Stock>,
    }

    struct Stock {
        free: *mut Free,
        /// What is left of the latest chunk, and that chunk's size.
        rest: std::ops::Range<usize>,
        chunk: usize,
    }

    // SAFETY: the stock owns the memory that it points to.
    unsafe impl Send for Stock {}

    static CLASSES: [Class; 20] = [const {
        Class {
            returned: AtomicPtr::new(null_mut()),
            stock: Mutex::new(Stock { free: null_mut(), rest: 0..0, chunk: 8 << 10 }),
        }
    }; 20];

    fn class<T>() -> &'static Class {
        const { assert!(align_of::<T>() == LINE && size_of::<T>() < CLASSES.len() * LINE) };
        &CLASSES[size_of::<T>() / LINE]
    }

    fn from_system(size: usize) -> NonNull<u8> {
        let layout = Layout::from_size_align(size, if size < HUGE_PAGE { LINE } else { HUGE_PAGE })
            .expect("the size is small");
        // SAFETY: the size is not zero.
        let block =
            NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        if size >= HUGE_PAGE {
            // SAFETY: the range is ours, and the advice, if it is taken, changes no content.
            let _ = unsafe { madvise(block.as_ptr().cast(), size, Advice::LinuxHugepage) };
        }
        block
    }

    pub fn allocate<T>() -> NonNull<T> {
        let class = class::<T>();
        // Rather than wait for another thread, add one node to the class.
        let Ok(mut stock) = class.stock.try_lock() else {
            return from_system(size_of::<T>()).cast();
        };
        if stock.free.is_null() && !class.returned.load(Relaxed).is_null() {
            // Acquire pairs with the push in `free`.
            stock.free = class.returned.swap(null_mut(), Acquire);
        }
        if let Some(place) = NonNull::new(stock.free) {
            // SAFETY: it is on the list, which is ours.
            stock.free = unsafe { place.as_ref() }.next;
            return place.cast();
        }
        if stock.rest.len() < size_of::<T>() {
            stock.chunk = (4 * stock.chunk).min(HUGE_PAGE);
            let start = from_system(stock.chunk).as_ptr().expose_provenance();
            stock.rest = start..start + stock.chunk;
        }
        let place = with_exposed_provenance_mut(stock.rest.start);
        stock.rest.start += size_of::<T>();
        NonNull::new(place).expect("it lies in a chunk")
    }

    /// # Safety
    /// The place is from `allocate`, and is the caller's.
    pub unsafe fn free<T>(place: NonNull<T>) {
        let place = place.cast::<Free>();
        let _ = class::<T>().returned.fetch_update(Release, Relaxed, |next| {
            // SAFETY: the caller's contract.
            unsafe { place.write(Free { next }) };
            Some(place.as_ptr())
        });
    }
}
