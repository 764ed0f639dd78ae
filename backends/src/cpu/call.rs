//! Calling a function whose signature is known only at run time.

use davit_engine::{HostAddr, Value};
use libffi::middle::{Arg, Cif, CodePtr, Type};

/// Calls the C function at `entry`.
///
/// # Safety
/// It takes `args`, returns nothing in memory, and is sound to call with them.
#[inline]
pub(super) unsafe fn call(entry: HostAddr, args: &[Value]) {
    // Most kernels take a few words. The caller pops the arguments in this ABI, so a function
    // does not notice more than it asked for, and one call serves for them all.
    let mut w = [0; 14];
    for (index, arg) in args.iter().enumerate() {
        match (w.get_mut(index), arg) {
            (Some(word), Value::Word(value)) => *word = *value,
            (Some(_), Value::Environment | Value::Team) => {}
            // SAFETY: the function takes these arguments, and is sound to call with them.
            _ => return unsafe { call_any(entry, args) },
        }
    }
    type W = u64;
    type Words = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W);
    // SAFETY: the function takes these arguments, and is sound to call with them. The comment above
    // says why extra words do no harm.
    unsafe {
        let function = std::mem::transmute::<*mut (), Words>(entry.as_ptr());
        function(
            w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13],
        );
    }
}

/// # Safety
/// As for [`call`].
unsafe fn call_any(entry: HostAddr, args: &[Value]) {
    let (types, values): (Vec<_>, Vec<_>) = args
        .iter()
        .map(|arg| match arg {
            Value::Word(value) | Value::Packed(value) => (Type::u64(), Arg::new(value)),
            Value::Environment | Value::EnvironmentLast | Value::Team => {
                (Type::u64(), Arg::new(&0u64))
            }
            Value::F32(value) => (Type::f32(), Arg::new(value)),
            Value::F64(value) => (Type::f64(), Arg::new(value)),
        })
        .unzip();
    // SAFETY: the function takes these arguments, and is sound to call with them; the types
    // describe the values.
    unsafe { Cif::new(types, Type::void()).call::<()>(CodePtr(entry.as_ptr()), &values) }
}
