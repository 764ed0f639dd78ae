//! What reports call variables, kernels and commands.

use std::sync::OnceLock;

use davit_engine::backend::{Command, Route};
use davit_engine::interface::Operation;
use davit_engine::tool::MappedItem;
use davit_engine::{Device, Label};

use crate::Memo;

pub static NAME_OF: OnceLock<fn(Label) -> Option<String>> = OnceLock::new();

/// Such as `a[0:n]`. Empty if the item has no name.
#[inline]
pub fn variable(label: Label) -> &'static str {
    static NAMES: Memo<String> = Memo::new();
    NAMES.get(label.0, || NAME_OF.get().and_then(|name_of| name_of(label)).unwrap_or_default())
}

/// The kernel of a launch, or the variable of any other command.
#[inline]
pub fn subject(device: &Device, command: &Command, uses: &[MappedItem]) -> &'static str {
    static KERNELS: Memo<String> = Memo::new();
    match *command {
        Command::Launch { kernel, .. } => KERNELS.get(kernel.0, || {
            // SAFETY: a kernel is loaded while its command is under way.
            davit_common::kernel_name(unsafe { device.backend().symbol(kernel) })
        }),
        _ => uses.first().map_or("", |found| variable(found.item.label)),
    }
}

/// Among commands of one [`deed`], those with the same key have the same [`subject`].
#[inline]
pub fn subject_key(command: &Command, uses: &[MappedItem]) -> usize {
    match *command {
        Command::Launch { kernel, .. } => kernel.0,
        _ => uses.first().map_or(0, |found| found.item.label.0),
    }
}

/// What a command does.
#[inline]
pub fn deed(command: &Command) -> &'static str {
    match command {
        Command::Copy(run) | Command::CopyStrided(run, _) => match run.route {
            Route::ToDevice => "to device",
            Route::ToHost => "to host",
            Route::OnDevice => "on device",
        },
        Command::Fill { .. } | Command::FillRows { .. } => "fill",
        Command::Attach { .. } => "attach",
        Command::Launch { .. } => "kernel",
    }
}

/// What a construct does.
pub fn operation(operation: &Operation) -> &'static str {
    match operation {
        Operation::Enter => "enter data",
        Operation::Exit => "exit data",
        Operation::Update => "update",
        Operation::Launch(..) => "region",
        _ => "attach pointers",
    }
}

/// Such as `1 byte` or `3 bytes`.
pub fn counted(count: impl Into<u128>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
