//! The table against a sorted map, and then under three threads.
#![no_main]

#[path = "../../engine/tests/support/histories.rs"]
mod histories;
#[path = "../../engine/tests/support/spans.rs"]
mod spans;

libfuzzer_sys::fuzz_target!(|steps: Vec<spans::Step>| {
    spans::check::<3>(&steps);
    spans::check::<{ davit_engine::internals::table::WIDTH }>(&steps);
    histories::check(&steps);
});
