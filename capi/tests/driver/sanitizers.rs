//! Valgrind, AddressSanitizer and ThreadSanitizer: quiet on a correct program, and exact on a faulty one.

use rstest::rstest;

use crate::harness::*;

/// The tool's words for each mistake that it has to find.
type Reports<'a> = &'a [(&'a str, &'a str)];

#[rstest]
#[case::valgrind(None, &[("overrun", "Invalid write of size 4"), ("freed", "Invalid read of size 4")])]
#[case::address(Some("address"), &[("overrun", "heap-buffer-overflow"), ("freed", "heap-use-after-free")])]
#[case::thread(Some("thread"), &[("race", "data race")])]
fn a_tool_finds_just_the_mistakes(#[case] sanitizer: Option<&str>, #[case] reports: Reports<'_>) {
    let source = format!("{TESTS}/sanitizers/program.c");
    let (name, mut cc) = (sanitizer.unwrap_or("valgrind"), davit("cc"));
    // Debian's Valgrind cannot read clang's DWARF 5.
    cc.arg(sanitizer.map_or("-gdwarf-4".into(), |name| format!("-fsanitize={name}")));
    cc.args(["-O1", "-g", "-Wall", "-Werror", "-fopenmp-offload-mandatory", "-I", TESTS, &source]);
    let program = scratch(name);
    succeed(cc.arg(proof(name)).arg("-o").arg(&program));
    let run = |mistake: &str| {
        let mut run = davit("run");
        if sanitizer.is_none() {
            run.args(["valgrind", "-q", "--error-exitcode=66", "--leak-check=full"]);
            run.args(["--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"]);
        }
        // libomp needs these on LLVM's library too. It does not join its hidden helpers.
        run.env("TSAN_OPTIONS", "ignore_noninstrumented_modules=1 report_thread_leaks=0");
        Outcome::of(run.env("ASAN_OPTIONS", "exitcode=66").arg(&program).arg(mistake))
    };
    assert_eq!(run("none").expect(0, &[]), "done\n");
    let text = std::fs::read_to_string(&source).unwrap();
    for (mistake, words) in reports {
        let line = text.lines().position(|line| line.ends_with(&format!("// {mistake}"))).unwrap();
        run(mistake).expect(66, &[words, &format!("program.c:{}", line + 1)]);
    }
}
