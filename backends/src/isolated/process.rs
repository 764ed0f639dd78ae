//! A child, as its host sees it: starting it, asking it things, and learning that it has died.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use borsh::{BorshDeserialize, BorshSerialize};
use davit_engine::{Cause, Error, HostAddr, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitIdStatus};
use rustix::thread::CpuSet;

use super::fault::{Suspect, explain};
use super::ring::{CHANNELS, Control, End};
use super::space::{self, AddressSpace, Extent, PAGE, Space};
use super::wire::{Failure, Request, Setup, VERSION};
use crate::{cpu, host, lock};

/// The longest reply that is believed.
const LONGEST_REPLY: u64 = 256 << 20;
/// How often a child is started in the hope of other addresses.
const ATTEMPTS: usize = 4;

struct Channel {
    number: usize,
    end: End<Box<dyn Fn() -> bool + Send>>,
}

#[derive(Default)]
struct Channels {
    /// The last to be used is used next, as its thread is awake.
    idle: Vec<Channel>,
    /// The kernel that each channel that has been opened is running.
    running: Vec<Option<Arc<Suspect>>>,
    waiting: usize,
}

pub struct Process {
    /// Unlike its number, this cannot come to mean another process.
    child: Arc<OwnedFd>,
    pub number: u32,
    /// What it had mapped before it could choose.
    first_mappings: Vec<Extent>,
    host: Pid,
    control: &'static Control,
    space: Arc<AddressSpace>,
    channels: Mutex<Channels>,
    has_idle: Condvar,
    lost: OnceLock<Error>,
}

fn is_running(child: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(child, PollFlags::IN)], Some(&Timespec::default())) != Ok(1)
}

/// Keeps the host from ever using the addresses of a child's first mappings. Fails if it already
/// does, or if its stack might grow there.
fn stay_clear_of(mut ranges: Vec<Extent>) -> bool {
    ranges.sort_by_key(|range| range.begin);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for Extent { begin, len } in ranges {
        let end = begin.saturating_add(len.min(1 << 30) + host::stack_size()).min((1 << 47) - PAGE);
        match merged.last_mut() {
            Some(last) if begin <= last.end => last.end = end.max(last.end),
            _ => merged.push(begin..end),
        }
    }
    let taken = merged.iter().take_while(|range| space::reserve(range).is_ok()).count();
    if taken < merged.len() {
        // SAFETY: these have just been reserved.
        merged[..taken].iter().for_each(|range| unsafe { space::release(range) });
    }
    taken == merged.len()
}

impl Process {
    pub fn start(
        space: &Arc<AddressSpace>,
        options: &cpu::Options,
        prefix: Option<&Path>,
        executable: Option<&[u8]>,
    ) -> Result<Self> {
        let prefix =
            prefix.ok_or_else(|| Error::invalid("an isolated device needs `Settings::prefix`"))?;
        let setup = Setup {
            number: options.index,
            offload_number: options.offload_number,
            stack: space.environment.stack,
            polls: space.environment.polls,
            cores: (0..CpuSet::MAX_CPU).filter(|&core| options.cores.is_set(core)).collect(),
            shared: [space.memory.extent, Space::get()?.common.extent],
            private: space.private,
            library: prefix.join("lib/libdavit.so").into_os_string().into_vec(),
        };
        let own = executable.map(|bytes| cpu::store(bytes, &cpu::Keeping::Briefly)).transpose();
        let own = own.map_err(|error| Error::system("hold the executable in memory", error))?;
        let program = own.as_ref().map_or(prefix.join(super::PROGRAM), |file| file.path.clone());
        let mut attempt = 1;
        loop {
            let mut command = Command::new(&program);
            space.environment.apply(&mut command, options.offload_number);
            let mut process =
                Self::spawn(space, command, &Space::get()?.file).map_err(|error| {
                    Error::system(
                        "start the device's process",
                        format_args!("{program:?}: {error}"),
                    )
                })?;
            process.first_mappings = process.exchange(&setup, None)?;
            // Where addresses are not random, as under a debugger, there will be no better.
            if stay_clear_of(process.first_mappings.clone()) || attempt == ATTEMPTS {
                return Ok(process);
            }
            attempt += 1;
        }
    }

