//! Which deployment is best: a search chooses one, and fresh pairs with the baseline confirm it or not. docs/tune.md
//! gives the method.

mod budget;
mod conclusion;
mod effects;
mod model;
mod search;
mod space;

use corewise_model::answer::{Answer, Problem};
use corewise_model::deployment::Deployment;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec};
use corewise_model::tune::Yardstick;

use self::budget::LEAST_ROUNDS;
use self::search::Search;
use self::space::Point;
pub use self::space::{Case, Knob, with};
use crate::compare::rig::Rig;
use crate::compare::rounds::{self, Rounds};
use crate::compare::script::{Script, Stop, Unfit, ended};
use crate::{CapacityQuestion, Lab, Question};

/// In a case of no more deployments, all are measured in pairs.
const FEW: u64 = 4;
/// So many leaders may fail to run before the baseline is left without a challenger.
const RESERVES: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub struct TuneQuestion {
    /// Its first goal is the objective, and its budget is for everything.
    pub search: CapacityQuestion,
    pub cases: Vec<Case>,
    /// The workload's key in which alone the cases differ, if there is to be a policy.
    pub policy_key: Option<String>,
}

/// How far a play has come.
#[derive(Default)]
struct Progress<'a> {
    legs: Vec<Leg<'a>>,
    skipped: Vec<Unfit>,
}

/// The work on one case.
struct Leg<'a> {
    search: Search<'a>,
    /// The search's choice. Only this one can win, so that the pairs test a single claim.
    challenger: Option<Point>,
    /// All that are measured in pairs with the baseline, the challenger first.
    rivals: Vec<Point>,
    effects: Option<Rounds>,
    pairs: Rounds,
}

impl Question for TuneQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        self.play(&mut Script::replay(history, self.search.seed), &mut Progress::default()).err()?.wanted()
    }

    fn conclude(&self, history: &[Trial]) -> Answer {
        self.answer(Script::replay(history, self.search.seed)).unwrap_or_else(Answer::from)
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        let opened = self.open(&mut Script::replay(history, self.search.seed), self.cases.first()?);
        opened.ok().map(|(rig, _)| vec![rig.slo])
    }

    fn pursue(&self, lab: &mut dyn Lab, history: Vec<Trial>) -> Result<Answer, Problem> {
        self.answer(Script::live(history, self.search.seed, lab))
    }
}

impl TuneQuestion {
    fn answer(&self, mut script: Script) -> Result<Answer, Problem> {
        let mut progress = Progress::default();
        let end = self.play(&mut script, &mut progress);
        ended(conclusion::answer(self, &progress, &script), end)
    }

    /// The first case's rig, and the seconds that the run was planned for.
    fn open(&self, script: &mut Script, first: &Case) -> Result<(Rig, f64), Stop> {
        let planned = script.begin(&first.baseline, self.search.budget)?;
        Ok((self.rig(script, first, &self.search, planned)?, planned))
    }

    fn rig(&self, script: &mut Script, case: &Case, search: &CapacityQuestion, planned: f64) -> Result<Rig, Stop> {
        let search = CapacityQuestion { scale: case.scale, ..search.clone() };
        Rig::open(script, &search, &case.baseline, self.trial_seconds(planned))
    }

