//! Jobs of several ranks, and merging what they record.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::*;

/// A folder in which `halo` has run on one rank and on four.
static JOB: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = r#"
        OMPI_CC="davit cc" mpicc -O2 -Wall -Werror -fopenmp-offload-mandatory \
          "$TESTS"/../examples/halo.c "$TESTS"/proof.c -o halo
        mpirun -n 1 ./halo >one
        mpirun -n 4 davit run --device-per-rank --trace t.json --profile-file 'p %r.json' ./halo >four"#;
    let folder = folder("halo");
    succeed(shell(&folder, script).env("OMP_NUM_THREADS", "1"));
    folder
});

fn events(path: &Path) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}

#[test]
fn four_ranks_give_one_rank_s_answer_and_one_timeline() {
    let [one, four] = ["one", "four"].map(|it| std::fs::read_to_string(JOB.join(it)).unwrap());
    assert!(one.starts_with("checksum after 60 steps") && one == four, "{one}{four}");
    let summary = succeed(&mut shell(&JOB, "davit merge -o all.json t.json t.[123].json"));
    assert!(summary.starts_with("davit: profile of 4 ranks: 244 kernels"), "{summary}");

    let (all, mut kernels) = (events(&JOB.join("all.json")), BTreeMap::<_, Vec<f64>>::new());
    for event in all.iter().filter(|event| event["name"].to_string().starts_with("\"kernel")) {
        kernels.entry(event["pid"].as_u64()).or_default().push(event["ts"].as_f64().unwrap());
    }
    let mut ranks: Vec<_> = kernels.into_values().collect();
    ranks.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    assert_eq!(ranks.iter().map(Vec::len).collect::<Vec<_>>(), [61; 4]);
    // On one clock, a rank takes a step only after its neighbours have taken the one before.
    for pair in ranks.windows(2) {
        assert!((2..61).all(|n| pair[0][n] > pair[1][n - 1] && pair[1][n] > pair[0][n - 1]));
    }
    let titles = all.iter().filter(|event| event["name"] == "process_name");
    let titles: BTreeSet<_> = titles.map(|event| event["args"]["name"].to_string()).collect();
    assert!(titles.len() == 4 && titles.iter().any(|it| it.contains("rank 3")), "{titles:?}");
}

#[test]
fn profiles_add_up() {
    let summary = succeed(&mut shell(&JOB, "davit merge 'p '?.json"));
    assert!(summary.starts_with("davit: profile of 4 ranks: 244 kernels"), "{summary}");
    assert!(summary.contains("halo.c:25") && summary.contains("rank 2"), "{summary}");
    // The edges of an array are sent again before any kernel has read the rest.
    assert!(!summary.contains("never used"), "{summary}");
}

