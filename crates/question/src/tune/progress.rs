//! What a tuning run has measured so far in each case, and which deployments it has chosen from that.

use corewise_model::deployment::Deployment;
use corewise_model::trial::{Trial, TrialPurpose, TunePhase};

use super::question::TuneQuestion;
use super::search::Search;
use super::space::{Case, Combination, SMALL_CASE};
use crate::driver::replicate::{is_breakdown, seconds};
use crate::{CapacityQuestion, probe};

/// This many leaders may fail to run before the baseline is left without a challenger.
const MAX_CHALLENGERS: usize = 6;

pub struct CaseProgress<'a> {
    pub case: &'a Case,
    /// The question's search, with the case's workload.
    pub search: CapacityQuestion,
    all: Vec<&'a Trial>,
    /// The trials that showed a deployment not to run.
    pub failed: Vec<&'a Trial>,
}

/// Older runs have no phases, and confirmed in pairs.
fn phase_of(trial: &Trial) -> TunePhase {
    trial.spec.phase.unwrap_or(if trial.spec.purpose == TrialPurpose::Pair {
        TunePhase::Confirm
    } else {
        TunePhase::Screen
    })
}

/// The trials in which a deployment did not start, or broke down for the second time before the baseline ever did. A
/// breakdown ends the replicate of all that ran beside it.
fn failures<'a>(all: &[&'a Trial], baseline: &Deployment) -> Vec<&'a Trial> {
    let mut broken = Vec::new();
    let has_failed = |trial: &&'a Trial| {
        if probe::unusable(trial).is_some() {
            return true;
        } else if !is_breakdown(trial) {
            return false;
        }
        broken.push(&trial.spec.deployment);
        !broken.contains(&baseline) && broken.iter().filter(|it| ***it == trial.spec.deployment).count() == 2
    };
    all.iter().copied().filter(has_failed).collect()
}

impl<'a> CaseProgress<'a> {
    pub fn trials(&self, phase: TunePhase) -> Vec<&'a Trial> {
        self.all.iter().copied().filter(|trial| phase_of(trial) == phase).collect()
    }

    pub fn is_usable(&self, deployment: &Deployment) -> bool {
        self.failed.iter().all(|trial| trial.spec.deployment != *deployment)
    }

    /// The seconds lost on deployments that do not run. The budget excludes them, since one that hangs would use it all.
    pub fn lost(&self, phase: TunePhase) -> f64 {
        seconds(self.failed.iter().filter(|trial| phase_of(trial) == phase))
    }
}

impl TuneQuestion {
    pub(super) fn progress<'a>(&'a self, history: &'a [Trial]) -> Vec<CaseProgress<'a>> {
        let of_case = |case: &'a Case| {
            let all: Vec<_> = history.iter().filter(|trial| case.has(&trial.spec.deployment)).collect();
            let failed = failures(&all, &case.baseline);
            CaseProgress { case, search: CapacityQuestion { scale: case.scale, ..self.search.clone() }, all, failed }
        };
        self.cases.iter().map(of_case).collect()
    }

    /// Whether a screening chooses the case's challenger. A few deployments all challenge the baseline, and have the whole
    /// time for that, unless a policy is to carry its choice from one mix to the next.
    pub(super) fn is_screened(&self, case: &Case) -> bool {
        case.has_a_choice() && (case.size() > SMALL_CASE || self.policy_key.is_some())
    }

    /// The screening of one case, so far.
    pub(super) fn screening<'a>(&self, cases: &[CaseProgress<'a>], index: usize, history: &[Trial]) -> Search<'a> {
        let (state, slos) = (&cases[index], self.search.resolve(history).unwrap_or_default());
        // A policy should not change deployments from one mix to the next without a gain.
        let last = index.checked_sub(1).filter(|_| self.policy_key.is_some());
        let carried = last
            .and_then(|last| state.case.locate(&cases[last].case.settings(&self.challenger(cases, last, history)?)));
        let preferred = state.case.knobs.iter().map(|knob| knob.preferred).collect();
        let preferred = carried.map_or(preferred, |combo| combo.into_iter().map(Some).collect());
        Search::new(
            state.case,
            preferred,
            &state.trials(TunePhase::Screen),
            &state.failed,
            (&state.search, slos.first()),
        )
    }

    /// The screening's choice. After a screening only this one can win, so that the confirmation tests a single claim.
    pub(super) fn challenger(&self, cases: &[CaseProgress], index: usize, history: &[Trial]) -> Option<Combination> {
        let (state, confirmed) = (&cases[index], cases[index].trials(TunePhase::Confirm));
        let search = self.screening(cases, index, history);
        let mut leaders = search.leaders(MAX_CHALLENGERS);
        // An older run's choice stands, whatever its screening would give now.
        let mut older: Vec<_> = confirmed
            .iter()
            .filter(|it| it.spec.phase.is_none())
            .rev()
            .take(2 * SMALL_CASE as usize)
            .filter_map(|it| state.case.combination(&it.spec.deployment))
            .collect();
        older.sort_by(|one, other| search.model.estimate(other).total_cmp(&search.model.estimate(one)));
        leaders.splice(..0, older);
        leaders
            .into_iter()
            .find(|combo| !state.case.is_baseline(combo) && state.is_usable(&state.case.deployment(combo)))
    }

    /// The combinations to measure against a case's baseline, its challenger first. A small case has all of them, and a
    /// policy has the challengers of all its mixes.
    pub(super) fn rivals(&self, cases: &[CaseProgress], index: usize, history: &[Trial]) -> Vec<Combination> {
        let (state, case) = (&cases[index], cases[index].case);
        let of_mix = |mix: usize| case.locate(&cases[mix].case.settings(&self.challenger(cases, mix, history)?));
        let mixes = (0..cases.len()).filter(|&mix| mix != index && self.policy_key.is_some()).filter_map(of_mix);
        let all = case.points().take(if case.size() <= SMALL_CASE { SMALL_CASE as usize } else { 0 });
        let mut rivals = Vec::new();
        for combo in self.challenger(cases, index, history).into_iter().chain(mixes).chain(all) {
            if !case.is_baseline(&combo) && !rivals.contains(&combo) && state.is_usable(&case.deployment(&combo)) {
                rivals.push(combo);
            }
        }
        rivals
    }
}
