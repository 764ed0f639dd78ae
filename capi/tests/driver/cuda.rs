//! Real GPU binaries on the `cuda` device, over the test double of its driver.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;

use crate::gpu::*;
use crate::harness::*;

/// Turns the one SPMD kernel of a program into one without a loop.
fn set_mode_6(program: &std::path::Path) {
    let configuration = [0, 0, 2, 0, 1, 0, 0, 0, 128, 0, 0, 0];
    let mut bytes = std::fs::read(program).unwrap();
    let at = bytes.windows(12).position(|window| window == configuration).unwrap();
    bytes[at + 2] = 6;
    // The double reads the first eight bytes from the PTX, where they are one number.
    let [old, new] = [2u64, 6].map(|mode| format!("{{{},", 1 << 32 | mode << 16).into_bytes());
    let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[at..][..new.len()].copy_from_slice(&new);
    std::fs::write(program, bytes).unwrap();
}

#[rstest]
#[case(1, "mode 2, 32x1x1 of 32x1x1")]
#[case(2, "mode 2, 3125x1x1 of 64x1x1")]
#[case(3, "mode 2, 3200x1x1 of 128x1x1")]
#[case(4, "mode 2, 7x1x1 of 512x1x1")]
#[case(5, "mode 2, 4x1x1 of 256x1x1")]
#[case(6, "mode 2, 16x1x1 of 64x1x1")]
#[case(7, "mode 2")]
#[case(8, "mode 6, 7813x1x1 of 128x1x1")]
#[case(9, "mode 3, 3200x1x1 of 128x1x1")]
#[case(10, "mode 2, 1x1x1")]
#[case(11, "mode 2, 1x1x1 of 32x1x1")]
#[case(12, "mode 2, 3200x1x1 of 128x1x1")]
#[case(13, "mode 1, 3200x1x1")]
#[case(14, "mode 1, 3200x1x1 of 128x1x1")]
#[case(15, "mode 1, 3x1x1")]
#[case(16, "shared 65536")]
#[case(17, "reduction(0)")]
#[case(18, "0000000000000440")]
#[case(19, "nvptx$device$init")]
#[case(20, "device 1 of 2")]
#[case(21, "mode 0, 2x3x4 of 8x4x2")]
#[case(22, "3200x1x1")]
fn launches_agree_with_llvm_s(#[case] case: u32, #[case] expected: &str) {
    let name = format!("shape-{case}");
    succeed(gpu_cc("cuda/shapes.cpp", &name).arg(format!("-DCASE={case}")));
    if case == 8 {
        set_mode_6(&scratch(&name));
    }
    let [ours, theirs] = [true, false].map(|on_davit| {
        let trace = trace(&mut over_double(scratch(&name), on_davit), &name);
        // Only LLVM's library changes the context's flags.
        assert_eq!(trace.contains("cuDevicePrimaryCtxSetFlags"), !on_davit);
        let launches = trace.lines().filter(|line| line.starts_with("launch "));
        launches.collect::<Vec<_>>().join("\n")
    });
    assert!(ours.contains(expected), "{ours}");
    assert_eq!(ours, theirs);
}

/// All the OpenMP programs but those that no GPU can run. Their kernels call the C library or x86's
/// instructions, or use tasks or loops that LLVM's device runtime lacks. Or else they expect the `cpu`
/// device's interop, a speed that the double does not have, or a driver after its own exit handler.
#[rstest]
fn a_program_passes(
    #[files("tests/cuda/programs/*")]
    #[files("tests/cases/*.c")]
    #[files("tests/openmp/*.c*")]
    #[exclude("/(blocking_calls|nowait|target_tasks|thread_state|width)\\.")]
    #[exclude("/(kernel_tasks|same_bits|worksharing)\\.")]
    #[exclude("openmp/interop|mapper_many_elements|offload_during_exit")]
    source: PathBuf,
) {
    let stem = source.file_stem().unwrap().to_str().unwrap();
    let (name, source) = (format!("gpu-{stem}"), source.to_str().unwrap());
    if std::fs::read_to_string(source).unwrap().contains("#ifdef LIBRARY") {
        succeed(gpu_cc(source, &format!("{name}.so")).args([
            "-DLIBRARY",
            "-fPIC",
            "-shared",
            "-w",
        ]));
    }
    succeed(gpu_cc(source, &name).arg(proof(&name)));
    let mut run = over_double(scratch(&name), true);
    run.env("DAVIT_DEVICES", "cuda").env("DOUBLE_GPUS", "4");
    run.envs(stem.starts_with("unified").then_some(("DOUBLE_REACHES_HOST", "1")));
    // That one has no kernel.
    let proof = if stem == "reach" { "\ncuMemAlloc" } else { "\nlaunch " };
    assert!(trace(&mut run, &name).contains(proof));
}

