//! Cuts a kernel's body at each primitive that waits, so that it can return there and be entered again.
//!
//! The body's parameter `site` says where to start, and `is_vector` which of two forms it takes:
//!
//! - For one thread, it posts a request at every site and returns true. Values that live across a
//!   site are in the frame throughout.
//! - For vector code it stops at few sites, as their [`Role`] says. Values are saved there, and
//!   restored on entry.
//!
//! Both keep a value in the same slot, so a thread can go on where vector code has stopped. Inlining
//! the body with constants for the two parameters leaves just one form, and one region of it.

use davit_common::grid::LANES;
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::{Kernel, Role, Site};
use super::order::predecessors;
use super::primitives::{Primitive, constant};
use super::private::own;
use super::request::Request;
use super::uniformity::Analysis;
use crate::llvm::{Block, Builder, Module, Op, Value, base_of};

/// The most instructions that are repeated to compute a value again, instead of keeping it.
const MOST_REPEATED: usize = 12;

/// A site's blocks. Until the cut is complete, the first two lead to the last.
struct Cut {
    role: Role,
    /// Where vector code stops.
    save: Block,
    /// Where a thread stops.
    post: Block,
    /// Where vector code goes on.
    restore: Block,
    resume: Block,
}

/// For each block, whether a lane there may yet come to a primitive for which `test` holds.
pub fn may_reach(analysis: &Analysis, test: impl Fn(Primitive) -> bool) -> Vec<bool> {
    let has = |block: &Block| block.instructions().into_iter().filter_map(Primitive::of).any(&test);
    let mut reaches: Vec<_> = analysis.blocks.iter().map(has).collect();
    let (sources, mut next) = (
        predecessors(&analysis.order.successors),
        Vec::from_iter((0..reaches.len()).filter(|&it| reaches[it])),
    );
    while let Some(block) = next.pop() {
        next.extend(
            sources[block].iter().filter(|&&it| !std::mem::replace(&mut reaches[it], true)),
        );
    }
    reaches
}

/// The primitives that wait, in order, and what vector code does at each.
fn roles(analysis: &Analysis) -> Vec<(Value, Primitive, Role)> {
    let may_wait = may_reach(analysis, |it| {
        matches!(it, Primitive::Barrier | Primitive::Shuffle | Primitive::Ballot)
    });
    let mut all = Vec::new();
    for (index, block) in analysis.blocks.iter().enumerate() {
        // A mask may name lanes that have taken another way, and that will make a call to match this one.
        let others_may_wait = analysis.flow.waiting[index].iter().any(|&it| may_wait[it]);
        let mut safe_masks = Vec::new();
        for call in block.instructions() {
            let Some(primitive) = Primitive::of(call).filter(|it| it.waits()) else { continue };
            let role = match primitive {
                Primitive::Barrier => Role::Barrier,
                Primitive::Stride if constant(call, 0) == 0 => Role::Loop,
                Primitive::Stride => Role::LoopEnd,
                Primitive::Yield if call.operand(0).as_int() != Some(0) => Role::Parks,
                Primitive::Shuffle | Primitive::Ballot
                    if others_may_wait && !safe_masks.contains(&call.operand(0)) =>
                {
                    safe_masks.push(call.operand(0));
                    Role::Parks
                }
                _ => Role::Passes,
            };
            safe_masks.extend((primitive == Primitive::Active).then_some(call));
            all.push((call, primitive, role));
        }
    }
    all
}

struct Cutter<'m> {
    ir: Builder<'m>,
    body: Value,
    is_vector: Value,
    cuts: Vec<Cut>,
}

