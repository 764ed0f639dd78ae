//! What a kernel's regions hand on to each other, and where in the frame.
//!
//! A value that is uniform or linear at a site takes a word for each group, in a slot for that site
//! alone. Any other is in the slot that the thread entry uses.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;

use davit_common::grid::{Layout, Requests, Spill, flag};
use rustc_hash::FxHashMap;

use super::super::kernel::{Kernel, Role};
use super::super::primitives::{Primitive, constant, is_in_small_object};
use super::super::shape::Shape;
use super::super::uniformity::Analysis;
use super::values::Emitter;
use crate::llvm::{Linkage, Module, Op, Value};

/// The most accesses of a region that prefetch, and how many bytes ahead. A kernel that computes much for
/// each element would otherwise wait for every cache line.
const MOST_STREAMS: usize = 6;
const AHEAD: i64 = 2048;

pub struct Region<'m> {
    pub analysis: Analysis<'m>,
    /// The sites at which it stops.
    pub exits: BTreeSet<u32>,
    /// Whether a unit has either all its lanes here, or none.
    pub is_whole: bool,
    /// Whether all its lanes stop at its one exit.
    keeps_lanes: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Saved {
    shape: Shape,
    size: u32,
    /// The offset of its words, if it is scalar.
    words: usize,
}

pub struct Slots<'m> {
    module: &'m Module,
    kernel: &'m Kernel,
    /// Those that can be reached, by the site at which they start.
    pub regions: BTreeMap<u32, Region<'m>>,
    /// By site, and by the offset of the lanes' own slot.
    saved: BTreeMap<(u32, u32), Saved>,
    masks: BTreeMap<u32, usize>,
    /// The addresses to prefetch from. One that a grid-stride loop moves has a slot for its last value.
    streams: FxHashMap<Value, Option<usize>>,
    pub frame_bytes: usize,
}

impl<'m> Slots<'m> {
    pub fn new(module: &'m Module, kernel: &'m Kernel, layout: Layout) -> Self {
        let (regions, saved, masks, streams) = Default::default();
        let mut slots = Self {
            module,
            kernel,
            regions,
            saved,
            masks,
            streams,
            frame_bytes: kernel.frame_bytes.next_multiple_of(64),
        };
        let (mut due, mut are_whole) =
            (BTreeSet::from([0]), BTreeMap::from([(0, layout.packing.is_full())]));
        while let Some(site) = due.pop_first() {
            let function = module.function(&kernel.region_name(site)).expect("the site starts one");
            let analysis =
                Analysis::new(module, function, layout, &|slot| slots.saved[&(site, slot)].shape);
            let (mut exits, is_whole, mut keeps_lanes) = (BTreeSet::new(), are_whole[&site], false);
            for (index, call) in
                analysis.blocks.iter().enumerate().flat_map(|(index, it)| {
                    it.instructions().into_iter().map(move |it| (index, it))
                })
            {
                let has_changed = match Primitive::of(call) {
                    Some(Primitive::Save) => slots.note(call, analysis.shape(call.operand(2))),
                    Some(Primitive::Stop) => {
                        let exit = constant(call, 0);
                        let whole = is_whole
                            && analysis.flow.leader[index] == 0
                            && are_whole.get(&exit) != Some(&false);
                        exits.insert(exit);
                        keeps_lanes = analysis.order.all_arrive(0, index)
                            && exits.len() == 1
                            && kernel.site(exit).role == Role::Barrier;
                        are_whole.insert(exit, whole) != Some(whole)
                    }
                    _ => continue,
                };
                due.extend(
                    Some(constant(call, 0))
                        .filter(|&it| has_changed && kernel.site(it).role.starts_region()),
                );
            }
            slots.regions.insert(site, Region { analysis, exits, is_whole, keeps_lanes });
        }
        let mut reserve = |bytes| {
            slots.frame_bytes += bytes;
            slots.frame_bytes - bytes
        };
        for &site in are_whole.keys() {
            slots.masks.insert(site, reserve(8));
            for (_, saved) in
                slots.saved.range_mut((site, 0)..(site + 1, 0)).filter(|it| it.1.shape.is_scalar())
            {
                saved.words = reserve(8 * usize::from(layout.lanes / layout.group));
            }
        }
        for (&site, Region { analysis, .. }) in slots.regions.iter().filter(|_| !kernel.has_rows) {
            // Blocks that go in step walk on from one to the next, as those without a loop do.
            let strides =
                site != 0 && kernel.site(site).role == Role::Loop && !kernel.has(flag::BATCHES);
            let once = (0..analysis.blocks.len())
                .filter(|&it| analysis.order.innermost_loop(it).is_none());
            let accesses =
                once.flat_map(|it| analysis.blocks[it].instructions()).filter_map(Value::address);
            let is_stream = |&it: &Value| {
                (4..=8).contains(&analysis.shape(it).stride) && !is_in_small_object(it)
            };
            for address in accesses.filter(is_stream).take(MOST_STREAMS) {
                slots.streams.entry(address).or_insert_with(|| strides.then(|| reserve(8)));
            }
        }
        slots
    }

    /// Says whether this way to a site makes the slot's shape less precise.
    fn note(&mut self, save: Value, shape: Shape) -> bool {
        let (key, ty) = ((constant(save, 0), constant(save, 1)), save.operand(2).ty());
        let shape = match self.kernel.site(key.0).role {
            _ if !ty.is_element() => Shape::VARYING,
            Role::LoopEnd => shape.mixed(),
            _ => shape.stored(),
        };
        let shape = self.saved.get(&key).map_or(shape, |old| old.shape.either(shape));
        let saved = Saved { shape, size: self.module.size_of(ty) as u32, words: 0 };
        self.saved.insert(key, saved) != Some(saved)
    }

