//! `target`, `target data`, `target enter data`, `target exit data` and `target update`.

use std::ffi::c_void;
use std::sync::Arc;

use davit_engine::interface::{Arg, Construct, Context, Operation};
use davit_engine::{Cause, Device, Geometry, HostAddr, Result, Value, tool};

use super::abi::{Columns, Ident, KernelArgs, Mapper};
use super::default_device::default_device;
use super::location::{self, or_die};
use super::rows::{Directive, Rows};
use super::{device_addresses, devices, tasks};

/// What `__tgt_target_kernel` returns to have the program run its host version of the region.
const RUN_ON_HOST: i32 = -1;

/// What every construct's call says besides its rows.
#[derive(Clone, Copy)]
pub struct Call {
    pub location: *const Ident,
    pub device: i64,
}

/// The device that a construct runs on; `None` for the host.
#[inline(always)]
pub fn device_for(number: i64) -> Result<Option<&'static Arc<Device>>> {
    let all = devices::visible()?;
    if all.is_empty() {
        return devices::without_devices(number).map(|()| None);
    }
    let number = match number {
        devices::INITIAL_DEVICE => {
            tasks::default_device_of_task().unwrap_or_else(default_device).into()
        }
        number => number,
    };
    all.get(number as usize).map_or_else(|| devices::named(number), |device| Ok(Some(device)))
}

impl Call {
    /// Runs a construct, and tells any tools which line it is from.
    ///
    /// # Safety
    /// As for [`Device::run`], and the location is the compiler's.
    #[inline(always)]
    unsafe fn run(
        self,
        device: &Device,
        operation: &Operation,
        construct: &Construct,
        context: &mut Context,
    ) -> Result<()> {
        // SAFETY: the location is the compiler's.
        let site =
            device.has_tools().then(|| unsafe { location::site(self.location, Some(operation)) });
        let _origin = site.map(tool::enter_site);
        // SAFETY: the program keeps the memory that its clauses name valid during the construct.
        unsafe { device.run(operation, construct, context) }
    }

    /// # Safety
    /// The location and the rows are the compiler's, so the memory is the program's to map.
    #[inline(always)]
    pub unsafe fn data(self, directive: Directive, rows: Rows) -> Result<()> {
        let Some(device) = device_for(self.device)? else { return Ok(()) };
        // SAFETY: the program keeps the memory that its clauses name valid during the construct.
        unsafe {
            match rows.only_item().filter(|_| !device.has_tools()) {
                Some((item, attach)) => device.run_item(&directive.data_operation(), item, attach),
                // A copy, so that the other arm can keep the rows in registers.
                None => self.any_data(directive, device, &{ rows }),
            }
        }
    }

    /// # Safety
    /// As for [`Self::data`].
    #[inline(never)]
    unsafe fn any_data(
        self,
        directive: Directive,
        device: &Arc<Device>,
        rows: &Rows,
    ) -> Result<()> {
        // SAFETY: the location and the rows are the compiler's, and the memory is the program's.
        Context::with_construct(|construct, context| unsafe {
            if directive == Directive::Exit {
                device_addresses::take_back(rows);
            }
            let returns_addresses = rows.translate(directive, construct)?;
            self.run(device, &directive.data_operation(), construct, context)?;
            if returns_addresses && directive == Directive::Enter {
                device_addresses::hand_out(rows, device, context);
            }
            Ok(())
        })
    }

    /// # Safety
    /// As for [`Self::data`], and the rows are those of the kernel that `key` stands for.
    #[inline(always)]
    pub unsafe fn target(
        self,
        key: *const c_void,
        rows: Rows,
        geometry: Geometry,
        version: u32,
    ) -> Result<i32> {
        let Some(device) = device_for(self.device)? else { return Ok(RUN_ON_HOST) };
        Context::with_construct(
            #[inline(always)]
            |construct, context| {
                let operation =
                    Operation::Launch(device.kernel(HostAddr::of(key), context)?, geometry);
                if version == KernelArgs::HIDDEN_FIRST {
                    construct.args.push(Arg::Value(Value::Environment));
                }
                if rows.len() > 0 {
                    rows.translate(Directive::Target, construct)?;
                }
                if version == KernelArgs::HIDDEN_LAST
                    && let Some(last) = construct.args.last_mut()
                {
                    *last = Arg::Value(Value::EnvironmentLast);
                }
                // SAFETY: the compiler has made the rows for this kernel, and the memory is the program's.
                unsafe { self.run(device, &operation, construct, context) }.map(|()| 0)
            },
        )
    }
}