impl Cutter<'_> {
    fn open(&mut self, call: Value, primitive: Primitive, role: Role) -> Site {
        let (ir, module, id) = (&self.ir, self.ir.module, self.cuts.len() as u32 + 1);
        let (request, flag) = (Request::of(call, primitive), module.int(1));
        let rest = ir.split_at(call.next().expect("a call is no terminator"));
        let direct = ir.locate(call.location()).new_block();
        ir.jump(direct);
        ir.at_end(direct).jump(rest);
        let [resume, restore, answer, post, save, stop] = [(); 6].map(|()| ir.new_block());
        call.block().terminator().erase();
        ir.at_end(call.block());
        let vector_stops = match (role, primitive) {
            (Role::Parks, Primitive::Yield) => call.operand(0),
            (Role::Parks, _) => Primitive::Missing.call(ir, flag, &[call.operand(0)]),
            _ => flag.int((role != Role::Passes).into()),
        };
        let stops = ir.select(
            self.is_vector,
            vector_stops,
            flag.int((primitive != Primitive::Stride).into()),
        );
        if role == Role::Parks {
            ir.branch_likely(ir.not(stops), direct, stop);
        } else {
            ir.branch(stops, stop, direct);
        }
        ir.at_end(stop).branch(self.is_vector, save, post);
        ir.at_end(save);
        for &(offset, value) in request.fields.iter().filter(|_| role == Role::Parks) {
            Primitive::Save.call(
                ir,
                module.void(),
                &[module.i32(id), module.i32(offset as u32), value],
            );
        }
        ir.jump(resume);
        request.post(ir.at_end(post), id);
        ir.jump(resume);
        ir.at_end(resume).branch(self.is_vector, restore, answer);
        ir.at_end(restore).jump(answer);
        let answered = (!call.ty().is_void()).then(|| Request::answer(ir.at_end(answer)));
        ir.at_end(answer).jump(rest);
        if let Some(answered) = answered {
            let result = ir.before(direct.terminator()).copy(call, &[]);
            call.replace_uses(
                ir.at_start(rest).phi(call.ty(), &[(result, direct), (answered, answer)]),
            );
        }
        let detail = (role == Role::Barrier).then(|| constant(call, 0));
        call.erase();
        self.cuts.push(Cut { role, save, post, restore, resume });
        Site { role, question: request.question, detail }
    }

    /// Each use of a value outside its block: the user, the operand, and the instruction before which
    /// it has to be at hand.
    fn far_uses(value: Value) -> Vec<(Value, usize, Value)> {
        let mut seen = FxHashSet::default();
        let of_user = |user: Value| {
            let sources = if user.op() == Op::Phi { user.incoming() } else { Vec::new() };
            let operands = user.operands().into_iter().enumerate().filter(move |it| it.1 == value);
            operands.map(move |(index, _)| {
                (user, index, sources.get(index).map_or(user, |it| it.1.terminator()))
            })
        };
        value
            .users()
            .into_iter()
            .filter(|&it| seen.insert(it))
            .flat_map(of_user)
            .filter(|it| it.2.block() != value.block())
            .collect()
    }

    /// Gives each of those uses what `make` computes there.
    fn redirect(&self, value: Value, make: impl Fn() -> Value) {
        let mut made = FxHashMap::default();
        for (user, index, place) in Self::far_uses(value) {
            self.ir.before(place);
            user.set_operand(index, *made.entry(place).or_insert_with(&make));
        }
    }

    /// The values that live across any site, with those sites.
    fn crossing(&self) -> Vec<(Value, Vec<usize>)> {
        let mut sources = FxHashMap::<_, Vec<_>>::default();
        for block in self.body.blocks() {
            block
                .successors()
                .into_iter()
                .for_each(|it| sources.entry(it).or_default().push(block));
        }
        let sites: FxHashMap<_, _> = self.cuts.iter().map(|it| it.resume).zip(0..).collect();
        let crossed = |value: Value| {
            let mut next: Vec<_> = Self::far_uses(value).iter().map(|it| it.2.block()).collect();
            let (mut seen, mut crossed) = (FxHashSet::from_iter([value.block()]), Vec::new());
            while let Some(block) = next.pop() {
                if seen.insert(block) {
                    crossed.extend(sites.get(&block));
                    next.extend(sources.get(&block).into_iter().flatten());
                }
            }
            (!crossed.is_empty()).then_some((value, crossed))
        };
        self.body.instructions().into_iter().filter_map(crossed).collect()
    }

    /// Whether a value follows from the arguments and the thread's place, within the budget.
    fn is_repeatable(&self, value: Value, budget: &mut usize) -> bool {
        if !value.is_instruction() {
            return true;
        }
        let is_cheap = match value.op() {
            Op::Call => matches!(Primitive::of(value), Some(Primitive::Read(_))),
            Op::Load => base_of(value.operand(0)) == self.body.parameters()[0],
            op => {
                op.is_arithmetic()
                    && !op.is_division()
                    && !matches!(op, Op::FDiv | Op::FRem | Op::Freeze)
            }
        };
        let Some(left) = budget.checked_sub(1).filter(|_| is_cheap) else { return false };
        *budget = left;
        value.operands().into_iter().all(|it| self.is_repeatable(it, budget))
    }

    fn repeat(&self, value: Value) -> Value {
        if !value.is_instruction() {
            return value;
        }
        self.ir.copy(
            value,
            &value.operands().into_iter().map(|it| self.repeat(it)).collect::<Vec<_>>(),
        )
    }

    /// Has a value go through a variable, which for one thread is its slot.
    fn keep(&self, kernel: &mut Kernel, value: Value, sites: &[usize]) {
        let (ir, module, ty) = (&self.ir, self.ir.module, value.ty());
        let slot = kernel.reserve(module.size_of(ty) as usize * LANES);
        let variable = ir.before(self.body.entry().terminator()).variable(ty);
        let place = ir.select(self.is_vector, variable, own(ir, slot, module.size_of(ty)));
        self.redirect(value, || ir.load(ty, place));
        let after = if value.op() == Op::Phi { value.block().start() } else { value.next() };
        ir.before(after.expect("its block has a terminator")).store(place, value);
        let slot = module.i32(slot as u32);
        for (&site, cut) in
            sites.iter().map(|it| (it, &self.cuts[*it])).filter(|it| it.1.role != Role::Passes)
        {
            let kept = ir.before(cut.save.terminator()).get(variable);
            Primitive::Save.call(ir, module.void(), &[module.i32(site as u32 + 1), slot, kept]);
            if cut.role.starts_region() {
                ir.store(
                    variable,
                    Primitive::Restore.call(ir.before(cut.restore.terminator()), ty, &[slot]),
                );
            }
        }
    }

    fn close(&self) {
        let (ir, module, entry) = (&self.ir, self.ir.module, self.body.entry());
        let start = entry.successors()[0];
        entry.terminator().erase();
        let switch = ir.at_end(entry).switch(self.body.parameters()[2], start);
        for (id, cut) in (1..).map(|it| module.i32(it)).zip(&self.cuts) {
            switch.add_case(id, cut.resume);
            for block in [cut.save, cut.post] {
                let jump = block.terminator();
                ir.before(jump);
                if block == cut.save {
                    Primitive::Stop.call(ir, module.void(), &[id]);
                }
                ir.ret(Some(module.int(1).int(1)));
                jump.erase();
            }
        }
    }
}

pub fn run(module: &Module, kernel: &mut Kernel, body: Value, analysis: &Analysis) {
    let roles = roles(analysis);
    let mut cutter = Cutter {
        ir: Builder::new(module),
        body,
        is_vector: body.parameters()[1],
        cuts: Vec::new(),
    };
    // The entry block gets the variables, and the switch among the sites.
    let start = cutter.ir.split_at(body.entry().start().expect("it has a terminator"));
    cutter.ir.jump(start);
    kernel.sites = roles
        .into_iter()
        .map(|(call, primitive, role)| cutter.open(call, primitive, role))
        .collect();
    let (repeatable, kept): (Vec<_>, _) = cutter
        .crossing()
        .into_iter()
        .partition(|it| cutter.is_repeatable(it.0, &mut { MOST_REPEATED }));
    for (value, _) in repeatable {
        cutter.redirect(value, || cutter.repeat(value));
    }
    for (value, sites) in kept {
        cutter.keep(kernel, value, &sites);
    }
    cutter.close();
}
