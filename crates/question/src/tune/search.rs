//! The screening: short replicates of four deployments at a time, which narrow a case down to a few leaders.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::deployment::Deployment;
use corewise_model::results::Interval;
use corewise_model::results::tune::RankedDeployment;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::units::Share;
use corewise_stats::paired::{MeanEstimate, mean, student_t};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use super::model::EffectModel;
use super::space::{Case, Combination, SMALL_CASE, covering, spread};
use crate::CapacityQuestion;
use crate::driver::MAX_TOGETHER;
use crate::driver::replicate::{Replicate, replicates, seconds, trials_of};
use crate::estimate::Evidence;
use crate::estimate::sample::is_generator_saturated;

/// The screening aims at as many replicates as the case has deployments, divided by this, up to the most.
const DEPLOYMENTS_PER_REPLICATE: f64 = 1.5;
const MAX_REPLICATES: f64 = 80.0;
/// The share of the time in which deployments are spread over the whole case. The rest goes to the leaders.
const EXPLORATION_SHARE: f64 = 0.5;
/// The screening overruns its time by at most this share, while some value has not been measured.
const MAX_OVERRUN: f64 = 0.3;
/// A result counts as at most this far below the best of its replicate, on a log scale. A very bad one would distort the
/// estimates of all that share a value with it.
const MAX_LOG_LOSS: f64 = 1.5;
/// Throughputs do not show what a setting does when all users are connected. So where they alone rank the deployments, a
/// preferred value is given up only for a gain of this much beyond the noise, on a log scale.
const MIN_THROUGHPUT_GAIN: f64 = 0.05;
/// A value is given up when this many deployments with it failed to run, and none ran.
const MAX_FAILURES_PER_VALUE: usize = 4;
/// The number of leaders that share the time after the exploration, and that the result ranks.
const LEADERS: usize = 8;

pub struct Search<'a> {
    pub case: &'a Case,
    preferred: Vec<Option<usize>>,
    /// The gain beyond the noise for which a preferred value is given up.
    least_gain: f64,
    pub model: EffectModel,
    unusable: BTreeSet<Combination>,
    /// The combinations that have had a trial, whether or not they ran.
    pub attempted: BTreeSet<Combination>,
    /// The share of its closed loops in which the generator was at its limit.
    pub capped: Share,
    /// The number of replicates so far, and the seconds that the last one took.
    replicates: (usize, f64),
    has_slo: bool,
    seed: u64,
}

impl<'a> Search<'a> {
    /// `trials` are those of the screening, and `failed` those of any phase that showed a deployment not to run.
    pub fn new(
        case: &'a Case,
        preferred: Vec<Option<usize>>,
        trials: &[&Trial],
        failed: &[&Trial],
        (search, slo): (&CapacityQuestion, Option<&Slo>),
    ) -> Self {
        let (mut model, mut typical) = (EffectModel::new(case), None);
        for (Replicate(trials), slo) in replicates(trials).filter_map(|replicate| Some((replicate, slo?))) {
            // The machine's pauses hit at random, so only the steady causes of the capacity are ranked.
            let reading = |deployment: &Deployment| {
                let evidence = Evidence::new(trials_of(trials, deployment), slo, search.scale);
                let steady = evidence.estimator().map_or_else(|| mean_throughput(&evidence), |it| it.point().steady);
                // Among those that meet the SLO at no load, the faster is the nearer to meeting it.
                let level =
                    steady.min(2.0 * evidence.throughput().max(evidence.heaviest())).max(evidence.throughput() / 20.0);
                Some((case.combination(deployment)?, level.ln())).filter(|_| !evidence.trials.is_empty())
            };
            let deployments = BTreeSet::from_iter(trials.iter().map(|trial| &trial.spec.deployment));
            let mut readings: Vec<_> = deployments.into_iter().filter_map(reading).collect();
            let Some(best) = readings.iter().map(|(_, log)| *log).filter(|log| log.is_finite()).reduce(f64::max) else {
                continue;
            };
            readings.iter_mut().for_each(|(_, log)| *log = log.max(best - MAX_LOG_LOSS) - *typical.get_or_insert(best));
            model.observe(&readings);
        }
        model.refit();
        let combinations =
            |trials: &[&Trial]| trials.iter().filter_map(|trial| case.combination(&trial.spec.deployment)).collect();
        let closed = trials
            .iter()
            .filter(|trial| trial.spec.purpose == TrialPurpose::Saturate)
            .filter_map(|it| it.measurement());
        let capped =
            Share::of(closed.clone().filter(|it| is_generator_saturated(it)).count() as f64, closed.count() as f64);
        let last = replicates(trials)
            .next_back()
            .map_or(0.0, |last| seconds(last.0.iter().filter(|it| it.measurement().is_some())));
        let (unusable, attempted, replicates) =
            (combinations(failed), combinations(trials), (replicates(trials).count(), last));
        let has_capacities = trials.iter().any(|trial| trial.spec.purpose == TrialPurpose::Screen);
        Self {
            case,
            preferred,
            least_gain: if has_capacities { 0.0 } else { MIN_THROUGHPUT_GAIN },
            model,
            unusable,
            attempted,
            capped,
            replicates,
            has_slo: slo.is_some(),
            seed: search.seed,
        }
    }

