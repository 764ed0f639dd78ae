//! How many blocks and threads an OpenMP kernel gets. Programs have been tuned to LLVM's choices,
//! so these are the same.

use davit_engine::Geometry;

use super::options::Options;

const WARP: u32 = 32;
const USUAL_THREADS: u32 = 128;
const USUAL_BLOCKS: u64 = 3200;
const MAX_BLOCKS: u64 = i32::MAX as u64;

/// One thread of each team runs the region, and a warp is set aside for it.
const GENERIC: u8 = 1;
/// Every thread runs it.
const SPMD: u8 = 2;
/// And each runs one iteration of its loop at most.
const SPMD_WITHOUT_LOOP: u8 = 6;

/// The start of `KERNEL_kernel_environment`. A limit that is not positive is unset.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Configuration {
    _flags: [u8; 2],
    mode: u8,
    min_threads: i32,
    max_threads: i32,
    _teams: [i32; 2],
    reduction_size: u32,
    /// Until LLVM 22.
    reduction_count: u32,
}

impl Configuration {
    /// The bytes in which its teams reduce; zero if they do not.
    pub fn reduction_bytes(&self, places: Option<u32>) -> usize {
        self.reduction_size as usize * places.unwrap_or(self.reduction_count) as usize
    }

    /// Blocks, and threads in each. `most` is what the kernel's registers allow.
    pub fn shape(&self, asked: &Geometry, most: u32, options: &Options) -> (u32, u32) {
        let (teams, limit, trips) = (asked.teams[0], asked.threads[0], asked.trip_count);
        let wanted = match limit {
            0 => USUAL_THREADS
                .max(self.min_threads.max(0) as u32)
                .min(options.thread_limit.unwrap_or(most)),
            limit if self.mode == GENERIC => limit.saturating_add(WARP),
            limit => limit,
        };
        let compiled_for = u32::try_from(self.max_threads).ok().filter(|&max| max > 0);
        let mut threads = u64::from(wanted.min(most).min(compiled_for.unwrap_or(most)));
        if teams > 0 {
            return (teams.min(MAX_BLOCKS as u32), threads as u32);
        }
        if self.mode == SPMD_WITHOUT_LOOP {
            return (trips.div_ceil(threads).clamp(1, MAX_BLOCKS) as u32, threads as u32);
        }
        let blocks = match trips {
            0 => USUAL_BLOCKS,
            _ if self.mode != SPMD => trips,
            _ => {
                // A short loop is spread over more blocks, rather than filling a few.
                if limit == 0 {
                    threads = threads
                        .min(trips.div_ceil(USUAL_BLOCKS).next_power_of_two().max(WARP.into()));
                }
                trips.div_ceil(threads)
            }
        };
        (
            blocks.min(USUAL_BLOCKS).min(options.teams.map_or(MAX_BLOCKS, u64::from)) as u32,
            threads as u32,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_row_that_fits_decides() {
        for (mode, max_threads, [teams, limit], trip_count, expected) in [
            (SPMD, 512, [7, 512], 1000, (7, 512)),
            (SPMD_WITHOUT_LOOP, 128, [0, 0], 10_000_000, (78125, 128)),
            (SPMD_WITHOUT_LOOP, 128, [0, 0], 0, (1, 128)),
            (GENERIC, 96, [0, 64], 0, (3200, 96)),
            (GENERIC, -1, [0, u32::MAX], 5, (5, 1024)),
            (3, 128, [0, 0], 5000, (3200, 128)),
            (SPMD, 128, [0, 0], u64::MAX, (3200, 128)),
            (SPMD, 128, [0, 0], 200_000, (3125, 64)),
            (SPMD, 128, [0, 0], 1000, (32, 32)),
            (SPMD, 256, [0, 256], 1000, (4, 256)),
        ] {
            let kernel = Configuration { mode, max_threads, ..Configuration::default() };
            let asked = Geometry {
                teams: [teams, 0, 0],
                threads: [limit, 0, 0],
                trip_count,
                shared_bytes: 0,
            };
            assert_eq!(
                kernel.shape(&asked, 1024, &Options::default()),
                expected,
                "{kernel:?} {asked:?}"
            );
        }
    }
}
