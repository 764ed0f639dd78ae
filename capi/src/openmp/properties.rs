//! The routines that query an interop object.
//!
//! libomp has the same names, and forwards to the next library that does. These are unversioned,
//! so that they take the place of libomp's when Davit is preloaded and comes before it.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

use davit_engine::HostAddr;
use davit_engine::interface::Handle;
use davit_engine::interop::Interop;

use crate::boundary::boundary;
use crate::process::runtime;

const NO_VALUE: i32 = 1;
pub const SUCCESS: i32 = 0;
const EMPTY: i32 = -1;
const OUT_OF_RANGE: i32 = -2;
pub const OTHER: i32 = -6;

/// Each is also the code that tells a caller which getter it should have used.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Int = -3,
    Pointer = -4,
    Text = -5,
}

#[derive(Clone, Copy)]
struct Property {
    name: &'static CStr,
    kind: Type,
    /// Its C type.
    description: &'static CStr,
    /// A null pointer is no value.
    read: fn(&Interop) -> usize,
}

const fn property(
    name: &'static CStr,
    kind: Type,
    description: &'static CStr,
    read: fn(&Interop) -> usize,
) -> Property {
    Property { name, kind, description, read }
}

/// `omp_ipr_first`. OpenMP's properties are negative, and Davit's count from zero.
const FIRST: i32 = -9;
const DEVICE: i32 = -7;
const CUDA_DRIVER: i32 = 2;
const PROPERTIES: [Property; 11] = [
    property(c"targetsync", Type::Pointer, c"davit_queue", |it| {
        it.stream().or(it.queue_handle().map(|queue| queue.0 as usize)).unwrap_or(0)
    }),
    property(c"device_context", Type::Pointer, c"void *", |it| it.foreign().context),
    property(c"device", Type::Pointer, c"void *", |it| it.foreign().device),
    property(c"platform", Type::Pointer, c"void *", |it| it.foreign().platform),
    property(c"device_num", Type::Int, c"int", |it| it.device().number()),
    property(c"vendor_name", Type::Text, c"const char *", |it| {
        HostAddr::of(it.foreign().vendor_name).0
    }),
    property(c"vendor", Type::Int, c"int", |it| it.foreign().vendor as usize),
    property(c"fr_name", Type::Text, c"const char *", |it| {
        HostAddr::of(it.foreign().runtime_name).0
    }),
    property(c"fr_id", Type::Int, c"omp_interop_fr_t", |it| it.foreign().runtime as usize),
    property(c"in_order", Type::Int, c"int", |it| it.choice().in_order.into()),
    property(c"attributes", Type::Int, c"int64_t", |it| it.choice().attributes as usize),
];

/// A property and its value, or the code for why there is none.
fn find(object: *mut c_void, id: i32) -> Result<(Property, usize), i32> {
    if object.is_null() {
        return Err(EMPTY);
    }
    let interop =
        boundary(|_| None, || runtime()?.interops().get(Handle(object.addr() as u64)).map(Some))
            .ok_or(OTHER)?;
    let property = *PROPERTIES.get(id.wrapping_sub(FIRST) as usize).ok_or(OUT_OF_RANGE)?;
    let property = if interop.foreign().ordinal.is_some() {
        in_cuda(property, id, &interop)
    } else {
        property
    };
    Ok((property, (property.read)(&interop)))
}

/// CUDA has types of its own for the handles, and its device is a number.
fn in_cuda(property: Property, id: i32, interop: &Interop) -> Property {
    let names = match interop.foreign().runtime {
        CUDA_DRIVER => [c"CUstream", c"CUcontext", c"CUdevice"],
        _ => [c"cudaStream_t", c"CUcontext", c"int"],
    };
    let description = names.get((id - FIRST) as usize).copied().unwrap_or(property.description);
    match id {
        DEVICE => Property {
            kind: Type::Int,
            description,
            read: |it| it.foreign().ordinal.unwrap_or(0) as usize,
            ..property
        },
        _ => Property { description, ..property },
    }
}

fn get(object: *mut c_void, id: i32, kind: Type, code: Option<&mut i32>) -> usize {
    let (value, outcome) = match find(object, id) {
        Err(outcome) => (0, outcome),
        Ok((property, _)) if property.kind != kind => (0, property.kind as i32),
        Ok((_, 0)) if kind != Type::Int => (0, NO_VALUE),
        Ok((_, value)) => (value, SUCCESS),
    };
    if let Some(code) = code {
        *code = outcome;
    }
    value
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_num_interop_properties(object: *mut c_void) -> i32 {
    find(object, FIRST).map_or(0, |_| PROPERTIES.len() as i32 + FIRST)
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_int(object: *mut c_void, id: i32, code: Option<&mut i32>) -> isize {
    get(object, id, Type::Int, code) as isize
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_ptr(
    object: *mut c_void,
    id: i32,
    code: Option<&mut i32>,
) -> *mut c_void {
    HostAddr(get(object, id, Type::Pointer, code)).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_str(
    object: *mut c_void,
    id: i32,
    code: Option<&mut i32>,
) -> *const c_char {
    HostAddr(get(object, id, Type::Text, code)).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_name(object: *mut c_void, id: i32) -> *const c_char {
    find(object, id).map_or(null(), |(property, _)| property.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_type_desc(object: *mut c_void, id: i32) -> *const c_char {
    find(object, id).map_or(null(), |(property, _)| property.description.as_ptr())
}

fn describe(code: i32) -> *const c_char {
    const DESCRIPTIONS: [&CStr; 8] = [
        c"the property has no value for this object",
        c"success",
        c"the object is omp_interop_none",
        c"there is no such property",
        c"the property is an integer; use omp_get_interop_int",
        c"the property is a pointer; use omp_get_interop_ptr",
        c"the property is a string; use omp_get_interop_str",
        c"the object has been destroyed, or is not an interop object",
    ];
    DESCRIPTIONS.get(NO_VALUE.wrapping_sub(code) as usize).map_or(null(), |text| text.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_rc_desc(_object: *mut c_void, code: i32) -> *const c_char {
    describe(code)
}

/// The name that libomp forwards `omp_get_interop_rc_desc` to.
#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_rec_desc(_object: *mut c_void, code: i32) -> *const c_char {
    describe(code)
}
