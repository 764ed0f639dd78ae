//! Reading variable descriptors and images' headers. All that a program may have got wrong in them is
//! checked here, and all memory is read through [`Memory`], so that this can be fuzzed.

use davit_engine::{Cause, Error, Result};

pub const VAR_DESC: usize = 64;
/// The most variables in an offload, counting each element of an array of pointers.
pub const MOST_VARIABLES: usize = 1 << 20;
const MOST_DIMENSIONS: usize = 64;
/// No object is larger, and no sum of a few such overflows.
const LARGEST: i64 = 1 << 47;
const POINTER: usize = 8;

pub trait Memory {
    fn read<const N: usize>(&self, addr: usize) -> Result<[u8; N]>;

    fn word(&self, addr: usize) -> Result<usize> {
        self.read(addr).map(usize::from_ne_bytes)
    }

    /// The bytes of a string with its terminator, if they are no more than `most`.
    fn string_size(&self, addr: usize, most: usize) -> Result<usize> {
        for size in 1..=most {
            if self.read(addr.wrapping_add(size - 1))? == [0] {
                return Ok(size);
            }
        }
        Err(Error::invalid(format!("a name is longer than {most} bytes")))
    }
}

/// The bits of a descriptor's `flags`.
pub mod flag {
    pub const STATIC: u32 = 1;
    pub const STATIC_INTO: u32 = 1 << 1;
    pub const STACK: u32 = 1 << 3;
    pub const TARGETPTR: u32 = 1 << 4;
    pub const PREALLOCATED: u32 = 1 << 5;
    pub const IS_POINTER: u32 = 1 << 6;
    pub const DELETE: u32 = 1 << 12;
    pub const SCATTERED_STRUCT: u32 = 1 << 13;
    pub const PIN: u32 = 1 << 14;
    pub const DEVICE_POINTER: u32 = 1 << 15;
}

/// Bytes, from some base: `run` of them at `first`, and again along each axis.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub first: usize,
    run: usize,
    /// A count and a stride, the outermost first.
    axes: Vec<(usize, usize)>,
    pub bytes: usize,
    /// Just past the last.
    pub end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The variable's own bytes.
    Value,
    /// What the variable points to.
    Pointer,
    Function,
}

/// The source or the destination of a variable.
#[derive(Clone, Debug)]
pub struct Operand {
    pub kind: Kind,
    /// The host's variable, and the base of `shape`: that variable, or what it points to.
    pub variable: usize,
    pub base: usize,
    pub shape: Shape,
    /// How the device finds its own variable: it follows its descriptor's address this many times,
    /// and adds the offset.
    pub hops: u8,
    pub offset: usize,
}

#[derive(Clone, Debug)]
pub struct Variable {
    /// Which descriptor it is from.
    pub index: usize,
    pub sends: bool,
    pub receives: bool,
    pub allocates: bool,
    pub frees: bool,
    pub align: usize,
    pub flags: u32,
    /// Its place in the frame's buffer, if it has one.
    pub stack_offset: usize,
    /// The end that the host has, and the one that stands for the device's.
    pub host: Operand,
    pub device: Operand,
    /// Whether the second is the descriptor's `into`.
    pub device_is_into: bool,
    /// What to allocate, from the second's base.
    pub room: std::ops::Range<usize>,
}

fn invalid<T>(problem: impl Into<String>) -> Result<T> {
    Err(Error::invalid(problem))
}

fn size(value: Option<i64>, what: &str) -> Result<usize> {
    match value {
        Some(value @ 0..=LARGEST) => Ok(value as usize),
        _ => invalid(format!("its {what} is impossible")),
    }
}

impl Shape {
    pub fn plain(first: usize, bytes: usize) -> Self {
        Self { first, run: bytes, axes: Vec::new(), bytes, end: first + bytes }
    }

