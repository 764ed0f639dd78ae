//! The engine's events, as a tool's callbacks. An EMI callback takes the place of its plain form.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use davit_common::say;
use davit_engine::backend::{Command, Route};
use davit_engine::interface::{Item, Operation};
use davit_engine::tool::{Change, EventContext, Interval, Tool, Work, now};
use davit_engine::{DeviceAddr, HostAddr, MapFlags, Storage};
use davit_tools::sites;

use super::abi::{
    self, Address, BEGIN, Data, DataOp, Details, END, Ompt, callback, map, op, target,
};
use super::tracing::{self, Tracer};
use crate::openmp::devices::visible;
use crate::process::lock;

pub struct OmptTool {
    ompt: Ompt,
    is_over: AtomicBool,
    /// The devices that have started, and the images that each has.
    devices: Mutex<BTreeMap<usize, Vec<usize>>>,
}

/// A construct that is under way.
struct Region {
    kind: u32,
    task: *mut Data,
    target_task: *mut Data,
    /// The tool's to set, through its EMI callback; or else our number for the construct.
    data: Data,
    code: Address,
    /// The host address, device address, size and flags of each item, until the tool has them.
    items: (Vec<Address>, Vec<Address>, Vec<usize>, Vec<u32>),
    outer: *mut Region,
}

thread_local! {
    /// Null, or from a `Box`. A tool may keep pointers into it while it is the thread's.
    static REGION: Cell<*mut Region> = const { Cell::new(null_mut()) };
    /// The id of the operation that is under way.
    static OPERATION: Cell<u64> = const { Cell::new(0) };
    /// What the tool has stored for it, if it is outside any construct.
    static LONE_DATA: Cell<Data> = const { Cell::new(0) };
}

fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Gives the operation that begins an id, and the tool a clear word for it.
fn begin_operation() {
    OPERATION.set(fresh_id());
    LONE_DATA.set(0);
}

fn host() -> i32 {
    visible().map_or(0, |devices| devices.len() as i32)
}

/// The thread's construct's target task data, its own data and its code. Outside one there is no task, and
/// the data is the operation's.
fn setting() -> (*mut Data, *mut Data, Address) {
    match REGION.get() {
        region if region.is_null() => {
            (null_mut(), LONE_DATA.with(Cell::as_ptr), sites::caller().code)
        }
        // SAFETY: see `REGION`.
        region => unsafe { ((*region).target_task, &raw mut (*region).data, (*region).code) },
    }
}

fn target_id() -> u64 {
    // SAFETY: see `REGION`.
    unsafe { REGION.get().as_ref() }.map_or(LONE_DATA.get(), |region| region.data)
}

/// The copy that a command makes, if it makes one.
fn copy_of(context: &EventContext<'_>, command: &Command) -> Option<DataOp> {
    let own = context.device.number() as i32;
    // To a device that shares the host's memory, another's memory is the host's.
    let owner = |addr, otherwise| {
        let mut others = visible().ok().filter(|_| REGION.get().is_null()).into_iter().flatten();
        others
            .find(|it| it.block_at(DeviceAddr(addr)).is_some())
            .map_or(otherwise, |it| it.number() as i32)
    };
    let (from, to, route) = match (command, command.runs()) {
        (_, Some((run, _))) => (run.from, run.to, run.route),
        (Command::Attach { to, value }, _) => (HostAddr::of(value).0, to.0, Route::ToDevice),
        _ => return None,
    };
    let from_device = owner(from, if route == Route::ToDevice { host() } else { own });
    let to_device = owner(to, if route == Route::ToHost { host() } else { own });
    let kind = if from_device == host() { op::TO_DEVICE } else { op::FROM_DEVICE };
    Some(DataOp {
        kind,
        from,
        from_device,
        to,
        to_device,
        bytes: command.bytes(),
        ..DataOp::default()
    })
}

fn flags_of(operation: &Operation, item: &Item) -> u32 {
    let has = |flag, bit| if item.flags.contains(flag) { bit } else { 0 };
    let copies = has(MapFlags::TO, map::TO)
        | has(MapFlags::FROM, map::FROM)
        | has(MapFlags::DELETE, map::DELETE);
    let otherwise = if matches!(operation, Operation::Exit) { map::RELEASE } else { map::ALLOC };
    has(MapFlags::IMPLICIT, map::IMPLICIT) | if copies == 0 { otherwise } else { copies }
}

// Each `unsafe` block below calls a tool's function with the arguments that OpenMP gives it.
impl OmptTool {
    pub fn new(ompt: Ompt) -> Self {
        Self { ompt, is_over: false.into(), devices: Mutex::default() }
    }

