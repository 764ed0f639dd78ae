//! The commands that move bytes. The host does them itself, unless they touch a child's own memory,
//! such as its globals.

use std::io;

use davit_engine::backend::{Command, Route, Transfer, strided};
use davit_engine::{Axis, Backend, DeviceAddr, Error, Result};

use super::Isolated;
use super::space::{Extent, Space};
use super::wire::{PIECE, Request};
use crate::cpu;
use crate::host::at;

impl Isolated {
    /// Where the host sees these bytes of the device's.
    #[inline]
    fn view(&self, addr: usize, len: usize) -> Option<usize> {
        let own = || self.space.get()?.as_ref().ok()?.memory.view(addr, len);
        self.pins
            .original(addr, len)
            .or_else(own)
            .or_else(|| Space::get().ok()?.common.view(addr, len))
    }

    /// Where the host sees each end of a copy, the destination first.
    #[inline]
    fn ends(&self, copy: &Transfer, axes: &[Axis]) -> [Option<usize>; 2] {
        let end = |addr, is_host, stride: fn(&Axis) -> usize| {
            if is_host {
                Some(addr)
            } else {
                self.view(addr, strided::extent(copy.len, axes, stride)?)
            }
        };
        [
            end(copy.to, copy.route == Route::ToHost, |axis| axis.to_stride),
            end(copy.from, copy.route == Route::ToDevice, |axis| axis.from_stride),
        ]
    }

    /// Says whether it could be done without the child.
    ///
    /// # Safety
    /// The host's memory that it names is valid.
    #[inline]
    pub(super) unsafe fn apply_here(&self, command: &Command) -> bool {
        let copy = |copy: &Transfer, axes: &[Axis]| {
            let [to, from] = self.ends(copy, axes);
            Some(Transfer { to: to?, from: from?, ..*copy })
        };
        let place = |to: DeviceAddr, len| self.view(to.0, len).map(DeviceAddr);
        let seen = match *command {
            Command::Copy(ref whole) => copy(whole, &[]).map(Command::Copy),
            Command::CopyStrided(ref first, axes) => {
                copy(first, &axes).map(|first| Command::CopyStrided(first, axes))
            }
            Command::Fill { to, len, byte } => {
                place(to, len).map(|to| Command::Fill { to, len, byte })
            }
            Command::Attach { to, value } => {
                place(to, size_of::<usize>()).map(|to| Command::Attach { to, value })
            }
            Command::Launch { .. } | Command::FillRows { .. } => None,
        };
        // SAFETY: the host's memory that the command names is valid, and the rest is in the host's
        // windows.
        seen.inspect(|command| unsafe { cpu::apply(command, self.workers()) }).is_some()
    }

    /// # Safety
    /// As for [`Self::apply_here`].
    pub(super) unsafe fn apply_through_child(&self, command: &Command) -> Result<()> {
        let pieces =
            |len: usize| (0..len).step_by(PIECE).map(move |done| (done, PIECE.min(len - done)));
        let (first, axes) = match *command {
            Command::Copy(whole) => (whole, [Axis::UNIT; 2]),
            Command::CopyStrided(first, axes) => (first, axes),
            Command::Fill { to, len, byte } => {
                return pieces(len)
                    .try_for_each(|(done, len)| self.write(to.0 + done, &vec![byte; len]));
            }
            Command::Attach { to, value } => return self.write(to.0, &value.0.to_ne_bytes()),
            Command::Launch { .. } => unreachable!("a launch moves no bytes"),
            Command::FillRows { .. } => unreachable!("the device has no streams"),
        };
        strided::for_each_run(first, &axes, &mut |run| {
            for (done, len) in pieces(run.len) {
                let (to, from) = (run.to + done, run.from + done);
                let [to_here, from_here] = self.ends(&Transfer { to, from, len, ..first }, &[]);
                // SAFETY: the host's memory that the command names is valid, and the rest is in the
                // host's windows.
                unsafe {
                    let bytes = match from_here {
                        Some(from) => std::slice::from_raw_parts(at(from), len).to_vec(),
                        None => self.read(from, len)?,
                    };
                    match to_here {
                        Some(to) => at::<u8>(to).copy_from_nonoverlapping(bytes.as_ptr(), len),
                        None => self.write(to, &bytes)?,
                    }
                }
            }
            Ok(())
        })
    }

    fn check_private(&self, addr: usize, len: usize) -> Result<()> {
        match self.process()?.owns(addr, len) {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "the {len} bytes at {addr:#x} are not the device's memory"
            ))),
        }
    }

    fn write(&self, addr: usize, bytes: &[u8]) -> Result<()> {
        self.check_private(addr, bytes.len())?;
        self.process()?.ask(&Request::Write(addr, bytes.into()), None)
    }

    fn read(&self, begin: usize, len: usize) -> Result<Vec<u8>> {
        self.check_private(begin, len)?;
        let process = self.process()?;
        match process.ask::<Vec<u8>>(&Request::Read(Extent { begin, len }), None)? {
            bytes if bytes.len() == len => Ok(bytes),
            _ => Err(process.lose(&io::Error::other("a reply has the wrong length"))),
        }
    }
}
