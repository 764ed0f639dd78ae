//! A device: a back end, with the engine's table, pool and programs on top.

mod copy;
mod fault;
mod memory;
mod pins;
mod statistics;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use copy::Place;
pub(crate) use memory::Freed;
pub use statistics::Statistics;
pub use table::MappingInfo;

use crate::addr::HostRange;
use crate::backend::{Attempts, Backend, Desk, Properties, Surroundings};
use crate::command::{Batch, Command, Transfer};
use crate::construct::{Contended, Label};
use crate::context::Context;
use crate::error::{Result, Subject};
use crate::mapping::Mappings;
use crate::pool::Pool;
use crate::program::loaded::Loaded;
use crate::program::{Registry, Symbol};
use crate::queue::{Busy, Failed, SharedStreams};
use crate::roster::{Roster, Seats};
use crate::runtime::{Config, DeviceSet};
use crate::tool::{Tools, Use, Work};
use statistics::Tally;

/// Commands in a batch at which it is run without waiting for more.
const BATCH: usize = 256;

/// Commands that one thread is collecting for a back end.
#[derive(Default)]
pub(crate) struct Outbox {
    pub batch: Batch,
    /// The items that they are for, if the device has tools.
    pub uses: Vec<Use>,
    posts: Seats<Post>,
}

/// What a device keeps for each thread that gives it commands.
#[derive(Default)]
struct Post {
    tally: Tally,
    desk: Desk,
}

impl Outbox {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.batch.commands.len() >= BATCH
    }
}

/// One accelerator. Every method may be called from any thread at any time.
pub struct Device {
    number: usize,
    /// How many devices its runtime has.
    count: usize,
    properties: std::sync::OnceLock<Properties>,
    pins: pins::Pins,
    fault: fault::First,
    posts: Roster<Post>,
    pub(crate) config: Config,
    pub(crate) tools: Tools,
    pub(crate) contended: Contended,
    pub(crate) busy: Arc<Busy>,
    pub(crate) failed: Failed,
    pub(crate) shared_streams: SharedStreams,
    pub(crate) mappings: Mappings,
    pub(crate) loaded: Loaded,
    pub(crate) pool: Pool,
    pub(crate) registry: Arc<Registry>,
    pub(crate) backend: Arc<dyn Backend>,
}

impl Device {
    pub(crate) fn new(
        (number, count): (usize, usize),
        backend: Arc<dyn Backend>,
        registry: Arc<Registry>,
        (busy, devices): (Arc<Busy>, Arc<DeviceSet>),
        config: Config,
    ) -> Self {
        let (properties, pins, posts, contended, mappings, loaded) = Default::default();
        let pool = Pool::new(Arc::clone(&backend), devices, &config);
        Self {
            number,
            count,
            properties,
            config,
            tools: Tools::new(config.warden.is_some()),
            pins,
            fault: Default::default(),
            failed: Default::default(),
            shared_streams: Default::default(),
            posts,
            contended,
            busy,
            mappings,
            loaded,
            pool,
            registry,
            backend,
        }
    }

    /// Its place in [`Runtime::devices`](crate::Runtime::devices).
    #[inline]
    pub fn number(&self) -> usize {
        self.number
    }

    /// Describes it.
    #[inline]
    pub fn properties(&self) -> &Properties {
        self.properties.get_or_init(|| self.backend.properties())
    }

    /// Whether mapped data is used where it is, with no second copy.
    #[inline]
    pub fn maps_in_place(&self) -> bool {
        self.registry.unified_memory.load(Relaxed)
            || self.config.zero_copy && self.properties().reaches_host_memory
    }

