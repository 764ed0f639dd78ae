//! The work that the engine hands to a back end. It is plain data, with no pointer into the
//! engine, so that a batch can cross a process boundary.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::base::DeviceAddr;

/// Which side each end of a copy is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From host memory to the device.
    ToDevice,
    /// From the device to host memory.
    ToHost,
    /// From one place on the device to another, or between it and a device that it reaches.
    OnDevice,
}

/// One axis of a strided copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of steps.
    pub count: usize,
    /// The bytes in one step at the destination.
    pub to_stride: usize,
    /// The bytes in one step at the source.
    pub from_stride: usize,
}

impl Axis {
    /// An axis that adds nothing.
    pub const UNIT: Self = Self { count: 1, to_stride: 0, from_stride: 0 };
}

/// A contiguous copy. The route says which of the addresses are the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Which side each end is on.
    pub route: Route,
    /// The destination.
    pub to: usize,
    /// The source.
    pub from: usize,
    /// The number of bytes.
    pub len: usize,
}

impl Transfer {
    /// The same copy, without its first `bytes`.
    #[inline]
    pub(crate) fn skip(self, bytes: usize) -> Self {
        Self { to: self.to + bytes, from: self.from + bytes, len: self.len - bytes, ..self }
    }
}

/// A kernel of a loaded image, as its back end identifies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelId(pub usize);

/// A kernel argument. Floating-point values are told apart because calling conventions do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// An integer or an address.
    Word(u64),
    /// A `float`.
    F32(f32),
    /// A `double`.
    F64(f64),
    /// The hidden first argument of an OpenMP kernel, which is the device's to supply.
    Environment,
    /// The same as a last argument, from LLVM 23 on. A CPU's kernel then takes only an array of the
    /// addresses of its arguments.
    EnvironmentLast,
    /// The address of a [`TeamInfo`], as a first argument. A device that runs plain functions then
    /// calls the kernel once for each team of its [`Geometry`]; any other refuses it.
    Team,
    /// Eight more bytes of arguments that are laid out already, as the members of a C struct.
    /// Either all of a launch's values are of this kind, or none.
    Packed(u64),
}

impl Value {
    /// Its bytes, in the low end of a word.
    #[inline]
    pub fn bits(self) -> u64 {
        match self {
            Self::Word(bits) | Self::Packed(bits) => bits,
            Self::F32(value) => value.to_bits().into(),
            Self::F64(value) => value.to_bits(),
            Self::Environment | Self::EnvironmentLast | Self::Team => 0,
        }
    }

    /// The words of [`Self::Packed`] values for `parameters`, which are in order. `argument` is
    /// given each one's number and size, and returns its bytes.
    #[inline]
    pub fn pack<'a>(
        parameters: &[Range<usize>],
        argument: impl Fn(usize, usize) -> &'a [u8],
    ) -> SmallVec<[u64; 32]> {
        let len = parameters.last().map_or(0, |last| last.end.div_ceil(8));
        let mut words: SmallVec<[u64; 32]> = smallvec![0; len];
        // SAFETY: any bytes make a word, and these are the words' own.
        let bytes = unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), 8 * len) };
        for (index, place) in parameters.iter().enumerate() {
            bytes[place.clone()].copy_from_slice(argument(index, place.len()));
        }
        words
    }
}

/// The launch shape that the program asked for. Zero leaves a choice to the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    /// Teams, or blocks, along each axis.
    pub teams: [u32; 3],
    /// Threads in a team along each axis.
    pub threads: [u32; 3],
    /// Bytes of memory that each team shares.
    pub shared_bytes: u32,
    /// Iterations of the kernel's outer loop.
    pub trip_count: u64,
}

/// What tells a call of a kernel with a [`Value::Team`] which team it is.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TeamInfo {
    /// The size of this struct.
    pub struct_size: usize,
    /// The team's place along each axis.
    pub index: [u32; 3],
    /// The teams along each axis.
    pub count: [u32; 3],
    /// The launch's [`Geometry::threads`], which the function is left to loop over.
    pub threads: [u32; 3],
    /// The team's [`Geometry::shared_bytes`] of memory, aligned to 64 bytes and not initialised.
    pub shared: *mut std::ffi::c_void,
}

/// One step of a [`Batch`].
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Copies bytes.
    Copy(Transfer),
    /// Repeats a copy along two axes, the outer one first.
    CopyStrided(Transfer, [Axis; 2]),
    /// Sets `len` bytes at `to`.
    Fill {
        /// The first byte.
        to: DeviceAddr,
        /// The number of bytes.
        len: usize,
        /// Their value.
        byte: u8,
    },
    /// Sets `len` bytes in each of several rows. Only a device with streams is given it.
    FillRows {
        /// The first byte of the first row.
        to: DeviceAddr,
        /// The number of bytes in a row.
        len: usize,
        /// Their value.
        byte: u8,
        /// The number of rows, and the bytes from one to the next at the destination.
        rows: Axis,
    },
    /// Stores a pointer, which need not be aligned. A kernel may be reading it.
    Attach {
        /// Where the pointer is.
        to: DeviceAddr,
        /// Its value.
        value: DeviceAddr,
    },
    /// Runs a kernel.
    Launch {
        /// Which one.
        kernel: KernelId,
        /// In what shape.
        geometry: Geometry,
        /// Its arguments' place in [`Batch::values`].
        args: Range<usize>,
    },
}

impl Command {
    /// A launch's arguments, among the `values` of its batch.
    pub fn args<'a>(&self, values: &'a [Value]) -> &'a [Value] {
        if let Self::Launch { args, .. } = self { &values[args.clone()] } else { &[] }
    }

    /// A copy's first run, and the axes along which that repeats.
    pub fn runs(&self) -> Option<(Transfer, &[Axis])> {
        match self {
            Self::Copy(whole) => Some((*whole, &[])),
            Self::CopyStrided(first, axes) => Some((*first, axes)),
            _ => None,
        }
    }

    /// The bytes that it writes, if it is not a launch.
    #[inline]
    pub fn bytes(&self) -> usize {
        match *self {
            Self::Copy(Transfer { len, .. }) | Self::Fill { len, .. } => len,
            Self::CopyStrided(run, [outer, inner]) => {
                run.len.wrapping_mul(outer.count).wrapping_mul(inner.count)
            }
            Self::FillRows { len, rows, .. } => len.wrapping_mul(rows.count),
            Self::Attach { .. } => size_of::<usize>(),
            Self::Launch { .. } => 0,
        }
    }
}

/// Commands that a back end runs in order.
#[derive(Debug, Default)]
pub struct Batch {
    /// The commands.
    pub commands: Vec<Command>,
    /// The arguments of their launches.
    pub values: Vec<Value>,
}

impl Batch {
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.commands.clear();
        self.values.clear();
    }
}
