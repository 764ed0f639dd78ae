//! A kernel's vector entry. For each block it runs one region after another, each as a loop over the
//! block's *units*: vectors of threads.
//!
//! Lanes that stop at a site leave their mask in the unit's frame. When all units have run, the
//! block goes on from the one barrier that has lanes. If there are several, or lanes have parked, the
//! entry returns and the runtime takes over.

mod atomics;
mod control;
mod frame;
mod lanes;
mod memory;
mod values;
mod warp;

use std::collections::BTreeMap;
use std::mem::offset_of;

use davit_common::grid::{Context, Layout, Unit, flag};

use self::frame::{Region, Slots};
use self::values::{Emitter, Place};
use super::kernel::{Kernel, Role};
use super::level::Level;
use super::primitives::Register;
use super::thread;
use crate::llvm::{Block, Builder, Compare, Module, Op, Value};

/// What all of an entry's regions have in common.
struct Entry<'a> {
    ir: &'a Builder<'a>,
    kernel: &'a Kernel,
    level: Level,
    layout: Layout,
    slots: &'a Slots<'a>,
    context: Value,
    arguments: Value,
    /// The registers that are the same throughout.
    registers: Vec<(Register, Value)>,
    /// Of the present block, or of the first in its batch.
    block_x: Value,
    unit_count: Value,
    units: Value,
    frame_stride: Value,
    /// Where each region's loop starts.
    starts: BTreeMap<u32, Block>,
    next_block: Block,
}

/// Returns the entry, and the bytes that it needs in a frame.
pub fn add_entry(module: &Module, kernel: &Kernel, level: Level, layout: Layout) -> (Value, usize) {
    let name = format!("{}.{:?}", kernel.name, layout.packing);
    let function = module.define(&name, module.ptr().function(&[module.ptr()]));
    let (ir, slots, context) =
        (&Builder::new(module), &Slots::new(module, kernel, layout), function.parameters()[0]);
    thread::publish(ir.at_start(function.entry()), context);
    let field = |ty, offset| ir.load(ty, ir.at(context, offset));
    let [end_x, batch, per_block] =
        [offset_of!(Context, end_x), offset_of!(Context, batch), offset_of!(Context, unit_count)]
            .map(|offset| field(module.int(32), offset));
    let [arguments, units] = [offset_of!(Context, arguments), offset_of!(Context, units)]
        .map(|offset| field(module.ptr(), offset));
    let frame_stride = field(module.int(64), offset_of!(Context, frame_stride));
    let by_axis = (0..3).flat_map(|axis| {
        [Register::Block(axis), Register::BlockSize(axis), Register::GridSize(axis)]
    });
    let registers: Vec<_> = by_axis
        .chain([Register::DynamicSharedBytes, Register::Shared, Register::Frame])
        .map(|it| (it, thread::read(ir, context, it)))
        .collect();
    ir.repeat(registers[0].1, |block_x| {
        let blocks = match kernel.has(flag::BATCHES) {
            true => ir.apply("umin", &[batch, ir.binary(Op::Sub, end_x, block_x)]),
            false => module.i32(1),
        };
        let (unit_count, next_block) =
            (ir.resize(ir.binary(Op::Mul, blocks, per_block), 64), ir.new_block());
        let starts: BTreeMap<_, _> =
            slots.regions.keys().rev().map(|&site| (site, ir.new_block())).collect();
        ir.jump(starts[&0]);
        let entry = Entry {
            ir,
            kernel,
            level,
            layout,
            slots,
            context,
            arguments,
            registers,
            block_x,
            unit_count,
            units,
            frame_stride,
            starts,
            next_block,
        };
        slots.regions.iter().for_each(|(&site, region)| entry.add_loop(site, region));
        let next = ir.at_end(next_block).binary(Op::Add, block_x, blocks);
        (next, ir.compare(Compare::Ult, next, end_x))
    });
    ir.ret(Some(module.ptr().zero()));
    (function, slots.frame_bytes)
}

