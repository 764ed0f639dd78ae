//! Executables and shared objects announcing their images.

use std::ops::Range;

use davit_backends::cpu::is_executable;
use davit_common::printable;
use davit_engine::{Cause, Error, HostAddr, Result};
use rustix::mm::{MsyncFlags, msync};

use super::decode;
use super::devices::{self, Policy, Target};
use super::images::{IMAGES, Image, Own};
use super::tables::Tables;
use crate::boundary::or_report;
use crate::process::lock;

/// # Safety
/// There is an image at `at`, though its size may be wrong.
unsafe fn read(at: usize) -> Result<(String, &'static [u8])> {
    // SAFETY: there is an image at that address, though its size may be wrong. Nothing is read that
    // is not mapped.
    unsafe {
        let [name, elf] = decode::image(&Own::new(), at)?;
        let page = elf.start / 4096 * 4096;
        msync(HostAddr(page).as_ptr(), elf.end - page, MsyncFlags::ASYNC).map_err(|_| {
            Error::invalid(format!("its size, {}, runs past the end of memory", elf.len()))
        })?;
        let bytes = |range: Range<usize>| {
            std::slice::from_raw_parts(HostAddr(range.start).as_ptr(), range.len())
        };
        Ok((printable(&String::from_utf8_lossy(bytes(name))), bytes(elf)))
    }
}

/// # Safety
/// As for [`read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_register_image(key: usize) -> bool {
    or_report("__offload_register_image", false, || {
        // SAFETY: there is an image at that address, though its size may be wrong.
        let (name, bytes) = unsafe { read(key)? };
        let len = davit_backends::cpu::length_of(bytes)
            .map_err(|why| Cause::BadImage(format!("{name}: {why}")))?;
        let image = Image { key, name, bytes: bytes[..len].into(), tables: Tables::near(key) };
        let mut images = lock(&IMAGES);
        if !images.iter().any(|other| other.key == key) {
            if is_executable(&image.bytes) && images.iter().any(|other| is_executable(&other.bytes))
            {
                return Err(Error::invalid(format!("{} is a second executable", image.name)));
            }
            images.push(image.into());
        }
        drop(images);
        if Policy::from_env()? == Policy::AtRegistration {
            devices::all()?.iter().try_for_each(Target::start)?;
        }
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn __offload_unregister_image(key: usize) {
    if !crate::objects::is_exiting() {
        lock(&IMAGES).retain(|image| image.key != key);
        devices::started().iter().for_each(|target| target.unload(key));
    }
}

/// # Safety
/// As for [`read`].
#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_target_image_is_executable(image: usize) -> bool {
    // SAFETY: there is an image at that address, though its size may be wrong.
    let ask = || unsafe { read(image) }.map(|(_, bytes)| is_executable(bytes));
    or_report("__offload_target_image_is_executable", false, ask)
}
