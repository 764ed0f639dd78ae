//! From tokens to the syntax tree. It knows no opcode: every instruction has the same form.

use super::lexer::Token;
use super::syntax::{
    Function, Instruction, Linkage, Module, Operand, Space, Statement, Type, Variable,
};
use super::{Error, Result};

/// The most brackets that may be open at once.
const MOST_DEPTH: usize = 64;
/// The largest variable, in bytes.
const MOST_SIZE: u64 = 1 << 40;

struct Parser<'t, 's> {
    rest: &'t [Token<'s>],
    /// That of the last token taken.
    line: usize,
    depth: usize,
}

/// Each `.version` starts a module.
pub fn parse<'s>(tokens: &[Token<'s>]) -> Result<Vec<Module<'s>>, Error> {
    let module = |rest| {
        let mut parser = Parser { rest, line: 1, depth: 0 };
        parser.module().map_err(|message| Error { line: parser.line, message })
    };
    tokens.chunk_by(|_, next| next.text != ".version").map(module).collect()
}

fn number(text: &str) -> Option<Operand<'static>> {
    let integer =
        |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    Some(match text.split_at_checked(2) {
        Some(("0f" | "0F", bits)) => Operand::Single(u32::from_str_radix(bits, 16).ok()?),
        Some(("0d" | "0D", bits)) => Operand::Double(f64::from_bits(integer(bits, 16)?)),
        Some(("0x" | "0X", digits)) => Operand::Integer(integer(digits, 16)?),
        Some(("0b" | "0B", digits)) => Operand::Integer(integer(digits, 2)?),
        _ if text.contains(['.', 'e', 'E']) => Operand::Double(text.parse().ok()?),
        _ => Operand::Integer(integer(text, if text.starts_with('0') { 8 } else { 10 })?),
    })
}

fn flatten<'s>(operand: Operand<'s>, into: &mut Vec<Operand<'s>>) {
    match operand {
        Operand::List(all) => all.into_iter().for_each(|it| flatten(it, into)),
        element => into.push(element),
    }
}

