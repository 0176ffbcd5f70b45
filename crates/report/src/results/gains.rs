//! The part of `compare`'s result that says where a candidate's added CPU time goes.

use corewise_model::application_costs::{CpuGain, CpuGains};
use corewise_model::results::compare::CandidateResult;
use corewise_model::text::keep_end;
use corewise_model::verdict::Verdict;

use super::application::{MAX_CELL_LENGTH, name_and_place, percent, range};
use crate::format::{headed, milliseconds};
use crate::summary::{Summary, labelled};

/// Names the endpoint and the function that gained most.
pub fn sentence(gains: &CpuGains) -> Option<String> {
    let endpoint = gains.endpoints.first().map(|top| ("endpoint", format!("'{}'", top.name)));
    let code = gains.functions.first().map(|top| ("function", name_and_place(&top.name, top.place.clone())));
    let code = code.or_else(|| gains.tiers.first().map(|top| ("tier", top.name.clone())));
    let each = endpoint.into_iter().chain(code);
    each.map(|(kind, name)| format!("The {kind} that gained most is {name}."))
        .reduce(|one, other| format!("{one} {other}"))
}

pub fn summary(candidate: &CandidateResult) -> Option<Summary> {
    let gains = candidate.cpu_gains.as_ref()?;
    let lists = [("endpoint", &gains.endpoints), ("tier", &gains.tiers), ("function", &gains.functions)];
    let row = |kind: &str, it: &CpuGain| {
        let [before, after] = [it.baseline_ms, it.candidate_ms].map(milliseconds);
        vec![
            format!("{kind} {}", keep_end(&name_and_place(&it.name, it.place.clone()), MAX_CELL_LENGTH)),
            before,
            after,
            range(it.gain, percent),
        ]
    };
    let rows = Vec::from_iter(lists.iter().flat_map(|(kind, list)| list.iter().map(|it| row(kind, it))));
    let (explanation, table) = match sentence(gains) {
        Some(sentence) => {
            let times = "Times are for one request: of that endpoint, or else an average one.".to_owned();
            (vec![sentence, times], headed(["", "Before", "After", "Adds to all CPU time"], rows))
        }
        None => (
            vec!["No endpoint or function stands out from the noise; a larger --budget gives more samples.".to_owned()],
            Vec::new(),
        ),
    };
    let facts = labelled([("No profile", gains.profile_unavailable.clone())]);
    let headline = format!("Where {} takes more CPU time", candidate.side.name);
    Some(Summary { explanation, facts, table, ..Summary::new(Verdict::Fail, headline) })
}