    /// Its back end, for what only that kind of device can say.
    #[inline]
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(crate) fn surroundings<'a>(
        &self,
        symbols: &'a [Symbol],
        attempts: &'a Attempts,
    ) -> Surroundings<'a> {
        Surroundings { number: self.number, count: self.count, symbols, attempts }
    }

    /// Adds a command that is not run from `outbox` to the statistics.
    #[inline(always)]
    pub(crate) fn count(&self, command: &Command, outbox: &mut Outbox) {
        self.posts.own(&mut outbox.posts).tally.count(command);
    }

    pub(crate) fn desk<'a>(&self, outbox: &'a mut Outbox) -> &'a Desk {
        &self.posts.own(&mut outbox.posts).desk
    }

    /// Does now what its first construct would: maps the globals of the registered programs.
    pub fn initialize(&self) -> Result<()> {
        Context::with(|context| self.load_programs(context))
    }

    /// Waits for its queues, then gives up its threads and cached memory. Mappings, allocations
    /// and images stay valid, and the device starts again when it is next used.
    pub fn shut_down(&self) -> Result<()> {
        let result = self.synchronize();
        self.backend.workers().stop();
        self.posts.for_each(|post| post.desk.clear());
        self.backend.shut_down();
        self.trim();
        result
    }

    #[cold]
    pub(crate) fn subject(&self, range: HostRange, label: Label) -> Subject {
        let name = (label != Label::default()).then(|| (self.config.describe)(label)).flatten();
        Subject { range, name }
    }

    /// Adds `command` to the batch, joining it to the last if one copy can do both.
    ///
    /// # Safety
    /// As for [`Backend::submit`], until the batch is flushed.
    #[inline(always)]
    pub(crate) unsafe fn emit(&self, outbox: &mut Outbox, command: Command) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe {
            match self.is_watched() {
                true => self.add_to_batch(outbox, command),
                false => self.emit_unwatched(outbox, command),
            }
        }
    }

    /// Makes a copy for one item, and shows it to the tools.
    ///
    /// # Safety
    /// As for [`Backend::submit`]. The batch is empty.
    #[inline(always)]
    pub(crate) unsafe fn copy_observed(
        &self,
        outbox: &mut Outbox,
        copy: Transfer,
        found: &Use,
    ) -> Result<()> {
        let (command, Outbox { batch, posts, .. }) = (Command::Copy(copy), outbox);
        let Post { tally, desk } = self.posts.own(posts);
        tally.count(&command);
        // SAFETY: the caller's contract.
        self.observe(
            &Work::Command(&command, &[], std::slice::from_ref(found)),
            #[inline(always)]
            || unsafe {
                if matches!(&command, Command::Copy(copy) if self.backend.copy_now(copy)) {
                    return Ok(());
                }
                batch.commands.push(command.clone());
                let result = self.backend.submit(batch, desk);
                batch.commands.clear();
                result.map_err(|error| self.blame(error))
            },
        )
    }

    /// For a caller that has just seen that there are no tools.
    ///
    /// # Safety
    /// As for [`Self::emit`].
    #[inline(always)]
    pub(crate) unsafe fn emit_unwatched(
        &self,
        outbox: &mut Outbox,
        command: Command,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe {
            if let Command::Copy(copy) = &command
                && outbox.batch.commands.is_empty()
                && self.backend.copy_now(copy)
            {
                self.count(&command, outbox);
                return Ok(());
            }
            self.add_to_batch(outbox, command)
        }
    }

    /// # Safety
    /// As for [`Self::emit`].
    unsafe fn add_to_batch(&self, outbox: &mut Outbox, command: Command) -> Result<()> {
        if let (Some(Command::Copy(last)), Command::Copy(next)) =
            (outbox.batch.commands.last_mut(), &command)
            && (last.route, last.to + last.len, last.from + last.len)
                == (next.route, next.to, next.from)
        {
            last.len += next.len;
            return Ok(());
        }
        outbox.batch.commands.push(command);
        // SAFETY: the caller's contract.
        if outbox.is_full() || self.is_watched() { unsafe { self.flush(outbox) } } else { Ok(()) }
    }

    /// Runs the batch, waits for it and empties it.
    ///
    /// # Safety
    /// As for [`Backend::submit`].
    #[inline(always)]
    pub(crate) unsafe fn flush(&self, outbox: &mut Outbox) -> Result<()> {
        // SAFETY: the caller's contract.
        if outbox.batch.commands.is_empty() { Ok(()) } else { unsafe { self.submit(outbox) } }
    }

    /// # Safety
    /// As for [`Self::flush`].
    unsafe fn submit(&self, Outbox { batch, uses, posts }: &mut Outbox) -> Result<()> {
        let Post { tally, desk } = self.posts.own(posts);
        batch.commands.iter().for_each(|command| tally.count(command));
        // SAFETY: the caller's contract.
        let result = unsafe {
            if self.is_watched() {
                self.submit_singly(batch, uses, desk)
            } else {
                self.backend.submit(batch, desk)
            }
        };
        batch.commands.clear();
        batch.values.clear();
        result.map_err(|error| self.blame(error))
    }

    /// # Safety
    /// As for [`Self::flush`].
    #[cold]
    unsafe fn submit_singly(&self, batch: &mut Batch, uses: &[Use], desk: &Desk) -> Result<()> {
        if let [only] = &batch.commands[..] {
            let work = Work::Command(only, only.args(&batch.values), uses);
            // SAFETY: the caller's contract.
            return self.observe(&work, || unsafe { self.backend.submit(batch, desk) });
        }
        std::mem::take(&mut batch.commands).into_iter().try_for_each(|command| {
            batch.commands.splice(.., [command]);
            // SAFETY: the caller's contract.
            unsafe { self.submit_singly(batch, uses, desk) }
        })
    }

    /// Runs a few commands and waits for them.
    ///
    /// # Safety
    /// As for [`Backend::submit`].
    #[inline]
    pub(crate) unsafe fn execute(
        &self,
        commands: impl IntoIterator<Item = Command>,
        context: &mut Context,
    ) -> Result<()> {
        context.plan.outbox.batch.commands.extend(commands);
        // SAFETY: the caller's contract.
        unsafe { self.flush(&mut context.plan.outbox) }
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Properties { kind, name, uid, memory, compute_units, .. } = self.properties();
        let (number, gib) = (self.number, *memory as f64 / f64::from(1 << 30));
        write!(
            f,
            "device {number}: {kind} ({name}), uid {uid}, {compute_units} compute units, {gib:.1} GiB"
        )?;
        f.write_str(if self.maps_in_place() { ", zero-copy" } else { "" })
    }
}
