//! Puts real loops in the place of flang's calls of `__kmpc_*_static_loop_*`.
//!
//! Such a call has the runtime call the loop's body once for each iteration. Its replacement asks
//! the runtime only for the caller's range, and calls the body directly. Everything added here is
//! `alwaysinline`, so LLVM's optimiser sees the loop that it would see on the host.
//!
//! | Function | Runs |
//! |---|---|
//! | `BODY.share` | The caller's share of the loop |
//! | `BODY.range` | A range of iterations, which may be empty |
//! | `BODY.columns` | A range within one row. A loop that is not collapsed has one row |
//! | `BODY.iteration` | The body |

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use super::body::{Body, locals};
use super::collapse::Nest;
use super::{counters, fast_path, reductions};

/// libomp's numbers for static schedules without a chunk.
const AMONG_THREADS: u8 = 34;
const AMONG_TEAMS: u8 = 92;

const DECLARATIONS: [(&str, &str, &str); 3] = [
    ("i32", "@__kmpc_global_thread_num(", "ptr"),
    ("void", "@__kmpc_for_static_init_8u(", "ptr, i32, i32, ptr, ptr, ptr, ptr, i64, i64"),
    (
        "void",
        "@__kmpc_dist_for_static_init_8u(",
        "ptr, i32, i32, ptr, ptr, ptr, ptr, ptr, i64, i64",
    ),
];

/// A call that runs a loop without chunks.
struct Call<'a> {
    /// `for`, `distribute` or `distribute_for`.
    construct: &'a str,
    location: &'a str,
    body: &'a str,
    shared: &'a str,
    counter: &'a str,
    trips: &'a str,
    /// The number of threads, which `distribute` lacks.
    threads: Option<&'a str>,
    metadata: &'a str,
}

impl<'a> Call<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let call = pattern!(
            r"(?x)^\ \ call\ void\ @__kmpc_(for|distribute|distribute_for)_static_loop_[48]u\(
              ptr\ (\S+),\ ptr\ (@[\w.$]+),\ ptr\ (\S+),\ (i32|i64)\ (\S+),\ (.*),\ i8\ 0\)(.*)$"
        );
        let found = line.contains("_static_loop_").then(|| call.captures(line))??;
        let (_, [construct, location, body, shared, counter, trips, rest, metadata]) =
            found.extract();
        let mut rest = rest.split(", ").map(|argument| argument.rsplit(' ').next());
        let threads = if construct == "distribute" { None } else { rest.next()? };
        let call = Self { construct, location, body, shared, counter, trips, threads, metadata };
        rest.all(|chunk| chunk == Some("0")).then_some(call)
    }

    /// The procedure or target region that the body was outlined from.
    fn origin(&self) -> &'a str {
        self.body.split("..").next().unwrap_or_default()
    }

    fn replacement(&self) -> String {
        let Self { location, body, shared, counter, trips, metadata, .. } = self;
        format!(
            "  call void {body}.share(ptr {location}, ptr {shared}, {counter} {trips}){metadata}"
        )
    }

    /// The blocks of `BODY.share`. `copies` come first, and `split` is from
    /// [`fast_path::specialise`].
    fn share(&self, copies: &str, split: Option<String>) -> String {
        let Self { body, counter, .. } = self;
        let (function, schedule, team) = match self.construct {
            "for" => ("for", AMONG_THREADS, ""),
            "distribute" => ("for", AMONG_TEAMS, ""),
            _ => ("dist_for", AMONG_THREADS, "ptr %team.upper, "),
        };
        let (widen, narrow) =
            if *counter == "i64" { ("bitcast", "bitcast") } else { ("zext", "trunc") };
        let range = |first: &str, end: &str, fast: bool| {
            format!(
                "  call void {body}.range({counter} {first}, {counter} {end}, ptr %shared, i1 {fast})\n"
            )
        };
        let ranges = match split {
            Some(split) => {
                split + &range("%first", "%split", true) + &range("%split", "%end", false)
            }
            None => range("%first", "%end", false),
        };
        // The bounds have 64 bits whatever the counter, so that the runtime's sums cannot overflow.
        format!(
            "entry:
  %last = alloca i32
  %lower = alloca i64
  %upper = alloca i64
  %team.upper = alloca i64
  %stride = alloca i64
{copies}  %is.idle = icmp eq {counter} %trips, 0
  br i1 %is.idle, label %done, label %ask
ask:
  %count = {widen} {counter} %trips to i64
  %final = sub i64 %count, 1
  store i32 0, ptr %last
  store i64 0, ptr %lower
  store i64 %final, ptr %upper
  store i64 %final, ptr %team.upper
  store i64 1, ptr %stride
  %thread = call i32 @__kmpc_global_thread_num(ptr %location)
  call void @__kmpc_{function}_static_init_8u(ptr %location, i32 %thread, i32 {schedule}, \
ptr %last, ptr %lower, ptr %upper, {team}ptr %stride, i64 1, i64 1)
  %low = load i64, ptr %lower
  %high = load i64, ptr %upper
  %is.empty = icmp ugt i64 %low, %high
  br i1 %is.empty, label %done, label %run
run:
  %past = add i64 %high, 1
  %first = {narrow} i64 %low to {counter}
  %end = {narrow} i64 %past to {counter}
{ranges}  br label %done
done:
  ret void
"
        )
    }
}

