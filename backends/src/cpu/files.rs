//! The files that the system loader is given images in.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, Weak};

use davit_common::say;
use memmap2::Mmap;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

use crate::lock;

/// Who else has to be able to read an image.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Keeping {
    /// Only a debugger that is there when it is loaded.
    #[default]
    Briefly,
    /// Anybody, for as long as it is loaded. That takes a descriptor.
    Open,
    /// Those who need a file with a real name, as Valgrind does. It is in the temporary folder until
    /// it is unloaded, or the process exits.
    Named,
    /// Anybody, even after the process has ended: it is left in this folder.
    In(PathBuf),
    /// The same, unless the folder cannot be written.
    PreferablyIn(PathBuf),
}

static SERIAL: AtomicU64 = AtomicU64::new(1);
/// The files of [`Keeping::Named`], each with the process that is to remove it.
static TEMPORARY: Mutex<Vec<(u32, PathBuf)>> = Mutex::new(Vec::new());

/// The images that are loaded, by the loader's paths for them.
static CONTENTS: Mutex<Vec<(PathBuf, Weak<Mmap>)>> = Mutex::new(Vec::new());

/// A file with an image in it.
pub(crate) struct ImageFile {
    file: File,
    /// One that the loader has not seen before.
    pub path: PathBuf,
    /// Whether it is needed for as long as the image is loaded.
    pub must_stay: bool,
}

impl ImageFile {
    /// Lets [`contents_of_image`] find it, for as long as the result lasts. That takes no descriptor.
    pub fn publish(&self) -> Option<Arc<Mmap>> {
        // SAFETY: the loader maps the file too, so it must not change in any case.
        let contents = Arc::new(unsafe { Mmap::map(&self.file) }.ok()?);
        let mut all = lock(&CONTENTS);
        all.retain(|(_, it)| it.strong_count() > 0);
        all.push((self.path.clone(), Arc::downgrade(&contents)));
        Some(contents)
    }
}

/// The file of the image that the loader has by this path.
pub fn contents_of_image(path: &Path) -> Option<Arc<Mmap>> {
    let is_it = |it: &&(PathBuf, _)| it.0.as_os_str() == path.as_os_str();
    lock(&CONTENTS).iter().filter(is_it).find_map(|(_, it)| it.upgrade())
}

impl Drop for ImageFile {
    fn drop(&mut self) {
        if self.must_stay {
            remove_temporary(|path| path == self.path);
        }
    }
}

fn remove_temporary(is_due: impl Fn(&Path) -> bool) {
    let is_due = |(owner, path): &mut (u32, PathBuf)| *owner == std::process::id() && is_due(path);
    // One that is gone already needs no removing.
    lock(&TEMPORARY).extract_if(.., is_due).for_each(|(_, path)| _ = fs::remove_file(path));
}

pub(crate) fn store(image: &[u8], keeping: &Keeping) -> io::Result<ImageFile> {
    // A longer write would raise SIGXFSZ.
    if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&it| it < image.len() as u64) {
        let len = image.len();
        let problem = format!("it has {len} bytes, and the limit on files (ulimit -f) is {limit}");
        return Err(io::Error::other(problem));
    }
    let (file, path) = match keeping {
        Keeping::Briefly | Keeping::Open => in_memory(image)?,
        Keeping::Named => temporary(image)?,
        Keeping::In(folder) => in_folder(image, folder)?,
        Keeping::PreferablyIn(folder) => in_folder(image, folder).or_else(|error| {
            static WARNED: Once = Once::new();
            let advice = "Set DAVIT_KEEP_IMAGES to a folder that can be written";
            WARNED.call_once(|| {
                say(format_args!(
                    "warning: perf will not find the kernels' names: {error}. {advice}"
                ))
            });
            in_memory(image)
        })?,
    };
    Ok(ImageFile { file, path, must_stay: matches!(keeping, Keeping::Open | Keeping::Named) })
}

fn in_memory(image: &[u8]) -> io::Result<(File, PathBuf)> {
    let mut file = File::from(memfd_create("davit-image", MemfdFlags::CLOEXEC)?);
    file.write_all(image)?;
    // The loader takes a path that it knows for the library that it loaded from there, and
    // descriptor numbers come round again. So spell the serial in redundant separators.
    let serial = format!("{:b}", SERIAL.fetch_add(1, Relaxed)).replace('0', "/").replace('1', "./");
    // Not /proc/self itself, which a debugger would take for its own.
    let path_through = |link| -> io::Result<PathBuf> {
        let owner = fs::read_link(link)?;
        Ok(format!("/proc/{}/fd/{serial}{}", owner.display(), file.as_raw_fd()).into())
    };
    // The process's folder is empty once its main thread has ended.
    let of_process = Some(path_through("/proc/self")?).filter(|path| path.exists());
    let path = of_process.map_or_else(|| path_through("/proc/thread-self"), Ok)?;
    Ok((file, path))
}

fn in_folder(image: &[u8], folder: &Path) -> io::Result<(File, PathBuf)> {
    loop {
        let (process, serial) = (std::process::id(), SERIAL.fetch_add(1, Relaxed));
        let path = std::path::absolute(folder.join(format!("davit-image-{process}-{serial}.so")))?;
        let file = fs::create_dir_all(folder).and_then(|()| File::create_new(&path));
        match file.and_then(|mut file| file.write_all(image).map(|()| file)) {
            Ok(file) => return Ok((file, path)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && folder.is_dir() => {}
            Err(error) => return Err(io::Error::other(format!("{path:?}: {error}"))),
        }
    }
}

fn temporary(image: &[u8]) -> io::Result<(File, PathBuf)> {
    extern "C" fn at_exit() {
        if !davit_engine::backend::fork::is_stranded() {
            remove_temporary(|_| true);
        }
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the handler takes no argument, and the library is never unloaded.
    HANDLER.call_once(|| _ = unsafe { libc::atexit(at_exit) });
    let (file, path) = in_folder(image, &std::env::temp_dir())?;
    lock(&TEMPORARY).push((std::process::id(), path.clone()));
    Ok((file, path))
}

/// Whether an object that the loader has by this path is an image.
pub fn is_image(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    path.starts_with(b"/proc/") || name.starts_with(b"davit-image-")
}
