//! The way into a kernel on a CPU, in LLVM IR: the descriptor of `backends/src/cpu/grid/abi.rs`,
//! and a candidate for its entry from each of the sweeps in `cpu_sweeps.h`.

use std::fmt::Write;

use anyhow::{Context, Result};
use davit_backends::cpu::grid::{ARGUMENTS_OFFSET, DESCRIPTOR_SUFFIX, DESCRIPTOR_VERSION};

/// The hidden first parameter of every function: which thread it runs as. It travels in a register
/// of its own, so that a library's function can be called through a pointer with it too.
pub const HERE: &str = "ptr nest %here";

struct Parameter<'a> {
    /// Its type, or that of the struct that it points to a copy of.
    kind: &'a str,
    /// The alignment of that copy.
    copy: Option<&'a str>,
    /// How a narrow integer is passed.
    extension: &'a str,
}

/// Splits at each `separator` that is outside quotes and brackets.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut depth, mut is_quoted) = (0, false);
    let parts = text.split(move |c| {
        match c {
            '"' => is_quoted = !is_quoted,
            '(' | '[' | '{' | '<' if !is_quoted => depth += 1,
            ')' | ']' | '}' | '>' if !is_quoted => depth -= 1,
            _ => {}
        }
        c == separator && depth == 0 && !is_quoted
    });
    parts.filter(|part| !part.is_empty())
}

impl<'a> Parameter<'a> {
    fn read(text: &'a str) -> Option<Self> {
        let words: Vec<_> = split(text, ' ').collect();
        let extension = words.iter().find(|word| ["zeroext", "signext"].contains(word));
        let Some(kind) = words.iter().find_map(|word| word.strip_prefix("byval(")) else {
            return Some(Self {
                kind: words.first()?,
                copy: None,
                extension: extension.unwrap_or(&""),
            });
        };
        let alignment = words.iter().skip_while(|&&word| word != "align").nth(1)?;
        Some(Self { kind: kind.strip_suffix(')')?, copy: Some(alignment), extension: "" })
    }
}

/// Appends debug information for a function, without which the lines of what is inlined into it would
/// be lost. Returns what its definition and its call have to say.
fn describe(out: &mut String, unit: &str) -> Result<[String; 2]> {
    // Above any number that the compiler has used, and different each time.
    let id = 1_000_000_000 + out.len();
    let kind = "type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition";
    writeln!(out, "!{id} = distinct !DISubprogram(name: \"davit\", unit: {unit}, {kind})")?;
    Ok([format!("!dbg !{id}"), format!("!dbg !DILocation(line: 0, scope: !{id})")])
}

/// Appends what the kernel `@name(parameters)` needs. `unit` is the module's debug information.
pub fn write(
    out: &mut String,
    name: &str,
    parameters: &str,
    max_threads: u32,
    unit: &str,
) -> Result<()> {
    let all: Option<Vec<_>> = split(parameters, ',').map(Parameter::read).collect();
    let all = all.with_context(|| format!("cannot read the parameters ({parameters})"))?;
    let stem = name.trim_matches('"');
    // The members of a C struct. An empty array of vectors gives the next one its alignment.
    let member =
        |it: &Parameter<'_>| format!("[0 x <{} x i8>], {}", it.copy.unwrap_or("1"), it.kind);
    let layout = format!("{{ {} }}", all.iter().map(member).collect::<Vec<_>>().join(", "));
    let number = |place: String| format!("i64 ptrtoint (ptr getelementptr ({place}) to i64)");

    let (mut loads, mut arguments, mut places) = (String::new(), vec![HERE.to_owned()], Vec::new());
    let mut copies = String::new();
    for (index, Parameter { kind, copy, extension }) in all.iter().enumerate() {
        let offset = number(format!("{layout}, ptr null, i32 0, i32 {}", 2 * index + 1));
        let size = number(format!("{kind}, ptr null, i32 1"));
        places.push(format!("[2 x i64] [{offset}, {size}]"));
        let member = format!("  %at{index} = getelementptr i8, ptr %all, {offset}");
        writeln!(
            copies,
            "{member}\n  %from{index} = getelementptr i8, ptr %given, {offset}\n  \
             call void @llvm.memcpy.p0.p0.i64(ptr %at{index}, ptr %from{index}, {size}, i1 false)"
        )?;
        writeln!(loads, "{member}")?;
        arguments.push(match copy {
            Some(alignment) => format!("ptr byval({kind}) align {alignment} %at{index}"),
            None => {
                writeln!(loads, "  %value{index} = load {kind}, ptr %at{index}")?;
                format!("{kind} {extension} %value{index}")
            }
        });
    }
    let (count, arguments, places) = (all.len(), arguments.join(", "), places.join(", "));
    let [function, call] = describe(out, unit)?;
    write!(
        out,
        r#"
define internal void @"{stem}.thread"(ptr nest %none, ptr %here, ptr %all) alwaysinline nounwind {function} {{
{loads}  call void @{name}({arguments}) alwaysinline, {call}
  ret void
}}

declare extern_weak hidden void @"{stem}.entry"(ptr)
declare extern_weak hidden ptr @"{stem}.coroutine"(ptr, ptr)
@"{stem}{DESCRIPTOR_SUFFIX}" = constant {{ i32, i32, ptr, ptr, i64, [{count} x [2 x i64]] }} {{
  i32 {DESCRIPTOR_VERSION}, i32 {max_threads}, ptr @"{stem}.entry", ptr @"{stem}.coroutine",
  i64 {count}, [{count} x [2 x i64]] [{places}] }}
"#
    )?;
    // Each copies the arguments, so that the optimiser knows that no store changes them.
    for sweep in ["blocks", "rows", "probe"] {
        let [function, call] = describe(out, unit)?;
        write!(
            out,
            r#"
define hidden void @"{stem}.{sweep}"(ptr %start) nounwind {function} {{
  %all = alloca {layout}
  %slot = getelementptr i8, ptr %start, i64 {ARGUMENTS_OFFSET}
  %given = load ptr, ptr %slot
{copies}  call void @__davit_sweep_{sweep}(ptr nest null, ptr %start, ptr @"{stem}.thread", ptr %all), {call}
  ret void
}}
"#
        )?;
    }
    Ok(())
}
