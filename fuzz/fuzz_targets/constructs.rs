//! Constructs against a plain statement of the mapping rules.
#![no_main]

#[path = "../../engine/tests/support/mod.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|steps: Vec<support::rules::Step>| {
    support::rules::check(&steps);
    support::pointers::check(&steps.iter().map(|step| (step.0, step.1)).collect::<Vec<_>>());
});