    /// The base of an array section, and its bytes.
    fn section(memory: &impl Memory, at: usize) -> Result<(usize, Self, usize)> {
        let rank = memory.word(at.wrapping_add(8))?;
        if !(1..=MOST_DIMENSIONS).contains(&rank) {
            return invalid(format!("its section's rank must be from 1 to {MOST_DIMENSIONS}"));
        }
        let (mut shape, mut element, mut reach) = (Self::default(), 0, 0);
        for dimension in (0..rank).rev() {
            let field = |n: usize| {
                memory.word(at.wrapping_add(16 + 40 * dimension + 8 * n)).map(|it| it as i64)
            };
            let (step, lindex, lower, upper, stride) =
                (field(0)?, field(1)?, field(2)?, field(3)?, field(4)?);
            if step <= 0 || stride <= 0 {
                return invalid("its section has a size or a stride that is not positive");
            }
            if dimension == rank - 1 {
                element = size(Some(step), "element size")?;
                (shape.run, shape.bytes, reach) = (element, element, element);
            }
            let times = |a: Option<i64>, b: i64| size(a.and_then(|a| a.checked_mul(b)), "section");
            let count =
                size(upper.checked_sub(lower).and_then(|it| it.checked_add(stride)), "section")?
                    as i64
                    / stride;
            let pitch = times(Some(step), stride)?;
            shape.first += times(lower.checked_sub(lindex), step)?;
            reach += times(Some((count - 1).max(0)), pitch as i64)?;
            shape.bytes = times(Some(count), shape.bytes as i64)?;
            match count {
                1 => {}
                _ if shape.axes.is_empty() && pitch == shape.run => shape.run = shape.bytes,
                _ => shape.axes.insert(0, (count as usize, pitch)),
            }
        }
        if shape.bytes > reach {
            return invalid("its section overlaps itself");
        }
        shape.end =
            size(Some((shape.first + if shape.bytes > 0 { reach } else { 0 }) as i64), "section")?;
        Ok((memory.word(at)?, shape, element))
    }

    /// The place of the byte with this number, and how many follow it in its run.
    pub fn locate(&self, byte: usize) -> (usize, usize) {
        let (mut number, within) = (byte / self.run, byte % self.run);
        let mut place = self.first + within;
        for &(count, pitch) in self.axes.iter().rev() {
            place += number % count * pitch;
            number /= count;
        }
        (place, self.run - within)
    }

    /// The pieces of a copy of `bytes` between this and `other`: a place in each, and a length.
    pub fn pieces<'a>(
        &'a self,
        other: &'a Self,
        bytes: usize,
    ) -> impl Iterator<Item = [usize; 3]> + 'a {
        let mut done = 0;
        std::iter::from_fn(move || {
            let ((here, left), (there, room)) =
                (done < bytes).then(|| (self.locate(done), other.locate(done)))?;
            let len = left.min(room).min(bytes - done);
            done += len;
            Some([here, there, len])
        })
    }
}

/// The fields of a descriptor.
#[derive(Clone, Copy)]
struct Descriptor {
    index: usize,
    types: u8,
    direction: u8,
    allocates: bool,
    frees: bool,
    align: usize,
    flags: u32,
    offset: i64,
    size: i64,
    count: i64,
    alloc: usize,
    into: usize,
    ptr: usize,
}

/// One of an array of pointers' modifiers: absent, the same for all, or an array.
struct Column(Option<Result<i64, (usize, Shape, usize)>>);

impl Column {
    fn get(&self, memory: &impl Memory, row: usize) -> Result<Option<i64>> {
        let Some(Err((base, shape, element))) = &self.0 else {
            return Ok(self.0.as_ref().and_then(|same| same.as_ref().ok().copied()));
        };
        if (row + 1) * element > shape.bytes {
            return invalid("a modifier's array is shorter than its array of pointers");
        }
        let at = base.wrapping_add(shape.locate(row * element).0);
        Ok(Some(match element {
            1 => i8::from_ne_bytes(memory.read(at)?).into(),
            2 => i16::from_ne_bytes(memory.read(at)?).into(),
            4 => i32::from_ne_bytes(memory.read(at)?).into(),
            8 => memory.word(at)? as i64,
            _ => return invalid("a modifier's array does not hold integers"),
        }))
    }
}

/// A type's number, and the address that goes with it.
fn extend(memory: &impl Memory, kind: u8, at: usize) -> Result<(u32, usize)> {
    match kind {
        _ if at == 0 => invalid("its address is null"),
        15 => Ok((u32::from_ne_bytes(memory.read(at)?), memory.word(at.wrapping_add(8))?)),
        _ => Ok((kind.into(), at)),
    }
}

impl Descriptor {
    fn read(memory: &impl Memory, index: usize, at: usize) -> Result<Self> {
        let [types, direction, allocates, frees] = memory.read(at)?;
        let half = |offset| memory.read(at.wrapping_add(offset)).map(u32::from_ne_bytes);
        let word = |offset| memory.word(at.wrapping_add(offset));
        Ok(Self {
            index,
            types,
            direction,
            allocates: allocates != 0,
            frees: frees != 0,
            align: half(4)? as usize,
            flags: half(12)?,
            offset: word(16)? as i64,
            size: word(24)? as i64,
            count: word(32)? as i64,
            alloc: word(40)?,
            into: word(48)?,
            ptr: word(56)?,
        })
    }

