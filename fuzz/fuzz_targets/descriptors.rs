//! The decoder of Intel's descriptors and images, over made-up memory. What it accepts has to be
//! something that can be carried out.
#![no_main]

#[path = "../../capi/src/intel/decode.rs"]
#[allow(dead_code, reason = "the library uses the rest")]
mod decode;

use davit_engine::{Error, Result};

/// Each pair of input bytes makes a word that is likely to matter: a small number, an address
/// among the words, an extreme, or a descriptor's first.
struct Words(Vec<u8>);

const BASE: usize = 0x1000;

impl Words {
    fn new(input: &[u8]) -> Self {
        let word = |pair: &[u8]| -> u64 {
            let value = u64::from(pair[1]);
            match pair[0] % 8 {
                0 | 1 => value % 9,
                2 | 3 => BASE as u64 + 8 * value,
                4 => (1u64 << (value % 64)).wrapping_sub(value / 64 % 2),
                5 => value.wrapping_neg(),
                6 => value << (pair[0] / 8) | 2,
                _ => value | u64::from(pair[0] >> 3 & 3) << 8 | u64::from(pair[0] >> 5) << 16,
            }
        };
        Self(input.chunks_exact(2).flat_map(|pair| word(pair).to_ne_bytes()).collect())
    }
}

impl decode::Memory for Words {
    fn read<const N: usize>(&self, addr: usize) -> Result<[u8; N]> {
        let bytes = self.0.get(addr.wrapping_sub(BASE)..).and_then(<[u8]>::first_chunk);
        bytes.copied().ok_or_else(|| Error::invalid("outside"))
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let memory = Words::new(input);
    for it in decode::variables(&memory, BASE, 1 + input.len() % 2).unwrap_or_default() {
        let (host, device) = (&it.host.shape, &it.device.shape);
        assert!(it.host.base.checked_add(host.end).is_some() && it.room.start <= it.room.end);
        assert!(it.device.base.checked_add(device.end.max(it.room.end)).is_some());
        for [here, there, len] in host.pieces(device, host.bytes.min(device.bytes)).take(64) {
            assert!(len > 0 && host.first <= here && here + len <= host.end);
            assert!(it.room.start <= there && there + len <= it.room.end.min(device.end));
        }
    }
    if let Ok([name, elf]) = decode::image(&memory, BASE) {
        assert!(name.end < elf.start && elf.len() >= 64);
    }
    let _ = davit_backends::cpu::length_of(input).map(|len| assert!(len <= input.len()));
});
