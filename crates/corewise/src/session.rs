//! A question put to the real lab: each trial is shown and stored as it ends, and the answer is stored with a report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use corewise_lab::folder::{self, Folder};
use corewise_lab::{RealLab, Started};
use corewise_model::answer::{Answer, Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::failure::Failure;
use corewise_model::run::Facts;
use corewise_model::trial::{Mishap, Outcome, Trial, TrialSpec};
use corewise_model::units::Span;
use corewise_question::{Lab, Question, ask, replay};
use corewise_report::{printable, trial_line};

use crate::commands::report;
use crate::progress::Progress;
use crate::secrets::private::Private;
use crate::secrets::shareable;
use crate::signals;
use crate::study::Study;
use crate::study::check::Checked;

/// In the private folder.
const LAST_OUTPUT: &str = "last-server-output.txt";

struct Session<'a, Q> {
    question: &'a Q,
    study: &'a Study,
    lab: RealLab<'a>,
    folder: Option<&'a mut Folder>,
    facts: Facts,
    checked: &'a Checked,
    /// Whether the run had trials before this session.
    is_resumed: bool,
    history: Vec<Trial>,
    progress: Progress,
}

/// Goes on from `history`, for about the `expected` time in all.
pub fn run(
    question: &impl Question,
    study: &Study,
    checked: &Checked,
    mut folder: Option<Folder>,
    history: Vec<Trial>,
    expected: Duration,
) -> Result<Answer, Problem> {
    let (facts, is_resumed) = (checked.facts.clone(), !history.is_empty());
    folder.iter().try_for_each(|folder| folder.add_configs(&checked.workload_files))?;
    folder.iter().try_for_each(|folder| study.cluster()?.positions.keep_in(folder.path()))?;
    let interrupted = Arc::default();
    signals::watch(&interrupted)?;
    let progress =
        Progress::begin(&facts, study.cores.len() < 2, history.iter().map(|trial| *trial.took).sum(), expected);
    let resumable = !matches!(&*facts.question, "load" | "replay");
    let (lab, target) = (RealLab::new(study.cluster()?, interrupted), facts.target.clone());
    let mut session = Session {
        question,
        study,
        lab,
        folder: folder.as_mut(),
        facts,
        checked,
        is_resumed,
        history: history.clone(),
        progress,
    };
    let mut answer = ask(question, &mut session, history).unwrap_or_else(|problem| {
        // The finished trials still say something.
        Answer { error: Some(problem), ..question.conclude(&session.history) }
    });
    describe_recording(&mut answer, checked, &session.history);
    answer.error = session.lab.finish(answer.error).map(|problem| checked.secrets.in_problem(problem));
    // A server may write its files as it stops.
    answer.error = answer.error.or(session.forget_written_files().err());
    drop(session);

    answer.run = folder.as_ref().map(|folder| folder.path().display().to_string());
    let run = answer.run.clone().filter(|_| resumable);
    let helpful = |Problem { code, message }| match (code, &run) {
        (ProblemCode::Unreachable | ProblemCode::ProbeFailed, _) => code.because(format!("{target}: {message}")),
        (ProblemCode::Interrupted | ProblemCode::HostFailed | ProblemCode::Internal, Some(run)) => {
            code.because(format!("{message}; go on with --resume {}", shell_words::quote(run)))
        }
        _ => code.because(message),
    };
    answer.error = answer.error.map(helpful);
    if let Some(Err(problem)) = folder.map(|folder| store(&folder, &answer)) {
        answer.error = Some(helpful(problem));
    }
    Ok(answer)
}

/// Adds what the workload's recording held, if it is one.
pub fn describe_recording(answer: &mut Answer, checked: &Checked, history: &[Trial]) {
    if let Some(playlist) = checked.setup.workload.playlist() {
        replay::describe(answer, &playlist.recorded, &playlist.doubts, history);
    }
}

pub fn store(folder: &Folder, answer: &Answer) -> Result<(), Problem> {
    folder.save_answer(answer)?;
    report::write(folder.path(), &shareable::read(folder.path())?)
}

