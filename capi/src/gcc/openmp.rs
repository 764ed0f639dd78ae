//! OpenMP's `target` constructs and device routines.

use std::ffi::c_void;

use davit_engine::interface::{Context, Operation};
use davit_engine::{Cause, Device, Geometry, HostAddr, HostRange, Result, tool};

use super::constructs::{self, begin_data, end_data, launch};
use super::libgomp::{Depend, HOST, Region, libgomp};
use super::rows::{Rows, Saved};
use super::translate::{Directive, Purpose};
use super::{in_place, links, or_die};
use crate::openmp::{devices, memory};

/// The default device, in a construct.
const DEFAULT: i32 = -1;
/// `omp_invalid_device`
const INVALID: i32 = -4;

const NOWAIT: u32 = 1;
const EXIT: u32 = 2;

#[inline]
extern "C" fn default_device() -> i32 {
    match (or_die(libgomp).default_device)() {
        // libgomp has chosen that, since it has no device of its own.
        INVALID if devices::is_mandatory() => 0,
        number => in_place::device().unwrap_or(number),
    }
}

/// The device that a construct runs on; `None` for the host.
#[inline(always)]
fn device_for(number: i32) -> Result<Option<&'static Device>> {
    /// As in libgomp, a number that is too high means the host.
    #[cold]
    fn elsewhere(number: i32, count: usize) -> Result<()> {
        let is_host = [HOST, devices::INITIAL_DEVICE as i32].contains(&number)
            || count > 0 && number as usize == count;
        match number {
            _ if is_host => Ok(()),
            _ if in_place::device().is_some() => Ok(()),
            0.. if count == 0 => devices::without_devices(DEFAULT.into()),
            0.. if !devices::is_mandatory() => Ok(()),
            _ => Err(Cause::NoSuchDevice { number: number.into(), count }.into()),
        }
    }
    let number = match number {
        DEFAULT => Some((libgomp()?.default_device)())
            .filter(|&it| it != INVALID)
            .unwrap_or_else(|| default_device()),
        number => number,
    };
    let all = devices::visible()?;
    match all.get(number as usize) {
        Some(device) => Ok(Some(device)),
        None => elsewhere(number, all.len()).map(|()| None),
    }
}

/// # Safety
/// `args` is the compiler's list of a region's limits.
#[inline(always)]
unsafe fn geometry(mut args: *const isize) -> Geometry {
    const VALUE_FOLLOWS: isize = 0x80;
    const TEAMS: isize = 0x100;
    const THREAD_LIMIT: isize = 0x200;
    let mut next = || {
        args = args.wrapping_add(1);
        // SAFETY: the list goes on until a word is zero.
        unsafe { *args.sub(1) }
    };
    let mut geometry = Geometry::default();
    loop {
        let word = next();
        if word == 0 {
            return geometry;
        }
        let value =
            u32::try_from(if word & VALUE_FOLLOWS != 0 { next() } else { word >> 16 }).unwrap_or(0);
        match word & 0xffff & !VALUE_FOLLOWS {
            TEAMS => geometry.teams[0] = value,
            THREAD_LIMIT => geometry.threads[0] = value,
            _ => {}
        }
    }
}

type Job = Box<dyn FnOnce() -> Result<()>>;

/// Makes `job` one of libgomp's tasks, so that it is in order with the others.
///
/// # Safety
/// `depend` is the compiler's, and any thread may run the job.
unsafe fn spawn(
    device: Option<&Device>,
    is_deferred: bool,
    depend: Depend,
    job: impl FnOnce() -> Result<()> + 'static,
) -> Result<()> {
    const HAS_DEPENDENCES: u32 = 8;
    unsafe extern "C" fn run(job: *mut c_void) {
        // SAFETY: libgomp passes its copy of the job, once.
        or_die(unsafe { job.cast::<Job>().read() });
    }
    let site = device.is_some_and(Device::has_tools).then(davit_tools::sites::caller);
    let mut job = std::mem::ManuallyDrop::new(Box::new(move || {
        let _origin = site.map(tool::enter_site);
        job()
    }) as Job);
    let flags = if depend.is_null() { 0 } else { HAS_DEPENDENCES };
    // SAFETY: the function takes that data, which may be moved.
    unsafe {
        (libgomp()?.task)(
            run,
            (&raw mut job).cast(),
            0,
            size_of::<Job>(),
            align_of::<Job>(),
            is_deferred,
            flags,
            depend,
            0,
            0,
        )
    };
    Ok(())
}

