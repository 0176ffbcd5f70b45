//! The traffic and the CPU use at one load, from the trials near it.

use corewise_model::measurement::Measurement;
use corewise_model::results::sizing::SharedTier;
use corewise_model::results::{AtCapacity, GeneratorSummary, Latencies, RequestStats};
use corewise_model::tally::Tally;
use corewise_model::trial::Trial;
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use crate::estimate::Evidence;
use crate::estimate::sample::Sample;

/// Trials within this factor of a load count as near it.
pub const NEAR_FACTOR: f64 = 1.15;

/// Those of the chosen trials that are near `level`, or else the nearest. The very nearest comes first.
pub fn near<'a>(level: f64, evidence: &Evidence<'a>, is_chosen: impl Fn(&Sample) -> bool) -> Vec<&'a Trial> {
    let chosen = evidence.samples.iter().filter(|sample| is_chosen(sample) && sample.trial.measurement().is_some());
    let mut all: Vec<_> = chosen.filter_map(|sample| Some(((sample.load? / level).ln().abs(), sample.trial))).collect();
    all.sort_by(|one, other| one.0.total_cmp(&other.0));
    let radius = all.first().map_or(0.0, |nearest| nearest.0).max(NEAR_FACTOR.ln());
    all.into_iter().take_while(|(distance, _)| *distance <= radius).map(|(_, trial)| trial).collect()
}

/// The traffic of `requests_per_second` at `level`, with the figures of the trials just under it together.
pub fn figures_at(level: f64, requests_per_second: f64, evidence: &Evidence) -> Option<AtCapacity> {
    let trials = Some(near(level, evidence, |sample| sample.load <= Some(level))).filter(|under| !under.is_empty());
    let trials = trials.unwrap_or_else(|| near(level, evidence, |sample| sample.verdict == Verdict::Pass));
    let (nearest, mut all) = (trials.first()?, trials.iter().filter_map(|trial| trial.measurement()));
    let mut measured = all.next()?.clone();
    all.for_each(|other| measured.merge(Measurement { generators: Vec::new(), ..other.clone() }));
    let bits_each = 8.0 * Share::of(measured.bytes as f64, measured.completed as f64).0;
    let slos = std::slice::from_ref(evidence.slo);
    let latencies = |tally: &Tally| Latencies::new(&tally.latency(), slos);
    let around = near(level, evidence, |_| true);
    let of_tier = |name: String| {
        let share = share_at(requests_per_second, &around, |measured| *measured.tier_cpu().get(&name)?);
        (name, share)
    };
    Some(AtCapacity {
        requests_per_second,
        megabits_per_second: requests_per_second * bits_each / 1e6,
        streams: measured.streams.map(|it| it.at_rate(requests_per_second, measured.observed(None).ok.count())),
        load: nearest.spec.load,
        trials: trials.len(),
        failed_trials: trials.iter().filter(|trial| trial.verdict(evidence.slo) == Verdict::Fail).count(),
        all: Some(RequestStats::new(&measured.observed(None), slos)),
        requests: measured.classes.iter().map(|class| (class.name.clone(), (&class.observed).into())).collect(),
        addresses: measured.addresses.clone(),
        latency_ms: measured.classes.iter().map(|class| (class.name.clone(), latencies(&class.observed))).collect(),
        tier_cpu: measured.tier_cpu().into_keys().map(of_tier).collect(),
        generators: GeneratorSummary::by_host(&measured.generators),
    })
}

/// A CPU share at a rate of requests: that of the trials `near` it, in proportion to their rate.
pub fn share_at(rate: f64, near: &[&Trial], share: impl Fn(&Measurement) -> Option<Share>) -> Option<Share> {
    let each = near.iter().filter_map(|trial| trial.measurement());
    let each = each.filter_map(|it| Some((share(it)?.0 * it.duration.as_secs_f64(), it.completed as f64)));
    let (seconds, requests) = each.reduce(|all, one| (all.0 + one.0, all.1 + one.1))?;
    Some(Share(Share::of(seconds * rate, requests).0.min(1.0)))
}

/// The backend tiers, each with the load at which it would fill its CPUs. At `level` there are `rate` requests a second.
pub fn shared_tiers(level: f64, rate: f64, near: &[&Trial]) -> Vec<SharedTier> {
    let Some((names, nearest)) = near.first().and_then(|it| it.backend_tiers.as_ref().zip(it.measurement())) else {
        return Vec::new();
    };
    let tier = |name: &String| {
        let share = share_at(rate, near, |measured| *measured.tier_cpu().get(name)?).filter(|share| share.0 > 0.0)?;
        Some(SharedTier { name: name.clone(), cpus: nearest.tier_cpu_count(name), fills_at: level / share.0 })
    };
    names.iter().filter_map(tier).collect()
}
