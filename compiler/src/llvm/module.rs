//! Modules, the passes that LLVM runs on them, and their machine code.

use std::cell::OnceCell;
use std::iter::successors;
use std::ptr::null;

use super::api::*;
use super::code::Linkage;
use super::value::c;

const TRIPLE: &std::ffi::CStr = c"x86_64-pc-linux-gnu";
const DATA_LAYOUT: &std::ffi::CStr =
    c"e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128";

/// A module in a context of its own.
pub struct Module {
    pub(super) context: Context,
    pub(super) raw: IrModule,
    /// Describes the functions that the passes add: its builder, their file and their type.
    debug: OnceCell<(DebugBuilder, Metadata, Metadata)>,
}

/// A code generator for one kind of x86-64.
pub struct Machine(TargetMachine);

fn parse(context: Context, bytes: &[u8]) -> Result<IrModule, String> {
    let buffer = CreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr(), bytes.len(), c"".as_ptr());
    let (mut module, mut error) = (None, null());
    ParseIRInContext(context, buffer, &mut module, &mut error);
    let module = module.ok_or_else(|| owned(error))?;
    // NVPTX lays types out as x86-64 does.
    SetTarget(module, TRIPLE.as_ptr());
    SetDataLayout(module, DATA_LAYOUT.as_ptr());
    Ok(module)
}

fn run(passes: &str, run: impl FnOnce(Text, PassOptions) -> Option<Failure>) {
    let options = CreatePassBuilderOptions();
    let failure = run(c(passes).as_ptr(), options).map(|it| terminated(GetErrorMessage(it)));
    DisposePassBuilderOptions(options);
    assert_eq!(failure, None, "LLVM does not know the passes {passes}");
}