/// A function's definition, with whatever is between it and the one before.
struct Function<'a> {
    before: &'a str,
    /// Its first line, from after `define ` to before the brace.
    head: &'a str,
    name: &'a str,
    text: &'a str,
}

impl<'a> Function<'a> {
    fn read(part: &'a str) -> Option<Self> {
        let (before, definition) = part.strip_suffix("}\n")?.rsplit_once("\ndefine ")?;
        let (head, text) = definition.split_once(" {\n")?;
        let name = head[head.find('@')?..].split('(').next()?;
        Some(Self { before, head, name, text })
    }

    /// If it is declared as a loop's body is, its group of attributes and what follows that.
    fn attributes_of_body(&self, counter: &str) -> Option<(&'a str, &'a str)> {
        let start = format!("internal void {}({counter} %0, ptr %1)", self.name);
        let rest = self.head.strip_prefix(&start)?;
        Some(rest.split_at(rest.find(" !").unwrap_or(rest.len())))
    }

    /// Its head, with `alwaysinline` if it is a `distribute` construct. Its caller has the private
    /// variables, and the loop should not be optimised until they are in registers.
    fn inlined_head(&self) -> String {
        match self.text.starts_with("distribute.alloca:") && self.head.starts_with("internal ") {
            true => self.head.replacen(')', ") alwaysinline", 1),
            false => self.head.into(),
        }
    }

    /// Its text, with `calls` replaced. What counted the threads for them goes too.
    fn with_loops(&self, calls: &HashMap<&str, Call<'_>>) -> String {
        let call_at = |line| calls.get(Call::read(line)?.body);
        let own: Vec<_> = self.text.lines().filter_map(call_at).collect();
        if own.is_empty() {
            return self.text.into();
        }
        let mut code = Body::new("", self.text);
        for mut threads in own.iter().filter_map(|call| call.threads) {
            if code.instruction(threads).starts_with("zext ") && code.users(threads).len() == 1 {
                threads = locals(code.instruction(threads)).next().unwrap_or_default();
            }
            let found =
                code.definitions().find(|&it| it == (threads, "call i32 @omp_get_num_threads()"));
            if let Some((value, _)) = found.filter(|_| code.users(threads).len() == 1) {
                code.redefine(value, format!("  {value} = add i32 0, 0"));
            }
        }
        let replace = |line: &str| match Call::read(line).filter(|it| calls.contains_key(it.body)) {
            Some(call) => call.replacement() + "\n",
            None => format!("{line}\n"),
        };
        code.text().lines().map(replace).collect()
    }
}

