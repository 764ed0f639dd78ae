//! One offload. It takes its mappings and its scalars when it is made, and may run later.

use std::sync::Arc;

use davit_engine::interface::{Arg, Context, Item, Operation, Resource, Transaction};
use davit_engine::{
    Cause, DeviceAddr, Error, Geometry, HostAddr, HostRange, Kernel, Label, MapFlags, MemoryKind,
    Place, Result, Value,
};
use rustix::thread::CpuSet;

use super::decode::{Kind, Shape, Variable, flag};
use super::devices::Target;
use super::packet::{Header, Move, Slot};
use super::report::{Phase, Report};
use super::stack::{Block, Frame};

/// Where the device has the base of a variable's bytes.
#[derive(Clone, Copy)]
enum Location {
    Nowhere,
    At(usize),
    /// In the entry's own variable. They pass through the packet, from this byte on.
    Packet(usize),
    /// The entry allocates it, and leaves the address in the packet.
    Announced(usize),
}

pub struct Job {
    target: &'static Target,
    kernel: Option<Kernel>,
    variables: Vec<(Variable, Location)>,
    moves: Vec<Move>,
    bytes: Vec<u8>,
    stack: Option<Arc<Block>>,
    /// If the offload fails, this leaves the mappings as they were.
    transaction: Transaction,
}

fn range(begin: usize, len: usize) -> HostRange {
    HostRange::new(HostAddr(begin), len).expect("the decoder has checked it")
}

const POINTER: usize = size_of::<usize>();

/// # Safety
/// The program has a pointer variable at `addr`, though it may be in a packed structure.
unsafe fn store_pointer(addr: usize, value: usize) {
    // SAFETY: the variable is there to be written.
    unsafe { HostAddr(addr).as_ptr::<usize>().write_unaligned(value) }
}

impl Variable {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// That of the source, which the destination has room for.
    pub fn bytes(&self) -> usize {
        self.host.shape.bytes.min(self.device.shape.bytes)
    }

    fn is_static(&self) -> bool {
        self.has(if self.device_is_into { flag::STATIC_INTO } else { flag::STATIC })
    }
}

impl Job {
    pub fn new(target: &'static Target, kernel: Option<Kernel>) -> Self {
        let (variables, moves, bytes, stack) = Default::default();
        let transaction = Transaction::new(target.device);
        Self { target, kernel, variables, moves, bytes, stack, transaction }
    }

    /// Gives back a resource at the end, if the variable says so and the offload succeeds.
    fn free_if(&mut self, it: &Variable, resource: Resource) {
        if it.frees {
            // SAFETY: with `free_if`, the program says that this offload is the memory's last use.
            unsafe { self.transaction.release_on_commit(resource) };
        }
    }

    /// Has the packet carry `len` bytes of the variable, and returns their place in it.
    fn carry(
        &mut self,
        it: &Variable,
        (sends, receives): (bool, bool),
        offset: usize,
        len: usize,
    ) -> Result<usize> {
        let (data, is_into, hops) = (self.bytes.len(), it.device_is_into, it.device.hops);
        let exhausted = |_| Cause::OutOfMemory { kind: MemoryKind::Host, bytes: len, item: None };
        self.bytes.try_reserve(len).map_err(exhausted)?;
        self.bytes.resize(data + len, 0);
        let offset = it.device.offset + offset;
        self.moves.push(Move { slot: it.index, is_into, hops, sends, receives, offset, len, data });
        Ok(data)
    }

    /// Has the packet carry a pointer that has this value to start with.
    fn carry_pointer(&mut self, it: &Variable, ways: (bool, bool), value: usize) -> Result<usize> {
        let data = self.carry(it, ways, 0, POINTER)?;
        self.bytes[data..].copy_from_slice(&value.to_ne_bytes());
        Ok(data)
    }

    /// Holds the mapping of a variable's bytes, and finds its base there.
    fn map(&mut self, it: &Variable, label: Label) -> Result<Location> {
        let (base, shape) = (it.device.base, &it.device.shape);
        let mut used = range(base + shape.first, shape.end - shape.first);
        if it.allocates && !it.is_static() {
            used = range(base + it.room.start, it.room.len());
            if used.is_empty() || base == 0 {
                return Err(Error::invalid("it allocates zero bytes, or for a null pointer"));
            }
            let flags = MapFlags::CLOSE.aligned(it.align)?;
            self.transaction.map(Item { base: HostAddr(base), label, ..Item::new(used, flags) })?;
        }
        let needs_it = !used.is_empty() && (it.sends || it.receives || it.frees);
        let used = if needs_it { used } else { range(used.begin().0, 1) };
        let begin = match self.transaction.hold(used) {
            Err(error) if !needs_it && matches!(error.cause(), Cause::NotPresent { .. }) => {
                return Ok(Location::Nowhere);
            }
            other => other?,
        };
        let exit = if it.has(flag::DELETE) { MapFlags::DELETE } else { MapFlags::empty() };
        self.free_if(it, Resource::Mapping(used, exit));
        Ok(Location::At(begin.0.wrapping_sub(used.begin().0 - base)))
    }