    fn play<'a>(&'a self, script: &mut Script, progress: &mut Progress<'a>) -> Result<(), Stop> {
        let Some(first) = self.cases.first() else { return Ok(()) };
        let (first_rig, planned) = self.open(script, first)?;
        let seconds = self.seconds_to_choose(&first_rig, planned);
        for (index, case) in self.cases.iter().enumerate() {
            let rig = match index {
                0 => first_rig.clone(),
                _ if probed(script, case.baseline.clone(), &mut progress.skipped)?.is_none() => continue,
                _ => self.rig(script, case, &first_rig.search, planned)?,
            };
            self.choose(script, progress, case, rig, seconds)?;
        }
        self.match_up(script, progress)?;
        let Progress { legs, skipped } = progress;
        let budget = self.search.budget.as_secs_f64() + legs.iter().map(|leg| leg.search.lost).sum::<f64>();
        rounds::repeat(script, (LEAST_ROUNDS, budget), |script| {
            legs.iter_mut().try_for_each(|leg| play_round(&mut leg.pairs, script, skipped))
        })
    }

    /// Finds a case's challenger within so many seconds.
    fn choose<'a>(
        &self,
        script: &mut Script,
        Progress { legs, skipped }: &mut Progress<'a>,
        case: &'a Case,
        rig: Rig,
        seconds: f64,
    ) -> Result<(), Stop> {
        // A policy should not change deployments from one mix to the next for nothing.
        let last = legs.last().filter(|_| self.policy_key.is_some());
        let carried = last.and_then(|last| case.locate(&last.search.case.settings(last.challenger.as_ref()?)));
        let favoured = case.knobs.iter().map(|knob| knob.favoured).collect();
        let mut search = Search::new(case, carried.map_or(favoured, |point| point.into_iter().map(Some).collect()));
        let for_effects = self.seconds_for_effects(case, seconds);
        if case.has_a_choice() {
            search.run(script, &rig, seconds - for_effects, skipped)?;
        }
        let mut challenger = None;
        for point in search.choices(RESERVES).into_iter().filter(|point| !case.is_baseline(point)) {
            if probed(script, case.deployment(&point), skipped)?.is_some() {
                challenger = Some(point);
                break;
            }
        }
        let effects = challenger.as_ref().map(|point| effects::measure(script, &rig, case, point, for_effects));
        let (effects, rivals) = (effects.transpose()?.flatten(), Vec::from_iter(challenger.clone()));
        legs.push(Leg { search, challenger, rivals, effects, pairs: Rounds::new(rig, Yardstick::Capacity, []) });
        Ok(())
    }

    /// Settles who is measured in each case: for a policy, the challengers of all mixes.
    fn match_up(&self, script: &mut Script, Progress { legs, skipped }: &mut Progress) -> Result<(), Stop> {
        let for_policy = legs.iter().filter(|_| self.policy_key.is_some());
        let challengers: Vec<_> =
            for_policy.filter_map(|leg| Some(leg.search.case.settings(leg.challenger.as_ref()?))).collect();
        for leg in legs {
            let case = leg.search.case;
            let all = case.points().take(if case.size() <= FEW { FEW as usize } else { 0 });
            for point in challengers.iter().filter_map(|settings| case.locate(settings)).chain(all) {
                let deployment = case.deployment(&point);
                let is_settled = case.is_baseline(&point)
                    || leg.rivals.contains(&point)
                    || skipped.iter().any(|unfit| unfit.deployment == deployment);
                if !is_settled && probed(script, deployment, skipped)?.is_some() {
                    leg.rivals.push(point);
                }
            }
            let rivals = leg.rivals.iter().map(|point| case.deployment(point));
            let deployments = std::iter::once(case.baseline.clone()).chain(rivals);
            leg.pairs = Rounds::new(leg.pairs.rig.clone(), Yardstick::Capacity, deployments);
        }
        Ok(())
    }
}

/// The deployment, unless it does not start or answer.
fn probed(script: &mut Script, deployment: Deployment, skipped: &mut Vec<Unfit>) -> Result<Option<Deployment>, Stop> {
    match script.probe(&deployment) {
        Err(Stop::Unfit(unfit)) => {
            skipped.push(*unfit);
            Ok(None)
        }
        other => other.map(|_| Some(deployment)),
    }
}

/// Plays a round, which goes on without any but its first subject.
fn play_round(rounds: &mut Rounds, script: &mut Script, skipped: &mut Vec<Unfit>) -> Result<(), Stop> {
    loop {
        match rounds.play(script) {
            Err(Stop::Unfit(unfit)) if unfit.deployment != rounds.subjects[0].deployment => {
                rounds.subjects.retain(|subject| subject.deployment != unfit.deployment);
                skipped.push(*unfit);
            }
            other => return other,
        }
    }
}
