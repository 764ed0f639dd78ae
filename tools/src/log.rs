//! `LIBOMPTARGET_INFO`: a line on stderr for each event of the kinds that its bits choose.

use std::fmt::Arguments;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use davit_engine::backend::Command;
use davit_engine::interface::Operation;
use davit_engine::tool::{Change, EventContext, Interval, Tool, Work};
use davit_engine::{HostRange, Label, Result, Runtime};

use crate::{names, say};

const ITEMS: u32 = 0x1;
const HITS: u32 = 0x2;
const TABLES: u32 = 0x4;
const CHANGES: u32 = 0x8;
const LAUNCHES: u32 = 0x10;
const COPIES: u32 = 0x20;
const MISSES: u32 = 0x40;

static FLAGS: AtomicU32 = AtomicU32::new(0);

struct Log;

/// Chooses what the log has from now on, by the bits of `LIBOMPTARGET_INFO`.
pub fn set_log_flags(runtime: &Runtime, flags: u32) -> Result<()> {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    FLAGS.store(flags, Relaxed);
    if flags == 0 || IS_WATCHING.swap(true, Relaxed) {
        return Ok(());
    }
    crate::add_to_all_devices(runtime, Arc::new(Log))
}

fn wants(flag: u32) -> bool {
    FLAGS.load(Relaxed) & flag != 0
}

fn write(context: &EventContext<'_>, text: Arguments<'_>) {
    say(format_args!("info: {}: device {}: {text}", context.origin.site, context.device.number()));
}

fn item(label: Label, range: HostRange) -> String {
    match names::spelling(label) {
        "" => format!("[{range}]"),
        name => format!("'{name}' [{range}]"),
    }
}

impl Tool for Log {
    fn begin(&self, context: &EventContext<'_>, work: &Work<'_>) {
        match *work {
            Work::Construct(operation, items) if wants(ITEMS) => {
                let line = |it: &davit_engine::interface::Item| {
                    let flags: Vec<_> = it.flags.iter_names().map(|flag| flag.0).collect();
                    let flags = if flags.is_empty() { "alloc".into() } else { flags.join(", ") };
                    format!("\n  {}: {}", flags.to_lowercase(), item(it.label, it.range))
                };
                let items: String = items.iter().map(line).collect();
                write(context, format_args!("{}{items}", names::operation(operation)));
            }
            Work::Command(command @ Command::Launch { geometry, .. }, values, _)
                if wants(LAUNCHES) =>
            {
                let (name, teams, threads) = (
                    names::subject(context.device, command, &[]),
                    geometry.teams,
                    geometry.threads,
                );
                let args = names::counted(values.len() as u64, "argument");
                write(
                    context,
                    format_args!(
                        "launch '{name}' with {args}, asking for {teams:?} teams of {threads:?} threads"
                    ),
                );
            }
            Work::Command(command, _, uses) if wants(COPIES) => {
                let Some((run, _)) = command.runs() else { return };
                let (deed, bytes) =
                    (names::deed(command), names::counted(command.bytes() as u64, "byte"));
                let name = match names::subject(context.device, command, uses) {
                    "" => String::new(),
                    name => format!(" of '{name}'"),
                };
                write(
                    context,
                    format_args!(
                        "copy {deed} {bytes}{name}, from {:#x} to {:#x}",
                        run.from, run.to
                    ),
                );
            }
            _ => {}
        }
    }

    fn end(&self, context: &EventContext<'_>, work: &Work<'_>, _: Interval) {
        if let (Work::Construct(Operation::Launch(..), ..), true) = (work, wants(TABLES)) {
            let lines: String =
                context.device.mappings().iter().map(|it| format!("\n  {it}")).collect();
            write(
                context,
                format_args!(
                    "the table is now{}",
                    if lines.is_empty() { " empty" } else { &lines }
                ),
            );
        }
    }

    fn note(&self, context: &EventContext<'_>, change: &Change<'_>) {
        match *change {
            Change::Map(it, _) if wants(CHANGES) => {
                write(context, format_args!("map {} at {}", item(it.label, it.range), it.device));
            }
            Change::Unmap(it, _) if wants(CHANGES) => {
                write(
                    context,
                    format_args!("unmap {} from {}", item(it.label, it.range), it.device),
                );
            }
            Change::Hit(_, found) if wants(HITS) && !found.is_new => {
                let (it, at) = (found.item, found.mapping.translate(found.item.range.begin()));
                write(
                    context,
                    format_args!("{} is mapped already, at {at}", item(it.label, it.range)),
                );
            }
            Change::Miss(_, it) if wants(MISSES) => {
                write(context, format_args!("{} is not mapped", item(it.label, it.range)));
            }
            _ => {}
        }
    }
}