    /// Memory that only the device has, whose address is the value of the host's pointer.
    ///
    /// # Safety
    /// That pointer is writable.
    unsafe fn device_only(&mut self, it: &Variable) -> Result<Location> {
        let (mut base, is_ours) =
            (it.device.base, it.has(flag::TARGETPTR) && !it.has(flag::PREALLOCATED));
        if it.allocates && it.has(flag::PREALLOCATED) {
            return Ok(Location::Announced(self.carry(it, (false, true), 0, POINTER)?));
        }
        let device = self.target.device;
        if it.allocates && is_ours {
            let block = self.transaction.allocate(it.room.end + it.align)?;
            base = block.0.next_multiple_of(it.align.max(1));
            // SAFETY: the host's pointer variable is writable.
            unsafe { store_pointer(it.device.variable, base) };
        }
        if is_ours {
            let unknown = || {
                Error::invalid(format!("{base:#x} is not memory that `targetptr` has allocated"))
            };
            let block = device.block_at(DeviceAddr(base)).ok_or_else(unknown)?;
            self.free_if(it, Resource::Block(block.begin));
        }
        Ok(Location::At(base))
    }

    /// # Safety
    /// The variable is the program's to read, write and pin.
    unsafe fn place(&mut self, it: &Variable, label: Label, frame: Frame) -> Result<Location> {
        let device = self.target.device;
        if it.has(flag::STACK) && (it.device.kind == Kind::Value || it.device.variable == 0) {
            let size = (it.device.variable == 0).then_some(it.bytes());
            self.stack = frame.buffer(device, size)?;
            let fits = self
                .stack
                .as_ref()
                .filter(|buffer| it.stack_offset + it.device.shape.end <= buffer.size);
            let buffer =
                fits.ok_or_else(|| Error::invalid("its frame has no buffer with room for it"))?;
            return Ok(Location::At(buffer.addr.0 + it.stack_offset));
        }
        // SAFETY: the variable is the program's to read, write and pin until the job has run.
        unsafe {
            match it.device.kind {
                _ if it.has(flag::PIN) => {
                    let pinned = range(it.device.base + it.room.start, it.room.len());
                    if it.allocates {
                        self.transaction.pin(pinned)?;
                    }
                    self.free_if(it, Resource::Pin(pinned.begin()));
                    Ok(Location::Nowhere)
                }
                Kind::Function => {
                    let read = || HostAddr(it.host.base).as_ptr::<usize>().read_unaligned();
                    let function =
                        self.target.counterpart(it.sends.then(read).unwrap_or(0), true)?;
                    self.carry_pointer(it, (it.sends, it.receives), function).map(Location::Packet)
                }
                Kind::Pointer if it.has(flag::TARGETPTR | flag::DEVICE_POINTER) => {
                    self.device_only(it)
                }
                Kind::Pointer => {
                    self.map(&Variable { flags: it.flags & flag::DELETE, ..it.clone() }, label)
                }
                Kind::Value if it.is_static() => self.map(it, label),
                Kind::Value if !it.sends && !it.receives => Ok(Location::Nowhere),
                Kind::Value => {
                    let (first, packed) = (self.bytes.len(), Shape::plain(0, it.bytes()));
                    for [offset, _, len] in it.device.shape.pieces(&packed, it.bytes()) {
                        self.carry(it, (it.sends, it.receives), offset, len)?;
                    }
                    for [from, to, len] in
                        it.host.shape.pieces(&packed, it.bytes()).take_while(|_| it.sends)
                    {
                        HostAddr(it.host.base + from)
                            .as_ptr::<u8>()
                            .copy_to(self.bytes[first + to..].as_mut_ptr(), len);
                    }
                    Ok(Location::Packet(first))
                }
            }
        }
    }

    /// Takes a variable on, and returns the bytes that it will send and receive.
    ///
    /// # Safety
    /// The variable is the program's to read, write and pin, until the job has run.
    pub unsafe fn add(&mut self, it: Variable, label: Label, frame: Frame) -> Result<[usize; 2]> {
        if it.host.base == 0
            && it.bytes() > 0
            && (it.sends || it.receives)
            && !it.has(flag::PREALLOCATED)
        {
            return Err(Error::invalid("its pointer is null"));
        }
        // SAFETY: the variable is the program's to read, write and pin until the job has run.
        let there = unsafe { self.place(&it, label, frame)? };
        let bytes = match (it.device.kind, there) {
            (Kind::Pointer, Location::At(base)) => {
                self.carry_pointer(&it, (true, false), base).map(|_| it.bytes())?
            }
            (Kind::Pointer, Location::Nowhere) if it.sends && it.device.base == 0 => {
                self.carry_pointer(&it, (true, false), 0).map(|_| 0)?
            }
            (_, Location::Nowhere) => 0,
            (_, Location::Packet(_)) if self.kernel.is_none() => 0,
            _ => it.bytes(),
        };
        let counts = [it.sends, it.receives].map(|does| if does { bytes } else { 0 });
        self.variables.push((it, there));
        Ok(counts)
    }

