//! Copies and fills.

use davit_engine::{Axis, HostAddr, MemoryKind, Place};
use smallvec::SmallVec;

use super::error::{Code, Outcome};
use super::memory::Known;
use super::state::may_wait;
use super::streams::{Raw, Stream};
use crate::convert::array;

/// The most pageable memory that is set aside, so that its copy need not wait for the stream.
const STAGED: usize = 64 << 10;

/// For each `cudaMemcpyKind`, whether it says that the destination and the source are a device's.
const DIRECTIONS: [[bool; 2]; 5] =
    [[false, false], [true, false], [false, true], [true, true], [false, false]];

/// A count, and the pitches at the destination and the source.
type Repeat = [usize; 3];

/// Rows of bytes, and how they repeat: the outermost first.
struct Shape {
    width: usize,
    axes: SmallVec<[Axis; 2]>,
}

/// One end of a copy.
struct End {
    place: Place<'static>,
    /// `None` for pageable memory.
    kind: Option<MemoryKind>,
}

impl Shape {
    /// `None` if it has no bytes.
    ///
    /// # Safety
    /// There are `rank` repeats.
    unsafe fn new(width: usize, repeats: *const Repeat, rank: usize) -> Outcome<Option<Self>> {
        // SAFETY: the program passes `rank` repeats.
        let repeats = unsafe { array(repeats, rank, "shape")? };
        let axis =
            |&[count, to_stride, from_stride]: &Repeat| Axis { count, to_stride, from_stride };
        let axes: SmallVec<[_; 2]> = repeats.iter().map(axis).collect();
        if axes.last().is_some_and(|rows| rows.to_stride.min(rows.from_stride) < width) {
            return Code::InvalidPitchValue
                .because(format!("a pitch is less than the width, {width}"));
        }
        Ok((width > 0 && axes.iter().all(|axis| axis.count > 0)).then_some(Self { width, axes }))
    }

    fn end(
        &self,
        (addr, stride): (usize, fn(&Axis) -> usize),
        is_device: bool,
        stream: &Stream,
    ) -> Outcome<End> {
        let reach = |axis: &Axis| (axis.count - 1).saturating_mul(stride(axis));
        let extent = self.axes.iter().map(reach).fold(self.width, usize::saturating_add);
        let problem = match Known::at(addr, stream.primary) {
            Some(known) if extent <= known.room => {
                return Ok(End { place: known.place(addr), kind: Some(known.kind) });
            }
            None if !is_device || stream.primary.device.maps_in_place() => {
                return Ok(End { place: Place::Host(HostAddr(addr)), kind: None });
            }
            None => "are not device memory",
            Some(Known { room: 0, .. }) => "have been freed, or lie past the end of an allocation",
            Some(_) => "run past the end of their allocation",
        };
        Code::InvalidValue.because(format!("the {extent} bytes at {addr:#x} {problem}"))
    }
}

