//! A device that can be told to fail, and that records what it is told.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::sync::{Arc, Mutex, MutexGuard};

use davit_engine::backend::*;
use davit_engine::*;

/// Given an address and a length, adds one to each of those bytes.
pub const INCREMENT: KernelId = KernelId(1);

#[derive(Default)]
pub struct Ledger {
    /// Bytes allocated and not freed.
    pub allocated: usize,
    /// Allocations that would pass this many bytes fail.
    pub capacity: usize,
    /// Batches to run before one fails.
    pub fails_after: Option<usize>,
    /// Whether regions go as one batch. Set it before the device is used.
    pub high_latency: bool,
    /// Set it before the device is used.
    pub shares_host_memory: bool,
    /// Set it before a queue is made.
    pub has_own_cores: bool,
    /// The stream that it opens. With one set before the device is used, it has streams.
    pub stream: Option<Box<dyn Stream>>,
    /// Batches so far.
    pub batches: usize,
    /// The ranges reported mapped, and not yet unmapped.
    pub mapped: Vec<HostRange>,
    /// The device's memory under loom.
    arena: Vec<u8>,
}

pub struct Mock {
    ledger: Mutex<Ledger>,
    workers: Workers,
    observer: Box<dyn Fn(&Command) + Send + Sync>,
}

impl Mock {
    pub fn new() -> Arc<Self> {
        Self::observed(|_| ())
    }

    /// `observer` is shown each command before it runs.
    pub fn observed(observer: impl Fn(&Command) + Send + Sync + 'static) -> Arc<Self> {
        Self::on_cores(2, observer)
    }

    /// `count` workers start at once, whether or not the machine has that many cores.
    pub fn on_cores(
        count: usize,
        observer: impl Fn(&Command) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let mut cores = rustix::thread::CpuSet::new();
        (0..count).for_each(|core| cores.set(core));
        let ledger = Mutex::new(Ledger { capacity: 1 << 30, ..Ledger::default() });
        let workers = Workers::new(Placement { cores, stack: 1 << 20 });
        Arc::new(Self { ledger, workers, observer: Box::new(observer) })
    }

    /// A runtime whose only device is this one.
    pub fn runtime(self: &Arc<Self>) -> Runtime {
        Runtime::new(vec![Arc::clone(self) as _], Config::default())
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }
}

fn at(addr: usize) -> *mut u8 {
    HostAddr(addr).as_ptr()
}

// SAFETY: memory comes from the global allocator, and each command touches only its bytes.
unsafe impl Backend for Mock {
    fn properties(&self) -> Properties {
        let (name, uid, ledger) = ("mock".into(), format!("mock-{self:p}"), self.ledger());
        Properties {
            kind: "mock",
            name,
            uid,
            memory: 0,
            compute_units: 1,
            shares_host_memory: ledger.shares_host_memory,
            reaches_host_memory: false,
            high_latency: ledger.high_latency,
            has_streams: ledger.stream.is_some(),
        }
    }

    fn workers(&self) -> &Workers {
        &self.workers
    }

    fn has_own_cores(&self) -> bool {
        self.ledger().has_own_cores
    }

    fn allocate(&self, _: MemoryKind, layout: Layout) -> Result<Option<DeviceAddr>> {
        let mut ledger = self.ledger();
        if ledger.allocated + layout.size() > ledger.capacity {
            return Ok(None);
        }
        ledger.allocated += layout.size();
        if cfg!(loom) {
            // Its executions must not depend on the order of the system's addresses.
            let arena = &mut ledger.arena;
            arena.reserve_exact((1 << 20) - arena.len());
            let start = arena.len() + arena.as_ptr_range().end.align_offset(layout.align());
            assert!(start + layout.size() <= arena.capacity());
            arena.resize(start + layout.size(), 0);
            return Ok(Some(DeviceAddr(arena.as_mut_ptr().expose_provenance() + start)));
        }
        // SAFETY: the pool never asks for zero bytes.
        Ok(Some(DeviceAddr(unsafe { alloc_zeroed(layout) }.expose_provenance())))
    }

    unsafe fn free(&self, _: MemoryKind, addr: DeviceAddr, layout: Layout) {
        self.ledger().allocated -= layout.size();
        if !cfg!(loom) {
            // SAFETY: `allocate` made the block with this layout, and nothing uses it.
            unsafe { dealloc(at(addr.0), layout) }
        }
    }

    fn available_memory(&self) -> Result<u64> {
        let ledger = self.ledger();
        Ok((ledger.capacity - ledger.allocated) as u64)
    }

    unsafe fn pin(&self, range: HostRange) -> Result<DeviceAddr> {
        Ok(DeviceAddr(range.begin().0))
    }

    fn check_image(&self, _: &[u8]) -> Result<(), String> {
        Err("the mock runs no image".into())
    }

    unsafe fn load(&self, _: Vec<u8>, _: LoadContext<'_>) -> Result<Box<dyn Module>> {
        unreachable!("no image passes the check")
    }

    unsafe fn submit(&self, batch: &Batch, _: &BackendThreadState) -> Result<()> {
        let mut ledger = self.ledger();
        ledger.batches += 1;
        if let Some(left) = ledger.fails_after {
            ledger.fails_after = left.checked_sub(1);
            if left == 0 {
                return Err(Cause::DeviceLost("as the test asked".into()).into());
            }
        }
        drop(ledger);
        for command in &batch.commands {
            (self.observer)(command);
            // SAFETY: the caller says that the memory is valid.
            unsafe {
                match *command {
                    Command::Copy(copy) => at(copy.to).copy_from(at(copy.from), copy.len),
                    Command::CopyStrided(first, [outer, inner]) => {
                        for (i, j) in
                            (0..outer.count).flat_map(|i| (0..inner.count).map(move |j| (i, j)))
                        {
                            let from = first.from + i * outer.from_stride + j * inner.from_stride;
                            at(first.to + i * outer.to_stride + j * inner.to_stride)
                                .copy_from(at(from), first.len);
                        }
                    }
                    Command::Fill { to, len, byte } => at(to.0).write_bytes(byte, len),
                    Command::FillRows { .. } => unreachable!("no test fills rows"),
                    Command::Attach { to, value } => {
                        at(to.0).cast::<usize>().write_unaligned(value.0)
                    }
                    Command::Launch { ref args, .. } => {
                        if let [Value::Word(addr), Value::Word(len)] = batch.values[args.clone()] {
                            let bytes =
                                std::slice::from_raw_parts_mut(at(addr as usize), len as usize);
                            bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn open_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(self.ledger().stream.take().expect("there is one stream"))
    }

    fn host_mapped(&self, range: HostRange) {
        self.ledger().mapped.push(range);
    }

    fn host_unmapped(&self, range: HostRange) {
        let mapped = &mut self.ledger().mapped;
        mapped.remove(mapped.iter().position(|&other| other == range).expect("it was mapped"));
    }
}
