//! The profile, the trace, the log, OMPT, and the system's own tools.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;
use serde_json::Value;

use crate::gpu::*;
use crate::harness::*;

fn build(name: &str) -> PathBuf {
    let mut cc = davit("cc");
    cc.args(["-O1", "-g", "-Wall", "-Werror", "-fopenmp-offload-mandatory", "-o"])
        .arg(scratch(name));
    succeed(cc.arg(format!("{name}.c")).arg(proof(name)).current_dir(format!("{TESTS}/tools")));
    scratch(name)
}

static WASTEFUL: LazyLock<PathBuf> = LazyLock::new(|| build("wasteful"));
static BUSY: LazyLock<PathBuf> = LazyLock::new(|| build("busy"));

#[rstest]
fn the_profile_has_each_line_and_ranks_the_waste(#[values("cpu", "isolated")] kind: &str) {
    let outcome = Outcome::of(davit("run").args(["--profile", "--devices", kind]).arg(&*WASTEFUL));
    let (times, wastes) = outcome.stderr.split_once("davit: waste").unwrap();
    let cells = |line: &str| -> Vec<String> {
        line.split("  ").map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
    };
    let row = |name: &str| {
        times.lines().map(cells).find(|row| row.get(1).is_some_and(|it| it == name)).unwrap()
    };
    assert!(times.starts_with("davit: profile: 12 kernels took"), "{times}");
    assert_eq!(row("main:10")[..3], ["wasteful.c:10", "main:10", "5"]);
    assert_eq!([&row("state")[2], &row("state")[4], &row("state")[5]], ["4", "8.00 kB", "8.00 kB"]);
    assert!(row("table")[5].ends_with("B/s"));

    let wastes: Vec<_> = wastes.lines().skip(2).map(cells).filter(|it| it.len() > 1).collect();
    let describe =
        |it: &Vec<String>| format!("{} {} {}", it[1], it[3], it[5].split(':').next().unwrap());
    let found: BTreeSet<_> = wastes.iter().filter(|it| it[1] != "total").map(describe).collect();
    let wanted = [
        "table 4 the same bytes sent again",
        "table 3 mapped and unmapped in a loop",
        "spare 1 sent and never used",
        "input 1 came back unchanged",
        "state 1 sent back unchanged",
        "result 3 the same bytes fetched again",
    ];
    assert_eq!(found, wanted.map(String::from).into());
    let nanos = |it: &Vec<String>| {
        let (number, unit) = it[2].split_once(' ').unwrap();
        let steps = ["ns", "µs", "ms", "s"].iter().position(|it| *it == unit).unwrap();
        number.parse::<f64>().unwrap() * 1e3f64.powi(steps as i32)
    };
    assert!(wastes.iter().map(nanos).rev().is_sorted(), "{wastes:?}");
}

fn events(path: &Path) -> Vec<Value> {
    let mut trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    serde_json::from_value(trace["traceEvents"].take()).unwrap()
}

fn named<'a>(events: &'a [Value], start: &'a str) -> impl Iterator<Item = &'a Value> {
    events
        .iter()
        .filter(move |it| it["ph"] == "X" && it["name"].as_str().unwrap().starts_with(start))
}

/// Each arrow goes from a thread's slice to a later one. Counts those that end in a named queue, and
/// those that end on a thread.
fn count_arrows(events: &[Value]) -> (usize, usize) {
    let mut queued = 0;
    let starts: Vec<_> = events.iter().filter(|it| it["ph"] == "s").collect();
    let ends: Vec<_> = events.iter().filter(|it| it["ph"] == "f").collect();
    for end in &ends {
        let start = starts.iter().find(|it| it["id"] == end["id"]).unwrap();
        let title = |of: &Value| {
            let is_it = |it: &&Value| it["name"] == "thread_name" && it["tid"] == of["tid"];
            events.iter().find(is_it).unwrap()["args"]["name"].as_str().unwrap()
        };
        assert!(!title(start).starts_with("queue"));
        queued += usize::from(title(end).starts_with("queue"));
        assert!(start["ts"].as_f64() <= end["ts"].as_f64());
    }
    (queued, ends.len() - queued)
}

#[rstest]
#[case::exit("exit", 3002)]
#[case::fatal_error("fatal", 3001)]
#[case::abort("6", 3002)]
#[case::segmentation_fault("11", 3002)]
#[case::termination("15", 3002)]
fn a_trace_is_whole_however_the_program_ends(#[case] ending: &str, #[case] kernels: usize) {
    let mut run = davit("run");
    run.current_dir(scratch("")).env("OMPI_COMM_WORLD_RANK", "5");
    let outcome =
        Outcome::of(run.args(["--trace", &format!("{ending} %r.json")]).arg(&*BUSY).arg(ending));
    assert_eq!(outcome.status.success(), ending == "exit", "{outcome:?}");
    let events = events(&scratch(&format!("{ending} 5.json")));
    assert_eq!(named(&events, "kernel ").count(), kernels);
    assert!(named(&events, "to host x").all(|it| it["args"]["bytes"] == 4));
    let tracks: BTreeSet<_> = named(&events, "kernel ").map(|it| it["tid"].as_u64()).collect();
    // The `nowait` region runs on a worker, or on the thread that waits for it.
    assert!((3..=4).contains(&tracks.len()), "{tracks:?}");
    assert_eq!(count_arrows(&events), (1, 1));
    assert_eq!(
        named(&events, "fill").next().unwrap()["args"]["at"].as_str().unwrap().rsplit('/').next(),
        Some("busy.c:35")
    );
    assert!(events.iter().any(|it| {
        it["args"]["at"].as_str().is_some_and(|at| at.starts_with("a \"quoted\\\" é.c:"))
    }));
}

