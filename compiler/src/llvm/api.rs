//! The functions of LLVM's C API that Davit calls.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::OnceLock;

use libloading::Library;

macro_rules! handles {
    ($($name:ident)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(NonNull<c_void>);
    )*};
}
handles!(Attribute Block Buffer Context DebugBuilder Failure IrBuilder IrModule Layout Metadata);
handles!(PassOptions Target TargetMachine Type Use Value);

pub type Text = *const c_char;
type Bool = c_int;
type N = c_uint;
type B = IrBuilder;
type V = Value;
type Md = Metadata;

macro_rules! functions {
    ($($name:ident($($parameter:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        struct Api {
            $($name: unsafe extern "C" fn($($kind),*) $(-> $result)?,)*
            library: Library,
        }

        impl Api {
            /// # Safety
            /// The library is LLVM's.
            unsafe fn new(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of LLVM's headers, and the library stays loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(concat!("LLVM", stringify!($name)))?,)*
                        library,
                    })
                }
            }
        }

        $(#[allow(dead_code, reason = "loading calls one through the table")]
        pub(super) fn $name($($parameter: $kind),*) $(-> $result)? {
            let api = API.get().expect("a module is made only after LLVM has been loaded");
            // SAFETY: the callers in `llvm` pass live handles, and pointers with their true lengths.
            unsafe { (api.$name)($($parameter),*) }
        })*
    };
}

static API: OnceLock<Api> = OnceLock::new();

/// Opens LLVM's library, unless one is open already.
pub fn load(path: &Path) -> Result<(), String> {
    // SAFETY: it is the library that the user's own compiler runs on.
    let api = unsafe { Library::new(path).and_then(|library| Api::new(library)) };
    let api = api.map_err(|error| {
        std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
    })?;
    let parts = ["TargetInfo", "Target", "TargetMC", "AsmPrinter"].map(|part| {
        // SAFETY: each of these takes nothing.
        let found =
            unsafe { api.library.get::<extern "C" fn()>(format!("LLVMInitializeX86{part}")) };
        found.map(|it| *it).map_err(|_| "it has no code generator for x86-64")
    });
    let parts = parts.into_iter().collect::<Result<Vec<_>, _>>()?;
    API.get_or_init(|| {
        parts.into_iter().for_each(|initialise| initialise());
        // A wide load for every other element would show the checker reads that the program lacks.
        let words = [c"davit", c"-enable-interleaved-mem-accesses=false"].map(CStr::as_ptr);
        // SAFETY: that is the number of words, and they are terminated.
        unsafe { (api.ParseCommandLineOptions)(words.len() as c_int, words.as_ptr(), words[0]) };
        api
    });
    Ok(())
}

/// Copies a string that LLVM keeps.
pub(super) fn borrowed(get: impl FnOnce(&mut usize) -> Text) -> String {
    let mut len = 0;
    let Some(start) = NonNull::new(get(&mut len).cast_mut()) else { return String::new() };
    // SAFETY: LLVM has given the string's start and length.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(start.as_ptr().cast(), len) })
        .into()
}

/// Copies a terminated string, which may be null.
pub(super) fn terminated(text: Text) -> String {
    // SAFETY: LLVM has given it as a terminated string.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into()
}

/// Copies and frees a message.
pub(super) fn owned(text: Text) -> String {
    let copy = terminated(text);
    DisposeMessage(text);
    copy
}

/// Copies and frees a buffer.
pub(super) fn bytes(buffer: Buffer) -> Vec<u8> {
    // SAFETY: those are the live buffer's start and length.
    let copy =
        unsafe { std::slice::from_raw_parts(GetBufferStart(buffer), GetBufferSize(buffer)) }.into();
    DisposeMemoryBuffer(buffer);
    copy
}

