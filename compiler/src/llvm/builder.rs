//! Adding instructions.

use super::api::*;
use super::code::{Compare, Op};
use super::module::Module;

const UNNAMED: Text = c"".as_ptr();
const SEQUENTIALLY_CONSISTENT: u32 = 7;

/// A place at which to add instructions. Those on constants are folded instead.
pub struct Builder<'m> {
    pub module: &'m Module,
    raw: IrBuilder,
}

impl<'m> Builder<'m> {
    pub fn new(module: &'m Module) -> Self {
        Self { module, raw: CreateBuilderInContext(module.context) }
    }

    /// It keeps the source location that it has.
    pub fn at_end(&self, block: Block) -> &Self {
        PositionBuilderAtEnd(self.raw, block);
        self
    }

    /// It takes the instruction's source location.
    pub fn before(&self, instruction: Value) -> &Self {
        PositionBuilderBefore(self.raw, instruction);
        self.locate(instruction.location().or_else(|| self.function().root_location()))
    }

    /// Before the first instruction that is not a phi.
    pub fn at_start(&self, block: Block) -> &Self {
        match block.start() {
            Some(first) => self.before(first),
            None => self.at_end(block).locate(block.function().root_location()),
        }
    }

    pub fn locate(&self, location: Option<Metadata>) -> &Self {
        SetCurrentDebugLocation2(self.raw, location);
        self
    }

    pub fn block(&self) -> Block {
        GetInsertBlock(self.raw)
    }

    pub fn function(&self) -> Value {
        self.block().function()
    }

    /// An empty block that follows the present one.
    pub fn new_block(&self) -> Block {
        let block = self.function().add_block();
        MoveBasicBlockAfter(block, self.block());
        block
    }

    /// Moves an instruction and those after it to a new block. The builder is left at the end of the
    /// old one, which has no terminator. No value is replaced, so those that the caller holds stay valid.
    pub fn split_at(&self, first: Value) -> Block {
        let (head, tail) = (first.block(), self.before(first).new_block());
        let mover = Self::new(self.module);
        // Replacing a block is the only way to tell its successors' phis, and also changes branches.
        // A block that is a whole loop then leads to `tail`, so its own phis are there meanwhile.
        let phis = if head.successors().contains(&head) { head.phis() } else { Vec::new() };
        mover.at_end(tail).take(&phis);
        let [old, new] = [head, tail].map(BasicBlockAsValue);
        let branches = old.users();
        old.replace_uses(new);
        for branch in branches {
            let uses = branch.operands().into_iter().enumerate().filter(|&(_, it)| it == new);
            uses.for_each(|(index, _)| branch.set_operand(index, old));
        }
        PositionBuilderBeforeInstrAndDbgRecords(mover.raw, head.start().expect("it has `first`"));
        mover.locate(None).take(&phis);
        mover
            .at_end(tail)
            .take(&Vec::from_iter(std::iter::successors(Some(first), |it| it.next())));
        self.at_end(head);
        tail
    }

    /// Moves instructions here.
    fn take(&self, instructions: &[Value]) {
        for &instruction in instructions {
            InstructionRemoveFromParent(instruction);
            InsertIntoBuilder(self.raw, instruction);
        }
    }

    /// Adds a copy of an instruction, with other operands and the builder's location.
    pub fn copy(&self, model: Value, operands: &[Value]) -> Value {
        let copy = InstructionClone(model);
        operands.iter().enumerate().for_each(|(index, &it)| copy.set_operand(index, it));
        InstructionSetDebugLoc(copy, None);
        InsertIntoBuilder(self.raw, copy);
        copy
    }

    /// Does what an [arithmetic](Op::is_arithmetic) instruction does, to scalars or vectors. It makes
    /// none of the model's promises about overflow.
    pub fn redo(&self, model: Value, operands: &[Value]) -> Value {
        let result = match (model.op(), operands) {
            (Op::Gep, &[base, ref indices @ ..]) => {
                let (ty, count) = (GetGEPSourceElementType(model), indices.len() as u32);
                BuildGEP2(self.raw, ty, base, indices.as_ptr(), count, UNNAMED)
            }
            (Op::ICmp | Op::FCmp, &[left, right]) => self.compare(model.predicate(), left, right),
            (Op::Select, &[condition, yes, no]) => self.select(condition, yes, no),
            (Op::FNeg, &[value]) => BuildFNeg(self.raw, value, UNNAMED),
            (Op::Freeze, &[value]) => self.freeze(value),
            (op, &[value]) => self.cast(op, value, model.ty()),
            (op, operands) => self.binary(op, operands[0], operands[1]),
        };
        if operands.contains(&result) { result } else { result.with_flags_of(model) }
    }

    pub fn binary(&self, op: Op, left: Value, right: Value) -> Value {
        BuildBinOp(self.raw, op as u32, left, right, UNNAMED)
    }

    /// With a constant on the right.
    pub fn with(&self, op: Op, left: Value, right: i64) -> Value {
        self.binary(op, left, left.ty().int(right))
    }

