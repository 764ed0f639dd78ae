//! Step 4: a kernel's arguments.

use smallvec::SmallVec;

use super::Arg;
use super::executor::Executor;
use crate::base::{Command, DeviceAddr, Geometry, HostAddr, KernelId, Result, Value};
use crate::hal::Interests;

impl Executor<'_> {
    /// Adds the launch.
    #[inline(always)]
    pub fn add_launch(&mut self, kernel: KernelId, geometry: Geometry) -> Result<()> {
        for arg in &self.construct.args {
            let value = match *arg {
                Arg::Value(value) => value,
                Arg::Mapped { item, base } => Value::Word(self.translate(item, base).0 as u64),
            };
            self.commands.batch.values.push(value);
        }
        let describe = || (0..self.items.len()).filter_map(|index| self.describe(index)).collect();
        let items: Option<SmallVec<[_; 8]>> =
            self.observer.wants(Interests::ENTRIES).then(describe);
        let launch = Command::Launch { kernel, geometry, args: 0..self.construct.args.len() };
        // SAFETY: the caller of `Device::run` vouches for the kernel, and its arguments lead into
        // entries that we keep until after the flush.
        unsafe { self.commands.push(launch, items.as_deref().unwrap_or_default()) }
    }

    /// The device's value of a pointer into an item. If that has no entry, it is the host's value,
    /// unless a tool has a substitute.
    #[inline]
    fn translate(&mut self, item: usize, base: HostAddr) -> DeviceAddr {
        if let Some(claim) = self.plan.claim_of_mut(item) {
            claim.is_argument = true;
            return claim.entry.translate(base);
        }
        let substitute = self
            .device
            .config
            .allocator_hook
            .and_then(|hook| hook.substitute(self.observer, self.items.get(item)?, base));
        substitute.unwrap_or(DeviceAddr(base.0))
    }
}
