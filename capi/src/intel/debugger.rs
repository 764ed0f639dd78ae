//! The symbols through which a debugger learns of a device's process.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU8};

use davit_engine::{Device, Result};

use super::images::isolated;
use crate::process::lock;

#[unsafe(no_mangle)]
static __dbg_is_attached: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static __dbg_target_exe_name: [AtomicU8; 512] = [const { AtomicU8::new(0) }; _];
#[unsafe(no_mangle)]
static __dbg_target_so_pid: AtomicI32 = AtomicI32::new(-1);
#[unsafe(no_mangle)]
static __dbg_target_id: AtomicI32 = AtomicI32::new(-1);
#[unsafe(no_mangle)]
static __dbg_api_major_version: i32 = 1;
#[unsafe(no_mangle)]
static __dbg_api_minor_version: i32 = 0;

/// A debugger breaks in these two. Each has a body of its own, so that they are never merged.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __dbg_target_so_loaded() {
    std::hint::black_box(1);
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __dbg_target_so_unloaded() {
    std::hint::black_box(2);
}

/// A device has loaded its first image.
pub fn announce(device: &Device, name: &str) -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    if __dbg_is_attached.load(SeqCst) != 0 {
        let _turn = lock(&TURN);
        let text = name.bytes().take(__dbg_target_exe_name.len() - 1).chain([0]);
        __dbg_target_exe_name.iter().zip(text).for_each(|(place, byte)| place.store(byte, SeqCst));
        let process = isolated(device).map_or(Ok(std::process::id()), |it| it.process_id())?;
        __dbg_target_so_pid.store(process as i32, SeqCst);
        __dbg_target_id.store(device.number() as i32, SeqCst);
        __dbg_target_so_loaded();
    }
    Ok(())
}

/// It has unloaded its last.
pub fn announce_unload() {
    if __dbg_is_attached.load(SeqCst) != 0 {
        __dbg_target_so_unloaded();
    }
}
