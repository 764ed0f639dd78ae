//! What a host and its child say to each other. Both are of one build, so nothing here is a format
//! that has to last.

use std::borrow::Cow;

use borsh::{BorshDeserialize, BorshSerialize};
use davit_engine::{Cause, Error, Fault, Geometry, Value};

use super::space::Extent;
use crate::cpu::TeamSetting;

/// The child's argument, which a program of another release refuses.
pub const VERSION: &str = concat!("davit-", env!("CARGO_PKG_VERSION"));
/// The most bytes of a child's own memory that one request reads or writes.
pub const PIECE: usize = 1 << 20;

/// The first request. The reply has the ranges that the child had mapped before it could choose.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Setup {
    pub number: usize,
    pub offload_number: usize,
    pub stack: usize,
    pub polls: bool,
    pub cores: Vec<usize>,
    pub shared: [Extent; 2],
    pub private: Option<Extent>,
    /// The path of the library that stands in for libomptarget, as bytes.
    pub library: Vec<u8>,
}

/// Each is answered with a `Result<_, Failure>`.
#[derive(BorshSerialize, BorshDeserialize)]
pub enum Request<'a> {
    /// Gives a [`Loaded`].
    Load(Cow<'a, [u8]>),
    /// The same, for the child's own executable.
    Adopt(Cow<'a, [u8]>),
    /// Gives the fields of `TeamSettings`.
    Teams(Option<Setting>),
    Unload(u64),
    Launch {
        kernel: usize,
        shape: Shape,
        args: Vec<Argument>,
    },
    /// Gives the bytes.
    Read(Extent),
    Write(usize, Cow<'a, [u8]>),
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Loaded {
    pub module: u64,
    pub kernels: Vec<(String, Kernel)>,
    pub globals: Vec<(String, Extent)>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Kernel {
    pub id: usize,
    pub address: Option<usize>,
    pub signature: Option<Signature>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Setting {
    Threads(i32),
    Dynamic(bool),
    Nested(bool),
    Schedule(u32, i32),
}

/// Converts both ways between enums with the same variants.
macro_rules! mirror {
    ($one:ident, $other:ident: $($variant:ident($($field:ident),*))*) => {
        impl From<$one> for $other {
            fn from(it: $one) -> Self {
                match it { $($one::$variant($($field),*) => Self::$variant($($field),*),)* }
            }
        }

        impl From<$other> for $one {
            fn from(it: $other) -> Self {
                match it { $($other::$variant($($field),*) => Self::$variant($($field),*),)* }
            }
        }
    };
}
mirror!(Setting, TeamSetting: Threads(count) Dynamic(yes) Nested(yes) Schedule(kind, chunk));

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Signature {
    pub parameters: Vec<Extent>,
    pub max_threads: u32,
    pub max_shared_bytes: u32,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Shape([u32; 3], [u32; 3], u32, u64);

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Argument {
    Word(u64),
    F32(u32),
    F64(u64),
    Environment,
    EnvironmentLast,
    Team,
    Packed(u64),
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Failure {
    BadImage(String),
    Assertion(String),
    Fault(String),
    Other(String),
}

impl From<&Geometry> for Shape {
    fn from(it: &Geometry) -> Self {
        Self(it.teams, it.threads, it.shared_bytes, it.trip_count)
    }
}

impl From<Shape> for Geometry {
    fn from(Shape(teams, threads, shared_bytes, trip_count): Shape) -> Self {
        Self { teams, threads, shared_bytes, trip_count }
    }
}

impl From<&Value> for Argument {
    fn from(value: &Value) -> Self {
        match *value {
            Value::Word(bits) => Self::Word(bits),
            Value::F32(value) => Self::F32(value.to_bits()),
            Value::F64(value) => Self::F64(value.to_bits()),
            Value::Environment => Self::Environment,
            Value::EnvironmentLast => Self::EnvironmentLast,
            Value::Team => Self::Team,
            Value::Packed(bits) => Self::Packed(bits),
        }
    }
}

impl From<Argument> for Value {
    fn from(argument: Argument) -> Self {
        match argument {
            Argument::Word(bits) => Self::Word(bits),
            Argument::F32(bits) => Self::F32(f32::from_bits(bits)),
            Argument::F64(bits) => Self::F64(f64::from_bits(bits)),
            Argument::Environment => Self::Environment,
            Argument::EnvironmentLast => Self::EnvironmentLast,
            Argument::Team => Self::Team,
            Argument::Packed(bits) => Self::Packed(bits),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.cause().clone() {
            Cause::BadImage(text) => Self::BadImage(text),
            Cause::Fault(Fault::Assertion, text) => Self::Assertion(text),
            Cause::Fault(_, text) => Self::Fault(text),
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let plain = |text: String| text.replace(char::is_control, " ");
        Self::from(match failure {
            Failure::BadImage(text) => Cause::BadImage(plain(text)),
            Failure::Assertion(text) => Cause::Fault(Fault::Assertion, plain(text)),
            Failure::Fault(text) => Cause::Fault(Fault::Other, plain(text)),
            Failure::Other(text) => Cause::Invalid(plain(text)),
        })
    }
}