    fn target(&self, context: &EventContext<'_>, endpoint: u32) {
        let (region, device) = (REGION.get(), context.device.number() as i32);
        // SAFETY: see `REGION`, and above.
        unsafe {
            let Region { kind, task, target_task, code, .. } = *region;
            if let Some(tell) = self.ompt.target_emi() {
                tell(kind, endpoint, device, task, target_task, &raw mut (*region).data, code);
            } else {
                (*region).data = if endpoint == BEGIN { fresh_id() } else { (*region).data };
                self.ompt
                    .target()
                    .inspect(|tell| tell(kind, endpoint, device, task, (*region).data, code));
            }
            let (task, id) = (task.as_ref().copied().unwrap_or(0), (*region).data);
            let target = abi::Target { kind, endpoint, device, task, id, code };
            Tracer::of(context.device).add(callback::TARGET, now(), id, Details { target });
        }
    }

    fn add_item(&self, operation: &Operation, item: &Item, addr: DeviceAddr) {
        // SAFETY: see `REGION`.
        if let Some(Region { items, .. }) = unsafe { REGION.get().as_mut() } {
            items.extend([(
                item.range.begin().0,
                addr.0,
                item.range.len(),
                flags_of(operation, item),
            )]);
        }
    }

    /// Tells of the construct's items, once they all have their addresses.
    fn map(&self) {
        // SAFETY: see `REGION`, and above.
        unsafe {
            let Some(mut items) = REGION.get().as_mut().map(|it| std::mem::take(&mut it.items))
            else {
                return;
            };
            let (count, (_, data, code)) = (items.0.len() as u32, setting());
            let (hosts, devices) = (items.0.as_mut_ptr(), items.1.as_mut_ptr());
            let (sizes, flags) = (items.2.as_mut_ptr(), items.3.as_mut_ptr());
            match (self.ompt.map_emi(), self.ompt.map()) {
                _ if count == 0 => {}
                (Some(tell), _) => tell(data, count, hosts, devices, sizes, flags, code),
                (_, Some(tell)) => tell(*data, count, hosts, devices, sizes, flags, code),
                _ => {}
            }
        }
    }

    /// An end has its time.
    fn data_op(&self, context: &EventContext<'_>, it: DataOp, end: Option<Interval>) {
        let ((target_task, data, code), id) = (setting(), OPERATION.with(Cell::as_ptr));
        let DataOp { kind, from, from_device, to, to_device, bytes, .. } = it;
        if end.is_none() {
            begin_operation();
        }
        // SAFETY: see above.
        unsafe {
            if let Some(tell) = self.ompt.data_op_emi() {
                let endpoint = end.map_or(BEGIN, |_| END);
                // Memory has no address before it is allocated.
                let to = if (kind, endpoint) == (op::ALLOC, BEGIN) { 0 } else { to };
                tell(
                    endpoint,
                    target_task,
                    data,
                    id,
                    kind,
                    from,
                    from_device,
                    to,
                    to_device,
                    bytes,
                    code,
                );
            } else if let (Some(tell), None) = (self.ompt.data_op(), end) {
                tell(target_id(), *id, kind, from, from_device, to, to_device, bytes, code);
            }
        }
        if let Some(Interval { began, nanos }) = end {
            let data_op = DataOp { id: OPERATION.get(), end_time: began + nanos, code, ..it };
            Tracer::of(context.device).add(
                callback::DATA_OP,
                began,
                target_id(),
                Details { data_op },
            );
        }
    }

    fn submit(&self, context: &EventContext<'_>, teams: u32, end: Option<Interval>) {
        let (id, (_, data, _)) = (OPERATION.with(Cell::as_ptr), setting());
        if end.is_none() {
            begin_operation();
        }
        // SAFETY: see above.
        unsafe {
            if let Some(tell) = self.ompt.submit_emi() {
                tell(end.map_or(BEGIN, |_| END), data, id, teams);
            } else if let (Some(tell), None) = (self.ompt.submit(), end) {
                tell(target_id(), *id, teams);
            }
        }
        if let Some(Interval { began, nanos }) = end {
            let (id, end_time) = (OPERATION.get(), began + nanos);
            let kernel = abi::Kernel { id, requested_teams: teams, granted_teams: 0, end_time };
            Tracer::of(context.device).add(
                callback::SUBMIT,
                began,
                target_id(),
                Details { kernel },
            );
        }
    }

    fn command(&self, context: &EventContext<'_>, command: &Command, end: Option<Interval>) {
        if let Command::Launch { geometry, .. } = command {
            self.map();
            self.submit(context, geometry.teams[0], end);
        } else if let Some(copy) = copy_of(context, command) {
            self.data_op(context, copy, end);
        }
    }

    fn start(&self, context: &EventContext<'_>) {
        let (number, properties) = (context.device.number(), context.device.properties());
        lock(&self.devices).insert(number, Vec::new());
        let kind =
            CString::new(format!("{} ({})", properties.kind, properties.name)).unwrap_or_default();
        let tracer = HostAddr::of(Tracer::of(context.device)).0;
        // SAFETY: see above. A tool may keep the name.
        self.ompt.device_initialize().inspect(|tell| unsafe {
            tell(number as i32, kind.into_raw(), tracer, tracing::lookup, null())
        });
        // Tools expect the images before the first construct.
        if let Err(error) = context.device.load_all() {
            say(format_args!("warning: {error}"));
        }
    }

