//! What corewise tells of a host.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostShown {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostChecked {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bandwidth {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DryRun {}
