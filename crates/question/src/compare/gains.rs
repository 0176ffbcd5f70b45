//! Explains a rise in CPU time, once the comparison is over: the trials for that, and the endpoints that gained.
//! docs/method/compare.md gives the method.

use std::collections::BTreeMap;

use corewise_model::application_costs::{CpuGain, CpuGains};
use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::reading::Reading;
use corewise_model::results::Interval;
use corewise_model::results::compare::{CandidateResult, ComparedSide, ComparisonOutcome};
use corewise_model::trial::{Instrument, Trial, TrialPurpose, TrialSpec};
use corewise_model::units::{Share, Span};
use corewise_stats::paired::MeanEstimate;

use super::profiles;
use crate::driver::Driver;
use crate::driver::replicate::{replicates, trials_of};
use crate::explain::endpoints::{self, MixSteps};
use crate::explain::{inspection, restart};

/// The time for the endpoints, and that for the profiles, each as a share of the comparison's budget.
const TIME_SHARE: f64 = 0.25;
/// A smaller rise is within the usual difference between two starts of one server.
const MIN_CPU_RATIO: f64 = 1.03;
/// What has less of the whole rise is left out.
const MIN_SHARE_OF_RISE: f64 = 0.1;
const MAX_LISTED: usize = 5;

/// The candidate's CPU time for a request over the baseline's, if that or the loss of capacity is clear.
pub fn rise(candidate: &CandidateResult) -> Option<Interval> {
    let is_worse = candidate.outcome == ComparisonOutcome::Worse;
    let has_risen = |ratio: &Interval| (ratio.low > 1.0 || is_worse) && ratio.estimate_or_low() >= MIN_CPU_RATIO;
    candidate.cpu_ratio.filter(|ratio| has_risen(ratio) && !candidate.cold && candidate.broken.is_none())
}

/// The next round on the `baseline` and on those of the `risen` candidates that are still running beside it.
pub fn next(
    driver: &Driver,
    (baseline, risen): (&Deployment, &[&Deployment]),
    class_shares: &BTreeMap<String, Share>,
    history: &[Trial],
) -> Option<Vec<TrialSpec>> {
    let last = replicates(&driver.history).next_back().filter(|last| last.is_together() && last.planned().is_some())?;
    let is_wanted = |deployment: &&Deployment| *deployment == baseline || risen.contains(deployment);
    let group = Vec::from_iter(last.deployments().into_iter().filter(is_wanted));
    let mut inspected = history.iter().filter(|trial| trial.spec.purpose == TrialPurpose::Inspect);
    if group.len() < 2 || inspected.any(|trial| trial.spec.instrument.is_some() || trial.measurement().is_none()) {
        return None;
    }
    let saturated = &driver.history.iter().rfind(|trial| trial.spec.purpose == TrialPurpose::Saturate)?.spec;
    let Load::Connections(connections) = saturated.load else { return None };
    let (seconds, seed) =
        (TIME_SHARE * driver.budget / group.len() as f64, driver.search.seed.wrapping_add(history.len() as u64));
    let own = trials_of(&Vec::from_iter(history), baseline);
    let step =
        (class_shares.len() > 1).then(|| endpoints::next(baseline, class_shares, &own, connections, seconds, seed));
    let spec = |deployment: &Deployment| {
        let spec = match step.clone().flatten() {
            Some(step) => {
                let turns =
                    (step.duration.as_secs_f64() / saturated.turn.unwrap_or(step.duration).as_secs_f64()).max(1.0);
                TrialSpec { turn: Some(Span::from_secs(step.duration.as_secs_f64() / turns.floor())), ..step }
            }
            None => restart::if_needed(
                inspection::spec(Instrument::Profiler, saturated.load, seconds, seed),
                &trials_of(&driver.history, deployment),
            ),
        };
        TrialSpec { deployment: deployment.clone(), round: Some(history.len()), ..spec }
    };
    Some(group.into_iter().map(spec).collect())
}

/// What gained from the first of `both` to the second. None if they were not inspected.
pub fn of(history: &[Trial], both: [&Deployment; 2], baseline: &ComparedSide, ratio: Interval) -> Option<CpuGains> {
    let inspected = Vec::from_iter(history.iter().filter(|trial| trial.spec.purpose == TrialPurpose::Inspect));
    let sides = both.map(|deployment| trials_of(&inspected, deployment));
    sides[1].first()?;
    let mut gains = CpuGains { endpoints: endpoint_gains(&sides), ..CpuGains::default() };
    let profiled = sides.each_ref().map(|trials| {
        let sound = trials.iter().filter_map(|trial| trial.measurement()).filter(|it| inspection::is_sound(it));
        sound.filter_map(|measured| measured.profile.as_ref()).next()
    });
    match profiled {
        [Some(Reading::Value(before)), Some(Reading::Value(after))] => {
            let backends = sides[1].iter().find_map(|trial| trial.backend_tiers.clone()).unwrap_or_default();
            let cpu = profiles::CpuTotals { baseline_ms: baseline.cpu_ms_per_request?, ratio };
            (gains.tiers, gains.functions) = profiles::gains([before, after], &backends, cpu);
        }
        [Some(Reading::Unavailable(reason)), _] | [_, Some(Reading::Unavailable(reason))] => {
            gains.profile_unavailable = Some(reason.clone());
        }
        _ if !sides.iter().all(|trials| trials.iter().any(|trial| trial.spec.instrument.is_some())) => {
            gains.profile_unavailable = Some("the run ended before both sides were profiled".to_owned());
        }
        _ => {
            gains.profile_unavailable = Some(format!(
                "a profiled trial did not finish, or over {} of its requests failed; try a longer --timeout",
                inspection::MAX_ERROR_SHARE
            ))
        }
    }
    for list in [&mut gains.endpoints, &mut gains.tiers, &mut gains.functions] {
        list.retain(|it| it.gain.estimate_or_low() >= MIN_SHARE_OF_RISE * (ratio.estimate_or_low() - 1.0));
        list.sort_by(|one, other| other.gain.estimate_or_low().total_cmp(&one.gain.estimate_or_low()));
        list.truncate(MAX_LISTED);
    }
    Some(gains)
}

/// The two sides took turns within each step, so the difference in a cycle is free of the machine's changes in speed.
fn endpoint_gains(sides: &[Vec<&Trial>; 2]) -> Vec<CpuGain> {
    let [before, after] = sides.each_ref().map(|trials| MixSteps::of(trials));
    if before.classes != after.classes || before.classes.len() < 2 {
        return Vec::new();
    }
    let cycles = Vec::from_iter(before.costs(None).into_iter().zip(after.costs(None)).filter_map(|(a, b)| a.zip(b)));
    let whole = |costs: &[f64]| costs.iter().zip(&before.classes).map(|(cost, (_, share))| cost * share).sum::<f64>();
    let gain = |(place, (class, share)): (usize, &(String, f64))| {
        let mean = |of: &dyn Fn(&[f64], &[f64]) -> f64| {
            MeanEstimate::of(&Vec::from_iter(cycles.iter().map(|(before, after)| of(before, after))))
        };
        let gain = mean(&|before, after| share * (after[place] - before[place]) / whole(before))?;
        let [baseline_ms, candidate_ms] =
            [mean(&|before, _| before[place])?, mean(&|_, after| after[place])?].map(|it| 1e3 * it.value.max(0.0));
        let found = CpuGain { name: class.clone(), place: None, baseline_ms, candidate_ms, gain: gain.into() };
        profiles::is_significant(gain).then_some(found)
    };
    before.classes.iter().enumerate().filter_map(gain).collect()
}