functions! {
    DisposeMessage(text: Text);
    ParseCommandLineOptions(count: c_int, words: *const Text, overview: Text);
    ContextCreate() -> Context;
    ContextDispose(context: Context);
    CreateMemoryBufferWithMemoryRangeCopy(start: *const u8, len: usize, name: Text) -> Buffer;
    GetBufferStart(buffer: Buffer) -> *const u8;
    GetBufferSize(buffer: Buffer) -> usize;
    DisposeMemoryBuffer(buffer: Buffer);
    ParseIRInContext(context: Context, buffer: Buffer, module: &mut Option<IrModule>, error: &mut Text) -> Bool;
    WriteBitcodeToMemoryBuffer(module: IrModule) -> Buffer;
    PrintModuleToString(module: IrModule) -> Text;
    VerifyModule(module: IrModule, action: N, error: &mut Text) -> Bool;
    LinkModules2(to: IrModule, from: IrModule) -> Bool;
    SetTarget(module: IrModule, triple: Text);
    SetDataLayout(module: IrModule, layout: Text);
    GetModuleDataLayout(module: IrModule) -> Layout;
    ABISizeOfType(layout: Layout, ty: Type) -> u64;
    StoreSizeOfType(layout: Layout, ty: Type) -> u64;
    ABIAlignmentOfType(layout: Layout, ty: Type) -> N;
    OffsetOfElement(layout: Layout, ty: Type, index: N) -> u64;

    CreatePassBuilderOptions() -> PassOptions;
    DisposePassBuilderOptions(options: PassOptions);
    RunPasses(module: IrModule, passes: Text, machine: Option<TargetMachine>, options: PassOptions) -> Option<Failure>;
    RunPassesOnFunction(function: V, passes: Text, machine: Option<TargetMachine>, options: PassOptions) -> Option<Failure>;
    GetErrorMessage(failure: Failure) -> Text;
    GetTargetFromTriple(triple: Text, target: &mut Option<Target>, error: &mut Text) -> Bool;
    CreateTargetMachine(target: Target, triple: Text, cpu: Text, features: Text, level: N, relocation: N, model: N) -> TargetMachine;
    DisposeTargetMachine(machine: TargetMachine);
    TargetMachineEmitToMemoryBuffer(machine: TargetMachine, module: IrModule, kind: N, error: &mut Text, buffer: &mut Option<Buffer>) -> Bool;

    GetTypeKind(ty: Type) -> N;
    GetTypeContext(ty: Type) -> Context;
    PrintTypeToString(ty: Type) -> Text;
    VoidTypeInContext(context: Context) -> Type;
    IntTypeInContext(context: Context, bits: N) -> Type;
    FloatTypeInContext(context: Context) -> Type;
    DoubleTypeInContext(context: Context) -> Type;
    PointerTypeInContext(context: Context, space: N) -> Type;
    VectorType(element: Type, count: N) -> Type;
    ArrayType2(element: Type, count: u64) -> Type;
    FunctionType(result: Type, parameters: *const Type, count: N, is_variadic: Bool) -> Type;
    GetIntTypeWidth(ty: Type) -> N;
    GetPointerAddressSpace(ty: Type) -> N;
    GetVectorSize(ty: Type) -> N;
    GetElementType(ty: Type) -> Type;
    CountStructElementTypes(ty: Type) -> N;
    StructGetTypeAtIndex(ty: Type, index: N) -> Type;

    ConstInt(ty: Type, value: u64, is_signed: Bool) -> V;
    ConstReal(ty: Type, value: f64) -> V;
    ConstNull(ty: Type) -> V;
    GetPoison(ty: Type) -> V;
    ConstVector(values: *const V, count: N) -> V;
    ConstStructInContext(context: Context, values: *const V, count: N, is_packed: Bool) -> V;
    ConstStringInContext2(context: Context, bytes: *const u8, len: usize, is_bare: Bool) -> V;
    ConstAddrSpaceCast(value: V, ty: Type) -> V;
    ConstIntGetSExtValue(value: V) -> i64;
    GetConstOpcode(value: V) -> N;

    TypeOf(value: V) -> Type;
    GetValueName2(value: V, len: &mut usize) -> Text;
    SetValueName2(value: V, name: *const u8, len: usize);
    PrintValueToString(value: V) -> Text;
    IsAInstruction(value: V) -> Option<V>;
    IsAConstant(value: V) -> Option<V>;
    IsAConstantInt(value: V) -> Option<V>;
    IsAConstantExpr(value: V) -> Option<V>;
    IsAGlobalVariable(value: V) -> Option<V>;
    IsAArgument(value: V) -> Option<V>;
    IsAFunction(value: V) -> Option<V>;
    IsAInlineAsm(value: V) -> Option<V>;
    GetInlineAsmAsmString(value: V, len: &mut usize) -> Text;
    GetInlineAsmConstraintString(value: V, len: &mut usize) -> Text;
    GetNumOperands(value: V) -> c_int;
    GetOperand(value: V, index: N) -> V;
    SetOperand(value: V, index: N, operand: V);
    GetFirstUse(value: V) -> Option<Use>;
    GetNextUse(it: Use) -> Option<Use>;
    GetUser(it: Use) -> V;
    ReplaceAllUsesWith(old: V, new: V);

    GetFirstGlobal(module: IrModule) -> Option<V>;
    GetNextGlobal(global: V) -> Option<V>;
    GetNamedGlobal(module: IrModule, name: Text) -> Option<V>;
    AddGlobal(module: IrModule, ty: Type, name: Text) -> V;
    DeleteGlobal(global: V);
    GlobalGetValueType(global: V) -> Type;
    GetInitializer(global: V) -> Option<V>;
    SetInitializer(global: V, value: V);
    IsDeclaration(global: V) -> Bool;
    IsGlobalConstant(global: V) -> Bool;
    SetGlobalConstant(global: V, is_constant: Bool);
    IsExternallyInitialized(global: V) -> Bool;
    SetThreadLocal(global: V, is_local: Bool);
    GetLinkage(global: V) -> N;
    SetLinkage(global: V, linkage: N);
    SetVisibility(global: V, visibility: N);
    SetComdat(global: V, comdat: *const c_void);
    GetSection(global: V) -> Text;
    SetSection(global: V, section: Text);
    GetAlignment(value: V) -> N;
    SetAlignment(value: V, bytes: N);

    GetFirstFunction(module: IrModule) -> Option<V>;
    GetNextFunction(function: V) -> Option<V>;
    GetNamedFunction(module: IrModule, name: Text) -> Option<V>;
    AddFunction(module: IrModule, name: Text, ty: Type) -> V;
    CountParams(function: V) -> N;
    GetParam(function: V, index: N) -> V;
    GetFunctionCallConv(function: V) -> N;
    SetFunctionCallConv(function: V, convention: N);
    LookupIntrinsicID(name: *const u8, len: usize) -> N;
    GetIntrinsicDeclaration(module: IrModule, id: N, types: *const Type, count: usize) -> V;
    GetEnumAttributeKindForName(name: *const u8, len: usize) -> N;
    CreateEnumAttribute(context: Context, kind: N, value: u64) -> Attribute;
    CreateStringAttribute(context: Context, key: *const u8, key_len: N, value: *const u8, len: N) -> Attribute;
    AddAttributeAtIndex(function: V, index: N, attribute: Attribute);
    AddCallSiteAttribute(call: V, index: N, attribute: Attribute);
    GetEnumAttributeAtIndex(function: V, index: N, kind: N) -> Option<Attribute>;
    GetStringAttributeAtIndex(function: V, index: N, key: *const u8, len: N) -> Option<Attribute>;
    RemoveEnumAttributeAtIndex(function: V, index: N, kind: N);
    RemoveStringAttributeAtIndex(function: V, index: N, key: *const u8, len: N);
    RemoveCallSiteEnumAttribute(call: V, index: N, kind: N);
    GetEnumAttributeValue(attribute: Attribute) -> u64;
    GetTypeAttributeValue(attribute: Attribute) -> Type;
    GetStringAttributeValue(attribute: Attribute, len: &mut N) -> Text;

    GetFirstBasicBlock(function: V) -> Option<Block>;
    GetNextBasicBlock(block: Block) -> Option<Block>;
    AppendBasicBlockInContext(context: Context, function: V, name: Text) -> Block;
    MoveBasicBlockAfter(block: Block, after: Block);
    BasicBlockAsValue(block: Block) -> V;
    GetBasicBlockParent(block: Block) -> V;
    GetBasicBlockTerminator(block: Block) -> V;
    GetFirstInstruction(block: Block) -> Option<V>;
    GetNextInstruction(instruction: V) -> Option<V>;
    GetInstructionParent(instruction: V) -> Block;
    GetInstructionOpcode(instruction: V) -> N;
    InstructionClone(instruction: V) -> V;
    InstructionEraseFromParent(instruction: V);
    InstructionRemoveFromParent(instruction: V);
    GetNumSuccessors(terminator: V) -> N;
    GetSuccessor(terminator: V, index: N) -> Block;
    GetCondition(branch: V) -> V;
    GetIncomingBlock(phi: V, index: N) -> Block;
    AddIncoming(phi: V, values: *const V, blocks: *const Block, count: N);
    AddCase(switch: V, value: V, block: Block);
    GetIsDisjoint(instruction: V) -> Bool;
    GetICmpPredicate(instruction: V) -> N;
    GetFCmpPredicate(instruction: V) -> N;
    GetAllocatedType(alloca: V) -> Type;
    GetGEPSourceElementType(gep: V) -> Type;
    GEPGetNoWrapFlags(gep: V) -> N;
    GEPSetNoWrapFlags(gep: V, flags: N);
    GetIndices(instruction: V) -> &'static N;
    GetVolatile(access: V) -> Bool;
    GetOrdering(access: V) -> N;
    GetAtomicRMWBinOp(access: V) -> N;
    IsAtomicSingleThread(access: V) -> Bool;
    SetAtomicSingleThread(access: V, is_single: Bool);
    CanValueUseFastMathFlags(value: V) -> Bool;
    GetFastMathFlags(value: V) -> N;
    SetFastMathFlags(value: V, flags: N);

    GetMetadata(value: V, kind: N) -> Option<V>;
    GetMDKindIDInContext(context: Context, name: *const u8, len: N) -> N;
    MDStringInContext2(context: Context, text: *const u8, len: usize) -> Md;
    MDNodeInContext2(context: Context, items: *const Md, count: usize) -> Md;
    MetadataAsValue(context: Context, metadata: Md) -> V;
    ValueAsMetadata(value: V) -> Md;
    SetMetadata(instruction: V, kind: N, node: V);
    ReplaceMDNodeOperandWith(node: V, index: N, operand: Md);
    GlobalCopyAllMetadata(global: V, count: &mut usize) -> *mut c_void;
    ValueMetadataEntriesGetKind(entries: *mut c_void, index: N) -> N;
    ValueMetadataEntriesGetMetadata(entries: *mut c_void, index: N) -> Md;
    DisposeValueMetadataEntries(entries: *mut c_void);
    GlobalSetMetadata(global: V, kind: N, node: Md);
    InstructionGetDebugLoc(instruction: V) -> Option<Md>;
    InstructionSetDebugLoc(instruction: V, location: Option<Md>);
    DILocationGetLine(location: Md) -> N;
    DILocationGetColumn(location: Md) -> N;
    DILocationGetScope(location: Md) -> Md;
    DILocationGetInlinedAt(location: Md) -> Option<Md>;
    DIScopeGetFile(scope: Md) -> Option<Md>;
    DIFileGetFilename(file: Md, len: &mut N) -> Text;
    DIFileGetDirectory(file: Md, len: &mut N) -> Text;
    GetSubprogram(function: V) -> Option<Md>;
    SetSubprogram(function: V, subprogram: Md);
    CreateDIBuilder(module: IrModule) -> DebugBuilder;
    DIBuilderFinalize(builder: DebugBuilder);
    DisposeDIBuilder(builder: DebugBuilder);
    DIBuilderCreateFile(builder: DebugBuilder, name: Text, len: usize, folder: Text, folder_len: usize) -> Md;
    DIBuilderCreateCompileUnit(builder: DebugBuilder, language: N, file: Md, producer: Text, producer_len: usize, is_optimised: Bool, flags: Text, flags_len: usize, runtime: N, split: Text, split_len: usize, kind: N, id: N, splits_inlining: Bool, profiles: Bool, root: Text, root_len: usize, sdk: Text, sdk_len: usize) -> Md;
    DIBuilderCreateSubroutineType(builder: DebugBuilder, file: Md, types: *const Md, count: N, flags: N) -> Md;
    DIBuilderCreateFunction(builder: DebugBuilder, scope: Md, name: Text, len: usize, symbol: Text, symbol_len: usize, file: Md, line: N, ty: Md, is_local: Bool, is_definition: Bool, scope_line: N, flags: N, is_optimised: Bool) -> Md;
    DIBuilderCreateExpression(builder: DebugBuilder, operations: *const u64, count: usize) -> Md;
    DIBuilderCreateDebugLocation(context: Context, line: N, column: N, scope: Md, inlined_at: Option<Md>) -> Md;

    CreateBuilderInContext(context: Context) -> B;
    DisposeBuilder(b: B);
    PositionBuilderAtEnd(b: B, block: Block);
    PositionBuilderBefore(b: B, instruction: V);
    PositionBuilderBeforeInstrAndDbgRecords(b: B, instruction: V);
    GetInsertBlock(b: B) -> Block;
    GetCurrentDebugLocation2(b: B) -> Option<Md>;
    SetCurrentDebugLocation2(b: B, location: Option<Md>);
    InsertIntoBuilder(b: B, instruction: V);
    BuildRetVoid(b: B) -> V;
    BuildRet(b: B, value: V) -> V;
    BuildBr(b: B, to: Block) -> V;
    BuildCondBr(b: B, condition: V, yes: Block, no: Block) -> V;
    BuildSwitch(b: B, value: V, otherwise: Block, cases: N) -> V;
    BuildUnreachable(b: B) -> V;
    BuildBinOp(b: B, op: N, left: V, right: V, name: Text) -> V;
    BuildFNeg(b: B, value: V, name: Text) -> V;
    BuildFreeze(b: B, value: V, name: Text) -> V;
    BuildCast(b: B, op: N, value: V, ty: Type, name: Text) -> V;
    BuildICmp(b: B, predicate: N, left: V, right: V, name: Text) -> V;
    BuildFCmp(b: B, predicate: N, left: V, right: V, name: Text) -> V;
    BuildSelect(b: B, condition: V, yes: V, no: V, name: Text) -> V;
    BuildPhi(b: B, ty: Type, name: Text) -> V;
    BuildAlloca(b: B, ty: Type, name: Text) -> V;
    BuildLoad2(b: B, ty: Type, from: V, name: Text) -> V;
    BuildStore(b: B, value: V, to: V) -> V;
    BuildGEP2(b: B, ty: Type, base: V, indices: *const V, count: N, name: Text) -> V;
    BuildCall2(b: B, ty: Type, callee: V, arguments: *const V, count: N, name: Text) -> V;
    BuildExtractElement(b: B, vector: V, index: V, name: Text) -> V;
    BuildInsertElement(b: B, vector: V, element: V, index: V, name: Text) -> V;
    BuildShuffleVector(b: B, left: V, right: V, indices: V, name: Text) -> V;
    BuildExtractValue(b: B, aggregate: V, index: N, name: Text) -> V;
    BuildInsertValue(b: B, aggregate: V, field: V, index: N, name: Text) -> V;
    BuildFence(b: B, ordering: N, is_single: Bool, name: Text) -> V;
    BuildAtomicCmpXchg(b: B, at: V, expected: V, new: V, success: N, failure: N, is_single: Bool) -> V;
}