    fn unload(&self, device: usize, image: usize) {
        if let Some(tell) = self.ompt.device_unload() {
            // SAFETY: the tool registered it for this event, and has not been finalized.
            unsafe { tell(device as i32, image as u64) };
        }
    }

    /// The tool must not be called any more. Says whether that is news.
    pub fn stop(&self) -> bool {
        !self.is_over.swap(true, Relaxed)
    }

    /// The tool is about to end. To it, so do the images and the devices.
    pub fn finalize(&self) {
        if !self.stop() {
            return;
        }
        let devices = std::mem::take(&mut *lock(&self.devices));
        for (device, images) in devices {
            images.into_iter().for_each(|image| self.unload(device, image));
            Tracer::numbered(device).stop();
            if let Some(tell) = self.ompt.device_finalize() {
                // SAFETY: the tool registered it for this event, and has not been finalized.
                unsafe { tell(device as i32) };
            }
        }
    }
}

impl Tool for OmptTool {
    fn begin(&self, context: &EventContext<'_>, work: &Work<'_>) {
        match *work {
            _ if self.is_over.load(Relaxed) => {}
            Work::Construct(operation, ..) => {
                let kind = match operation {
                    Operation::Launch(..) => target::REGION,
                    Operation::Enter => target::ENTER,
                    Operation::Exit => target::EXIT,
                    _ => target::UPDATE,
                };
                // SAFETY: they answer null on a thread that libomp does not know.
                let (task, target_task) =
                    unsafe { ((self.ompt.task_data)(), (self.ompt.target_task_data)()) };
                let (code, items, outer) = (sites::caller().code, Default::default(), REGION.get());
                REGION.set(Box::into_raw(Box::new(Region {
                    kind,
                    task,
                    target_task,
                    data: 0,
                    code,
                    items,
                    outer,
                })));
                self.target(context, BEGIN);
            }
            Work::Command(command, ..) => self.command(context, command, None),
            _ => {}
        }
    }

    fn end(&self, context: &EventContext<'_>, work: &Work<'_>, took: Interval) {
        match *work {
            _ if self.is_over.load(Relaxed) => {}
            Work::Construct(..) if !REGION.get().is_null() => {
                self.map();
                self.target(context, END);
                // SAFETY: see `REGION`.
                REGION.set(unsafe { Box::from_raw(REGION.get()) }.outer);
            }
            Work::Command(command, ..) => self.command(context, command, Some(took)),
            _ => {}
        }
    }

    fn note(&self, context: &EventContext<'_>, change: &Change<'_>) {
        let number = context.device.number();
        let (kind, host_addr, addr, bytes) = match *change {
            _ if self.is_over.load(Relaxed) => return,
            Change::Start => return self.start(context),
            Change::Load(id, name, image) => {
                lock(&self.devices).entry(number).or_default().push(id);
                let (name, addr) = (CString::new(name).unwrap_or_default(), HostAddr::of(image).0);
                // SAFETY: see above. The image's place in its file is not known.
                let tell = |tell: &unsafe extern "C" fn(_, _, _, _, _, _, _, _)| unsafe {
                    tell(
                        number as i32,
                        name.as_ptr(),
                        -1,
                        usize::MAX,
                        image.len(),
                        addr,
                        0,
                        id as u64,
                    )
                };
                self.ompt.device_load().inspect(tell);
                return;
            }
            Change::Unload(id) => {
                lock(&self.devices).entry(number).or_default().retain(|&other| other != id);
                return self.unload(number, id);
            }
            Change::Hit(operation, it) => {
                return self.add_item(
                    operation,
                    &it.item,
                    it.mapping.translate(it.item.range.begin()),
                );
            }
            Change::Miss(operation, item) => return self.add_item(operation, item, DeviceAddr(0)),
            Change::Map(it, Storage::Pooled) => {
                (op::ALLOC, it.range.begin().0, it.device, it.range.len())
            }
            Change::Map(it, Storage::Associated) => {
                (op::ASSOCIATE, it.range.begin().0, it.device, it.range.len())
            }
            Change::Unmap(it, Storage::Associated) => {
                (op::DISASSOCIATE, it.range.begin().0, DeviceAddr(0), 0)
            }
            Change::Allocate(addr, bytes, _) => (op::ALLOC, 0, addr, bytes),
            Change::Unmap(it, Storage::Pooled) => (op::DELETE, 0, it.device, 0),
            Change::Free(addr) => (op::DELETE, 0, addr, 0),
            _ => return,
        };
        let (from, from_device, to, to_device) = match kind {
            op::DELETE => (addr.0, number as i32, 0, -1),
            _ => (host_addr, host(), addr.0, number as i32),
        };
        let it = DataOp { kind, from, from_device, to, to_device, bytes, ..DataOp::default() };
        self.data_op(context, it, None);
        self.data_op(context, it, Some(Interval { began: now(), nanos: 0 }));
    }
}
