//! Images, their kernels and globals, and launches.

use std::collections::HashMap;
use std::ffi::{CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, LazyLock, Mutex};

use davit_backends::lock;
use davit_engine::interface::{Arena, Arg, Context, Handle, Item, Operation, Owned, PerThread};
use davit_engine::{Error, Geometry, HostAddr, Kernel, Library, MapFlags, Result, Value};

use super::queues::davit_queue;
use super::status::{davit_status, status};
use crate::convert::{
    self, array, handle, null, opaque, optional_queue, out, range, read_struct, text,
};

#[doc(hidden)]
pub struct davit_image_s;
/// An image loaded on one device, with its own copy of its globals.
pub type davit_image = *mut davit_image_s;
#[doc(hidden)]
pub struct davit_kernel_s;
/// A kernel. The handle ends with its image.
pub type davit_kernel = *mut davit_kernel_s;

struct Image {
    library: Library,
    kernels: Mutex<HashMap<String, Owned<Kernel>>>,
}

static IMAGES: LazyLock<Arc<Arena<Image>>> = LazyLock::new(|| Arena::new("image"));
static KERNELS: LazyLock<Arc<Arena<Kernel>>> = LazyLock::new(|| Arena::new("kernel"));

/// The kernels that a thread has launched lately, the latest last. Resolving a handle writes to its slot,
/// which threads that launch the same kernel would pass between their cores. Each thread's references
/// have counts of their own.
type RecentKernels = Mutex<Vec<(Handle, Arc<Kernel>)>>;
static RECENT: LazyLock<PerThread<RecentKernels>> = LazyLock::new(PerThread::default);
const MOST_RECENT: usize = 16;

#[inline]
fn resolve(handle: Handle) -> Result<Arc<Kernel>> {
    let mut recent = lock(RECENT.own());
    if let Some((_, kernel)) = recent.iter().rfind(|(known, _)| *known == handle) {
        return Ok(Arc::clone(kernel));
    }
    // Under the lock, so that an unload either makes this fail or finds the kernel in the list.
    let kernel = Arc::new(KERNELS.get(handle)?.clone());
    recent.push((handle, Arc::clone(&kernel)));
    let oldest = (recent.len() > MOST_RECENT).then(|| recent.remove(0));
    drop((recent, oldest));
    Ok(kernel)
}

impl Drop for Image {
    fn drop(&mut self) {
        lock(&self.kernels).clear();
        for recent in RECENT.iter() {
            // The last reference unloads its image, which must not happen under the lock.
            let forgotten = std::mem::take(&mut *lock(recent));
            drop(forgotten);
        }
    }
}

/// The most arguments that a launch can have.
pub const DAVIT_MAX_ARGS: usize = 4096;

/// How to pass a kernel argument.
pub type davit_arg_kind = u64;
/// Any integer, from `integer`.
pub const DAVIT_ARG_INT: davit_arg_kind = 1;
/// An address as it is, from `pointer`.
pub const DAVIT_ARG_POINTER: davit_arg_kind = 2;
/// The device address that the host address in `pointer` is mapped to when the kernel starts.
pub const DAVIT_ARG_MAPPED: davit_arg_kind = 3;
/// A `float`, from `real`.
pub const DAVIT_ARG_FLOAT: davit_arg_kind = 4;
/// A `double`, from `real`.
pub const DAVIT_ARG_DOUBLE: davit_arg_kind = 5;

/// The address of a `davit_team`, as the first argument. The kernel is then called once for each
/// team of its shape, across the cores of a `cpu` or `isolated` device.
pub const DAVIT_ARG_TEAM: davit_arg_kind = 6;

/// What tells a call of a kernel with a `DAVIT_ARG_TEAM` which team it is.
#[repr(C)]
pub struct davit_team {
    /// The size of this struct in the library's release.
    pub struct_size: usize,
    /// The team's place along each axis.
    pub index: [u32; 3],
    /// The teams along each axis: the shape's, or one for each core if that names none.
    pub count: [u32; 3],
    /// The shape's threads, which the kernel is left to loop over.
    pub threads: [u32; 3],
    /// The shape's `shared_bytes` of memory for this team, aligned to 64 bytes and not initialised.
    pub shared: *mut c_void,
}

