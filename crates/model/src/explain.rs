//! What limits a server, and the evidence.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExplainConclusion {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: String,
    /// One plain sentence, with its numbers.
    pub message: String,
    /// What to try next.
    pub remedy: String,
}
