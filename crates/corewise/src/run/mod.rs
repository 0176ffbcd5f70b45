//! A run: a question put to an experiment. It is new, resumed, only planned, or concluded from stored trials.

mod dry_run;
mod metrics;
mod progress;
pub mod results;
mod resume;
pub mod sent_traffic;
mod session;
pub mod shareable;

use std::path::PathBuf;
use std::time::Duration;

use corewise_host::settings::HostTunables;
use corewise_lab::folder::RunFolder;
use corewise_model::FORMAT_VERSION;
use corewise_model::deployment::Deployment;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::slo::SloSpec;
use corewise_model::text::BadInput;
use corewise_model::trial::Trial;
use corewise_model::units::Span;
use corewise_question::{CapacityQuestion, Question};

use self::metrics::MetricsServer;
use self::session::Storage;
use crate::experiment::{Experiment, ExperimentBuilder, containers};
use crate::output::note;
use crate::run_command::RunCommand;
use crate::secrets::private::PrivateFolder;
use crate::secrets::variables;
use crate::study::Study;

/// What the user has asked a command to run.
pub struct RunRequest {
    pub study: Study,
    pub mode: RunMode,
    /// Whether an earlier run or export may be replaced.
    pub force: bool,
}

pub enum RunMode {
    New,
    /// Add trials to the run in this folder.
    Resume(PathBuf),
    /// Run nothing, and compute the result from the trials in this folder.
    Conclude(PathBuf),
}

/// Adds a command's own defaults to the study of a new run, or refuses it.
pub type AddDefaults = fn(&mut ExperimentBuilder) -> Result<(), CommandError>;

pub struct Runner {
    /// Defaults that are written to its study before [`run`](Self::run) are stored with the run.
    pub experiment: Experiment,
    /// The trials that a stored run has already.
    pub history: Vec<Trial>,
    pub force: bool,
    command: RunCommand,
    /// The folder of a resumed run.
    resumed: Option<RunFolder>,
    only_concludes: bool,
}

impl Runner {
    pub fn new(command: RunCommand, request: RunRequest, add_defaults: AddDefaults) -> Result<Self, CommandError> {
        let RunRequest { study, mode, force } = request;
        let only_concludes = matches!(mode, RunMode::Conclude(_));
        if !only_concludes {
            restore_host(&study)?;
            if command.is_search() && study.run.budget.is_some_and(|budget| budget < Span::from_millis(1000)) {
                return Err(BadInput("--budget must be at least 1s".to_owned()).into());
            }
        }
        let (experiment, history, resumed) = match mode {
            RunMode::New => (new_experiment(command, study, add_defaults)?, Vec::new(), None),
            RunMode::Resume(path) => {
                let (experiment, history, folder) = resume::open(command, &path, study)?;
                (experiment, history, Some(folder))
            }
            RunMode::Conclude(path) => (finished_experiment(command, study)?, shareable::read(&path)?.trials, None),
        };
        Ok(Self { experiment, history, force, command, resumed, only_concludes })
    }

    /// The search that the study asks for, with the whole budget. By default that is enough for so many `searches`.
    pub fn capacity_question(&mut self, searches: usize) -> CapacityQuestion {
        self.question_with_budget_of(searches as f64)
    }

    /// The search for so many `deployments` that take turns. By default, each pair of them has the budget of one search.
    pub fn interleaved_question(&mut self, deployments: usize) -> CapacityQuestion {
        self.question_with_budget_of(deployments as f64 / 2.0)
    }

    fn question_with_budget_of(&mut self, searches: f64) -> CapacityQuestion {
        let (scale, keys) = (self.experiment.setup.workload.scale(), &mut self.experiment.study.run);
        let default_budget = Span::from_secs(CapacityQuestion::default_budget(scale).as_secs_f64() * searches);
        CapacityQuestion {
            goals: if keys.slo.is_empty() { vec![SloSpec::default_for_search()] } else { keys.slo.clone() },
            budget: *keys.budget.get_or_insert(default_budget),
            scale,
            max_rate: keys.max_rate,
            connection_cap: keys.connections,
            warmup: keys.warmup,
            seed: keys.seed.unwrap_or_default(),
        }
    }

