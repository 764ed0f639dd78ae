//! CUDA and HIP programs, built with `davit cc`. A kernel has no version for the host, and the
//! library exports no vendor's name, so a right answer has come from a device of Davit's.

use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSymbol};
use rstest::rstest;

use crate::gpu::*;
use crate::harness::*;

fn source(name: &str) -> PathBuf {
    Path::new(TESTS).join("kernels").join(name)
}

fn cc(output: &str) -> Command {
    let mut cc = davit("cc");
    cc.args(["-O1", "-Wall", "-Werror", "-DDAVIT_LINT_HEADERS", "-I", TESTS]);
    cc.arg("-o").arg(scratch(output));
    cc
}

/// Builds one file, and returns the command that runs it.
fn program(name: &str, output: &str, flags: &[&str]) -> Command {
    succeed(cc(output).arg(source(name)).args(flags));
    command(scratch(output))
}

/// The program as a HIP programmer would have written it.
fn as_hip(cuda: &Path, name: &str) -> PathBuf {
    let common = std::fs::read_to_string(source("common.h")).unwrap().replace("#pragma once", "");
    let text = std::fs::read_to_string(cuda).unwrap().replace("#include \"../common.h\"", &common);
    let text = text.replace("<cuda_", "<hip/hip_").replace("cuda", "hip");
    std::fs::write(scratch(name), text).unwrap();
    scratch(name)
}

#[rstest]
fn passes(
    #[files("tests/kernels/programs/*.cu")] cuda: PathBuf,
    #[values("cuda", "hip")] api: &str,
) {
    let name = format!("{}-{api}", cuda.file_stem().unwrap().display());
    let source = if api == "hip" { as_hip(&cuda, &format!("{name}.hip")) } else { cuda };
    succeed(cc(&name).arg(source).args((api == "hip").then(for_this_cpu)));
    let on = |devices| succeed(command(scratch(&name)).env("DAVIT_DEVICES", devices));
    let checked = (api == "cuda").then(|| pass_check(&mut command(scratch(&name))));
    for said in ["", "isolated:4"].map(on).into_iter().chain(checked) {
        assert_eq!(said, if name.starts_with("multi_device") { "4 devices\n" } else { "" });
    }
}

#[rstest]
#[case::deep_waits("deep_waits.cu", &[])]
#[case::frames("frames.cu", &[])]
#[case::arithmetic("arithmetic.cu", &[])]
#[case::arithmetic_by_thread("arithmetic.cu", &["--kernel-cpu=x86-64"])]
#[case::active_masks("active_masks.cu", &[])]
#[case::active_masks_with_avx2("active_masks.cu", &["--kernel-cpu=x86-64-v3"])]
#[case::active_masks_by_thread("active_masks.cu", &["--kernel-cpu=x86-64"])]
#[case::active_masks_on_fibres("active_masks.cu", &["-G"])]
#[case::spins("spins.cu", &[])]
#[case::spins_by_thread("spins.cu", &["--kernel-cpu=x86-64"])]
#[case::spins_on_fibres("spins.cu", &["-G"])]
#[case::errors_in_mathematics("error_bounds.cu", &[])]
#[case::errors_with_avx2("error_bounds.cu", &["--kernel-cpu=x86-64-v3"])]
#[case::random_numbers("random_numbers.cu", &[])]
#[case::cooperative("cooperative.cu", &[])]
#[case::interop("interop.cu", &[])]
#[case::a_target_region_beside_kernels("interop.cu", &["-DWITH_A_REGION"])]
#[case::newer_functions("newer_functions.cu", &[])]
#[case::unoptimised("programs/warp_functions.cu", &["-G"])]
#[case::unoptimised_variables("programs/convolution.cu", &["-G"])]
fn passes_on_a_cpu(#[case] name: &str, #[case] flags: &[&str]) {
    succeed(&mut program(name, &format!("{}{}", name.replace('/', "-"), flags.concat()), flags));
}