/// The four functions that take the place of a body. `variables` are the `do` variables of the code
/// that it comes from, and `hints` is the metadata for its loop.
fn define_loop(
    call: &Call<'_>,
    function: &Function<'_>,
    mut body: Body<'_>,
    variables: &HashSet<(&str, &str)>,
    hints: &str,
) -> String {
    let Call { body: name, counter, .. } = call;
    let (attributes, debug) = function.attributes_of_body(counter).expect("it was checked");
    let copies = counters::copy_enclosing_variables(&body, variables);
    let split = fast_path::specialise(&mut body);
    let nest = Nest::take_row_and_column(&mut body);
    let stepping = counters::take_index(&mut body, nest.as_ref().map_or("%0", |nest| nest.column))
        .unwrap_or_else(|| {
            format!("  %start = add {counter} 0, 0\n  %step = add {counter} 0, 0\n")
        });
    let rows = match nest {
        Some(nest) => nest.loop_over_rows(&format!("{name}.columns")),
        None => format!(
            "entry:
  call void {name}.columns({counter} %first, {counter} %end, ptr %shared, {counter} 0, i1 %fast)
  ret void
"
        ),
    };
    let (iteration, share) = (body.text(), call.share(&copies, split));
    format!(
        "define internal void {name}.iteration({counter} %0, ptr %1, {counter} %row, {counter} %index, i1 %fast) \
alwaysinline{attributes}{debug} {{
{iteration}}}

define internal void {name}.columns({counter} %first, {counter} %end, ptr %shared, {counter} %row, i1 %fast) \
alwaysinline{attributes} {{
entry:
{stepping}  %offset = mul {counter} %first, %step
  %first.index = add {counter} %offset, %start
  br label %loop
loop:
  %column = phi {counter} [ %first, %entry ], [ %next, %loop ]
  %index = phi {counter} [ %first.index, %entry ], [ %next.index, %loop ]
  call void {name}.iteration({counter} %column, ptr %shared, {counter} %row, {counter} %index, i1 %fast)
  %next.index = add nsw {counter} %index, %step
  %next = add nuw {counter} %column, 1
  %is.done = icmp eq {counter} %next, %end
  br i1 %is.done, label %done, label %loop{hints}
done:
  ret void
}}

define internal void {name}.range({counter} %first, {counter} %end, ptr %shared, i1 %fast) \
alwaysinline{attributes} {{
start:
  %has.any = icmp ult {counter} %first, %end
  br i1 %has.any, label %entry, label %none
none:
  ret void
{rows}}}

define internal void {name}.share(ptr %location, ptr %shared, {counter} %trips) \
alwaysinline{attributes} {{
{share}}}
"
    )
}

/// Whether a body is that of a `simd` loop. flang puts the accesses of such a loop in a group. An
/// inner loop's metadata names its group, but the outlined loop's is lost.
fn is_simd(body: &str, module: &str) -> bool {
    let groups = body.split("!llvm.access.group ").skip(1);
    let mut groups: Vec<_> = groups.filter_map(|it| it.split([',', '\n']).next()).collect();
    groups.dedup();
    groups.iter().any(|group| {
        module.contains(&format!("\n{group} = distinct !{{}}"))
            && !module.contains(&format!("\"llvm.loop.parallel_accesses\", {group}}}"))
    })
}