    /// # Safety
    /// The host's bytes are still there.
    unsafe fn copy(&self, it: &Variable, base: usize, sends: bool) -> Result<()> {
        it.host.shape.pieces(&it.device.shape, it.bytes()).try_for_each(|[here, there, len]| {
            let host = Place::Host(HostAddr(it.host.base + here));
            let device = Place::Device(self.target.device, DeviceAddr(base.wrapping_add(there)));
            let (to, from) = if sends { (device, host) } else { (host, device) };
            // SAFETY: the host's bytes last until the offload is done, and the mapping is held.
            unsafe { to.copy_from(from, len, &[]) }
        })
    }

    /// Runs the entry, and leaves what it has sent back in `self.bytes`.
    fn launch(
        &mut self,
        kernel: &Kernel,
        slots: &[Slot],
        cores: CpuSet,
        report: &mut Report,
    ) -> Result<()> {
        let start = size_of::<Header>() + size_of_val(slots) + size_of_val(&self.moves[..]);
        let packet = Block::new(self.target.device, MemoryKind::Shared, start + self.bytes.len())?;
        report.end(Phase::AllocateData);
        let header = HostAddr(packet.addr.0).as_ptr::<Header>();
        // SAFETY: the block has room for it all, and the entry has returned before it is read.
        unsafe {
            let (slot_count, moves) = (slots.len(), self.moves.len());
            header.write(Header { slots: slot_count, moves, cores, times: [0; 4], dispute: 0 });
            let first = header.add(1).cast::<Slot>();
            first.copy_from(slots.as_ptr(), slots.len());
            first.add(slots.len()).cast::<Move>().copy_from(self.moves.as_ptr(), self.moves.len());
            let bytes = header.cast::<u8>().add(start);
            bytes.copy_from(self.bytes.as_ptr(), self.bytes.len());
            report.end(Phase::Gather);
            let operation = Operation::Launch(kernel.id(), Geometry::default());
            Context::with_construct(|construct, context| {
                construct.args.push(Arg::Value(Value::Word(packet.addr.0 as u64)));
                self.target.device.run(&operation, construct, context)
            })?;
            let Header { times, dispute, .. } = header.read();
            report.end_compute(times);
            bytes.copy_to(self.bytes.as_mut_ptr(), self.bytes.len());
            match (dispute, times) {
                (1.., _) => Err(Error::invalid(format!(
                    "the entry and the host disagree about variable {}",
                    dispute - 1
                ))),
                (_, [.., 0]) if self.moves.iter().any(|it| it.receives) => {
                    Err(Error::invalid("the entry did not call __offload_target_leave"))
                }
                _ => Ok(()),
            }
        }
    }

    /// # Safety
    /// The host's variables are still there.
    unsafe fn receive(&self, it: &Variable, there: Location) -> Result<()> {
        let word = |data: usize| {
            usize::from_ne_bytes(*self.bytes[data..].first_chunk().expect("it was carried"))
        };
        // SAFETY: the host's variables last until the offload is done.
        unsafe {
            match there {
                Location::At(base) if it.receives => return self.copy(it, base, false),
                _ if self.kernel.is_none() => {}
                Location::Announced(data) => {
                    store_pointer(it.device.variable, word(data));
                    if it.receives && it.host.variable != it.device.variable {
                        return self.copy(it, word(data), false);
                    }
                }
                Location::Packet(data) if it.receives && it.host.kind == Kind::Function => {
                    store_pointer(it.host.base, self.target.counterpart(word(data), false)?);
                }
                Location::Packet(data) if it.receives => {
                    for [to, from, len] in
                        it.host.shape.pieces(&Shape::plain(data, it.bytes()), it.bytes())
                    {
                        HostAddr(it.host.base + to)
                            .as_ptr::<u8>()
                            .copy_from(self.bytes[from..].as_ptr(), len);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// # Safety
    /// The host's variables are still there.
    pub unsafe fn run(mut self, slots: &[Slot], cores: CpuSet, report: &mut Report) -> Result<()> {
        // SAFETY: the host's variables last until the offload is done.
        unsafe {
            for (it, there) in &self.variables {
                if let (true, &Location::At(base)) = (it.sends, there) {
                    self.copy(it, base, true)?;
                }
            }
            report.end(Phase::SendPointers);
            if let Some(kernel) = self.kernel.clone() {
                self.launch(&kernel, slots, cores, report)?;
            }
            for (pointers, phase) in [(false, Phase::Scatter), (true, Phase::ReadBuffers)] {
                let mut these = self
                    .variables
                    .iter()
                    .filter(|(_, there)| matches!(there, Location::Packet(_)) != pointers);
                these.try_for_each(|(it, there)| self.receive(it, *there))?;
                report.end(phase);
            }
        }
        let result = self.transaction.commit();
        report.end(Phase::Destroy);
        result
    }
}