#[test]
fn each_ptx_instruction_gives_what_the_manual_says() {
    let source = format!("{TESTS}/cuda/instructions.c");
    let mut run = over_double(crate::native::build(source.as_ref(), "instructions", &[]), true);
    assert!(succeed(run.arg(format!("{TESTS}/cuda/instructions.txt"))).starts_with("0 of 2"));
}

#[test]
fn an_image_that_calls_the_host_is_refused_by_name() {
    succeed(&mut gpu_cc("cuda/host_call.c", "host-call"));
    Outcome::of(&mut over_double(scratch("host-call"), true)).expect(1, &["__llvm_rpc_client"]);
}

#[rstest]
#[case("host", "illegal memory access")]
#[case("misaligned", "misaligned address")]
#[case("trap", "launch failure")]
fn a_kernel_faults_over_the_double_as_on_a_gpu(#[case] mistake: &str, #[case] said: &str) {
    Outcome::of(&mut life(&format!("mistake {mistake}"))).expect(1, &[said]);
}

static LIFE: LazyLock<PathBuf> = LazyLock::new(|| {
    succeed(gpu_cc("cuda/life.c", "life").arg(proof("life")));
    scratch("life")
});

fn life(episode: &str) -> Command {
    let mut life = over_double(&*LIFE, true);
    life.args(episode.split(' '));
    life
}

#[rstest]
fn a_warm_region_makes_few_calls_and_no_allocation(
    #[values(8, 9000, 1 << 20, 40 << 20, 1100 << 20)] size: usize,
) {
    let trace = trace(&mut life(&format!("warm {size}")), &format!("warm-{size}"));
    let round = trace.split("-- ").filter(|part| part.starts_with("round")).nth(3).unwrap();
    let calls: Vec<_> = round.lines().filter(|line| line.starts_with("cu")).collect();
    assert!(calls.contains(&"cuLaunchKernel"));
    assert!(!calls.iter().any(|call| call.contains("Alloc") || call.contains("Free")), "{calls:?}");
    // Very large copies may be relayed in pieces.
    assert!(calls.len() <= 5 || size >= 16 << 20, "{calls:?}");
}

#[test]
fn the_driver_is_first_called_in_main_and_only_for_a_gpu_s_image() {
    assert!(trace(&mut life("count"), "start").starts_with("-- main\ncuInit\n"));
    let source = format!("{TESTS}/cases/to_and_from_same_item.c");
    let program = build_openmp(source.as_ref(), "no-gpu-image", &[]);
    assert_eq!(trace(&mut over_double(program, true), "no-gpu-image"), "");
}

#[rstest]
#[case("DOUBLE_GPUS=3", "3 devices, the first GPU-1010")]
#[case("CUDA_VISIBLE_DEVICES=1", "1 devices, the first GPU-1111")]
#[case("DAVIT_DEVICES=CUDA @ 1", "1 devices, the first GPU-1111")]
#[case("DOUBLE_SM=80", "4 devices, the first x86_64-0")]
#[case("CUDA_VISIBLE_DEVICES=", "4 devices, the first x86_64-0")]
fn a_gpu_that_can_run_the_program_is_preferred(#[case] setting: &str, #[case] expected: &str) {
    let (name, value) = setting.split_once('=').unwrap();
    static BOTH: LazyLock<PathBuf> = LazyLock::new(|| {
        succeed(gpu_cc("cuda/life.c", "life-both").arg("-fopenmp-targets=x86_64-pc-linux-gnu"));
        scratch("life-both")
    });
    let mut run = over_double(&*BOTH, true);
    let warning: &[_] = if expected.contains("GPU") { &[] } else { &["will run on the CPU: "] };
    let said = Outcome::of(run.arg("count").env(name, value)).expect(0, warning);
    assert!(said.starts_with(expected), "{said}");
}

