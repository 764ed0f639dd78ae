//! Launches, and the configurations that `<<<>>>` leaves for them.

use std::cell::Cell;
use std::ffi::c_void;

use davit_engine::backend::Signature;
use davit_engine::interface::Context;
use davit_engine::{Cause, Geometry, HostAddr, KernelId, Value};

use super::attributes::{MAX_BLOCK, MAX_GRID, USUAL_SHARED_BYTES};
use super::error::{Code, Outcome};
use super::state::Primary;
use super::streams::{Raw, Stream};
use super::{managed, registration};
use crate::convert::{array, out};
use crate::process::lock;

/// How deeply launches can nest in each other's arguments.
const NESTING: usize = 32;

/// A `dim3`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Size(pub [u32; 3]);

/// What stands between `<<<` and `>>>`.
#[derive(Clone, Copy)]
pub struct Configuration {
    pub grid: Size,
    pub block: Size,
    pub shared_bytes: usize,
    pub stream: Raw,
}

/// A stack that forgets its oldest, since an exception can leave one that is never popped.
struct Pushed {
    depth: Cell<usize>,
    ring: [Cell<(usize, Configuration)>; NESTING],
}

thread_local! {
    static PUSHED: Pushed = const {
        let ring = [const { Cell::new((0, Configuration::NONE)) }; NESTING];
        Pushed { depth: Cell::new(0), ring }
    };
}

impl Configuration {
    /// One that cannot be launched.
    const NONE: Self = Self {
        grid: Size([0; 3]),
        block: Size([0; 3]),
        shared_bytes: 0,
        stream: std::ptr::null_mut(),
    };

    #[inline]
    pub fn push(self) {
        PUSHED.with(|Pushed { depth, ring }| {
            depth.set(depth.get() + 1);
            ring[depth.get() % NESTING].set((depth.get(), self));
        });
    }

    /// # Safety
    /// The pointers are writable.
    #[inline]
    pub unsafe fn pop(grid: *mut Size, block: *mut Size, shared: *mut usize, stream: *mut Raw) {
        let top = PUSHED.with(|Pushed { depth, ring }| {
            let wanted = depth.replace(depth.get().saturating_sub(1));
            let (found, top) = ring[wanted % NESTING].get();
            if found == wanted { top } else { Self::NONE }
        });
        // SAFETY: the compiler passes four writable places.
        unsafe {
            (*grid, *block, *shared, *stream) = (top.grid, top.block, top.shared_bytes, top.stream)
        };
    }

    #[inline]
    fn geometry(&self, key: HostAddr, signature: &Signature, on: &Primary) -> Outcome<Geometry> {
        let Self { grid: Size(teams), block: Size(threads), shared_bytes, .. } = *self;
        let within =
            |size: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&size[i]));
        if !within(teams, MAX_GRID)
            || !within(threads, MAX_BLOCK)
            || threads.iter().product::<u32>() > MAX_BLOCK[0]
        {
            return Code::InvalidConfiguration.because(format!(
                "there can be no grid of {teams:?} blocks of {threads:?} threads"
            ));
        }
        if threads.iter().product::<u32>() > signature.max_threads {
            return Code::LaunchOutOfResources.because(format!(
                "the kernel takes {} threads in a block, not {threads:?}",
                signature.max_threads
            ));
        }
        if shared_bytes > USUAL_SHARED_BYTES.min(signature.max_shared_bytes) as usize
            && shared_bytes > granted(key, signature, on) as usize
        {
            return Code::InvalidValue.because(format!(
                "the kernel has not been granted {shared_bytes} bytes of dynamic shared memory"
            ));
        }
        Ok(Geometry { teams, threads, shared_bytes: shared_bytes as u32, trip_count: 0 })
    }

    /// Submits the kernel that `key` stands for. `pack` lays its arguments out.
    ///
    /// # Safety
    /// The kernel is sound to run with those.
    #[inline]
    pub unsafe fn launch<Words: IntoIterator<Item = u64>>(
        &self,
        key: HostAddr,
        pack: impl FnOnce(&Signature) -> Outcome<Words>,
    ) -> Outcome<Stream> {
        let stream = Stream::for_work(self.stream)?;
        if !std::ptr::eq(stream.primary, Primary::chosen()?) {
            return Code::InvalidResourceHandle.because("the stream is not the current device's");
        }
        let (kernel, signature) = find(key, stream.primary)?;
        managed::prepare(stream.primary)?;
        let (geometry, words) = (self.geometry(key, signature, stream.primary)?, pack(signature)?);
        // SAFETY: the program vouches for its kernel and arguments. Unloading the kernel waits for
        // the device.
        stream.submit(|queue| unsafe {
            queue.launch(kernel, geometry, words.into_iter().map(Value::Packed))
        });
        Ok(stream)
    }
}

