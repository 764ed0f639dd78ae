//! Gives the library its own soname, and the symbol version that libomptarget's users ask for.

fn main() {
    let versions = std::path::absolute("versions.map").expect("the package has a folder");
    println!("cargo::rerun-if-changed=versions.map");
    println!("cargo::rustc-link-arg=-Wl,--version-script={}", versions.display());
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libdavit.so");
    // Worker threads and thread-exit destructors run this code for as long as the process lives.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
