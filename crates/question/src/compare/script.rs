//! Lets a question be written as straight code that runs trials, and still be a pure function of a history.
//!
//! The code is played from its start. Each trial that it asks for is taken from the history while that lasts, and after
//! that it is run by a lab, or else ends the play as the trial that the question wants next.

use std::borrow::Cow;

use corewise_model::answer::{Answer, Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::trial::{Load, Mishap, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::Span;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::{Lab, probe};

/// The longest that a probe waits for its answers is the workload's timeout, whatever this says.
const PROBE: Span = Span::from_millis(1000);

pub struct Script<'a> {
    trials: Cow<'a, [Trial]>,
    played: usize,
    lab: Option<&'a mut dyn Lab>,
    /// The seconds that the trials played so far took.
    pub spent: f64,
    pub random: Pcg64Mcg,
}

/// Why a play ends early.
pub enum Stop {
    Wants(Box<TrialSpec>),
    /// A question may go on without that deployment.
    Unfit(Box<Unfit>),
    DeadEnd(Problem),
    LabFailed(Problem),
}

/// A deployment that cannot be measured.
pub struct Unfit {
    pub deployment: Deployment,
    pub problem: Problem,
    pub mishap: Mishap,
}

impl<'a> Script<'a> {
    pub fn replay(history: &'a [Trial], seed: u64) -> Self {
        Self { trials: history.into(), played: 0, lab: None, spent: 0.0, random: Pcg64Mcg::seed_from_u64(seed) }
    }

    pub fn live(history: Vec<Trial>, seed: u64, lab: &'a mut dyn Lab) -> Self {
        Self { trials: history.into(), lab: Some(lab), ..Self::replay(&[], seed) }
    }

    pub fn trials(&self) -> &[Trial] {
        &self.trials[..self.played]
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
        self.run(probe_of(deployment, PROBE))
    }

    /// Gives the index of a trial that was measured, or in which the server crashed.
    pub fn run(&mut self, spec: TrialSpec) -> Result<usize, Stop> {
        let index = loop {
            let index = self.take(&spec)?;
            match (&self.trials[index].outcome, probe::dead_end(self.trials())) {
                (Outcome::Lost(_), Some(problem)) => return Err(Stop::DeadEnd(problem)),
                (Outcome::Lost(_), None) => {}
                (Outcome::FailedToStart(mishap) | Outcome::Crashed(mishap), Some(problem)) => {
                    let unfit = Unfit { deployment: spec.deployment, problem, mishap: mishap.clone() };
                    return Err(Stop::Unfit(Box::new(unfit)));
                }
                (_, Some(problem)) => return Err(Stop::unfit(&spec.deployment, problem)),
                (_, None) => break index,
            }
        };
        // A server that has gone away must not pass for a slow one.
        let silent = self.trials[index].measurement().is_some_and(|measured| measured.completed == 0);
        if silent && spec.load != Load::OneOfEach {
            self.probe(&spec.deployment)?;
        }
        Ok(index)
    }

    /// Trials of the history that the play does not ask for cost their time, and are passed over.
    fn take(&mut self, wanted: &TrialSpec) -> Result<usize, Stop> {
        loop {
            if self.played == self.trials.len() {
                let lab = self.lab.as_mut().ok_or_else(|| Stop::Wants(Box::new(wanted.clone())))?;
                self.trials.to_mut().push(lab.run(wanted).map_err(Stop::LabFailed)?);
            }
            let Trial { spec, took, .. } = &self.trials[self.played];
            (self.played, self.spent) = (self.played + 1, self.spent + took.as_secs_f64());
            if (spec.purpose, spec.load, &spec.deployment) == (wanted.purpose, wanted.load, &wanted.deployment) {
                return Ok(self.played - 1);
            }
        }
    }
}

fn probe_of(deployment: &Deployment, length: Span) -> TrialSpec {
    let spec = TrialSpec::new(Purpose::Probe, Load::OneOfEach, Span::default(), length, 0);
    TrialSpec { deployment: deployment.clone(), ..spec }
}

impl Stop {
    pub fn unfit(deployment: &Deployment, problem: Problem) -> Self {
        let mishap = Mishap::new(&problem);
        Self::Unfit(Box::new(Unfit { deployment: deployment.clone(), problem, mishap }))
    }

    pub fn wanted(self) -> Option<TrialSpec> {
        if let Self::Wants(spec) = self { Some(*spec) } else { None }
    }
}

/// Adds to what a play has found the reason that it stopped. An error is the lab's.
pub fn ended(found: Answer, end: Result<(), Stop>) -> Result<Answer, Problem> {
    let error = match end {
        Err(Stop::LabFailed(problem)) => return Err(problem),
        Err(Stop::DeadEnd(problem)) => Some(problem),
        Err(Stop::Unfit(unfit)) => Some(unfit.problem),
        _ if found.conclusion.is_none() => Some(ProblemCode::Interrupted.because("too few pairs have been measured")),
        _ => found.error,
    };
    Ok(Answer { error, ..found })
}
