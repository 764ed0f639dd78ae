//! Device attributes, by the numbers that CUDA's runtime and driver share.

use std::any::Any;

use davit_backends::cuda::Cuda;
use davit_common::grid::{DYNAMIC_SHARED_BYTES, MAX_THREADS};
use davit_engine::Device;

use super::error::{Code, Outcome};

/// These are the same on every GPU.
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// The shared memory that a kernel can have without asking.
pub const USUAL_SHARED_BYTES: u32 = 48 << 10;
/// The last that CUDA 13 defines.
const LAST: u32 = 147;

pub fn gpu(device: &Device) -> Option<&Cuda> {
    (device.backend() as &dyn Any).downcast_ref()
}

/// A device that is no GPU passes for one of compute capability 7.0, with a core for each
/// multiprocessor. What it lacks, and what is not known, is zero.
pub fn attribute(device: &Device, which: u32) -> Outcome<i32> {
    if let Some(gpu) = gpu(device) {
        return Ok(gpu.attribute(which)?);
    }
    let value = match which {
        // Threads in a block, and on a multiprocessor.
        1 | 39 => MAX_THREADS,
        2..=4 => MAX_BLOCK[which as usize - 2],
        5..=7 => MAX_GRID[which as usize - 5],
        8 => USUAL_SHARED_BYTES,
        // Constant memory; registers in a block, and on a multiprocessor.
        9 | 12 | 82 => 64 << 10,
        // Lanes in a warp.
        10 => 32,
        // The largest pitch.
        11 => i32::MAX as u32,
        // The kilohertz of `clock`, which counts nanoseconds.
        13 => 1_000_000,
        // The alignment of an allocation, and of a pitch.
        14 | 51 => 256,
        16 => device.properties().compute_units as u32,
        // Copies that can run beside a kernel.
        40 => 2,
        // The major revision.
        75 => 7,
        // Shared memory on a multiprocessor, and for a kernel that asks.
        81 | 97 => DYNAMIC_SHARED_BYTES,
        // Blocks on a multiprocessor. A core starts another whenever all that it holds are waiting.
        106 => 32,
        // Overlap, concurrent kernels, unified addresses, and cooperative launches.
        15 | 31 | 41 | 95 => 1,
        // Mapped, managed, registered and pooled memory.
        19 | 83 | 89 | 99 | 115 => 1,
        // Pageable memory, and the host's own address for registered memory.
        88 | 91 => device.properties().reaches_host_memory.into(),
        _ if (1..=LAST).contains(&which) => 0,
        _ => return Code::InvalidValue.because(format!("there is no device attribute {which}")),
    };
    Ok(value as i32)
}