fn granted(key: HostAddr, signature: &Signature, on: &Primary) -> u32 {
    let usual = USUAL_SHARED_BYTES.min(signature.max_shared_bytes);
    lock(&on.resources).grants.get(&key).map_or(usual, |&bytes| bytes)
}

/// The signature is good for the call that asks for it.
#[inline]
fn find(key: HostAddr, on: &Primary) -> Outcome<(KernelId, &Signature)> {
    let look = || Context::with(|context| on.device.kernel(key, context));
    let kernel = look().or_else(|error| match error.cause() {
        Cause::UnknownKernel(_) if registration::finish_file_of(key) => look(),
        _ => Err(error),
    })?;
    // SAFETY: a program does not unload the code that it is launching.
    match unsafe { on.device.backend().signature(kernel) } {
        Some(signature) => Ok((kernel, signature)),
        None => Code::InvalidDeviceFunction.because("`davit cc` did not build it as a CUDA kernel"),
    }
}

calls! {
    fn __davit_push_configuration(grid: Size, block: Size, shared_bytes: usize, stream: Raw) {
        Configuration { grid, block, shared_bytes, stream }.push();
        Ok(())
    }

    fn __davit_pop_configuration(
        grid: *mut Size,
        block: *mut Size,
        shared_bytes: *mut usize,
        stream: *mut Raw,
    ) {
        // SAFETY: the compiler emits this call.
        unsafe { Configuration::pop(grid, block, shared_bytes, stream) };
        Ok(())
    }

    fn __davit_launch(
        key: *const c_void,
        grid: Size,
        block: Size,
        args: *const *const u8,
        shared_bytes: usize,
        stream: Raw,
    ) {
        let pack = |signature: &Signature| {
            let Some(parameters) = &signature.parameters else {
                return Code::InsufficientDriver
                    .because("a launch needs NVIDIA's driver for CUDA 12.4 or later");
            };
            // SAFETY: there is a pointer for each parameter.
            let args = unsafe { array(args, parameters.len(), "args")? };
            if args.iter().any(|arg| arg.is_null()) {
                return Code::InvalidValue.because("the address of an argument is null");
            }
            // SAFETY: each points to a value of its parameter's type.
            Ok(Value::pack(parameters, |index, len| unsafe {
                std::slice::from_raw_parts(args[index], len)
            }))
        };
        // SAFETY: the kernel and its arguments are the program's own.
        unsafe {
            Configuration { grid, block, shared_bytes, stream }.launch(HostAddr::of(key), pack)
        }
        .map(drop)
    }

    fn __davit_kernel_limits(threads: *mut u32, shared_bytes: *mut u32, key: *const c_void) {
        let (key, primary) = (HostAddr::of(key), Primary::current()?);
        let (_, signature) = find(key, primary)?;
        // SAFETY: the pointers are null or writable.
        unsafe {
            out(threads, "threads")?.set(signature.max_threads)?;
            Ok(out(shared_bytes, "shared")?.set(granted(key, signature, primary))?)
        }
    }

    fn __davit_kernel_grant(key: *const c_void, shared_bytes: u32) {
        let (key, primary) = (HostAddr::of(key), Primary::current()?);
        let most = find(key, primary)?.1.max_shared_bytes;
        if shared_bytes > most {
            return Code::InvalidValue
                .because(format!("the kernel can have {most} bytes of dynamic shared memory"));
        }
        lock(&primary.resources).grants.insert(key, shared_bytes);
        Ok(())
    }
}
