//! What a run sends, as one value. `compare`, `cost` and `--resume` use it to tell whether two runs have one workload.

use std::collections::BTreeSet;
use std::path::Path;

use corewise_lab::folder;
use corewise_model::doubts::Doubt;
use corewise_model::refuse;
use corewise_model::results::CommandError;
use corewise_model::run::{Digests, StoredRun};
use corewise_model::text::BadInput;
use corewise_question::survey;

use super::shareable;
use crate::experiment::workload_copy::{self, Description, may_be_same};
use crate::experiment::{Experiment, digests};
use crate::study::workload_keys::is_workload_key;
use crate::study::{Study, TrafficKeys};

#[derive(Clone)]
pub struct SentTraffic {
    description: String,
    /// Whether the workload is a stack's own.
    is_of_stack: bool,
    /// A redacted study with only its traffic keys, its stages and its `workload.*` settings.
    keys: Study,
    /// The redacted text of the workload's file.
    file: String,
    /// The digests of what redaction has left out.
    digests: Digests,
    /// Whether something that was sent is neither shown nor among the digests.
    is_incomplete: bool,
}

/// The first way in which the traffic of two runs is found to differ.
pub enum TrafficDifference<'a> {
    /// This one's description, and the other's.
    Description(&'a str, &'a str),
    Key(String),
    /// The names of the masked values and the files whose digests differ.
    Inputs(Vec<&'a str>),
    WorkloadFile,
}

impl SentTraffic {
    /// `digests` are those of the experiment.
    pub fn of_experiment(experiment: &Experiment, digests: &Digests) -> Result<Self, BadInput> {
        // As a stored copy is when it is read.
        let mut copies = experiment.workload_inputs.copies.iter();
        let file = copies.find_map(|(name, text)| workload_copy::redact_again(name, text));
        Ok(Self {
            description: experiment.metadata.workload.clone(),
            is_of_stack: experiment.study.traffic.is_left_to_stack(),
            keys: traffic_keys(experiment.study.redacted(Path::new(""))?.study)?,
            file: file.unwrap_or_default(),
            digests: digests.clone(),
            is_incomplete: false,
        })
    }

    /// `stored` is the run in the folder `path`. It is returned in its shareable form.
    pub fn of_run(path: &Path, stored: StoredRun) -> Result<(Self, StoredRun), CommandError> {
        let (typed, digests) = (Study::parse(&stored.study), folder::read_digests(path));
        let run = shareable::of(path, stored)?;
        let no_requests =
            |_| BadInput(format!("{}: it is a run of {}, which sends nothing", path.display(), run.metadata.question));
        let typed = typed.map_err(no_requests)?;
        let traffic = Self {
            description: run.metadata.workload.clone(),
            is_of_stack: typed.traffic.is_left_to_stack(),
            keys: traffic_keys(Study::parse(&run.study)?)?,
            file: workload_copy::text_in(&run.configs).to_owned(),
            is_incomplete: digests.is_none() && (folder::has_digests(path) || !typed.input_files().is_empty()),
            digests: digests.map_or_else(|| digests::of_masked_values(&typed), Ok)?,
        };
        Ok((traffic, run))
    }

    /// Reads a run for comparing it with others. A survey counts as its capacity stage.
    pub fn read_with_run(path: &Path) -> Result<(Self, StoredRun), CommandError> {
        Self::of_run(path, folder::read(path)?).map(|(traffic, run)| (traffic, survey::as_capacity(run)))
    }

    pub fn difference<'a>(&'a self, other: &'a Self) -> Result<Option<TrafficDifference<'a>>, BadInput> {
        let inputs = self.digests.changed_requests(&other.digests);
        Ok(match self.keys.first_difference(&other.keys)? {
            _ if !self.description().may_be_same(other.description()) && !self.has_copy_of_file(other) => {
                Some(TrafficDifference::Description(&self.description, &other.description))
            }
            Some(key) => Some(TrafficDifference::Key(key)),
            None if !inputs.is_empty() => Some(TrafficDifference::Inputs(inputs)),
            None => (!may_be_same(&self.file, &other.file)).then_some(TrafficDifference::WorkloadFile),
        })
    }

