//! Compares deployments with a baseline by measuring them in turns. docs/method/compare.md gives the method.

mod broken;
pub(crate) mod doubts;
mod gains;
mod gate;
pub(crate) mod latency;
mod profiles;
mod responses;
mod stored;

use std::collections::BTreeMap;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::results::compare::{
    CandidateResult, CompareResult, ComparedSide, ComparisonOutcome, GateResult, Metric,
};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, Interval};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::Share;

use self::gate::Checked;
pub use self::gate::GateRule;
use self::latency::LatencySamples;
pub use self::stored::{NamedRun, compare_runs};
use crate::capacity::found::{Found, unmet_error};
use crate::driver::replicate::{seconds, trials_of};
use crate::driver::warm_up::WarmUp;
use crate::driver::{Driver, Focus};
use crate::paired::{CapacityRatio, MIN_STARTS, Paired};
use crate::{CapacityQuestion, Question, probe};

/// A gate ends the run early only if its intervals decide it even when this much wider. That is about the width of a
/// confidence sequence, which may be looked at after each start without raising the error rate.
const EARLY_WIDENING: f64 = 1.6;
/// At half its capacity, a server that is one percent slower has about this many percent more latency.
const LATENCY_PER_SPEED: f64 = 2.0;

#[derive(Clone, Debug, PartialEq)]
pub struct CompareQuestion {
    /// The capacity search. Its first SLO is the one compared, and its budget covers the whole question.
    pub search: CapacityQuestion,
    /// The baseline's name and deployment.
    pub baseline: (String, Deployment),
    pub candidates: Vec<(String, Deployment)>,
    pub gate: GateRule,
    /// Each class's share of the workload's requests. Empty if its mix cannot be varied.
    pub class_shares: BTreeMap<String, Share>,
}

/// One candidate against the baseline.
struct Comparison<'a> {
    checked: Checked,
    found: Found<'a>,
    baseline: ComparedSide,
    paired: Paired<'a>,
    /// The part of the half-width of the gate's metric that more trials would not narrow.
    model_error: f64,
}

impl Question for CompareQuestion {
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec> {
        let driver = self.driver(history);
        match (self.fatal_error(history), driver.next_in_replicate(&self.deployments())) {
            (Some(_), _) => Vec::new(),
            (None, round) if !round.is_empty() => round,
            _ => Some(self.another_start(&driver))
                .filter(|round| !round.is_empty() && !self.is_clear(&driver))
                .or_else(|| self.explain_rises(&driver, history))
                .unwrap_or_default(),
        }
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        let driver = self.driver(history);
        let found = driver.slos.as_ref().and_then(|slos| self.result(slos.first()?, &driver, history));
        let result = found.unwrap_or_else(|| too_few_rounds(self.next(history).is_empty()).into());
        CommandResult { error: self.fatal_error(history).or(result.error), ..result }
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.search.resolve(history)
    }
}

/// The error of a run that has nothing to compare.
pub(crate) fn too_few_rounds(has_ended: bool) -> CommandError {
    match has_ended {
        true => ErrorCode::Undecided.with_message("the deployments were never measured under load in the same round"),
        false => ErrorCode::Interrupted.with_message("too few rounds have been measured"),
    }
}

impl CompareQuestion {
    fn all(&self) -> impl Iterator<Item = &(String, Deployment)> {
        std::iter::once(&self.baseline).chain(&self.candidates)
    }

    fn deployments(&self) -> Vec<Deployment> {
        self.all().map(|(_, deployment)| deployment.clone()).collect()
    }

    /// The trials that explain a rise have no part in the comparison.
    fn driver<'a>(&'a self, history: &'a [Trial]) -> Driver<'a> {
        let compared = history.iter().filter(|trial| trial.spec.purpose != TrialPurpose::Inspect).collect();
        Driver { history: compared, ..Driver::new(&self.search, Focus::Compare(self.gate.metric), history) }
    }

