//! One device's private copy of a shared object, loaded from memory.

use std::ffi::CStr;
use std::sync::Arc;

use davit_engine::backend::{Export, LoadContext, Module, Symbol};
use davit_engine::{Cause, DeviceAddr, Error, HostAddr, KernelId, Result};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustc_hash::FxHashMap;

use super::elf::{self, Linkage, Named};
use super::files::ImageFile;
use super::floats::{self, Controls};
use super::host_runtime::HostRuntime;
use super::kernel::{Code, Kernel, Shared};
use super::openmp::{self, Survey, flang};
use super::tables::{self, Tables};
use super::{Options, gcc, grid, scheduler, store, thunks};

pub(super) struct Image {
    kernels: FxHashMap<String, Kernel>,
    globals: FxHashMap<String, (DeviceAddr, usize)>,
    _library: Library,
    _file: Option<Arc<ImageFile>>,
    /// For the line of a fault.
    _contents: Option<Arc<memmap2::Mmap>>,
}

/// The starts of the names of functions in which one thread waits for another. A fibre that did so would
/// block the one that it waits for.
const BLOCKING: [&str; 8] = [
    "pthread_cond_",
    "pthread_barrier_",
    "pthread_rwlock_",
    "cnd_",
    "sem_",
    "mtx_",
    "_ZNSt18condition_variable",
    "_ZNSt28__atomic_futex_unsigned_base",
];

/// Whose OpenMP runtime an image's own code calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OpenMp {
    Unused,
    Device,
    Host,
    /// The device's, through libgomp's names. The rest of such an image is the host's code, and never runs.
    Gcc,
}

pub(super) fn stem(library: &str) -> &str {
    library.split_once(".so").map_or(library, |(stem, _)| stem)
}

fn names(all: &[Named]) -> impl Iterator<Item = &str> + Clone {
    all.iter().map(|it| &*it.name)
}

impl OpenMp {
    fn find_routine(self, name: &str) -> Option<(usize, openmp::Calls)> {
        match self {
            Self::Gcc => openmp::find_gcc_s_routine(name),
            Self::Device => openmp::find_routine(name),
            _ => name.starts_with("__davit_check_").then(|| openmp::find_routine(name))?,
        }
    }

    fn of(linkage: &Linkage) -> Self {
        let mut imports = names(&linkage.imports);
        // Outside a target region, OpenMP has `threadprivate`, which needs system threads.
        let may_have_threadprivate = linkage.has_thread_locals
            && !linkage
                .definitions
                .iter()
                .any(|it| it.symbol.name.starts_with("__omp_offloading_"));
        let is_served = |name: &str| {
            ["omp", "__kmpc_", "__davit_check_"].iter().any(|it| name.starts_with(it))
                && openmp::find_routine(name).is_some()
        };
        // ThreadSanitizer follows system threads, and libomp can tell it how it orders them.
        let is_sanitized = imports.clone().any(|name| name == "__tsan_func_entry");
        let may_block = imports.clone().any(|name| BLOCKING.iter().any(|it| name.starts_with(it)));
        let needs_system_threads = may_have_threadprivate || is_sanitized || may_block;
        match (imports.clone().any(openmp::is_unknown_entry), imports.any(is_served)) {
            (false, false) => Self::Unused,
            (false, true) if !needs_system_threads => Self::Device,
            _ => Self::Host,
        }
    }
}

pub(super) fn find(library: &Library, name: &str) -> Option<HostAddr> {
    // SAFETY: any symbol can be taken as an untyped address.
    let symbol = unsafe { library.get::<*const ()>(name) }.ok()?;
    Some(HostAddr::of(*symbol)).filter(|&addr| addr != HostAddr(0))
}

impl Image {
    /// # Safety
    /// Loading and unloading the image, and the libraries that it needs, must be sound.
    pub unsafe fn load(
        mut image: Vec<u8>,
        load_context: LoadContext<'_>,
        options: &Options,
    ) -> Result<Self> {
        let LoadContext { number, shared: load, .. } = load_context;
        let linkage = Linkage::read(&image).map_err(|error| Cause::BadImage(error.to_string()))?;
        // An executable uses its own definitions anyway, and some are to be copied from a library's.
        if !(gcc::is_copy(&image) && tables::is_executable(&image)) {
            linkage.definitions.iter().for_each(|definition| elf::protect(&mut image, definition));
        }
        for library in
            linkage.libraries.iter().filter(|library| stem(&library.name) == "libomptarget")
        {
            if let Some(name) = &options.libomptarget {
                elf::rename(&mut image, library, name);
            }
        }
        let openmp = if gcc::is_copy(&image) { OpenMp::Gcc } else { OpenMp::of(&linkage) };
        redirect(&mut image, &linkage, openmp, [number, options.offload_number]);

        // The loader takes one path for one library, and runs its constructors once.
        let file = load.share(|| {
            store(&image, &options.images).map_err(|error| Error::system("store the image", error))
        })?;
        // One that was linked with `-ffast-math` has a constructor that changes them.
        let _controls = Controls::preserve();
        // SAFETY: the image's constructors and destructors, and its libraries', are sound to run.
        let library = unsafe { open(&file.path) }?;
        let loaded = Self::index(library, linkage, &image, openmp)?;
        Ok(Self { _contents: file.publish(), _file: file.must_stay.then_some(file), ..loaded })
    }

