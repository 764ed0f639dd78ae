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
    let summary = succeed(&mut shell(&folder("stored"), r#"davit merge "$TESTS"/stored/*.json"#));
    assert!(summary.starts_with("davit: profile of 2 ranks: 200 kernels"), "{summary}");
    assert!(summary.contains("the same bytes sent again"), "{summary}");
}

#[rstest]
#[case::absent("true", "No such file")]
#[case::empty(": >bad.json", "EOF")]
#[case::cut_short("head -n 5 ../halo/t.json >bad.json", "EOF")]
#[case::foreign("echo {} >bad.json", "traceEvents")]
#[case::later(r#"sed 's/"version":1/"version":2/' '../halo/p 0.json' >bad.json"#, "later release")]
fn a_bad_input_is_named_and_the_output_is_kept(#[case] making: &str, #[case] cause: &str) {
    let folder = folder(&format!("merge-{}", making.len()));
    let script = format!(r#"{making}; echo old >out; davit merge -o out "$1" bad.json"#);
    Outcome::of(shell(&folder, &script).arg(JOB.join("t.json"))).expect(1, &["bad.json", cause]);
    assert_eq!(std::fs::read_to_string(folder.join("out")).unwrap(), "old\n");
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