const _: () = assert!(size_of::<davit_team>() == size_of::<davit_engine::backend::TeamInfo>());

/// The value of a kernel argument.
#[repr(C)]
#[derive(Clone, Copy)]
pub union davit_value {
    /// An integer.
    pub integer: i64,
    /// An address.
    pub pointer: *const c_void,
    /// A floating-point number.
    pub real: f64,
}

/// A kernel argument; see `davit_arg_int` and its siblings. It grows by new kinds, never in size.
#[repr(C)]
pub struct davit_arg {
    /// How to pass it.
    pub kind: davit_arg_kind,
    /// What to pass.
    pub value: davit_value,
}

/// The shape of a launch. Zero leaves a choice to the device. A `cpu` device ignores it, and calls
/// the kernel once, unless the first argument is a `DAVIT_ARG_TEAM`.
#[repr(C)]
pub struct davit_shape {
    /// Set this to `sizeof(davit_shape)`.
    pub struct_size: usize,
    /// Teams, or blocks, along each axis.
    pub teams: [u32; 3],
    /// Threads in a team along each axis.
    pub threads: [u32; 3],
    /// Bytes of memory that each team shares.
    pub shared_bytes: u64,
}

/// A kernel or global of an image.
#[repr(C)]
pub struct davit_entry {
    /// The size of this struct in the library's release.
    pub struct_size: usize,
    /// Its name.
    pub name: *const c_char,
    /// A global's size in bytes.
    pub size: usize,
    /// 1 for a kernel, 0 for a global.
    pub is_kernel: u64,
}

/// Is shown one entry, which is valid until it returns.
pub type davit_entry_visitor =
    Option<unsafe extern "C" fn(entry: *const davit_entry, data: *mut c_void)>;

/// # Safety
/// `image` is null or writable.
unsafe fn load(image: *mut davit_image, library: impl FnOnce() -> Result<Library>) -> davit_status {
    status(|| {
        // SAFETY: the result's pointer is null or writable.
        let image = unsafe { out(image, "image")? };
        image.set(opaque(IMAGES.insert(Image { library: library()?, kernels: Mutex::default() })?))
    })
}

/// Loads an image, and runs its constructors. For a `cpu` device that is any shared object, and each
/// function that it exports is a kernel. The bytes are copied. Any thread; blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_image_load(
    device: i32,
    bytes: *const c_void,
    size: usize,
    image: *mut davit_image,
) -> davit_status {
    // SAFETY: the name or bytes are readable and the result's place is null or writable, and the
    // program vouches for the code that it loads.
    unsafe {
        load(image, || {
            Library::load(convert::device(device)?, array(bytes.cast::<u8>(), size, "bytes")?)
        })
    }
}

/// As `davit_image_load`, from a regular file. Any thread; blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_image_load_file(
    device: i32,
    path: *const c_char,
    image: *mut davit_image,
) -> davit_status {
    // SAFETY: the name or bytes are readable and the result's place is null or writable, and the
    // program vouches for the code that it loads.
    unsafe {
        load(image, || {
            Library::open(
                convert::device(device)?,
                OsStr::from_bytes(text(path, "path")?.to_bytes()).as_ref(),
            )
        })
    }
}

/// Ends an image's handle and those of its kernels. It is unloaded once the work that is already in
/// queues is done. Any thread; does not wait for that.
#[unsafe(no_mangle)]
pub extern "C" fn davit_image_unload(image: davit_image) -> davit_status {
    status(|| IMAGES.remove(handle(image)).map(drop))
}

/// Shows `visit` each kernel and global, by name. It may call Davit. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_image_entries(
    image: davit_image,
    visit: davit_entry_visitor,
    data: *mut c_void,
) -> davit_status {
    status(|| {
        let (visit, exports) =
            (visit.ok_or_else(|| null("visit"))?, IMAGES.get(handle(image))?.library.exports()?);
        for export in exports {
            let name = CString::new(export.name).unwrap_or_default();
            let (size, is_kernel) = (export.size.unwrap_or(0), export.size.is_none().into());
            // SAFETY: the program's own function and data.
            unsafe {
                visit(
                    &davit_entry {
                        struct_size: size_of::<davit_entry>(),
                        name: name.as_ptr(),
                        size,
                        is_kernel,
                    },
                    data,
                )
            };
        }
        Ok(())
    })
}

