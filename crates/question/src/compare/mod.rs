//! Compares deployments with a baseline by measuring them in alternation. docs/method/compare.md gives the method.

pub(crate) mod driver;
mod gate;
pub(crate) mod latency;
pub(crate) mod reading;
pub(crate) mod rounds;
pub(crate) mod runner;
mod stored;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::results::compare::{CandidateResult, CompareResult, ComparedSide, ComparisonOutcome, Tolerance};
use corewise_model::results::tune::EffectMetric;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::slo::{Clause, Slo};
use corewise_model::tally::Tally;
use corewise_model::trial::{Trial, TrialSpec};
use corewise_model::units::Span;
use corewise_model::verdict::Verdict;

use self::driver::{Driver, Stop, finish};
use self::latency::LatencySamples;
use self::rounds::{Rounds, Variant};
use self::runner::TrialRunner;
pub use self::stored::{NamedRun, compare_runs};
use crate::{CapacityQuestion, Lab, Question};

/// The rounds that run whatever the budget: one to find the common load, and two for a confidence interval.
const MIN_ROUNDS: usize = 3;
/// The cost of one deployment's turn in a round, in readings: one reading, and one trial under the common load.
const READINGS_PER_TURN: f64 = 1.3;

#[derive(Clone, Debug, PartialEq)]
pub struct CompareQuestion {
    /// The capacity search. Its first SLO is the one compared, and its budget covers the whole question.
    pub search: CapacityQuestion,
    /// The baseline's name and deployment.
    pub baseline: (String, Deployment),
    pub candidates: Vec<(String, Deployment)>,
    pub max_regression: Option<Tolerance>,
    pub metric: corewise_model::results::compare::Metric,
    pub allows_size_change: bool,
}

impl Question for CompareQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        self.drive(&mut Driver::replay(history, self.search.seed), &mut None).err()?.next_trial()
    }

    fn conclude(&self, history: &[Trial]) -> CommandResult {
        self.drive_and_conclude(Driver::replay(history, self.search.seed)).unwrap_or_else(CommandResult::from)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.open(&mut Driver::replay(history, self.search.seed)).ok().map(|runner| vec![runner.slo])
    }

    fn run_to_end(&self, lab: &mut dyn Lab, history: Vec<Trial>) -> Result<CommandResult, CommandError> {
        self.drive_and_conclude(Driver::live(history, self.search.seed, lab))
    }
}

impl CompareQuestion {
    /// The expected duration: the budget, or more if the minimum number of rounds does not fit in it.
    pub fn expected_duration(&self) -> Span {
        let budget = self.search.budget.as_secs_f64();
        let runner = TrialRunner::for_estimates(&self.search, self.trial_seconds(budget));
        let steady = (MIN_ROUNDS - 1) as f64 * runner.cost_of_paced();
        let each = runner.cost_of_probe() + rounds::cost_of_first(&runner, MIN_ROUNDS) + steady;
        Span::from_secs(budget.max(runner.cost_of_opening() + each * self.all().count() as f64))
    }

    fn trial_seconds(&self, planned: f64) -> f64 {
        rounds::trial_seconds(planned, READINGS_PER_TURN * self.all().count() as f64)
    }

    fn all(&self) -> impl Iterator<Item = &(String, Deployment)> {
        std::iter::once(&self.baseline).chain(&self.candidates)
    }

    fn open(&self, driver: &mut Driver) -> Result<TrialRunner, Stop> {
        let planned = driver.begin(&self.baseline.1, self.search.budget)?;
        TrialRunner::open(driver, &self.search, &self.baseline.1, self.trial_seconds(planned))
    }

    fn drive(&self, driver: &mut Driver, progress: &mut Option<Rounds>) -> Result<(), Stop> {
        let runner = self.open(driver)?;
        self.candidates.iter().try_for_each(|(_, deployment)| driver.probe(deployment).map(drop))?;
        let deployments = self.all().map(|(_, deployment)| deployment.clone());
        let rounds = progress.insert(Rounds::new(runner, EffectMetric::Capacity, deployments));
        rounds.compares_latency = true;
        rounds::repeat(driver, (MIN_ROUNDS, self.search.budget.as_secs_f64()), |driver| rounds.run_round(driver))
    }