    /// The next round that explains why candidates take more CPU time. One that passes the gate needs none.
    fn explain_rises(&self, driver: &Driver, history: &[Trial]) -> Option<Vec<TrialSpec>> {
        let base = Found::of(&driver.history, &self.baseline.1, driver.slos.as_ref()?.first()?, &self.search);
        let has_risen = |named: &&(String, Deployment)| {
            self.comparison(named, &base, &driver.history).is_some_and(|Comparison { checked, .. }| {
                gains::rise(&checked.candidate).is_some() && self.gate.judge(&checked) != Some(GateResult::Passed)
            })
        };
        let risen = Vec::from_iter(self.candidates.iter().filter(has_risen).map(|(_, deployment)| deployment));
        gains::next(driver, (&self.baseline.1, &risen), &self.class_shares, history)
    }

    fn another_start(&self, driver: &Driver) -> Vec<TrialSpec> {
        driver.start_next(&self.deployments())
    }

    /// What goes wrong in explaining a rise does not change the verdict.
    fn fatal_error(&self, history: &[Trial]) -> Option<CommandError> {
        let history = &history[..=history.iter().rposition(|trial| trial.spec.purpose != TrialPurpose::Inspect)?];
        probe::lab_error(history).or_else(|| {
            let (trial, error) = probe::last_unusable(history)?;
            let (name, _) = self.all().find(|(_, deployment)| *deployment == trial.spec.deployment)?;
            Some(error.code.with_message(format!("{name}: {error}")))
        })
    }

    /// Whether the gate is so clear for every candidate that more starts are not needed. Only its own metric counts here: a
    /// loss of throughput also rests on the capacity's estimate, and looking at that after each start would raise the error rate.
    fn is_clear(&self, driver: &Driver) -> bool {
        let (Some(tolerance), Some([slo, ..])) = (self.gate.max_regression, driver.slos.as_deref()) else {
            return false;
        };
        let is_clear = |Comparison { checked, paired, .. }: &Comparison| {
            let widened = checked.candidate.judged_ratio(self.gate.metric).and_then(|ratio| {
                let estimate = ratio.estimate.filter(|_| paired.starts >= MIN_STARTS)?;
                Some(ratio.map(|end| estimate * (end / estimate).powf(EARLY_WIDENING)))
            });
            checked.at_best.max(tolerance.judge(self.gate.metric, widened)) != GateResult::Undecided
        };
        let base = Found::of(&driver.history, &self.baseline.1, slo, &self.search);
        self.candidates
            .iter()
            .all(|named| self.comparison(named, &base, &driver.history).as_ref().is_some_and(is_clear))
    }