#[rstest]
fn a_fault_names_its_kernel_once(#[values("-O1", "-G")] flag: &str) {
    program("faults.cu", &format!("faults{flag}"), &[flag]);
    for (case, fragments) in [
        ("two_barriers", ["'two_barriers(int*)'", "a barrier can never complete", "at line 12"]),
        ("wide_mask", ["'wide_mask(int*)'", "can never complete", "0xffffffff"]),
        ("asserts", ["'asserts(int*)'", "block: [2,0,0], thread: [7,0,0]", "`blockIdx.x != 2"]),
        ("traps", ["'traps(int*)'", "trapped", "device 0"]),
    ] {
        let outcome = Outcome::of(command(scratch(&format!("faults{flag}"))).arg(case));
        assert_eq!(outcome.stderr.matches("davit: error").count(), 1, "{outcome:?}");
        outcome.expect(0, &fragments);
    }
}

#[rstest]
#[case(
    "deep_waits.cu",
    "-O1",
    "on a fibre for each thread, because it may wait for other threads in "
)]
#[case(
    "frames.cu",
    "-O1",
    "arrays(int*, int): vectorised across threads, and cut at its 2 barriers"
)]
#[case("frames.cu", "-G", "because -G is given")]
#[case("spins.cu", "-O1", "a block goes on thread by thread if it spins")]
#[case("programs/saxpy.cu", "-O1", "its grid-stride loop walks memory in order")]
fn an_option_says_how_each_kernel_was_compiled(
    #[case] name: &str,
    #[case] flag: &str,
    #[case] said: &str,
) {
    let mut cc = cc(&format!("explained{flag}{}.o", name.replace('/', "-")));
    Outcome::of(cc.args(["-c", "--explain-kernels", flag]).arg(source(name))).expect(0, &[said]);
}

#[rstest]
fn the_host_and_kernels_share_a_managed_variable(#[values("cpu:2", "isolated:2")] devices: &str) {
    succeed(
        program("managed.cu", &format!("managed-{}", &devices[..3]), &[])
            .env("DAVIT_DEVICES", devices),
    );
}

#[test]
fn an_image_from_another_release_asks_to_be_rebuilt() {
    let mut add = program("programs/vector_add.cu", "outdated", &[]);
    let mut bytes = std::fs::read(scratch("outdated")).unwrap();
    // A descriptor starts with its version, the most threads, and its static shared memory.
    let start = [2u32, 1024, 0].map(u32::to_le_bytes).concat();
    let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&start)).collect();
    places.into_iter().for_each(|at| bytes[at] = 1);
    std::fs::write(scratch("outdated"), bytes).unwrap();
    Outcome::of(&mut add).expect(99, &["compiled by another release of Davit; rebuild it"]);
}

#[rstest]
#[case("legacy", "waits\n")]
#[case("Per-Thread", "does not wait\n")]
fn the_default_stream_is_the_file_s_choice(#[case] mode: &str, #[case] said: &str) {
    assert_eq!(succeed(&mut program("default_stream.cu", mode, &["--default-stream", mode])), said);
}

#[test]
fn files_are_compiled_apart_and_linked() {
    let folder = scratch("a folder with an odd = name");
    std::fs::create_dir_all(&folder).unwrap();
    let files = ["first.cu", "second.hip", "main.c"].map(|name| source("files").join(name));
    succeed(
        davit("cc")
            .args(["-c", "-MD", "-I", TESTS])
            .args(files)
            .current_dir(&folder)
            .env("TMPDIR", &folder),
    );
    assert!(std::fs::read_to_string(folder.join("first.d")).unwrap().starts_with("first.o:"));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 6);
    succeed(cc("files").args(["first.o", "second.o", "main.o"]).current_dir(&folder));
    assert_eq!(succeed(&mut command(scratch("files"))), "hello 7 2.5\n".repeat(2));
}

#[test]
fn a_library_with_kernels_can_be_unloaded() {
    program("files/second.hip", "second.so", &["-fPIC", "-shared"]);
    succeed(program("files/loader.c", "loader", &[]).arg(scratch("second.so")));
}

