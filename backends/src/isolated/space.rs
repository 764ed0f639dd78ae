//! The memory that the host shares with its children, and the addresses that it leaves to them.
//!
//! All of it lies far from where Linux puts a process's own mappings. The host keeps the addresses
//! that are only a child's reserved, so a pointer of one side is never valid on the other by chance.
//! Under a limit on addresses, only the distance keeps them apart.

use std::alloc::Layout;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, Once};

use borsh::{BorshDeserialize, BorshSerialize};
use davit_common::say;
use davit_engine::backend::FreeRanges;
pub use davit_engine::backend::PAGE;
use davit_engine::{DeviceAddr, Error, HostAddr, Result};
use rustix::fs::{MemfdFlags, Mode, SealFlags, fchmod, fcntl_add_seals, ftruncate, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use super::budget::{Budget, GRAIN, are_addresses_limited, machine_memory};
use super::environment::Environment;
use super::ring::Control;
use crate::host::at;
use crate::lock;

/// Above the sanitizers' shadow memory, and below executables.
const ZONE: Range<usize> = 0x1100_0000_0000..0x5000_0000_0000;
/// Where the zone's shared parts end, and the children's own begin.
const MIDDLE: usize = 0x3000_0000_0000;

/// A part of the shared file, and where a child maps it. The file mirrors the zone.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Extent {
    pub begin: usize,
    pub len: usize,
}

/// What all of a process's isolated devices have.
pub struct Space {
    pub file: OwnedFd,
    /// Memory with one address on every side.
    pub common: Area,
    budget: Budget,
}

/// What one of them has. Nothing is given back: a runtime's devices last as long as its process.
pub struct AddressSpace {
    pub memory: Area,
    /// For the child's own mappings, unless addresses are limited.
    pub private: Option<Extent>,
    pub control: Extent,
    pub environment: Environment,
}

/// Shared memory to allocate from.
pub struct Area {
    pub extent: Extent,
    /// Where the host sees it.
    window: usize,
    free: Mutex<FreeRanges>,
    /// The size from which it asks for huge pages.
    huge_from: usize,
    /// This many bytes at its start always have their pages.
    ready: usize,
    /// See [`Budget::limit`].
    limit: Option<&'static str>,
}

/// Makes these addresses fault, and keeps them from any other use. They have to be free.
pub fn reserve(range: &Range<usize>) -> io::Result<()> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: it replaces nothing.
    unsafe { mmap_anonymous(at(range.start), range.len(), ProtFlags::empty(), flags)? };
    Ok(())
}

/// # Safety
/// The range is one that [`reserve`] took, and nothing has been mapped over it.
pub unsafe fn release(range: &Range<usize>) {
    // SAFETY: `reserve` took the range, and nothing has been mapped over it.
    let _ = unsafe { munmap(at(range.start), range.len()) };
}

pub fn is_for_devices(addr: usize) -> bool {
    ZONE.contains(&addr)
}

fn file_size(budget: &Budget) -> usize {
    budget.file.unwrap_or(usize::MAX).min(MIDDLE - ZONE.start)
}

fn failed(error: impl Into<io::Error>) -> Error {
    let advice =
        if are_addresses_limited() { ". Raise the limit on addresses (ulimit -v)" } else { "" };
    Error::system("set addresses aside", format_args!("{}{advice}", error.into()))
}

impl From<&Range<usize>> for Extent {
    fn from(range: &Range<usize>) -> Self {
        Self { begin: range.start, len: range.len() }
    }
}

impl Extent {
    /// Reserves the next free part of the zone that the file mirrors.
    fn take_shared(len: usize, budget: &Budget) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(ZONE.start);
        Self::take(len, &NEXT, ZONE.start + file_size(budget))
    }

    /// Reserves the next free part of the rest.
    fn take_private(len: usize) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(MIDDLE);
        Self::take(len, &NEXT, ZONE.end)
    }

    fn take(len: usize, next: &AtomicUsize, end: usize) -> Result<Self> {
        let len = len.next_multiple_of(GRAIN);
        loop {
            let extent = Self { begin: next.fetch_add(len, Relaxed), len };
            if extent.range().end > end {
                return Err(failed(io::ErrorKind::OutOfMemory));
            }
            match reserve(&extent.range()) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => return result.map(|()| extent).map_err(failed),
            }
        }
    }

    pub fn range(self) -> Range<usize> {
        self.begin..self.begin + self.len
    }

    pub fn holds(self, addr: usize, len: usize) -> bool {
        addr.checked_sub(self.begin)
            .is_some_and(|offset| len <= self.len.saturating_sub(offset) && offset < self.len)
    }

    /// Maps its part of `file`: at its own address, which has to be reserved, or else anywhere.
    pub fn map(self, file: impl std::os::fd::AsFd, in_place: bool) -> io::Result<usize> {
        let (place, flags) = if in_place {
            (at(self.begin), MapFlags::FIXED)
        } else {
            (null_mut(), MapFlags::empty())
        };
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, flags | MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: it replaces only a reservation, and the advice changes no content.
        unsafe {
            let window =
                mmap(place, self.len, access, flags, file, (self.begin - ZONE.start) as u64)?;
            // A dump would read, and so allocate, every page.
            madvise(window, self.len, Advice::LinuxDontDump)?;
            Ok(HostAddr::of(window).0)
        }
    }
}