/// The end finds another thread in a write, or its own in the middle of an event, in a few runs of
/// each hundred. So this takes many.
#[rstest]
#[case::exit("exit", 3, None)]
#[case::fatal_errors("failed", 3, None)]
#[case::abort("aborted", 3, Some(libc::SIGABRT))]
#[case::program_s_handler("handled", 3, Some(libc::SIGSEGV))]
#[case::handler_that_jumps("recovered", 3, None)]
#[case::termination("terminated", 3, Some(libc::SIGTERM))]
#[case::termination_of_one_thread("terminated", 1, Some(libc::SIGTERM))]
fn an_end_in_the_thick_of_work_loses_nothing(
    #[case] ending: &str,
    #[case] threads: usize,
    #[case] signal: Option<i32>,
) {
    static RESTLESS: LazyLock<PathBuf> = LazyLock::new(|| build("restless"));
    let [path, counter] = ["json", "done"].map(|it| scratch(&format!("{ending}-{threads}.{it}")));
    for _ in 0..trials(30, 1000) {
        let mut run = command(&*RESTLESS);
        run.args([ending, &threads.to_string()]).arg(&counter);
        let outcome = Outcome::of(run.env("DAVIT_TRACE", &path).env("DAVIT_PROFILE", "on"));
        assert_eq!(outcome.status.signal(), signal, "{outcome:?}");
        assert_eq!(outcome.stderr.contains("davit: profile: "), ending != "handled", "{outcome:?}");

        let text = std::fs::read_to_string(&path).unwrap();
        assert!(text.ends_with("\n]}\n"), "it ends with {:?}", text.lines().last());
        let first: Value =
            serde_json::from_str(text.lines().nth(1).unwrap().trim_end_matches([',', ' ']))
                .unwrap();
        let track = format!("\"tid\":{},", first["pid"]);
        let kernels =
            text.lines().filter(|it| it.contains("\"kernel ") && it.contains(&track)).count();
        let done = usize::from_ne_bytes(std::fs::read(&counter).unwrap().try_into().unwrap());
        assert!(kernels > done, "{kernels} of {done} kernels are there");
    }
    assert!(named(&events(&path), "kernel ").count() > 0);
}

#[test]
fn a_trace_is_valid_after_a_kill_or_with_nothing_in_it() {
    let path = scratch("killed.json");
    Outcome::of(command(&*BUSY).arg("9").env("LIBOMPTARGET_PROFILE", &path));
    assert!(named(&events(&path), "kernel ").count() > 1000);
    succeed(davit("run").arg("--trace").arg(&path).arg(&*BUSY).arg("quiet"));
    assert_eq!(events(&path).len(), 0);
    Outcome::of(davit("run").args(["--trace", "/no/such/t.json"]).arg(&*BUSY))
        .expect(1, &["/no/such/t.json"]);
    Outcome::of(command(&*BUSY).arg("exit").env("DAVIT_TRACE", "/"))
        .expect(1, &["cannot write the trace"]);
    Outcome::of(davit("run").arg("true").env("DAVIT_CHECK", "maybe"))
        .expect(1, &["DAVIT_CHECK=\"maybe\""]);
}

#[rstest]
fn cuda_s_streams_are_tracks(#[values("cpu", "cuda")] kind: &str) {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cc = davit("cc");
        cc.args(for_gpu()).args(["-O1", "-I", TESTS, "-o"]);
        succeed(
            cc.arg(scratch("traced-pipeline")).arg(format!("{TESTS}/kernels/programs/pipeline.cu")),
        );
        scratch("traced-pipeline")
    });
    let (path, mut run) = (scratch(&format!("pipeline-{kind}.json")), over_double(&*PROGRAM, true));
    run.env("DAVIT_DEVICES", kind).env("DAVIT_TRACE", &path).env("DAVIT_PROFILE", "on");
    Outcome::of(run.env("DAVIT_CHECK", "on")).expect(0, &["davit: profile: ", "pipeline.cu:"]);
    let events = events(&path);
    let tracks: BTreeSet<_> = named(&events, "kernel ").map(|it| it["tid"].as_u64()).collect();
    assert!(tracks.len() > 1 && count_arrows(&events).0 > named(&events, "kernel ").count());
}

