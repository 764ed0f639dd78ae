//! Searching a node's keys.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Addresses in order. They are atomic because a leaf may be refilled under a reader.
#[repr(transparent)]
pub(super) struct Keys<const W: usize>([AtomicUsize; W]);

impl<const W: usize> Keys<W> {
    pub fn new(key: impl Fn(usize) -> usize) -> Self {
        Self(std::array::from_fn(|index| key(index).into()))
    }

    #[inline]
    pub fn get(&self, index: usize) -> usize {
        self.0[index].load(Relaxed)
    }

    #[inline]
    pub fn set(&self, index: usize, key: usize) {
        self.0[index].store(key, Relaxed);
    }

    /// How many are at most `addr`. The last is not examined, so the answer is always an index.
    #[inline]
    pub fn rank(&self, addr: usize) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let Some(keys) = self.0.first_chunk().filter(|_| W == 16 && vector::is_available()) {
            // SAFETY: the processor has the instructions.
            return unsafe { vector::rank(keys, addr) };
        }
        self.portable_rank(addr)
    }

    #[inline]
    fn portable_rank(&self, addr: usize) -> usize {
        let below = |index: usize| usize::from(self.get(index) <= addr);
        if W == 16 {
            // Two rounds of three independent comparisons, and no branch to mispredict.
            let group = 4 * (below(3) + below(7) + below(11));
            group + below(group) + below(group + 1) + below(group + 2)
        } else {
            (0..W - 1).map(below).sum()
        }
    }

    /// Whether `index` is the rank. It may say no although it is, if `addr` is past every key.
    #[inline]
    pub fn is_rank(&self, addr: usize, index: usize) -> bool {
        addr < self.get(index) && (index == 0 || self.get(index - 1) <= addr)
    }
}

/// Settles which search to use. Until then it is the portable one.
pub(super) fn choose() {
    #[cfg(target_arch = "x86_64")]
    vector::detect();
}

#[cfg(target_arch = "x86_64")]
mod vector {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicUsize};

    static AVAILABLE: AtomicBool = AtomicBool::new(false);

    pub fn detect() {
        // VBMI2 leaves out the first processors with AVX-512, which slow their clock for it.
        AVAILABLE.store(
            is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi2"),
            Relaxed,
        );
    }

    #[inline]
    pub fn is_available() -> bool {
        AVAILABLE.load(Relaxed)
    }

    /// Assembly, because a function with more target features cannot be inlined. The upper
    /// sixteen registers need no `vzeroupper`.
    ///
    /// # Safety
    /// [`is_available`].
    #[inline]
    pub unsafe fn rank(keys: &[AtomicUsize; 16], addr: usize) -> usize {
        let rank: usize;
        // SAFETY: the processor has AVX-512. The code reads only the keys, and counts 15 bits at most.
        unsafe {
            std::arch::asm!(
                "vpbroadcastq zmm16, {addr}",
                "vpcmpnltuq k1, zmm16, [{keys}]",
                "vpcmpnltuq k2, zmm16, [{keys} + 64]",
                "kunpckbw k1, k2, k1",
                "kmovw {rank:e}, k1",
                "and {rank:e}, 0x7fff",
                "popcnt {rank:e}, {rank:e}",
                addr = in(reg) addr,
                keys = in(reg) keys,
                rank = lateout(reg) rank,
                out("zmm16") _, out("k1") _, out("k2") _,
                options(readonly, nostack),
            );
            std::hint::assert_unchecked(rank < 16);
        }
        rank
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_searches_count_alike() {
        choose();
        let keys: [usize; 16] = std::array::from_fn(|i| (i << 60) + 1);
        let node = Keys::<16>::new(|i| keys[i]);
        for addr in keys.iter().flat_map(|&key| [key - 1, key, key + 1]).chain([usize::MAX]) {
            let expected = keys[..15].iter().filter(|&&key| key <= addr).count();
            assert_eq!((node.rank(addr), node.portable_rank(addr)), (expected, expected));
        }
    }
}