    pub fn not(&self, value: Value) -> Value {
        self.with(Op::Xor, value, -1)
    }

    pub fn compare(&self, predicate: Compare, left: Value, right: Value) -> Value {
        let build = if left.ty().scalar().is_float() { BuildFCmp } else { BuildICmp };
        build(self.raw, predicate as u32, left, right, UNNAMED)
    }

    /// With a constant on the right.
    pub fn is(&self, predicate: Compare, left: Value, right: i64) -> Value {
        self.compare(predicate, left, left.ty().int(right))
    }

    pub fn select(&self, condition: Value, yes: Value, no: Value) -> Value {
        BuildSelect(self.raw, condition, yes, no, UNNAMED)
    }

    pub fn freeze(&self, value: Value) -> Value {
        BuildFreeze(self.raw, value, UNNAMED)
    }

    /// Converts a scalar, or each lane of a vector, to the scalar type `to`.
    pub fn cast(&self, op: Op, value: Value, to: Type) -> Value {
        BuildCast(self.raw, op as u32, value, to.scalar().like(value.ty()), UNNAMED)
    }

    /// The same bits, as another type of the same size.
    pub fn reinterpret(&self, value: Value, to: Type) -> Value {
        BuildCast(self.raw, Op::BitCast as u32, value, to, UNNAMED)
    }

    /// Truncates integers, or extends them with zeros.
    pub fn resize(&self, value: Value, bits: u32) -> Value {
        let op = if bits < value.ty().scalar().bits() { Op::Trunc } else { Op::ZExt };
        self.cast(op, value, self.module.int(bits))
    }

    /// An address that many bytes on.
    pub fn offset(&self, base: Value, bytes: Value) -> Value {
        BuildGEP2(self.raw, self.module.int(8), base, &bytes, 1, UNNAMED)
    }

    pub fn at(&self, base: Value, bytes: usize) -> Value {
        self.offset(base, self.module.i64(bytes as i64))
    }

    /// The address of an element of an array.
    pub fn index(&self, ty: Type, base: Value, index: Value) -> Value {
        BuildGEP2(self.raw, ty, base, &index, 1, UNNAMED)
    }

    /// Makes a variable in the function's entry block.
    pub fn variable(&self, ty: Type) -> Value {
        let builder = Self::new(self.module);
        BuildAlloca(builder.at_start(self.function().entry()).raw, ty, UNNAMED)
    }

    pub fn load(&self, ty: Type, from: Value) -> Value {
        BuildLoad2(self.raw, ty, from, UNNAMED)
    }

    /// Loads a [variable](Self::variable).
    pub fn get(&self, variable: Value) -> Value {
        self.load(variable.allocated_type(), variable)
    }

    pub fn store(&self, to: Value, value: Value) -> Value {
        BuildStore(self.raw, value, to)
    }

    /// Adds the code of `body` before an instruction, to run only under a condition that seldom holds.
    pub fn before_if(&self, instruction: Value, condition: Value, body: impl FnOnce()) {
        let (location, rest) = (GetCurrentDebugLocation2(self.raw), self.split_at(instruction));
        let rare = || {
            body();
            None
        };
        self.locate(location).either(self.not(condition), || None, rare);
        self.jump(rest);
    }

    /// Keeps the optimiser from moving accesses across this point.
    pub fn compiler_fence(&self) {
        BuildFence(self.raw, SEQUENTIALLY_CONSISTENT, 1, UNNAMED);
    }

    pub fn compare_exchange(&self, at: Value, expected: Value, new: Value) -> Value {
        BuildAtomicCmpXchg(
            self.raw,
            at,
            expected,
            new,
            SEQUENTIALLY_CONSISTENT,
            SEQUENTIALLY_CONSISTENT,
            0,
        )
    }

    /// Calls a function or a pointer that takes just these arguments.
    pub fn call(&self, result: Type, callee: Value, arguments: &[Value]) -> Value {
        let ty = result.function(&arguments.iter().map(|it| it.ty()).collect::<Vec<_>>());
        BuildCall2(self.raw, ty, callee, arguments.as_ptr(), arguments.len() as u32, UNNAMED)
    }

    /// Calls a function by its name, and declares it if need be.
    pub fn call_named(&self, result: Type, name: &str, arguments: &[Value]) -> Value {
        let ty = result.function(&arguments.iter().map(|it| it.ty()).collect::<Vec<_>>());
        self.call(result, self.module.declare(name, ty), arguments)
    }

    /// Calls `llvm.NAME`, as it is overloaded for these types.
    pub fn intrinsic(&self, name: &str, types: &[Type], arguments: &[Value]) -> Value {
        let name = format!("llvm.{name}");
        let id = LookupIntrinsicID(name.as_ptr(), name.len());
        assert!(id != 0, "LLVM lacks {name}");
        let callee = GetIntrinsicDeclaration(self.module.raw, id, types.as_ptr(), types.len());
        BuildCall2(
            self.raw,
            callee.value_type(),
            callee,
            arguments.as_ptr(),
            arguments.len() as u32,
            UNNAMED,
        )
    }

