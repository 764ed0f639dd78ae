//! One device's private copy of a shared object, loaded from memory.

use std::ffi::CStr;
use std::fs::File;
use std::sync::Arc;

use davit_engine::backend::{Export, Module, Signature};
use davit_engine::{
    Cause, DeviceAddr, Error, Geometry, HostAddr, KernelId, Result, Value, Workers,
};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustc_hash::FxHashMap;

use super::elf::{self, Linkage};
use super::floats::{self, Controls};
use super::handover::{Policy, Teams};
use super::tables::Tables;
use super::teams::{Choices, Routines};
use super::{Keeping, Options, flang, grid, store, thunks};

/// Libraries that never call an OpenMP runtime on a kernel's behalf.
const PLAIN_LIBRARIES: [&str; 15] = [
    "ld-linux-x86-64",
    "libatomic",
    "libc",
    "libc++",
    "libc++abi",
    "libdavit",
    "libdl",
    "libgcc_s",
    "libm",
    "libmvec",
    "libomptarget",
    "libpthread",
    "librt",
    "libstdc++",
    "libunwind",
];
const OPENMP_RUNTIMES: [&str; 3] = ["libomp", "libiomp5", "libgomp"];

pub(super) struct Image {
    kernels: FxHashMap<String, Kernel>,
    globals: FxHashMap<String, (DeviceAddr, usize)>,
    _library: Library,
    _file: Option<File>,
}

/// A [`KernelId`] is the address of one of these, in an image's map, which never changes.
pub(super) struct Kernel {
    pub symbol: String,
    code: Code,
    policy: Policy,
    /// See [`floats::may_change`].
    changes_floats: bool,
    /// Those of its OpenMP runtime.
    routines: Option<Arc<Routines>>,
}

enum Code {
    /// It is called once.
    Function(HostAddr),
    /// It is called once for each team.
    League(HostAddr, flang::Environment),
    Grid(Box<grid::Kernel>),
}

impl Kernel {
    /// # Safety
    /// The id is from an image that stays loaded while the result is used.
    #[inline]
    pub unsafe fn from_id<'a>(id: KernelId) -> &'a Self {
        // SAFETY: the caller's contract, and the type's description.
        unsafe { &*HostAddr(id.0).as_ptr() }
    }

    pub fn signature(&self) -> Option<&Signature> {
        match &self.code {
            Code::Function(_) | Code::League(..) => None,
            Code::Grid(kernel) => Some(&kernel.signature),
        }
    }

    /// Whether it is a target region with a limit on its threads. One with teams sets that itself.
    #[inline]
    fn is_limited(&self, Geometry { teams, threads, .. }: &Geometry) -> bool {
        (threads[0] > 0 && teams[0] == 1)
            && (self.routines.is_some() && self.symbol.starts_with("__omp_offloading_"))
    }

    /// # Safety
    /// The kernel is sound to run in that shape with `args`.
    #[inline]
    pub unsafe fn run(
        &self,
        geometry: &Geometry,
        args: &[Value],
        workers: &Workers,
        teams: &Choices,
    ) -> Result<()> {
        let (mut result, routines) = (Ok(()), self.routines.as_ref().filter(|_| teams.has_any()));
        let policy = if routines.is_some() { Policy::OnWorker } else { self.policy };
        let _callers = self.changes_floats.then(Controls::now);
        policy.run(workers, || {
            let _own = self.changes_floats.then(Controls::now);
            routines.inspect(|routines| teams.apply(routines));
            // SAFETY: the caller's contract.
            unsafe {
                match &self.code {
                    Code::Function(entry) if self.is_limited(geometry) => {
                        let kernel = || super::call::call(*entry, args);
                        super::libomp::with_thread_limit(geometry.threads[0], kernel);
                    }
                    Code::Function(entry) => super::call::call(*entry, args),
                    Code::League(entry, environment) => environment.run(*entry, geometry, args),
                    Code::Grid(kernel) => result = kernel.run(geometry, args, workers),
                }
            }
        })?;
        result
    }
}

fn stem(library: &str) -> &str {
    library.split_once(".so").map_or(library, |(stem, _)| stem)
}

