//! Davit's devices, and the [`Settings`] that choose among them.
//!
//! ```
//! use davit_engine::{Buffer, MapFlags, MemoryKind, Queue};
//!
//! let runtime = davit_backends::Settings::default().runtime()?;
//! let (first, second) = (&runtime.devices()[0], &runtime.devices()[1]);
//! let mut buffer = Buffer::<u32>::new(second, MemoryKind::Device, 4)?;
//! let mut values = [1u32, 2, 3, 4];
//!
//! // The scope borrows the memory until its queue has finished with it.
//! Queue::new(first).scope(|scope| {
//!     let (host, remote) = (scope.host(&mut values), scope.buffer(&mut buffer));
//!     scope.copy(remote, host)?;
//!     scope.map(&[(host, MapFlags::TO)])?;
//!     scope.fill(host, 0)?;
//!     scope.unmap(&[(host, MapFlags::FROM)])
//! })?;
//!
//! let mut tail = [0; 2];
//! buffer.read(2, &mut tail)?;
//! assert_eq!((values, tail), ([1, 2, 3, 4], [3, 4]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("Davit runs on x86-64 Linux");

mod affinity;
pub mod container;
pub mod cpu;
pub mod cuda;
mod devices;
mod host;
pub mod isolated;
#[doc(hidden)]
pub mod libomp;
mod offload_devices;
mod settings;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use davit_common::setting::SettingError;
pub use devices::DeviceList;
pub use host::{flush_without_locks, owner_of_copy};
pub use offload_devices::OffloadDevices;
pub use settings::Settings;

/// The most devices that a process can have.
pub const MAX_DEVICES: usize = 64;

/// Locks `mutex`. No critical section here can panic halfway through a change.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let guard = mutex.lock().unwrap_or_else(PoisonError::into_inner);
    davit_engine::backend::race_detector::synchronize_on(mutex);
    guard
}