    /// `bytes` is for a type that does not state its own.
    fn operand(
        &self,
        memory: &impl Memory,
        (kind, at): (u32, usize),
        bytes: Option<usize>,
    ) -> Result<Operand> {
        // The later types are the earlier ones, behind one more pointer.
        let (kind, hops) = match kind {
            19..=22 => (kind - 17, 1),
            23 => (13, 1),
            _ => (kind, 0),
        };
        let stated = |count: i64| {
            bytes.map_or_else(
                || size(self.size.checked_mul(count).filter(|_| count >= 0), "size"),
                Ok,
            )
        };
        let (mut variable, mut shape) = match kind {
            1 => (at, Shape::plain(0, stated(if self.count == 0 { 1 } else { self.count })?)),
            2 => (at, Shape::plain(0, stated(self.count)?)),
            3..=5 => (at, Shape::plain(0, POINTER)),
            12 | 13 => Shape::section(memory, at).map(|(base, shape, _)| (base, shape))?,
            6..=11 => {
                let text =
                    "it is one of Intel Fortran's array descriptors, which are not supported";
                return Err(Cause::Unsupported(text.into()).into());
            }
            _ => return invalid(format!("there is no type {kind} here")),
        };
        if hops > 0 {
            variable = memory.word(variable)?;
        }
        let base = if matches!(kind, 2 | 5 | 13) { memory.word(variable)? } else { variable };
        if kind == 5 {
            let own = || if base == 0 { Ok(0) } else { memory.string_size(base, LARGEST as usize) };
            shape = Shape::plain(0, bytes.map_or_else(own, Ok)?);
        }
        let kind = match kind {
            2 | 5 | 13 => Kind::Pointer,
            3 => Kind::Function,
            _ => Kind::Value,
        };
        if variable == 0 || base.checked_add(shape.end).is_none() {
            return invalid("its bytes are at no possible address");
        }
        Ok(Operand { kind, variable, base, shape, hops, offset: 0 })
    }

    fn variable(
        &self,
        source: Operand,
        into: Option<Operand>,
        room: Option<Shape>,
    ) -> Result<Variable> {
        let (sends, receives) = (self.direction & 1 != 0, self.direction & 2 != 0);
        let (device_is_into, into) =
            (into.is_some() && !receives, into.unwrap_or_else(|| source.clone()));
        let problem = match () {
            _ if self.direction > 3 => "there is no such direction",
            _ if sends && receives && self.into != 0 => "`into` goes with in or out, not both",
            _ if self.align != 0 && !self.align.is_power_of_two() => {
                "its alignment is not a power of two"
            }
            _ if self.flags & flag::SCATTERED_STRUCT != 0 => "a struct with gaps is not supported",
            _ if into.shape.bytes < source.shape.bytes => "its `into` is smaller than its source",
            _ if (source.kind == Kind::Function) != (into.kind == Kind::Function) => {
                "only a function goes into a function"
            }
            _ => "",
        };
        if !problem.is_empty() {
            return invalid(problem);
        }
        let (host, device) = if device_is_into { (source, into) } else { (into, source) };
        let room = room.map_or(0..device.shape.end, |room| room.first..room.end);
        if device.shape.bytes > 0
            && (device.shape.first < room.start || device.shape.end > room.end)
            || device.base.checked_add(room.end).is_none()
        {
            return invalid("its `alloc` does not cover it");
        }
        let Self { index, allocates, frees, align, flags, .. } = *self;
        let stack_offset =
            if flags & flag::STACK == 0 { 0 } else { size(Some(self.offset), "offset")? };
        Ok(Variable {
            index,
            sends,
            receives,
            allocates,
            frees,
            align,
            flags,
            stack_offset,
            host,
            device,
            device_is_into,
            room,
        })
    }

