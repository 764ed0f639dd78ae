//! Finding the definition that each name stands for, in one or several modules.

use rustc_hash::FxHashMap;

use super::syntax::{Function, Linkage, Module, Variable};

#[derive(Clone, Copy)]
pub enum Item<'s> {
    Variable(&'s Variable<'s>),
    Function(&'s Function<'s>),
}

/// A declaration and the number of its module.
#[derive(Clone, Copy)]
pub struct Definition<'s> {
    pub module: usize,
    pub name: &'s str,
    pub item: Item<'s>,
}

impl Definition<'_> {
    fn linkage(self) -> Linkage {
        match self.item {
            Item::Variable(it) => it.linkage,
            Item::Function(it) => it.linkage,
        }
    }

    /// A function with a body wins over any prototype.
    fn strength(self) -> (bool, Linkage) {
        (!matches!(self.item, Item::Function(Function { body: None, .. })), self.linkage())
    }
}

pub struct Definitions<'s> {
    pub all: Vec<Definition<'s>>,
    /// Indices into that. A private name goes with its module.
    by_name: FxHashMap<(Option<usize>, &'s str), usize>,
}

impl<'s> Definitions<'s> {
    pub fn new(modules: &'s [Module<'s>]) -> Self {
        let mut this = Self { all: Vec::new(), by_name: FxHashMap::default() };
        for (module, it) in modules.iter().enumerate() {
            let variables = it.variables.iter().map(|it| (it.name, Item::Variable(it)));
            let functions = it.functions.iter().map(|it| (it.name, Item::Function(it)));
            for (name, item) in variables.chain(functions) {
                this.add(Definition { module, name, item });
            }
            // An alias has a prototype, which gives its linkage.
            for &(alias, function) in &it.aliases {
                if let (Some(alias), Some(function)) =
                    (this.find(module, alias), this.find(module, function))
                {
                    this.all[alias] =
                        Definition { name: this.all[alias].name, ..this.all[function] };
                }
            }
        }
        this
    }

    fn add(&mut self, new: Definition<'s>) {
        let owner = (new.linkage() == Linkage::Private).then_some(new.module);
        let index = *self.by_name.entry((owner, new.name)).or_insert(self.all.len());
        match self.all.get_mut(index) {
            Some(old) if old.strength() < new.strength() => *old = new,
            Some(_) => {}
            None => self.all.push(new),
        }
    }

    /// What a name means in a module.
    pub fn find(&self, module: usize, name: &'s str) -> Option<usize> {
        self.by_name.get(&(Some(module), name)).or_else(|| self.by_name.get(&(None, name))).copied()
    }
}
