//! Ownership of the table's nodes and entries.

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

pub(crate) use lines::trim;

/// Models and sanitizers have to see each node come and go.
#[cfg(any(loom, fuzzing, miri))]
mod lines {
    use std::mem::MaybeUninit;
    use std::ptr::NonNull;

    pub fn allocate<T>() -> NonNull<T> {
        NonNull::from(Box::leak(Box::<T>::new_uninit())).cast()
    }

    /// # Safety
    /// The place is from `allocate`, and is the caller's.
    pub unsafe fn free<T>(place: NonNull<T>) {
        // SAFETY: `allocate` made the place as such a `Box`, and nobody else has it.
        drop(unsafe { Box::<MaybeUninit<T>>::from_raw(place.cast().as_ptr()) });
    }

    pub fn trim() -> bool {
        false
    }
}

#[cfg(not(any(loom, fuzzing, miri)))]
mod lines {
    use std::ptr::NonNull;

    use crate::raw::reclaim::nodes::{LINE, Nodes};

    static BY_SIZE: [Nodes; 20] = [const { Nodes::new() }; 20];

    fn of<T>() -> &'static Nodes {
        const { assert!(align_of::<T>() == LINE && size_of::<T>() < BY_SIZE.len() * LINE) };
        &BY_SIZE[size_of::<T>() / LINE]
    }

    pub fn allocate<T>() -> NonNull<T> {
        // SAFETY: only nodes of this size come here.
        unsafe { of::<T>().allocate(size_of::<T>()) }.cast()
    }

    /// # Safety
    /// The place is from `allocate`, and is the caller's.
    pub unsafe fn free<T>(place: NonNull<T>) {
        // SAFETY: the place came from this supply, with this size, and nobody else has it.
        unsafe { of::<T>().free(place.cast(), size_of::<T>()) }
    }

    /// Gives the system the pages of free nodes, where there are many. Says whether there were.
    pub fn trim() -> bool {
        // SAFETY: that is the size of the nodes at each index.
        let trim = |(lines, nodes): (usize, &Nodes)| unsafe { nodes.trim(lines * LINE) };
        BY_SIZE.iter().enumerate().map(trim).filter(|&was_due| was_due).count() > 0
    }
}
