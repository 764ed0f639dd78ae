//! Starting Davit's own tools with the runtime, and ending them with the process.

use std::ffi::c_void;

use davit_backends::Settings;
use davit_common::say;
use davit_common::setting::SettingError;
use davit_engine::{Result, Runtime};
use davit_tools::{Ending, Options};

/// Adds what messages and tools need to the settings. The result starts the tools on their runtime.
pub fn prepare(
    settings: &mut Settings,
) -> Result<impl FnOnce(&Runtime) -> Result<()> + use<>, SettingError> {
    let tools = Options::from_env()?;
    tools.shape(settings, crate::labels::spell_label);
    settings.config.describe = crate::labels::describe_label;
    Ok(move |runtime: &Runtime| {
        davit_tools::unheeded_variables().iter().for_each(|it| say(format_args!("warning: {it}")));
        tools.start(runtime)
    })
}

/// The loader runs destructors from one of the exit handlers, and they may still unmap things. A
/// handler that is added meanwhile runs after them all.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn last(status: i32, _: *mut c_void) {
        if let Some(failure @ 1..) = davit_tools::finish(Ending::Exit)
            && status & 0xff == 0
        {
            // SAFETY: glibc goes on with the handlers that are left, and uses the new status.
            unsafe { libc::exit(failure.into()) };
        }
    }
    extern "C" fn destructor() {
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(i32, *mut c_void), data: *mut c_void) -> i32;
        }
        if davit_tools::has_reports() {
            // SAFETY: the library is never unloaded.
            unsafe { on_exit(last, std::ptr::null_mut()) };
        }
    }
    destructor
};
