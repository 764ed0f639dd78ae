//! The process behind an isolated device. It has a thread for each channel, and a `cpu` device that
//! does what they are asked.

mod fence;
mod signals;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use borsh::{BorshDeserialize, BorshSerialize};
use davit_engine::backend::{BackendThreadState, Batch, Command, LoadContext, Module};
use davit_engine::{Backend, KernelId, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, getppid, pidfd_open};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::ring::{CHANNELS, Control, End};
use super::space::{self, Extent};
use super::wire::{self, Failure, Loaded, Request, Setup, VERSION};
use crate::cpu::{self, Cpu};
use crate::host::at;
use crate::lock;

type Channel = End<Box<dyn Fn() -> bool + Send>>;

static NUMBERS: OnceLock<[usize; 2]> = OnceLock::new();

/// Its device's own number and the one in Intel's API, if this process is a child.
pub fn numbers() -> Option<[usize; 2]> {
    NUMBERS.get().copied()
}

struct Device {
    cpu: Cpu,
    number: usize,
    stack: usize,
    polls: bool,
    control: &'static Control,
    modules: Mutex<HashMap<u64, Box<dyn Module>>>,
    loads: AtomicU64,
}

fn reply(channel: &mut Channel, outcome: Result<impl BorshSerialize>) -> io::Result<()> {
    // SAFETY: it takes every stream. What has been printed has to come before the host goes on.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    outcome.map_err(Failure::from).serialize(channel)?;
    channel.flush()
}

