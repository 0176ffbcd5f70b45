//! `corewise compare` of run folders.

use std::path::Path;

use corewise_model::answer::{Answer, Problem};
use corewise_model::refuse;
use corewise_model::run::Run;
use corewise_model::text::BadInput;
use corewise_question::compare::{Stored, compare_runs};

use super::tolerance;
use super::traffic::Traffic;
use crate::commands::Searching;
use crate::commands::tune::vary;
use crate::study::Study;

/// The commands whose runs are of one deployment.
const COMPARABLE: [&str; 3] = ["capacity", "load", "replay"];

pub fn compare(Searching { budget, max_rate, connections, resume, shared }: Searching) -> Result<Answer, Problem> {
    let given = Study { budget, max_rate, connections, ..shared.given()? };
    let Study { candidates, slo, max_regression, format_version, .. } = given.clone();
    let meaningful = Study { candidates, slo, max_regression, format_version, ..Study::default() };
    if let Some(key) = given.first_difference(&meaningful)?.or(resume.map(|_| "resume".to_owned())) {
        let flag = key.replace('_', "-");
        return Err(BadInput(format!("run folders are compared as they are, so --{flag} has no use here")).into());
    }
    vary::one_objective(&given)?;
    if given.candidates.len() < 2 {
        return Err(BadInput("give two or more run folders to compare".to_owned()).into());
    }
    let (mut runs, mut first, mut unchecked) = (Vec::new(), None, None);
    for name in &given.candidates {
        let (traffic, run) = Traffic::with_run(Path::new(name))?;
        let study = comparable(&run).map_err(|cause| cause.within(name))?;
        let doubt =
            traffic.same_as(first.get_or_insert_with(|| traffic.clone())).map_err(|cause| cause.within(name))?;
        unchecked = unchecked.or(doubt);
        runs.push(Stored { name: name.trim_end_matches('/').to_owned(), run, max_rate: study.max_rate });
    }
    let others = runs.split_off(1);
    let mut answer = compare_runs(&runs[0], &others, given.slo.first(), tolerance(&given)?)?;
    answer.doubts.extend(unchecked);
    Ok(answer)
}

fn comparable(run: &Run) -> Result<Study, BadInput> {
    match run.facts.question.as_str() {
        question if COMPARABLE.contains(&question) => Study::parse(&run.study),
        question => refuse!("it is a run of {question}; compare reads those of {}", COMPARABLE.join(", ")),
    }
}
