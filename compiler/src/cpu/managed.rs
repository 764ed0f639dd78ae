//! `__managed__` variables. The host's copy is the only one, and kernels reach it through a pointer
//! that the runtime sets. The image's own copy holds just the first value.

use davit_common::grid::MANAGED_SUFFIX;

use super::constants;
use crate::llvm::{Linkage, Module};

const SECTION: &str = ".davit.managed";

pub fn run(module: &Module) {
    for variable in module.variables().into_iter().filter(|it| it.section() == SECTION) {
        let pointer = module.add_variable(
            &format!("{}{MANAGED_SUFFIX}", variable.name()),
            module.ptr(),
            Some(module.ptr().zero()),
        );
        variable.linked(Linkage::Weak);
        for function in module.definitions() {
            constants::replace(module, function, &mut |ir, constant| {
                (constant == variable)
                    .then(|| ir.load(module.ptr(), pointer).annotate("invariant.load", None, &[]))
            });
        }
    }
}
