//! What can go wrong, with the facts that a message needs.

use std::fmt;

use crate::base::{DeviceAddr, HostAddr, HostRange, MemoryKind};

/// The result of an engine call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A range that an error is about, and its name if the program gave one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// The host bytes.
    pub range: HostRange,
    /// Such as `'a[0:n]' (declared at main.c:12)`.
    pub name: Option<String>,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} [{}]", self.range),
            None => write!(f, "the range [{}]", self.range),
        }
    }
}

fn for_subject(subject: &Option<Subject>) -> String {
    subject.as_ref().map(|subject| format!(" for {subject}")).unwrap_or_default()
}

/// How a kernel went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It used an address that is not the device's.
    Address,
    /// One of its assertions failed.
    Assertion,
    /// In some other way.
    Other,
}

/// Why a call failed. Each message ends with what to try, where there is something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum Cause {
    #[error(
        "cannot map {item}: it overlaps the mapping of {existing} without lying inside it. \
         Map the whole range first, or unmap the other before this"
    )]
    Overlap { item: Subject, existing: Subject },
    #[error("{item} must be present on the device but is not. Map all of it first")]
    NotPresent { item: Subject },
    #[error("{item} has too many references. Look for a map that is never released")]
    TooManyReferences { item: Subject },
    #[error(
        "out of {kind} memory: cannot allocate {bytes} bytes{}. Check the size, or free or \
         unmap something first",
        for_subject(.item)
    )]
    OutOfMemory { kind: MemoryKind, bytes: usize, item: Option<Subject> },
    #[error("the host's heap is exhausted. Free some memory, or raise the limit on it (ulimit -v)")]
    HostHeapExhausted,
    #[error("cannot use the GPU: {reason}")]
    Driver { code: u32, reason: String },
    #[error("double free of {0}: it is already free, or its memory now belongs to a mapping")]
    DoubleFree(DeviceAddr),
    #[error(
        "cannot free {0}: it is not an allocation of this device. Check the pointer and the \
         device number, and that it was not freed before"
    )]
    ForeignFree(DeviceAddr),
    #[error("cannot free {addr} as {given} memory: it was allocated as {actual} memory")]
    WrongKind { addr: DeviceAddr, given: MemoryKind, actual: MemoryKind },
    #[error("{0} is not the start of a range that the program associated with device memory")]
    NotAssociated(HostAddr),
    #[error("there is no device {number}: the device count is {count}. See `davit devices`")]
    NoSuchDevice { number: i64, count: usize },
    #[error("no image of {program} runs on this device: {reason}")]
    NoImage { program: String, reason: String },
    #[error("cannot load the image: {0}")]
    BadImage(String),
    #[error("the image has no {kind} named '{}'", .name.escape_debug())]
    NoSymbol { kind: &'static str, name: String },
    #[error("no registered image has a kernel for {0:#x}. Was its library unloaded?")]
    UnknownKernel(usize),
    #[error("{handle:#x} is not a valid {kind}: {problem}")]
    BadHandle { kind: &'static str, handle: u64, problem: &'static str },
    #[error("the event has not been reached yet. Synchronize it first")]
    NotReady,
    #[error("{0}")]
    Aborted(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("cannot {action}: {reason}")]
    System { action: &'static str, reason: String },
    #[error("the device is lost: {0}")]
    DeviceLost(String),
    #[error("{1}")]
    Fault(Fault, String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Facts {
    cause: Cause,
    device: Option<usize>,
}

/// A [`Cause`] and the device that it happened on. One word, so that results stay small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Facts>);

impl Error {
    /// An error for an argument that makes no sense.
    #[cold]
    pub fn invalid(message: impl Into<String>) -> Self {
        Cause::Invalid(message.into()).into()
    }

    /// An error for something that the operating system refused.
    #[cold]
    pub fn system(action: &'static str, reason: impl fmt::Display) -> Self {
        Cause::System { action, reason: reason.to_string() }.into()
    }

    /// Why the call failed.
    pub fn cause(&self) -> &Cause {
        &self.0.cause
    }

    /// The number of the device concerned, if there is one.
    pub fn device(&self) -> Option<usize> {
        self.0.device
    }

    #[cold]
    pub(crate) fn on(mut self, device: usize) -> Self {
        self.0.device.get_or_insert(device);
        self
    }

    /// Names the item that memory was wanted for.
    #[cold]
    pub(crate) fn wanted_for(mut self, subject: Subject) -> Self {
        if let Cause::OutOfMemory { item, .. } = &mut self.0.cause {
            *item = Some(subject);
        }
        self
    }
}

impl From<Cause> for Error {
    #[cold]
    fn from(cause: Cause) -> Self {
        Self(Box::new(Facts { cause, device: None }))
    }
}

impl From<std::collections::TryReserveError> for Error {
    fn from(_: std::collections::TryReserveError) -> Self {
        Cause::HostHeapExhausted.into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(device) = self.0.device {
            write!(f, "device {device}: ")?;
        }
        self.0.cause.fmt(f)
    }
}

impl std::error::Error for Error {}
