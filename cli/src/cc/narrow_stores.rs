//! Mends PTX that NVIDIA's assembler gets wrong.
//!
//! A store may name a register that is wider than its type, and then stores the low bits. If a floating-point
//! instruction has written an untyped register, `ptxas` converts its value to an integer instead. LLVM has had
//! only untyped registers since 21, so `out[i] = __double2loint(x * y)` is such a store.

use regex_lite::Captures;

/// The same code, in which each such store takes its bits through a register of an integer type.
pub fn mend(ptx: &str) -> String {
    let store = pattern!(r"(?m)^(\s*(?:@\S+\s+)?st\.\S*[bus](8|16|32)\s+\[[^\]]*\],)([^;]*);");
    let mended = store.replace_all(ptx, |store: &Captures<'_>| {
        let (stored, mut moves) = (store[2].parse().unwrap_or(0), Vec::new());
        let operands =
            pattern!(r"%r(s|d)?\d+").replace_all(&store[3], |register: &Captures<'_>| {
                let width =
                    register.get(1).map_or(32, |it| if it.as_str() == "s" { 16 } else { 64 });
                if width <= stored {
                    return register[0].into();
                }
                let bits = format!("%bits{}", moves.len());
                moves
                    .push(format!(".reg .u{width} {bits}; mov.b{width} {bits}, {};", &register[0]));
                bits
            });
        match moves.is_empty() {
            true => store[0].into(),
            false => format!("{{ {}{}{operands}; }}", moves.join(" "), &store[1]),
        }
    });
    mended.into()
}

#[cfg(test)]
mod tests {
    use super::mend;

    #[test]
    fn only_registers_wider_than_their_store_are_moved() {
        assert_eq!(
            mend("\t@!%p1 st.global.v2.b32 [%rd1+8], {%rd2, %r3};\n"),
            "{ .reg .u64 %bits0; mov.b64 %bits0, %rd2;\t@!%p1 st.global.v2.b32 [%rd1+8], {%bits0, %r3}; }\n"
        );
        assert!(mend("st.b8 [%rd1], %rs2;").contains("mov.b16 %bits0, %rs2;"));
        let whole = "st.b32 [%rd1], %r2;\nst.b64 [%rd1], %rd2;\nst.b8 [%rd1], 7;\nst.f32 [%rd1], %f2;\nld.b8 %r1, [%rd1];";
        assert_eq!(mend(whole), whole);
    }
}