    /// A stack has one workload file, so only the stack's name counts. Stored runs may call the file `workload.toml`
    /// whatever it was.
    fn description(&self) -> Description<'_> {
        let whole = Description::parse(&self.description);
        let stack = whole.name.rsplit_once('/').filter(|_| self.is_of_stack);
        Description { name: stack.map_or(whole.name, |(stack, _)| stack), ..whole }
    }

    /// Whether both were read from workload files with the same content, whatever their names.
    fn has_copy_of_file(&self, other: &Self) -> bool {
        let content = |traffic: &Self| {
            let digests = BTreeSet::from_iter(traffic.digests.requests.values().cloned());
            let is_known = !traffic.file.is_empty() && !traffic.is_incomplete;
            is_known.then(|| (traffic.description().requests.to_owned(), digests))
        };
        content(self).is_some_and(|own| Some(own) == content(other))
    }

    /// Refuses traffic that differs from that of the `first` run. Returns a doubt if some of it could not be checked.
    pub fn check_comparable(&self, first: &Self) -> Result<Option<Doubt>, BadInput> {
        let cause = match self.difference(first)? {
            None => return Ok((self.is_incomplete || first.is_incomplete).then(Doubt::requests_unchecked)),
            Some(TrafficDifference::Description(own, first)) => format!("it had {own}, and the first run {first}"),
            Some(TrafficDifference::Key(key)) => format!("'{key}' in its study.toml is not as in the first run's"),
            Some(TrafficDifference::Inputs(names)) => format!("it differs from the first run in {}", names.join(", ")),
            Some(TrafficDifference::WorkloadFile) => "its workload file is not the first run's".to_owned(),
        };
        refuse!("runs of different workloads do not compare: {cause}")
    }
}

/// The keys are normalised, so that spelling, order and written-out defaults make no difference.
fn traffic_keys(Study { traffic, deployment, run, .. }: Study) -> Result<Study, BadInput> {
    // The description and the digests cover what these select, however it was spelled.
    let mut traffic = TrafficKeys { workload: None, recordings: Vec::new(), path: None, log_format: None, ..traffic };
    // Two servers may well have different names.
    let headers = traffic.header.iter().filter(|header| !header.is("host"));
    let headers = headers.map(|header| format!("{}: {}", header.name().to_lowercase(), header.value()).parse());
    traffic.header = headers.collect::<Result<_, _>>()?;
    traffic.header.sort_by(|one, other| one.name().cmp(other.name()));
    traffic.method = Some(traffic.method.map_or(if traffic.body.is_some() { "POST" } else { "GET" }.parse(), Ok)?);
    traffic.expect_status.sort_unstable();
    let mut keys = Study { traffic, ..Study::default() };
    keys.deployment.set = deployment.set.into_iter().filter(|(key, _)| is_workload_key(key)).collect();
    keys.run.stage = run.stage;
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stacks_workload_matches_that_of_a_stored_run_which_gave_the_file_another_name() {
        let matches = |study: &str, one: &str, other: &str| {
            let keys = Study::parse(&format!("format_version = 1\n{study}")).unwrap();
            let [one, other] = [one, other].map(|description| SentTraffic {
                description: description.to_owned(),
                is_of_stack: keys.traffic.is_left_to_stack(),
                keys: keys.clone(),
                file: String::new(),
                digests: Digests::default(),
                is_incomplete: false,
            });
            one.difference(&other).unwrap().is_none()
        };
        let (stored, now) = ("shop/workload.toml (checksum 1): GET /a", "shop/requests.toml: GET /a");
        assert!(matches("", stored, now));
        assert!(!matches("", stored, &stored.replace('1', "2")) && !matches("", stored, &now.replace("/a", "/b")));
        assert!(!matches("workload = 'shop/requests.toml'", stored, now));
    }
}