impl Area {
    fn new(file: &OwnedFd, budget: &Budget, in_place: bool) -> Result<Self> {
        let extent =
            Extent::take_shared(if in_place { budget.common } else { budget.each }, budget)?;
        if !in_place && are_addresses_limited() {
            // SAFETY: it has just been reserved.
            unsafe { release(&extent.range()) };
        }
        let window = extent.map(file, in_place).map_err(failed)?;
        let mut free = FreeRanges::default();
        free.insert(extent.range());
        Ok(Self {
            extent,
            window,
            free: free.into(),
            huge_from: usize::MAX,
            ready: 0,
            limit: budget.limit,
        })
    }

    /// Where the host sees these bytes, if they are in this area.
    #[inline]
    pub fn view(&self, addr: usize, len: usize) -> Option<usize> {
        self.extent.holds(addr, len).then(|| addr - self.extent.begin + self.window)
    }

    pub fn allocate(&self, layout: Layout) -> Option<DeviceAddr> {
        let (len, mut free) =
            (layout.size().max(1).checked_next_multiple_of(PAGE)?, lock(&self.free));
        // Pages come when they are touched, and there is no error then.
        if len.saturating_add(self.extent.len - free.bytes()) > machine_memory() {
            return None;
        }
        let is_huge = len >= self.huge_from;
        let align = layout.align().max(if is_huge { 2 << 20 } else { PAGE });
        let Some(addr) = free.take(len, align) else {
            static TOLD: Once = Once::new();
            let (limit, most) = (self.limit?, self.extent.len >> 20);
            TOLD.call_once(|| {
                say(format_args!("note: {limit} leaves an isolated device {most} MiB"))
            });
            return None;
        };
        if is_huge {
            // SAFETY: the advice, if it is taken, changes no content.
            let _ = unsafe { madvise(at(self.view(addr, len)?), len, Advice::LinuxHugepage) };
        }
        Some(DeviceAddr(addr))
    }

    /// # Safety
    /// The pages are allocated, and nothing uses them any more.
    pub unsafe fn free(&self, DeviceAddr(addr): DeviceAddr, bytes: usize) {
        let len = bytes.max(1).next_multiple_of(PAGE);
        let Some(window) = self.view(addr, len) else { return };
        let unready = window.max((self.window + self.ready).next_multiple_of(PAGE))..window + len;
        if !unready.is_empty() {
            // SAFETY: nothing uses the pages. If it fails, they only stay.
            let _ = unsafe { madvise(at(unready.start), unready.len(), Advice::LinuxRemove) };
        }
        lock(&self.free).insert(addr..addr + len);
    }
}

impl Space {
    pub fn get() -> Result<&'static Self> {
        static SPACE: LazyLock<Result<Space>> = LazyLock::new(|| {
            let budget = Budget::new()?;
            let make = || {
                let file =
                    memfd_create("davit-devices", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
                fchmod(&file, Mode::RUSR | Mode::WUSR)?;
                ftruncate(&file, file_size(&budget) as u64)?;
                // Or else a child could make the host fault, by shortening it.
                fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL).map(|()| file)
            };
            let file = make().map_err(|error| Error::system("make the devices' memory", error))?;
            Ok(Space { common: Area::new(&file, &budget, true)?, file, budget })
        });
        SPACE.as_ref().map_err(Clone::clone)
    }
}

impl AddressSpace {
    pub fn new(environment: Environment, cores: usize) -> Result<Self> {
        let Space { file, budget, .. } = Space::get()?;
        let control = Extent::take_shared(size_of::<Control>(), budget)?;
        control.map(file, true).map_err(failed)?;
        // Threads' stacks and heaps take many addresses, and little memory.
        let room = 2 * machine_memory() + (256 << 30) + cores * (16 << 30);
        let private = (!are_addresses_limited()).then(|| Extent::take_private(room)).transpose()?;
        let Environment { huge_from, ready, .. } = environment;
        let memory = Area { huge_from, ready, ..Area::new(file, budget, false)? };
        if ready > machine_memory().min(memory.extent.len) {
            return Err(Error::invalid(
                "MIC_BUFFERSIZE is more than the machine's memory, or the process's limits allow",
            ));
        }
        // SAFETY: the advice, if it is taken, changes no content.
        let _ = unsafe { madvise(at(memory.window), ready, Advice::LinuxPopulateWrite) };
        Ok(Self { memory, private, control, environment })
    }
}
