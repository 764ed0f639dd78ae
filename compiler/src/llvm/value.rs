//! Reading and changing values, instructions, blocks and functions.

use std::ffi::CString;
use std::iter::successors;
use std::path::PathBuf;

use super::api::*;
use super::code::{Atomic, Compare, Linkage, Op};

/// The index of a function's own attributes.
const FUNCTION: u32 = u32::MAX;
const SEQUENTIALLY_CONSISTENT: u32 = 7;

pub(super) fn c(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

fn kind(attribute: &str) -> u32 {
    GetEnumAttributeKindForName(attribute.as_ptr(), attribute.len())
}

/// Any value.
impl Value {
    pub fn vector(elements: &[Self]) -> Self {
        ConstVector(elements.as_ptr(), elements.len() as u32)
    }

    pub fn ty(self) -> Type {
        TypeOf(self)
    }

    pub(super) fn context(self) -> Context {
        GetTypeContext(self.ty())
    }

    pub fn name(self) -> String {
        borrowed(|len| GetValueName2(self, len))
    }

    pub fn rename(self, name: &str) {
        SetValueName2(self, name.as_ptr(), name.len());
    }

    pub fn is_instruction(self) -> bool {
        IsAInstruction(self).is_some()
    }

    pub fn is_constant(self) -> bool {
        IsAConstant(self).is_some()
    }

    pub fn is_variable(self) -> bool {
        IsAGlobalVariable(self).is_some()
    }

    pub fn is_parameter(self) -> bool {
        IsAArgument(self).is_some()
    }

    /// Whether it is a variable that cannot change.
    pub fn is_read_only(self) -> bool {
        self.is_variable() && IsGlobalConstant(self) != 0
    }

    /// Whether it is a constant with operands, such as an offset from a global.
    pub fn is_expression(self) -> bool {
        IsAConstantExpr(self).is_some()
    }

    /// A constant integer, with its sign extended.
    pub fn as_int(self) -> Option<i64> {
        IsAConstantInt(self)
            .filter(|it| (1..=64).contains(&it.ty().bits()))
            .map(ConstIntGetSExtValue)
    }

    pub fn is_indirect_branch(self) -> bool {
        const INDIRECT_BRANCH: u32 = 4;
        GetInstructionOpcode(self) == INDIRECT_BRANCH
    }

    /// The opcode of an instruction or a constant expression.
    pub fn op(self) -> Op {
        match IsAInstruction(self) {
            Some(_) => Op::from_code(GetInstructionOpcode(self)),
            None if self.is_expression() => Op::from_code(GetConstOpcode(self)),
            None => Op::Other,
        }
    }

    pub fn operand(self, index: usize) -> Self {
        GetOperand(self, index as u32)
    }

    pub fn operands(self) -> Vec<Self> {
        (0..GetNumOperands(self).max(0) as usize).map(|index| self.operand(index)).collect()
    }

    pub fn set_operand(self, index: usize, operand: Self) {
        SetOperand(self, index as u32, operand);
    }

    /// One for each use.
    pub fn users(self) -> Vec<Self> {
        successors(GetFirstUse(self), |&it| GetNextUse(it)).map(GetUser).collect()
    }

    pub fn is_used(self) -> bool {
        GetFirstUse(self).is_some()
    }

    pub fn replace_uses(self, new: Self) {
        ReplaceAllUsesWith(self, new);
    }

    pub fn alignment(self) -> u32 {
        GetAlignment(self)
    }

    pub fn aligned(self, bytes: u32) -> Self {
        SetAlignment(self, bytes);
        self
    }
}

/// Instructions.
impl Value {
    pub fn block(self) -> Block {
        GetInstructionParent(self)
    }

    pub fn next(self) -> Option<Self> {
        GetNextInstruction(self)
    }

    pub fn erase(self) {
        InstructionEraseFromParent(self);
    }

    /// Has its users take `new`, and erases it.
    pub fn replace(self, new: Self) {
        self.replace_uses(new);
        self.erase();
    }

    /// The function that a call names, unless it goes through a pointer.
    pub fn callee(self) -> Option<Self> {
        (self.op() == Op::Call).then(|| IsAFunction(self.target()))?
    }

    /// What a call calls.
    pub fn target(self) -> Self {
        self.operand(GetNumOperands(self) as usize - 1)
    }

    pub fn arguments(self) -> Vec<Self> {
        let mut operands = self.operands();
        operands.pop();
        operands
    }

    /// The name of the intrinsic that it calls, without `llvm.` and the types.
    pub fn intrinsic(self) -> Option<String> {
        let name = self.callee()?.name();
        Some(
            name.strip_prefix("llvm.")?
                .split('.')
                .take_while(|it| !is_type_suffix(it))
                .collect::<Vec<_>>()
                .join("."),
        )
    }

    /// The text and the constraints of the inline assembly that it calls.
    pub fn assembly(self) -> Option<(String, String)> {
        let code = (self.op() == Op::Call).then(|| IsAInlineAsm(self.target()))??;
        let text = borrowed(|len| GetInlineAsmAsmString(code, len));
        Some((text, borrowed(|len| GetInlineAsmConstraintString(code, len))))
    }

    pub fn predicate(self) -> Compare {
        let is_int = self.op() == Op::ICmp;
        Compare::from_code(if is_int { GetICmpPredicate(self) } else { GetFCmpPredicate(self) })
    }

    /// The condition of a branch with two ways.
    pub fn condition(self) -> Option<Self> {
        (self.op() == Op::Br && GetNumSuccessors(self) == 2).then(|| GetCondition(self))
    }

    pub fn incoming(self) -> Vec<(Self, Block)> {
        self.operands().into_iter().zip((0..).map(|index| GetIncomingBlock(self, index))).collect()
    }

    pub fn add_incoming(self, value: Self, block: Block) {
        AddIncoming(self, &value, &block, 1);
    }

    pub fn add_case(self, value: Self, block: Block) {
        AddCase(self, value, block);
    }

    pub fn allocated_type(self) -> Type {
        GetAllocatedType(self)
    }

    /// The first index of an `extractvalue` or `insertvalue`.
    pub fn field(self) -> usize {
        *GetIndices(self) as usize
    }

    /// The address that it reads or writes, if it is a single access.
    pub fn address(self) -> Option<Self> {
        match self.op() {
            Op::Load | Op::AtomicRmw | Op::CmpXchg => Some(self.operand(0)),
            Op::Store => Some(self.operand(1)),
            _ => None,
        }
    }

    /// The type of what a load or store moves.
    pub fn accessed_type(self) -> Type {
        if self.op() == Op::Store { self.operand(0).ty() } else { self.ty() }
    }

    pub fn is_volatile(self) -> bool {
        matches!(self.op(), Op::Load | Op::Store) && GetVolatile(self) != 0
    }

    pub fn is_atomic(self) -> bool {
        match self.op() {
            Op::Load | Op::Store => GetOrdering(self) != 0,
            op => matches!(op, Op::AtomicRmw | Op::CmpXchg),
        }
    }

    /// Whether it is a load, store or `atomicrmw` that orders other accesses too.
    pub fn is_ordered(self) -> bool {
        const ACQUIRE: u32 = 4;
        matches!(self.op(), Op::Load | Op::Store | Op::AtomicRmw) && GetOrdering(self) >= ACQUIRE
    }

    pub fn is_sequentially_consistent(self) -> bool {
        GetOrdering(self) == SEQUENTIALLY_CONSISTENT
    }

    pub fn atomic(self) -> Atomic {
        Atomic::from_code(GetAtomicRMWBinOp(self))
    }

    /// Whether an atomic access is only so towards its own system thread.
    pub fn is_single_thread(self) -> bool {
        IsAtomicSingleThread(self) != 0
    }

    pub fn set_single_thread(self, is_single: bool) {
        SetAtomicSingleThread(self, is_single.into());
    }

    /// Whether it is an `or` of values that have no bit in common.
    pub fn is_disjoint(self) -> bool {
        self.op() == Op::Or && GetIsDisjoint(self) != 0
    }

    /// Withdraws an address computation's promise that its offset is not negative.
    pub fn allow_negative_offset(self) {
        const NO_UNSIGNED_WRAP: u32 = 1 << 2;
        GEPSetNoWrapFlags(self, GEPGetNoWrapFlags(self) & !NO_UNSIGNED_WRAP);
    }

    /// Takes the fast-math flags of `model`, if both can have any.
    pub fn with_flags_of(self, model: Self) -> Self {
        if [self, model].iter().all(|&it| it.is_instruction() && CanValueUseFastMathFlags(it) != 0)
        {
            SetFastMathFlags(self, GetFastMathFlags(model));
        }
        self
    }

    /// Attaches a node of an optional tag and some constants.
    pub fn annotate(self, kind: &str, tag: Option<&str>, values: &[Self]) -> Self {
        let context = self.context();
        let tag = tag.map(|it| MDStringInContext2(context, it.as_ptr(), it.len()));
        let items: Vec<_> =
            tag.into_iter().chain(values.iter().map(|&it| ValueAsMetadata(it))).collect();
        let node = MetadataAsValue(context, MDNodeInContext2(context, items.as_ptr(), items.len()));
        SetMetadata(self, GetMDKindIDInContext(context, kind.as_ptr(), kind.len() as u32), node);
        self
    }

    pub fn has_annotation(self, kind: &str) -> bool {
        GetMetadata(self, GetMDKindIDInContext(self.context(), kind.as_ptr(), kind.len() as u32))
            .is_some()
    }

    pub fn location(self) -> Option<Metadata> {
        InstructionGetDebugLoc(self)
    }

    /// Its file and line, and then those of each call that it has been inlined through.
    pub fn sources(self) -> impl Iterator<Item = (String, u32)> {
        let source = |location| {
            let file = DIScopeGetFile(DILocationGetScope(location))?;
            let parts =
                [DIFileGetDirectory, DIFileGetFilename].map(|it| terminated(it(file, &mut 0)));
            Some((PathBuf::from_iter(parts).display().to_string(), DILocationGetLine(location)))
        };
        successors(self.location(), |&it| DILocationGetInlinedAt(it)).filter_map(source)
    }

    /// The innermost of those that is not in a header of Davit's or of the C++ library's.
    pub fn source(self) -> Option<(String, u32)> {
        self.sources().find(|(file, _)| !davit_common::is_header(file))
    }

    /// The line of that, or zero.
    pub fn line(self) -> u32 {
        self.source().map_or(0, |(_, line)| line)
    }

    /// Takes an attribute off a call, or off one of its arguments.
    pub fn remove_from_call(self, argument: Option<usize>, attribute: &str) {
        RemoveCallSiteEnumAttribute(self, index(argument), kind(attribute));
    }

    /// Gives a call's argument an attribute.
    pub fn with_argument_attribute(self, argument: usize, attribute: &str, value: u64) -> Self {
        let attribute = CreateEnumAttribute(self.context(), kind(attribute), value);
        AddCallSiteAttribute(self, index(Some(argument)), attribute);
        self
    }
}

fn is_type_suffix(part: &str) -> bool {
    part.starts_with(['i', 'f', 'p', 'v']) && part[1..].starts_with(|c: char| c.is_ascii_digit())
}

fn index(parameter: Option<usize>) -> u32 {
    parameter.map_or(FUNCTION, |it| it as u32 + 1)
}

/// Functions and variables.
impl Value {
    pub fn is_declaration(self) -> bool {
        IsDeclaration(self) != 0
    }

    pub fn value_type(self) -> Type {
        GlobalGetValueType(self)
    }

    pub fn initial_value(self) -> Option<Self> {
        GetInitializer(self)
    }

    pub fn linkage(self) -> Linkage {
        Linkage::from_code(GetLinkage(self))
    }

    /// It also leaves any COMDAT group.
    pub fn linked(self, linkage: Linkage) -> Self {
        SetComdat(self, std::ptr::null());
        SetVisibility(self, 0);
        SetLinkage(self, linkage as u32);
        self
    }

    pub fn hidden(self) -> Self {
        SetVisibility(self, 1);
        self
    }

    pub fn section(self) -> String {
        terminated(GetSection(self))
    }

    pub fn in_section(self, name: &str) -> Self {
        SetSection(self, c(name).as_ptr());
        self
    }

    pub fn thread_local(self) -> Self {
        SetThreadLocal(self, 1);
        self
    }

    pub fn calling_convention(self) -> u32 {
        GetFunctionCallConv(self)
    }

    pub fn use_c_convention(self) {
        SetFunctionCallConv(self, 0);
    }

    pub fn parameters(self) -> Vec<Self> {
        (0..CountParams(self)).map(|index| GetParam(self, index)).collect()
    }

    pub fn blocks(self) -> Vec<Block> {
        successors(GetFirstBasicBlock(self), |&it| GetNextBasicBlock(it)).collect()
    }

    pub fn entry(self) -> Block {
        GetFirstBasicBlock(self).expect("it is a definition")
    }

    pub fn instructions(self) -> Vec<Self> {
        self.blocks().into_iter().flat_map(Block::instructions).collect()
    }

    pub fn add_block(self) -> Block {
        AppendBasicBlockInContext(self.context(), self, c"".as_ptr())
    }

    pub fn delete_variable(self) {
        DeleteGlobal(self);
    }

    /// Gives a function, or one of its parameters, an attribute.
    pub fn add_attribute(self, parameter: Option<usize>, name: &str, value: u64) {
        AddAttributeAtIndex(
            self,
            index(parameter),
            CreateEnumAttribute(self.context(), kind(name), value),
        );
    }

    pub fn with_attributes(self, names: &[&str]) -> Self {
        names.iter().for_each(|name| self.add_attribute(None, name, 0));
        self
    }

    pub fn with_setting(self, key: &str, value: &str) -> Self {
        let (key_len, len) = (key.len() as u32, value.len() as u32);
        let setting =
            CreateStringAttribute(self.context(), key.as_ptr(), key_len, value.as_ptr(), len);
        AddAttributeAtIndex(self, FUNCTION, setting);
        self
    }

    pub fn attribute(self, parameter: Option<usize>, name: &str) -> Option<u64> {
        GetEnumAttributeAtIndex(self, index(parameter), kind(name)).map(GetEnumAttributeValue)
    }

    /// The type of the copy that a parameter points to, if it is `byval`.
    pub fn by_value(self, parameter: usize) -> Option<Type> {
        GetEnumAttributeAtIndex(self, index(Some(parameter)), kind("byval"))
            .map(GetTypeAttributeValue)
    }

    /// The value of an attribute that is a string.
    pub fn setting(self, key: &str) -> Option<String> {
        let setting = GetStringAttributeAtIndex(self, FUNCTION, key.as_ptr(), key.len() as u32)?;
        Some(terminated(GetStringAttributeValue(setting, &mut 0)))
    }

    /// Removes an attribute of either kind.
    pub fn remove_attribute(self, parameter: Option<usize>, name: &str) {
        match kind(name) {
            0 => RemoveStringAttributeAtIndex(
                self,
                index(parameter),
                name.as_ptr(),
                name.len() as u32,
            ),
            kind => RemoveEnumAttributeAtIndex(self, index(parameter), kind),
        }
    }

    /// A location that is in the function and on no line, if it has debug information.
    pub fn root_location(self) -> Option<Metadata> {
        Some(DIBuilderCreateDebugLocation(self.context(), 0, 0, GetSubprogram(self)?, None))
    }

    /// What a location in another function would become if that were inlined into this one.
    pub fn adopt_location(self, location: Option<Metadata>) -> Option<Metadata> {
        let Some(it) = location else { return self.root_location() };
        let outer = self.adopt_location(DILocationGetInlinedAt(it))?;
        let (line, column) = (DILocationGetLine(it), DILocationGetColumn(it));
        Some(DIBuilderCreateDebugLocation(
            self.context(),
            line,
            column,
            DILocationGetScope(it),
            Some(outer),
        ))
    }
}

impl Block {
    pub fn function(self) -> Value {
        GetBasicBlockParent(self)
    }

    pub fn instructions(self) -> Vec<Value> {
        successors(GetFirstInstruction(self), |it| it.next()).collect()
    }

    pub fn phis(self) -> Vec<Value> {
        successors(GetFirstInstruction(self), |it| it.next())
            .take_while(|it| it.op() == Op::Phi)
            .collect()
    }

    /// The first instruction that is not a phi.
    pub fn start(self) -> Option<Value> {
        successors(GetFirstInstruction(self), |it| it.next()).find(|it| it.op() != Op::Phi)
    }

    pub fn terminator(self) -> Value {
        GetBasicBlockTerminator(self)
    }

    pub fn successors(self) -> Vec<Self> {
        let terminator = self.terminator();
        (0..GetNumSuccessors(terminator)).map(|index| GetSuccessor(terminator, index)).collect()
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(owned(PrintValueToString(*self)).trim())
    }
}
