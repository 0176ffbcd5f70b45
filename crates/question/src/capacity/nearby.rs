//! The traffic and the CPU use at one load, from the trials near it.

use corewise_model::measurement::Measurement;
use corewise_model::results::sizing::SharedTier;
use corewise_model::results::{AtCapacity, GeneratorSummary, Latencies, RequestStats};
use corewise_model::tally::Tally;
use corewise_model::trial::Trial;
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;
use corewise_stats::paired::ratio_of_sums;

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

/// A load, with the trials near it.
pub struct OperatingPoint<'a> {
    evidence: &'a Evidence<'a>,
    level: f64,
    requests_per_second: f64,
    near: Vec<&'a Trial>,
}

impl<'a> OperatingPoint<'a> {
    pub fn new(level: f64, requests_per_second: f64, evidence: &'a Evidence<'a>) -> Self {
        Self { evidence, level, requests_per_second, near: near(level, evidence, |_| true) }
    }

    /// The traffic, with the figures of the trials just under the load together.
    pub fn figures(&self) -> Option<AtCapacity> {
        let Self { evidence, level, requests_per_second, .. } = *self;
        let trials = Some(near(level, evidence, |sample| sample.load <= Some(level))).filter(|under| !under.is_empty());
        let trials = trials.unwrap_or_else(|| near(level, evidence, |sample| sample.verdict == Verdict::Pass));
        let (nearest, mut all) = (trials.first()?, trials.iter().filter_map(|trial| trial.measurement()));
        let mut measured = all.next()?.clone();
        all.for_each(|other| measured.merge(Measurement { generators: Vec::new(), ..other.clone() }));
        let bits_each = 8.0 * Share::of(measured.bytes as f64, measured.completed as f64).0;
        let slos = std::slice::from_ref(evidence.slo);
        let latencies = |tally: &Tally| Latencies::new(&tally.latency(), slos);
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
            tier_cpu: measured.tier_cpu().into_keys().map(|name| (name.clone(), self.tier_share(&name))).collect(),
            generators: GeneratorSummary::by_host(&measured.generators),
        })
    }

    /// A CPU share: that of the trials near the load, in proportion to their rate.
    pub fn share(&self, share: impl Fn(&Measurement) -> Option<Share>) -> Option<Share> {
        let each = self.near.iter().filter_map(|trial| trial.measurement());
        let each = each.filter_map(|it| Some((share(it)?.0 * it.duration.as_secs_f64(), it.completed as f64)));
        Some(Share((ratio_of_sums(each)? * self.requests_per_second).min(1.0)))
    }

    fn tier_share(&self, name: &str) -> Option<Share> {
        self.share(|measured| *measured.tier_cpu().get(name)?)
    }

    /// The backend tiers, each with the load at which it would fill its CPUs.
    pub fn shared_tiers(&self) -> Option<Vec<SharedTier>> {
        let (names, nearest) = self.near.first().and_then(|it| it.backend_tiers.as_ref().zip(it.measurement()))?;
        let tier = |name: &String| {
            let share = self.tier_share(name).filter(|share| share.0 > 0.0)?;
            Some(SharedTier { name: name.clone(), cpus: nearest.tier_cpu_count(name), fills_at: self.level / share.0 })
        };
        Some(names.iter().filter_map(tier).collect())
    }
}
