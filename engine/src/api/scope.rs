//! Asynchronous work on borrowed memory.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::{Buffer, Kernel};
use crate::base::{
    Attach, Axis, Error, Geometry, HostAddr, HostRange, Item, MapFlags, Operation, Result, Value,
    When, strided,
};
use crate::construct::{Arg, Construct};
use crate::queue::{Place, Queue};

/// Ties views to the one scope that made them: invariant, so two scopes never share it.
type Brand<'s> = PhantomData<fn(&'s ()) -> &'s ()>;

/// Submits to one queue. What it borrows, it has for `'env`, which outlasts the work.
pub struct Scope<'s, 'env> {
    queue: &'env Queue,
    brand: Brand<'s>,
    env: Brand<'env>,
}

/// Memory that a scope's commands may read and write. They run in order, so it can be copied.
#[derive(Clone, Copy)]
pub struct View<'s, 'env>(Source<'s, 'env>);

/// Memory that a scope's commands may read.
#[derive(Clone, Copy)]
pub struct Source<'s, 'env> {
    place: Place<'env>,
    bytes: usize,
    brand: Brand<'s>,
}

impl<'s, 'env> From<View<'s, 'env>> for Source<'s, 'env> {
    fn from(view: View<'s, 'env>) -> Self {
        view.0
    }
}

impl Source<'_, '_> {
    /// Some of its bytes.
    ///
    /// # Panics
    /// If they are out of bounds.
    pub fn bytes(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.bytes, "{range:?} is out of bounds");
        let place = Place::new(self.place.device(), self.place.addr() + range.start);
        Self { place, bytes: range.len(), ..self }
    }

    /// Its address, as a kernel argument.
    pub fn arg(self) -> Value {
        Value::Word(self.place.addr() as u64)
    }
}

impl View<'_, '_> {
    /// See [`Source::bytes`].
    pub fn bytes(self, range: Range<usize>) -> Self {
        Self(self.0.bytes(range))
    }

    /// See [`Source::arg`].
    pub fn arg(self) -> Value {
        self.0.arg()
    }

    fn item(self, flags: MapFlags) -> Result<Item> {
        let Place::Host(begin) = self.0.place else {
            return Err(Error::invalid("only host memory can be mapped"));
        };
        Ok(Item::new(HostRange::new(begin, self.0.bytes).expect("it is a slice"), flags))
    }
}

impl Queue {
    /// Lets `body` submit work on borrowed memory, then synchronizes, even if it panics.
    /// Scopes of different queues run at the same time if they are nested or on other threads.
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'s> FnOnce(&Scope<'s, 'env>) -> Result<R>,
    ) -> Result<R> {
        if self.is_current() {
            return Err(Error::invalid("a queue's own work cannot open a scope on it"));
        }
        scopeguard::defer_on_unwind! { _ = self.synchronize() }
        let result = body(&Scope { queue: self, brand: PhantomData, env: PhantomData });
        self.synchronize().and(result)
    }
}

