//! Mathematical functions: those that are instructions, and those from the C library's `libmvec`.

use std::sync::LazyLock;

use libloading::Library;

use super::level::Level;
use crate::llvm::{Builder, Compare, Module, Op, Value};

/// The intrinsics that take vectors as they take scalars.
const LANEWISE: &str = "fabs sqrt fma fmuladd floor ceil trunc rint nearbyint round roundeven copysign minnum maxnum \
    minimum maximum minimumnum maximumnum canonicalize is.fpclass smin smax umin umax abs ctlz cttz ctpop bswap \
    bitreverse fshl fshr uadd.sat usub.sat sadd.sat ssub.sat uadd.with.overflow usub.with.overflow umul.with.overflow \
    sadd.with.overflow ssub.with.overflow smul.with.overflow";

// `libmvec` allows itself an error of four units in the last place. A version is used only where the
// test `error_bounds.cu` finds it within CUDA's bound.
const FLOATS: &str =
    "exp2 sin cos tan acos atan sinh cosh tanh asinh acosh atanh erfc atan2 pow hypot";
const FLOATS_AS_DOUBLES: &str = "exp10 expm1 log2 log10 log1p asin erf cbrt";
const DOUBLES: &str = "exp10 asin acos atan sinh asinh acosh atanh erf erfc atan2 pow hypot";
const RSQRT: &str = "__davit_rsqrtf";

// SAFETY: it is part of the C library.
static LIBRARY: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libmvec.so.1") }.ok());

fn is_among(name: &str, list: &str) -> bool {
    list.split(' ').any(|it| it == name)
}

pub fn is_lanewise(intrinsic: &str) -> bool {
    is_among(intrinsic, LANEWISE)
}

/// Whether a call's result follows from its arguments alone.
pub fn is_pure(call: Value) -> bool {
    call.callee().is_some_and(|it| it.is_declaration() && it.attribute(None, "memory") == Some(0))
}

/// A function that has a version for vectors.
pub struct Function {
    level: Level,
    /// `None` for the reciprocal square root.
    symbol: Option<String>,
    /// The width of the numbers that it computes with.
    bits: u32,
}

impl Function {
    pub fn of(call: Value, level: Level) -> Option<Self> {
        let name = call.callee().filter(|it| it.is_declaration() && call.ty().is_float())?.name();
        if name == RSQRT {
            return Some(Self { level, symbol: None, bits: 32 });
        }
        let is_float = call.ty().bits() == 32;
        let stem = call
            .intrinsic()
            .or_else(|| Some(if is_float { name.strip_suffix('f')? } else { &name }.into()))?;
        let (bits, suffix) = match call.ty().bits() {
            32 if is_among(&stem, FLOATS) => (32, "f"),
            32 if is_among(&stem, FLOATS_AS_DOUBLES) => (64, ""),
            64 if is_among(&stem, DOUBLES) => (64, ""),
            _ => return None,
        };
        let (set, parameters) =
            (if level == Level::Avx512 { 'e' } else { 'd' }, "v".repeat(call.arguments().len()));
        let symbol = format!("_ZGV{set}N{}{parameters}_{stem}{suffix}", level.lanes_of(bits));
        // SAFETY: the address is not used. Before glibc 2.35 the library has few of them.
        let exists = unsafe { LIBRARY.as_ref()?.get::<*const ()>(&symbol) }.is_ok();
        (exists && level != Level::Baseline).then_some(Self { level, symbol: Some(symbol), bits })
    }

    /// The arguments are vectors that fill one or more registers.
    pub fn call(&self, ir: &Builder, arguments: &[Value]) -> Value {
        let (ty, run) = (arguments[0].ty(), self.level.lanes_of(self.bits));
        let is_extended = ty.scalar().bits() < self.bits;
        let parts = |&it: &Value| {
            ir.parts(if is_extended { ir.cast(Op::FpExt, it, ir.module.f64()) } else { it }, run)
        };
        let parts: Vec<_> = arguments.iter().map(parts).collect();
        let of_part = |index: usize| {
            let arguments: Vec<_> = parts.iter().map(|it| it[index]).collect();
            let Some(symbol) = &self.symbol else { return self.rsqrt(ir, arguments[0]) };
            let call = ir.call_named(arguments[0].ty(), symbol, &arguments);
            call.target().with_attributes(&["nounwind", "willreturn", "memory"]);
            call
        };
        let result = ir.join(&(0..parts[0].len()).map(of_part).collect::<Vec<_>>());
        if is_extended { ir.cast(Op::FpTrunc, result, ty) } else { result }
    }

    /// With AVX-512, one step of Newton's method takes the estimate to within two units in the last place.
    fn rsqrt(&self, ir: &Builder, x: Value) -> Value {
        let ty = x.ty();
        if self.level != Level::Avx512 {
            return ir.binary(Op::FDiv, ty.float(1.0), ir.apply("sqrt", &[x]));
        }
        let y = ir.intrinsic(
            "x86.avx512.rsqrt14.ps.512",
            &[],
            &[x, ty.zero(), ir.module.int(16).int(-1)],
        );
        let error = ir.apply("fma", &[ir.binary(Op::FMul, x, y), y, ty.float(-1.0)]);
        let better = ir.apply("fma", &[ir.binary(Op::FMul, y, ty.float(-0.5)), error, y]);
        // The estimate is exact for zero and infinity, where the step gives a NaN.
        ir.select(ir.compare(Compare::Ord, error, error), better, y)
    }
}

/// Has scalar calls use the vector versions too, so that a result never depends on how its code was compiled.
pub fn lower_scalars(module: &Module, function: Value, level: Level) {
    let ir = Builder::new(module);
    for call in function.instructions() {
        if let Some(version) = Function::of(call, level) {
            let splat = |it| ir.before(call).splat(it, level.lanes_of(version.bits));
            let result =
                version.call(&ir, &call.arguments().into_iter().map(splat).collect::<Vec<_>>());
            call.replace(ir.lane(result, module.i32(0)));
        }
    }
}