/// Runs a construct that has `nowait` or `depend`, or that needs its rows saved.
///
/// # Safety
/// The arguments are the compiler's, and `body` is sound with those rows on any thread.
#[inline(never)]
unsafe fn run_as_task(
    device: Option<&'static Device>,
    rows: &Rows,
    (flags, depend): (u32, Depend),
    body: impl FnOnce(&Device, &Rows) -> Result<()> + 'static,
) -> Result<()> {
    // SAFETY: the arguments are the compiler's.
    unsafe {
        if let Some(device) = device.filter(|_| rows.iter().any(|row| row.is_iterated())) {
            // The program frees an iterator's list when this returns.
            let rows = *rows;
            return spawn(Some(device), false, depend, move || body(device, &rows));
        }
        let saved = device.map(|it| Saved::new(rows, it, false)).transpose()?;
        let job = move || {
            device.zip(saved).map_or(Ok(()), |(device, mut saved)| body(device, &saved.rows()))
        };
        spawn(device, flags & NOWAIT != 0, depend, job)
    }
}

unsafe extern "C" fn target(
    number: i32,
    region: Region,
    count: usize,
    addrs: *mut usize,
    sizes: *const usize,
    codes: *const u16,
    flags: u32,
    depend: Depend,
    args: *const usize,
) {
    let rows = Rows { count, addrs, sizes, codes };
    // SAFETY: the compiler emits this call.
    unsafe {
        let ran = or_die(
            #[inline(always)]
            || {
                let Some(device) = device_for(number)? else { return Ok(false) };
                let kernel = (region, geometry(args.cast()));
                if flags & NOWAIT != 0
                    || !depend.is_null()
                    || rows.private_arrays().next().is_some()
                {
                    run_as_task(Some(device), &{ rows }, (flags, depend), move |device, rows| {
                        launch(device, kernel, rows, false)
                    })?;
                } else {
                    launch(device, kernel, &rows, false)?;
                }
                Ok(true)
            },
        );
        if !ran {
            (or_die(libgomp).target)(HOST, region, count, addrs, sizes, codes, flags, depend, args);
        }
    }
}

/// # Safety
/// The rows are the compiler's.
#[inline(never)]
unsafe fn any_data(
    purpose: Purpose,
    operation: Operation,
    device: &Device,
    rows: &Rows,
) -> Result<()> {
    // SAFETY: the rows are the compiler's.
    Context::with_construct(|construct, context| unsafe {
        purpose.translate(rows, device, construct)?;
        constructs::run(device, &operation, construct, context)
    })
}

/// `update`, `enter data` or `exit data`. It is compiled for each, so that the engine's steps are too.
unsafe extern "C" fn standalone<const COUNTS: bool, const EXITS: bool>(
    number: i32,
    count: usize,
    addrs: *mut usize,
    sizes: *const usize,
    codes: *const u16,
    flags: u32,
    depend: Depend,
) {
    // SAFETY: the compiler emits this call, and the memory is the program's.
    or_die(
        #[inline(always)]
        move || unsafe {
            let (directive, operation) = match (COUNTS, EXITS) {
                (false, _) => (Directive::Update, Operation::Update),
                (true, false) => (Directive::Enter, Operation::Enter),
                (true, true) => (Directive::Exit, Operation::Exit),
            };
            let (purpose, rows) =
                (Purpose { directive, is_openacc: false }, Rows { count, addrs, sizes, codes });
            let device = device_for(number)?;
            if flags & NOWAIT != 0 || !depend.is_null() {
                return run_as_task(device, &{ rows }, (flags, depend), move |device, rows| {
                    any_data(purpose, operation, device, rows)
                });
            }
            let Some(device) = device else { return Ok(()) };
            if let Some(item) =
                purpose.only_item(&rows).filter(|_| !links::exist() && !device.has_tools())
            {
                return device.run_item(&operation, item, None);
            }
            any_data(purpose, operation, device, &{ rows })
        },
    );
}

unsafe extern "C" fn enter_or_exit(
    number: i32,
    count: usize,
    addrs: *mut usize,
    sizes: *const usize,
    codes: *const u16,
    flags: u32,
    depend: Depend,
) {
    let directive =
        if flags & EXIT == 0 { standalone::<true, false> } else { standalone::<true, true> };
    // SAFETY: the compiler emits this call.
    unsafe { directive(number, count, addrs, sizes, codes, flags, depend) }
}

