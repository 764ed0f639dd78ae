//! Saying why a child has died.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use davit_common::Lines;
use davit_engine::{Cause, Error, Fault};
use rustix::mm::{MsyncFlags, msync};
use rustix::process::WaitIdStatus;

use super::ring::Crash;
use super::space::{AddressSpace, PAGE};
use crate::host::at;

/// A kernel, as far as a message needs it.
pub struct Suspect {
    pub name: String,
    pub image: Arc<[u8]>,
}

fn what_is_at(address: usize, space: &AddressSpace) -> &'static str {
    // SAFETY: it only asks whether the page is mapped.
    let is_mapped = || unsafe { msync(at(address / PAGE * PAGE), PAGE, MsyncFlags::ASYNC) }.is_ok();
    match address {
        ..PAGE => ", through a null pointer",
        _ if space.private.is_some_and(|it| it.holds(address, 1)) => {
            ", which is past a stack, or has been freed"
        }
        _ if super::space::is_for_devices(address) => ", which is not this device's memory",
        _ if is_mapped() => {
            ", which is host memory that was never mapped to the device. Map what the pointer \
             points to; for a struct's member, that takes an item of its own, such as s.p[0:n]"
        }
        _ => ", which is no memory of the device's or the host's",
    }
}

/// `running` has the kernel of each channel.
pub fn explain(
    crash: &Crash,
    status: Option<WaitIdStatus>,
    running: &[Option<Arc<Suspect>>],
    space: &AddressSpace,
) -> Error {
    // A thread of a kernel's team does not know its channel.
    let own = running.get((crash.channel.load(Relaxed) as usize).wrapping_sub(1));
    let mut suspects: Vec<_> = own.map_or(running, std::slice::from_ref).iter().flatten().collect();
    suspects.sort_by_key(|suspect| &suspect.name);
    suspects.dedup_by_key(|suspect| &suspect.name);
    let titles: Vec<_> =
        suspects.iter().map(|suspect| davit_common::kernel_title(&suspect.name)).collect();
    let culprit =
        if titles.is_empty() { "code outside any kernel".into() } else { titles.join(" or ") };
    let place = match (&suspects[..], crash.offset.load(Relaxed)) {
        ([only], offset @ 1..) => Lines::new(&only.image).map(|lines| lines.at(offset)),
        _ => None,
    };
    let place = place.filter(|line| line.number > 0);
    let place = place.map(|it| format!(" at {}:{}", it.file, it.number)).unwrap_or_default();

    let address = crash.address.load(Relaxed) as usize;
    let (fault, deed) = match crash.signal.load(Relaxed) as i32 {
        libc::SIGSEGV | libc::SIGBUS => (
            Fault::Address,
            format!("faulted{place} on the address {address:#x}{}", what_is_at(address, space)),
        ),
        libc::SIGABRT => (Fault::Other, format!("aborted{place}")),
        libc::SIGFPE => (Fault::Other, format!("divided by zero{place}")),
        libc::SIGILL | libc::SIGTRAP => (Fault::Other, format!("trapped{place}")),
        _ => {
            let how = match status.map(|it| (it.terminating_signal(), it.exit_status())) {
                Some((Some(signal), _)) => format!("was killed by signal {signal}"),
                Some((_, Some(status))) => format!("exited with status {status}"),
                _ => "has ended".into(),
            };
            let during =
                if titles.is_empty() { String::new() } else { format!(" during {culprit}") };
            return Cause::DeviceLost(format!("its process {how}{during}")).into();
        }
    };
    Cause::Fault(fault, format!("{culprit} {deed}")).into()
}