impl Entry<'_> {
    fn invariant(&self, register: Register) -> Option<Value> {
        self.registers.iter().find(|it| it.0 == register).map(|it| it.1)
    }

    fn role(&self, site: u32) -> Option<Role> {
        (site != 0).then(|| self.kernel.site(site).role)
    }

    fn add_loop(&self, site: u32, region: &Region) {
        let (ir, module) = (self.ir, self.ir.module);
        let (bits, lanes) = (module.int(self.layout.lanes.into()), self.layout.lanes.into());
        let variable = || {
            let variable = ir.variable(bits);
            ir.store(variable, bits.zero());
            variable
        };
        ir.at_end(self.starts[&site]);
        let is_recorded = |exit| self.slots.mask_site(exit) == exit;
        let seen: Vec<_> = region.exits.iter().map(|_| variable()).collect();
        ir.repeat(module.i64(0), |index| {
            let frames = self.invariant(Register::Frame).expect("the entry has read it");
            let frame = ir.offset(frames, ir.binary(Op::Mul, index, self.frame_stride));
            let unit = ir.index(module.int(8).array(size_of::<Unit>() as u64), self.units, index);
            let stopped: BTreeMap<_, _> =
                region.exits.iter().map(|&exit| (exit, variable())).collect();
            let present = match self.slots.mask_site(site) {
                0 if self.layout.packing.is_full() => bits.int(-1),
                0 => ir.load(bits, ir.at(unit, offset_of!(Unit, mask))),
                source => ir.load(bits, ir.at(frame, self.slots.mask(source))),
            };
            let run = || {
                let mask = ir.reinterpret(
                    if region.is_whole { bits.int(-1) } else { present },
                    module.int(1).vector(lanes),
                );
                Emitter::new(
                    self,
                    region,
                    Place { site, index, unit, frame, stopped: &stopped },
                    mask,
                )
                .run();
                ir.locate(ir.function().root_location());
                None
            };
            ir.either(ir.is(Compare::Ne, present, 0), run, || None);
            for ((&exit, &lanes), &seen) in
                stopped.iter().zip(&seen).filter(|it| is_recorded(*it.0.0))
            {
                let (mut lanes, slot) = (ir.get(lanes), ir.at(frame, self.slots.mask(exit)));
                ir.store(seen, ir.binary(Op::Or, ir.get(seen), lanes));
                // Lanes leave the loop in different turns.
                if self.role(site) == Some(Role::Loop) && self.role(exit) == Some(Role::LoopEnd) {
                    lanes = ir.binary(Op::Or, lanes, ir.load(bits, slot));
                }
                ir.store(slot, lanes);
            }
            let next = ir.with(Op::Add, index, 1);
            (next, ir.compare(Compare::Ult, next, self.unit_count))
        });
        let has_lanes = |(&exit, &seen): (&u32, &Value)| {
            (
                exit,
                if is_recorded(exit) {
                    ir.is(Compare::Ne, ir.get(seen), 0)
                } else {
                    module.int(1).int(1)
                },
            )
        };
        self.go_on(site, &region.exits.iter().zip(&seen).map(has_lanes).collect::<Vec<_>>());
    }

    /// Goes to the next region, given whether any lanes have stopped at each of this one's exits.
    fn go_on(&self, site: u32, exits: &[(u32, Value)]) {
        let (ir, module) = (self.ir, self.ir.module);
        let count = |roles: &[Role]| {
            let chosen = exits.iter().filter(|it| roles.contains(&self.kernel.site(it.0).role));
            chosen.fold(module.i32(0), |sum, it| ir.binary(Op::Add, ir.resize(it.1, 32), sum))
        };
        let loops = ir.resize(ir.is(Compare::Ne, count(&[Role::Loop, Role::LoopEnd]), 0), 32);
        let ways = ir.binary(
            Op::Add,
            ir.binary(Op::Add, count(&[Role::Barrier]), loops),
            ir.with(Op::Mul, count(&[Role::Parks]), 2),
        );
        let (agree, disagree) = (ir.new_block(), ir.new_block());
        ir.branch_likely(ir.is(Compare::Ule, ways, 1), agree, disagree);
        ir.at_end(disagree).store(ir.at(self.context, offset_of!(Context, block)), self.block_x);
        ir.ret(Some(self.slots.spills(exits.iter().map(|it| it.0))));
        ir.at_end(agree);
        // A loop's site comes before that of its end.
        for &(exit, has_lanes) in exits.iter().filter(|it| self.starts.contains_key(&it.0)) {
            let is_due =
                self.role(site) == Some(Role::Loop) && self.role(exit) == Some(Role::LoopEnd);
            let otherwise = ir.new_block();
            ir.branch(
                if is_due { module.int(1).int(1) } else { has_lanes },
                self.starts[&exit],
                otherwise,
            );
            ir.at_end(otherwise);
        }
        ir.jump(self.next_block);
    }
}