    fn drive_and_conclude(&self, mut driver: Driver) -> Result<CommandResult, CommandError> {
        let mut rounds = None;
        let mut end = self.drive(&mut driver, &mut rounds);
        if let Err(Stop::Unusable(unusable)) = &mut end
            && let Some((name, _)) = self.all().find(|(_, deployment)| *deployment == unusable.deployment)
        {
            unusable.error.message.insert_str(0, &format!("{name}: "));
        }
        let found = rounds.and_then(|rounds| self.result_so_far(&rounds, &driver));
        finish(found.unwrap_or(CommandResult::new(None, Vec::new(), None)), end)
    }

    fn result_so_far(&self, rounds: &Rounds, driver: &Driver) -> Option<CommandResult> {
        let (base, slo, trials) = (rounds.variants.first()?, &rounds.runner.slo, driver.trials());
        let named = || self.all().map(|(name, _)| name).zip(&rounds.variants);
        let side = |name: &String, variant: &Variant| ComparedSide {
            name: name.clone(),
            capacity: rounds.capacity(variant),
            throughput: None,
            cpu_ms_per_request: None,
            warm_up_seconds: None,
        };
        let candidate = |(name, variant): (&String, &Variant)| {
            let ratio = rounds.ratio(variant, base)?;
            let pairs = base.steady.iter().zip(&variant.steady);
            let measured =
                pairs.filter_map(|(&one, &other)| Some([trials[one].measurement()?, trials[other].measurement()?]));
            let load = base.steady.first().map(|&index| trials[index].spec.load);
            let latency = load.and_then(|load| LatencySamples::Paired(measured.collect()).compare(load, slo));
            let side = side(name, variant);
            Some(CandidateResult {
                side,
                outcome: ComparisonOutcome::against(1.0, ratio),
                ratio: Some(ratio),
                latency,
                throughput_ratio: None,
                cpu_ratio: None,
                broken: None,
            })
        };
        let candidates: Vec<_> = named().skip(1).map(candidate).collect::<Option<_>>()?;
        let bounds: Vec<_> = named().map(|(name, variant)| (name.clone(), rounds.bound(variant))).collect();
        let mut doubts = rounds::capped(&bounds);
        doubts.extend(rounds.doubts(&Vec::from_iter(self.all().map(|(name, _)| name.clone())), trials));
        let with_capacity = named().filter(|(_, variant)| rounds.capacity(variant).is_some());
        doubts.extend(with_capacity.filter_map(|(name, variant)| unsteady(name, variant, slo, trials)));
        let threshold = 1.0 - self.max_regression.map_or(0.0, |tolerance| tolerance.0.0);
        let wide = |candidate: &CandidateResult| {
            let doubt = rounds::wide(candidate.ratio?, threshold, driver.spent)?;
            Some(if candidates.len() > 1 { doubt.within(&candidate.side.name) } else { doubt })
        };
        doubts.extend(candidates.iter().filter_map(wide));
        let baseline = side(&self.baseline.0, base);
        let found = CompareResult {
            slo: slo.clone(),
            baseline,
            candidates,
            pairs: Some(rounds.count),
            gate: None,
            starts: None,
            ended_early: false,
        };
        Some(gate::build_result(found, doubts, self.max_regression))
    }
}

/// Doubts a deployment that breaks the SLO under the common load. Most short trials miss a rare stall, but all of them
/// together do not.
fn unsteady(name: &str, variant: &Variant, slo: &Slo, trials: &[Trial]) -> Option<Doubt> {
    let steady = || variant.steady.iter().map(|&index| &trials[index]);
    let failed = steady().filter(|trial| trial.verdict(slo) == Verdict::Fail).count();
    let breaks = |clause: &Clause| {
        let tallies =
            steady().filter_map(Trial::measurement).map(|measured| measured.lag_corrected(clause.class.as_deref()));
        !clause.condition.holds(&Tally::sum(&Vec::from_iter(tallies)))
    };
    let load = steady().next()?.spec.load;
    let is_erratic = failed >= 2 && slo.clauses.iter().any(breaks);
    is_erratic.then(|| Doubt::unsteady(name, load))
}
