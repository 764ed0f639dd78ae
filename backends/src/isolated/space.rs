//! The memory that the host shares with its children, and the addresses that it leaves to them.
//!
//! All of it lies far from where Linux puts a process's own mappings. The host keeps the addresses
//! that are only a child's reserved, so a pointer of one side is never valid on the other by chance.

use std::alloc::Layout;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use borsh::{BorshDeserialize, BorshSerialize};
use davit_engine::backend::FreeRanges;
pub use davit_engine::backend::PAGE;
use davit_engine::{DeviceAddr, Error, HostAddr, Result};
use rustix::fs::{MemfdFlags, Mode, SealFlags, fchmod, fcntl_add_seals, ftruncate, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use super::environment::Environment;
use super::ring::Control;
use crate::host::at;
use crate::lock;

/// Above the sanitizers' shadow memory, and below executables.
const ZONE: Range<usize> = 0x1100_0000_0000..0x5000_0000_0000;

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
}

/// What one of them has. Nothing is given back: a runtime's devices last as long as its process.
pub struct Quarters {
    pub memory: Area,
    /// For the child's own mappings.
    pub private: Extent,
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
    // SAFETY: the caller's contract.
    let _ = unsafe { munmap(at(range.start), range.len()) };
}

pub fn is_for_devices(addr: usize) -> bool {
    ZONE.contains(&addr)
}

fn memory_size() -> usize {
    let system = rustix::system::sysinfo();
    ((system.totalram + system.totalswap) * u64::from(system.mem_unit)) as usize
}

fn failed(error: impl Into<io::Error>) -> Error {
    let advice = "An isolated device needs no limit on address space (ulimit -v)";
    Error::system("set addresses aside", format_args!("{}. {advice}", error.into()))
}

impl From<&Range<usize>> for Extent {
    fn from(range: &Range<usize>) -> Self {
        Self { begin: range.start, len: range.len() }
    }
}

impl Extent {
    /// Reserves the next free part of the zone.
    fn take(len: usize) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(ZONE.start);
        let len = len.next_multiple_of(1 << 30);
        loop {
            let extent = Self { begin: NEXT.fetch_add(len, Relaxed), len };
            match reserve(&extent.range()) {
                _ if extent.range().end > ZONE.end => {
                    return Err(failed(io::ErrorKind::OutOfMemory));
                }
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
    fn new(file: &OwnedFd, in_place: bool) -> Result<Self> {
        // Twice the memory leaves room for gaps.
        let extent = Extent::take(2 * memory_size())?;
        let window = extent.map(file, in_place).map_err(failed)?;
        let mut free = FreeRanges::default();
        free.insert(extent.range());
        Ok(Self {
            extent,
            window,
            free: free.into(),
            huge_from: usize::MAX,
            ready: 0,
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
        if len.saturating_add(self.extent.len - free.bytes()) > memory_size() {
            return None;
        }
        let is_huge = len >= self.huge_from;
        let align = layout.align().max(if is_huge { 2 << 20 } else { PAGE });
        let addr = free.take(len, align)?;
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
            let make = || {
                let file =
                    memfd_create("davit-devices", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
                fchmod(&file, Mode::RUSR | Mode::WUSR)?;
                ftruncate(&file, ZONE.len() as u64)?;
                // Or else a child could make the host fault, by shortening it.
                fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL).map(|()| file)
            };
            let file = make().map_err(|error| Error::system("make the devices' memory", error))?;
            Ok(Space { common: Area::new(&file, true)?, file })
        });
        SPACE.as_ref().map_err(Clone::clone)
    }
}

impl Quarters {
    pub fn new(environment: Environment, cores: usize) -> Result<Self> {
        let (file, control) = (&Space::get()?.file, Extent::take(size_of::<Control>())?);
        control.map(file, true).map_err(failed)?;
        // Threads' stacks and heaps take many addresses, and little memory.
        let private = Extent::take(2 * memory_size() + (256 << 30) + cores * (16 << 30))?;
        let Environment { huge_from, ready, .. } = environment;
        let memory = Area { huge_from, ready, ..Area::new(file, false)? };
        if ready > memory_size() {
            return Err(Error::invalid("MIC_BUFFERSIZE is more than the machine's memory"));
        }
        // SAFETY: the advice, if it is taken, changes no content.
        let _ = unsafe { madvise(at(memory.window), ready, Advice::LinuxPopulateWrite) };
        Ok(Self { memory, private, control, environment })
    }
}
