//! Projects that build with `nvcc`, `hipcc` and CMake from the toolkit's folder, and NVIDIA's libraries.

use rstest::rstest;

use crate::gpu::*;
use crate::harness::*;

/// Runs a script in an empty folder, with the toolkit on the path and the kernel tests in `$K`.
fn with_toolkit(name: &str, script: &str) -> Outcome {
    let path = format!(
        "{}:{}",
        prefix().join("lib/davit/cuda/bin").display(),
        std::env::var("PATH").unwrap()
    );
    Outcome::of(
        shell(&folder(&format!("toolkit-{name}")), script)
            .env("PATH", path)
            .env("K", format!("{TESTS}/kernels")),
    )
}

#[rstest]
#[case::makefile("makefile", r#"printf -- '-I "%s"\r\n' "$K/.." >flags
    nvcc -G -arch sm_60 -gencode arch=compute_80,code=sm_80 -Xcompiler -Wall,-fPIC --use_fast_math -optf flags -MD -c "$K/programs/scan.cu"
    grep -q common.h scan.d; nvcc -G -arch=sm_60 scan.o -lcudart -lcuda; ./a.out"#)]
#[case::relocatable("relocatable", r#"nvcc -dc "$K"/project/*.cu; nvcc helper.o kernel.o; ./a.out
    ar rcs libhelper.a helper.o; nvcc -rdc=true "$K/project/kernel.cu" libhelper.a; DAVIT_DEVICES=isolated ./a.out"#)]
#[case::cmake("cmake-cuda", r#"cmake -S "$K/project" -B . && make -j2 && ./separate && ./mixed"#)]
#[case::hip("hipcc", r#"echo '#include <hip/hip_runtime.h>
    __global__ void k(float2 *p) { *p = 1 + -*p * make_float2(2, 3); }
    int main() { float2 *p; hipMallocManaged(&p, 8); *p = {1, 2}; k<<<1, 1, 0, hipStreamDefault>>>(p);
                 return hipDeviceSynchronize() || *p != make_float2(-1, -5); }' >main.cpp
    hipcc --offload-arch=gfx90a -munsafe-fp-atomics main.cpp; ./a.out"#)]
#[case::old_habits("habits", r#"echo '__global__ void k() {} extern "C" void run() { k << <1, 1 >> > (); }' >k.cu
    echo 'int cudaDeviceSynchronize(); void run(); int main() { return run(), cudaDeviceSynchronize(); }' >main.c
    nvcc k.cu main.c; ./a.out; nvcc -std=c++17 -c main.c; nvcc -std=c++17 k.cu main.c"#)]
#[case::c_beside_cxx("mixed", r#"echo 'int twice(int class) { return 2 * class; }' >twice.c
    echo 'static_assert(__cplusplus == 202002); extern "C" int twice(int); int main() { return twice(2) - 4; }' >main.cpp
    nvcc -std=c++20 twice.c main.cpp -o both; ./both
    nvcc -std=c++20 -c main.cpp twice.c; nvcc main.o twice.o; ./a.out; hipcc -std=c++20 main.cpp twice.c; ./a.out
    echo __cplusplus >alone.hpp; nvcc -std=c++20 -E alone.hpp | grep 202002"#)]
#[case::no_openmp_unless_asked(
    "unasked",
    r#"printf '#ifdef _OPENMP\nint main() {}\n#endif\n' >a.cu
    nvcc -Xcompiler -fopenmp a.cu; ./a.out; if nvcc a.cu 2>log; then exit 1; fi"#
)]
fn a_project_builds_and_runs(#[case] name: &str, #[case] script: &str) {
    with_toolkit(name, &format!("set -e\n{script}")).expect(0, &[]);
}

#[rstest]
#[case("nvcc --frobnicate a.cu", "nvcc has no option \"--frobnicate\"")]
#[case("echo '#include <cublas_v2.h>' >a.cu; nvcc a.cu", "Davit has no cuBLAS for the CPU")]
#[case(
    "printf '#include <cuda.h>\\nCUcontext c;' >a.cu; nvcc a.cu",
    "does not support the driver API"
)]
fn what_is_lacking_is_named(#[case] script: &str, #[case] reason: &str) {
    with_toolkit(&reason.replace([' ', '"'], "-"), script).expect(1, &[reason]);
}

#[test]
fn thrust_and_cub_run_on_the_cpu_and_over_the_double() {
    let mut cc = davit("cc");
    cc.args(["-O1", "-I", TESTS]).args(for_gpu()).arg(format!("{TESTS}/kernels/libraries/cccl.cu"));
    succeed(cc.arg("-o").arg(scratch("cccl")));
    for devices in ["cpu", "isolated"] {
        succeed(command(scratch("cccl")).arg("300000").env("DAVIT_DEVICES", devices));
    }
    assert!(trace(&mut over_double(scratch("cccl"), true), "cccl").contains("launch "));
}
