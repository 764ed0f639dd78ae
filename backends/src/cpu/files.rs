//! The files that the system loader is given images in.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{MemfdFlags, memfd_create};

/// Who else has to be able to read an image.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Keeping {
    /// Only a debugger that is there when it is loaded.
    #[default]
    Briefly,
    /// Anybody, for as long as it is loaded. That takes a descriptor.
    Open,
    /// Anybody, even after the process has ended: it is left in this folder.
    In(PathBuf),
}

static SERIAL: AtomicU64 = AtomicU64::new(1);

/// A file with `image` in it, and a path to it that the loader has not seen before.
pub(crate) fn store(image: &[u8], keeping: &Keeping) -> io::Result<(File, PathBuf)> {
    // Not /proc/self, which a debugger would take for its own.
    let process = fs::read_link("/proc/self")?.display().to_string();
    let (mut file, path) = loop {
        let serial = SERIAL.fetch_add(1, Relaxed);
        let Keeping::In(folder) = keeping else {
            let file = File::from(memfd_create("davit-image", MemfdFlags::CLOEXEC)?);
            // The loader takes a path that it knows for the library that it loaded from there, and
            // descriptor numbers come round again. So spell the serial in redundant separators.
            let serial = format!("{serial:b}").replace('0', "/").replace('1', "./");
            let path = format!("/proc/{process}/fd/{serial}{}", file.as_raw_fd());
            break (file, path.into());
        };
        let path = std::path::absolute(folder.join(format!("davit-image-{process}-{serial}.so")))?;
        match fs::create_dir_all(folder).and_then(|()| File::create_new(&path)) {
            Ok(file) => break (file, path),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && folder.is_dir() => {}
            Err(error) => return Err(io::Error::other(format!("{path:?}: {error}"))),
        }
    };
    file.write_all(image).map(|()| (file, path))
}

/// Whether an object that the loader has by this path is an image.
pub fn is_image(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    path.starts_with(b"/proc/") || name.starts_with(b"davit-image-")
}
