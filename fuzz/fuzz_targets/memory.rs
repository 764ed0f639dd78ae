//! Memory through all four C interfaces, against plain vectors. What one interface has allocated,
//! any other can fill, copy, associate and free, and a call that is refused changes nothing.
#![no_main]

use std::ptr::{null, null_mut};

use davit::native::*;

unsafe extern "C" {
    safe fn omp_target_alloc(size: usize, device: i32) -> *mut u8;
    fn omp_target_free(memory: *mut u8, device: i32);
    fn omp_target_memset(to: *mut u8, byte: i32, len: usize, device: i32) -> *mut u8;
    fn omp_target_memcpy(
        to: *mut u8,
        from: *const u8,
        len: usize,
        to_offset: usize,
        from_offset: usize,
        to_device: i32,
        from_device: i32,
    ) -> i32;
    fn omp_target_memcpy_rect(
        to: *mut u8,
        from: *const u8,
        element: usize,
        rank: i32,
        volume: &[usize; 2],
        to_offsets: &[usize; 2],
        from_offsets: &[usize; 2],
        to_dimensions: &[usize; 2],
        from_dimensions: &[usize; 2],
        to_device: i32,
        from_device: i32,
    ) -> i32;
    fn omp_target_associate_ptr(host: *mut u8, to: *mut u8, len: usize, at: usize, _: i32) -> i32;
    safe fn omp_target_disassociate_ptr(host: *mut u8, device: i32) -> i32;
    safe fn omp_target_is_present(host: *mut u8, device: i32) -> i32;

    safe fn __davit_allocate(memory: &mut *mut u8, size: usize, kind: usize) -> i32;
    fn __davit_free(memory: *mut u8, is_host: i32) -> i32;
    fn __davit_copy(
        to: *mut u8,
        from: *const u8,
        width: usize,
        repeats: *const [usize; 3],
        rank: usize,
        kind: u32,
        stream: usize,
        waits: i32,
    ) -> i32;

    safe fn _Offload_shared_malloc(size: usize) -> *mut u8;
    fn _Offload_shared_free(memory: *mut u8);
}

const CUDA_DEVICE_MEMORY: usize = 2;
const CUDA_COPY_DEFAULT: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Api {
    Native,
    OpenMp,
    Cuda,
    Intel,
}

impl From<u8> for Api {
    fn from(choice: u8) -> Self {
        [Self::Native, Self::OpenMp, Self::Cuda, Self::Intel][usize::from(choice % 4)]
    }
}

/// An allocation, and what it should hold.
struct Block {
    begin: *mut u8,
    device: i32,
    maker: Api,
    bytes: Vec<u8>,
}

impl Block {
    fn new(maker: Api, device: i32, size: usize) -> Self {
        let mut begin = null_mut::<u8>();
        let device = if matches!(maker, Api::Cuda | Api::Intel) { 0 } else { device };
        match maker {
            Api::OpenMp => begin = omp_target_alloc(size, device),
            Api::Cuda => _ = __davit_allocate(&mut begin, size, CUDA_DEVICE_MEMORY),
            Api::Intel => begin = _Offload_shared_malloc(size),
            // SAFETY: the result's place is writable.
            Api::Native => unsafe {
                davit_alloc(device, DAVIT_MEMORY_DEVICE, size, (&raw mut begin).cast());
            },
        }
        // SAFETY: it is null, or has that many bytes.
        assert_eq!(unsafe { davit_fill(device, begin.cast(), 0, size, null_mut()) }, DAVIT_OK);
        Self { begin, device, maker, bytes: vec![0; size] }
    }

    fn check(&self) {
        // SAFETY: the host reaches a `cpu` device's memory.
        assert!(self.bytes == unsafe { std::slice::from_raw_parts(self.begin, self.bytes.len()) });
    }

    fn free(self, api: Api) {
        self.check();
        // SAFETY: nothing uses it, and the second free is refused.
        unsafe {
            match (api, self.maker) {
                (Api::Cuda, _) => assert_eq!(__davit_free(self.begin, 0), 0),
                (Api::Intel, Api::Intel) => _Offload_shared_free(self.begin),
                (Api::OpenMp, maker) if maker != Api::Intel => {
                    omp_target_free(self.begin, self.device);
                }
                _ => assert_eq!(davit_free(self.device, self.begin.cast()), DAVIT_OK),
            }
            assert_ne!(davit_free(self.device, self.begin.cast()), DAVIT_OK);
        }
    }

