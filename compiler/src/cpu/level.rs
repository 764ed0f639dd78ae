//! The kinds of x86-64 that kernels are compiled for.

use davit_common::grid::{Layout, MAX_THREADS, Packing, flag};

use super::kernel::Kernel;
use crate::llvm::Machine;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// x86-64-v4.
    Avx512,
    /// x86-64-v3.
    Avx2,
    /// Any x86-64. It has no masked accesses, so its kernels run thread by thread.
    Baseline,
}

impl Level {
    /// The best first.
    pub const ALL: [Self; 3] = [Self::Avx512, Self::Avx2, Self::Baseline];

    /// Its name in the psABI.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "x86-64-v4",
            Self::Avx2 => "x86-64-v3",
            Self::Baseline => "x86-64",
        }
    }

    pub(super) fn machine(self, optimises: bool) -> Machine {
        // Without the first, LLVM expands AVX2's gathers into a branch for each lane. The second is for
        // atomic accesses of 16 bytes.
        Machine::new(
            self.name(),
            if self == Self::Avx2 { "+fast-gather" } else { "+cx16" },
            optimises,
        )
    }

    /// The values of this width that a register holds.
    pub(super) fn lanes_of(self, bits: u32) -> usize {
        (if self == Self::Avx512 { 512 } else { 256 } / bits) as usize
    }

    /// The layouts that a kernel gets a vector entry for. A large one would take too long to compile
    /// for all. Launch bounds suggest that its blocks have the usual shape.
    pub(super) fn chosen_layouts(self, kernel: &Kernel) -> Vec<Layout> {
        const LARGE: usize = 1000;
        let mut all = self.layouts(kernel);
        match kernel.instructions {
            ..LARGE => all,
            _ if !kernel.has_rows
                && kernel.max_threads < MAX_THREADS
                && kernel.max_threads.is_multiple_of(32) =>
            {
                vec![all[0]]
            }
            _ => Vec::from_iter(all.pop()),
        }
    }

    /// The layouts that could serve a kernel, from the most specialised. The last takes
    /// blocks of any size.
    pub(super) fn layouts(self, kernel: &Kernel) -> Vec<Layout> {
        const TILE: u16 = 16;
        let sees_warps = kernel.has(flag::SEES_WARPS);
        // Two registers for each value hide latency, and leave enough for the others.
        let lanes = if sees_warps { 32 } else { 2 * self.lanes_of(32) as u16 };
        let layout = |packing, group| Layout { packing, lanes, group };
        if !kernel.has_rows {
            return vec![layout(Packing::Line, lanes), layout(Packing::Padded, lanes)];
        }
        let general =
            if sees_warps { layout(Packing::Packed, lanes) } else { layout(Packing::Padded, TILE) };
        let tile = (lanes > TILE).then(|| layout(Packing::Tile, TILE));
        tile.into_iter().chain([layout(Packing::Full, lanes), general]).collect()
    }
}
