//! Finding libomp at run time, so that the library loads without it.

use std::ffi::{CStr, c_void};

/// The address of one of its functions, if the process has it.
pub fn find(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the strings are terminated, and `RTLD_NOLOAD` runs no code. A handle is kept, so that
    // the addresses stay valid.
    unsafe {
        // If a plug-in or an image brought libomp in privately, the default scope does not have it.
        let open = |name: &CStr| libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let private = [c"libomp.so.5", c"libomp.so"].into_iter().map(open);
        let scopes = std::iter::once(libc::RTLD_DEFAULT).chain(private);
        scopes.map(|scope| libc::dlsym(scope, name.as_ptr())).find(|addr| !addr.is_null())
    }
}

/// Defines `Libomp`, a table of its functions. Each type has to be the one that libomp gives that name.
#[doc(hidden)]
#[macro_export]
macro_rules! libomp_table {
    ($($field:ident = $name:literal: $type:ty;)*) => {
        pub struct Libomp {
            $(pub $field: $type,)*
        }

        impl Libomp {
            /// `None` while the process has no libomp.
            #[inline]
            pub fn get() -> Option<&'static Self> {
                static FOUND: std::sync::OnceLock<Libomp> = std::sync::OnceLock::new();
                // Resolved outside the cell, because that takes the system loader's lock.
                FOUND.get().or_else(|| Self::resolve().map(|found| FOUND.get_or_init(|| found)))
            }

            #[cold]
            fn resolve() -> Option<Self> {
                let _inside = davit_engine::backend::threads::enter();
                Some(Self {$(
                    // SAFETY: each field has the type of libomp's function of that name.
                    $field: unsafe { std::mem::transmute::<*mut std::ffi::c_void, $type>($crate::libomp::find($name)?) },
                )*})
            }
        }
    };
}
