//! The answer of `host` in words and pictures.

use corewise_model::host::{Bandwidth, DryRun, HostChecked, HostShown};

use super::Told;
use crate::summary::Summary;

impl Told for HostShown {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}

impl Told for HostChecked {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}

impl Told for Bandwidth {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}

impl Told for DryRun {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
