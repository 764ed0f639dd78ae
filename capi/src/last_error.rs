//! The message that each thread's last failure has left, whichever interface it came from.

use std::cell::UnsafeCell;
use std::ffi::c_char;

use davit_engine::Error;

thread_local! {
    /// Of fixed size, so that it has no destructor and works until the thread's last moment.
    static MESSAGE: UnsafeCell<[u8; 1024]> = const { UnsafeCell::new([0; 1024]) };
}

/// Makes `error` the calling thread's last.
#[cold]
pub fn set(error: &Error) {
    let text = error.to_string();
    // SAFETY: only this thread writes the buffer, and no reference to it is alive.
    MESSAGE.with(|message| unsafe {
        let message = &mut *message.get();
        let len = text.floor_char_boundary(message.len() - 1);
        message[..len].copy_from_slice(&text.as_bytes()[..len]);
        message[len] = 0;
    });
}

/// The terminated text, which is valid until the thread's next failure.
pub fn get() -> *const c_char {
    MESSAGE.with(|message| message.get().cast())
}
