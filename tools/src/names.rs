//! What reports call variables, kernels and commands.

use std::sync::OnceLock;

use davit_common::demangle;
use davit_engine::backend::{Command, Route};
use davit_engine::interface::Operation;
use davit_engine::tool::MappedItem;
use davit_engine::{Device, HostRange, KernelId, Label};

use crate::Memo;

pub static NAME_OF: OnceLock<fn(Label) -> Option<String>> = OnceLock::new();

/// Such as `a[0:n]`. Empty if the item has no name.
#[inline]
pub fn spelling(label: Label) -> &'static str {
    static NAMES: Memo<String> = Memo::new();
    NAMES.get(label.0, || NAME_OF.get().and_then(|name_of| name_of(label)).unwrap_or_default())
}

/// The same, for an item with this range. gcc, and flang for many, give it a label with no name.
#[inline]
pub fn variable(label: Label, range: HostRange) -> &'static str {
    match spelling(label) {
        "" if label.0 != 0 => symbol_at(range),
        name => name,
    }
}

/// The executable's variable that a range starts in. Empty if there is none.
pub fn symbol_at(range: HostRange) -> &'static str {
    static SYMBOLS: Memo<String> = Memo::new();
    // Scopes come before the name, and gcc's number for a static one after it.
    let name_of = |symbol: &str| {
        demangle(symbol.split('.').next().unwrap_or(symbol))
            .rsplit("::")
            .next()
            .and_then(|it| it.rsplit("_MOD_").next())
            .unwrap_or_default()
            .into()
    };
    crate::sites::variable_at(range.begin().0)
        .map_or("", |(_, symbol)| SYMBOLS.get(symbol.as_ptr().addr(), || name_of(symbol)))
}

/// That of a kernel whose command is under way.
#[inline]
pub fn kernel(device: &Device, kernel: KernelId) -> &'static str {
    static KERNELS: Memo<String> = Memo::new();
    // SAFETY: a kernel is loaded while its command is under way.
    KERNELS.get(kernel.0, || davit_common::kernel_name(unsafe { device.backend().symbol(kernel) }))
}

/// The kernel of a launch, or the variable of any other command.
#[inline]
pub fn subject(device: &Device, command: &Command, uses: &[MappedItem]) -> &'static str {
    match *command {
        Command::Launch { kernel: id, .. } => kernel(device, id),
        _ => uses.first().map_or("", |found| variable(found.item.label, found.item.range)),
    }
}

/// Among commands of one [`deed`], those with the same key have the same [`subject`].
#[inline]
pub fn subject_key(command: &Command, uses: &[MappedItem]) -> usize {
    match *command {
        Command::Launch { kernel, .. } => kernel.0,
        _ => uses
            .first()
            .map_or(0, |found| variable(found.item.label, found.item.range).as_ptr().addr()),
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

/// The width of a report.
pub const COLUMNS: usize = 120;

/// A message that fits a terminal after `davit: `. All but its first line are indented.
pub fn wrapped(lines: impl IntoIterator<Item = String>) -> String {
    const PREFIX: &str = "davit: ";
    let options = textwrap::Options::new(COLUMNS)
        .subsequent_indent("  ")
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let indents = std::iter::once(PREFIX).chain(std::iter::repeat("  "));
    let fill =
        |(line, indent): (String, _)| textwrap::fill(&line, options.clone().initial_indent(indent));
    lines.into_iter().zip(indents).map(fill).collect::<Vec<_>>().join("\n").replacen(PREFIX, "", 1)
}
