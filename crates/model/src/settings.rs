//! The settings of a deployment, as `--set KEY=VALUE` gives them.

use std::collections::BTreeMap;

/// Keys to values as the user typed them. Whatever uses a key checks its value.
pub type Settings = BTreeMap<String, String>;
