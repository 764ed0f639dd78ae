//! What each pass of the kernel compiler makes of a small kernel.

use davit_compiler::cpu::{Level, Program};
use davit_compiler::load_llvm;
use rstest::rstest;

/// Compiles a kernel's body, in which `%t` is `threadIdx.x`, and `%own` is `&p[t]` for floats.
fn compile(body: &str) -> Result<Program, String> {
    load_llvm("libLLVM.so.22.1".as_ref()).unwrap();
    let text = format!(
        "@s = internal addrspace(3) global [64 x i32] undef
        declare i32 @__davit_cpu_shuffle(i32, i32, i32) convergent
        define ptx_kernel void @k(ptr %p, ptr %q, i32 %n) {{
        start:
          %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
          %own = getelementptr float, ptr %p, i32 %t
          %shared = addrspacecast ptr addrspace(3) @s to ptr
          {}
          ret void
        }}",
        body.replace("SYNC", "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
            .replace(';', "\n")
    );
    Program::new(&[text.into_bytes()], true, false)
}

/// The entry for blocks of whole vectors, with AVX-512.
fn entry(body: &str) -> String {
    let text = compile(body).unwrap().text(Level::Avx512).unwrap();
    text.split("\ndefine ")
        .find(|it| it.lines().next().unwrap().contains("@k.Line("))
        .unwrap()
        .split("\n}")
        .next()
        .unwrap()
        .into()
}

#[rstest]
#[case::consecutive_accesses("store float 1.0, ptr %own", "store <32 x float>", "masked")]
#[case::uniform_load("%v = load float, ptr %q; store float %v, ptr %own", "load float", "gather")]
#[case::gather(
    "%i = load i32, ptr %own; %a = getelementptr float, ptr %q, i32 %i; %v = load i32, ptr %a; store i32 %v, ptr %own",
    "masked.gather",
    "cttz"
)]
#[case::divergent_branch(
    "%c = icmp ult i32 %t, %n; br i1 %c, label %a, label %b; a:; store float 1.0, ptr %own; br label %b; b:",
    "masked.store",
    "cttz"
)]
#[case::branch_by_warp(
    "%c = icmp ult i32 %t, 64; br i1 %c, label %a, label %b; a:; store float 1.0, ptr %own; br label %b; b:",
    "store <32 x float>",
    "masked"
)]
#[case::uniform_counter(
    "br label %a; a:; %i = phi i32 [0, %start], [%j, %a]; store volatile i32 %i, ptr %own; %j = add i32 %i, 1; %c = icmp ult i32 %j, %n; br i1 %c, label %a, label %b; b:",
    "phi i32",
    "phi <32"
)]
#[case::saturating_cast(
    "%v = load float, ptr %own; %i = fptosi float %v to i32; store i32 %i, ptr %own",
    "2147483647",
    "extractelement"
)]
#[case::division("%v = sdiv i32 %t, %n; store i32 %v, ptr %own", "fdiv <32 x double>", "sdiv")]
#[case::shared_atomic(
    "%i = load i32, ptr %own; %a = getelementptr i32, ptr %shared, i32 %i; atomicrmw add ptr %a, i32 1 seq_cst",
    "store i32",
    "atomicrmw"
)]
#[case::combined_atomic("atomicrmw add ptr %q, i32 %t seq_cst", "vector.reduce.add", "alloca")]
#[case::interleaved_array(
    "%a = alloca [9 x i32]; %e = getelementptr i32, ptr %a, i32 %n; store i32 %t, ptr %e; %v = load i32, ptr %a; store i32 %v, ptr %own",
    "load <32 x i32>",
    "gather"
)]
#[case::value_across_a_barrier(
    "%v = load i32, ptr %own; SYNC; store i32 %v, ptr %own",
    "load <32 x i32>",
    "call void %"
)]
#[case::shuffle(
    "%v = load i32, ptr %own; %l = xor i32 %t, 1; %w = call i32 @__davit_cpu_shuffle(i32 -1, i32 %v, i32 %l); store i32 %w, ptr %own",
    "store <32 x i32>",
    "__davit_cpu"
)]
#[case::library(
    "%v = load float, ptr %own; %w = call float @llvm.sin(float %v); store float %w, ptr %own",
    "_ZGVeN16v_sinf",
    "llvm.sin"
)]
#[case::inline_ptx(
    r#"%v = call i32 asm "popc.b32 $0, $1\3B", "=r,r"(i32 %t); store i32 %v, ptr %own"#,
    "ctpop.v32i32",
    " asm "
)]
fn vector_code_has_and_lacks(#[case] body: &str, #[case] wanted: &str, #[case] unwanted: &str) {
    let entry = entry(body);
    assert!(entry.contains(wanted) && !entry.contains(unwanted), "{entry}");
}

#[rstest]
#[case("SYNC; SYNC", "cut at its 2 barriers")]
#[case(
    "br label %a; a:; %v = load volatile i32, ptr %q; %c = icmp eq i32 %v, 0; br i1 %c, label %a, label %b; b:",
    "if it spins"
)]
#[case("%a = alloca i32, i32 %n; store ptr %a, ptr %q", "it allocates on the stack")]
#[case(
    "%g = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x(); br label %a; a:; %i = phi i32 [%t, %start], [%j, %a]; %e = getelementptr i32, ptr %p, i32 %i; store i32 1, ptr %e; %j = add i32 %i, %g; %c = icmp ult i32 %j, %n; br i1 %c, label %a, label %b; b:",
    "in order"
)]
fn the_explanation_says(#[case] body: &str, #[case] said: &str) {
    let explanation = compile(body).unwrap().explain().concat();
    assert!(explanation.contains(said), "{explanation}");
}

#[test]
fn a_counted_loop_of_atomics_is_no_spin() {
    let body = "br label %a; a:; %i = phi i32 [0, %start], [%j, %a]; %v = atomicrmw add ptr %q, i32 1 seq_cst; store i32 %v, ptr %own; %j = add i32 %i, 1; %c = icmp ult i32 %j, %n; br i1 %c, label %a, label %b; b:";
    assert_eq!(compile(body).unwrap().explain(), ["k: vectorised across threads"]);
}