    /// The deployments of the next replicate and its seconds, given the screening's `budget` and what is `left` of it.
    pub fn next_group(&self, budget: f64, left: f64) -> Option<(Vec<Deployment>, f64)> {
        let ((count, last), case) = (self.replicates, self.case);
        // In a small case each is measured whatever the time, since only the screening's choice can win.
        let is_first_pass = case.size() <= SMALL_CASE && count as u64 <= case.size();
        let is_required =
            is_first_pass && case.points().any(|it| self.model.readings_of(&it) == 0 && self.may_run(&it));
        let has_new_value = |combo: Combination| self.model.has_new_value(&combo) && self.may_run(&combo);
        let is_uncovered = self.model.tried().next().is_some_and(|tried| case.neighbours(tried).any(has_new_value));
        if count > 0 && !is_required && left + if is_uncovered { MAX_OVERRUN * budget } else { 0.0 } <= 0.7 * last {
            return None;
        }
        let mut random = Pcg64Mcg::seed_from_u64(self.seed ^ count as u64);
        // The leader is in every replicate, which links them. The baseline runs until relative limits are resolved on it.
        let is_start = count == 0 || !self.has_slo;
        let mut group = if is_start { vec![Case::start(&self.preferred)] } else { self.leaders(1) };
        let known = Vec::from_iter(self.model.tried().chain(&self.unusable).chain(&group).cloned());
        let spent = 1.0 - left / budget;
        let mut wanted = covering(known.clone(), &case.knobs, &mut random).split_off(known.len());
        if case.size() <= SMALL_CASE {
            wanted.extend(case.points().filter(|combo| !known.contains(combo)));
        } else if spent < EXPLORATION_SHARE {
            let values = Vec::from_iter(case.knobs.iter().map(|knob| Vec::from_iter(0..knob.values.len())));
            wanted
                .extend(spread(known.clone(), known.len() + MAX_TOGETHER, &values, &mut random).split_off(known.len()));
        }
        let mut leaders = self.leaders(LEADERS);
        leaders.sort_by_cached_key(|combo| self.model.readings_of(combo));
        for combo in wanted.into_iter().chain(leaders).filter(|combo| self.may_run(combo)) {
            if !group.contains(&combo) {
                group.push(combo);
            }
        }
        let deployment =
            |combo: &Combination| if case.is_baseline(combo) { case.baseline.clone() } else { case.deployment(combo) };
        let mut group: Vec<_> = group.iter().map(deployment).collect();
        if is_start {
            group.retain(|deployment| *deployment != case.baseline);
            group.insert(0, case.baseline.clone());
        }
        group.truncate(MAX_TOGETHER);
        let seconds =
            0.6 * budget / (case.size() as f64 / DEPLOYMENTS_PER_REPLICATE).min(MAX_REPLICATES).floor().max(1.0);
        (group.len() > 1).then_some((group, seconds))
    }

    fn may_run(&self, combo: &Combination) -> bool {
        let is_given_up = |knob: usize| {
            let shares_it = |other: &&Combination| other[knob] == combo[knob];
            self.unusable.iter().filter(shares_it).count() >= MAX_FAILURES_PER_VALUE
                && !self.model.tried().any(|other| shares_it(&other))
        };
        self.unusable.is_empty() || !(self.unusable.contains(combo) || (0..combo.len()).any(is_given_up))
    }

    /// The best combinations by the model, tried or not. It explores their neighbours until no new leader appears.
    pub fn leaders(&self, count: usize) -> Vec<Combination> {
        let score = |combo: &Combination| self.model.score(combo, &self.preferred, self.least_gain);
        let start = [Case::start(&self.preferred)];
        let mut known: BTreeMap<_, _> =
            self.model.tried().cloned().chain(start).map(|combo| (combo.clone(), (score(&combo), false))).collect();
        loop {
            let mut ranked: Vec<_> = known.iter().collect();
            ranked.sort_by(|one, other| other.1.0.total_cmp(&one.1.0));
            let runs = ranked.iter().filter(|(combo, _)| self.may_run(combo)).take(count);
            let leaders: Vec<_> = runs.map(|(combo, _)| Combination::clone(combo)).collect();
            let frontier = leaders.iter().chain(ranked.first().map(|(combo, _)| *combo));
            let fresh: Vec<_> = frontier.filter(|combo| !known[*combo].1).cloned().collect();
            if fresh.is_empty() {
                return leaders;
            }
            for combo in fresh {
                for neighbour in self.case.neighbours(&combo) {
                    known.entry(neighbour).or_insert_with_key(|neighbour| (score(neighbour), false));
                }
                known.entry(combo).and_modify(|(_, is_explored)| *is_explored = true);
            }
        }
    }

    /// The leaders, each relative to the first, without those that have an untried value. Empty if there was no search.
    pub fn ranking(&self) -> Vec<RankedDeployment> {
        let mut leaders = if self.model.tried().len() > 1 { self.leaders(LEADERS) } else { Vec::new() };
        leaders.retain(|combo| !self.model.has_new_value(combo));
        let ranked = |combo: &Combination| {
            let value = self.model.estimate(combo) - self.model.estimate(&leaders[0]);
            let half_width = if *combo == leaders[0] {
                0.0
            } else {
                student_t(self.model.degrees_of_freedom()) * self.model.error(combo, &leaders[0])
            };
            RankedDeployment {
                settings: self.case.settings(combo),
                ratio: Interval::of_logs(MeanEstimate { value, half_width }),
            }
        };
        leaders.iter().map(ranked).collect()
    }
}

/// The mean throughput of the closed loops, as a load. Zero if there are none.
fn mean_throughput(evidence: &Evidence) -> f64 {
    let closed = evidence.trials.iter().filter(|trial| !trial.spec.load.is_paced()).filter_map(|it| it.measurement());
    mean(closed.map(|measured| measured.achieved().0)).max(0.0) / evidence.scale.requests_per_level
}
