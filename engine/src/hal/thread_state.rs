//! What a back end keeps for each thread, such as a stream and a staging buffer.

use std::any::Any;

use crate::base::Result;
use crate::base::sync::{Mutex, lock};

/// One thread's state on one device. A later thread inherits it, and it is cleared when the device
/// shuts down. Unlike a thread-local, it works until the thread's last moment.
#[derive(Default)]
pub struct BackendThreadState(Mutex<Option<Box<dyn Any + Send>>>);

impl BackendThreadState {
    /// Calls `body` with the value that is kept here. If there is none, `make` makes it.
    pub fn with<T: Any + Send, R>(
        &self,
        make: impl FnOnce() -> Result<T>,
        body: impl FnOnce(&mut T) -> Result<R>,
    ) -> Result<R> {
        let mut kept = lock(&self.0);
        let value = match &mut *kept {
            Some(value) => value,
            empty => empty.insert(Box::new(make()?)),
        };
        body(value.downcast_mut().expect("a back end keeps one type"))
    }

    /// Drops the value, unless it is in use.
    pub(crate) fn clear(&self) {
        drop(self.0.try_lock().map(|mut kept| kept.take()));
    }
}