    fn spawn(space: &Arc<AddressSpace>, mut command: Command, file: &OwnedFd) -> io::Result<Self> {
        let (host, Extent { begin, len }) = (process::getpid(), space.control);
        // SAFETY: any earlier child is dead, and its channels are gone.
        unsafe { rustix::mm::madvise(host::at(begin), len, rustix::mm::Advice::LinuxRemove)? };
        command.arg(VERSION).args([host.as_raw_pid() as usize, begin, len].map(|n| n.to_string()));
        // In a group of its own, it gets no signal that the host might handle and survive.
        command.stdin(file.try_clone()?).process_group(0).env("DAVIT_DEVICES", "cpu");
        // The host's tools see all that it does.
        for tool in ["DAVIT_CHECK", "DAVIT_PROFILE", "DAVIT_TRACE", "LIBOMPTARGET_PROFILE"] {
            command.env_remove(tool);
        }
        command.env("OMP_TOOL", "disabled");
        let started = command.spawn()?;
        let child = process::pidfd_open(Pid::from_child(&started), PidfdFlags::empty())?;
        // SAFETY: it is mapped for good, and any bytes make one.
        let control = unsafe { &*HostAddr(begin).as_ptr() };
        let (space, (first_mappings, channels, has_idle, lost)) =
            (Arc::clone(space), Default::default());
        Ok(Self {
            child: Arc::new(child),
            number: started.id(),
            first_mappings,
            host,
            control,
            space,
            channels,
            has_idle,
            lost,
        })
    }

    /// Whether these bytes may be memory that only the child has.
    pub fn owns(&self, addr: usize, len: usize) -> bool {
        // A variable may lie across the end of its file's pages and the start of zeroed ones.
        let has = |addr| self.first_mappings.iter().any(|extent| extent.holds(addr, 1));
        self.space.private.map_or(!space::is_for_devices(addr), |it| it.holds(addr, len))
            || has(addr) && has(addr.saturating_add(len.max(1) - 1))
    }

    pub fn stop(&self) {
        self.lost.get_or_init(|| {
            Cause::DeviceLost("its executable has been unregistered".into()).into()
        });
        self.end();
    }

    /// The error that it was lost with, if it is known to be.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    fn take_channel(&self, kernel: Option<&Arc<Suspect>>) -> Channel {
        let mut channels = lock(&self.channels);
        while channels.idle.is_empty() && channels.running.len() == CHANNELS {
            channels.waiting += 1;
            channels = self.has_idle.wait(channels).unwrap_or_else(PoisonError::into_inner);
            channels.waiting -= 1;
        }
        let channel = channels.idle.pop().unwrap_or_else(|| {
            let (number, child) = (channels.running.len(), Arc::clone(&self.child));
            let [requests, replies] = &self.control.channels[number];
            channels.running.push(None);
            let mut end =
                End::new(replies, requests, Some(Box::new(move || is_running(&child)) as _));
            end.polls = self.space.environment.polls;
            Channel { number, end }
        });
        channels.running[channel.number] = kernel.cloned();
        channel
    }

    /// Has the child do something. `kernel` is to blame if that is the end of it.
    pub fn ask<Reply: BorshDeserialize>(
        &self,
        request: &Request<'_>,
        kernel: Option<&Arc<Suspect>>,
    ) -> Result<Reply> {
        unsafe extern "C" {
            static stdout: *mut libc::FILE;
        }
        if process::getpid() != self.host {
            return Err(Cause::Unsupported(
                "a forked process cannot use its parent's device".into(),
            )
            .into());
        }
        // SAFETY: it is the C library's stream. What the child prints has to come after this.
        unsafe { libc::fflush(stdout) };
        self.exchange(request, kernel)
    }

    fn exchange<Reply: BorshDeserialize>(
        &self,
        request: &impl BorshSerialize,
        kernel: Option<&Arc<Suspect>>,
    ) -> Result<Reply> {
        self.check()?;
        let mut channel = self.take_channel(kernel);
        let sent = self
            .check()
            .map_err(io::Error::other)
            .and_then(|()| request.serialize(&mut channel.end));
        let reply = sent.and_then(|()| channel.end.flush()).and_then(|()| {
            Result::<Reply, Failure>::deserialize_reader(
                &mut (&mut channel.end).take(LONGEST_REPLY),
            )
        });
        let reply = reply.map_err(|error| self.lose(&error));
        let mut channels = lock(&self.channels);
        channels.running[channel.number] = None;
        channels.idle.push(channel);
        if channels.waiting > 0 {
            self.has_idle.notify_one();
        }
        Ok(reply??)
    }

    /// Ends the child, if it has not ended. The program may have taken its status already.
    fn end(&self) -> Option<WaitIdStatus> {
        use std::os::fd::AsFd;
        let _ = process::pidfd_send_signal(&self.child, Signal::KILL);
        let wait = || process::waitid(WaitId::PidFd(self.child.as_fd()), WaitIdOptions::EXITED);
        rustix::io::retry_on_intr(wait).ok().flatten()
    }

    /// Gives the device up, because the child has died or makes no sense.
    #[cold]
    pub fn lose(&self, problem: &io::Error) -> Error {
        let find_out = || {
            let (had_died, status) = (!is_running(&self.child), self.end());
            if !had_died {
                let text =
                    format!("its process made no sense ({problem}). Has a kernel a wild pointer?");
                return Cause::DeviceLost(text).into();
            }
            explain(&self.control.crash, status, &lock(&self.channels).running, &self.space)
        };
        self.lost.get_or_init(find_out).clone()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if process::getpid() == self.host {
            self.end();
        }
    }
}
