//! Kernels that wait, as LLVM's returned-continuation coroutines: cut into a function for each
//! stretch between two waits, with the values that live across them in a small frame.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use anyhow::Result;
use davit_backends::cpu::grid::{FRAME_ALIGNMENT, FRAME_BYTES};

/// What a line that waits has in it.
pub const WAIT: &str = " @__davit_wait(";

/// Appends a kernel's entry, with this body, as a coroutine. `shared` has the names of the
/// module's thread-local variables.
pub fn write(
    out: &mut String,
    kernel: &str,
    attributes: &str,
    body: &str,
    shared: &HashSet<&str>,
) -> Result<()> {
    // LLVM takes it that nothing else points into the frame that it is given, which may not be so
    // if variables live there. Such a frame is made not to fit, and goes to the heap.
    let room = if body.contains(" = alloca ") { size_of::<usize>() } else { FRAME_BYTES };
    writeln!(
        out,
        r#"define internal ptr @"{kernel}.coroutine"(ptr %start, ptr %frame) presplitcoroutine {attributes} {{
  %coroutine.id = call token @llvm.coro.id.retcon(i32 {room}, i32 {FRAME_ALIGNMENT}, ptr %frame, ptr @__davit_continuation, ptr @__davit_new_frame, ptr @free)
  %coroutine = call ptr @llvm.coro.begin(token %coroutine.id, ptr null)"#
    )?;
    // Finding a shared array takes a call, which is better made once than after each wait.
    let element = pattern!(r"^(  %[\w.]+ = getelementptr [^(@]*, ptr )@([\w.]+)(,[^(]*)$");
    let element = |line| {
        element
            .captures(line)
            .map(|it| it.extract().1)
            .filter(|[_, array, _]| shared.contains(array))
    };
    for array in
        body.lines().filter_map(element).map(|[_, array, _]| array).collect::<BTreeSet<_>>()
    {
        writeln!(out, "  %shared.{array} = call ptr @llvm.threadlocal.address.p0(ptr @{array})")?;
    }
    // LLVM would rather do arithmetic again after a wait than keep its result, and so would keep
    // every term of a sum. It does not look behind a `freeze`.
    let sum = pattern!(
        r"^  %([\w.]+) = ((?:f?add|f?sub|f?mul|and|x?or)(?: [a-z]+)* (float|double|i\d+) %[\w.]+, %.*)"
    );
    for line in body.lines() {
        if line.contains(WAIT) {
            let result = line.split('=').next().unwrap_or_default();
            writeln!(out, "{result}= call i64 (...) @llvm.coro.suspend.retcon.i64()")?;
        } else if line.starts_with("  ret void") {
            writeln!(out, "  call void @llvm.coro.end(ptr %coroutine, i1 false, token none)")?;
            writeln!(out, "  unreachable")?;
        } else if let Some([head, array, rest]) = element(line) {
            writeln!(out, "{head}%shared.{array}{rest}")?;
        } else if let Some(parts) = sum.captures(line) {
            let (_, [name, operation, kind]) = parts.extract();
            writeln!(out, "  %kept.{name} = {operation}\n  %{name} = freeze {kind} %kept.{name}")?;
        } else {
            writeln!(out, "{line}")?;
        }
    }
    Ok(writeln!(out, "}}")?)
}

/// Whether a module has any that LLVM has yet to cut.
pub fn has_any(module: &str) -> bool {
    module.contains("%coroutine.id = ")
}

/// Takes out what only steered the cutting.
pub fn tidy(module: &str) -> String {
    pattern!(r"= freeze (\w+) (%kept\.[\w.]+)").replace_all(module, "= bitcast $1 $2 to $1").into()
}

/// What they refer to.
pub fn support() -> String {
    format!(
        "
declare ptr @__davit_continuation(ptr, i64)
declare ptr @memalign(i64, i64)
declare void @free(ptr)
define internal ptr @__davit_new_frame(i64 %size) nounwind {{
  %frame = call ptr @memalign(i64 {FRAME_ALIGNMENT}, i64 %size)
  ret ptr %frame
}}
"
    )
}
