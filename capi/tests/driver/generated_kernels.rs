//! Random kernels with barriers, divergence, loops and warp functions. Compiled for the CPU in each
//! way, they have to give what their PTX gives over the driver's double.
//!
//! They have no race, and use only what CUDA defines, so every right execution gives the same.

use std::fmt::Write;

use fastrand::Rng;

use crate::gpu::*;
use crate::harness::*;

const KERNELS_PER_FILE: usize = 12;
const BLOCKS: [&str; 10] =
    ["64", "96", "32", "50", "7", "16, 4", "32, 2", "8, 8", "5, 3, 3", "48, 2"];

/// Writes one kernel's statements.
struct Writer {
    random: Rng,
    has_warps: bool,
    has_rows: bool,
}

/// Which threads are known to be together.
#[derive(Clone, Copy, PartialEq)]
enum Together {
    Block,
    /// Those that the variable `m` names.
    Mask,
    Unknown,
}

impl Writer {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.usize(..choices.len())]
    }

    fn variable(&mut self) -> &'static str {
        self.pick(&["a", "b", "c", "d"])
    }

    /// A number that often follows from the thread's place.
    fn index(&mut self, depth: u32) -> String {
        if depth == 0 {
            let row = if self.has_rows { "threadIdx.y" } else { "blockIdx.x" };
            return self.pick(&["t", "t", "g", "threadIdx.x", row, "i", "u", "a"]).into();
        }
        let (inner, small) = (
            self.index(depth - 1),
            self.pick(&["1", "2", "3", "4", "5", "16", "31", "32", "0xfffffff0u"]),
        );
        match self.random.u32(..8) {
            0 => format!("({inner} + {})", self.index(depth - 1)),
            1 => format!("({small} - {inner})"),
            2 => format!("({inner} >> {})", self.random.u32(..7)),
            3 => format!(
                "(unsigned)({}){inner}",
                self.pick(&["signed char", "unsigned char", "short"])
            ),
            _ => format!(
                "({inner} {} {small})",
                self.pick(&["+", "-", "*", "/", "%", "&", "|", "^"])
            ),
        }
    }

    fn value(&mut self, depth: u32) -> String {
        if depth == 0 {
            return if self.random.bool() { self.variable().into() } else { self.index(1) };
        }
        let (left, right) = (self.value(depth - 1), self.value(depth - 1));
        match self.random.u32(..12) {
            0 => format!("in[{} % 4096]", self.index(2)),
            1 => format!(
                "(unsigned)(({} *)in)[(int)({} & 1023) + 9]",
                self.pick(&["char", "short", "int"]),
                self.index(1)
            ),
            2 => format!(
                "(in + 2048)[(int){} * {} + {}]",
                self.pick(&["t", "g", "threadIdx.x", "i"]),
                self.random.i32(-2..5),
                self.pick(&["-3", "0", "(int)i"])
            ),
            3 => format!("own[{} % 6]", self.index(1)),
            4 => format!("({} ? {left} : {right})", self.condition()),
            5 => format!("({left} {} ({right} % 97 + 1))", self.pick(&["/", "%"])),
            6 => format!(
                "(unsigned)(((unsigned long long){left} << {}) / ({right} | 1))",
                self.pick(&["0", "9"])
            ),
            7 => format!("(unsigned)(int)((float)(int){left} * 4)"),
            8 => format!("({left} {} ({right} & 31))", self.pick(&["<<", ">>"])),
            _ => format!("({left} {} {right})", self.pick(&["+", "-", "*", "^"])),
        }
    }

    fn condition(&mut self) -> String {
        match self.random.u32(..4) {
            0 => format!("({} & {})", self.variable(), 1 << self.random.u32(..6)),
            1 => format!("((u + i) % {})", self.random.u32(2..4)),
            _ => {
                let depth = self.random.u32(..2);
                format!(
                    "({} {} {})",
                    self.index(depth),
                    self.pick(&["<", ">=", ">", "==", "!="]),
                    self.pick(&["0", "3", "16", "31", "32", "40"])
                )
            }
        }
    }

    fn warp_function(&mut self, together: Together) -> String {
        let (to, value) = (self.variable(), self.value(1));
        match self.random.u32(..5) {
            0 => format!("{to} += __ballot_sync(m, {});", self.condition()),
            1 => format!("{to} ^= __match_any_sync(m, {value} % 3);"),
            2 => format!("{to} += __shfl_sync(m, {value}, __ffs(m) - 1);"),
            // The two ways' calls match each other.
            3 if together == Together::Block => {
                format!(
                    "if ({}) a += __ballot_sync(m, {value} & 1); else b -= __ballot_sync(m, c & 2);",
                    self.condition()
                )
            }
            _ => {
                let lane = self.index(1);
                format!(
                    "{{ unsigned from = {lane} % 32, got = __shfl_sync(m, {value}, from); if (m >> from & 1) {to} += got; }}"
                )
            }
        }
    }

    fn branch(&mut self, depth: u32, together: Together) -> String {
        let condition = self.condition();
        if self.has_warps && together != Together::Unknown && self.random.bool() {
            let [yes, no] = [(); 2].map(|()| self.statements(depth, Together::Mask));
            return format!(
                "{{ bool is = {condition}; unsigned k = __ballot_sync(m, is), rest = m & ~k; if (is) {{ unsigned m = k; {yes} }} else {{ unsigned m = rest; {no} }} }}"
            );
        }
        let [yes, no] = [(); 2].map(|()| self.statements(depth, Together::Unknown));
        if self.random.bool() {
            format!("if {condition} {{ {yes} }}")
        } else {
            format!("if {condition} {{ {yes} }} else {{ {no} }}")
        }
    }

    fn statement(&mut self, depth: u32, together: Together) -> String {
        let (to, value, is_block) = (self.variable(), self.value(2), together == Together::Block);
        match self.random.u32(..if depth == 0 { 9 } else { 16 }) {
            0 => format!("own[{} % 6] += {value};", self.index(1)),
            1 => format!(
                "out[{}] += {value};",
                self.pick(&["g", "1024 + g * 2", "2048 + g * 3", "4095 - g"])
            ),
            2 => format!(
                "atomicAdd(&{}[{} % 8], {value});",
                self.pick(&["(out + 4096)", "sums"]),
                self.index(1)
            ),
            3 | 4 if is_block => format!(
                "s[t] = {value}; __syncthreads(); {to} += s[{} % size]; __syncthreads();",
                self.index(2)
            ),
            5 if is_block => format!("{to} += __syncthreads_count({});", self.condition()),
            6 | 7 if self.has_warps && together != Together::Unknown => {
                self.warp_function(together)
            }
            9..=11 => self.branch(depth - 1, together),
            12 => format!(
                "for (unsigned i = 0; i < u % 3 + blockIdx.x; i++) {{ {} }}",
                self.statements(depth - 1, together)
            ),
            13 => {
                let [first, second] =
                    [(); 2].map(|()| self.statements(depth - 1, Together::Unknown));
                let (condition, jump) = (self.condition(), self.pick(&["break", "continue"]));
                format!(
                    "for (unsigned i = 0, end = {value} % 5; i < end; i++) {{ {first} if {condition} {jump}; {second} {to} += i; }}"
                )
            }
            14 => {
                let [first, second] =
                    [(); 2].map(|()| self.statements(depth - 1, Together::Unknown));
                format!(
                    "switch ({} % 5) {{ case 0: {{ {first} }} case 3: {{ {second} }} break; case 1: {to}++; }}",
                    self.index(1)
                )
            }
            15 if is_block && depth == 3 => {
                let body = self.statements(1, Together::Unknown);
                format!(
                    "for (unsigned i = g; i < 700; i += gridDim.x * size) {{ {to} += in[i]; {{ unsigned i = u; {body} }} }}"
                )
            }
            _ => format!("{to} = {value};"),
        }
    }

    fn statements(&mut self, depth: u32, together: Together) -> String {
        let count = self.random.u32(1..=2 + depth);
        (0..count).map(|_| self.statement(depth, together) + "\n").collect()
    }
}