    /// Adds a variable for each element. `at` is its `VarDesc3`.
    fn pointers(&self, memory: &impl Memory, at: usize, all: &mut Vec<Variable>) -> Result<()> {
        let (field, bits) =
            (|n: usize| memory.word(at.wrapping_add(8 * n)), memory.read(at.wrapping_add(80))?);
        let has = |bit: usize| u32::from_ne_bytes(bits) >> bit & 1 != 0;
        let column = |n: usize| -> Result<Column> {
            // The first three are never scalars; the others have a bit for each way.
            let (is_scalar, is_array) =
                if n < 4 { (false, has(5 + n)) } else { (has(2 * n + 1), has(2 * n + 2)) };
            Ok(Column(match () {
                _ if is_array => Some(Err(Shape::section(memory, field(n)?)?)),
                _ => is_scalar.then_some(Ok(field(n)? as i64)),
            }))
        };
        let columns = (1..10).map(column).collect::<Result<Vec<_>>>()?;
        let is_pointer = self.flags & flag::IS_POINTER != 0;
        let array = |at| match Shape::section(memory, at)? {
            (base, shape, POINTER) => {
                Ok((if is_pointer { memory.word(base)? } else { base }, shape))
            }
            _ => invalid("its array does not hold pointers"),
        };
        let (sources, intos) =
            (array(field(0)?)?, (self.into != 0).then(|| array(self.into)).transpose()?);
        let (kind, count) = (u32::from(bits[0] & 63), sources.1.bytes / POINTER);
        if !(2..=5).contains(&kind) || intos.as_ref().is_some_and(|it| it.1.bytes < sources.1.bytes)
        {
            return invalid("its pointers are of no known type, or are more than its `into` has");
        }
        if all.len() + count > MOST_VARIABLES {
            return invalid(format!("an offload has at most {MOST_VARIABLES} variables"));
        }
        for row in 0..count {
            let get = |n: usize| columns[n].get(memory, row);
            let extent = |n: usize| -> Result<Option<Shape>> {
                let bytes =
                    |count: Option<i64>| size(count.unwrap_or(0).checked_mul(self.size), "extent");
                let (start, count) = (get(n)?, get(n + 1)?);
                count.map(|_| Ok(Shape::plain(bytes(start)?, bytes(count)?))).transpose()
            };
            let element = |(base, shape): &(usize, Shape),
                           hops: u8,
                           extent: Option<Shape>,
                           bytes| {
                let offset = shape.locate(row * POINTER).0;
                let mut operand = self.operand(memory, (kind, base.wrapping_add(offset)), bytes)?;
                operand.shape = extent.filter(|_| kind == 2).unwrap_or(operand.shape);
                match operand.base.checked_add(operand.shape.end) {
                    Some(_) => Ok(Operand { hops: hops + u8::from(is_pointer), offset, ..operand }),
                    None => invalid("its bytes are at no possible address"),
                }
            };
            let source = element(&sources, 1, extent(3)?, None)?;
            let into =
                intos.as_ref().map(|it| element(it, 0, extent(5)?, Some(source.shape.bytes)));
            let own = Self {
                align: get(0)?.map_or(self.align, |align| align as usize),
                allocates: get(1)?.map_or(self.allocates, |yes| yes != 0),
                frees: get(2)?.map_or(self.frees, |yes| yes != 0),
                ..*self
            };
            all.push(own.variable(source, into.transpose()?, extent(7)?)?);
        }
        Ok(())
    }

    fn expand(&self, memory: &impl Memory, all: &mut Vec<Variable>) -> Result<()> {
        if self.flags & flag::STACK != 0 && self.types >> 4 == 2 && self.direction == 0 {
            // It stands for the frame's buffer, and has no variable on the host.
            let shape = Shape::plain(0, size(self.size.max(1).checked_mul(self.count), "size")?);
            let buffer =
                Operand { kind: Kind::Pointer, variable: 0, base: 0, shape, hops: 0, offset: 0 };
            return self.variable(buffer, None, None).map(|it| all.push(it));
        }
        let source = extend(memory, self.types >> 4, self.ptr)?;
        if let (14 | 16..=18, at) = source {
            return self.pointers(memory, at, all);
        }
        let source = self.operand(memory, source, None)?;
        let into = (self.into != 0).then(|| {
            self.operand(
                memory,
                extend(memory, self.types & 15, self.into)?,
                Some(source.shape.bytes),
            )
        });
        let room = (self.alloc != 0).then(|| Shape::section(memory, self.alloc).map(|it| it.1));
        self.variable(source, into.transpose()?, room.transpose()?).map(|it| all.push(it))
    }
}

/// The variables of `count` descriptors. An error comes with the number of the one at fault.
pub fn variables(
    memory: &impl Memory,
    first: usize,
    count: usize,
) -> Result<Vec<Variable>, (usize, Error)> {
    let mut all = Vec::new();
    for index in 0..count {
        let descriptor = Descriptor::read(memory, index, first.wrapping_add(VAR_DESC * index));
        descriptor.and_then(|it| it.expand(memory, &mut all)).map_err(|error| (index, error))?;
    }
    Ok(all)
}

/// Where a registered image has its name, with no origin or terminator, and its ELF file.
pub fn image(memory: &impl Memory, at: usize) -> Result<[std::ops::Range<usize>; 2]> {
    let (len, name) = (memory.word(at)?, at.wrapping_add(8));
    let elf = name.wrapping_add(memory.string_size(name, 4096)?);
    if !(64..=1 << 32).contains(&len) || elf.checked_add(len).is_none() || elf < name {
        return invalid(format!("its size, {}, is not from 64 bytes to 4 GiB", len as i64));
    }
    let end = (name..elf).find(|&at| matches!(memory.read(at), Ok([0 | b'?'])));
    Ok([name..end.unwrap_or(name), elf..elf + len])
}
