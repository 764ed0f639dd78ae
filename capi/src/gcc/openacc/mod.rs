//! OpenACC's directives.

mod data;
mod devices;
mod profiling;
mod queues;

use davit_engine::interface::{Construct, Context, Operation};
use davit_engine::{Cause, Device, Geometry, MapFlags, Result};

use self::devices::observed;
use self::queues::{SYNC, When};
use super::constructs::{self, begin_data, end_data, launch};
use super::gate::Words;
use super::libgomp::Region;
use super::or_die;
use super::rows::{Kind, Rows, Saved};
use super::translate::{Directive, Purpose};

/// The device of a directive; `None` for the host. Its flags are inverted.
fn device_for(flags: i32) -> Result<Option<devices::Current>> {
    const ON_HOST: i32 = 1 | 2;
    if !flags & ON_HOST != 0 { Ok(None) } else { devices::current() }
}

/// # Safety
/// The next arguments are a construct's rows.
unsafe fn take_rows(words: &mut Words) -> Rows {
    // SAFETY: those are their types.
    unsafe {
        Rows { count: words.take(), addrs: words.take(), sizes: words.take(), codes: words.take() }
    }
}

/// # Safety
/// The next arguments are a queue, a count, and that many queues.
unsafe fn take_queues(words: &mut Words) -> When {
    // SAFETY: those are their types.
    unsafe {
        When {
            queue: words.take(),
            after: (0..words.take::<i32>()).map(|_| words.take()).collect(),
        }
    }
}

/// Submits a construct to a queue if it maps nothing new, and says whether it has. The program may ask
/// at once what is present, so any other runs before its directive returns.
///
/// # Safety
/// The rows are the compiler's for that operation.
unsafe fn try_submit(
    device: devices::Current,
    queue: i32,
    operation: &Operation,
    directive: Directive,
    rows: &Rows,
) -> Result<bool> {
    for (index, row) in rows.iter().enumerate() {
        let is_saved = directive == Directive::Region && rows.is_small_input(index);
        let is_mapped = matches!(row.kind(), Kind::Data(_) | Kind::Forced(_)) && !is_saved;
        if (is_mapped || row.kind() == Kind::Struct)
            && !data::is_present(device, rows.get(index + usize::from(!is_mapped)).range()?)?
        {
            return Ok(false);
        }
    }
    let queue = queues::get(device, queue)?;
    // SAFETY: the program keeps what is present until it has waited, and `saved` has all the rest.
    unsafe {
        let (mut saved, mut construct) =
            (Saved::new(rows, device, directive == Directive::Region)?, Construct::default());
        Purpose { directive, is_openacc: true }.translate(&saved.rows(), device, &mut construct)?;
        queue.run(operation, &mut construct);
        queue.call(move |so_far| {
            drop(saved);
            so_far
        });
    }
    Ok(true)
}

unsafe extern "C" fn compute(mut words: Words) {
    const SIZES: u32 = 1;
    const ASYNC: u32 = 2;
    const WAIT: u32 = 3;
    const OPERAND: u32 = 0xffff;
    // SAFETY: the compiler emits this call. Its tags end with zero.
    unsafe {
        let (flags, region, rows) = (words.take(), words.take::<Region>(), take_rows(&mut words));
        let (device, mut when) = (or_die(|| device_for(flags)), When::now());
        loop {
            let tag: u32 = words.take();
            match (tag >> 28, tag & OPERAND) {
                _ if tag == 0 => break,
                // The region is serial code, whatever these say.
                (SIZES, mask) => (0..mask.count_ones()).for_each(|_| _ = words.take::<u32>()),
                (ASYNC, OPERAND) => when.queue = words.take(),
                (ASYNC, queue) => when.queue = queue as i32,
                (WAIT, count) => when.after.extend((0..count).map(|_| words.take::<i32>())),
                _ => or_die(|| {
                    Err(Cause::Unsupported(format!("unknown tag {tag:#x} of an OpenACC region"))
                        .into())
                }),
            }
        }
        observed(profiling::COMPUTE, device, when.queue, || match device {
            Some(device) => or_die(|| run_region(device, region, &rows, &when)),
            None => region(rows.addrs),
        });
    }
}

/// # Safety
/// The rows are the compiler's for that region.
unsafe fn run_region(
    device: devices::Current,
    region: Region,
    rows: &Rows,
    when: &When,
) -> Result<()> {
    when.order(device)?;
    // SAFETY: the rows are the compiler's for that region.
    unsafe {
        if when.queue != SYNC {
            let kernel = Context::with(|context| constructs::kernel(device, region, context))?;
            if try_submit(
                device,
                when.queue,
                &Operation::Launch(kernel, Geometry::default()),
                Directive::Region,
                rows,
            )? {
                return Ok(());
            }
            queues::wait(device, Some(when.queue))?;
        }
        launch(device, (region, Geometry::default()), rows, true)
    }
}

