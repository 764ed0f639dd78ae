//! The host's statics and functions that have namesakes on a device.

use std::ffi::{CStr, OsStr, c_char};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use davit_backends::cpu::{FUNCTION_TABLE, VARIABLE_TABLE};
use davit_engine::{HostAddr, HostRange};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ReadCache};

#[derive(Clone, Default)]
pub struct Tables {
    pub variables: Vec<(String, HostRange)>,
    pub functions: Vec<(String, HostAddr)>,
}

/// The start of the loader's record of an object.
#[repr(C)]
struct LinkMap {
    bias: usize,
    path: *const c_char,
}

/// The entries of `N` words, each with its name.
///
/// # Safety
/// There is such a table there.
unsafe fn entries<const N: usize>(
    at: usize,
    size: usize,
) -> impl Iterator<Item = (String, [usize; N])> {
    // SAFETY: the object has such a table at that address. 0 and -1 mark a table's ends.
    (0..size / (8 * N)).filter_map(move |index| unsafe {
        let entry = *HostAddr(at).as_ptr::<[usize; N]>().add(index);
        let name =
            (entry[0].wrapping_add(1) > 1).then(|| CStr::from_ptr(HostAddr(entry[0]).as_ptr()))?;
        Some((name.to_string_lossy().into(), entry))
    })
}

impl Tables {
    /// Those of the loaded object that holds `addr`, or else of the executable. Only its file says
    /// where its sections are.
    pub fn near(addr: usize) -> Self {
        const RTLD_DL_LINKMAP: i32 = 2;
        // SAFETY: the loader fills in its own record, which has a terminated path. The auxiliary
        // vector has an address in the executable.
        let object = [addr, unsafe { libc::getauxval(libc::AT_ENTRY) } as usize]
            .into_iter()
            .find_map(|addr| unsafe {
                let (mut info, mut map) = (std::mem::zeroed(), std::ptr::null_mut());
                libc::dladdr1(HostAddr(addr).as_ptr(), &mut info, &mut map, RTLD_DL_LINKMAP);
                map.cast::<LinkMap>()
                    .as_ref()
                    .map(|map| (map.bias, CStr::from_ptr(map.path).to_bytes()))
            });
        object.and_then(|(bias, path)| Self::of(bias, path)).unwrap_or_default()
    }

    fn of(bias: usize, path: &[u8]) -> Option<Self> {
        let path = OsStr::from_bytes(if path.is_empty() { b"/proc/thread-self/exe" } else { path });
        let cache = ReadCache::new(File::open(path).ok()?);
        let file = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
        let place = |name| {
            file.section_by_name(name)
                .map_or((0, 0), |it| (bias + it.address() as usize, it.size() as usize))
        };
        let ((variables, variable_bytes), (functions, function_bytes)) =
            (place(VARIABLE_TABLE), place(FUNCTION_TABLE));
        let variable = |(name, [_, at, size]): (_, [usize; 3])| {
            Some((name, HostRange::new(HostAddr(at), size)?))
        };
        // SAFETY: the sections are loaded there.
        unsafe {
            Some(Self {
                variables: entries(variables, variable_bytes).filter_map(variable).collect(),
                functions: entries(functions, function_bytes)
                    .map(|(name, [_, at])| (name, HostAddr(at)))
                    .collect(),
            })
        }
    }
}