/// The shape that calls without arrays for it ask for. Teams are -1 outside a `teams` construct.
pub fn flat_geometry(teams: i32, threads: i32) -> Geometry {
    let (teams, threads) = (u32::try_from(teams).unwrap_or(1), u32::try_from(threads).unwrap_or(0));
    Geometry { teams: [teams, 0, 0], threads: [threads, 0, 0], ..Geometry::default() }
}

/// # Safety
/// The arguments are the compiler's.
#[inline(always)]
pub unsafe fn kernel(
    call: Call,
    mut geometry: Geometry,
    key: *const c_void,
    args: *const KernelArgs,
) -> i32 {
    // SAFETY: the location and the arguments are the compiler's. Only the fields that its version
    // has are read.
    unsafe {
        or_die(call.location, || {
            let version = (*args).version;
            if !matches!(version, 1..=KernelArgs::HIDDEN_FIRST | KernelArgs::HIDDEN_LAST) {
                let message = format!(
                    "unknown ABI version {version} of a kernel's arguments; \
                     Davit reads 1 to 3 and 5, as from clang 23 and earlier"
                );
                return Err(Cause::Unsupported(message).into());
            }
            // The caller has just stored each field, and a wider load would wait for those stores.
            let columns = (&raw const (*args).columns).read_volatile();
            geometry.trip_count = (*args).trip_count;
            if version > 1 {
                let KernelArgs { flags, shared_bytes, .. } = *args;
                let [teams, threads] = [&raw const (*args).teams, &raw const (*args).threads]
                    .map(|axes| [0, 1, 2].map(|axis| axes.cast::<u32>().add(axis).read_volatile()));
                if flags & KernelArgs::PACKED != 0 {
                    return Err(
                        Cause::Unsupported("CUDA-style launches are not supported".into()).into()
                    );
                }
                let teams = if teams[0] == u32::MAX { geometry.teams } else { teams };
                geometry = Geometry { teams, threads, shared_bytes, ..geometry };
            }
            call.target(key, Rows::new(columns, (*args).count), geometry, version)
        })
    }
}

/// A `nowait` call blocks like any other, since the compiler has put it in a task. That has its
/// dependences, so those that follow the call's arguments are always empty.
macro_rules! data_calls {
    ($($name:ident: $directive:ident;)*) => {versioned! {$(
        fn $name(
            location: *const Ident,
            device: i64,
            count: i32,
            bases: *mut usize,
            begins: *const usize,
            sizes: *const i64,
            types: *const u64,
            names: *const usize,
            mappers: *const Option<Mapper>,
        ) {
            let columns = Columns { bases, begins, sizes, types, names, mappers };
            // SAFETY: the compiler emits this call.
            unsafe { or_die(location, #[inline(always)] || Call { location, device }.data(Directive::$directive, Rows::new(columns, count))) }
        }
    )*}};
}

data_calls! {
    __tgt_target_data_begin_mapper: Enter;
    __tgt_target_data_end_mapper: Exit;
    __tgt_target_data_update_mapper: Update;
    __tgt_target_data_begin_nowait_mapper: Enter;
    __tgt_target_data_end_nowait_mapper: Exit;
    __tgt_target_data_update_nowait_mapper: Update;
}

versioned! {
    fn __tgt_target_kernel(location: *const Ident, device: i64, teams: i32, threads: i32, key: *const c_void, args: *const KernelArgs) -> i32 {
        // SAFETY: the compiler emits this call.
        unsafe { kernel(Call { location, device }, flat_geometry(teams, threads), key, args) }
    }
}
