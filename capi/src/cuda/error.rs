//! CUDA's error numbers, and each thread's last.

use std::sync::Mutex;

use davit_common::say;
use davit_engine::{Cause, Error, Fault};

use super::thread::THREAD;
use crate::boundary::boundary;
use crate::last_error;
use crate::process::lock;

/// The values of `cudaError_t` that Davit returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidValue = 1,
    MemoryAllocation = 2,
    InitializationError = 3,
    CudartUnloading = 4,
    InvalidConfiguration = 9,
    InvalidPitchValue = 12,
    InvalidSymbol = 13,
    InvalidMemcpyDirection = 21,
    InsufficientDriver = 35,
    DevicesUnavailable = 46,
    InvalidDeviceFunction = 98,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidKernelImage = 200,
    NoKernelImageForDevice = 209,
    UnsupportedLimit = 215,
    PeerAccessUnsupported = 217,
    OperatingSystem = 304,
    InvalidResourceHandle = 400,
    NotReady = 600,
    IllegalAddress = 700,
    LaunchOutOfResources = 701,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    Assert = 710,
    HostMemoryAlreadyRegistered = 712,
    HostMemoryNotRegistered = 713,
    LaunchFailure = 719,
    NotPermitted = 800,
    NotSupported = 801,
    Unknown = 999,
}

/// A number for the program, and the reason for `davit_last_error`.
pub struct Failure(pub Code, pub Error);

pub type Outcome<T = ()> = Result<T, Failure>;

impl Code {
    /// Where the driver and the runtime have the same error, they give it the same number.
    fn of_driver(code: u32) -> Self {
        let shared = [
            Self::InvalidValue,
            Self::MemoryAllocation,
            Self::InitializationError,
            Self::CudartUnloading,
            Self::DevicesUnavailable,
            Self::NoDevice,
            Self::InvalidDevice,
            Self::InvalidKernelImage,
            Self::NoKernelImageForDevice,
            Self::UnsupportedLimit,
            Self::PeerAccessUnsupported,
            Self::OperatingSystem,
            Self::InvalidResourceHandle,
            Self::NotReady,
            Self::LaunchOutOfResources,
            Self::HostMemoryAlreadyRegistered,
            Self::HostMemoryNotRegistered,
            Self::NotPermitted,
            Self::NotSupported,
        ];
        shared.into_iter().find(|&it| it as u32 == code).unwrap_or(Self::Unknown)
    }

    #[cold]
    pub fn because<T>(self, reason: impl Into<String>) -> Outcome<T> {
        Err(Failure(self, Error::invalid(reason)))
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let code = match error.cause() {
            Cause::NoSuchDevice { count: 0, .. } => Code::NoDevice,
            Cause::NoSuchDevice { .. } => Code::InvalidDevice,
            Cause::OutOfMemory { .. } | Cause::HostHeapExhausted => Code::MemoryAllocation,
            Cause::BadHandle { .. } => Code::InvalidResourceHandle,
            Cause::NoImage { .. } => Code::NoKernelImageForDevice,
            Cause::BadImage(_) => Code::InvalidKernelImage,
            Cause::NoSymbol { .. } | Cause::UnknownKernel(_) => Code::InvalidDeviceFunction,
            Cause::NotReady => Code::NotReady,
            Cause::Unsupported(_) => Code::NotSupported,
            Cause::Driver { code, .. } => Code::of_driver(*code),
            Cause::System { .. } => Code::OperatingSystem,
            Cause::Fault(Fault::Address, _) => Code::IllegalAddress,
            Cause::Fault(Fault::Assertion, _) => Code::Assert,
            Cause::Fault(..) => Code::LaunchFailure,
            Cause::DeviceLost(_) | Cause::Aborted(_) => Code::Unknown,
            _ => Code::InvalidValue,
        };
        Self(code, error)
    }
}

impl Failure {
    /// Makes it the thread's last error, and returns its number.
    #[cold]
    pub fn report(self) -> i32 {
        let Self(code, error) = self;
        if code == Code::NotReady {
            return code as i32;
        }
        // A number cannot say which kernel, or which setting.
        if matches!(error.cause(), Cause::Fault(..) | Cause::NoImage { .. } | Cause::BadImage(_))
            || matches!(code, Code::InitializationError | Code::InsufficientDriver)
        {
            static LAST_SAID: Mutex<Option<Error>> = Mutex::new(None);
            if lock(&LAST_SAID).replace(error.clone()).as_ref() != Some(&error) {
                say(format_args!("error: {error}"));
            }
        }
        last_error::set(&error);
        __davit_fail(code as i32)
    }
}

/// The boundary of every call, with the policy of returning CUDA's number for an error.
#[inline]
pub fn status(body: impl FnOnce() -> Outcome) -> i32 {
    boundary(
        |bug| Failure(Code::Unknown, bug).report(),
        || Ok(body().map_or_else(Failure::report, |()| 0)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn __davit_fail(code: i32) -> i32 {
    THREAD.with(|thread| thread.last_error.set(code));
    code
}

#[unsafe(no_mangle)]
extern "C" fn __davit_last_error(clears: i32) -> i32 {
    THREAD.with(|thread| match clears {
        0 => thread.last_error.get(),
        _ => thread.last_error.take(),
    })
}
