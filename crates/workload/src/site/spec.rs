//! Which site is generated, and how large it is.

use corewise_model::choice;
use serde::{Deserialize, Serialize};

choice! {
    pub enum SiteKind("site") {
        /// Only the few files that every site has.
        Small = "default",
        Static = "static",
        Support = "support",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub kind: SiteKind,
    /// A factor on the number of files.
    pub scale: f64,
    pub seed: u64,
}

impl Default for Site {
    fn default() -> Self {
        Self { kind: SiteKind::Small, scale: 1.0, seed: 1 }
    }
}

impl Site {
    /// Scales a count that is `usual` at scale 1.
    pub(super) fn count(self, usual: usize) -> usize {
        ((usual as f64 * self.scale).round() as usize).max(1)
    }
}