fn for_each_row(
    to: Place<'static>,
    axes: &[Axis],
    fill: &mut impl FnMut(Place<'static>) -> davit_engine::Result<()>,
) -> davit_engine::Result<()> {
    let Some((outer, inner)) = axes.split_first() else { return fill(to) };
    (0..outer.count)
        .try_for_each(|step| for_each_row(to.offset(step * outer.to_stride), inner, fill))
}

/// Copies a little to pageable memory through some that is pinned. That takes one wait for a GPU, and
/// not one for the stream and another for the copy.
///
/// # Safety
/// Both ends have `len` bytes.
unsafe fn fetch(stream: &Stream, to: HostAddr, from: Place<'_>, len: usize) -> Outcome {
    may_wait()?;
    let device = stream.primary.device;
    let block = device.allocate(MemoryKind::Host, len)?;
    let pinned = Place::Host(HostAddr(block.0));
    // SAFETY: the block has that size too. Nothing uses it after the wait, even one that fails.
    unsafe {
        let submitted = stream.submit(|queue| queue.copy(pinned, from, len, &[]));
        let fetched = stream.clear().and_then(|()| {
            Ok(submitted.and_then(|()| Place::Host(to).copy_from(pinned, len, &[]))?)
        });
        device.free(block, None)?;
        fetched
    }
}

calls! {
    /// Pageable memory is the program's again on return, even if the call does not wait.
    fn __davit_copy(
        to: usize,
        from: usize,
        width: usize,
        repeats: *const Repeat,
        rank: usize,
        kind: u32,
        stream: Raw,
        waits: i32,
    ) {
        let stream = Stream::for_work(stream)?;
        let Some(&[to_device, from_device]) = DIRECTIONS.get(kind as usize) else {
            return Code::InvalidMemcpyDirection
                .because(format!("there is no kind of copy {kind}"));
        };
        // SAFETY: the program passes `rank` repeats.
        let Some(shape) = unsafe { Shape::new(width, repeats, rank) }? else { return Ok(()) };
        let target = shape.end((to, |axis| axis.to_stride), to_device, &stream)?;
        let source = shape.end((from, |axis| axis.from_stride), from_device, &stream)?;
        let has_streams = stream.primary.device.properties().has_streams;
        let is_streamed = has_streams && stream.queue().is_own_copy(target.place, source.place);
        // On a GPU, a library's next call would overtake a copy that a worker makes.
        let waits = waits != 0 || has_streams && !is_streamed;
        let is_small = width <= STAGED && shape.axes.is_empty();
        // SAFETY: what a device knows has been checked, and stays until its queues are done with
        // it. The rest is the program's to name, and is not used after this call.
        unsafe {
            match (waits, target.kind, source.kind) {
                (false, Some(_), Some(_)) => {
                    stream.submit(|queue| {
                        queue.copy(target.place, source.place, width, &shape.axes)
                    })?;
                }
                (false, Some(_), None) if is_small && !stream.is_clear() => {
                    let bytes = array(HostAddr(from).as_ptr::<u8>(), width, "src")?.to_vec();
                    stream.submit(|queue| {
                        queue.copy(
                            target.place,
                            Place::Host(HostAddr::of(bytes.as_ptr())),
                            width,
                            &[],
                        )?;
                        queue.keep(bytes);
                        Ok::<_, davit_engine::Error>(())
                    })?;
                }
                (_, None, Some(MemoryKind::Device)) if is_small && is_streamed && !stream.primary.device.has_tools() => {
                    fetch(&stream, HostAddr(to), source.place, width)?;
                }
                _ => {
                    stream.clear()?;
                    target.place.copy_from(source.place, width, &shape.axes)?;
                }
            }
        }
        Ok(())
    }

    /// Even if the call `waits`, it does so only for memory that the host can see.
    fn __davit_fill(
        to: usize,
        byte: i32,
        width: usize,
        repeats: *const Repeat,
        rank: usize,
        stream: Raw,
        waits: i32,
    ) {
        let stream = Stream::for_work(stream)?;
        // SAFETY: the program passes `rank` repeats.
        let Some(shape) = unsafe { Shape::new(width, repeats, rank) }? else { return Ok(()) };
        let End { place, kind } = shape.end((to, |axis| axis.to_stride), true, &stream)?;
        // SAFETY: the rows have been checked, and stay until the queues are done with them.
        unsafe {
            if waits != 0 && (kind != Some(MemoryKind::Device) || stream.is_clear())
                || stream.primary.device.properties().has_streams && !place.is_on(stream.primary.device)
            {
                stream.clear()?;
                return Ok(for_each_row(place, &shape.axes, &mut |row| {
                    row.fill(byte as u8, width)
                })?);
            }
            let (&rows, planes) = shape.axes.split_last().unwrap_or((&Axis::UNIT, &[]));
            Ok(stream.submit(|queue| {
                for_each_row(place, planes, &mut |plane| queue.fill_rows(plane, byte as u8, width, rows))
            })?)
        }
    }
}
