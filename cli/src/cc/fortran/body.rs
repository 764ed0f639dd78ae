//! The function that flang outlines from a loop, as unoptimised LLVM IR.
//!
//! It runs one iteration. `%0` is the iteration's number, counted from zero, and `%1` points to a
//! struct that holds every value which the body takes from outside.

use std::collections::HashMap;

/// The names of the local values that `text` mentions.
pub fn locals(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('%').map(|(at, _)| {
        let is_past = |c: char| !c.is_ascii_alphanumeric() && !"._$-".contains(c);
        text[at + 1..].find(is_past).map_or(&text[at..], |length| &text[at..=at + length])
    })
}

/// The value that a line defines, and its instruction without the metadata.
pub fn definition(line: &str) -> Option<(&str, &str)> {
    let (name, instruction) = line.trim_start().split_once(" = ")?;
    let instruction = instruction.split(", !").next().unwrap_or(instruction);
    name.starts_with('%').then_some((name, instruction))
}

/// The size in bytes of an integer, real or complex type.
pub fn size_of_number(kind: &str) -> Option<u32> {
    Some(match kind {
        "i8" => 1,
        "i16" | "half" | "bfloat" => 2,
        "i32" | "float" => 4,
        "i64" | "double" | "{ float, float }" => 8,
        "i128" | "{ double, double }" => 16,
        _ => return None,
    })
}

pub struct Body<'a> {
    /// The type of `%0`.
    pub counter: &'a str,
    lines: Vec<&'a str>,
    instructions: HashMap<&'a str, &'a str>,
    /// For each value, the lines that use it. Debug records do not count.
    users: HashMap<&'a str, Vec<&'a str>>,
    /// For some values, the lines that define them from now on.
    changes: HashMap<&'a str, String>,
}

impl<'a> Body<'a> {
    /// `text` is what is between the function's braces.
    pub fn new(counter: &'a str, text: &'a str) -> Self {
        let lines: Vec<_> = text.lines().collect();
        let instructions = lines.iter().copied().filter_map(definition).collect();
        let mut users = HashMap::<_, Vec<_>>::new();
        for &line in lines.iter().filter(|line| !line.trim_start().starts_with("#dbg_")) {
            for value in locals(definition(line).map_or(line, |(_, instruction)| instruction)) {
                users.entry(value).or_default().push(line);
            }
        }
        Self { counter, lines, instructions, users, changes: HashMap::new() }
    }

    /// Whether it may run other code, or see what another thread writes meanwhile.
    pub fn calls_or_synchronises(&self) -> bool {
        self.lines.iter().any(|line| {
            (line.contains(" call ") && !line.contains(" @llvm."))
                || ["atomic", "cmpxchg", "volatile", "fence"].iter().any(|word| line.contains(word))
        })
    }

    /// Each value and its instruction, in the order of the text.
    pub fn definitions(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.lines.iter().copied().filter_map(definition)
    }

    /// The instruction that gives `value`. It is empty for a constant or a parameter.
    pub fn instruction(&self, value: &str) -> &'a str {
        self.instructions.get(value).copied().unwrap_or_default()
    }

    pub fn users(&self, value: &str) -> &[&'a str] {
        self.users.get(value).map_or(&[], Vec::as_slice)
    }

    /// Has `lines` take the place of the line that defines `value`.
    pub fn redefine(&mut self, value: &'a str, lines: String) {
        self.changes.insert(value, lines);
    }

    /// The line that defines `value`, with its metadata, but defining `name` instead.
    pub fn renamed(&self, value: &str, name: &str) -> String {
        let start = format!("  {value} =");
        let rest = self.lines.iter().find_map(|line| line.strip_prefix(&start));
        format!("  {name} ={}", rest.expect("the body defines it"))
    }

    /// If `value` is a member of the struct, lines that load it as `name` from the struct at
    /// `%shared`.
    pub fn load_member(&self, value: &str, name: &str) -> Option<String> {
        let load = pattern!(r"^load (\w+), ptr (%[\w.]+), align \d+$");
        let member = pattern!(r"^getelementptr (.*), ptr %1, i32 0, (i32 \d+)$");
        let (_, [kind, address]) = load.captures(self.instruction(value))?.extract();
        let (_, [layout, index]) = member.captures(self.instruction(address))?.extract();
        Some(format!(
            "  {name}.at = getelementptr {layout}, ptr %shared, i32 0, {index}\n  \
             {name} = load {kind}, ptr {name}.at\n"
        ))
    }

    /// As [`Self::load_member`], but `value` may also be a constant of the counter's type.
    pub fn load_invariant(&self, value: &str, name: &str) -> Option<String> {
        match value.parse::<i64>() {
            Ok(_) => Some(format!("  {name} = add {} {value}, 0\n", self.counter)),
            Err(_) => self.load_member(value, name),
        }
    }

    /// Whether `value` is worked out from `%0`. Only flang's own code does that, since the
    /// program's reads the `do` variables from memory.
    pub fn comes_from_counter(&self, value: &str) -> bool {
        let step = pattern!(r"^(?:add|mul|urem|udiv) i\d+ (%\w+),");
        value == "%0"
            || step
                .captures(self.instruction(value))
                .is_some_and(|it| self.comes_from_counter(&it[1]))
    }

    /// The text, with its changes.
    pub fn text(&self) -> String {
        let changed = |line| self.changes.get(definition(line)?.0).map(String::as_str);
        self.lines.iter().flat_map(|&line| [changed(line).unwrap_or(line), "\n"]).collect()
    }
}