/// Finds a kernel by its symbol name. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_image_kernel(
    image: davit_image,
    name: *const c_char,
    kernel: *mut davit_kernel,
) -> davit_status {
    status(|| {
        // SAFETY: the name is null or terminated, and the results' places are null or writable.
        let (name, kernel) =
            unsafe { (text(name, "name")?.to_string_lossy(), out(kernel, "kernel")?) };
        let image = IMAGES.get(handle(image))?;
        let mut kernels = lock(&image.kernels);
        if !kernels.contains_key(&*name) {
            kernels.insert(name.to_string(), KERNELS.lend(image.library.kernel(&name)?)?);
        }
        kernel.set(opaque(kernels[&*name].handle()))
    })
}

/// Finds a global's device address and, unless `size` is NULL, its size. Any thread; does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_image_global(
    image: davit_image,
    name: *const c_char,
    address: *mut *mut c_void,
    size: *mut usize,
) -> davit_status {
    // SAFETY: the name is null or terminated, and the results' places are null or writable.
    status(|| unsafe {
        let (addr, len) =
            IMAGES.get(handle(image))?.library.global(&text(name, "name")?.to_string_lossy())?;
        out(address, "address")?.set(HostAddr(addr.0).as_ptr())?;
        out(size, "size").map_or(Ok(()), |size| size.set(len))
    })
}

/// # Safety
/// The pointer is null or points to a shape.
#[inline]
unsafe fn geometry(shape: *const davit_shape) -> Result<Geometry> {
    if shape.is_null() {
        return Ok(Geometry::default());
    }
    // SAFETY: a pointer that is not null leads to a struct that starts with its size.
    let davit_shape { teams, threads, shared_bytes, .. } = unsafe { read_struct(shape, "shape")? };
    let shared_bytes = shared_bytes
        .try_into()
        .map_err(|_| Error::invalid(format!("no team can share {shared_bytes} bytes")))?;
    Ok(Geometry { teams, threads, shared_bytes, trip_count: 0 })
}

/// Runs a kernel on its image's device. `shape` may be NULL. Any thread; blocks if `queue` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn davit_launch(
    kernel: davit_kernel,
    shape: *const davit_shape,
    args: *const davit_arg,
    count: usize,
    queue: davit_queue,
) -> davit_status {
    // SAFETY: the shape and the arguments are readable, and the program vouches for its kernel and
    // arguments. Any bits are valid for each field of a value.
    status(|| unsafe {
        if count > DAVIT_MAX_ARGS {
            return Err(Error::invalid(format!(
                "`count` is {count}, and can be at most {DAVIT_MAX_ARGS}"
            )));
        }
        let (kernel, queue) = (resolve(handle(kernel))?, optional_queue(queue)?);
        let operation = Operation::Launch(kernel.id(), geometry(shape)?);
        Context::with_construct(|construct, context| {
            for (index, &davit_arg { kind, value }) in
                array(args, count, "args")?.iter().enumerate()
            {
                construct.args.push(match kind {
                    DAVIT_ARG_INT | DAVIT_ARG_POINTER => {
                        Arg::Value(Value::Word(value.integer as u64))
                    }
                    DAVIT_ARG_FLOAT => Arg::Value(Value::F32(value.real as f32)),
                    DAVIT_ARG_DOUBLE => Arg::Value(Value::F64(value.real)),
                    DAVIT_ARG_TEAM if index == 0 => Arg::Value(Value::Team),
                    DAVIT_ARG_TEAM => {
                        return Err(Error::invalid(format!(
                            "argument {index} is the team, which has to come first"
                        )));
                    }
                    DAVIT_ARG_MAPPED => {
                        construct.items.push(Item::new(
                            range(value.pointer, 0, "a mapped argument")?,
                            MapFlags::PRESENT,
                        ));
                        Arg::Mapped {
                            item: construct.items.len() - 1,
                            base: HostAddr::of(value.pointer),
                        }
                    }
                    _ => {
                        return Err(Error::invalid(format!(
                            "argument {index} is of no known kind: {kind}"
                        )));
                    }
                });
            }
            super::mapping::run(kernel.device(), &operation, construct, context, queue.as_deref())
        })
    })
}
