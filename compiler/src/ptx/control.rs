//! Branches, calls and the end of a thread.

use super::Result;
use super::builder::{Label, Llvm, Value};
use super::function::{Current, Symbol};
use super::syntax::{Operand, Type};

impl<'b, 's> Current<'_, 'b, 's> {
    fn symbol(&self, operand: &Operand<'s>) -> Result<Symbol<'b, 's>> {
        match operand {
            Operand::Name(name, 0) => self.function.look_up(name),
            _ => Err("an operand is not a name".into()),
        }
    }

    fn label(&self, operand: &Operand<'s>) -> Result<Label> {
        match self.symbol(operand)? {
            Symbol::Label(label) => Ok(label),
            _ => Err("its target is not a label".into()),
        }
    }

    /// The instructions that do not go on to the next.
    pub fn branch(&self) -> Result<()> {
        self.modifiers.ignore(&["uni", "idx"]);
        let terminator = match self.opcode {
            "bra" => format!("br {}", self.label(self.operand(0)?)?),
            "brx" => {
                let Symbol::Targets(targets @ [first, ..]) = self.symbol(self.operand(1)?)? else {
                    return Err("it names no list of targets".into());
                };
                let case = |(index, it)| Ok(format!("i32 {index}, {} ", self.label(it)?));
                let cases = targets.iter().enumerate().map(case).collect::<Result<String>>()?;
                format!("switch {}, {} [ {cases}]", self.read(0, Type::U32)?, self.label(first)?)
            }
            "ret" => "ret void".into(),
            end => {
                self.function.runtime(Llvm::Void, &format!("ptx_{end}"), &[]);
                "unreachable".into()
            }
        };
        self.builder.end_block(terminator, self.builder.label());
        Ok(())
    }

    /// `call (results), function, (arguments), prototype`, of which only the function is needed.
    pub fn call(&self) -> Result<()> {
        self.modifiers.ignore(&["uni"]);
        let (mut callee, mut variables) = (None, Vec::new());
        for operand in self.operands {
            match operand {
                Operand::List(list) => variables.extend(list),
                name => _ = callee.get_or_insert(name),
            }
        }
        let array = self.builder.allocate(format_args!("[{} x ptr]", variables.len()), 8);
        for (variable, offset) in variables.into_iter().zip((0..).step_by(8)) {
            let Symbol::Stack(address) = self.symbol(variable)? else {
                return Err("an argument that is not a `.param` is not supported".into());
            };
            array.at(offset).store(address);
        }
        let callee: Value<'b> =
            self.function.read(callee.ok_or("it names no function")?, Type::U64)?;
        let callee = callee.reinterpret(Llvm::Pointer).name();
        self.builder.effect(format_args!("call void {callee}(ptr %thread, {array})"));
        Ok(())
    }

    /// A thread may sleep for any time from zero to twice what it asks for.
    pub fn sleep(&self) -> Result<()> {
        self.read(0, self.modifiers.next_type()?)?;
        self.poll();
        Ok(())
    }
}