/// Ends the process as it stands, with no image's destructors.
fn quit(outcome: io::Result<()>) -> ! {
    if let Err(error) = &outcome {
        eprintln!("davit: error: an isolated device's process: {error}");
    }
    // SAFETY: it always is.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

/// Runs `body` on a new thread. If that fails, so does the process.
fn spawn(stack: usize, body: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let builder = std::thread::Builder::new().name("davit-channel".into()).stack_size(stack);
    builder.spawn(|| quit(body())).map(drop)
}

impl Device {
    fn load(&self, image: Vec<u8>) -> Result<Loaded> {
        let (number, shared) = (self.number, &Default::default());
        let load_context = LoadContext { number, count: number + 1, symbols: &[], shared };
        // SAFETY: running the host's code is what this process is for.
        self.keep(unsafe { self.cpu.load(image, load_context)? })
    }

    fn keep(&self, module: Box<dyn Module>) -> Result<Loaded> {
        let (mut kernels, mut globals) = (Vec::new(), Vec::new());
        for name in module.exports()?.into_iter().map(|export| export.name) {
            if let Some(kernel) = module.kernel(&name)? {
                // SAFETY: its module is loaded.
                let signature = unsafe { self.cpu.signature(kernel) }.map(|it| wire::Signature {
                    parameters: it.parameters.iter().flatten().map(Extent::from).collect(),
                    max_threads: it.max_threads,
                    max_shared_bytes: it.max_shared_bytes,
                });
                let address = module.function_address(&name).map(|addr| addr.0);
                kernels.push((name, wire::Kernel { id: kernel.0, address, signature }));
            } else if let Some((addr, len)) = module.global(&name)? {
                globals.push((name, Extent { begin: addr.0, len }));
            }
        }
        let number = self.loads.fetch_add(1, Relaxed);
        lock(&self.modules).insert(number, module);
        Ok(Loaded { module: number, kernels, globals })
    }

    fn serve(&'static self, number: usize, mut channel: Channel) -> io::Result<()> {
        signals::adopt_thread(number);
        channel.polls = self.polls;
        let (mut batch, thread_state, mut is_last) =
            (Batch::default(), BackendThreadState::default(), number + 1 < CHANNELS);
        loop {
            let request = Request::deserialize_reader(&mut channel)?;
            // The host opens channels in order, so one spare thread is enough.
            if std::mem::take(&mut is_last) {
                let [requests, replies] = &self.control.channels[number + 1];
                spawn(self.stack, move || {
                    self.serve(number + 1, End::new(requests, replies, None))
                })?;
            }
            // SAFETY: the host is trusted. If it is wrong, this process is there to take the blow.
            unsafe {
                match request {
                    Request::Load(image) => reply(&mut channel, self.load(image.into_owned())),
                    Request::Adopt(image) => {
                        reply(&mut channel, self.cpu.adopt(&image).and_then(|it| self.keep(it)))
                    }
                    Request::Teams(change) => {
                        let now = Ok(self.cpu.team_settings(change.map(Into::into)));
                        reply(
                            &mut channel,
                            now.map(|it| (it.threads, it.is_dynamic, it.is_nested, it.schedule)),
                        )
                    }
                    Request::Unload(module) => {
                        let module = lock(&self.modules).remove(&module);
                        drop(module);
                        reply(&mut channel, Ok(()))
                    }
                    Request::Launch { kernel, shape, args } => {
                        batch.commands.clear();
                        batch.values.clear();
                        batch.values.extend(args.into_iter().map(davit_engine::Value::from));
                        let (kernel, args) = (KernelId(kernel), 0..batch.values.len());
                        batch.commands.push(Command::Launch {
                            kernel,
                            geometry: shape.into(),
                            args,
                        });
                        reply(&mut channel, self.cpu.submit(&batch, &thread_state))
                    }
                    Request::Read(Extent { begin, len }) => {
                        reply(&mut channel, Ok(std::slice::from_raw_parts(at::<u8>(begin), len)))
                    }
                    Request::Write(addr, bytes) => {
                        at::<u8>(addr).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                        reply(&mut channel, Ok(()))
                    }
                }?;
            }
        }
    }
}

fn run() -> io::Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let numbers: Vec<usize> = args.iter().filter_map(|arg| arg.parse().ok()).collect();
    let (Some(VERSION), &[host, begin, len]) = (args.first().map(|arg| &**arg), &numbers[..])
    else {
        return Err(io::Error::other(format!("only the library of {VERSION} can start it")));
    };
    let host = Pid::from_raw(host as i32);
    // If the host has died already, the number may be another's.
    let Some(Ok(watch)) =
        host.map(|host| pidfd_open(host, PidfdFlags::empty())).filter(|_| getppid() == host)
    else {
        return Ok(());
    };
    let first_mappings = fence::mappings()?;
    let map = |extent: Extent| {
        space::reserve(&extent.range()).and_then(|()| extent.map(io::stdin(), true))
    };
    // SAFETY: it is mapped for good, and any bytes make one.
    let control: &Control = unsafe { &*at(map(Extent { begin, len })?) };
    let [requests, replies] = &control.channels[0];
    // Later this thread does the watching.
    let mut channel = Channel::new(requests, replies, Some(Box::new(move || getppid() == host)));
    let Ok(setup) = Setup::deserialize_reader(&mut channel) else { return Ok(()) };
    channel.watch = None;
    setup.shared.into_iter().try_for_each(|extent| map(extent).map(drop))?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    setup.private.map_or(Ok(()), fence::keep_to)?;

    let mut cores = CpuSet::new();
    setup.cores.iter().for_each(|&core| cores.set(core));
    sched_setaffinity(None, &cores)?;
    signals::catch(&control.crash);
    // SAFETY: it is Davit's own library.
    let library =
        unsafe { Library::open(Some(OsStr::from_bytes(&setup.library)), RTLD_NOW | RTLD_GLOBAL) };
    library.map_err(io::Error::other)?.into_raw();
    let Setup { number, offload_number, stack, polls, .. } = setup;
    NUMBERS.get_or_init(|| [number, offload_number]);
    let cpu = Cpu::new(cpu::Options {
        monitor: None,
        index: number,
        offload_number,
        stack: Some(stack),
        cores,
        is_confined: false,
        libomptarget: Some(c"libdavit.so"),
        images: crate::Settings::from_env().unwrap_or_default().images,
        why_no_gpu: String::new(),
    });
    let (modules, loads) = Default::default();
    let device =
        &*Box::leak(Box::new(Device { cpu, number, stack, polls, control, modules, loads }));
    reply(&mut channel, Ok(first_mappings))?;
    spawn(device.stack, move || device.serve(0, channel))?;
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&watch, PollFlags::IN)], None))?;
    Ok(())
}

/// Serves the host that has started this process, until that ends.
pub fn serve() -> ! {
    // SAFETY: nothing here owns a descriptor yet. The host's pipes must close when it closes them.
    unsafe { libc::close_range(3, u32::MAX, 0) };
    quit(run())
}
