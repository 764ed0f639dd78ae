//! What processes do to a runtime.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;

use crate::harness::*;

static LIFE: LazyLock<PathBuf> = LazyLock::new(|| {
    let (include, lib) =
        (format!("-I{}/include", prefix().display()), format!("-L{}/lib", prefix().display()));
    let flags = ["-fopenmp-offload-mandatory", &include, &lib, "-ldavit", "-lm"];
    build_openmp(format!("{TESTS}/life/life.c").as_ref(), "life", &flags)
});

fn life(scene: &str, count: usize) -> Command {
    let mut life = command(&*LIFE);
    life.args([scene, &count.to_string()]).env("LD_LIBRARY_PATH", prefix().join("lib/davit"));
    life
}

#[rstest]
#[case::in_a_constructor("early", 1)]
#[case::in_a_thread_s_destructors("late", 1)]
#[case::on_a_small_stack("stack", 32)]
#[case::through_signals("signals", 1)]
#[case::beside_the_host_s_signals_cores_and_rounding("alone", 1)]
#[case::while_libraries_come_and_go("reload-busy", 50)]
#[case::at_exit("exit-tasks", 1)]
fn offloading_works(
    #[case] scene: &str,
    #[case] count: usize,
    #[values("cpu", "isolated")] kind: &str,
) {
    succeed(life(scene, count).env("DAVIT_DEVICES", kind));
}

#[rstest]
#[case::exit_while_offloading("exit", trials(100, 1000))]
#[case::exit_with_tasks_in_flight("exit-tasks", trials(20, 1000))]
#[case::threads_on_one_struct("struct", trials(20, 2000))]
fn no_run_goes_wrong(#[case] scene: &str, #[case] runs: usize) {
    (0..runs).for_each(|_| drop(succeed(&mut life(scene, 1))));
}

#[test]
fn a_forked_child_offloads_or_is_told_why_not() {
    succeed(&mut life("fork-at-rest", trials(20, 1000)));
    succeed(&mut life("fork-tasks", 6));
    // Many processes, so that some forks come during the runtime's start.
    let outcomes = (0..trials(5, 50)).map(|_| Outcome::of(&mut life("fork", 20)));
    for outcome in outcomes {
        let is_refusal =
            |line: &str| line.contains("was forked while other threads were using Davit");
        assert!(outcome.status.success() && outcome.stderr.lines().all(is_refusal), "{outcome:?}");
    }
}

#[rstest]
fn offloading_goes_on_after_main(
    #[values("cpu", "isolated")] kind: &str,
    #[values(1, 2)] count: usize,
) {
    assert_eq!(succeed(life("main", count).env("DAVIT_DEVICES", kind)), "main has ended\n");
}

#[rstest]
fn slow_constructors_run_once(#[values("cpu", "isolated")] kind: &str) {
    let source = format!("{TESTS}/life/slow_start.cpp");
    let program = build_openmp(source.as_ref(), &format!("slow-{kind}"), &[]);
    assert_eq!(succeed(davit("run").args(["--devices", kind]).arg(program)), "constructed\n");
}

#[rstest]
fn memory_is_bounded(
    #[values("arrays", "busy", "queues", "stream", "mappings", "heap")] scene: &str,
) {
    static MEMORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cc = davit("cc");
        cc.args(["-O1", "-Wall", "-Werror", "-I", TESTS, "-o"]).arg(scratch("memory"));
        succeed(cc.arg(format!("{TESTS}/life/memory.cu")));
        scratch("memory")
    });
    println!("{}", succeed(command(&*MEMORY).args([scene, &trials(1, 10).to_string()])));
}

#[test]
fn python_s_multiprocessing_works_after_a_queue_has_been_used() {
    let script = "import ctypes as c, multiprocessing, sys
davit = c.CDLL(sys.argv[1])
def fill(byte):
    queue, there, size, here = c.c_void_p(), c.c_void_p(), c.c_size_t(16 << 20), bytes(16 << 20)
    assert not davit.davit_queue_create(0, c.byref(queue))
    assert not davit.davit_alloc(0, 0, size, c.byref(there))
    assert not davit.davit_fill(0, there, byte, size, queue)
    assert not davit.davit_copy(-1, here, 0, there, size, queue)
    assert not davit.davit_queue_synchronize(queue) and not davit.davit_free(0, there)
    return here[-1]
fill(9)
with multiprocessing.get_context('fork').Pool(3) as pool:
    print(pool.map(fill, range(6)), fill(9))";
    let mut python = command(format!("{ROOT}/build/venv/bin/python"));
    python.args(["-W", "ignore", "-c", script]).arg(prefix().join("lib/libdavit.so"));
    assert_eq!(succeed(&mut python), "[0, 1, 2, 3, 4, 5] 9\n");
}

#[test]
fn loading_and_unloading_leaves_nothing() {
    let said = succeed(&mut life("reload", trials(1000, 10_000)));
    assert!(said.starts_with("the heap grew by"));
}

#[test]
fn a_mapper_is_refused_before_it_overflows_the_stack() {
    succeed(&mut life("list", 10_000));
    succeed(&mut life("rows", 100_000));
    let mut capped = command("prlimit");
    capped.args(["--as=4000000000", "--stack=unlimited"]).arg(&*LIFE).args(["list", "0"]);
    capped.env("LD_LIBRARY_PATH", prefix().join("lib/davit"));
    for mut ring in [life("list", 0), capped] {
        Outcome::of(&mut ring).expect(1, &["its mapper nests too deeply"]);
    }
}

#[test]
fn a_program_can_load_davit_late() {
    let script = "import ctypes, sys, threading
plug_in, tickets = ctypes.CDLL(sys.argv[1]), []
for thread in [threading.Thread(target=lambda: tickets.append(plug_in.next_ticket())) for _ in 'ab']:
    thread.start(), thread.join()
print(tickets)";
    let mut python = command(format!("{ROOT}/build/venv/bin/python"));
    python.args(["-c", script]).arg(LIFE.with_extension("so"));
    assert_eq!(succeed(python.env("LD_LIBRARY_PATH", prefix().join("lib/davit"))), "[11, 12]\n");
}

#[test]
fn a_crowd_uses_all_four_interfaces_at_once() {
    let cc = |source: &str, output: &str| {
        let mut cc = davit("cc");
        cc.args(["-O1", "-Wall", "-Werror", "-o", output]).arg(format!("{TESTS}/{source}"));
        cc.current_dir(scratch(""));
        cc
    };
    let intel = ["-shared", "-fPIC", "-fno-openmp", "-ldavit"];
    succeed(cc("../examples/intel/device.c", "crowd-device.so").args(intel));
    succeed(cc("life/crowd.cu", "crowd").arg("-fopenmp"));
    let mut crowd = Command::new("timeout");
    crowd.arg("900").arg(scratch("crowd")).env("OMP_TARGET_OFFLOAD", "mandatory");
    let said = succeed(crowd.args([trials(128, 1024), trials(2, 600)].map(|it| it.to_string())));
    let sizes: Vec<usize> = said.split_whitespace().map(|word| word.parse().unwrap()).collect();
    // Each thread's launches look at memory that others are unmapping.
    pass_check(command(scratch("crowd")).args(["16", "1"]));
    println!("resident KiB, and then rounds: {said}");
    // Caches are still filling in a short run.
    assert!(sizes[9] <= sizes[4] * trials(1000, 110) / 100, "{said}");
}
