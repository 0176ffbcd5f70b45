//! Runs a question's trials on the real lab. Each round is shown and stored as it ends, and the result is stored with a report.

use std::cell::RefCell;
use std::time::Duration;

use corewise_lab::folder::{self, RunFolder};
use corewise_lab::{RealLab, StackMetadata};
use corewise_model::deployment::Deployment;
use corewise_model::failure::{Halt, ServerFailure};
use corewise_model::results::{CommandError, CommandResult, ErrorCode};
use corewise_model::run::RunMetadata;
use corewise_model::slo::Slo;
use corewise_model::timeline::TimelineBuilder;
use corewise_model::trial::{Trial, TrialOutcome, TrialSpec};
use corewise_question::{Lab, Question, ask, halt_error, replay};

use super::metrics::MetricsServer;
use super::progress::Progress;
use super::results;
use crate::experiment::Experiment;
use crate::run_command::RunCommand;
use crate::secrets::private::PrivateFolder;
use crate::signals;

/// The file in the private folder that has a failed server's output without masks.
const LAST_OUTPUT: &str = "last-server-output.txt";

/// Where a session stores its trials.
#[derive(Default)]
pub enum Storage<'a> {
    #[default]
    None,
    Open(RunFolder),
    /// An earlier run, which stays locked until a trial has been measured, and what then makes the new folder in its place.
    Replacing {
        _earlier: RunFolder,
        create: &'a dyn Fn() -> Result<RunFolder, CommandError>,
    },
}

struct Session<'a> {
    question: &'a dyn Question,
    experiment: &'a Experiment,
    lab: RealLab<'a>,
    storage: Storage<'a>,
    /// The experiment's metadata, and the versions of the programs that have been started.
    metadata: RunMetadata,
    /// Whether the run had trials before this session.
    is_resumed: bool,
    progress: Progress,
}

/// Continues from `history`. The whole run should take about the `expected` time.
pub fn run(
    command: RunCommand,
    question: &dyn Question,
    experiment: &Experiment,
    storage: Storage,
    mut history: Vec<Trial>,
    expected: Duration,
    metrics: Option<MetricsServer>,
) -> Result<CommandResult, CommandError> {
    if let Storage::Open(folder) = &storage {
        store_inputs(experiment, folder)?;
    }
    let interrupted = signals::watch()?;
    let (has_fixed_cpus, spent) =
        (experiment.study.deployment.cores.len() < 2, history.iter().map(|trial| *trial.took).sum());
    let mut session = Session {
        question,
        experiment,
        lab: RealLab::new(&experiment.hosts, interrupted),
        storage,
        metadata: experiment.metadata.clone(),
        is_resumed: !history.is_empty(),
        progress: Progress::begin(&experiment.metadata, has_fixed_cpus, spent, expected, metrics),
    };
    let mut result = ask(question, &mut session, &mut history);
    describe_recording(&mut result, experiment, &history);
    result.error = session.lab.finish(result.error).map(|error| experiment.secrets.in_error(error));
    // A server may write its files as it stops.
    result.error = result.error.or(session.forget_written_files().err());
    let storage = std::mem::take(&mut session.storage);
    drop(session);
    let folder = if let Storage::Open(folder) = storage { Some(folder) } else { None };

    result.run = folder.as_ref().map(|folder| folder.path().display().to_string());
    let resumable = result.run.clone().filter(|_| command.is_search());
    let with_context = |CommandError { code, message }| match (code, &resumable) {
        (ErrorCode::Unreachable | ErrorCode::ProbeFailed, _) => {
            code.with_message(format!("{}: {message}", experiment.metadata.target))
        }
        (ErrorCode::Interrupted | ErrorCode::HostFailed | ErrorCode::Internal, Some(run)) => {
            code.with_message(format!("{message}; continue with --resume {}", shell_words::quote(run)))
        }
        _ => code.with_message(message),
    };
    result.error = result.error.map(with_context);
    if let Some(Err(error)) = folder.map(|folder| results::store(&folder, &result)) {
        result.error = Some(with_context(error));
    }
    Ok(result)
}

