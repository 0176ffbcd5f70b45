//! Names what limits a server.

use corewise_model::explain::Finding;
use corewise_model::trial::Trial;

/// The likeliest limit of one deployment, by the telemetry of its trials near the capacity.
pub fn top_finding(_trials: &[&Trial]) -> Option<Finding> {
    None
}
