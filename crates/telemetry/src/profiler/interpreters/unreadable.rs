//! The refusal of an interpreter.

/// Why an interpreter's stacks cannot be read, and what the user can do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unreadable {
    pub reason: String,
    pub remedy: &'static str,
}
