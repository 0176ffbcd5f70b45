//! The files of an export, in memory.

use std::collections::BTreeMap;

/// Stands for a value that may be secret. Unlike the usual mask, it is a plain word in every config.
pub const FILL_IN: &str = "FILL_IN";
pub const README: &str = "README.md";
pub const APPLY_SCRIPT: &str = "host-apply.sh";
pub const UNDO_SCRIPT: &str = "host-undo.sh";

/// The text of each file, by its path within the folder.
pub type Files = BTreeMap<String, String>;
