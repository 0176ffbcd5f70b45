//! Host settings, as they were wanted and as they read back.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restored {}
