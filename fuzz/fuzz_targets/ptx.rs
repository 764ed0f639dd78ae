//! The translator of PTX. Any text is translated, or refused with one of its own lines.
#![no_main]

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Err(error) = davit_compiler::ptx::translate(source) {
        assert!((1..=source.matches('\n').count() + 1).contains(&error.line), "{error}");
    }
});
