//! The decoders of images and of settings. None may panic, and an error names its variable.
#![no_main]
#![allow(dead_code, reason = "the library uses the rest")]

#[path = "../../backends/src/cpu/elf.rs"]
mod elf;
#[path = "../../backends/src/cuda/format.rs"]
mod format;
#[path = "../../backends/src/cpu/tables.rs"]
mod tables;

use std::os::unix::ffi::OsStrExt;

use davit_backends::DeviceList;
use davit_backends::OffloadDevices;
use davit_backends::Settings;
use davit_common::kernel_name;

fn image(bytes: &[u8]) {
    if let Ok(code) = format::choose(bytes, 90) {
        assert!(format::is_for_nvidia(bytes));
        code.names();
    }
    assert!(tables::length_of(bytes).ok().is_none_or(|len| len <= bytes.len()));
    tables::is_executable(bytes);
    tables::Tables::read(bytes);
    if let (Ok(()), Ok(linkage)) = (elf::check(bytes), elf::Linkage::read(bytes)) {
        let mut edited = bytes.to_vec();
        linkage.definitions.iter().for_each(|it| elf::protect(&mut edited, it));
        linkage.imports.iter().for_each(|it| elf::bind(&mut edited, it, 1));
        linkage.libraries.iter().for_each(|it| elf::rename(&mut edited, it, c"libdavit.so"));
    }
}

fn setting(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = text.parse::<DeviceList>();
    assert!(!kernel_name(&text).contains(char::is_control));
    for name in ["OFFLOAD_DEVICES", "DAVIT_POOL_LIMIT", "DAVIT_CUDA_STAGING", "OMP_NUM_TEAMS"] {
        // SAFETY: no other thread reads the environment.
        unsafe { std::env::set_var(name, std::ffi::OsStr::from_bytes(bytes)) };
        let errors = [Settings::from_env().err(), OffloadDevices::from_env().err()];
        assert!(errors.iter().flatten().all(|error| error.name == name));
        // SAFETY: as above.
        unsafe { std::env::remove_var(name) };
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    image(bytes);
    // The C library keeps every value that a variable has had.
    if bytes.len() <= 48 && !bytes.contains(&0) {
        setting(bytes);
    }
});