    /// Runs the question for about the `expected` time. `deployments` are those that it is sure to try: each is checked
    /// before anything starts, and `--dry-run` shows their plans.
    pub fn run(
        &mut self,
        question: &dyn Question,
        deployments: &[Deployment],
        expected: Duration,
    ) -> Result<CommandResult, CommandError> {
        let (experiment, history) = (&self.experiment, std::mem::take(&mut self.history));
        if self.only_concludes {
            let mut result = question.conclude(&history);
            session::describe_recording(&mut result, experiment, &history);
            let unfinished = (!question.next(&history).is_empty()).then(|| results::unfinished(history.len()));
            return Ok(CommandResult { error: unfinished.or(result.error), ..result });
        }
        let with_setup = |deployment: &Deployment| Ok((deployment.clone(), experiment.setup_for(deployment)?));
        let setups = deployments.iter().map(with_setup).collect::<Result<Vec<_>, CommandError>>()?;
        if experiment.study.run.dry_run {
            return Ok(dry_run::result(experiment, &setups, question.slos(&history).unwrap_or_default(), expected));
        }
        let metrics = experiment.study.run.prometheus.as_deref().map(MetricsServer::start).transpose()?;
        let (out, force) = (experiment.study.run.out.as_deref(), self.force);
        let create = || {
            let (stored, digests) = (experiment.study.stored(&PrivateFolder::of_user())?, experiment.digests()?);
            let folder = RunFolder::create(out, force, &stored, &experiment.metadata)?;
            folder.save_digests(&digests).map(|()| folder)
        };
        let storage = match self.resumed.take() {
            Some(folder) => Storage::Open(folder),
            None if out.is_none() && !self.command.is_search() => Storage::None,
            None => match out.filter(|_| force).map(RunFolder::resume) {
                Some(Ok((earlier, _))) => Storage::Replacing { _earlier: earlier, create: &create },
                _ => Storage::Open(create()?),
            },
        };
        session::run(self.command, question, experiment, storage, history, expected, metrics)
    }
}

/// The defaults that a result depends on are written into the study, so that its stored copy keeps its meaning.
fn new_experiment(
    command: RunCommand,
    mut study: Study,
    add_defaults: AddDefaults,
) -> Result<Experiment, CommandError> {
    study.refuse_masks()?;
    if command.is_search() && study.run.slo.is_empty() && study.traffic.workload.as_deref() == Some("support") {
        study.run.slo.push("support".parse()?);
    }
    if command.is_search() && study.run.slo.is_empty() && study.traffic.hold.is_some() {
        let example = "--slo 'first_event:p99<500ms,event_gap:p99<2s'";
        return Err(
            BadInput(format!("a held stream lasts as long under any load, so give an SLO such as {example}")).into()
        );
    }
    let mut builder = ExperimentBuilder::new(study);
    add_defaults(&mut builder)?;
    let study = &mut builder.study;
    if study.deployment.cores.len().max(study.deployment.cpu_quota.len()) > 1 && !command.takes_size_lists() {
        let cause = format!("{command} takes one number for --cores or --cpu-quota; corewise scale takes a list");
        return Err(BadInput(cause).into());
    }
    study.format_version = Some(FORMAT_VERSION);
    study.run.seed.get_or_insert_with(|| rand::random::<u32>().into());
    study.traffic.arrivals.get_or_insert_default();
    let mut experiment = builder.build(command)?;
    experiment.study.run.timeout = Some(experiment.setup.workload.timeout);
    for difference in containers(&experiment.setup).into_iter().flat_map(|it| it.differences()) {
        note(&corewise_report::printable(&difference));
    }
    Ok(experiment)
}

/// The experiment of a stored study, as far as a result depends on it.
fn finished_experiment(command: RunCommand, mut study: Study) -> Result<Experiment, CommandError> {
    if study.has_other_hosts() {
        return Err(BadInput("that would call the run's other hosts".to_owned()).into());
    }
    // These may need environment variables or a process that are gone.
    let Study { target, traffic, run, .. } = &mut study;
    (traffic.header, traffic.body, target.pid, target.cgroup, run.export) = Default::default();
    // These go with the body.
    (traffic.reply_field, target.proto) = Default::default();
    let commands = target.command.iter_mut().chain(&mut target.stop_command).chain(&mut target.candidates);
    commands.chain(target.env.iter_mut().map(|(_, value)| value)).try_for_each(variables::blank)?;
    ExperimentBuilder::new(study).build(command)
}

/// Undoes what a killed run has left changed on this host. It comes before the topology is read, since CPUs may be
/// offline. If it fails, a study without `--tune-host` goes on, and its trials have a doubt.
fn restore_host(study: &Study) -> Result<(), CommandError> {
    let host = HostTunables::this();
    if host.doubt().is_none() {
        return Ok(());
    }
    if study.run.dry_run {
        note("This host has settings that another run made; corewise host restore undoes a killed run's.");
        return Ok(());
    }
    match host.restore().and_then(|restored| host.confirm(&restored).map(|()| restored)) {
        Ok(restored) if restored.settings.is_empty() => {}
        Ok(_) => note("Restored the host settings that a killed run had left."),
        Err(error) if study.deployment.tune_host => return Err(error),
        Err(error) => note(&format!("This host's settings are not restored: {error}")),
    }
    Ok(())
}