#[test]
fn llvm_s_variables_and_exports_work_or_say_why_not() {
    let logged = |flags| Outcome::of(command(&*WASTEFUL).env("LIBOMPTARGET_INFO", flags));
    let lines = [
        ("1", "wasteful.c:10: device 0: region\n  to, from: 'total' [4 bytes at"),
        ("2", "'result' [4000 bytes at"),
        ("4", "references, 0 holds"),
        (" 0x8", "unmap 'spare'"),
        ("16", "launch 'main:10' with 4 arguments"),
        ("32", "copy to host 4000 bytes of 'state'"),
    ];
    for (flags, line) in lines {
        let outcome = logged(flags);
        assert_eq!(
            lines.iter().filter(|it| it.0 != "2" && outcome.stderr.contains(it.1)).count(),
            usize::from(flags != "2"),
            "{flags}"
        );
        outcome.expect(0, &[line]);
    }
    logged("0x40").expect(0, &[]);
    logged("all").expect(0, &["LIBOMPTARGET_INFO=\"all\""]);
    let switched = Outcome::of(command(&*BUSY).arg("log"));
    assert_eq!(switched.stderr.lines().count(), 1);
    switched.expect(0, &["copy to host 4 bytes of 'x'"]);
    Outcome::of(command(&*BUSY).arg("replay")).expect(0, &["does not record and replay"]);
    Outcome::of(command(&*WASTEFUL).env("LIBOMPTARGET_JIT_OPT_LEVEL", "3"))
        .expect(0, &["warning: LIBOMPTARGET_JIT_OPT_LEVEL has no effect: "]);
}

#[test]
fn an_ompt_tool_sees_llvm_s_events_and_those_that_it_omits() {
    let (tool, program) = (scratch("tool.so"), scratch("observed"));
    let clang = |source: &str, output: &Path, flags: [&str; 2]| {
        let mut clang = command("clang-22");
        succeed(
            clang
                .args(["-Wall", "-Werror", "-o"])
                .arg(output)
                .arg(format!("{TESTS}/tools/{source}"))
                .args(flags),
        );
    };
    clang("tool.c", &tool, ["-shared", "-fPIC"]);
    clang("observed.c", &program, ["-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu"]);
    let seen = |mut run: Command, form: &str, is_kept: &dyn Fn(&str) -> bool| {
        run.env("TOOL_FORM", form).env("OMP_TARGET_OFFLOAD", "mandatory").env("KMP_WARNINGS", "0");
        succeed(&mut run).lines().filter(|line| is_kept(line)).map(String::from).collect::<Vec<_>>()
    };
    let on_llvm = || {
        let mut run = command(&program);
        run.env("OMP_TOOL_LIBRARIES", &tool);
        run
    };
    // The tool is found either way.
    let on_davit = |variable: &str| {
        let mut run = davit("run");
        run.arg(&program).env(variable, &tool);
        run
    };
    let is_of_unused_device = |line: &str| line.contains("ize ") && !line.ends_with(" 0");
    let is_omitted = |line: &str| line.starts_with("map ") || line.starts_with("unload ");
    for (form, variable) in [("plain", "OMP_TOOL_LIBRARIES"), ("emi", "LD_PRELOAD")] {
        let (omitted, common): (Vec<_>, Vec<_>) = seen(on_davit(variable), form, &|_| true)
            .into_iter()
            .partition(|line| is_omitted(line));
        assert_eq!(common, seen(on_llvm(), form, &|line| !is_of_unused_device(line)));
        assert!(common.len() > 80 && omitted.len() == 13, "{omitted:?}");
        assert_eq!(omitted[0], "map 400/0x3/set 100/0x2/set 200/0x1/set");
        assert_eq!(omitted[12], "unload 0");
    }
    let has_record =
        |line: &str| ["target", "data", "submit"].iter().any(|it| line.starts_with(it));
    let [records, plain] =
        ["records", "plain"].map(|form| seen(on_davit("OMP_TOOL_LIBRARIES"), form, &has_record));
    assert_eq!(records, plain);
}

#[test]
fn a_debugger_stops_in_a_kernel_and_shows_its_source() {
    let mut gdb = command("gdb");
    gdb.args(["-nx", "-batch", "-ex", "set breakpoint pending on", "-ex", "break wasteful.c:17"]);
    gdb.args(["-ex", "run", "-ex", "info symbol $pc"]).arg(&*WASTEFUL);
    let printed = Outcome::of(&mut gdb).stdout;
    assert!(printed.contains("17\t    state[0]++;") && printed.contains("_main_l16"), "{printed}");
}

#[test]
fn under_perf_an_image_outlives_its_process() {
    let cache = scratch("perf cache");
    let _ = std::fs::remove_dir_all(&cache);
    succeed(command(&*WASTEFUL).env("PERF_BUILDID_DIR", &cache));
    let image = std::fs::read_dir(cache.join("davit")).unwrap().next().unwrap().unwrap().path();
    assert!(succeed(command("nm").arg(image)).contains("_main_l16"));
}

#[test]
fn under_perf_a_cache_that_cannot_be_written_is_only_a_warning() {
    let file = folder("perf file").join("not a folder");
    std::fs::write(&file, "").unwrap();
    Outcome::of(command(&*WASTEFUL).env("PERF_BUILDID_DIR", file))
        .expect(0, &["perf will not find the kernels' names"]);
}