impl<'s, 'env> Scope<'s, 'env> {
    /// The queue, for events and callbacks.
    pub fn queue(&self) -> &'env Queue {
        self.queue
    }

    /// Borrows host memory to read.
    pub fn source<T: Pod + Sync>(&self, values: &'env [T]) -> Source<'s, 'env> {
        Source {
            place: Place::Host(HostAddr::of(values)),
            bytes: size_of_val(values),
            brand: self.brand,
        }
    }

    /// Borrows host memory to read and write.
    pub fn host<T: Pod + Send>(&self, values: &'env mut [T]) -> View<'s, 'env> {
        let place = Place::Host(HostAddr::of(values.as_mut_ptr()));
        View(Source { place, bytes: size_of_val(values), brand: self.brand })
    }

    /// Borrows a buffer, of any device.
    pub fn buffer<T: Pod + Send>(&self, buffer: &'env mut Buffer<T>) -> View<'s, 'env> {
        let place = Place::Device(&buffer.device, buffer.addr());
        View(Source { place, bytes: buffer.len() * size_of::<T>(), brand: self.brand })
    }

    /// Copies all of `from` to the start of `to`.
    pub fn copy(&self, to: View<'s, 'env>, from: impl Into<Source<'s, 'env>>) -> Result<()> {
        let from = from.into();
        self.copy_strided(to, from, from.bytes, &[])
    }

    /// Copies `run` bytes, repeated along `axes`, outermost first.
    pub fn copy_strided(
        &self,
        View(to): View<'s, 'env>,
        from: impl Into<Source<'s, 'env>>,
        run: usize,
        axes: &[Axis],
    ) -> Result<()> {
        let from = from.into();
        let fits = |end: Source<'_, '_>, stride: fn(&Axis) -> usize| {
            strided::extent(run, axes, stride).is_some_and(|extent| extent <= end.bytes)
        };
        if !fits(to, |axis| axis.to_stride) || !fits(from, |axis| axis.from_stride) {
            return Err(Error::invalid("the copy does not fit the memory at both ends"));
        }
        // SAFETY: both ends are in bounds, and only this queue has them until it is done.
        unsafe { self.queue.copy(to.place, from.place, run, axes) }
    }

    /// Sets every byte of `to`.
    pub fn fill(&self, View(to): View<'s, 'env>, byte: u8) -> Result<()> {
        // SAFETY: only this queue has the bytes until it is done.
        unsafe { self.queue.fill(to.place, byte, to.bytes) }
    }

    fn run(
        &self,
        operation: Operation,
        items: &[(View<'s, 'env>, MapFlags)],
        more: MapFlags,
        attach: Option<Attach>,
    ) -> Result<()> {
        let mut construct = Construct::default();
        construct.items =
            items.iter().map(|(view, flags)| view.item(*flags | more)).collect::<Result<_>>()?;
        construct.attaches.extend(attach);
        // SAFETY: only this queue has the items, and so their device copies, until it is done.
        // A pointer to attach is one of them.
        unsafe { self.queue.run(&operation, &mut construct) };
        Ok(())
    }

    /// Maps host memory on the queue's device, all or none. A new mapping is always filled, so
    /// that nothing uninitialized can come back. It lasts until it is unmapped, in any scope.
    pub fn map(&self, items: &[(View<'s, 'env>, MapFlags)]) -> Result<()> {
        self.run(Operation::Enter, items, MapFlags::TO, None)
    }

    /// Releases mappings.
    pub fn unmap(&self, items: &[(View<'s, 'env>, MapFlags)]) -> Result<()> {
        self.run(Operation::Exit, items, MapFlags::empty(), None)
    }

    /// Copies mapped memory, [`MapFlags::TO`] the device or [`MapFlags::FROM`] it.
    pub fn update(&self, items: &[(View<'s, 'env>, MapFlags)]) -> Result<()> {
        self.run(Operation::Update, items, MapFlags::PRESENT, None)
    }

    /// Makes the device's copy of the address in `pointer` refer to its copy of `pointee`.
    pub fn attach(&self, pointer: View<'s, 'env>, pointee: View<'s, 'env>) -> Result<()> {
        let none = MapFlags::empty();
        let attach = Attach {
            pointer: pointer.item(none)?.range,
            pointee: pointee.item(none)?.base,
            when: When::Always,
        };
        self.run(
            Operation::Attach,
            &[(pointer, none), (pointee, none)],
            MapFlags::PRESENT,
            Some(attach),
        )
    }

    /// Runs a kernel of the queue's device.
    ///
    /// # Safety
    /// The kernel takes these arguments, and touches only memory that this scope may.
    pub unsafe fn launch(&self, kernel: &Kernel, geometry: Geometry, args: &[Value]) -> Result<()> {
        self.queue.check_device(kernel.device())?;
        let mut construct = Construct::default();
        construct.args.extend(args.iter().copied().map(Arg::Value));
        // SAFETY: the kernel takes these arguments, and keeps to this scope's memory. Unloading waits for work that has been submitted.
        unsafe { self.queue.run(&Operation::Launch(kernel.id(), geometry), &mut construct) };
        Ok(())
    }
}
