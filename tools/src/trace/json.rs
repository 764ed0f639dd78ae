//! Appending keys and numbers with stores of fixed sizes. With `itoa`, which has each number copied
//! into place, a slice takes twice as long to spell.

use std::mem::MaybeUninit;

/// The longest key.
const WIDEST: usize = 48;

/// By number below 1,000: its three digits, and how many of those are leading zeros.
static GROUPS: [[u8; 4]; 1000] = {
    let (mut groups, mut n) = ([[0; 4]; 1000], 0);
    while n < 1000 {
        let zeros = (n < 100) as u8 + (n < 10) as u8;
        groups[n] =
            [b'0' + (n / 100) as u8, b'0' + (n / 10 % 10) as u8, b'0' + (n % 10) as u8, zeros];
        n += 1;
    }
    groups
};

pub(super) struct JsonWriter<'a> {
    room: &'a mut [MaybeUninit<u8>; 256 + WIDEST],
    /// Every byte before it has been written. Its type spares each store a check of bounds.
    at: u8,
}

impl JsonWriter<'_> {
    /// Appends what `write` does, which is at most 255 bytes.
    #[inline]
    pub fn append(text: &mut Vec<u8>, write: impl FnOnce(&mut JsonWriter<'_>)) {
        text.reserve(256 + WIDEST);
        let room = text.spare_capacity_mut().first_chunk_mut().expect("it has been reserved");
        let mut json = JsonWriter { room, at: 0 };
        write(&mut json);
        let added = usize::from(json.at);
        // SAFETY: see `at`.
        unsafe { text.set_len(text.len() + added) };
    }

    /// Stores all of `bytes`, and keeps the first `len`.
    #[inline]
    fn put<const N: usize>(&mut self, bytes: [u8; N], len: u8) {
        const { assert!(N <= WIDEST) };
        self.room[self.at.into()..][..N].copy_from_slice(&bytes.map(MaybeUninit::new));
        self.at += len;
    }

    #[inline]
    pub fn text<const N: usize>(&mut self, text: &[u8; N]) -> &mut Self {
        self.put(*text, N as u8);
        self
    }

    /// The last three digits.
    #[inline]
    fn group(&mut self, value: u64) {
        self.put(GROUPS[(value % 1000) as usize], 3);
    }

    /// The same, without leading zeros.
    #[inline]
    fn first_group(&mut self, value: u64) {
        let group @ [.., zeros] = GROUPS[(value % 1000) as usize];
        self.put((u32::from_le_bytes(group) >> (8 * zeros)).to_le_bytes(), 3 - zeros);
    }

    #[inline]
    pub fn number(&mut self, value: u64) -> &mut Self {
        match value {
            ..1000 => self.first_group(value),
            1000..1_000_000 => {
                self.first_group(value / 1000);
                self.group(value);
            }
            _ => {
                self.at = JsonWriter { room: self.room, at: self.at }.millions(value / 1_000_000);
                self.group(value / 1000);
                self.group(value);
            }
        }
        self
    }

    /// Works on a copy, so that the caller's `at` can stay in a register.
    #[inline(never)]
    fn millions(mut self, value: u64) -> u8 {
        self.number(value).at
    }

    /// The format counts in microseconds.
    #[inline]
    pub fn time(&mut self, nanos: u64) -> &mut Self {
        self.number(nanos / 1000).text(b".").group(nanos);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_spells_as_the_standard_library_does() {
        let powers = (0..20).map(|power| 10u64.pow(power));
        let edges = powers.flat_map(|it| [it - 1, it, it + 1, it + it / 3]);
        let (mut text, mut wanted) = (Vec::new(), String::new());
        for value in (0..2100).chain(edges).chain([u64::MAX]) {
            JsonWriter::append(&mut text, |json| {
                _ = json.text(b"\n").number(value).text(b", ").time(value)
            });
            wanted += &format!("\n{value}, {}.{:03}", value / 1000, value % 1000);
        }
        assert_eq!(String::from_utf8(text).unwrap(), wanted);
    }
}