impl<Q> Session<'_, Q> {
    /// Where anything is masked or left out, the user finds the output whole in the private folder.
    fn scrub(&self, mishap: &mut Mishap, may_quote_unlisted: bool) {
        mishap.message = self.checked.secrets.in_message(&mishap.message);
        let shown = if may_quote_unlisted { String::new() } else { self.checked.secrets.in_output(&mishap.output) };
        if shown != mishap.output {
            let place = match Private::of_user().save(LAST_OUTPUT, &format!("{}\n", mishap.output)) {
                Ok(path) => format!("The latest is whole in {}", path.display()),
                Err(error) => format!("It cannot be kept whole: {error}"),
            };
            mishap.output =
                format!("{shown}\n(The server's output may quote secrets. {place})").trim_start().to_owned();
        }
    }

    /// Stores the versions and configs of a stack that has just been started.
    fn keep_started(&mut self, Started { configs, programs }: Started, deployment: &Deployment) -> Result<(), Problem> {
        let Some(folder) = &self.folder else { return Ok(()) };
        // Other targets and settings may well have other versions of a program.
        let is_one_stack = |deployment: &Deployment| deployment.candidate.is_none() && deployment.settings.is_empty();
        let is_checked = self.is_resumed
            && is_one_stack(deployment)
            && self.history.iter().all(|it| is_one_stack(&it.spec.deployment));
        for (name, now) in programs {
            match self.facts.programs.insert(name.clone(), now.clone()) {
                Some(then) if is_checked && then != now && name != "corewise" => {
                    return Err(ProblemCode::BadInput
                        .because(format!("{name} has changed from {then} to {now}; start a new run")));
                }
                _ => {}
            }
        }
        folder.save_facts(&self.facts)?;
        // Those of further deployments go by the first trial of each.
        let first = self.history.iter().take_while(|trial| trial.spec.deployment != *deployment).count();
        let prefix = if first == 0 { String::new() } else { format!("trial-{:03}.", first + 1) };
        let shown = |(name, text): (String, String)| (prefix.clone() + &name, self.checked.secrets.in_config(&text));
        folder.add_configs(&configs.into_iter().map(shown).collect())
    }

    /// A file that changes while the server runs is its log or its data, and no reason to refuse `--resume`.
    fn forget_written_files(&self) -> Result<(), Problem> {
        let written: Vec<_> = self.checked.server_files.iter().filter(|file| file.has_changed()).collect();
        let Some(folder) = self.folder.as_ref().filter(|_| !written.is_empty()) else { return Ok(()) };
        let Some(mut digests) = folder::read_digests(folder.path()) else { return Ok(()) };
        match written.iter().filter_map(|file| digests.deployment.remove(&file.name())).count() {
            0 => Ok(()),
            _ => folder.save_digests(&digests),
        }
    }
}

impl<Q: Question> Lab for Session<'_, Q> {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, Problem> {
        let last = self.history.last().map(|trial| &trial.spec);
        if let Some(stage) = spec.stage.filter(|&stage| last.and_then(|last| last.stage) != Some(stage)) {
            self.progress.line(stage.title());
        }
        if last.map(|last| last.deployment.clone()).unwrap_or_default() != spec.deployment {
            self.progress.line(&printable(&format!("   {}", spec.deployment)));
        }
        self.progress.running(spec);
        let began = Instant::now();
        let setup = self.lab.needs_setup(&spec.deployment)?.then(|| self.study.deploy(self.checked, &spec.deployment));
        let mut trial = self.lab.run(spec, setup)?;
        trial.took = Span(began.elapsed());
        match &mut trial.outcome {
            Outcome::Crashed(mishap) => self.scrub(mishap, self.checked.secrets.has_unlisted),
            // No request has reached it.
            Outcome::FailedToStart(mishap) | Outcome::Lost(mishap) => self.scrub(mishap, false),
            Outcome::Measured(measured) => {
                for Failure { example, .. } in &mut measured.failures {
                    *example = self.checked.secrets.in_request(example);
                }
            }
        }
        if let Some(started) = self.lab.take_started() {
            self.keep_started(started, &spec.deployment)?;
        }
        self.history.push(trial.clone());
        self.forget_written_files()?;
        self.folder.iter_mut().try_for_each(|folder| folder.append(&trial))?;
        let slos = self.question.slos(&self.history).unwrap_or_default();
        self.progress.line(&trial_line(self.history.len(), &trial, &slos));
        Ok(trial)
    }
}