/// Rewrites a device module that has not been optimised.
pub fn inline_loops(module: &str) -> String {
    let parts: Vec<_> =
        module.split_inclusive("\n}\n").map(|it| (it, Function::read(it))).collect();
    let functions: HashMap<_, _> =
        parts.iter().filter_map(|(_, it)| it.as_ref()).map(|it| (it.name, it)).collect();
    let has_plain_body = |call: &Call<'_>| {
        functions.get(call.body).is_some_and(|it| it.attributes_of_body(call.counter).is_some())
    };
    let calls = module.lines().filter_map(Call::read).filter(has_plain_body);
    let calls: HashMap<_, _> = calls.map(|call| (call.body, call)).collect();
    if calls.is_empty() {
        return module.into();
    }

    let mut variables = HashMap::<_, HashSet<_>>::new();
    for call in calls.values() {
        let body = Body::new(call.counter, functions[call.body].text);
        variables.entry(call.origin()).or_default().extend(counters::own_variables(&body));
    }
    let numbers =
        module.lines().filter_map(|it| it.strip_prefix('!')?.split(' ').next()?.parse().ok());
    let mut node: u64 = numbers.max().unwrap_or_default();
    let (mut out, mut nodes) = (String::new(), String::new());
    for (part, function) in &parts {
        let Some(function) = function else {
            out += part;
            continue;
        };
        let text = reductions::reduce_copies(&function.with_loops(&calls));
        let _ = writeln!(out, "{}", function.before);
        let Some(call) = calls.get(function.name) else {
            let _ = writeln!(out, "define {} {{\n{text}}}", function.inlined_head());
            continue;
        };
        let mut hints = String::new();
        if is_simd(&text, module) {
            node += 1;
            hints = format!(", !llvm.loop !{node}");
            let enable = r#"!{!"llvm.loop.vectorize.enable", i1 true}"#;
            let _ = writeln!(nodes, "!{node} = distinct !{{!{node}, {enable}}}");
        }
        out += &define_loop(
            call,
            function,
            Body::new(call.counter, &text),
            &variables[call.origin()],
            &hints,
        );
    }
    for (result, name, parameters) in DECLARATIONS.iter().filter(|it| !module.contains(it.1)) {
        let _ = writeln!(out, "declare {result} {name}{parameters})");
    }
    out + &nodes
}

#[cfg(test)]
mod tests {
    use super::inline_loops;

    fn module(call: &str) -> String {
        format!(
            "target triple = \"x86_64-pc-linux-gnu\"

define void @kernel(ptr %0) #0 {{
  %1 = call i32 @omp_get_num_threads()
  %2 = zext i32 %1 to i64
  %3 = call i32 @omp_get_num_threads()
  call void @__kmpc_{call}, !dbg !2
  ret void
}}

define internal void @body(i64 %0, ptr %1) #0 !dbg !3 {{
  store i64 %0, ptr %1, align 8
  ret void
}}

declare i32 @__kmpc_global_thread_num(ptr)
!4 = distinct !{{}}
"
        )
    }

    const FOR: &str = "for_static_loop_8u(ptr @0, ptr @body, ptr %0, i64 9, i64 %2, i64 0, i8 0)";

    #[test]
    fn each_construct_asks_for_its_own_schedule() {
        let distribute = format!("distribute_{}", FOR[4..].replace(" i64 %2,", ""));
        let both = format!("distribute_{}", FOR.replace("i64 0", "i64 0, i64 0"));
        for (call, function, schedule) in
            [(FOR, "for", 34), (&distribute, "for", 92), (&both, "dist_for", 34)]
        {
            let text = inline_loops(&module(call));
            let asks = format!(
                "call void @__kmpc_{function}_static_init_8u(ptr %location, i32 %thread, i32 {schedule},"
            );
            assert!(text.contains(&asks) && !text.contains("_static_loop_"), "{text}");
            assert!(text.contains("  call void @body.share(ptr @0, ptr %0, i64 9), !dbg !2\n"));
            assert_eq!(text.matches("declare i32 @__kmpc_global_thread_num").count(), 1);
        }
    }

    #[test]
    fn only_the_loop_s_own_count_of_threads_goes() {
        let text = inline_loops(&module(FOR));
        assert_eq!(text.matches("@omp_get_num_threads").count(), 1);
        assert!(text.contains("%3 = call i32 @omp_get_num_threads()"));
    }

    #[test]
    fn a_chunk_or_an_unknown_body_keeps_the_runtime_s_loop() {
        for (from, to) in [("i64 0", "i64 4"), ("i64 0", "i64 %chunk"), ("@body", "@elsewhere")] {
            let text = module(&FOR.replace(from, to));
            assert_eq!(inline_loops(&text), text);
        }
    }

    #[test]
    fn only_a_simd_loop_is_told_to_vectorise() {
        let simd = module(FOR).replace("align 8", "align 8, !llvm.access.group !4");
        let inner = format!("{simd}!5 = !{{!\"llvm.loop.parallel_accesses\", !4}}\n");
        let is_told = |text: &str| inline_loops(text).contains("llvm.loop.vectorize.enable");
        assert_eq!([&module(FOR), &simd, &inner].map(|it| is_told(it)), [false, true, false]);
    }
}
