//! A module's variables and functions.

use std::collections::BTreeSet;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::function::Function;
use super::syntax::{Module, Operand, Space, Variable};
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

/// What a module's functions have in common.
pub struct Statics<'s> {
    pub names: FxHashMap<&'s str, Static>,
    shared_size: u64,
    definitions: String,
    count: usize,
}

fn quoted(name: &str) -> String {
    format!("@\"ptx.{name}\"")
}

impl<'s> Statics<'s> {
    /// Makes room for a variable that is declared inside a function.
    pub fn add_inner(&mut self, variable: &Variable<'s>) -> Result<Static> {
        if variable.space == Space::Shared {
            return Ok(self.add_shared(variable));
        }
        self.count += 1;
        let global = quoted(&format!("{}.{}", variable.name, self.count));
        self.define(&global, variable)?;
        Ok(Static::Global(global))
    }

    fn add_shared(&mut self, variable: &Variable<'s>) -> Static {
        if variable.is_extern {
            return Static::DynamicShared;
        }
        let offset = self.shared_size.next_multiple_of(variable.align);
        self.shared_size = (offset + variable.size).min(u32::MAX.into());
        Static::Shared(offset)
    }

    fn pointer(&self, name: &str, offset: i64) -> Result<String> {
        match self.names.get(name) {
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
        _ = writeln!(self.definitions, "{global} = {text}");
        Ok(())
    }
}

pub fn translate(module: &Module<'_>) -> Result<String, Error> {
    let (names, definitions) = Default::default();
    let mut statics = Statics { names, shared_size: FIRST_SHARED, definitions, count: 0 };
    let (mut imports, mut exports) = (BTreeSet::new(), BTreeSet::new());
    let defined = module.functions.iter().filter_map(|it| Some((it, it.body.as_ref()?)));
    let own = defined.clone().map(|(it, _)| (it.name, it.name)).chain(module.aliases.iter().copied());
    for (name, function) in own {
        statics.names.insert(name, Static::Global(quoted(function)));
        exports.insert((name, quoted(function)));
    }
    for function in &module.functions {
        statics.names.entry(function.name).or_insert_with(|| {
            let global = format!("@\"ptx_extern_{}\"", function.name);
            imports.insert(format!("declare void {global}(ptr, ptr)"));
            Static::Global(global)
        });
    }
    for variable in &module.variables {
        let place = match variable.space {
            Space::Shared => statics.add_shared(variable),
            _ => Static::Global(quoted(variable.name)),
        };
        statics.names.insert(variable.name, place);
    }
    // A declaration may come before its definition, and an initialiser may name any global.
    for variable in module.variables.iter().filter(|it| it.space != Space::Shared && !it.is_extern) {
        let global = quoted(variable.name);
        statics.define(&global, variable).map_err(|message| Error { line: variable.line, message })?;
        exports.insert((variable.name, global));
    }

    let mut text = String::new();
    for (function, body) in defined {
        let builder = Builder::default();
        Function::new(&builder, &mut statics).translate(&function.parameters, body)?;
        let (name, (body, called)) = (quoted(function.name), builder.finish());
        _ = writeln!(text, "define internal void {name}(ptr %thread, ptr %arguments) {{\n{body}}}");
        imports.extend(called);
    }
    for (name, global) in exports {
        _ = writeln!(text, "@\"{name}.address\" = constant ptr {global}");
    }
    let shared_size = statics.shared_size.next_multiple_of(DYNAMIC_ALIGN);
    _ = writeln!(text, "@ptx.shared_size = protected constant i64 {shared_size}");
    Ok(imports.into_iter().map(|it| it + "\n").collect::<String>() + &statics.definitions + &text)
}