unsafe extern "C" fn data(
    number: i32,
    count: usize,
    addrs: *mut usize,
    sizes: *const usize,
    codes: *const u16,
) {
    // SAFETY: the compiler emits this call.
    or_die(|| unsafe {
        begin_data(device_for(number)?, &Rows { count, addrs, sizes, codes }, false)
    });
}

unsafe extern "C" fn data_end() {
    // SAFETY: the compiler emits this call.
    or_die(|| unsafe { end_data(|_| Ok(())) });
}

unsafe extern "C" fn is_present(pointer: *const c_void, number: i32) -> i32 {
    let range = HostRange::at(HostAddr::of(pointer));
    match devices::named(number) {
        Ok(Some(device)) if links::is_unmapped(device, range) => 0,
        // libgomp's answer for null.
        Ok(_) if pointer.is_null() => 1,
        // SAFETY: any address will do.
        _ => unsafe { memory::omp_target_is_present(pointer, number) },
    }
}

/// Waits for the tasks that an asynchronous routine's depend objects name.
///
/// # Safety
/// There are that many, of two words each.
pub unsafe fn await_objects(count: i32, first: *const [usize; 2]) {
    let objects = (0..count.max(0) as usize).map(|it| first.wrapping_add(it).expose_provenance());
    let list: Vec<usize> = [0, objects.len(), 0, 0, 0].into_iter().chain(objects).collect();
    if count > 0 && !first.is_null() {
        // SAFETY: that is a list of nothing but depend objects.
        unsafe { (or_die(libgomp).wait_for_dependences)(list.as_ptr()) };
    }
}

/// Defines each asynchronous routine as a wait and then the synchronous one.
macro_rules! after_dependences {
    ($($name:ident => $routine:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe extern "C" fn $name($($arg: $type,)* count: i32, objects: *const [usize; 2]) -> $result {
            // SAFETY: the program names its own memory and depend objects.
            unsafe {
                await_objects(count, objects);
                memory::$routine($($arg),*)
            }
        }
    )*};
}

after_dependences! {
    copy => omp_target_memcpy(to: *mut c_void, from: *const c_void, len: usize, to_offset: usize, from_offset: usize, to_device: i32, from_device: i32) -> i32;
    fill => omp_target_memset(to: *mut c_void, value: i32, len: usize, device: i32) -> *mut c_void;
    copy_rect => omp_target_memcpy_rect(
        to: *mut c_void, from: *const c_void, element: usize, rank: i32, volume: *const usize,
        to_offsets: *const usize, from_offsets: *const usize, to_dimensions: *const usize, from_dimensions: *const usize,
        to_device: i32, from_device: i32
    ) -> i32;
}

take_from_libgomp! {
    "GOMP_4.0" {
        GOMP_target_end_data => data_end;
    }
    "GOMP_4.5" {
        GOMP_target_ext => target;
        GOMP_target_data_ext => data;
        GOMP_target_update_ext => standalone::<false, false>;
        GOMP_target_enter_exit_data => enter_or_exit;
    }
    "GOMP_6.0.1" {
        omp_target_memset => memory::omp_target_memset;
        omp_target_memset_async => fill;
    }
    "OMP_4.0" {
        omp_get_num_devices => devices::omp_get_num_devices;
        omp_get_num_devices_ => devices::omp_get_num_devices;
        omp_get_default_device => default_device;
        omp_get_default_device_ => default_device;
    }
    "OMP_4.5" {
        omp_get_initial_device => devices::omp_get_num_devices;
        omp_get_initial_device_ => devices::omp_get_num_devices;
        omp_target_alloc => memory::omp_target_alloc;
        omp_target_free => memory::omp_target_free;
        omp_target_is_present => is_present;
        omp_target_memcpy => memory::omp_target_memcpy;
        omp_target_memcpy_rect => memory::omp_target_memcpy_rect;
        omp_target_associate_ptr => memory::omp_target_associate_ptr;
        omp_target_disassociate_ptr => memory::omp_target_disassociate_ptr;
    }
    "OMP_5.1.1" {
        omp_get_mapped_ptr => memory::omp_get_mapped_ptr;
        omp_target_is_accessible => memory::omp_target_is_accessible;
        omp_target_memcpy_async => copy;
        omp_target_memcpy_rect_async => copy_rect;
    }
}