    /// Only CUDA knows exactly where its own blocks end, so only it is given too long a copy.
    fn copy_from(&mut self, other: &Self, api: Api, [at, from, len]: [usize; 3]) {
        let (at, from) = (at % self.bytes.len(), from % other.bytes.len());
        let room = (self.bytes.len() - at).min(other.bytes.len() - from);
        let len =
            if [api, self.maker, other.maker] == [Api::Cuda; 3] { len } else { len.min(room) };
        let (here, there) = (self.begin.wrapping_add(at), other.begin.wrapping_add(from));
        let (device, its) = (self.device, other.device);
        // SAFETY: the bytes are in the blocks, or the call is refused.
        let status = unsafe {
            match api {
                Api::OpenMp => {
                    omp_target_memcpy(self.begin, other.begin, len, at, from, device, its)
                }
                Api::Cuda => __davit_copy(here, there, len, null(), 0, CUDA_COPY_DEFAULT, 0, 1),
                _ => davit_copy(device, here.cast(), its, there.cast(), len, null_mut()),
            }
        };
        assert_eq!(status == 0, len <= room);
        if len <= room {
            self.bytes[at..][..len].copy_from_slice(&other.bytes[from..][..len]);
        }
    }

    /// Both blocks are taken as matrices of `width` columns. The rectangle need not fit.
    fn copy_rectangle(&mut self, other: &Self, width: usize, numbers: [usize; 3]) {
        let pair =
            |number: usize| [number % 8, number / 8 % 8].map(|it| it.wrapping_sub(it / 7 * 8));
        let [volume, here, there] = numbers.map(pair);
        let [ours, theirs] = [&*self, other].map(|block| [block.bytes.len() / width, width]);
        // Just past the last byte, if it is copied.
        let end = |at: [usize; 2]| {
            let wide = |number: usize| number as u128;
            (wide(at[0]) + wide(volume[0].max(1) - 1)) * wide(width) + wide(at[1]) + wide(volume[1])
        };
        let fits = volume[1] <= width
            && end(here) <= self.bytes.len() as u128
            && end(there) <= other.bytes.len() as u128;
        let wraps = !volume.contains(&0) && end(here).max(end(there)) > isize::MAX as u128;
        // The pool does not know where in its block an allocation ends.
        if !fits && !wraps && volume[1] <= width {
            return;
        }
        let (to, from, device, its) = (self.begin, other.begin, self.device, other.device);
        // SAFETY: the matrices are in the blocks.
        let status = unsafe {
            omp_target_memcpy_rect(
                to, from, 1, 2, &volume, &here, &there, &ours, &theirs, device, its,
            )
        };
        assert_eq!(status == 0, fits);
        for row in (0..volume[0]).take_while(|_| status == 0) {
            let start = |at: [usize; 2]| (at[0] + row) * width + at[1];
            self.bytes[start(here)..][..volume[1]]
                .copy_from_slice(&other.bytes[start(there)..][..volume[1]]);
        }
    }

    fn fill(&mut self, device: i32, at: usize, len: usize) {
        let at = at % self.bytes.len();
        let len = 1 + len % (self.bytes.len() - at);
        // Past the host's number there is none.
        let device = if device > 4 { device } else { self.device };
        // SAFETY: the bytes are in the block.
        let is_done =
            unsafe { !omp_target_memset(self.begin.add(at), len as i32, len, device).is_null() };
        assert_eq!(is_done, device == self.device);
        self.bytes[at..][..len * usize::from(is_done)].fill(len as u8);
    }

    /// Makes a part of it the device copy of some host bytes, and sends those.
    fn associate(&mut self, at: usize, byte: u8) {
        let at = at % self.bytes.len();
        let mut host = vec![byte; self.bytes.len() - at];
        let (begin, len, device) = (host.as_mut_ptr(), host.len(), self.device);
        // SAFETY: both sides have `len` bytes until they are disassociated.
        unsafe {
            assert_eq!(omp_target_associate_ptr(begin, self.begin, len, at, device), 0);
            assert_eq!(davit_update(device, begin.cast(), len, DAVIT_MAP_TO, null_mut()), DAVIT_OK);
            assert_eq!(
                davit_unmap(device, begin.cast(), len, DAVIT_MAP_DELETE, null_mut()),
                DAVIT_OK
            );
        }
        assert_eq!([device, 3].map(|it| omp_target_is_present(begin, it)), [1, 0]);
        assert_eq!(
            [(); 2].map(|()| omp_target_disassociate_ptr(begin, device) == 0),
            [true, false]
        );
        self.bytes[at..].copy_from_slice(&host);
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, u8, u8, [u16; 3])>| {
    let mut blocks = Vec::<Block>::new();
    for (action, first, second, numbers) in steps {
        let (api, numbers) = (Api::from(action / 8), numbers.map(usize::from));
        if action % 8 < 2 || blocks.len() < 2 {
            blocks.push(Block::new(api, (first % 3).into(), 1 + (numbers[0] >> (second % 16))));
            continue;
        }
        let mut block = blocks.swap_remove(usize::from(first) % blocks.len());
        let other = &blocks[usize::from(second) % blocks.len()];
        match action % 8 {
            2 => block.fill((second % 6).into(), numbers[0], numbers[1]),
            3 | 4 => block.copy_from(other, api, numbers),
            5 => block.copy_rectangle(other, 1 + usize::from(action / 8), numbers),
            6 => block.associate(numbers[0], second),
            _ => {
                block.free(api);
                continue;
            }
        }
        block.check();
        blocks.push(block);
    }
    blocks.into_iter().for_each(|block| block.free(Api::Native));
});
