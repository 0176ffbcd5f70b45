//! Lets a question be written as sequential code that runs trials, and still be a pure function of a history.
//!
//! The code always runs from its start. Each trial that it asks for comes from the history while that lasts. After that
//! a lab runs it or, without a lab, the code stops and that trial is the question's next one.

use std::borrow::Cow;

use corewise_model::deployment::Deployment;
use corewise_model::failure::ServerFailure;
use corewise_model::load::Load;
use corewise_model::results::{CommandError, CommandResult, ErrorCode};
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::Span;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::{Lab, probe};

/// The time limit of later probes. A request that has been sent is still awaited for the workload's timeout.
const PROBE_WINDOW: Span = Span::from_millis(1000);

/// Supplies the trials that a question's code asks for.
pub struct Driver<'a> {
    trials: Cow<'a, [Trial]>,
    position: usize,
    lab: Option<&'a mut dyn Lab>,
    /// The seconds that the trials so far took.
    pub spent: f64,
    pub random: Pcg64Mcg,
}

/// Why a question's code stops early.
pub enum Stop {
    /// The history has ended, and there is no lab to run this trial.
    NeedsTrial(Box<TrialSpec>),
    /// A deployment cannot be measured. The question may go on without it.
    Unusable(Box<Unusable>),
    Fatal(CommandError),
    LabFailed(CommandError),
}

pub struct Unusable {
    pub deployment: Deployment,
    pub error: CommandError,
    pub failure: ServerFailure,
}

impl<'a> Driver<'a> {
    pub fn replay(history: &'a [Trial], seed: u64) -> Self {
        Self { trials: history.into(), position: 0, lab: None, spent: 0.0, random: Pcg64Mcg::seed_from_u64(seed) }
    }

    pub fn live(history: Vec<Trial>, seed: u64, lab: &'a mut dyn Lab) -> Self {
        Self { trials: history.into(), lab: Some(lab), ..Self::replay(&[], seed) }
    }

    pub fn trials(&self) -> &[Trial] {
        &self.trials[..self.position]
    }

    /// The mean seconds that a change of deployment has taken, if there was one.
    pub fn restart(&self) -> Option<f64> {
        let changes = self.trials().windows(2).filter(|pair| pair[0].spec.deployment != pair[1].spec.deployment);
        let overheads: Vec<_> = changes.map(|pair| pair[1].overhead().as_secs_f64()).collect();
        (!overheads.is_empty()).then(|| overheads.iter().sum::<f64>() / overheads.len() as f64)
    }

    /// Probes the baseline, and returns the budget in seconds that the run started with. A resumed run may have a
    /// larger one, but has to replay the same trials.
    pub fn begin(&mut self, baseline: &Deployment, budget: Span) -> Result<f64, Stop> {
        let first = self.run(TrialSpec { initial_budget: Some(budget), ..probe_of(baseline, probe::WINDOW) })?;
        let spec = &self.trials[first].spec;
        // Older runs recorded the budget only as this probe's time limit.
        Ok(spec.initial_budget.unwrap_or(spec.duration).as_secs_f64())
    }

    pub fn probe(&mut self, deployment: &Deployment) -> Result<usize, Stop> {
        self.run(probe_of(deployment, PROBE_WINDOW))
    }

    /// Returns the deployment if it starts and responds. Otherwise adds it to `skipped`.
    pub fn probe_or_skip(
        &mut self,
        deployment: Deployment,
        skipped: &mut Vec<Unusable>,
    ) -> Result<Option<Deployment>, Stop> {
        match self.probe(&deployment) {
            Err(Stop::Unusable(unusable)) => {
                skipped.push(*unusable);
                Ok(None)
            }
            other => other.map(|_| Some(deployment)),
        }
    }

    /// Returns the index of a trial that was measured, or in which the server crashed.
    pub fn run(&mut self, spec: TrialSpec) -> Result<usize, Stop> {
        let index = loop {
            let index = self.take(&spec)?;
            match (&self.trials[index].outcome, probe::fatal_error(self.trials())) {
                (TrialOutcome::Lost(_), Some(error)) => return Err(Stop::Fatal(error)),
                (TrialOutcome::Lost(_), None) => {}
                (TrialOutcome::FailedToStart(failure) | TrialOutcome::Crashed(failure), Some(error)) => {
                    let unusable = Unusable { deployment: spec.deployment, error, failure: failure.clone() };
                    return Err(Stop::Unusable(Box::new(unusable)));
                }
                (_, Some(error)) => return Err(Stop::unusable(&spec.deployment, error)),
                (_, None) => break index,
            }
        };
        // A server that has gone away must not be mistaken for a slow one.
        let silent = self.trials[index].measurement().is_some_and(|measured| measured.completed == 0);
        if silent && spec.load != Load::OneOfEach {
            self.probe(&spec.deployment)?;
        }
        Ok(index)
    }

    /// The index of the next trial that matches `requested`. Other recorded trials are skipped, but their time counts.
    fn take(&mut self, requested: &TrialSpec) -> Result<usize, Stop> {
        loop {
            if self.position == self.trials.len() {
                let lab = self.lab.as_mut().ok_or_else(|| Stop::NeedsTrial(Box::new(requested.clone())))?;
                self.trials.to_mut().extend(lab.run(std::slice::from_ref(requested)).map_err(Stop::LabFailed)?);
            }
            let Trial { spec, took, .. } = &self.trials[self.position];
            (self.position, self.spent) = (self.position + 1, self.spent + took.as_secs_f64());
            if (spec.purpose, spec.load, &spec.deployment) == (requested.purpose, requested.load, &requested.deployment)
            {
                return Ok(self.position - 1);
            }
        }
    }
}

fn probe_of(deployment: &Deployment, length: Span) -> TrialSpec {
    let spec = TrialSpec::new(TrialPurpose::Probe, Load::OneOfEach, Span::default(), length, 0);
    TrialSpec { deployment: deployment.clone(), ..spec }
}

impl Stop {
    pub fn unusable(deployment: &Deployment, error: CommandError) -> Self {
        let failure = ServerFailure::new(&error);
        Self::Unusable(Box::new(Unusable { deployment: deployment.clone(), error, failure }))
    }

    pub fn next_trial(self) -> Option<TrialSpec> {
        if let Self::NeedsTrial(spec) = self { Some(*spec) } else { None }
    }
}

/// Adds the reason why a question stopped to its result so far. Only a failure of the lab is returned as an error.
pub fn finish(found: CommandResult, end: Result<(), Stop>) -> Result<CommandResult, CommandError> {
    let error = match end {
        Err(Stop::LabFailed(error)) => return Err(error),
        Err(Stop::Fatal(error)) => Some(error),
        Err(Stop::Unusable(unusable)) => Some(unusable.error),
        _ if found.details.is_none() => Some(ErrorCode::Interrupted.with_message("too few pairs have been measured")),
        _ => found.error,
    };
    Ok(CommandResult { error, ..found })
}
