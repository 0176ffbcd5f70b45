//! A question put to the real lab: each trial is shown and stored as it ends, and the answer is stored with a report.

use std::sync::Arc;
use std::time::Duration;

use corewise_lab::folder::{self, Folder};
use corewise_lab::{RealLab, Setup};
use corewise_model::answer::{Answer, Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::run::Facts;
use corewise_model::trial::{Outcome, Trial, TrialSpec};
use corewise_question::{Lab, Question, ask, replay};
use corewise_report::{printable, trial_line};

use crate::commands::report;
use crate::progress::Progress;
use crate::signals;
use crate::study::Study;
use crate::study::check::Checked;
use crate::study::secrets::MASK;

struct Session<'a, Q, F> {
    question: &'a Q,
    lab: RealLab<'a, F>,
    folder: Option<&'a mut Folder>,
    facts: Facts,
    credentials: &'a [String],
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
    let (facts, credentials) = (checked.facts.clone(), &checked.credentials);
    folder.iter().try_for_each(|folder| folder.save_configs(&checked.workload_files))?;
    folder.iter().try_for_each(|folder| study.cluster()?.positions.keep_in(folder.path()))?;
    let interrupted = Arc::default();
    signals::watch(&interrupted)?;
    let progress =
        Progress::begin(&facts, study.cores.len() < 2, history.iter().map(|trial| *trial.took).sum(), expected);
    let resumable = !matches!(&*facts.question, "load" | "replay");
    let set_up = |deployment: &Deployment| study.deploy(checked, deployment);
    let (lab, target) = (RealLab::new(study.cluster()?, set_up, interrupted), facts.target.clone());
    let mut session =
        Session { question, lab, folder: folder.as_mut(), facts, credentials, history: history.clone(), progress };
    let mut answer = ask(question, &mut session, history).unwrap_or_else(|problem| {
        // The finished trials still say something.
        Answer { error: Some(problem), ..question.conclude(&session.history) }
    });
    describe_recording(&mut answer, checked, &session.history);
    answer.error = session.lab.finish(answer.error);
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
    report::write(folder.path(), &folder::read(folder.path())?)
}

impl<Q: Question, F: Fn(&Deployment) -> Result<Setup, Problem>> Lab for Session<'_, Q, F> {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, Problem> {
        let last = self.history.last().map(|trial| &trial.spec);
        if let Some(stage) = spec.stage.filter(|&stage| last.and_then(|last| last.stage) != Some(stage)) {
            self.progress.line(stage.title());
        }
        if last.map(|last| last.deployment.clone()).unwrap_or_default() != spec.deployment {
            self.progress.line(&printable(&format!("   {}", spec.deployment)));
        }
        self.progress.running(spec);
        let mask =
            |text: &mut String| self.credentials.iter().for_each(|credential| *text = text.replace(credential, MASK));
        let mut trial = self.lab.run(spec)?;
        if let Outcome::Crashed(mishap) | Outcome::FailedToStart(mishap) = &mut trial.outcome {
            [&mut mishap.message, &mut mishap.output].into_iter().for_each(mask);
        }
        self.history.push(trial.clone());
        if let Some(folder) = &mut self.folder {
            folder.append(&trial)?;
            if let Some(mut started) = self.lab.take_started() {
                started.configs.values_mut().for_each(mask);
                self.facts.programs.extend(started.programs);
                folder.save_facts(&self.facts)?;
                // Those of further deployments go by the first trial of each.
                let first = self.history.iter().take_while(|trial| trial.spec.deployment != spec.deployment).count();
                let prefix = if first == 0 { String::new() } else { format!("trial-{:03}.", first + 1) };
                folder.save_configs(
                    &started.configs.into_iter().map(|(name, text)| (prefix.clone() + &name, text)).collect(),
                )?;
            }
        }
        let slos = self.question.slos(&self.history).unwrap_or_default();
        self.progress.line(&trial_line(self.history.len(), &trial, &slos));
        Ok(trial)
    }
}