impl Module {
    /// Reads bitcode or text, as a module for x86-64.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let context = ContextCreate();
        let raw = parse(context, bytes).inspect_err(|_| ContextDispose(context))?;
        Ok(Self { context, raw, debug: OnceCell::new() })
    }

    /// Adds the definitions of another module.
    pub fn link(&self, bytes: &[u8]) -> Result<(), String> {
        let has_failed = LinkModules2(self.raw, parse(self.context, bytes)?) != 0;
        if has_failed { Err("modules do not link".into()) } else { Ok(()) }
    }

    pub fn bitcode(&self) -> Vec<u8> {
        bytes(WriteBitcodeToMemoryBuffer(self.raw))
    }

    pub fn verify(&self) -> Result<(), String> {
        const RETURN_STATUS: u32 = 2;
        let mut error = null();
        let has_failed = VerifyModule(self.raw, RETURN_STATUS, &mut error) != 0;
        let message = owned(error);
        if has_failed {
            Err(format!("Davit has made invalid IR; please report this:\n{message}"))
        } else {
            Ok(())
        }
    }

    /// Runs a pipeline, in the syntax of `opt -passes`.
    pub fn run(&self, passes: &str, machine: Option<&Machine>) {
        run(passes, |passes, options| RunPasses(self.raw, passes, machine.map(|it| it.0), options));
    }

    pub fn run_on(&self, function: Value, passes: &str, machine: Option<&Machine>) {
        run(passes, |passes, options| {
            RunPassesOnFunction(function, passes, machine.map(|it| it.0), options)
        });
    }

    pub fn void(&self) -> Type {
        VoidTypeInContext(self.context)
    }

    pub fn int(&self, bits: u32) -> Type {
        IntTypeInContext(self.context, bits)
    }

    pub fn f32(&self) -> Type {
        FloatTypeInContext(self.context)
    }

    pub fn f64(&self) -> Type {
        DoubleTypeInContext(self.context)
    }

    pub fn ptr(&self) -> Type {
        PointerTypeInContext(self.context, 0)
    }

    pub fn i32(&self, value: impl Into<i64>) -> Value {
        self.int(32).int(value.into())
    }

    pub fn i64(&self, value: i64) -> Value {
        self.int(64).int(value)
    }

    /// A constant struct, laid out as in C.
    pub fn record(&self, fields: &[Value]) -> Value {
        ConstStructInContext(self.context, fields.as_ptr(), fields.len() as u32, 0)
    }

    pub fn bytes(&self, bytes: &[u8]) -> Value {
        ConstStringInContext2(self.context, bytes.as_ptr(), bytes.len(), 1)
    }

    pub fn size_of(&self, ty: Type) -> u64 {
        ABISizeOfType(GetModuleDataLayout(self.raw), ty)
    }

    /// The bytes that a store writes, which leave out any padding at the end.
    pub fn stored_size(&self, ty: Type) -> u64 {
        StoreSizeOfType(GetModuleDataLayout(self.raw), ty)
    }

    pub fn align_of(&self, ty: Type) -> u32 {
        ABIAlignmentOfType(GetModuleDataLayout(self.raw), ty)
    }

    /// What a `getelementptr` adds to its base: a constant, and some indices with their scales.
    pub fn terms(&self, gep: Value) -> (i64, Vec<(Value, i64)>) {
        let (mut ty, mut constant, mut terms) = (GetGEPSourceElementType(gep), 0i64, Vec::new());
        for (depth, index) in gep.operands().into_iter().skip(1).enumerate() {
            if let Some((fields, field)) = ty.fields().zip(index.as_int()).filter(|_| depth > 0) {
                let offset = OffsetOfElement(GetModuleDataLayout(self.raw), ty, field as u32);
                (ty, constant) = (fields[field as usize], constant.wrapping_add(offset as i64));
                continue;
            }
            ty = if depth > 0 { ty.element() } else { ty };
            let scale = self.size_of(ty) as i64;
            match index.as_int() {
                Some(index) => constant = constant.wrapping_add(index.wrapping_mul(scale)),
                None => terms.push((index, scale)),
            }
        }
        (constant, terms)
    }

    pub fn functions(&self) -> Vec<Value> {
        successors(GetFirstFunction(self.raw), |&it| GetNextFunction(it)).collect()
    }

    /// The functions that have bodies.
    pub fn definitions(&self) -> Vec<Value> {
        self.functions().into_iter().filter(|it| !it.is_declaration()).collect()
    }

    pub fn function(&self, name: &str) -> Option<Value> {
        GetNamedFunction(self.raw, c(name).as_ptr())
    }

    /// The function of that name, which is declared if there is none.
    pub fn declare(&self, name: &str, ty: Type) -> Value {
        self.function(name).unwrap_or_else(|| AddFunction(self.raw, c(name).as_ptr(), ty))
    }

    /// Adds a function with an empty entry block. It has debug information, without which the lines
    /// of what is inlined into it would be lost.
    pub fn define(&self, name: &str, ty: Type) -> Value {
        let function = AddFunction(self.raw, c(name).as_ptr(), ty);
        let ((builder, file, ty), name) = (*self.debug(), c"davit");
        let (text, len) = (name.as_ptr(), name.count_bytes());
        SetSubprogram(
            function,
            DIBuilderCreateFunction(builder, file, text, len, text, 0, file, 0, ty, 1, 1, 0, 0, 1),
        );
        DIBuilderFinalize(builder);
        function.add_block();
        function.with_attributes(&["nounwind"])
    }

    fn debug(&self) -> &(DebugBuilder, Metadata, Metadata) {
        const C: u32 = 1;
        const LINE_TABLES: u32 = 2;
        self.debug.get_or_init(|| {
            // Reports pass over the frames that are in Davit's headers.
            let (builder, name, none) =
                (CreateDIBuilder(self.raw), c"/include/davit/entry", c"".as_ptr());
            let file = DIBuilderCreateFile(builder, name.as_ptr(), name.count_bytes(), none, 0);
            DIBuilderCreateCompileUnit(
                builder,
                C,
                file,
                none,
                0,
                1,
                none,
                0,
                0,
                none,
                0,
                LINE_TABLES,
                0,
                0,
                0,
                none,
                0,
                none,
                0,
            );
            (builder, file, DIBuilderCreateSubroutineType(builder, file, null(), 0, 0))
        })
    }

    pub fn variables(&self) -> Vec<Value> {
        successors(GetFirstGlobal(self.raw), |&it| GetNextGlobal(it)).collect()
    }

    pub fn variable(&self, name: &str) -> Option<Value> {
        GetNamedGlobal(self.raw, c(name).as_ptr())
    }

    /// Declares a variable, or defines it if it has a value.
    pub fn add_variable(&self, name: &str, ty: Type, value: Option<Value>) -> Value {
        let variable = AddGlobal(self.raw, ty, c(name).as_ptr());
        value.into_iter().for_each(|value| SetInitializer(variable, value));
        variable
    }

    pub fn add_constant(&self, name: &str, value: Value) -> Value {
        let variable = self.add_variable(name, value.ty(), Some(value));
        SetGlobalConstant(variable, 1);
        variable
    }

    /// Replaces a variable by one like it in the generic address space. It is constant only if
    /// nothing outside the module may set it.
    pub fn make_generic(&self, old: Value) -> Value {
        let new = self.add_variable("", old.value_type(), GetInitializer(old));
        let is_set_outside = IsExternallyInitialized(old) != 0;
        SetGlobalConstant(new, (IsGlobalConstant(old) != 0 && !is_set_outside).into());
        new.in_section(&old.section()).aligned(old.alignment()).linked(match old.linkage() {
            Linkage::LinkOnce | Linkage::LinkOnceOdr | Linkage::WeakOdr if is_set_outside => {
                Linkage::Weak
            }
            Linkage::Other => Linkage::Internal,
            same => same,
        });
        let mut count = 0;
        let entries = GlobalCopyAllMetadata(old, &mut count);
        for index in (0..count as u32).filter(|&it| ValueMetadataEntriesGetKind(entries, it) == 0) {
            // Its debug information says which address space to look in.
            let node = ValueMetadataEntriesGetMetadata(entries, index);
            let plain = DIBuilderCreateExpression(self.debug().0, null(), 0);
            GlobalSetMetadata(new, 0, node);
            ReplaceMDNodeOperandWith(MetadataAsValue(self.context, node), 1, plain);
        }
        DisposeValueMetadataEntries(entries);
        let name = old.name();
        self.replace_variable(old, new);
        new.rename(&name);
        new
    }

    /// The two may be in different address spaces.
    pub fn replace_variable(&self, old: Value, new: Value) {
        old.replace_uses(if old.ty() == new.ty() {
            new
        } else {
            ConstAddrSpaceCast(new, old.ty())
        });
        old.delete_variable();
    }
}