    /// The process's own executable, whose file is `image`.
    pub fn of_executable(image: &[u8]) -> Result<Self> {
        let linkage = Linkage::read(image).map_err(|error| Cause::BadImage(error.to_string()))?;
        let openmp =
            if OpenMp::of(&linkage) == OpenMp::Unused { OpenMp::Unused } else { OpenMp::Host };
        Self::index(Library::this(), linkage, image, openmp)
    }

    /// One whose kernels, which are the program's symbols, all call `runner`.
    pub fn in_place([runner, region]: [HostAddr; 2], context: LoadContext<'_>) -> Self {
        let LoadContext { number, symbols, .. } = context;
        let shared =
            Arc::new(Shared { is_gcc_s: true, in_place: [region.0, number], ..Shared::default() });
        let kernel = |it: &Symbol| {
            (
                it.name.to_string(),
                Kernel::new(it.name.to_string(), Code::Function(runner, None), &shared),
            )
        };
        let (kernels, globals) = (symbols.iter().map(kernel).collect(), FxHashMap::default());
        Self { kernels, globals, _library: Library::this(), _file: None, _contents: None }
    }

    /// Finds what a library that has been loaded offers.
    fn index(library: Library, linkage: Linkage, image: &[u8], openmp: OpenMp) -> Result<Self> {
        let (mut kernels, mut globals) = (FxHashMap::default(), FxHashMap::default());
        let (library, base) = with_base(library);
        // SAFETY: the kernels are dropped before the library.
        let shared = Arc::new(unsafe { describe(&library, base, &linkage, image, openmp) });
        let mut add = |symbol: String, code| {
            kernels.insert(symbol.clone(), Kernel::new(symbol, code, &shared));
        };
        let is_flang_s = names(&linkage.imports).any(|name| name == "__kmpc_target_init");
        if openmp == OpenMp::Gcc {
            // SAFETY: the image is loaded there.
            let tables = unsafe { gcc::Tables::read(image, base) }.unwrap_or_default();
            tables
                .regions
                .into_iter()
                .for_each(|(name, entry)| add(name, Code::Function(entry, None)));
            globals.extend(
                tables
                    .variables
                    .into_iter()
                    .map(|(name, it, _)| (name, (DeviceAddr(it.start), it.len()))),
            );
        }
        for definition in linkage.definitions.into_iter().filter(|_| openmp != OpenMp::Gcc) {
            let name = definition.symbol.name;
            let Some(addr) = find(&library, &name) else { continue };
            match (definition.size, name.strip_suffix(davit_common::grid::DESCRIPTOR_SUFFIX)) {
                (None, _) => {
                    let environment =
                        || find(&library, &format!("{name}{}", flang::ENVIRONMENT_SUFFIX));
                    // SAFETY: that is what flang gives this name.
                    let flang =
                        is_flang_s.then(environment).flatten().map(|it| unsafe { *it.as_ptr() });
                    add(name, Code::Function(addr, flang));
                }
                (Some(size), Some(name)) => {
                    // SAFETY: that is the object's size, and the library is dropped last.
                    let code = Code::Grid(unsafe { grid::Kernel::new(name, addr, size) }?.into());
                    add(name.into(), code);
                }
                (Some(size), None) => drop(globals.insert(name, (DeviceAddr(addr.0), size))),
            }
        }
        let tables = Tables::read(image);
        // SAFETY: a table's entries have terminated names, but for the 0 and -1 that mark its ends.
        unsafe {
            for &(place, count, has_variables) in &tables.places {
                let entries = std::slice::from_raw_parts(
                    HostAddr(base + place).as_ptr::<[usize; 2]>(),
                    count,
                );
                for &[name, addr] in entries.iter().filter(|[name, _]| name.wrapping_add(1) > 1) {
                    let name = CStr::from_ptr(HostAddr(name).as_ptr()).to_string_lossy().into();
                    let size = tables.sizes.get(&addr.wrapping_sub(base)).copied().unwrap_or(0);
                    match has_variables {
                        true => drop(globals.insert(name, (DeviceAddr(addr), size))),
                        false => add(name, Code::Function(HostAddr(addr), None)),
                    }
                }
            }
        }
        Ok(Self { kernels, globals, _library: library, _file: None, _contents: None })
    }
}

