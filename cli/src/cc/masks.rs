//! Spares vectorised kernels AVX2's masked store, which is microcoded on AMD's cores before Zen 4.
//!
//! A kernel's `if (i < n)` masks each of its stores, although only the last vector has a lane off.

use std::fmt::Write;

use regex_lite::Regex;

/// Has each masked store of an optimised module use a plain one if all its lanes are on. `None` if
/// there is none to change.
pub fn bypass_full_masks(module: &str) -> Option<String> {
    // Before LLVM 22 the alignment is a parameter.
    let pattern =
        r"(?m)^declare void @llvm\.(masked\.store\.\w+\.p0)\((<(\d+) x \w+>), ptr[^,]*, (i32)?";
    let declarations = Regex::new(pattern).expect("the pattern is valid");
    let mut rewritten = None;
    for found in declarations.captures_iter(module) {
        let (name, vector, lanes) = (&found[1], &found[2], &found[3]);
        let (parameter, argument) = found.get(4).map_or(("", ""), |_| ("i32 %align, ", "i32 1, "));
        let text: &mut String = rewritten.get_or_insert_with(|| module.to_owned());
        *text = text
            .replace(&format!("call void @llvm.{name}("), &format!("call void @__davit.{name}("));
        let _ = write!(
            text,
            r"
define internal void @__davit.{name}({vector} %value, ptr %to, {parameter}<{lanes} x i1> %mask) alwaysinline nounwind {{
  %bits = bitcast <{lanes} x i1> %mask to i{lanes}
  %is_full = icmp eq i{lanes} %bits, -1
  br i1 %is_full, label %all, label %some
all:
  store {vector} %value, ptr %to, align 1
  ret void
some:
  call void @llvm.{name}({vector} %value, ptr %to, {argument}<{lanes} x i1> %mask)
  ret void
}}
"
        );
    }
    rewritten
}

#[cfg(test)]
mod tests {
    use super::bypass_full_masks;

    #[test]
    fn calls_go_through_a_test_of_the_mask_in_either_form() {
        for (declared, passed) in [("", ""), ("i32 immarg, ", "i32 1, ")] {
            let name = "masked.store.v8f32.p0(<8 x float>";
            let module = format!(
                "  tail call void @llvm.{name} %0)\ndeclare void @llvm.{name}, ptr captures(none), {declared}<8 x i1>)\n"
            );
            let rewritten = bypass_full_masks(&module).unwrap();
            assert!(rewritten.starts_with(&format!(
                "  tail call void @__davit.{name} %0)\ndeclare void @llvm."
            )));
            assert!(rewritten.contains(&format!(
                "call void @llvm.{name} %value, ptr %to, {passed}<8 x i1> %mask)"
            )));
        }
        assert_eq!(bypass_full_masks("declare void @llvm.trap()\n"), None);
    }
}
