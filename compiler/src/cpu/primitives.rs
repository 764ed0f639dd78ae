//! The functions that stand for what only a GPU has, and for what the passes tell each other.
//!
//! `include/davit/detail/cpu_threads.h` declares those that device code calls.

use crate::llvm::{Builder, Type, Value, base_of};

const PREFIX: &str = "__davit_cpu_";
const REGISTER_PREFIX: &str = "llvm.nvvm.read.ptx.sreg.";

/// What a thread can read of its place in the launch. An axis is 0 for x.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    Thread(usize),
    /// The thread's number in its block.
    Number,
    Lane,
    Block(usize),
    BlockSize(usize),
    GridSize(usize),
    DynamicSharedBytes,
    /// Where dynamic shared memory starts.
    Shared,
    /// The thread's frame, and its place in that.
    Frame,
    FrameLane,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Read(Register),
    /// `(line)`
    Barrier,
    /// `(mask, value, source)`
    Shuffle,
    /// `(mask, predicate)`
    Ballot,
    /// `(place)` gives the mask of the lanes that are here.
    Active,
    /// `(place)` waits for the warp's lanes that are at earlier places.
    Turn,
    /// `(must)` lets other threads run. Vector code stops for that only if it must.
    Yield,
    /// `(is_end)` has the other warps catch up, at the head of a grid-stride loop or after it.
    Stride,
    /// `(which, detail)` calls the runtime.
    Service,
    /// Ends the thread.
    Exit,
    /// `(mask)` says whether that names lanes which are elsewhere and may yet wait.
    Missing,
    /// `(site, slot, value)` keeps a value in the frame.
    Save,
    /// `(slot)` gets it back.
    Restore,
    /// `(site)` ends a region, for lanes that will go on from that site.
    Stop,
    /// `(site, address, operand)` tells the checker of an event.
    Report,
}

use Primitive::*;

const NAMES: [(Primitive, &str); 19] = [
    (Read(Register::Number), "number"),
    (Read(Register::Lane), "lane"),
    (Read(Register::Shared), "shared"),
    (Read(Register::Frame), "frame"),
    (Read(Register::FrameLane), "frame_lane"),
    (Barrier, "barrier"),
    (Shuffle, "shuffle"),
    (Ballot, "ballot"),
    (Active, "active"),
    (Turn, "turn"),
    (Yield, "yield"),
    (Stride, "stride"),
    (Service, "service"),
    (Exit, "exit"),
    (Missing, "missing"),
    (Save, "save"),
    (Restore, "restore"),
    (Stop, "stop"),
    (Report, "report"),
];

impl Primitive {
    /// The one that an instruction calls.
    pub fn of(instruction: Value) -> Option<Self> {
        let name = instruction.callee()?.name();
        let Some(register) = name.strip_prefix(REGISTER_PREFIX) else {
            let stem = name.strip_prefix(PREFIX)?.split('.').next()?;
            return NAMES.iter().find(|it| it.1 == stem).map(|it| it.0);
        };
        let (register, axis) = register.split_once('.').unwrap_or((register, "x"));
        let axis = ["x", "y", "z"].iter().position(|&it| it == axis)?;
        Some(Read(match register {
            "tid" => Register::Thread(axis),
            "ctaid" => Register::Block(axis),
            "ntid" => Register::BlockSize(axis),
            "nctaid" => Register::GridSize(axis),
            "laneid" => Register::Lane,
            "dynamic_smem_size" => Register::DynamicSharedBytes,
            _ => return None,
        }))
    }

    /// The calls of any in a function.
    pub fn all_in(function: Value) -> Vec<(Value, Self)> {
        function.instructions().into_iter().filter_map(|it| Some((it, Self::of(it)?))).collect()
    }

    /// Whether other threads may have to run before it returns.
    pub fn waits(self) -> bool {
        matches!(self, Barrier | Shuffle | Ballot | Active | Turn | Yield | Stride)
    }

    pub fn call(self, ir: &Builder, result: Type, arguments: &[Value]) -> Value {
        let stem = NAMES.iter().find(|it| it.0 == self).expect("NVVM's own are never added").1;
        let name = match self {
            Save => format!("{PREFIX}{stem}.{}", arguments[2].ty()),
            Restore => format!("{PREFIX}{stem}.{result}"),
            _ => format!("{PREFIX}{stem}"),
        };
        let call = ir.call_named(result, &name, arguments);
        call.target().with_attributes(match self {
            // The value of the attribute `memory` is zero for none.
            Read(_) | Restore => &["nounwind", "willreturn", "memory"],
            _ => &["nounwind", "convergent"],
        });
        call
    }
}

/// The constant that a primitive's call has as an argument.
pub fn constant(call: Value, index: usize) -> u32 {
    call.operand(index).as_int().expect("the pass that made the call gave it a constant") as u32
}

/// Whether a pointer is known to be into shared memory.
pub fn is_shared(pointer: Value) -> bool {
    Primitive::of(base_of(pointer)) == Some(Read(Register::Shared))
}

/// Whether a pointer is known to be into an object that is far smaller than 32 bits can index.
pub fn is_in_small_object(pointer: Value) -> bool {
    matches!(Primitive::of(base_of(pointer)), Some(Read(Register::Shared | Register::Frame)))
}
