//! Divides a block's threads into the vectors that an entry takes.

use davit_common::grid::{Coordinates, LANES, Layout, Packing, Unit};

/// What the thread entry uses, if no vector entry has begun the block.
pub const WARPS: Layout =
    Layout { packing: Packing::Packed, lanes: LANES as u16, group: LANES as u16 };

/// The division of blocks of one size. A core keeps the last that it has made.
#[derive(Default)]
pub struct Units {
    key: Option<([u32; 3], Layout, u32)>,
    /// Those of each block in a batch.
    pub all: Vec<Unit>,
    pub coordinates: Vec<Coordinates>,
    /// By thread: its unit, and its lane in that.
    pub places: Vec<(u16, u8)>,
}

pub fn place(number: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [number % x, number / x % y, number / x / y]
}

/// Whether a layout is right for blocks of this size, and worth its idle lanes.
pub fn suits(layout: Layout, [x, y, z]: [u32; 3], sees_warps: bool, waits: bool) -> bool {
    let (lanes, group) = (u32::from(layout.lanes), u32::from(layout.group));
    match layout.packing {
        Packing::Line => x.is_multiple_of(lanes) && y * z == 1,
        Packing::Tile => x == group && (x * y * z).is_multiple_of(lanes),
        Packing::Full => x.is_multiple_of(group) && (x * y * z).is_multiple_of(lanes),
        Packing::Padded if sees_warps => y * z == 1 || x.is_multiple_of(group),
        Packing::Padded => x > 2 || waits,
        Packing::Packed => true,
    }
}

impl Units {
    /// Makes them those of `batch` blocks of that size.
    #[inline]
    pub fn divide(&mut self, size: [u32; 3], layout: Layout, batch: u32) {
        if self.key.replace((size, layout, batch)) != self.key {
            self.fill(size, layout, batch);
        }
    }

    fn fill(&mut self, size: [u32; 3], layout: Layout, batch: u32) {
        let (threads, group) = (size.iter().product::<u32>(), u32::from(layout.group));
        let row = if layout.packing == Packing::Packed { threads } else { size[0] };
        let Self { all, coordinates, places, .. } = self;
        all.clear();
        places.clear();
        let groups = (0..threads).step_by(row as usize).flat_map(|start| {
            (0..row).step_by(group as usize).map(move |x| (start + x, group.min(row - x)))
        });
        for ((first, len), index) in groups.zip((0..u32::from(layout.lanes) / group).cycle()) {
            all.extend((index == 0).then(Unit::default));
            let (last, [x, y, z]) = (all.len() - 1, place(first, size));
            all[last].first[index as usize] = [x, y, z, first];
            all[last].mask |= u32::MAX >> (32 - len) << (index * group);
            places.extend((0..len).map(|lane| (last as u16, (index * group + lane) as u8)));
        }
        coordinates.clear();
        if layout.packing == Packing::Packed {
            let of_warp = |first| {
                [0, 1, 2]
                    .map(|axis| std::array::from_fn(|lane| place(first + lane as u32, size)[axis]))
            };
            coordinates.extend((0..threads).step_by(LANES).map(of_warp));
        }
        let per_block = all.len();
        for block in 1..batch {
            all.extend_from_within(..per_block);
            all.iter_mut().rev().take(per_block).for_each(|it| it.block = block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_starts_a_group_of_a_padded_layout() {
        let mut units = Units::default();
        units.divide([20, 1, 3], Layout { packing: Packing::Padded, lanes: 32, group: 16 }, 2);
        assert_eq!(
            Vec::from_iter(units.all.iter().map(|it| (it.mask, it.block))),
            [0, 0, 0, 1, 1, 1].map(|it| (0xf_ffff, it))
        );
        assert_eq!(units.all[4].first, [[0, 0, 1, 20], [16, 0, 1, 36]]);
        assert_eq!((units.places.len(), units.places[59]), (60, (2, 19)));
    }
}