    fn comparison<'a>(
        &self,
        (name, deployment): &(String, Deployment),
        base: &Found<'a>,
        history: &[&'a Trial],
    ) -> Option<Comparison<'a>> {
        let (slo, both) = (base.evidence.slo, [&self.baseline.1, deployment]);
        let (paired, found) = (Paired::new(history, both), Found::of(history, deployment, slo, &self.search));
        let CapacityRatio { ratio, model_error, capacity } = paired.capacity([base, &found], &self.search);
        let (throughput, cpu, sides) = (paired.throughput(), paired.cpu(), both.map(|it| trials_of(history, it)));
        let side = |index: usize, name: &String, capacity| ComparedSide {
            name: name.clone(),
            capacity,
            throughput: throughput.map(|(each, _)| each[index]),
            cpu_ms_per_request: cpu.map(|(each, _)| 1e3 * each[index]),
            warm_up_seconds: WarmUp::of(sides[index].iter().copied()).settled_after(),
        };
        let steady = paired.of_kind(|trial| trial.spec.purpose == TrialPurpose::Steady);
        let in_block =
            |block| steady.each_ref().map(|side| Vec::from_iter(side.iter().filter(|it| it.1 == block).map(|it| it.0)));
        let blocks = (0..paired.blocks).map(in_block).filter(|both| both.iter().all(|side| !side.is_empty()));
        let load =
            sides[1].iter().find(|trial| trial.spec.purpose == TrialPurpose::Steady).map(|trial| trial.spec.load);
        let mut latency = load.and_then(|load| LatencySamples::Paired(blocks.collect()).compare(load, slo));
        for ratio in latency.iter_mut().flat_map(|latency| latency.ratios.values_mut()) {
            *ratio = ratio.widened([LATENCY_PER_SPEED * paired.start_error(); 2]);
        }
        let (baseline, side) = (side(0, &self.baseline.0, base.capacity), side(1, name, capacity));
        let cold = baseline.warm_up_seconds.and(side.warm_up_seconds).is_none();
        let candidate = CandidateResult {
            side,
            outcome: if cold { ComparisonOutcome::Undecided } else { ComparisonOutcome::against(1.0, ratio) },
            ratio: Some(ratio),
            throughput_ratio: throughput.map(|(_, ratio)| ratio),
            cpu_ratio: cpu.map(|(_, ratio)| ratio),
            latency,
            broken: None,
            cold,
            cpu_gains: None,
        };
        let checked = self.gate.check(candidate, &sides, slo);
        (paired.starts > 0 || checked.at_best == GateResult::Regression).then_some(Comparison {
            checked,
            found,
            baseline,
            paired,
            model_error: if self.gate.metric == Metric::Capacity { model_error } else { 0.0 },
        })
    }

    fn result(&self, slo: &Slo, driver: &Driver, history: &[Trial]) -> Option<CommandResult> {
        let base = Found::of(&driver.history, &self.baseline.1, slo, &self.search);
        let explained = |named: &(String, Deployment)| {
            let mut it = self.comparison(named, &base, &driver.history)?;
            let gained = |ratio| gains::of(history, [&self.baseline.1, &named.1], &it.baseline, ratio);
            it.checked.candidate.cpu_gains = gains::rise(&it.checked.candidate).and_then(gained);
            Some(it)
        };
        let all: Vec<_> = self.candidates.iter().map(explained).collect::<Option<_>>()?;
        let found = [&base].into_iter().chain(all.iter().map(|it| &it.found));
        let mut doubts =
            doubts::of_each(&Vec::from_iter(self.all().map(|(name, _)| name.clone()).zip(found)), &driver.history);
        let threshold = self.gate.max_regression.map_or(1.0, |tolerance| tolerance.limit(self.gate.metric));
        let wide = |Comparison { checked: Checked { candidate, .. }, model_error, .. }: &Comparison| {
            let ratio: Interval = candidate.ratio_of(self.gate.metric).filter(|_| candidate.broken.is_none())?;
            let has_throughput = candidate.throughput_ratio.is_some_and(|ratio| ratio.estimate.is_some());
            let doubt = match ratio.is_unbounded() && has_throughput && self.gate.metric == Metric::Capacity {
                true => Doubt::no_capacity_ratio(),
                false => doubts::wide(self.gate.metric, ratio, *model_error, threshold, seconds(&driver.history))?,
            };
            Some(if all.len() > 1 { doubt.within(&candidate.side.name) } else { doubt })
        };
        doubts.extend(all.iter().filter_map(wide));
        let (starts, pairs) =
            (all.iter().map(|it| it.paired.starts).min()?, all.iter().map(|it| it.paired.rounds()).min());
        let ended_early = driver.next_in_replicate(&self.deployments()).is_empty()
            && !self.another_start(driver).is_empty()
            && self.is_clear(driver);
        doubts.extend(
            (all.iter().any(|it| it.paired.has_few_starts()) && !ended_early).then(|| Doubt::few_starts(starts)),
        );
        let (slo, baseline) = (slo.clone(), all.first()?.baseline.clone());
        let found = CompareResult {
            slo,
            baseline,
            candidates: Vec::new(),
            pairs,
            starts: Some(starts),
            ended_early,
            gate: None,
        };
        let unmet = unmet_error([&base].into_iter().chain(all.iter().map(|it| &it.found)), "on any of the deployments");
        Some(self.gate.build_result(found, all.into_iter().map(|it| it.checked).collect(), doubts, unmet))
    }
}
