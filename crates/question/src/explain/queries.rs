//! Turns the databases' statement totals into costs for each request.

use std::collections::BTreeMap;

use corewise_model::queries::QueryCost;
use corewise_model::telemetry::ThreadState;
use corewise_model::trial::Trial;
use corewise_model::units::Share;

use crate::diagnosis::view::{TierView, TrialView};

const MAX_QUERIES: usize = 20;
/// The calls for each request from which a statement is taken for an N+1 query. It is a mean over all classes, so a
/// loop of 40 in a tenth of the requests reaches it.
const N_PLUS_ONE_CALLS: f64 = 4.0;
const ROW_VERBS: [&str; 6] = ["SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "PREPARE"];

/// The statements by their total time on all replicas, largest first: the top ones, and any N+1 query after those.
pub fn costs(trial: &Trial) -> Vec<QueryCost> {
    let Some(measured) = trial.measurement().filter(|measured| measured.completed > 0) else { return Vec::new() };
    let observed = measured.observed(None);
    // A request that failed may have run its queries too.
    let requests = (measured.completed + observed.errors()) as f64;
    let in_workers = TrialView::of(trial).and_then(|view| worker_seconds(&view)).map(|seconds| seconds / requests);
    let request_time = observed.ok.mean().zip(in_workers).map(|(mean, in_workers)| mean.as_secs_f64().min(in_workers));
    let mut totals = BTreeMap::<(&str, &str), (f64, f64)>::new();
    for one in &measured.statements {
        let sum = totals.entry((&one.tier, &one.statement)).or_default();
        *sum = (sum.0 + one.calls as f64, sum.1 + one.seconds);
    }
    let cost = |((tier, statement), (calls, seconds)): ((&str, &str), (f64, f64))| {
        let verb = statement.split(' ').next().unwrap_or_default().to_uppercase();
        QueryCost {
            tier: tier.to_owned(),
            statement: statement.to_owned(),
            calls_per_request: calls / requests,
            ms_per_request: 1e3 * seconds / requests,
            share: request_time.map(|whole| Share::of(seconds / requests, whole)),
            n_plus_one: calls / requests >= N_PLUS_ONE_CALLS && ROW_VERBS.contains(&verb.as_str()),
        }
    };
    let mut costs: Vec<_> = totals.into_iter().map(cost).collect();
    costs.sort_by(|one, other| other.ms_per_request.total_cmp(&one.ms_per_request));
    let listed = costs.into_iter().enumerate().filter(|(rank, query)| *rank < MAX_QUERIES || query.n_plus_one);
    listed.map(|(_, query)| query).collect()
}

/// The time for which the application's workers held requests, if they block on their queries. At saturation the
/// latency is mostly a wait for a worker, which depends on the number of connections. None for an event loop.
fn worker_seconds(view: &TrialView) -> Option<f64> {
    use ThreadState::{Disk, Lock, Peer, Running, Sleep};
    let in_queries: f64 = view.measured.statements.iter().map(|statement| statement.seconds).sum();
    let seconds = |tier: &TierView, states: &[ThreadState]| {
        let threads = |copy: &TierView| Some(copy.state_share(states)?.0 * copy.threads?.working as f64);
        Some(view.instances(tier).map(threads).sum::<Option<f64>>()? * view.measured.duration.as_secs_f64())
    };
    // The states are sampled, so the wait may seem shorter than the queries.
    let blocks = |tier: &&TierView| !tier.is_backend && seconds(tier, &[Peer]).is_some_and(|it| it >= in_queries / 2.0);
    let held = view.tiers.iter().filter(blocks).filter_map(|tier| seconds(tier, &[Running, Peer, Sleep, Disk, Lock]));
    held.reduce(f64::max).filter(|&held| held >= in_queries)
}
