//! Davit's devices, and the [`Settings`] that choose among them.
//!
//! ```
//! let runtime = davit_backends::Settings::default().runtime()?;
//! assert_eq!(runtime.devices()[0].properties().kind, "cpu");
//! # Ok::<(), davit_backends::SettingError>(())
//! ```

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("Davit runs on x86-64 Linux");

pub mod cpu;
mod settings;

pub use settings::{DeviceList, SettingError, Settings};