#[test]
fn files_of_the_first_format_still_open() {
    let summary =
        succeed(&mut shell(&folder("stored"), r#"davit merge "$TESTS"/stored/profile-*.json"#));
    assert!(summary.starts_with("davit: profile of 2 ranks: 200 kernels"), "{summary}");
    assert!(summary.contains("the same bytes sent again"), "{summary}");
}

#[rstest]
#[case::absent("true", "No such file")]
#[case::empty(": >bad.json", "EOF")]
#[case::garbled("sed '3s/^{/?/' ../halo/t.json >bad.json", "expected value")]
#[case::damaged(r#"sed 's/"version":1/"version":"x"/' '../halo/p 0.json' >bad.json"#, "is damaged")]
#[case::foreign("echo {} >bad.json", "traceEvents")]
#[case::later(r#"sed 's/"version":1/"version":2/' '../halo/p 0.json' >bad.json"#, "later release")]
fn a_bad_input_is_named_and_the_output_is_kept(#[case] making: &str, #[case] cause: &str) {
    let folder = folder(&format!("merge-{}", making.len()));
    let script = format!(r#"{making}; echo old >out; davit merge -o out "$1" bad.json"#);
    Outcome::of(shell(&folder, &script).arg(JOB.join("t.json"))).expect(1, &["bad.json", cause]);
    assert_eq!(std::fs::read_to_string(folder.join("out")).unwrap(), "old\n");
}

/// Runs a script in a new folder, with rank 0's trace as `$1`.
fn with_a_trace(name: &str, script: &str) -> Outcome {
    Outcome::of(shell(&folder(name), script).arg(JOB.join("t.json")))
}

#[rstest]
fn a_torn_file_is_read_up_to_its_last_whole_event(#[values(0, 7, 60)] extra: usize) {
    let script = format!(
        r#"head -c $(($(head -n 50 "$1" | wc -c) + {extra})) "$1" >torn.json
        davit merge -o out.json torn.json"#
    );
    let name = format!("torn-{extra}");
    with_a_trace(&name, &script).expect(0, &["\"torn.json\" is cut short"]);
    assert_eq!(events(&scratch(&name).join("out.json")).len(), 49);
}

#[test]
fn a_pipe_is_read_and_a_repeated_input_is_counted_once() {
    let piped = with_a_trace("piped", r#"davit merge <(cat "$1")"#).expect(0, &[]);
    let repeated = with_a_trace("repeated", r#"ln -s "$1" link; davit merge "$1" link "$1""#);
    assert!(piped.contains(" 61 kernels"), "{piped}");
    assert_eq!(repeated.expect(0, &["\"link\" is given more than once"]), piped);
}

#[rstest]
#[case::link_to_a_pipe("mkfifo pipe; ln -s pipe out; cat pipe >got &", "-L out -a -p pipe")]
#[case::pipe("mkfifo out; cat out >got &", "-p out")]
#[case::link_to_a_file("echo old >got; ln -s got out;", "-L out")]
#[case::dangling_link("ln -s got out;", "-L out")]
#[case::second_name("echo old >got; ln got out;", "out -ef got")]
fn an_output_stays_what_it_is(#[case] making: &str, #[case] condition: &str) {
    let name = format!("output-{}", making.len());
    let script = format!(r#"{making} davit merge -o out "$1"; wait; test {condition}"#);
    with_a_trace(&name, &script).expect(0, &[]);
    assert_eq!(events(&scratch(&name).join("got")).len(), events(&JOB.join("t.json")).len());
}

#[rstest]
#[case::in_turn("; ")]
#[case::at_once(" & ")]
fn programs_under_one_trace_keep_their_events(#[case] separator: &str) {
    // The second run replaces what the first has left under the name that was asked for.
    let script = format!(
        r#"for run in 1 2; do
          rm -f t.p*.json
          davit run --trace t.json sh -c '"$0"{separator}"$0"; wait' "$1" >/dev/null
        done
        davit merge t*.json"#
    );
    let source = format!("{TESTS}/cases/to_and_from_same_item.c");
    let name = format!("two-{}", separator.len());
    let (program, folder) =
        (build_openmp(source.as_ref(), &name, &[]), folder(&format!("{name}.d")));
    let said =
        Outcome::of(shell(&folder, &script).arg(program)).expect(0, &["is another process's"]);
    assert!(said.starts_with("davit: profile of 2 ranks: 4 kernels"), "{said}");
}

#[test]
fn an_input_is_not_overwritten() {
    Outcome::of(&mut shell(&JOB, "davit merge -o ./t.json t.json")).expect(1, &["of the inputs"]);
}

#[rstest]
fn each_local_rank_gets_its_own_device(
    #[values("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")] variable: &str,
) {
    for (rank, kind) in [("0", "cpu"), ("1", "isolated"), ("2", "cpu"), ("3", "isolated")] {
        let mut list = davit("devices");
        list.args(["--json", "--device-per-rank", "--devices", "cpu,isolated"]);
        let said: Value = serde_json::from_str(&succeed(list.env(variable, rank))).unwrap();
        let [only] = &said["devices"].as_array().unwrap()[..] else { panic!("{said}") };
        assert_eq!([&only["number"], &only["kind"]], [&json!(0), &json!(kind)]);
    }
}

#[rstest]
fn a_rank_keeps_to_its_cores_and_starts_only_the_device_that_it_uses(
    #[values(("cpu:4", 1), ("isolated:4", 2))] (devices, processes): (&str, usize),
) {
    let source = format!("{TESTS}/life/bound.c");
    let program = build_openmp(source.as_ref(), &format!("bound-{processes}"), &[]);
    let script = r#"core=$(taskset -cp $$ | grep -o '[0-9]*$'); echo "$core"
        taskset -c "$core" davit run --devices "$1" "$2""#;
    let said = succeed(shell(&scratch(""), script).arg(devices).arg(program));
    let (core, seen) = said.split_once('\n').unwrap();
    assert_eq!(seen, format!("{processes} processes\nCpus_allowed_list:\t{core}\n"));
}