    /// The site whose mask says which lanes are at this one: an earlier one, if no lane can have gone
    /// elsewhere since. That of the kernel's start is not in the frame.
    pub fn mask_site(&self, site: u32) -> u32 {
        let mut sources = self.regions.iter().filter(|it| it.1.exits.contains(&site));
        match (sources.next(), sources.next()) {
            (Some((&source, region)), None) if region.keeps_lanes => self.mask_site(source),
            _ => site,
        }
    }

    /// The offset of the mask of the lanes that have stopped at a site.
    pub fn mask(&self, site: u32) -> usize {
        self.masks[&site]
    }

    /// A constant list that leaves the lanes at these sites as if each had stopped in the thread entry.
    pub fn spills(&self, sites: impl Iterator<Item = u32>) -> Value {
        let (module, mut all) = (self.module, Vec::new());
        for id in sites {
            let (site, mask) = (self.kernel.site(id), self.mask(id) as u32);
            let fields = [
                (offset_of!(Requests, site), Some(id)),
                (offset_of!(Requests, question), Some(site.question)),
                (offset_of!(Requests, detail), site.detail),
            ];
            let known = |(to, value): (usize, Option<u32>)| {
                Some(Spill { mask, from: 0, to: to as u32, size: 4, stride: value?.into() })
            };
            all.extend(fields.into_iter().filter_map(known));
            for (&(_, to), it) in
                self.saved.range((id, 0)..(id + 1, 0)).filter(|it| it.1.shape.is_scalar())
            {
                all.push(Spill {
                    mask,
                    from: it.words as u32,
                    to,
                    size: it.size,
                    stride: it.shape.stride,
                });
            }
        }
        all.push(Spill::default());
        let fields = |it: Spill| {
            [it.mask, it.from, it.to, it.size]
                .map(|it| module.i32(it))
                .into_iter()
                .chain([module.i64(it.stride)])
        };
        module
            .add_constant("", module.record(&all.into_iter().flat_map(fields).collect::<Vec<_>>()))
            .linked(Linkage::Private)
    }
}

impl Emitter<'_> {
    fn saved(&self, site: u32, slot: u32) -> Saved {
        self.entry.slots.saved[&(site, slot)]
    }

    /// The first address in each group's part of the lanes' own slot.
    fn own_slots(&self, slot: u32, size: u32) -> Vec<Value> {
        let first = |group| {
            self.ir.at(self.place.frame, slot as usize + group * self.group * size as usize)
        };
        (0..self.groups).map(first).collect()
    }

    /// Asks for what an access will need next: in a later unit, or in a grid-stride loop's next turn.
    pub fn prefetch(&self, address: Value, first: Value) {
        let Some(&slot) = self.entry.slots.streams.get(&address) else { return };
        let (ir, module) = (self.ir, self.ir.module);
        let last_step = |slot| {
            let (now, slot) =
                (ir.cast(Op::PtrToInt, first, module.int(64)), ir.at(self.place.frame, slot));
            let last = ir.freeze(ir.load(now.ty(), slot));
            ir.store(slot, now);
            ir.binary(Op::Sub, now, last)
        };
        let next = ir.offset(first, slot.map_or(module.i64(AHEAD), last_step));
        for line in (0..self.shape(address).stride as usize * self.lanes).step_by(64) {
            ir.apply("prefetch", &[ir.at(next, line), module.i32(0), module.i32(2), module.i32(1)]);
        }
    }

    pub fn save(&self, call: Value) {
        let (ir, [site, slot], value) =
            (self.ir, [0, 1].map(|it| constant(call, it)), call.operand(2));
        let saved = self.saved(site, slot);
        if Primitive::of(value) == Some(Primitive::Restore) && constant(value, 0) == slot {
            let before = self.saved(self.place.site, slot);
            if site == self.place.site || !before.shape.is_scalar() {
                return;
            }
        }
        if !saved.shape.is_scalar() {
            return self
                .store_run(&self.own_slots(slot, saved.size), self.widened(self.vector(value)));
        }
        for (group, base) in self.bases(value).into_iter().enumerate() {
            let word = if base.ty().is_int() {
                ir.cast(Op::ZExt, base, ir.module.int(8 * saved.size))
            } else {
                base
            };
            ir.store(ir.at(self.place.frame, saved.words + 8 * group), word);
        }
    }

    /// A scalar one has to come before any of the region's saves, which may overwrite it.
    pub fn restore(&self, call: Value) -> Vec<Value> {
        let (ir, slot, ty) = (self.ir, constant(call, 0), call.ty());
        let saved = self.saved(self.place.site, slot);
        let stored = self.widened(ty.zero()).ty();
        let narrow = |it| if ty.is_int() { ir.resize(it, ty.bits()) } else { it };
        if !saved.shape.is_scalar() {
            let load = |first| ir.load(stored.vector(self.group), first).aligned(1);
            return vec![narrow(ir.join(
                &self.own_slots(slot, saved.size).into_iter().map(load).collect::<Vec<_>>(),
            ))];
        }
        let groups = if saved.shape.is_uniform() { 1 } else { self.groups };
        (0..groups)
            .map(|group| narrow(ir.load(stored, ir.at(self.place.frame, saved.words + 8 * group))))
            .collect()
    }
}
