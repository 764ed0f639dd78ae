//! The control variables of a CPU device's teams that the host can read and change.

/// What OpenMP's routines of the same names would say in a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TeamSettings {
    /// The threads in a team that names no number.
    pub threads: i32,
    /// Whether a team may get fewer.
    pub is_dynamic: bool,
    /// Whether teams can nest.
    pub is_nested: bool,
    /// The kind and the chunk of `schedule(runtime)`.
    pub schedule: (u32, i32),
}

/// A change to one of the [`TeamSettings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields there describe them")]
pub enum TeamSetting {
    Threads(i32),
    Dynamic(bool),
    Nested(bool),
    Schedule(u32, i32),
}