fn program(first_seed: usize) -> String {
    let (mut text, mut launches) =
        (String::from("#include \"kernels/generated.h\"\n"), String::new());
    for seed in first_seed..first_seed + KERNELS_PER_FILE {
        let mut random = Rng::with_seed(seed as u64);
        let mut writer = Writer { has_warps: random.bool(), has_rows: random.bool(), random };
        let (body, leaves) = (writer.statements(3, Together::Block), writer.condition());
        let (last, number) = (
            writer.statements(1, Together::Unknown),
            if writer.has_rows { "NUMBER" } else { "threadIdx.x" },
        );
        let lanes = if writer.has_warps { "__ballot_sync(~0u, 1)" } else { "0" };
        writeln!(
            text,
            "KERNEL(k{seed}, {number}, {lanes})\n{body}MEET\nif {leaves} return;\n{last}END"
        )
        .unwrap();
        for block in BLOCKS.iter().filter(|it| writer.has_rows || !it.contains(',')) {
            writeln!(launches, "  RUN(k{seed}, {block});").unwrap();
        }
    }
    format!("{text}int main() {{\n{launches}}}\n")
}

#[test]
fn the_cpu_and_the_double_agree() {
    for first_seed in (0..trials(3, 200)).map(|it| it * KERNELS_PER_FILE) {
        let (source, binary) = (scratch("random.cu"), scratch("random"));
        std::fs::write(&source, program(first_seed)).unwrap();
        let build = |flags: &[&str]| {
            succeed(
                davit("cc")
                    .args(["-w", "-I", TESTS])
                    .args(flags)
                    .arg(&source)
                    .arg("-o")
                    .arg(&binary),
            )
        };
        build(&["--offload-arch=sm_80", "--cuda-path=/none", "--kernel-cpu=x86-64"]);
        let expected = succeed(over_double(&binary, true).env("DAVIT_DEVICES", "cuda"));
        assert!(expected.lines().count() >= 5 * KERNELS_PER_FILE);
        let check = |how: &str| {
            let got = succeed(command(&binary).env("DAVIT_DEVICES", "cpu"));
            let differences: Vec<_> =
                got.lines().zip(expected.lines()).filter(|(a, b)| a != b).collect();
            assert!(got == expected, "{how}, in {source:?}: {differences:?}");
        };
        check("thread by thread");
        let debugs = (first_seed % (8 * KERNELS_PER_FILE) == 0).then_some("-G");
        for flag in ["--kernel-cpu=x86-64-v3", "-O2"].into_iter().chain(debugs) {
            build(&[flag]);
            check(flag);
        }
    }
}
