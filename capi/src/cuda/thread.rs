//! What CUDA keeps for each thread.

use std::cell::Cell;

/// It has no destructor, so it works until the thread's last moment.
pub struct Thread {
    pub device: Cell<i32>,
    /// Whether libraries have been shown that device.
    pub is_bound: Cell<bool>,
    pub last_error: Cell<i32>,
    pub is_in_callback: Cell<bool>,
}

thread_local! {
    pub static THREAD: Thread = const {
        Thread { device: Cell::new(0), is_bound: Cell::new(false), last_error: Cell::new(0), is_in_callback: Cell::new(false) }
    };
}
