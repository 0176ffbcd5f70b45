//! What runs a started stack's tiers: processes of this host, or containers.

use std::collections::BTreeMap;
use std::time::Duration;

use corewise_host::TierProcesses;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;

use crate::StatementRecorder;

/// The running tiers of one stack. Dropping it stops them, and waits until they are gone.
pub trait TierRuntime {
    /// The processes of each tier, as they are now.
    fn pids(&self) -> BTreeMap<&str, Vec<i32>>;

    /// The processes of each tier, for CPU accounting.
    fn tier_processes(&self) -> Vec<TierProcesses>;

    /// Stops the tiers from running until [`resume`](Self::resume).
    fn suspend(&mut self);

    fn resume(&mut self);

    /// The CPU time that being suspended and resumed has cost a tier so far.
    fn suspension_cost(&self, tier: &str) -> Duration;

    /// A doubt for each setting that does not read back as it was set.
    fn read_back(&self) -> Vec<Doubt>;

    /// A doubt about a setting that has changed nothing so far.
    fn no_effect_doubt(&self) -> Option<Doubt> {
        None
    }

    fn record_statements(&self) -> StatementRecorder;

    /// A tier that has ended unexpectedly, with its last output.
    fn crashed(&mut self) -> Option<ServerFailure>;
}
