//! A load test at one given load: a single trial and its figures.

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::{Answer, Conclusion, LoadConclusion, Problem, ProblemCode};
use corewise_model::slo::Slo;
use corewise_model::trial::{Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::Span;
use corewise_model::verdict::Verdict;

use crate::probe::{WINDOW, problem};
use crate::{Question, doubts_of};

#[derive(Clone, Debug, PartialEq)]
pub struct LoadQuestion {
    pub spec: TrialSpec,
    pub slos: Vec<Slo>,
    /// Whether a probe comes first, whose latency tells the generator how many connections to open before the trial.
    pub probes: bool,
}

impl Question for LoadQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        match history {
            [] if self.probes => Some(TrialSpec::new(Purpose::Probe, Load::OneOfEach, Span::default(), WINDOW, 0)),
            [] => Some(self.spec.clone()),
            [first] if is_measured_probe(first) => Some(self.spec.clone()),
            _ => None,
        }
    }

    fn conclude(&self, history: &[Trial]) -> Answer {
        let Some(trial) = history.last().filter(|trial| !is_measured_probe(trial)) else {
            return ProblemCode::Interrupted.because("no trial was run").into();
        };
        let ended = |code, what, failure| Answer::from(problem(code, what, failure));
        match &trial.outcome {
            Outcome::FailedToStart(failure) => ended(ProblemCode::StackFailed, "the server did not start", failure),
            Outcome::Crashed(failure) => ended(ProblemCode::ServerCrashed, "the server crashed", failure),
            Outcome::Lost(failure) => ended(ProblemCode::Internal, "the trial was lost", failure),
            Outcome::Measured(measured) => {
                let figures = LoadConclusion::new(&trial.spec, measured, &self.slos);
                let problem = no_valid_trial(measured, &self.slos, figures.verdict);
                Answer::new(Some(Conclusion::Load(Box::new(figures))), doubts_of(trial, &self.slos), problem)
            }
        }
    }

    fn slos(&self, _: &[Trial]) -> Option<Vec<Slo>> {
        Some(self.slos.clone())
    }
}

fn is_measured_probe(trial: &Trial) -> bool {
    trial.spec.purpose == Purpose::Probe && trial.measurement().is_some()
}

fn no_valid_trial(measured: &Measurement, slos: &[Slo], verdict: Verdict) -> Option<Problem> {
    if measured.interrupted {
        Some(ProblemCode::Interrupted.because("interrupted"))
    } else if measured.found_nobody() {
        Some(ProblemCode::Unreachable.because(format!("the server does not respond: {}", measured.describe_errors())))
    } else if measured.scheduled() == 0 {
        Some(
            ProblemCode::GeneratorLimit
                .because("no request was scheduled in the trial; raise its rate or its duration"),
        )
    } else if let (Verdict::Invalid, Some(class)) = (verdict, slos.iter().find_map(|slo| measured.unsampled_class(slo)))
    {
        Some(
            ProblemCode::GeneratorLimit
                .because(format!("no request of the class '{class}' was scheduled; give a longer -d or --warmup")),
        )
    } else {
        let message = "the generator could not keep up, so this trial says nothing against the server";
        (verdict == Verdict::Invalid).then(|| ProblemCode::GeneratorLimit.because(message))
    }
}
