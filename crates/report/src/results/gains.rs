//! The part of `compare`'s result that says where a candidate's added CPU time goes.

use corewise_model::application_costs::CpuGain;
use corewise_model::results::compare::CandidateResult;
use corewise_model::text::{file_name, keep_end};
use corewise_model::verdict::Verdict;

use super::application::{MAX_CELL_LENGTH, name_and_place, percent, range};
use crate::format::{headed, milliseconds};
use crate::summary::{Summary, labelled};

/// An endpoint with less of the whole rise is not singled out. The rise is then spread over several, of which only some
/// may stand out from the noise.
const MIN_ENDPOINT_SHARE: f64 = 0.4;

/// Names the endpoint and the function that gained most.
pub fn sentence(candidate: &CandidateResult) -> Option<String> {
    let (gains, rise) = (candidate.cpu_gains.as_ref()?, candidate.cpu_ratio?.estimate_or_low() - 1.0);
    let endpoint = gains.endpoints.first().filter(|top| top.gain.estimate_or_low() >= MIN_ENDPOINT_SHARE * rise);
    let endpoint = endpoint.map(|top| ("endpoint", format!("'{}'", top.name)));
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
        let place = it.place.as_deref().map(|place| file_name(place).to_owned());
        vec![
            format!("{kind} {}", keep_end(&name_and_place(&it.name, place), MAX_CELL_LENGTH)),
            before,
            after,
            range(it.gain, percent),
        ]
    };
    let rows = Vec::from_iter(lists.iter().flat_map(|(kind, list)| list.iter().map(|it| row(kind, it))));
    let (explanation, table) = if rows.is_empty() {
        let none = "No endpoint or function stands out from the noise; a larger --budget gives more samples.";
        (vec![none.to_owned()], Vec::new())
    } else {
        let times =
            "Times are for one request: of that endpoint, or else an average one. What does not stand out from \
                     the noise is left out."
                .to_owned();
        let heading = ["", "Before", "After", "Adds to all CPU time"];
        (sentence(candidate).into_iter().chain([times]).collect(), headed(heading, rows))
    };
    let facts = labelled([("No profile", gains.profile_unavailable.clone())]);
    let headline = format!("Where {} takes more CPU time", candidate.side.name);
    Some(Summary { explanation, facts, table, ..Summary::new(Verdict::Fail, headline) })
}