/// Whether flang compiled any of an image's kernels.
fn is_flang_s(linkage: &Linkage) -> bool {
    linkage.imports.iter().any(|import| import.name == "__kmpc_target_init")
}

pub(super) fn find(library: &Library, name: &str) -> Option<HostAddr> {
    // SAFETY: any symbol can be taken as an untyped address.
    let symbol = unsafe { library.get::<*const ()>(name) }.ok()?;
    Some(HostAddr::of(*symbol)).filter(|&addr| addr != HostAddr(0))
}

impl Image {
    /// # Safety
    /// Loading and unloading the image, and the libraries that it needs, must be sound.
    pub unsafe fn load(mut image: Vec<u8>, number: usize, options: &Options) -> Result<Self> {
        let linkage = Linkage::read(&image).map_err(|error| Cause::BadImage(error.to_string()))?;
        linkage.definitions.iter().for_each(|definition| elf::protect(&mut image, definition));
        for library in
            linkage.libraries.iter().filter(|library| stem(&library.name) == "libomptarget")
        {
            options.libomptarget.inspect(|name| elf::rename(&mut image, library, name));
        }
        // SAFETY: the caller's contract.
        let (policy, routines) = unsafe { redirect_openmp(&mut image, &linkage, number, options) }?;

        let (file, path) = store(&image, &options.images)
            .map_err(|error| Error::system("store the image", error))?;
        // One that was linked with `-ffast-math` has a constructor that changes them.
        let _controls = Controls::now();
        // SAFETY: the caller's contract.
        let library = unsafe { open(&path) }?;
        let loaded = Self::index(library, linkage, &image, policy, routines)?;
        Ok(Self { _file: (options.images == Keeping::Open).then_some(file), ..loaded })
    }

    /// The process's own executable, whose file is `image`.
    pub fn of_executable(image: &[u8]) -> Result<Self> {
        let linkage = Linkage::read(image).map_err(|error| Cause::BadImage(error.to_string()))?;
        let library = Library::this();
        // SAFETY: what an executable needs is never unloaded.
        let routines = unsafe { Routines::new(|name| find(&library, name)) };
        Self::index(library, linkage, image, Policy::OnCaller, routines)
    }

    /// Finds what a library that has been loaded offers.
    fn index(
        library: Library,
        linkage: Linkage,
        image: &[u8],
        policy: Policy,
        routines: Option<Routines>,
    ) -> Result<Self> {
        let (mut kernels, mut globals) = (FxHashMap::default(), FxHashMap::default());
        let (routines, tables) = (routines.map(Arc::new), Tables::read(image));
        let changes_floats = floats::may_change(image, linkage.imports.iter().map(|it| &*it.name));
        let mut add = |symbol: String, code| {
            kernels.insert(
                symbol.clone(),
                Kernel { symbol, code, policy, changes_floats, routines: routines.clone() },
            );
        };
        let is_flang_s = is_flang_s(&linkage);
        for definition in linkage.definitions {
            let name = definition.symbol.name;
            let Some(addr) = find(&library, &name) else { continue };
            match (definition.size, name.strip_suffix(grid::DESCRIPTOR_SUFFIX)) {
                (None, _) if is_flang_s => {
                    let found = find(&library, &format!("{name}{}", flang::ENVIRONMENT_SUFFIX));
                    // SAFETY: that is what flang gives this name.
                    let league = |it: HostAddr| Code::League(addr, unsafe { *it.as_ptr() });
                    add(name, found.map_or(Code::Function(addr), league));
                }
                (None, _) => add(name, Code::Function(addr)),
                (Some(size), Some(name)) => {
                    // SAFETY: that is the object's size, and the library is dropped last.
                    let code = Code::Grid(unsafe { grid::Kernel::new(name, addr, size) }?.into());
                    add(name.into(), code);
                }
                (Some(size), None) => drop(globals.insert(name, (DeviceAddr(addr.0), size))),
            }
        }
        let (handle, mut record) = (library.into_raw(), std::ptr::null::<usize>());
        // SAFETY: the handle is live, and the loader's record of it starts with how far it was moved.
        // A table's entries have terminated names, but for the 0 and -1 that mark its ends.
        unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut record).cast());
            for &(place, count, has_variables) in &tables.places {
                let entries = std::slice::from_raw_parts(
                    HostAddr(*record + place).as_ptr::<[usize; 2]>(),
                    count,
                );
                for &[name, addr] in entries.iter().filter(|[name, _]| name.wrapping_add(1) > 1) {
                    let name = CStr::from_ptr(HostAddr(name).as_ptr()).to_string_lossy().into();
                    let size = tables.sizes.get(&addr.wrapping_sub(*record)).copied().unwrap_or(0);
                    match has_variables {
                        true => drop(globals.insert(name, (DeviceAddr(addr), size))),
                        false => add(name, Code::Function(HostAddr(addr))),
                    }
                }
            }
            Ok(Self { kernels, globals, _library: Library::from_raw(handle), _file: None })
        }
    }
}