thread_local! {
    /// Whether the thread may be in an image's constructors.
    pub(super) static IS_LOADING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// # Safety
/// Loading the library must be sound.
unsafe fn open(path: &std::path::Path) -> Result<Library> {
    // SAFETY: the image's constructors and destructors, and its libraries', are sound to run.
    let (outer, library) =
        (IS_LOADING.replace(true), unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) });
    IS_LOADING.set(outer);
    library.map_err(|error| {
        let reason =
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Cause::BadImage(reason).into()
    })
}

/// A library, and how far the loader has moved it.
fn with_base(library: Library) -> (Library, usize) {
    let (handle, mut record) = (library.into_raw(), std::ptr::null::<usize>());
    // SAFETY: the handle is live, and the loader's record of it starts with that distance.
    unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut record).cast());
        (Library::from_raw(handle), *record)
    }
}

/// Binds the image's imports to the device's OpenMP runtime, and makes its device queries answer with
/// these numbers: OpenMP's, and that of Intel's API.
fn redirect(
    image: &mut [u8],
    linkage: &Linkage,
    openmp: OpenMp,
    [number, offload_number]: [usize; 2],
) {
    for import in &linkage.imports {
        let target = match import.name.trim_end_matches('_') {
            "omp_get_device_num" | "_Offload_get_physical_device_number" => {
                thunks::constant(number)
            }
            "_Offload_get_device_number" => thunks::constant(offload_number),
            "omp_is_initial_device" => thunks::constant(0),
            _ => openmp.find_routine(&import.name).map(|it| HostAddr(it.0)),
        };
        if let Some(addr) = &target {
            elf::bind(image, import, addr.0);
        }
    }
}

/// # Safety
/// The library is the image, loaded at `base`, and outlives the result.
unsafe fn describe(
    library: &Library,
    base: usize,
    linkage: &Linkage,
    image: &[u8],
    openmp: OpenMp,
) -> Shared {
    let imports = names(&linkage.imports);
    let catches = imports.clone().any(|name| name == "__cxa_begin_catch");
    let exceptions = catches.then(|| find(library, "__cxa_get_globals")).flatten();
    let code = scheduler::Code {
        text: base + linkage.text.start..base + linkage.text.end,
        changes_floats: floats::may_change(
            image,
            imports.clone(),
            names(&linkage.libraries).map(stem),
        ),
        // SAFETY: that is the function's type in the C++ ABI.
        exceptions: exceptions.map(|it| unsafe {
            std::mem::transmute::<*mut (), scheduler::Exceptions>(it.as_ptr())
        }),
    };
    let host_runtime = match openmp {
        OpenMp::Host => HostRuntime::of(library).or_else(|| HostRuntime::of(&Library::this())),
        OpenMp::Gcc => None,
        _ => HostRuntime::behind(library, names(&linkage.libraries), imports.clone()),
    };
    let (uses_openmp, is_gcc_s) =
        (matches!(openmp, OpenMp::Device | OpenMp::Gcc), openmp == OpenMp::Gcc);
    // SAFETY: the image is loaded at `base`, and stays so for longer than the survey.
    let survey = uses_openmp.then(|| unsafe {
        Survey::new(image, base, imports.filter_map(|it| openmp.find_routine(it)))
    });
    Shared {
        code,
        uses_openmp,
        is_gcc_s,
        in_place: [0; 2],
        survey: survey.unwrap_or_default(),
        host_runtime,
    }
}

impl Module for Image {
    fn kernel(&self, name: &str) -> Result<Option<KernelId>> {
        Ok(self.kernels.get(name).map(|kernel| KernelId(HostAddr::of(kernel).0)))
    }

    fn global(&self, name: &str) -> Result<Option<(DeviceAddr, usize)>> {
        Ok(self.globals.get(name).copied())
    }

    fn function_address(&self, name: &str) -> Option<DeviceAddr> {
        match self.kernels.get(name)?.code {
            Code::Function(addr, None) => Some(DeviceAddr(addr.0)),
            Code::Function(..) | Code::Grid(_) => None,
        }
    }

    fn exports(&self) -> Result<Vec<Export>> {
        let kernels = self.kernels.keys().map(|name| (name, None));
        let globals = self.globals.iter().map(|(name, &(_, size))| (name, Some(size)));
        Ok(kernels.chain(globals).map(|(name, size)| Export { name: name.clone(), size }).collect())
    }
}
