//! The variables and functions of the linked modules.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use rustc_hash::FxHashSet;

use super::builder::Builder;
use super::function::Function;
use super::link::{Definition, Definitions, Item};
use super::syntax::{Linkage, Module, Operand, Space, Variable};
use super::{Error, Result};

/// As on a GPU, no shared variable is at offset zero.
const FIRST_SHARED: u64 = 1024;
/// The largest alignment that dynamic shared memory can ask for.
const DYNAMIC_ALIGN: u64 = 1024;

/// Where a variable or function is, if not on a thread's stack.
#[derive(Clone)]
pub enum Static {
    /// The name of an LLVM global, with its `@`.
    Global(String),
    Shared(u64),
    DynamicShared,
}

/// What all the functions have in common.
pub struct Statics<'s> {
    definitions: &'s Definitions<'s>,
    /// One for each of those.
    places: Vec<Static>,
    /// The module whose names are in scope.
    module: usize,
    /// The definitions that have been named, in order and as a set.
    used: RefCell<(Vec<usize>, FxHashSet<usize>)>,
    shared_size: u64,
    globals: String,
    count: usize,
}

impl<'s> Statics<'s> {
    pub fn find(&self, name: &'s str) -> Option<Static> {
        let index = self.definitions.find(self.module, name)?;
        self.note_use(index);
        Some(self.places[index].clone())
    }

    fn note_use(&self, index: usize) {
        let (list, set) = &mut *self.used.borrow_mut();
        list.extend(set.insert(index).then_some(index));
    }

    fn new_global(&mut self, name: &str) -> String {
        self.count += 1;
        format!("@\"{name}.{}\"", self.count)
    }

    fn place(&mut self, definition: &Definition<'s>) -> Static {
        match definition.item {
            Item::Variable(it) if it.space == Space::Shared => self.add_shared(it),
            Item::Function(it) if it.body.is_none() => {
                Static::Global(format!("@\"ptx_extern_{}\"", it.name))
            }
            _ => Static::Global(self.new_global(definition.name)),
        }
    }

    /// Makes room for a variable that is declared inside a function.
    pub fn add_inner(&mut self, variable: &Variable<'s>) -> Result<Static> {
        if variable.space == Space::Shared {
            return Ok(self.add_shared(variable));
        }
        let global = self.new_global(variable.name);
        self.define(&global, variable)?;
        Ok(Static::Global(global))
    }

    fn add_shared(&mut self, variable: &Variable<'s>) -> Static {
        if variable.linkage == Linkage::Extern {
            return Static::DynamicShared;
        }
        let offset = self.shared_size.next_multiple_of(variable.align);
        self.shared_size = (offset + variable.size).min(u32::MAX.into());
        Static::Shared(offset)
    }

    fn pointer(&self, name: &'s str, offset: i64) -> Result<String> {
        match self.find(name) {
            Some(Static::Global(it)) => Ok(format!("getelementptr (i8, ptr {it}, i64 {offset})")),
            _ => Err(format!("`{name}` is not a global")),
        }
    }

    fn define(&mut self, global: &str, variable: &Variable<'s>) -> Result<()> {
        let (mut fields, mut size) = (Vec::<(String, String)>::new(), 0);
        let width = variable.element.bytes().min(8) as usize;
        let is_literal = |it: &Operand| it.literal(variable.element).is_some();
        for run in variable.initialiser.chunk_by(|a, b| is_literal(a) && is_literal(b)) {
            let literals = run.iter().filter_map(|it| it.literal(variable.element));
            let bytes: Vec<_> =
                literals.flat_map(|it| it.to_le_bytes().into_iter().take(width)).collect();
            let address = match &run[0] {
                // An address in an array of bytes takes eight elements. The first stands for all.
                Operand::Masked(0xff, address) => address,
                Operand::Masked(..) => continue,
                other => other,
            };
            if let Operand::Name(name, offset) = *address {
                fields.push(("ptr".into(), self.pointer(name, offset)?));
                size += 8;
            } else {
                let text: String = bytes.iter().map(|byte| format!("\\{byte:02X}")).collect();
                fields.push((format!("[{} x i8]", bytes.len()), format!("c\"{text}\"")));
                size += bytes.len() as u64;
            }
        }
        let rest = variable.size.saturating_sub(size);
        fields.push((format!("[{rest} x i8]"), "zeroinitializer".into()));
        let types: Vec<_> = fields.iter().map(|(ty, _)| &**ty).collect();
        let values: Vec<_> = fields.iter().map(|(ty, value)| format!("{ty} {value}")).collect();
        let (types, values, align) = (types.join(", "), values.join(", "), variable.align);
        let text = format!("internal global <{{ {types} }}> <{{ {values} }}>, align {align}");
        _ = writeln!(self.globals, "{global} = {text}");
        Ok(())
    }
}

pub fn translate(modules: &[Module<'_>]) -> Result<String, Error> {
    let definitions = &Definitions::new(modules);
    let (places, module, used, globals, count) = Default::default();
    let mut statics =
        Statics { definitions, places, module, used, shared_size: FIRST_SHARED, globals, count };
    statics.places = definitions.all.iter().map(|it| statics.place(it)).collect();
    for (index, definition) in definitions.all.iter().enumerate() {
        statics.module = definition.module;
        match (definition.item, statics.places[index].clone()) {
            (Item::Variable(it), Static::Global(global)) => {
                statics.define(&global, it).map_err(|message| Error { line: it.line, message })?;
            }
            (Item::Function(it), _) if it.is_kernel => {}
            _ => continue,
        }
        statics.note_use(index);
    }
    let exported = statics.used.get_mut().0.len();

    let (mut text, mut imports, mut exports) = (String::new(), BTreeSet::new(), BTreeMap::new());
    // The list grows as functions name others.
    for position in 0.. {
        let Some(&index) = statics.used.get_mut().0.get(position) else { break };
        let Static::Global(global) = statics.places[index].clone() else { continue };
        let Definition { module, name, item } = definitions.all[index];
        if position < exported {
            exports.entry(name).or_insert(global.clone());
        }
        let Item::Function(function) = item else { continue };
        let Some(body) = &function.body else {
            imports.insert(format!("declare void {global}(ptr, ptr)"));
            continue;
        };
        let builder = Builder::default();
        statics.module = module;
        Function::new(&builder, &mut statics).translate(&function.parameters, body)?;
        let (body, called) = builder.finish();
        _ = writeln!(
            text,
            "define internal void {global}(ptr %thread, ptr %arguments) {{\n{body}}}"
        );
        imports.extend(called);
    }
    for (name, global) in exports {
        _ = writeln!(text, "@\"{name}.address\" = constant ptr {global}");
    }
    let shared_size = statics.shared_size.next_multiple_of(DYNAMIC_ALIGN);
    _ = writeln!(text, "@ptx.shared_size = protected constant i64 {shared_size}");
    Ok(imports.into_iter().map(|it| it + "\n").collect::<String>() + &statics.globals + &text)
}
