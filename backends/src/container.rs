//! The images of one CUDA or HIP source file, as it hands them over: by address, with no length.
//! `davit cc` packs several in the layout of clang's offload bundles.

use std::ffi::CStr;
use std::slice::from_raw_parts;

use object::LittleEndian as Le;
use object::elf::{ELFMAG, FileHeader64};
use object::read::elf::FileHeader;

/// It is followed by a count, and for each image by its offset, its size and its name's size, as
/// 64-bit numbers, and that name.
const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const ALIGNMENT: usize = 8;

/// Packs named images. A device takes the first that it can run.
pub fn pack(images: &[(String, Vec<u8>)]) -> Vec<u8> {
    let table: usize = images.iter().map(|(name, _)| 24 + name.len()).sum();
    let (mut head, mut body) = (BUNDLE.to_vec(), Vec::new());
    let body_at = (head.len() + 8 + table).next_multiple_of(ALIGNMENT);
    head.extend(images.len().to_le_bytes());
    for (name, image) in images {
        head.extend(
            [body_at + body.len(), image.len(), name.len()].map(usize::to_le_bytes).concat(),
        );
        head.extend(name.as_bytes());
        body.extend(image);
        body.resize(body.len().next_multiple_of(ALIGNMENT), 0);
    }
    head.resize(body_at, 0);
    [head, body].concat()
}

/// The images at `start`: those of a bundle, or else one ELF file, fatbin or text.
///
/// # Safety
/// One of those is there, whole, for as long as the result is used. A text is terminated.
pub unsafe fn images_at<'a>(start: *const u8) -> Vec<&'a [u8]> {
    // SAFETY: a whole image or container is at that address. Nothing is read past the first byte
    // that differs from a magic number, and each length is one that the format states.
    unsafe {
        let starts =
            |magic: &[u8]| magic.iter().enumerate().all(|(at, byte)| *start.add(at) == *byte);
        let number = |at: usize| start.add(at).cast::<usize>().read_unaligned();
        if starts(BUNDLE) {
            let mut at = BUNDLE.len() + 8;
            let next = |_| {
                let image = from_raw_parts(start.add(number(at)), number(at + 8));
                at += 24 + number(at + 16);
                image
            };
            return (0..number(BUNDLE.len())).map(next).filter(|image| !image.is_empty()).collect();
        }
        let len = if starts(&ELFMAG) {
            let header = start.cast::<FileHeader64<Le>>().read_unaligned();
            let end = |at: u64, count: u16, size: u16| at as usize + count as usize * size as usize;
            end(header.e_shoff(Le), header.e_shnum(Le), header.e_shentsize(Le)).max(end(
                header.e_phoff(Le),
                header.e_phnum(Le),
                header.e_phentsize(Le),
            ))
        } else if starts(&crate::cuda::FATBIN) {
            (number(0) >> 48) + number(8)
        } else {
            CStr::from_ptr(start.cast()).count_bytes()
        };
        vec![from_raw_parts(start, len)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_come_from_the_formats() {
        // SAFETY: each is whole.
        let read = |bytes: &[u8]| unsafe { images_at(bytes.as_ptr()) }.concat();
        let bundle = pack(&[("a".into(), b"one".into()), ("bc".into(), b"and another".into())]);
        assert_eq!(read(&bundle), b"oneand another");
        assert_eq!(read(b".version 8.0\0more"), b".version 8.0");
        assert_eq!(read(b"\x50\xed\x55\xba\x01\0\x10\0\x02\0\0\0\0\0\0\0abc").len(), 18);
        let executable = std::fs::read("/proc/self/exe").unwrap();
        assert_eq!(read(&executable).len(), executable.len());
    }
}