impl std::fmt::Display for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&owned(PrintModuleToString(self.raw)))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.debug.take().into_iter().for_each(|(builder, ..)| DisposeDIBuilder(builder));
        ContextDispose(self.context);
    }
}

impl Machine {
    pub fn new(cpu: &str, features: &str, optimises: bool) -> Self {
        const POSITION_INDEPENDENT: u32 = 2;
        let (mut target, level) = (None, if optimises { 2 } else { 0 });
        GetTargetFromTriple(TRIPLE.as_ptr(), &mut target, &mut null());
        let (target, cpu, features) =
            (target.expect("loading LLVM registers it"), c(cpu), c(features));
        Self(CreateTargetMachine(
            target,
            TRIPLE.as_ptr(),
            cpu.as_ptr(),
            features.as_ptr(),
            level,
            POSITION_INDEPENDENT,
            0,
        ))
    }

    pub fn object(&self, module: &Module) -> Result<Vec<u8>, String> {
        const OBJECT: u32 = 1;
        let (mut buffer, mut error) = (None, null());
        let has_failed =
            TargetMachineEmitToMemoryBuffer(self.0, module.raw, OBJECT, &mut error, &mut buffer)
                != 0;
        buffer.map(bytes).filter(|_| !has_failed).ok_or_else(|| owned(error))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        DisposeTargetMachine(self.0);
    }
}
