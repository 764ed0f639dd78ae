//! Copy commands as driver calls.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUmemorytype, CUresult};
use davit_engine::backend::{Command, Route, Transfer};
use davit_engine::{Axis, HostAddr, Result};

use super::driver::Handle;
use super::gpu::Current;

/// The widest row that the driver takes.
const MAX_PITCH: usize = i32::MAX as usize;

/// How many bytes of host memory, from the first that a copy touches, are alike; how many it spans;
/// and whether the first is pinned. A copy that has no host end counts as pinned.
fn host_end(first: Transfer, axes: &[Axis]) -> (usize, usize, bool) {
    let (addr, stride): (_, fn(&Axis) -> usize) = match first.route {
        Route::ToDevice => (first.from, |axis| axis.from_stride),
        Route::ToHost => (first.to, |axis| axis.to_stride),
        Route::OnDevice => return (first.len, first.len, true),
    };
    let extent = first.len + axes.iter().map(|axis| (axis.count - 1) * stride(axis)).sum::<usize>();
    let (alike, is_pinned) = super::pinned::first_piece(addr, extent);
    (alike, extent, is_pinned)
}

/// Whether a command touches host memory that is not pinned, for which the driver may block.
pub(super) fn is_pageable(command: &Command) -> bool {
    let (alike, extent, is_pinned) = match command {
        Command::Copy(copy) => host_end(*copy, &[]),
        Command::CopyStrided(first, axes) => host_end(*first, axes),
        _ => return false,
    };
    alike < extent || !is_pinned
}

/// Takes the first `len` bytes off a copy.
fn split_off(rest: &mut Transfer, len: usize) -> Transfer {
    let piece = Transfer { len, ..*rest };
    (rest.to, rest.from, rest.len) = (rest.to + len, rest.from + len, rest.len - len);
    piece
}

/// Cuts a copy where pinned memory begins or ends, and says which pieces are pinned.
pub(super) fn pieces(mut rest: Transfer) -> impl Iterator<Item = (Transfer, bool)> {
    std::iter::from_fn(move || {
        let (len, _, is_pinned) = (rest.len > 0).then(|| host_end(rest, &[]))?;
        Some((split_off(&mut rest, len), is_pinned))
    })
}

/// The driver refuses a copy that runs from one of its allocations into the next, as two that the
/// engine has joined may. That is then cut where the first ends.
///
/// # Safety
/// It is one of [`pieces`], and both ends are valid until the stream has done it.
pub(super) unsafe fn flat(driver: &Current<'_>, mut rest: Transfer, stream: Handle) -> Result<()> {
    // SAFETY: the bytes are among the caller's. Addresses are unified, so a peer's needs no context.
    let start = |Transfer { route, to, from, len }| unsafe {
        match route {
            Route::ToDevice => driver.cuMemcpyHtoDAsync(to, from, len, stream),
            Route::ToHost => driver.cuMemcpyDtoHAsync(to, from, len, stream),
            Route::OnDevice => driver.cuMemcpyAsync(to, from, len, stream),
        }
    };
    loop {
        let reply = start(rest);
        let room = || [rest.to, rest.from].into_iter().filter_map(|it| driver.room_at(it)).min();
        let room = reply.is(CUresult::CUDA_ERROR_INVALID_VALUE).then(room).flatten();
        let Some(len) = room.filter(|room| (1..rest.len).contains(room)) else {
            return driver.gpu.check(reply);
        };
        driver.gpu.check(start(split_off(&mut rest, len)))?;
    }
}

fn steps(first: Transfer, axis: Axis) -> impl Iterator<Item = Transfer> {
    (0..axis.count).map(move |step| Transfer {
        to: first.to + step * axis.to_stride,
        from: first.from + step * axis.from_stride,
        ..first
    })
}

/// One call, if the driver can describe the copy: rows that do not overlap, in planes that are a
/// whole number of rows apart. Otherwise one for each plane, or each row.
///
/// # Safety
/// Both ends are valid until the stream has done it.
pub(super) unsafe fn strided(
    driver: &Current<'_>,
    first: Transfer,
    [planes, rows]: [Axis; 2],
    stream: Handle,
) -> Result<()> {
    let (alike, extent, _) = host_end(first, &[planes, rows]);
    let is_pitch = |stride| (first.len..=MAX_PITCH).contains(&stride);
    if alike < extent || !is_pitch(rows.to_stride) || !is_pitch(rows.from_stride) {
        let runs = steps(first, planes).flat_map(|plane| steps(plane, rows));
        // SAFETY: both ends of the copy are valid until the stream has done it.
        return runs
            .flat_map(pieces)
            .try_for_each(|(piece, _)| unsafe { flat(driver, piece, stream) });
    }
    let kind = |host_route| {
        if first.route == host_route {
            CUmemorytype::CU_MEMORYTYPE_HOST
        } else {
            CUmemorytype::CU_MEMORYTYPE_UNIFIED
        }
    };
    let (from_kind, to_kind) = (kind(Route::ToDevice), kind(Route::ToHost));
    let height = |plane: usize, row| {
        Some(plane / row).filter(|&height| plane.is_multiple_of(row) && height >= rows.count)
    };
    let heights =
        height(planes.from_stride, rows.from_stride).zip(height(planes.to_stride, rows.to_stride));
    if let Some((from_height, to_height)) = heights.filter(|_| planes.count > 1) {
        let copy = CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: from_kind,
            srcHost: HostAddr(first.from).as_ptr(),
            srcDevice: first.from as u64,
            srcArray: null_mut(),
            reserved0: null_mut(),
            srcPitch: rows.from_stride,
            srcHeight: from_height,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: to_kind,
            dstHost: HostAddr(first.to).as_ptr(),
            dstDevice: first.to as u64,
            dstArray: null_mut(),
            reserved1: null_mut(),
            dstPitch: rows.to_stride,
            dstHeight: to_height,
            WidthInBytes: first.len,
            Height: rows.count,
            Depth: planes.count,
        };
        // SAFETY: both ends of the copy are valid until the stream has done it.
        return driver.gpu.check(unsafe { driver.cuMemcpy3DAsync(&copy, stream) });
    }
    steps(first, planes).try_for_each(|plane| {
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: from_kind,
            srcHost: HostAddr(plane.from).as_ptr(),
            srcDevice: plane.from as u64,
            srcArray: null_mut(),
            srcPitch: rows.from_stride,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: to_kind,
            dstHost: HostAddr(plane.to).as_ptr(),
            dstDevice: plane.to as u64,
            dstArray: null_mut(),
            dstPitch: rows.to_stride,
            WidthInBytes: first.len,
            Height: rows.count,
        };
        // SAFETY: both ends of the copy are valid until the stream has done it.
        driver.gpu.check(unsafe { driver.cuMemcpy2DAsync(&copy, stream) })
    })
}
