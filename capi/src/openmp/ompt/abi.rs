//! The types and numbers of `omp-tools.h`.

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute_copy;

/// An `ompt_data_t`.
pub type Data = u64;
/// Any pointer that is only passed on.
pub type Address = usize;
pub type Lookup = unsafe extern "C" fn(*const c_char) -> *const c_void;

pub const BEGIN: u32 = 1;
pub const END: u32 = 2;

pub mod callback {
    pub const TARGET: u32 = 8;
    pub const DATA_OP: u32 = 9;
    pub const SUBMIT: u32 = 10;
    /// What to add to those for their EMI forms.
    pub const EMI: u32 = 25;
}

pub mod target {
    pub const REGION: u32 = 1;
    pub const ENTER: u32 = 2;
    pub const EXIT: u32 = 3;
    pub const UPDATE: u32 = 4;
}

pub mod op {
    pub const ALLOC: u32 = 1;
    pub const TO_DEVICE: u32 = 2;
    pub const FROM_DEVICE: u32 = 3;
    pub const DELETE: u32 = 4;
    pub const ASSOCIATE: u32 = 5;
    pub const DISASSOCIATE: u32 = 6;
}

pub mod map {
    pub const TO: u32 = 0x1;
    pub const FROM: u32 = 0x2;
    pub const ALLOC: u32 = 0x4;
    pub const RELEASE: u32 = 0x8;
    pub const DELETE: u32 = 0x10;
    pub const IMPLICIT: u32 = 0x20;
}

/// An `ompt_start_tool_result_t`.
#[repr(C)]
pub struct Start {
    pub initialize: unsafe extern "C" fn(Lookup, i32, *mut c_void) -> i32,
    pub finalize: unsafe extern "C" fn(*mut c_void),
    pub data: Data,
}

/// An `ompt_record_target_data_op_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct DataOp {
    pub id: u64,
    pub kind: u32,
    pub from: Address,
    pub from_device: i32,
    pub to: Address,
    pub to_device: i32,
    pub bytes: usize,
    pub end_time: u64,
    pub code: Address,
}

/// An `ompt_record_target_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Target {
    pub kind: u32,
    pub endpoint: u32,
    pub device: i32,
    pub task: u64,
    pub id: u64,
    pub code: Address,
}

/// An `ompt_record_target_kernel_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Kernel {
    pub id: u64,
    pub requested_teams: u32,
    pub granted_teams: u32,
    pub end_time: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union Details {
    pub target: Target,
    pub data_op: DataOp,
    pub kernel: Kernel,
}

/// An `ompt_record_ompt_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Record {
    pub kind: u32,
    pub time: u64,
    pub thread: u64,
    pub target: u64,
    pub details: Details,
}

const _: () = assert!(size_of::<Record>() == 104);

/// What libomp offers.
#[derive(Clone, Copy)]
pub struct Ompt {
    callback: unsafe extern "C" fn(u32, *mut *const c_void) -> i32,
    pub task_data: unsafe extern "C" fn() -> *mut Data,
    pub target_task_data: unsafe extern "C" fn() -> *mut Data,
}

macro_rules! callbacks {
    ($($name:ident = $number:literal: ($($type:ty),*);)*) => {
        impl Ompt {$(
            /// The tool's callback, if it has one now.
            pub fn $name(&self) -> Option<unsafe extern "C" fn($($type),*)> {
                let mut found = std::ptr::null();
                // SAFETY: libomp stores null or the tool's function of that signature.
                unsafe { ((self.callback)($number, &mut found) != 0).then(|| transmute_copy(&found))? }
            }
        )*}
    };
}

callbacks! {
    target = 8: (u32, u32, i32, *mut Data, u64, Address);
    data_op = 9: (u64, u64, u32, Address, i32, Address, i32, usize, Address);
    submit = 10: (u64, u64, u32);
    device_initialize = 12: (i32, *const c_char, Address, Lookup, *const c_char);
    device_finalize = 13: (i32);
    device_load = 14: (i32, *const c_char, i64, Address, usize, Address, Address, u64);
    device_unload = 15: (i32, u64);
    map = 22: (u64, u32, *mut Address, *mut Address, *mut usize, *mut u32, Address);
    target_emi = 33: (u32, u32, i32, *mut Data, *mut Data, *mut Data, Address);
    data_op_emi = 34: (u32, *mut Data, *mut Data, *mut u64, u32, Address, i32, Address, i32, usize, Address);
    submit_emi = 35: (u32, *mut Data, *mut u64, u32);
    map_emi = 36: (*mut Data, u32, *mut Address, *mut Address, *mut usize, *mut u32, Address);
}

impl Ompt {
    /// # Safety
    /// `lookup` is libomp's.
    pub unsafe fn find(lookup: Lookup) -> Option<Self> {
        /// # Safety
        /// `F` is the type of the function of that name.
        unsafe fn get<F>(lookup: Lookup, name: &CStr) -> Option<F> {
            // SAFETY: the type is that of a pointer to the function that was looked up.
            unsafe {
                Some(lookup(name.as_ptr())).filter(|it| !it.is_null()).map(|it| transmute_copy(&it))
            }
        }
        // SAFETY: `lookup` is libomp's, and these are the signatures that libomp gives those names.
        unsafe {
            Some(Self {
                callback: get(lookup, c"ompt_get_callback")?,
                task_data: get(lookup, c"ompt_get_task_data")?,
                target_task_data: get(lookup, c"ompt_get_target_task_data")?,
            })
        }
    }
}
