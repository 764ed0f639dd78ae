//! The kinds of work that a queue takes.

use std::sync::Arc;

use smallbox::smallbox;

use super::inbox::{SMALL_GROWTH, Step};
use super::{Place, Queue};
use crate::base::{
    Axis, Command, DeviceAddr, Geometry, KernelId, Operation, Result, Value, strided,
};
use crate::construct::{Arg, Construct};

impl Queue {
    /// Has a worker call `callback` when the work before it is over, with how that went. Later
    /// commands wait for it, and fail if it does.
    #[inline]
    pub fn call(&self, callback: impl FnOnce(Result<()>) -> Result<()> + Send + 'static) {
        let mut callback = Some(callback);
        let once = move |so_far| callback.take().map_or(Ok(()), |callback| callback(so_far));
        self.0.submit_work(|inbox| inbox.push(Step::Call(smallbox!(once))));
    }

    /// As [`Self::call`], for a callback that cannot fail. If the queue has a stream, it is in order
    /// with a library's work there too. It may then submit work, but must not otherwise use a device.
    pub fn notify(&self, callback: impl Fn(Result<()>) + Send + Sync + 'static) {
        self.0.submit_work(|inbox| inbox.push(Step::Notify(Arc::new(callback))));
    }

    /// Whether such a copy is a command of the queue's device, rather than a worker's job.
    pub fn is_own_copy(&self, to: Place<'_>, from: Place<'_>) -> bool {
        to.transfer(from, 0, self.device()).is_some()
    }

    /// Submits [`Place::copy_from`]. Either end may be on any device.
    ///
    /// # Safety
    /// As for that, until the copy is done.
    #[inline]
    pub unsafe fn copy(
        &self,
        to: Place<'_>,
        from: Place<'_>,
        len: usize,
        axes: &[Axis],
    ) -> Result<()> {
        if !to.check_copy(from, len, axes)? {
            return Ok(());
        }
        let mut result = Ok(());
        if let Some(first) = to.transfer(from, len, self.device()) {
            self.0.submit_work(|inbox| {
                result = strided::commands(first, axes, |command| {
                    inbox.push(Step::Command(command));
                    Ok(())
                });
            });
        } else {
            let (to, from, axes) = (to.detach(), from.detach(), axes.to_vec());
            self.call(move |so_far| {
                // SAFETY: both ends stay valid until the copy is done, which is when this returns.
                so_far.and_then(|()| unsafe { to.place().copy_from(from.place(), len, &axes) })
            });
        }
        result
    }

    /// Submits [`Place::fill`].
    ///
    /// # Safety
    /// As for that, until the fill is done.
    #[inline]
    pub unsafe fn fill(&self, to: Place<'_>, byte: u8, len: usize) -> Result<()> {
        to.check(Some(len))?;
        if len > 0 && to.is_on(self.device()) {
            let fill = Command::Fill { to: DeviceAddr(to.addr()), len, byte };
            self.0.submit_work(|inbox| inbox.push(Step::Command(fill)));
        } else {
            let to = to.detach();
            // SAFETY: the bytes stay valid until the fill is done, which is when this returns.
            self.call(move |so_far| so_far.and_then(|()| unsafe { to.place().fill(byte, len) }));
        }
        Ok(())
    }

    /// Submits a fill of `len` bytes in each of `rows`, whose stride is that of a destination.
    ///
    /// # Safety
    /// As for [`Self::fill`].
    pub unsafe fn fill_rows(&self, to: Place<'_>, byte: u8, len: usize, rows: Axis) -> Result<()> {
        let extent = strided::extent(len, &[rows], |axis| axis.to_stride);
        to.check(extent)?;
        let are_apart = rows.count > 1 && (1..=rows.to_stride).contains(&len);
        if are_apart && self.0.streams && to.is_on(self.device()) {
            let fill = Command::FillRows { to: DeviceAddr(to.addr()), len, byte, rows };
            self.0.submit_work(|inbox| inbox.push(Step::Command(fill)));
            return Ok(());
        }
        // SAFETY: each row stays valid until its fill is done.
        (0..rows.count)
            .try_for_each(|row| unsafe { self.fill(to.offset(row * rows.to_stride), byte, len) })
    }

    /// Submits a launch that maps nothing.
    ///
    /// # Safety
    /// Until it is done, the kernel is loaded on this device and sound to run with `args`.
    #[inline]
    pub unsafe fn launch(
        &self,
        kernel: KernelId,
        geometry: Geometry,
        args: impl Iterator<Item = Value>,
    ) {
        self.0.submit_work(|inbox| {
            let first = inbox.values.len();
            let count = args.size_hint().1.unwrap_or(SMALL_GROWTH);
            if inbox.values.try_reserve(count).is_err() {
                inbox.values.reserve_exact(count + SMALL_GROWTH);
            }
            inbox.values.extend(args);
            let args = first..inbox.values.len();
            inbox.push(Step::Command(Command::Launch { kernel, geometry, args }));
        });
    }

    /// Submits a construct, and leaves `construct` empty. The table changes when it runs.
    ///
    /// # Safety
    /// Until it is done, the memory that it copies is valid and its kernel is sound to call.
    #[doc(hidden)]
    pub unsafe fn run(&self, operation: &Operation, construct: &mut Construct) {
        // With nothing to map it is a plain command, which the back end takes with others.
        if let Operation::Launch(kernel, geometry) = *operation
            && construct.is_bare()
        {
            let args = construct.args.drain(..).filter_map(Arg::value);
            // SAFETY: the kernel stays loaded, and is sound to call with these arguments.
            return unsafe { self.launch(kernel, geometry, args) };
        }
        self.0.submit_work(|inbox| {
            let mut job =
                inbox.spare.pop().unwrap_or_else(|| Box::new((*operation, Construct::default())));
            job.0 = *operation;
            std::mem::swap(&mut job.1, construct);
            inbox.push(Step::Construct(job));
        });
    }
}