#[rstest]
#[case("cc", "c", "-std=c99")]
#[case("c++", "c++", "-std=c++11")]
fn any_compiler_can_call_the_api(
    #[case] compiler: &str,
    #[case] language: &str,
    #[case] standard: &str,
) {
    let mut pkg_config = command("pkg-config");
    pkg_config.env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig"));
    let flags = succeed(pkg_config.args(["--cflags", "davit-cuda"]));
    let mut cc = command(compiler);
    cc.args([
        "-fsyntax-only",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-DDAVIT_LINT_HEADERS",
        "-I",
        TESTS,
        standard,
    ]);
    succeed(cc.args(flags.split_whitespace()).args(["-x", language]).arg(source("files/main.c")));
}

#[test]
fn nvidia_s_runtime_still_gets_its_calls() {
    let bytes = std::fs::read(prefix().join("lib/libdavit.so")).unwrap();
    let library = object::File::parse(&*bytes).unwrap();
    for symbol in library.dynamic_symbols().filter(|symbol| symbol.is_definition()) {
        let name = symbol.name().unwrap().trim_start_matches('_');
        assert!(!name.starts_with("cu") && !name.starts_with("hip"), "{name}");
    }

    let sdk = format!("{ROOT}/build/cuda/sdk");
    let (vendor, runtime) = (source("files/vendor.c"), format!("{sdk}/lib/libcudart.so.13"));
    let flags = ["-ldavit", vendor.to_str().unwrap(), &runtime];
    let mut both = program("files/first.cu", "vendor", &flags);
    succeed(both.env("LD_LIBRARY_PATH", format!("{sdk}/lib")));
}

#[test]
fn hip_s_own_registration_works() {
    // The images are those in the object that `davit cc` builds.
    program("registered.hip", "registered.o", &["-c"]);
    let bytes = std::fs::read(scratch("registered.o")).unwrap();
    let object = object::File::parse(&*bytes).unwrap();
    let images = object::ObjectSection::data(&object.section_by_name(".nv_fatbin").unwrap());
    std::fs::write(scratch("registered.images"), images.unwrap()).unwrap();

    let mut clang = command("clang-22");
    clang.args(["-xhip", "--cuda-host-only", "-nogpuinc", "-nogpulib", "-c", "-I", TESTS, "-I"]);
    clang.arg(prefix().join("include/davit")).args([
        "-Xclang",
        "-fcuda-include-gpubinary",
        "-Xclang",
    ]);
    clang.arg(scratch("registered.images")).arg(source("registered.hip"));
    succeed(clang.arg("-o").arg(scratch("registered.o")));
    succeed(cc("registered").arg(scratch("registered.o")));
    succeed(&mut command(scratch("registered")));
}

#[rstest]
#[case::ptx(r#"__global__ void k(int *p) { asm("tex.1d.s32 %0;" : "=r"(*p)); }"#, &[], "in k(int*): inline PTX at line 1: `tex.1d.s32`")]
#[case::nvvm("__global__ void k(int *p) { *p = __nvvm_read_ptx_sreg_smid(); }", &[], "builtin read.ptx.sreg.smid is not")]
#[case::surface("__global__ void k(cudaSurfaceObject_t) {}", &[], "does not support surfaces")]
#[case::managed("__managed__ int x;", &["-arch=sm_90"], "use cudaMallocManaged")]
#[case::elsewhere("__device__ int f(int); __global__ void k() { f(1); }", &[], "that its own file defines")]
#[case::syntax("__global__ void k() { nonsense; }", &[], "undeclared identifier 'nonsense'")]
#[case::old_gpu("", &["--offload-arch=sm_52"], "from sm_70 up")]
#[case::mode("", &["--default-stream=own"], "legacy or per-thread")]
#[case::no_sdk("__global__ void k(float *p) { *p = sinf(*p); }", &["-arch=sm_90", "--cuda-path=/none"], "sinf comes from NVIDIA's SDK")]
fn what_cannot_be_built_says_why(#[case] text: &str, #[case] flags: &[&str], #[case] reason: &str) {
    let name = format!("refused {}.cu", reason.replace(['/', '*'], ""));
    std::fs::write(scratch(&name), text).unwrap();
    Outcome::of(cc("refused.o").arg("-c").arg(scratch(&name)).args(flags)).expect(1, &[reason]);
}

