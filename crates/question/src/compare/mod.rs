//! Whether deployments differ from a baseline, by measuring them in turns. docs/compare.md gives the method.

mod gate;
pub(crate) mod latency;
pub(crate) mod reading;
pub(crate) mod rig;
pub(crate) mod rounds;
pub(crate) mod script;
mod stored;

use corewise_model::answer::{Answer, Problem};
use corewise_model::compare::{Candidate, CompareConclusion, CompareDoubt, Side, Standing, Tolerance};
use corewise_model::deployment::Deployment;
use corewise_model::doubt::Caveat;
use corewise_model::slo::{Clause, Slo};
use corewise_model::tally::Tally;
use corewise_model::trial::{Trial, TrialSpec};
use corewise_model::tune::Yardstick;
use corewise_model::units::Span;
use corewise_model::verdict::Verdict;

use self::latency::Samples;
use self::rig::Rig;
use self::rounds::{Rounds, Subject};
use self::script::{Script, Stop, ended};
pub use self::stored::{Stored, compare_runs};
use crate::{CapacityQuestion, Lab, Question};

/// They run whatever the budget: one to find the common load, and two for an interval.
const LEAST_ROUNDS: usize = 3;
/// A turn is a reading and a trial under the common load.
const READINGS_PER_TURN: f64 = 1.3;

#[derive(Clone, Debug, PartialEq)]
pub struct CompareQuestion {
    /// Its first goal is the objective, and its budget is for everything.
    pub search: CapacityQuestion,
    /// Each with its name.
    pub baseline: (String, Deployment),
    pub candidates: Vec<(String, Deployment)>,
    pub max_regression: Option<Tolerance>,
}

impl Question for CompareQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        self.play(&mut Script::replay(history, self.search.seed), &mut None).err()?.wanted()
    }

    fn conclude(&self, history: &[Trial]) -> Answer {
        self.answer(Script::replay(history, self.search.seed)).unwrap_or_else(Answer::from)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.open(&mut Script::replay(history, self.search.seed)).ok().map(|rig| vec![rig.slo])
    }

    fn pursue(&self, lab: &mut dyn Lab, history: Vec<Trial>) -> Result<Answer, Problem> {
        self.answer(Script::live(history, self.search.seed, lab))
    }
}

impl CompareQuestion {
    /// About how long it will take: the budget, or more if that has no room for the least rounds.
    pub fn expected(&self) -> Span {
        let budget = self.search.budget.as_secs_f64();
        let rig = Rig::foreseen(&self.search, self.trial_seconds(budget));
        let steady = (LEAST_ROUNDS - 1) as f64 * rig.cost_of_paced();
        let each = rig.cost_of_probe() + rounds::cost_of_first(&rig, LEAST_ROUNDS) + steady;
        Span::from_secs(budget.max(rig.cost_of_opening() + each * self.all().count() as f64))
    }

    fn trial_seconds(&self, planned: f64) -> f64 {
        rounds::trial_seconds(planned, READINGS_PER_TURN * self.all().count() as f64)
    }

    fn all(&self) -> impl Iterator<Item = &(String, Deployment)> {
        std::iter::once(&self.baseline).chain(&self.candidates)
    }

    fn open(&self, script: &mut Script) -> Result<Rig, Stop> {
        let planned = script.begin(&self.baseline.1, self.search.budget)?;
        Rig::open(script, &self.search, &self.baseline.1, self.trial_seconds(planned))
    }

    fn play(&self, script: &mut Script, played: &mut Option<Rounds>) -> Result<(), Stop> {
        let rig = self.open(script)?;
        self.candidates.iter().try_for_each(|(_, deployment)| script.probe(deployment).map(drop))?;
        let deployments = self.all().map(|(_, deployment)| deployment.clone());
        let rounds = played.insert(Rounds::new(rig, Yardstick::Capacity, deployments).with_latency());
        rounds::repeat(script, (LEAST_ROUNDS, self.search.budget.as_secs_f64()), |script| rounds.play(script))
    }

    fn answer(&self, mut script: Script) -> Result<Answer, Problem> {
        let mut rounds = None;
        let mut end = self.play(&mut script, &mut rounds);
        if let Err(Stop::Unfit(unfit)) = &mut end
            && let Some((name, _)) = self.all().find(|(_, deployment)| *deployment == unfit.deployment)
        {
            unfit.problem.message.insert_str(0, &format!("{name}: "));
        }
        let found = rounds.and_then(|rounds| self.found(&rounds, &script));
        ended(found.unwrap_or(Answer::new(None, Vec::new(), None)), end)
    }

    fn found(&self, rounds: &Rounds, script: &Script) -> Option<Answer> {
        let (base, slo, trials) = (rounds.subjects.first()?, &rounds.rig.slo, script.trials());
        let named = || self.all().map(|(name, _)| name).zip(&rounds.subjects);
        let side = |name: &String, subject| Side { name: name.clone(), capacity: rounds.capacity(subject) };
        let candidate = |(name, subject): (_, &Subject)| {
            let ratio = rounds.ratio(subject, base)?;
            let pairs = base.steady.iter().zip(&subject.steady);
            let measured =
                pairs.filter_map(|(&one, &other)| Some([trials[one].measurement()?, trials[other].measurement()?]));
            let load = base.steady.first().map(|&index| trials[index].spec.load);
            let latency = load.and_then(|load| Samples::Paired(measured.collect()).compare(load, slo));
            let side = Side { name: String::clone(name), capacity: rounds.capacity(subject) };
            Some(Candidate { side, outcome: Standing::against(1.0, ratio), ratio: Some(ratio), latency })
        };
        let candidates: Vec<_> = named().skip(1).map(candidate).collect::<Option<_>>()?;
        let bounds: Vec<_> = named().map(|(name, subject)| (name.clone(), rounds.bound(subject))).collect();
        let mut doubts = rounds::capped(&bounds);
        doubts.extend(rounds.doubts(&Vec::from_iter(self.all().map(|(name, _)| name.clone())), trials));
        let carrying = named().filter(|(_, subject)| rounds.capacity(subject).is_some());
        doubts.extend(carrying.filter_map(|(name, subject)| unsteady(name, subject, slo, trials)));
        let par = 1.0 - self.max_regression.map_or(0.0, |tolerance| tolerance.0.0);
        let wide = |candidate: &Candidate| {
            let doubt = rounds::wide(candidate.ratio?, par, script.spent)?;
            Some(if candidates.len() > 1 { doubt.within(&candidate.side.name) } else { doubt })
        };
        doubts.extend(candidates.iter().filter_map(wide));
        let baseline = side(&self.baseline.0, base);
        let found = CompareConclusion { slo: slo.clone(), baseline, candidates, pairs: Some(rounds.count), gate: None };
        Some(gate::answer(found, doubts, self.max_regression))
    }
}

/// Most short trials fall between rare stalls, but all those under the common load together do not.
fn unsteady(name: &str, subject: &Subject, slo: &Slo, trials: &[Trial]) -> Option<Caveat> {
    let steady = || subject.steady.iter().map(|&index| &trials[index]);
    let failed = steady().filter(|trial| trial.verdict(slo) == Verdict::Fail).count();
    let breaks = |clause: &Clause| {
        let tallies = steady().filter_map(Trial::measurement).map(|measured| measured.excused(clause.class.as_deref()));
        !clause.test.holds(&Tally::sum(&Vec::from_iter(tallies)))
    };
    let load = steady().next()?.spec.load;
    let is_erratic = failed >= 2 && slo.clauses.iter().any(breaks);
    is_erratic.then(|| CompareDoubt::Unsteady { name: name.to_owned(), load }.into())
}
