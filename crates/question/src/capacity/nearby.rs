//! Estimates throughput and CPU use at one load from the trials near it.

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::{AtCapacity, GeneratorSummary, Latencies};
use corewise_model::tally::Tally;
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use super::evidence::{Evidence, Observation};
use super::question::Level;

/// Trials within this factor of a load count as near it.
pub const NEAR_FACTOR: f64 = 1.15;

/// The larger level divided by the smaller.
pub fn factor_between(one: Level, other: Level) -> f64 {
    f64::max(one / other, other / one)
}

/// The valid trials near `level`, or else the nearest.
pub fn near<'a>(level: Level, evidence: &Evidence<'a>) -> Vec<&'a Observation<'a>> {
    let distance = |obs: &Observation| factor_between(obs.level, level);
    let radius = evidence.valid().map(distance).fold(f64::INFINITY, f64::min).max(NEAR_FACTOR);
    evidence.valid().filter(|obs| distance(obs) <= radius).collect()
}

/// The traffic at `level`, from the nearest trial that passed.
pub fn figures_at(level: Level, evidence: &Evidence) -> Option<AtCapacity> {
    let distance = |obs: &Observation| (obs.level / level).ln().abs();
    let nearest = evidence.with(Verdict::Pass).min_by(|one, other| distance(one).total_cmp(&distance(other)))?;
    let (load, measured) = (nearest.trial.spec.load, nearest.trial.measurement()?);
    let requests_per_second = match load {
        Load::Rate(_) => level,
        _ => measured.achieved().0 * traffic_ratio(level, nearest, evidence),
    };
    let bits_each = 8.0 * Share::of(measured.bytes as f64, measured.completed as f64).0;
    let latencies = |tally: &Tally| Latencies::new(&tally.latency(), std::slice::from_ref(evidence.slo));
    Some(AtCapacity {
        requests_per_second,
        megabits_per_second: requests_per_second * bits_each / 1e6,
        load,
        requests: measured.classes.iter().map(|class| (class.name.clone(), (&class.observed).into())).collect(),
        addresses: measured.addresses.clone(),
        latency_ms: measured.classes.iter().map(|class| (class.name.clone(), latencies(&class.observed))).collect(),
        tier_cpu: measured.tier_cpu(),
        generators: GeneratorSummary::by_host(&measured.generators),
    })
}

/// A CPU share at `level`: its mean over the trials near it, each scaled to that level.
pub fn share_at(level: Level, evidence: &Evidence, share: fn(&Measurement) -> Option<Share>) -> Option<Share> {
    let scaled = |obs: &&Observation| {
        let measured = obs.trial.measurement()?;
        let (share, seconds) = (share(measured)?.0, measured.duration.as_secs_f64());
        let times = traffic_ratio(level, obs, evidence);
        Some(((share * times).min(share.max(1.0)) * seconds, seconds))
    };
    let parts = near(level, evidence);
    let (sum, seconds) = parts.iter().filter_map(scaled).reduce(|all, part| (all.0 + part.0, all.1 + part.1))?;
    Some(Share::of(sum, seconds))
}

/// The throughput at `level` divided by that of a trial near it.
fn traffic_ratio(level: Level, obs: &Observation, evidence: &Evidence) -> f64 {
    let proportional = level / obs.level;
    if !matches!(obs.trial.spec.load, Load::Users(_)) {
        return proportional;
    }
    // Users may saturate the server, so the traffic lies on the line to the next trial on the other side of `level`.
    let traffic = |obs: &Observation| obs.trial.measurement().map_or(0.0, |measured| measured.achieved().0);
    let distance = |other: &&Observation| factor_between(other.level, level);
    let beyond =
        evidence.valid().filter(|other| other.level != obs.level && (other.level - level) * (obs.level - level) <= 0.0);
    let Some(other) = beyond.min_by(|a, b| distance(a).total_cmp(&distance(b))) else { return proportional.min(1.0) };
    let change = (Share::of(traffic(other), traffic(obs)).0 - 1.0) * (level - obs.level) / (other.level - obs.level);
    (1.0 + change).max(proportional.min(1.0)).min(proportional.max(1.0))
}
