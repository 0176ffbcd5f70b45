//! What a finished run sent, by which runs are told to be of the same workload or not.

use std::path::Path;

use corewise_lab::folder;
use corewise_model::answer::Problem;
use corewise_model::compare::CompareDoubt;
use corewise_model::doubt::Caveat;
use corewise_model::refuse;
use corewise_model::run::{Digests, Run};
use corewise_model::text::BadInput;
use corewise_question::survey;

use crate::secrets::shareable;
use crate::study::Study;
use crate::study::workload::{could_be_same, kept_file};
use crate::study::workload_keys::is_workload_key;

/// The keys of a study that say where, how hard and how long its requests are sent, and how they are judged. Every
/// other key is part of what is sent. The path and the files are left out because the workload's description has them.
const NOT_SENT: &str = "format_version url stack command env ready stop_command pid cgroup workload recordings path \
    log_format timeout connect_to source dispatch cacert insecure preset cores cpu_quota tune_host dry_run sysroot \
    server_cpus generator_cpus threads on agent slo warmup seed out rate connections users duration budget max_rate per \
    candidates events vary across export max_regression speed";

#[derive(Clone)]
pub struct Traffic {
    description: String,
    /// The part of the study that shapes the requests, in its shown form.
    shape: toml::Table,
    /// The workload's file, in its shown form.
    file: String,
    /// Of what the shown forms leave out.
    digests: Digests,
    /// Whether something that was sent is neither shown nor among the digests.
    has_unknown: bool,
}

impl Traffic {
    /// Reads a run as that of one deployment.
    pub fn with_run(path: &Path) -> Result<(Self, Run), Problem> {
        let stored = folder::read(path)?;
        let (typed, digests) = (Study::parse(&stored.study), folder::read_digests(path));
        let run = survey::as_capacity(shareable::of(path, stored)?);
        let no_requests =
            || BadInput(format!("{}: it is a run of {}, which sends nothing", path.display(), run.facts.question));
        let typed = typed.map_err(|_| no_requests())?;
        let has_unknown = digests.is_none() && (folder::has_digests(path) || !typed.input_files().is_empty());
        let digests = digests.map_or_else(|| typed.value_digests(), Ok)?;
        let (shape, file) = (shape(Study::parse(&run.study)?)?, kept_file(&run.configs).to_owned());
        Ok((Self { description: run.facts.workload.clone(), shape, file, digests, has_unknown }, run))
    }

    /// Refuses traffic that differs from that of the `first` run. Gives a doubt if some of it could not be checked.
    pub fn same_as(&self, first: &Self) -> Result<Option<Caveat>, BadInput> {
        const REFUSED: &str = "runs of different workloads do not compare";
        let (mine, theirs) = (&self.description, &first.description);
        let differs = |key: &&String| self.shape.get(*key) != first.shape.get(*key);
        let changed = self.digests.changed_requests(&first.digests);
        match self.shape.keys().chain(first.shape.keys()).find(differs) {
            _ if !could_be_same(mine, theirs) => refuse!("{REFUSED}: it had {mine}, and the first run {theirs}"),
            Some(key) => refuse!("{REFUSED}: '{key}' in its study.toml is not as in the first run's"),
            None if !changed.is_empty() => {
                refuse!("{REFUSED}: it differs from the first run in {}", changed.join(", "))
            }
            None if !could_be_same(&self.file, &first.file) => {
                refuse!("{REFUSED}: its workload file is not the first run's")
            }
            None => Ok((self.has_unknown || first.has_unknown).then(|| CompareDoubt::RequestsUnchecked.into())),
        }
    }
}

/// Spelled in one way, so that a default that is written out makes no difference.
fn shape(mut study: Study) -> Result<toml::Table, BadInput> {
    study.set.retain(|(key, _)| is_workload_key(key));
    // Two servers may well have different names.
    let headers = study.header.iter().filter(|header| !header.is("host"));
    let headers = headers.map(|header| format!("{}: {}", header.name().to_lowercase(), header.value()).parse());
    study.header = headers.collect::<Result<_, _>>()?;
    study.header.sort_by(|one, other| one.name().cmp(other.name()));
    study.method = Some(study.method.map_or(if study.body.is_some() { "POST" } else { "GET" }.parse(), Ok)?);
    study.expect_status.sort_unstable();
    let mut table = study.table()?;
    table.retain(|key, _| NOT_SENT.split(' ').all(|other| other != key));
    Ok(table)
}