fn store_inputs(experiment: &Experiment, folder: &RunFolder) -> Result<(), CommandError> {
    folder.add_configs(&experiment.workload_inputs.copies)?;
    experiment.hosts.positions.keep_in(folder.path())
}

/// If the workload is a recording, adds a summary of it to the result.
pub fn describe_recording(result: &mut CommandResult, experiment: &Experiment, history: &[Trial]) {
    if let Some(playlist) = experiment.setup.workload.playlist() {
        replay::describe(result, &playlist.recorded, &playlist.doubts, history);
    }
}

impl Session<'_> {
    fn slos(&self, history: &[Trial]) -> Vec<Slo> {
        let given = || self.experiment.study.run.slo.iter().map(|slo| slo.absolute()).collect();
        self.question.slos(history).or_else(given).unwrap_or_default()
    }

    /// Runs a round. If its trial has a timeline, each second is shown as it ends.
    fn run_live(&mut self, round: &[TrialSpec], history: &[Trial]) -> Result<Vec<Trial>, CommandError> {
        let (experiment, slos) = (self.experiment, self.slos(history));
        let setup_for = |deployment: &Deployment| experiment.setup_for(deployment);
        let [spec @ TrialSpec { has_timeline: true, .. }] = round else {
            return self.lab.run(round, &setup_for, &drop);
        };
        let workload = &experiment.setup.workload;
        let classes = workload.classes().into_iter().map(|class| (class.name, class.derived)).collect();
        let longest = *workload.timeout + *workload.streams.hold.unwrap_or_default();
        let live = RefCell::new((TimelineBuilder::new(classes, &slos, *spec.duration, longest), &mut self.progress));
        let on_reading = |reading| {
            let (builder, progress) = &mut *live.borrow_mut();
            builder.add(reading).into_iter().for_each(|point| progress.end_second(point, spec, &slos));
        };
        let mut trials = self.lab.run(round, &setup_for, &on_reading)?;
        if let [Trial { outcome: TrialOutcome::Measured(measured), .. }] = &mut trials[..] {
            measured.timeline = Some(live.into_inner().0.finish(*measured.duration, spec.profile.as_ref()));
        }
        Ok(trials)
    }

    /// Puts this run in the place of the earlier one, if that is still to be done.
    fn replace_earlier_run(&mut self, history: &[Trial]) -> Result<(), CommandError> {
        let Storage::Replacing { create, .. } = self.storage else { return Ok(()) };
        // This releases the earlier run's lock.
        self.storage = Storage::None;
        let mut folder = create()?;
        store_inputs(self.experiment, &folder)?;
        folder.append(history)?;
        self.storage = Storage::Open(folder);
        Ok(())
    }

    /// Masks secrets in a failed server's output. If that changes it, the original is saved in the private folder.
    fn scrub(&self, failure: &mut ServerFailure, may_quote_unlisted: bool) {
        failure.message = self.experiment.secrets.in_message(&failure.message);
        let shown = if may_quote_unlisted { String::new() } else { self.experiment.secrets.in_output(&failure.output) };
        if shown != failure.output {
            let place = match PrivateFolder::of_user().save(LAST_OUTPUT, &format!("{}\n", failure.output)) {
                Ok(path) => format!("The latest is in full in {}", path.display()),
                Err(error) => format!("It cannot be saved in full: {error}"),
            };
            failure.output =
                format!("{shown}\n(The server's output may quote secrets. {place})").trim_start().to_owned();
        }
    }

    /// Stores the versions and configs of a stack that has just been started.
    fn store_started(
        &mut self,
        StackMetadata { configs, programs, images }: StackMetadata,
        deployment: &Deployment,
        round: &[TrialSpec],
        history: &[Trial],
    ) -> Result<(), CommandError> {
        let Storage::Open(folder) = &self.storage else { return Ok(()) };
        // Other targets and settings may well have other versions of a program.
        let is_one_stack = |deployment: &Deployment| deployment.candidate.is_none() && deployment.settings.is_empty();
        let must_match =
            self.is_resumed && is_one_stack(deployment) && history.iter().all(|it| is_one_stack(&it.spec.deployment));
        let programs = programs.into_iter().map(|(name, version)| (name, version, must_match));
        // An image's name must stand for one image in all the trials of a run.
        let images = images.into_iter().map(|(name, id)| (format!("image {name}"), id, true));
        for (name, now, must_match) in programs.chain(images) {
            match self.metadata.programs.insert(name.clone(), now.clone()) {
                Some(then) if must_match && then != now && name != "corewise" => {
                    return Err(ErrorCode::BadInput
                        .with_message(format!("{name} has changed from {then} to {now}; start a new run")));
                }
                _ => {}
            }
        }
        folder.save_metadata(&self.metadata)?;
        // The configs of further deployments are named after the first trial of each.
        let specs = history.iter().map(|trial| &trial.spec).chain(round);
        let first = specs.take_while(|spec| spec.deployment != *deployment).count();
        let prefix = if first == 0 { String::new() } else { format!("trial-{:03}.", first + 1) };
        let shown = |(name, text): (String, String)| (prefix.clone() + &name, self.experiment.secrets.in_config(&text));
        folder.add_configs(&configs.into_iter().map(shown).collect())
    }

    /// A file that changes while the server runs is its log or its data, and no reason to refuse `--resume`.
    fn forget_written_files(&self) -> Result<(), CommandError> {
        let written: Vec<_> = self.experiment.server_files.iter().filter(|file| file.has_changed()).collect();
        let (Storage::Open(folder), [_, ..]) = (&self.storage, &written[..]) else { return Ok(()) };
        let Some(mut digests) = folder::read_digests(folder.path()) else { return Ok(()) };
        match written.iter().filter_map(|file| digests.deployment.remove(&file.name())).count() {
            0 => Ok(()),
            _ => folder.save_digests(&digests),
        }
    }
}

