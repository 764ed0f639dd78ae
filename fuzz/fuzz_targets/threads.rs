//! Constructs, queues and events from several threads, each against a sequential model.
#![no_main]

#[path = "../../engine/tests/support/mod.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|steps: [Vec<support::threads::Step>; 4]| {
    support::threads::check(&steps);
});