impl<'s> Parser<'_, 's> {
    /// Empty at the end.
    fn peek(&self) -> &'s str {
        self.rest.first().map_or("", |token| token.text)
    }

    fn next(&mut self) -> Result<&'s str> {
        let token = self.rest.split_off_first().ok_or("the text ends too soon")?;
        self.line = token.line;
        Ok(token.text)
    }

    fn accept(&mut self, text: &str) -> bool {
        self.peek() == text && self.next().is_ok()
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        match self.next()? {
            found if found == wanted => Ok(()),
            found => Err(format!("expected `{wanted}`, not `{found}`")),
        }
    }

    fn skip_past(&mut self, end: &str) -> Result<()> {
        while self.next()? != end {}
        Ok(())
    }

    /// Skips a directive that has no semicolon.
    fn skip_line(&mut self) -> Result<()> {
        self.next()?;
        while self.rest.first().is_some_and(|token| token.line == self.line) {
            self.next()?;
        }
        Ok(())
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MOST_DEPTH {
            return Err("brackets are nested too deeply".into());
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    /// Items with commas between them, and then `end`.
    fn list<T>(&mut self, end: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        if !self.accept(end) {
            items.push(item(self)?);
            while self.accept(",") {
                items.push(item(self)?);
            }
            self.expect(end)?;
        }
        Ok(items)
    }

    fn name(&mut self) -> Result<&'s str> {
        match self.next()? {
            name if name.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c)) => {
                Ok(name)
            }
            other => Err(format!("expected a name, not `{other}`")),
        }
    }

    fn integer(&mut self) -> Result<u64> {
        match self.operand()? {
            Operand::Integer(value) => Ok(value),
            _ => Err("expected an integer".into()),
        }
    }

    fn module(&mut self) -> Result<Module<'s>> {
        let (mut module, mut linkage) = (Module::default(), Linkage::Private);
        while !self.rest.is_empty() {
            match self.peek() {
                ".version" | ".target" | ".file" => self.skip_line()?,
                ".address_size" => self.next().and_then(|_| self.expect("64"))?,
                ".section" => self.skip_past("}")?,
                ".pragma" => self.skip_past(";")?,
                ".visible" | ".weak" | ".common" | ".extern" => {
                    linkage = match self.next()? {
                        ".visible" => Linkage::Visible,
                        ".extern" => Linkage::Extern,
                        _ => Linkage::Weak,
                    };
                    continue;
                }
                ".entry" | ".func" => module.functions.push(self.function(linkage)?),
                ".alias" => {
                    self.next()?;
                    let [alias, function] = self.list(";", Self::name)?[..] else {
                        return Err("`.alias` takes two names".into());
                    };
                    module.aliases.push((alias, function));
                }
                _ => module.variables.extend(self.variables(linkage)?),
            }
            linkage = Linkage::Private;
        }
        Ok(module)
    }

    fn function(&mut self, linkage: Linkage) -> Result<Function<'s>> {
        let is_kernel = self.next()? == ".entry";
        let mut parameters = self.parameters()?;
        let name = self.name()?;
        parameters.extend(self.parameters()?);
        // Directives such as `.maxntid` matter only to whoever launches it.
        let body = loop {
            match self.next()? {
                ".pragma" => self.skip_past(";")?,
                ";" => break None,
                "{" => break Some(self.block()?),
                _ => {}
            }
        };
        Ok(Function { name, linkage, is_kernel, parameters, body })
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'s>>> {
        if !self.accept("(") {
            return Ok(Vec::new());
        }
        self.list(")", |parser| {
            let shape = parser.shape()?;
            if shape.space != Space::Param {
                return Err("a parameter that is not a `.param` is not supported".into());
            }
            parser.declarator(&shape)
        })
    }

    /// The directives of a declaration, as a variable that has no name yet.
    fn shape(&mut self) -> Result<Variable<'s>> {
        let first = self.next()?;
        let space = first.strip_prefix('.').and_then(Space::named);
        let space = space.ok_or_else(|| format!("`{first}` is not supported"))?;
        let (mut element, mut lanes, mut align) = (None, 1, 1);
        while let Some(directive) = self.peek().strip_prefix('.') {
            self.next()?;
            match directive {
                "align" => align = self.integer()?,
                "v2" if space != Space::Register => lanes = 2,
                "v4" if space != Space::Register => lanes = 4,
                "attribute" => self.skip_past(")")?,
                // They describe what a parameter points to.
                _ if directive == "ptr" || Space::named(directive).is_some() => {}
                _ => {
                    let unknown = || format!("`.{directive}` is not supported");
                    element = Some(Type::named(directive).ok_or_else(unknown)?);
                }
            }
        }
        if !align.is_power_of_two() || align > 1 << 30 {
            return Err(format!("{align} is not an alignment"));
        }
        let element = element.ok_or("a declaration has no type")?;
        let size = lanes * element.bytes();
        Ok(Variable {
            line: self.line,
            name: "",
            space,
            element,
            size,
            align: align.max(size),
            copies: None,
            linkage: Linkage::Private,
            initialiser: Vec::new(),
        })
    }

    fn declarator(&mut self, shape: &Variable<'s>) -> Result<Variable<'s>> {
        let mut it = Variable { name: self.name()?, initialiser: Vec::new(), ..*shape };
        if self.accept("<") {
            it.copies = Some(self.integer()?);
            self.expect(">")?;
        }
        while self.accept("[") {
            let count = self.list("]", Self::integer)?.first().copied().unwrap_or(0);
            let size = it.size.checked_mul(count).filter(|&size| size <= MOST_SIZE);
            it.size = size.ok_or_else(|| format!("`{}` is too large", it.name))?;
        }
        if self.accept("=") {
            flatten(self.operand()?, &mut it.initialiser);
            it.size = it.size.max(it.initialiser.len() as u64 * it.element.bytes());
        }
        Ok(it)
    }

    fn variables(&mut self, linkage: Linkage) -> Result<Vec<Variable<'s>>> {
        let shape = Variable { linkage, ..self.shape()? };
        let mut all = vec![self.declarator(&shape)?];
        while self.accept(",") {
            all.push(self.declarator(&shape)?);
        }
        self.expect(";").map(|()| all)
    }

    /// The statements after a `{`, and its `}`.
    fn block(&mut self) -> Result<Vec<Statement<'s>>> {
        let mut block = Vec::new();
        while !self.accept("}") {
            match self.peek() {
                ".loc" => self.skip_line()?,
                ".pragma" => self.skip_past(";")?,
                "{" => {
                    self.next()?;
                    block.push(Statement::Block(self.nested(Self::block)?));
                }
                directive if directive.starts_with('.') => {
                    block.extend(
                        self.variables(Linkage::Private)?.into_iter().map(Statement::Variable),
                    );
                }
                _ => block.extend(self.statement()?),
            }
        }
        Ok(block)
    }

    fn statement(&mut self) -> Result<Option<Statement<'s>>> {
        let guard = self.accept("@").then(|| self.operand()).transpose()?;
        let (name, line) = (self.name()?, self.line);
        if !self.accept(":") {
            let operands = self.list(";", Self::operand)?;
            return Ok(Some(Statement::Instruction(Instruction { line, guard, name, operands })));
        }
        if self.accept(".branchtargets") {
            return Ok(Some(Statement::Targets(name, self.list(";", Self::operand)?)));
        }
        // All functions have one type here, so an indirect call needs no prototype.
        if self.accept(".callprototype") || self.accept(".calltargets") {
            return self.skip_past(";").map(|()| None);
        }
        Ok(Some(Statement::Label(name)))
    }

    fn operand(&mut self) -> Result<Operand<'s>> {
        let first = self.nested(Self::term)?;
        if !self.accept("|") {
            return Ok(first);
        }
        Ok(Operand::Pair(first.into(), self.nested(Self::term)?.into()))
    }

    fn term(&mut self) -> Result<Operand<'s>> {
        if self.accept("[") {
            let address = self.operand()?;
            return self.expect("]").map(|()| Operand::Address(address.into()));
        }
        for (open, close) in [("{", "}"), ("(", ")")] {
            if self.accept(open) {
                return self.list(close, Self::operand).map(Operand::List);
            }
        }
        if self.accept("!") {
            return self.name().map(Operand::Not);
        }
        if self.accept("-") {
            return match self.operand()? {
                Operand::Integer(value) => Ok(Operand::Integer(value.wrapping_neg())),
                Operand::Double(value) => Ok(Operand::Double(-value)),
                _ => Err("only a number can be negated".into()),
            };
        }
        if self.peek().starts_with(|c: char| c.is_ascii_digit()) {
            let text = self.next()?;
            return match number(text).ok_or_else(|| format!("`{text}` is not a number"))? {
                Operand::Integer(mask) if self.accept("(") => {
                    let address = self.operand()?;
                    self.expect(")").map(|()| Operand::Masked(mask, address.into()))
                }
                number => Ok(number),
            };
        }
        let mut name = self.name()?;
        // A global's generic address is its own.
        if name == "generic" && self.accept("(") {
            name = self.name()?;
            self.expect(")")?;
        }
        let has_offset = self.accept("+") || self.peek() == "-";
        Ok(Operand::Name(name, if has_offset { self.integer()? as i64 } else { 0 }))
    }
}