#[test]
fn with_no_device_the_first_call_says_so() {
    let mut add = program("programs/vector_add.cu", "no_device", &[]);
    Outcome::of(add.env("DAVIT_DEVICES", "none")).expect(99, &["cudaErrorNoDevice"]);
    Outcome::of(add.env("DAVIT_DEVICES", "tpu"))
        .expect(99, &["DAVIT_DEVICES", "cudaErrorInitializationError"]);
    let mut on_gpu = over_double(scratch("no_device"), true);
    let fragments = ["no image of", "cudaErrorNoKernelImageForDevice"];
    Outcome::of(on_gpu.env("DAVIT_DEVICES", "cuda")).expect(99, &fragments);
}

/// The bundle's test runs the other programs over the double.
#[rstest]
#[case::machine_code("programs/generic.cu", &for_gpu())]
#[case::ptx_alone("programs/convolution.cu", &["--offload-arch=sm_80".into(), "--cuda-path=/none".into()])]
#[case::interop("interop.cu", &for_gpu())]
fn one_binary_runs_on_a_gpu_and_without_one(#[case] name: &str, #[case] flags: &[String]) {
    let output = format!("{}-gpu", name.replace('/', "-"));
    succeed(cc(&output).arg(source(name)).args(flags));
    assert!(trace(&mut over_double(scratch(&output), true), &output).contains("launch "));
    Outcome::of(command(scratch(&output)).env("CUDA_VISIBLE_DEVICES", ""))
        .expect(0, &["the kernels will run on the CPU"]);
    succeed(command(scratch(&output)).env("DAVIT_DEVICES", "cpu"));
}

#[test]
fn hints_and_rows_reach_the_driver_in_one_call() {
    succeed(cc("capacity").arg(source("on_gpu/capacity.cu")).args(for_gpu()));
    let trace = trace(&mut over_double(scratch("capacity"), true), "capacity");
    for call in ["cuMemsetD2D8Async\n", "flags 0 4\n", "prefetch 4194304 to 0\n", "4194304 to -1\n"]
    {
        assert_eq!(trace.matches(call).count(), 1, "{call}");
    }
}

#[test]
fn a_gpu_s_output_is_flushed_after_polling() {
    succeed(cc("printing").arg(source("on_gpu/printing.cu")).args(for_gpu()));
    let said = succeed(&mut over_double(scratch("printing"), true));
    assert_eq!(said, "kernel   7 2.5 1099511627776%\nhost\n");
}

#[test]
fn scopes_and_warp_reductions_are_instructions_on_a_gpu() {
    let flags = ["-c", "--offload-arch=sm_90", "--cuda-path=/none"];
    succeed(cc("scopes.o").arg(source("programs/scopes.cu")).args(flags));
    let object = std::fs::read(scratch("scopes.o")).unwrap();
    let ptx = String::from_utf8_lossy(&object);
    for text in ["atom.sys.add.u32", "atom.sys.max.s32", "redux.sync.add", "ld.volatile.global"] {
        assert!(ptx.contains(text), "{text}");
    }
}

#[test]
fn clang_s_own_route_launches_on_a_gpu() {
    let mut cc = cc("via_llvm");
    cc.args(["-foffload-via-llvm", "-Wno-unknown-cuda-version", "-g1"]).args(&for_gpu()[..2]);
    cc.args(["-Xoffload-linker", &format!("-L{ROOT}/build/cuda/runtime")]);
    cc.args(["-Xoffload-linker", &format!("--cuda-path={TESTS}/cuda/lineinfo")]);
    succeed(cc.arg(source("via_llvm.cu")));
    assert!(trace(&mut over_double(scratch("via_llvm"), true), "via_llvm").contains("launch "));
}
