//! `corewise compare` of run folders.

use std::path::Path;

use corewise_model::refuse;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::run::StoredRun;
use corewise_model::text::BadInput;
use corewise_question::compare::{GateRule, NamedRun, compare_runs};

use crate::commands::{flags, vary};
use crate::run::RunRequest;
use crate::run::sent_traffic::SentTraffic;
use crate::run_command::RunCommand;
use crate::study::Study;
use crate::study::candidate::{Candidate, CandidateKind};

/// The name and the path of a candidate that is taken as a run folder. A folder's own name may contain `=`.
pub fn name_and_folder(text: &str) -> (&str, &Path) {
    match Candidate::parse(text) {
        Candidate { name: Some(name), kind: CandidateKind::UrlOrFolder, spec } if !Path::new(text).is_dir() => {
            (name, Path::new(spec))
        }
        _ => (text.trim_end_matches('/'), Path::new(text)),
    }
}

pub fn compare(request: &RunRequest) -> Result<CommandResult, CommandError> {
    let Study { format_version, target, run: keys, .. } = &request.study;
    let mut useful = Study { format_version: *format_version, ..Study::default() };
    useful.target.candidates = target.candidates.clone();
    (useful.run.slo, useful.run.title) = (keys.slo.clone(), keys.title.clone());
    useful.run.max_regression = keys.max_regression.clone();
    (useful.run.metric, useful.run.allow_size_change) = (keys.metric, keys.allow_size_change);
    if let Some(key) = flags::first_unused(request, &useful)? {
        let flag = key.replace('_', "-");
        return Err(BadInput(format!("run folders are compared as they are, so --{flag} has no use here")).into());
    }
    vary::require_one_slo(&request.study)?;
    if target.candidates.len() < 2 {
        return Err(BadInput("give two or more run folders to compare".to_owned()).into());
    }
    let (mut runs, mut first, mut unchecked) = (Vec::new(), None, None);
    for (name, path) in target.candidates.iter().map(|text| name_and_folder(text)) {
        let (traffic, run) = SentTraffic::read_with_run(path)?;
        let within = |cause: BadInput| cause.within(path.display());
        let max_rate = comparable_study(&run).map_err(within)?.run.max_rate;
        unchecked =
            unchecked.or(traffic.check_comparable(first.get_or_insert_with(|| traffic.clone())).map_err(within)?);
        runs.push(NamedRun { name: name.to_owned(), run, max_rate });
    }
    let others = runs.split_off(1);
    let (tolerance, metric) = (keys.regression_tolerance()?, keys.metric.unwrap_or_default());
    let mut result = compare_runs(
        &runs[0],
        &others,
        keys.slo.first(),
        GateRule { max_regression: tolerance, metric, allows_size_change: keys.allow_size_change },
    )?;
    result.doubts.extend(unchecked);
    Ok(result)
}

fn comparable_study(run: &StoredRun) -> Result<Study, BadInput> {
    if RunCommand::of(&run.metadata).is_some_and(|command| RunCommand::COMPARABLE.contains(&command)) {
        return Study::parse(&run.study);
    }
    let comparable = RunCommand::COMPARABLE.map(|command| command.to_string()).join(", ");
    refuse!("it is a run of {}; compare reads those of {comparable}", run.metadata.question)
}
