//! The modifiers of one instruction. Each is taken by the code that gives it its meaning, so one that
//! is left over is one that the translator lacks.

use std::cell::RefCell;

use super::Result;
use super::syntax::{Space, Type};

pub struct Modifiers<'s>(RefCell<Vec<&'s str>>);

impl<'s> Modifiers<'s> {
    pub fn new(all: impl Iterator<Item = &'s str>) -> Self {
        Self(RefCell::new(all.collect()))
    }

    /// Takes the first that `parse` accepts.
    pub fn take<T>(&self, parse: impl Fn(&'s str) -> Option<T>) -> Option<T> {
        let mut all = self.0.borrow_mut();
        let (index, found) = all.iter().enumerate().find_map(|(at, it)| Some((at, parse(it)?)))?;
        all.remove(index);
        Some(found)
    }

    pub fn one_of(&self, names: &[&str]) -> Option<&'s str> {
        self.take(|it| names.contains(&it).then_some(it))
    }

    pub fn required(&self, names: &[&str]) -> Result<&'s str> {
        self.one_of(names).ok_or_else(|| format!("it needs one of .{}", names.join(", .")))
    }

    pub fn has(&self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    /// Takes all of these, which make no difference here.
    pub fn ignore(&self, names: &[&str]) {
        self.0.borrow_mut().retain(|it| !names.contains(it));
    }

    pub fn next_type(&self) -> Result<Type> {
        self.take(Type::named).ok_or_else(|| "it has no type that is supported".into())
    }

    pub fn has_float_type(&self) -> bool {
        self.0.borrow().iter().any(|it| Type::named(it).is_some_and(Type::is_float))
    }

    /// `None` stands for a generic address.
    pub fn space(&self) -> Option<Space> {
        self.take(Space::named)
    }

    pub fn finish(self) -> Result<()> {
        self.0.take().first().map_or(Ok(()), |it| Err(format!("`.{it}` is not supported")))
    }
}
