//! Builds the result of a comparison. A failed or undecided regression gate becomes its error.

use corewise_model::doubts::Doubt;
use corewise_model::results::compare::{
    CandidateResult, CompareResult, ComparisonOutcome, Gate, GateResult, Metric, Tolerance,
};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::slo::Slo;

use super::broken::{self, Broken, Sides};
use super::responses;
use crate::doubts::one_of_each_code;

/// What the user asks of the candidates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GateRule {
    /// Without one there is no gate.
    pub max_regression: Option<Tolerance>,
    pub metric: Metric,
    /// Whether responses may have quite another size than the baseline's.
    pub allows_size_change: bool,
}

/// A candidate, and the best that its gate can be whatever its ratio.
pub struct Checked {
    pub candidate: CandidateResult,
    pub at_best: GateResult,
    pub doubt: Option<Doubt>,
}

impl GateRule {
    /// Looks for what makes a candidate's figures worthless.
    pub(super) fn check(self, mut candidate: CandidateResult, sides: &Sides, slo: &Slo) -> Checked {
        let difference = responses::difference(sides, !self.allows_size_change);
        let doubt = difference.as_ref().map(|difference| Doubt::responses_differ(&candidate.side.name, difference));
        // Without a gate, such a difference is often what is being compared.
        let different = difference
            .filter(|_| self.max_regression.is_some())
            .map(|reason| Broken { reason, result: GateResult::Regression });
        let broken = broken::find(sides, slo).into_iter().chain(different).rev().max_by_key(|broken| broken.result);
        let at_best = broken.as_ref().map_or(GateResult::Passed, |broken| broken.result);
        candidate.outcome = match (at_best, candidate.outcome) {
            (GateResult::Regression, _) => ComparisonOutcome::Worse,
            (GateResult::Undecided, ComparisonOutcome::Better) => ComparisonOutcome::Undecided,
            (_, outcome) => outcome,
        };
        Checked {
            candidate: CandidateResult { broken: broken.map(|broken| broken.reason), ..candidate },
            at_best,
            doubt,
        }
    }

    /// None without a gate.
    pub(super) fn judge(self, checked: &Checked) -> Option<GateResult> {
        Some(self.max_regression?.judge_candidate(self.metric, &checked.candidate).0.max(checked.at_best))
    }

    /// `unmet` is the error if no deployment has a capacity.
    pub(super) fn build_result(
        self,
        found: CompareResult,
        checked: Vec<Checked>,
        doubts: Vec<Doubt>,
        unmet: Option<CommandError>,
    ) -> CommandResult {
        let worst = self.max_regression.and_then(|tolerance| {
            let worst = checked.iter().rev().max_by_key(|it| self.judge(it))?;
            Some((Gate { max_regression: tolerance, metric: self.metric, result: self.judge(worst)? }, worst))
        });
        let is_any_broken = checked.iter().any(|it| it.at_best == GateResult::Regression);
        let unmet = unmet.filter(|_| self.metric == Metric::Capacity && !is_any_broken);
        let (gate, error) =
            (worst.map(|(gate, _)| gate), unmet.or_else(|| worst.and_then(|(gate, worst)| gate_error(gate, worst))));
        let doubts = one_of_each_code(checked.iter().filter_map(|it| it.doubt.clone()).chain(doubts));
        let found = CompareResult { gate, candidates: checked.into_iter().map(|it| it.candidate).collect(), ..found };
        CommandResult::new(Some(ResultDetails::Compare(Box::new(found))), doubts, error)
    }
}

fn gate_error(
    Gate { max_regression, metric, result }: Gate,
    Checked { candidate, at_best, .. }: &Checked,
) -> Option<CommandError> {
    let (_, metric) = max_regression.judge_candidate(metric, candidate);
    let (name, allowed, noun) = (&candidate.side.name, max_regression.0, metric.noun());
    let reason = match candidate.ratio_of(metric) {
        _ if candidate.cold => "a server was still warming up; start a new run with a larger --budget".to_owned(),
        None if metric == Metric::Capacity => "runs at one given load have no capacity".to_owned(),
        None => format!("the {noun} could not be measured on both sides"),
        Some(ratio) if ratio.is_unbounded() => "the run gave no ratio".to_owned(),
        Some(ratio) if ratio.estimate.is_none() => "one of the two is known only as a bound".to_owned(),
        Some(_) => "the confidence interval includes that limit".to_owned(),
    };
    let loss = match metric.is_more_better() {
        true => format!("{name} loses more than {allowed} of the baseline's {noun}"),
        false => format!("{name} adds more than {allowed} to the baseline's {noun}"),
    };
    match (result, candidate.broken.as_ref().filter(|_| *at_best == result)) {
        (GateResult::Passed, _) => None,
        (GateResult::Regression, Some(broken)) => Some(ErrorCode::Regression.with_message(format!("{name} {broken}"))),
        (GateResult::Regression, None) => Some(ErrorCode::Regression.with_message(loss)),
        (GateResult::Undecided, Some(broken)) => {
            Some(ErrorCode::Undecided.with_message(format!("cannot pass {name}: it {broken}")))
        }
        (GateResult::Undecided, None) => {
            Some(ErrorCode::Undecided.with_message(format!("cannot tell whether {loss}: {reason}")))
        }
    }
}
