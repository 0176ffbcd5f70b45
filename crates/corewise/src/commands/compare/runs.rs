//! `corewise compare` of run folders.

use std::path::Path;

use corewise_lab::folder;
use corewise_model::answer::{Answer, Problem};
use corewise_model::refuse;
use corewise_model::run::Run;
use corewise_model::text::BadInput;
use corewise_question::compare::{Stored, compare_runs};

use super::tolerance;
use crate::commands::Searching;
use crate::commands::tune::vary;
use crate::study::Study;
use crate::study::workload_keys::is_workload_key;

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
    let (mut runs, mut first) = (Vec::new(), None);
    for name in &given.candidates {
        let run = folder::read(Path::new(name))?;
        let study =
            Study::parse(&run.study).and_then(|study| comparable(&run, study)).map_err(|cause| cause.within(name))?;
        let traffic = (run.facts.workload.clone(), traffic(&study));
        same_traffic(first.get_or_insert_with(|| traffic.clone()), &traffic).map_err(|cause| cause.within(name))?;
        runs.push(Stored { name: name.trim_end_matches('/').to_owned(), run, max_rate: study.max_rate });
    }
    let others = runs.split_off(1);
    compare_runs(&runs[0], &others, given.slo.first(), tolerance(&given)?)
}

fn comparable(run: &Run, study: Study) -> Result<Study, BadInput> {
    match run.facts.question.as_str() {
        question if COMPARABLE.contains(&question) => Ok(study),
        question => refuse!("it is a run of {question}; compare reads those of {}", COMPARABLE.join(", ")),
    }
}

/// The part of a study that shapes the requests, beyond what the workload's description tells.
fn traffic(study: &Study) -> Study {
    let Study { body, arrivals, new_connection, streams, no_resumption, since, until, methods, expect_status, .. } =
        study.clone();
    let set = study.set.iter().filter(|(key, _)| is_workload_key(key)).cloned().collect();
    Study {
        body,
        arrivals,
        new_connection,
        streams,
        no_resumption,
        since,
        until,
        methods,
        expect_status,
        set,
        ..Study::default()
    }
}

fn same_traffic((first, shape): &(String, Study), (other, other_shape): &(String, Study)) -> Result<(), BadInput> {
    const REFUSED: &str = "runs of different workloads do not compare";
    match shape.first_difference(other_shape)? {
        _ if first != other => refuse!("{REFUSED}: it had {other}, and the baseline {first}"),
        Some(key) => refuse!("{REFUSED}: '{key}' in its study.toml is not as in the baseline's"),
        None => Ok(()),
    }
}
