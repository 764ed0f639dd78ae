//! Saying where a kernel, or one of Davit's copies, has faulted. Any other fault is the program's own affair.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use davit_common::{kernel_title, say};
use davit_engine::backend::PAGE;
use libc::{siginfo_t, ucontext_t};

use crate::names::wrapped;
use crate::sites::{self, Owner};

pub(super) const EXPLAINED: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
/// `si_code` for a page that is there, and closed.
const CLOSED: i32 = 2;

/// Prints a message for a kernel's fault. A copy's ends the process, as any other error of a construct does.
///
/// # Safety
/// The arguments are those of a signal that is being handled.
pub(super) unsafe fn explain(info: &siginfo_t, context: &ucontext_t, has_handler: bool) {
    static IS_EXPLAINED: AtomicBool = AtomicBool::new(false);
    let [ip, stack, error] = [libc::REG_RIP, libc::REG_RSP, libc::REG_ERR]
        .map(|it| context.uc_mcontext.gregs[it as usize] as usize);
    // SAFETY: a queued signal has a sender and a value, and a fault has an address.
    let (is_forwarded, address) = unsafe {
        let is_forwarded =
            info.si_code == libc::SI_QUEUE && info.si_pid() as u32 == std::process::id();
        (is_forwarded, if is_forwarded { info.si_value().sival_ptr } else { info.si_addr() })
    };
    let is_overflow = address.addr().abs_diff(stack) < 16 * PAGE;
    // The program's handler may be there to open the page.
    let may_be_meant =
        has_handler && info.si_signo == libc::SIGSEGV && info.si_code == CLOSED && !is_overflow;
    if !EXPLAINED.contains(&info.si_signo) || info.si_code <= 0 && !is_forwarded || may_be_meant {
        return;
    }
    // SAFETY: the owner waits for its copy. It reports the fault with its own line, and ends the process.
    unsafe {
        if let Some(owner) =
            davit_backends::owner_of_copy().filter(|&it| it != libc::pthread_self())
        {
            libc::pthread_sigqueue(owner, info.si_signo, libc::sigval { sival_ptr: address });
            std::thread::sleep(std::time::Duration::from_secs(super::PATIENCE.into()));
        }
    }
    if address.addr() == ip && info.si_signo == libc::SIGSEGV && crate::check::is_in_device_code() {
        return say(format_args!(
            "error: a kernel has jumped to {address:p}, by a bad \
             function pointer or a damaged stack"
        ));
    }
    let Some(owner) =
        sites::owner_of_fault(ip, is_forwarded || davit_backends::owner_of_copy().is_some())
    else {
        return;
    };
    // Threads often fail together, and the first ends the process.
    if IS_EXPLAINED.swap(true, Relaxed) {
        return std::thread::sleep(std::time::Duration::from_secs(if has_handler {
            0
        } else {
            super::PATIENCE.into()
        }));
    }
    if !has_handler {
        super::limit_time();
    }
    let place = sites::line_at(ip).map(|it| format!(" at {it}")).unwrap_or_default();
    let verb = if error & 2 != 0 { "write" } else { "read" };
    let deed = match (info.si_signo, address.addr()) {
        (libc::SIGFPE, _) => format!("divided by zero{place}"),
        (libc::SIGILL, _) => format!("trapped{place}"),
        _ if info.si_code == libc::SI_KERNEL => {
            format!("faulted{place} on an address that is misaligned or far outside any memory")
        }
        (_, ..PAGE) => format!("faulted{place} on the address {address:p}, through a null pointer"),
        _ if is_overflow => format!(
            "ran out of stack{place}. Raise `ulimit -s` or OMP_STACKSIZE, or map its large arrays"
        ),
        _ if is_forwarded => format!("faulted{place} on the address {address:p}"),
        _ => format!("faulted{place} on the address {address:p}, which it cannot {verb}"),
    };
    let hint = if place.is_empty() { ". Compile with -g1 for its line" } else { "" };
    match owner {
        Owner::Davit => crate::die(
            wrapped([format!(
                "error: a copy {deed}. Check the pointers and lengths \
                 there; a section's length counts elements{hint}"
            )])
            .replacen("error: ", "", 1),
        ),
        _ => {
            let kernel = sites::kernel_at(ip).map_or("a kernel".into(), kernel_title);
            say(wrapped([format!("error: {kernel} {deed}{hint}")]));
        }
    }
}