/// # Safety
/// The rows are the compiler's for that directive.
unsafe fn standalone(
    device: devices::Current,
    directive: Directive,
    rows: &Rows,
    when: &When,
) -> Result<()> {
    when.order(device)?;
    // SAFETY: the rows are the compiler's, and the memory is the program's.
    Context::with_construct(|construct, context| unsafe {
        if when.queue != SYNC {
            if directive == Directive::Update
                && try_submit(device, when.queue, &Operation::Update, directive, rows)?
            {
                return Ok(());
            }
            queues::wait(device, Some(when.queue))?;
        }
        Purpose { directive, is_openacc: true }.translate(rows, device, construct)?;
        match directive {
            Directive::Enter => data::enter(device, construct, context),
            Directive::Exit => data::exit(device, &construct.items),
            _ => constructs::run(device, &Operation::Update, construct, context),
        }
    })
}

macro_rules! standalone_directives {
    ($($name:ident, $body:ident: $directive:ident, $event:ident;)*) => {$(
        unsafe extern "C" fn $body(mut words: Words) {
            // SAFETY: the compiler emits this call.
            unsafe {
                let (flags, rows, when) = (words.take(), take_rows(&mut words), take_queues(&mut words));
                let Some(device) = or_die(|| device_for(flags)) else { return };
                observed(profiling::$event, Some(device), when.queue, || or_die(|| standalone(device, Directive::$directive, &rows, &when)));
            }
        }
        variadic! { $name => $body; }
    )*};
}

standalone_directives! {
    enter_call, enter: Enter, ENTER;
    exit_call, exit: Exit, EXIT;
    update_call, update: Update, UPDATE;
}

unsafe extern "C" fn wait(mut words: Words) {
    // SAFETY: the compiler emits this call.
    let mut when = unsafe { take_queues(&mut words) };
    if when.after.is_empty() {
        when.after.push(queues::ALL);
    }
    if let Some(device) = or_die(devices::current) {
        observed(profiling::WAIT, Some(device), when.queue, || or_die(|| when.order(device)));
    }
}

/// `declare` in a function. The clauses that end there are in a call of their own.
unsafe extern "C" fn declare(
    flags: i32,
    count: usize,
    addrs: *mut usize,
    sizes: *const usize,
    codes: *const u16,
) {
    const RELEASE: u8 = 23;
    or_die(|| {
        let Some(device) = device_for(flags)? else { return Ok(()) };
        (0..count).try_for_each(|index| {
            let rows = Rows {
                count: 1,
                addrs: addrs.wrapping_add(index),
                sizes: sizes.wrapping_add(index),
                codes: codes.wrapping_add(index),
            };
            let row = rows.get(0);
            let directive = match row.kind() {
                Kind::Data(MapFlags::PRESENT) => Directive::Update,
                Kind::Data(it) | Kind::Forced(it)
                    if it.intersects(MapFlags::FROM | MapFlags::DELETE)
                        || row.code as u8 == RELEASE =>
                {
                    Directive::Exit
                }
                _ => Directive::Enter,
            };
            // SAFETY: the compiler emits this call.
            unsafe { standalone(device, directive, &rows, &When::now()) }
        })
    });
}

unsafe extern "C" fn data(
    flags: i32,
    count: usize,
    addrs: *mut usize,
    sizes: *const usize,
    codes: *const u16,
) {
    let (device, rows) = (or_die(|| device_for(flags)), Rows { count, addrs, sizes, codes });
    observed(profiling::BEGIN_DATA, device, SYNC, || {
        // SAFETY: the compiler emits this call.
        or_die(|| unsafe { begin_data(device.map(|it| &**it), &rows, true) })
    });
}

unsafe extern "C" fn data_end() {
    // SAFETY: the compiler emits this call.
    let end = || or_die(|| unsafe { end_data(|device: &Device| queues::wait(device, None)) });
    observed(profiling::END_DATA, or_die(devices::current), SYNC, end);
}

variadic! {
    compute_call => compute;
    wait_call => wait;
}

take_from_libgomp! {
    "GOACC_2.0" {
        GOACC_data_start => data;
        GOACC_data_end => data_end;
        GOACC_update => update_call;
        GOACC_wait => wait_call;
    }
    "GOACC_2.0.1" {
        GOACC_declare => declare;
        GOACC_parallel_keyed => compute_call;
    }
    "GOACC_2.0.2" {
        GOACC_enter_data => enter_call;
        GOACC_exit_data => exit_call;
    }
}