/// # Safety
/// Loading the library must be sound.
unsafe fn open(path: &std::path::Path) -> Result<Library> {
    // SAFETY: the caller's contract.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
        let reason =
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Cause::BadImage(reason).into()
    })
}

/// Makes the image's device queries answer for the device, and puts a gate in front of its
/// other calls to the OpenMP runtime. Returns how its kernels have to be started, and how to
/// change their settings.
///
/// # Safety
/// Loading the OpenMP runtime that the image needs must be sound.
unsafe fn redirect_openmp(
    image: &mut [u8],
    linkage: &Linkage,
    number: usize,
    options: &Options,
) -> Result<(Policy, Option<Routines>)> {
    let stems = || linkage.libraries.iter().map(|library| stem(&library.name));
    let mut sees_every_call =
        stems().all(|stem| PLAIN_LIBRARIES.contains(&stem) || OPENMP_RUNTIMES.contains(&stem));
    let mut scopes = vec![Library::this()];
    if let Some(runtime) =
        linkage.libraries.iter().find(|library| OPENMP_RUNTIMES.contains(&stem(&library.name)))
    {
        // SAFETY: the caller's contract.
        match unsafe { open(runtime.name.as_ref()) } {
            Ok(library) => scopes.push(library),
            // Only the image's own run path finds it.
            Err(_) => sees_every_call = false,
        }
    }
    let resolve = |name: &str| scopes.iter().find_map(|scope| find(scope, name));

    let is_flang_s = is_flang_s(linkage);
    let mut calls_openmp = is_flang_s;
    for import in &linkage.imports {
        let target = match import.name.trim_end_matches('_') {
            "omp_get_device_num" | "_Offload_get_physical_device_number" => {
                thunks::constant(number)
            }
            "_Offload_get_device_number" => thunks::constant(options.offload_number),
            "omp_is_initial_device" => thunks::constant(0),
            name if super::handover::can_tell_its_team(name) => {
                calls_openmp = true;
                resolve(&import.name).and_then(thunks::gate)
            }
            name => match flang::replacement(name) {
                Some(replacement) if is_flang_s => Some(replacement),
                _ => continue,
            },
        };
        match target {
            Some(addr) => elf::bind(image, import, addr.0),
            None => sees_every_call = false,
        }
    }
    // SAFETY: these are OpenMP's routines of those names.
    let (teams, routines) = unsafe { (Teams::new(resolve), Routines::new(resolve)) };
    // The gates and `teams` point into the runtime for good.
    scopes.into_iter().for_each(|scope| _ = scope.into_raw());
    let policy = match teams {
        _ if options.cores != crate::host::cores() => Policy::OnWorker,
        Some(teams) if !sees_every_call => Policy::HandOverAtStart(teams),
        Some(teams) if calls_openmp => Policy::HandOverAtGate(teams),
        _ => Policy::OnCaller,
    };
    Ok((policy, routines.filter(|_| calls_openmp || !sees_every_call)))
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
            Code::Function(addr) => Some(DeviceAddr(addr.0)),
            Code::League(..) | Code::Grid(_) => None,
        }
    }

    fn exports(&self) -> Result<Vec<Export>> {
        let kernels = self.kernels.keys().map(|name| (name, None));
        let globals = self.globals.iter().map(|(name, &(_, size))| (name, Some(size)));
        Ok(kernels.chain(globals).map(|(name, size)| Export { name: name.clone(), size }).collect())
    }
}
