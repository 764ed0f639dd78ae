//! The table against a sorted map.
#![no_main]

#[path = "../../engine/tests/support/spans.rs"]
mod spans;

libfuzzer_sys::fuzz_target!(|steps: Vec<spans::Step>| {
    spans::check::<3>(&steps);
    spans::check::<{ davit_engine::table::WIDTH }>(&steps);
});