impl Lab for Session<'_> {
    fn run(&mut self, round: &[TrialSpec], history: &[Trial]) -> Result<Vec<Trial>, CommandError> {
        self.progress.begin_round(round, |deployment| history.iter().all(|it| it.spec.deployment != *deployment));
        let mut trials = self.run_live(round, history)?;
        for trial in &mut trials {
            match &mut trial.outcome {
                TrialOutcome::Crashed(failure) => self.scrub(failure, self.experiment.secrets.has_unlisted),
                // No request has reached the server, so its output cannot quote one.
                TrialOutcome::FailedToStart(failure) | TrialOutcome::Lost(failure) => self.scrub(failure, false),
                TrialOutcome::Measured(measured) => {
                    let secrets = &self.experiment.secrets;
                    measured.failures.iter_mut().for_each(|failure| secrets.in_failure(failure));
                    if let Some(Halt::SetupFailed(failure)) = &mut measured.halt {
                        secrets.in_failure(failure);
                    }
                    if !self.experiment.reveals_transcript {
                        secrets.in_transcript(&mut measured.transcript);
                    }
                    if let Some(halt) = measured.halt.take_if(|_| !trial.spec.has_transcript) {
                        return Err(halt_error(halt));
                    }
                    self.replace_earlier_run(history)?;
                }
            }
        }
        for (deployment, started) in self.lab.take_started() {
            self.store_started(started, &deployment, round, history)?;
        }
        self.forget_written_files()?;
        if let Storage::Open(folder) = &mut self.storage {
            folder.append(&trials)?;
        }
        let slos = self.slos(history);
        self.progress.end_round(history.len() + 1, &trials, &slos);
        Ok(trials)
    }
}
