//! The settings that a runtime gives all its devices.

use super::AllocatorHook;
use crate::base::Label;
use crate::hal::Site;

/// Settings that apply to every device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Bytes of idle memory that each device's pool keeps for reuse, for any length of time. By
    /// default that follows what has been in use, and what stays idle is given back.
    pub pool_limit: Option<usize>,
    /// Makes each block an allocation of the back end's, of exactly the size that was asked for, and
    /// never reuses one. A memory checker that watches the back end's allocator then sees each.
    pub exact_blocks: bool,
    /// Use mapped data in place on devices that share the host's memory.
    pub zero_copy: bool,
    /// Turns an item's label into its name, for messages.
    pub describe: fn(Label) -> Option<String>,
    /// Finds the line of the program that the calling thread has come from, for tools.
    pub locate: fn() -> &'static Site,
    /// A tool that intercepts every device allocation and free.
    pub allocator_hook: Option<&'static dyn AllocatorHook>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            pool_limit: None,
            exact_blocks: false,
            zero_copy: false,
            describe: |_| None,
            locate: Site::unknown,
            allocator_hook: None,
        }
    }
}
