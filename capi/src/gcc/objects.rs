//! Finding the executables and shared objects that gcc has built, and making programs of them.
//!
//! | The object | Its regions run | Its data |
//! |---|---|---|
//! | Has its tables, and can be loaded twice | In a second copy of it | Is separate |
//! | Has them, at a fixed address, with no variable in them | In place | Is separate |
//! | Any other, and all under `DAVIT_ZERO_COPY` | In place | Is the host's, since a region may use any variable by its name |
//!
//! Such an object stays loaded, because nothing would tell us that it had gone.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use davit_backends::cpu::{self, gcc};
use davit_common::setting::parse_switch;
use davit_common::{printable, say, variables};
use davit_engine::backend::{Program, Role, Symbol};
use davit_engine::{HostAddr, HostRange, Result};
use davit_tools::Object;
use object::{Object as _, ObjectSymbol};

use super::{constants, in_place, links};
use crate::process::{self, REGISTRY, lock};

pub const REGION_CALLS: &[&str] = &["GOMP_target_ext", "GOACC_parallel_keyed"];
const NO_TABLES: &str = "has no table of its `declare target` variables";
const HOW_TO_GET_TABLES: &str = "Link it without --gc-sections, using a gcc that was \
    configured with --enable-offload-targets, as those of \
    Linux distributions are";

/// The first addresses of the objects that have been registered, and the regions that are in none.
static REGISTERED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

fn loaded() -> Vec<Object> {
    let mut all = Vec::new();
    Object::each(|object| all.push(object));
    all.retain(|object| !cpu::is_image(object.path.to_bytes()));
    all
}

fn imports(file: &[u8], names: &[&str]) -> bool {
    let Ok(file) = object::File::parse(file) else { return false };
    file.dynamic_symbols()
        .any(|it| it.is_undefined() && it.name().is_ok_and(|name| names.contains(&name)))
}

pub fn any_imports(names: &[&str]) -> bool {
    loaded().iter().filter_map(Object::map_file).any(|file| imports(&file, names))
}

/// Keeps an object loaded. This waits for any thread that is still loading it.
fn keep(object: &Object) -> bool {
    // SAFETY: the path is terminated, and `RTLD_NOLOAD` runs no code.
    object.path.is_empty()
        || !unsafe { libc::dlopen(object.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
            .is_null()
}

/// Makes sure that the object with this address is registered, with all others that are loaded. Returns
/// its addresses.
pub fn register_caller(addr: usize) -> Result<Range<usize>> {
    thread_local!(static LAST: Cell<[(usize, usize); 2]> = const { Cell::new([(0, 0); 2]) });
    let last = LAST.get();
    if let Some(known) = last.iter().map(|it| it.0..it.1).find(|it| it.contains(&addr)) {
        return Ok(known);
    }
    let caller = Object::holding(addr);
    // Code that was made at run time is in no object.
    let addresses = caller.as_ref().map_or(addr..addr + 1, Object::addresses);
    if !lock(&REGISTERED).contains(&addresses.start) {
        register_all()?;
        if caller.is_some_and(|it| cpu::is_image(it.path.to_bytes()) || keep(&it)) {
            lock(&REGISTERED).insert(addresses.start);
        }
    }
    LAST.set([(addresses.start, addresses.end), last[0]]);
    Ok(addresses)
}

pub fn register_all() -> Result<()> {
    loaded()
        .iter()
        .filter(|it| !lock(&REGISTERED).contains(&it.addresses().start))
        .try_for_each(register)
}

fn name_of(object: &Object) -> String {
    if object.path.is_empty() {
        "the program".into()
    } else {
        printable(&object.path.to_string_lossy())
    }
}

fn register(object: &Object) -> Result<()> {
    if object.path.is_empty() {
        constants::add(object.read_only());
    }
    let Some(file) = object.map_file() else { return Ok(()) };
    let has_regions = imports(&file, REGION_CALLS);
    if !has_regions && !gcc::Tables::are_in(&file) || !keep(object) {
        return Ok(());
    }
    constants::add(object.read_only());
    // SAFETY: the file is that of the object, which is loaded there.
    let (tables, name) = (unsafe { gcc::Tables::read(&file, object.bias) }, name_of(object));
    let mut registered = lock(&REGISTERED);
    if !registered.insert(object.addresses().start) {
        return Ok(());
    }
    if variables::DAVIT_ZERO_COPY.read_or_warn(parse_switch) == Some(true) {
        // gcc leaves no sign of `requires unified_shared_memory`, so this has to stand for it.
        REGISTRY.require_unified_memory();
        return Ok(());
    }
    let Some(gcc::Tables { regions, variables }) = tables else {
        share_memory(&name, NO_TABLES, HOW_TO_GET_TABLES);
        return Ok(());
    };
    let Some(image) = gcc::copy_of(&file) else {
        if !variables.is_empty() {
            let problem =
                "is not position-independent, so its `declare target` variables cannot have copies";
            share_memory(&name, problem, "Compile it with -fPIE, and link it with -pie");
        }
        for (symbol, region) in regions {
            registered.insert(region.0);
            add_in_place(&name, symbol, region);
        }
        return Ok(());
    };
    let mut symbols: Vec<_> = regions
        .into_iter()
        .map(|(name, it)| Symbol { name: name.into(), role: Role::Kernel(it) })
        .collect();
    for (name, range, is_link) in variables {
        let Some(range) =
            HostRange::new(HostAddr(range.start), range.len()).filter(|it| !it.is_empty())
        else {
            continue;
        };
        if is_link {
            links::add(range);
        }
        symbols.push(Symbol { name: name.into(), role: Role::Global(range) });
    }
    // SAFETY: the image is a copy of the program that is running.
    unsafe { process::register(&Arc::new(Program::new(name, vec![Box::new(image)], symbols))) };
    Ok(())
}

fn share_memory(name: &str, problem: &str, remedy: &str) {
    if !REGISTRY.requires_unified_memory() {
        REGISTRY.require_unified_memory();
        say(format_args!(
            "warning: {name} {problem}. So all of its data is shared \
             with the device, and no mistake in a map can show. \
             {remedy}"
        ));
    }
}

/// Registers a region that no object's tables have listed so far.
#[cold]
pub fn register_region(region: HostAddr) -> Result<()> {
    register_all()?;
    let object = Object::holding(region.0);
    let (name, file) = (
        object.as_ref().map_or("the program".into(), name_of),
        object.as_ref().and_then(Object::map_file),
    );
    let symbol = object.zip(file).and_then(|(object, file)| {
        let file = object::File::parse(&**file).ok()?;
        Some(
            file.symbols()
                .find(|it| object.bias + it.address() as usize == region.0)?
                .name()
                .ok()?
                .to_owned(),
        )
    });
    let mut registered = lock(&REGISTERED);
    if !REGISTRY.programs().iter().any(|it| it.kernel_name(region).is_some())
        && registered.insert(region.0)
    {
        share_memory(&name, NO_TABLES, HOW_TO_GET_TABLES);
        add_in_place(&name, symbol.unwrap_or_else(|| gcc::UNNAMED_REGION.into()), region);
    }
    Ok(())
}

fn add_in_place(object: &str, symbol: String, region: HostAddr) {
    let image = gcc::in_place(HostAddr(in_place::run as *const () as usize), region);
    let symbols = vec![Symbol { name: symbol.into(), role: Role::Kernel(region) }];
    // SAFETY: the image only calls the program that is running.
    unsafe {
        process::register(&Arc::new(Program::new(object.into(), vec![Box::new(image)], symbols)))
    };
}