#[rstest]
#[case("DOUBLE_SM=80", "sm_90, and this GPU is sm_80. Rebuild with --offload-arch=sm_80")]
#[case("DOUBLE_GPUS=0", "finds no GPU. Check with nvidia-smi")]
#[case("CUDA_VISIBLE_DEVICES=7", "CUDA_VISIBLE_DEVICES=\"7\"")]
#[case("DOUBLE_INIT_ERROR=34", "stub")]
#[case("DOUBLE_INIT_ERROR=12345", "CUDA error 12345")]
#[case("DAVIT_DEVICES=cpu", "DAVIT_DEVICES=cuda")]
fn a_program_that_cannot_have_a_gpu_is_told_why(#[case] setting: &str, #[case] why: &str) {
    let (name, value) = setting.split_once('=').unwrap();
    let mut program = life("count");
    Outcome::of(program.env(name, value)).expect(1, &["life.c:12", why]);
}

#[test]
fn a_gpu_that_another_process_holds_is_named() {
    let outcome = Outcome::of(life("warm").env("DOUBLE_EXCLUSIVE", "1"));
    outcome.expect(1, &["device 0", "46"]);
}

#[test]
fn davit_devices_explains() {
    let list = || over_double(prefix().join("bin/davit"), true);
    assert!(succeed(list().arg("devices")).contains("device 1: cuda (test double 1, sm_90)"));
    assert!(succeed(list().arg("devices").env("DOUBLE_GPUS", "0")).contains("finds no GPU"));
    Outcome::of(list().args(["devices", "--devices", "cuda:3"])).expect(1, &["3 GPUs out of 2"]);
}

#[rstest]
#[case("fault", 1, &["life.c:21", "line 21 in faulty", "illegal memory access", "device is lost"])]
#[case("late", 0, &[])]
#[case("last_used", 0, &[])]
#[case("fork", 0, &["forked after CUDA had started"])]
#[case("context", 0, &[])]
#[case("memory", 1, &["out of device memory", "'bytes[0:size]'", "[209715200 bytes"])]
fn a_mishap_is_reported(#[case] episode: &str, #[case] status: i32, #[case] said: &[&str]) {
    Outcome::of(life(episode).env("DOUBLE_MEMORY", (128 << 20).to_string())).expect(status, said);
}

#[test]
fn the_bundle_runs_to_its_end_without_a_gpu() {
    let (bundle, unpacked) = (scratch("bundle"), folder("un packed"));
    succeed(command(format!("{ROOT}/scripts/gpu-bundle")).arg(prefix()).arg(&bundle));
    let archive = bundle.with_extension("tar.gz");
    assert!(archive.metadata().unwrap().len() < 40_000_000);
    succeed(command("tar").arg("-xf").arg(archive).arg("-C").arg(&unpacked));
    let said = succeed(command(unpacked.join("bundle/run")).args(["--double", "--quick"]));
    assert!(!said.contains("skipped") && said.ends_with("\n0 failed on Davit\n"), "{said}");
    assert_eq!(std::fs::read_to_string(unpacked.join("bundle/report.txt")).unwrap(), said);
}

#[test]
fn a_toolkit_s_stub_is_not_taken_for_the_driver() {
    let stubs = folder("stubs");
    std::fs::write(stubs.join("libcuda.so"), "").unwrap();
    let folders = [stubs, prefix().join("lib/davit"), FIXTURES.join("double")];
    let path = std::env::join_paths(folders).unwrap();
    assert!(succeed(life("count").env("LD_LIBRARY_PATH", path)).contains("the first GPU-"));
}