    /// Calls an intrinsic that is overloaded for the type of its first argument.
    pub fn apply(&self, name: &str, arguments: &[Value]) -> Value {
        self.intrinsic(name, &[arguments[0].ty()], arguments)
    }

    pub fn lane(&self, vector: Value, index: Value) -> Value {
        BuildExtractElement(self.raw, vector, index, UNNAMED)
    }

    pub fn splat(&self, value: Value, lanes: usize) -> Value {
        let one = BuildInsertElement(
            self.raw,
            value.ty().vector(1).poison(),
            value,
            self.module.i32(0),
            UNNAMED,
        );
        self.pick(one, std::iter::repeat_n(0, lanes))
    }

    /// A vector of these lanes of two others, which are numbered on from the first.
    pub fn shuffle(
        &self,
        left: Value,
        right: Value,
        lanes: impl IntoIterator<Item = usize>,
    ) -> Value {
        let indices = self.module.int(32).ints(lanes.into_iter().map(|it| it as i64));
        BuildShuffleVector(self.raw, left, right, indices, UNNAMED)
    }

    pub fn pick(&self, vector: Value, lanes: impl IntoIterator<Item = usize>) -> Value {
        self.shuffle(vector, vector.ty().poison(), lanes)
    }

    /// Cuts a vector into parts of `len` lanes.
    pub fn parts(&self, vector: Value, len: usize) -> Vec<Value> {
        match vector.ty().lanes().unwrap_or(len) {
            lanes if lanes == len => vec![vector],
            lanes => {
                (0..lanes).step_by(len).map(|first| self.pick(vector, first..first + len)).collect()
            }
        }
    }

    /// Joins a power of two of vectors of one length.
    pub fn join(&self, parts: &[Value]) -> Value {
        if let [only] = *parts {
            return only;
        }
        let (left, right) = parts.split_at(parts.len() / 2);
        let (left, right) = (self.join(left), self.join(right));
        self.shuffle(left, right, 0..2 * left.ty().lanes().unwrap_or(0))
    }

    pub fn field(&self, aggregate: Value, index: usize) -> Value {
        BuildExtractValue(self.raw, aggregate, index as u32, UNNAMED)
    }

    pub fn aggregate(&self, ty: Type, fields: &[Value]) -> Value {
        let insert = |all, (index, &field)| BuildInsertValue(self.raw, all, field, index, UNNAMED);
        (0..).zip(fields).fold(ty.poison(), insert)
    }

    pub fn phi(&self, ty: Type, incoming: &[(Value, Block)]) -> Value {
        let phi = BuildPhi(self.raw, ty, UNNAMED);
        incoming.iter().for_each(|&(value, block)| phi.add_incoming(value, block));
        phi
    }

    pub fn jump(&self, to: Block) {
        BuildBr(self.raw, to);
    }

    pub fn branch(&self, condition: Value, yes: Block, no: Block) -> Value {
        BuildCondBr(self.raw, condition, yes, no)
    }

    /// A branch that seldom takes its second way.
    pub fn branch_likely(&self, condition: Value, yes: Block, no: Block) {
        let weights = [self.module.i32(200), self.module.i32(1)];
        self.branch(condition, yes, no).annotate("prof", Some("branch_weights"), &weights);
    }

    pub fn switch(&self, value: Value, otherwise: Block) -> Value {
        BuildSwitch(self.raw, value, otherwise, 0)
    }

    pub fn ret(&self, value: Option<Value>) {
        value.map_or_else(|| BuildRetVoid(self.raw), |it| BuildRet(self.raw, it));
    }

    pub fn unreachable(&self) {
        BuildUnreachable(self.raw);
    }

    /// Adds code that runs `usual` if the condition holds and else `rare`, and gives the result of that.
    pub fn either(
        &self,
        condition: Value,
        usual: impl FnOnce() -> Option<Value>,
        rare: impl FnOnce() -> Option<Value>,
    ) -> Option<Value> {
        if let Some(known) = condition.as_int() {
            return if known != 0 { usual() } else { rare() };
        }
        let [end, no, yes] = [(); 3].map(|()| self.new_block());
        self.branch_likely(condition, yes, no);
        self.at_end(yes);
        let first = usual().zip(Some(self.block()));
        self.jump(end);
        self.at_end(no);
        let second = rare().zip(Some(self.block()));
        self.jump(end);
        self.at_end(end);
        first.zip(second).map(|(first, second)| self.phi(first.0.ty(), &[first, second]))
    }

    /// Adds a loop that runs at least once. The body takes a value, and gives the next one and
    /// whether to go on.
    pub fn repeat(&self, first: Value, body: impl FnOnce(Value) -> (Value, Value)) {
        let (before, end, head) = (self.block(), self.new_block(), self.new_block());
        self.jump(head);
        let current = self.at_end(head).phi(first.ty(), &[(first, before)]);
        let (next, goes_on) = body(current);
        current.add_incoming(next, self.block());
        self.branch(goes_on, head, end);
        self.at_end(end);
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        DisposeBuilder(self.raw);
    }
}
