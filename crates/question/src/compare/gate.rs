//! Builds the result of a comparison. A failed or undecided regression gate becomes its error.

use corewise_model::doubts::Doubt;
use corewise_model::results::compare::{CandidateResult, CompareResult, Gate, GateResult, Tolerance};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, LimitedBy, ResultDetails};

use crate::doubts::one_of_each_code;

pub fn build_result(found: CompareResult, doubts: Vec<Doubt>, tolerance: Option<Tolerance>) -> CommandResult {
    let worst = tolerance.and_then(|tolerance| {
        let judged =
            found.candidates.iter().map(|candidate| (tolerance.judge(Default::default(), candidate.ratio), candidate));
        let (result, candidate) = judged.max_by_key(|(result, _)| *result)?;
        Some((Gate { max_regression: tolerance, metric: Default::default(), result }, candidate))
    });
    let error = unmet(&found).or_else(|| worst.and_then(|(gate, candidate)| gate_error(gate, candidate)));
    let found = CompareResult { gate: worst.map(|(gate, _)| gate), ..found };
    CommandResult::new(Some(ResultDetails::Compare(Box::new(found))), one_of_each_code(doubts), error)
}

fn unmet(found: &CompareResult) -> Option<CommandError> {
    let meets_no_load = |candidate: &CandidateResult| candidate.ratio.is_some() && candidate.side.capacity.is_none();
    (found.baseline.capacity.is_none() && found.candidates.iter().all(meets_no_load)).then(|| {
        ErrorCode::NoLoadMeetsSlo.with_message(format!("no load meets {} on any of the deployments", found.slo))
    })
}

fn gate_error(gate: Gate, candidate: &CandidateResult) -> Option<CommandError> {
    let (name, allowed) = (&candidate.side.name, gate.max_regression.0);
    let is_capped = candidate.side.capacity.is_some_and(|capacity| capacity.limited_by != LimitedBy::Server);
    let reason = match candidate.ratio {
        None => "runs at one given load have no capacity",
        Some(ratio) if is_capped || ratio.low == 0.0 => "one of the capacities is known only as a bound",
        Some(_) => "the confidence interval includes that limit",
    };
    let loss = format!("{name} loses more than {allowed} of the baseline's capacity");
    match gate.result {
        GateResult::Passed => None,
        GateResult::Regression => Some(ErrorCode::Regression.with_message(loss)),
        GateResult::Undecided => {
            Some(ErrorCode::Undecided.with_message(format!("cannot tell whether {loss}: {reason}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use corewise_model::load::Load;
    use corewise_model::results::compare::ComparedSide;
    use corewise_model::slo::Slo;

    use super::*;

    #[test]
    fn each_unsteady_candidate_keeps_its_doubt() {
        let baseline = ComparedSide { name: "old".to_owned(), capacity: None };
        let found =
            CompareResult { slo: Slo::errors_only(), baseline, candidates: Vec::new(), pairs: None, gate: None };
        let doubts = ["a", "b", "a"].map(|name| Doubt::unsteady(name, Load::OneOfEach));
        let kept = build_result(found, doubts.to_vec(), None).doubts;
        assert_eq!(Vec::from_iter(kept.iter().map(|doubt| doubt.subject.as_deref())), [Some("a"), Some("b")]);
    }
}
