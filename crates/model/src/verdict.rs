//! Whether a trial met an SLO, missed it, or says nothing about the server.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::load::Load;
use crate::measurement::Measurement;
use crate::slo::{Clause, Slo};
use crate::trend;
use crate::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use crate::units::Share;

/// Whether a trial met an SLO.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    /// The generator decided the outcome. It never counts against the server.
    Invalid,
}

impl Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Why a trial says nothing about the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvalidReason {
    CutShort,
    SentLate,
    /// Requests waited for a connection, a port or a descriptor, or for `--max-rate`.
    HeldBack,
    /// None was scheduled, or none of a class that the SLO names.
    NoRequests,
}

impl Display for InvalidReason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::CutShort => "cut short",
            Self::SentLate => "sent late",
            Self::HeldBack => "held back",
            Self::NoRequests => "no requests",
        })
    }
}

/// A generator that sends 5% too slowly falls behind steadily, by 2.5% of the trial's length on average. A single stall
/// has to last over a fifth of the trial to do the same.
const MAX_MEAN_LAG: f64 = 0.025;

impl Measurement {
    /// The verdict from the whole interval's figures alone. [`Trial::verdict`] also allows for crashes and trends.
    pub fn verdict(&self, slo: &Slo) -> Verdict {
        self.judge(slo).unwrap_or(Verdict::Invalid)
    }

    /// A pass or a fail, or else why the figures are neither.
    pub fn judge(&self, slo: &Slo) -> Result<Verdict, InvalidReason> {
        let server_failed = |clause: &Clause| !clause.condition.holds(&self.lag_corrected(clause.class.as_deref()));
        let broken = self.broken(slo);
        if broken.iter().any(|clause| server_failed(clause)) && !self.generator_was_overloaded() {
            Ok(Verdict::Fail)
        } else if self.unfinished > 0 {
            Err(InvalidReason::CutShort)
        } else if !broken.is_empty() || self.fell_behind() {
            Err(if self.held_back.is_empty() { InvalidReason::SentLate } else { InvalidReason::HeldBack })
        } else if self.scheduled() == 0 {
            Err(InvalidReason::NoRequests)
        } else {
            Ok(Verdict::Pass)
        }
    }

    /// The clauses that the observed values break.
    pub fn broken<'a>(&self, slo: &'a Slo) -> Vec<&'a Clause> {
        slo.clauses.iter().filter(|clause| !clause.condition.holds(&self.observed(clause.class.as_deref()))).collect()
    }

    /// A class that the SLO names, but of which no request was scheduled.
    pub fn unsampled_class<'a>(&self, slo: &'a Slo) -> Option<&'a str> {
        let mut classes = slo.clauses.iter().filter_map(|clause| clause.class.as_deref());
        classes.find(|class| self.observed(Some(class)).scheduled() == 0)
    }

    /// Whether one of the generator's loops was saturated, with its lag a large part of the latency. It then opens
    /// thousands of connections, whose effect on the server the lag correction does not allow for.
    fn generator_was_overloaded(&self) -> bool {
        let Some(latency) = self.observed(None).latency().mean() else { return false };
        self.generators
            .iter()
            .any(|one| self.busy_on_cpu_of(one) > Share::SATURATED && one.lag.mean() > Some(latency / 4))
    }

    /// Whether the server saw less load than was asked for, so that a pass would prove nothing.
    pub fn fell_behind(&self) -> bool {
        let most = self.duration.mul_f64(MAX_MEAN_LAG);
        self.generators.iter().any(|generator| generator.lag.mean().is_some_and(|lag| lag > most))
    }
}

impl TrialSpec {
    /// Judges a trial against the SLO. A trial of `load` or `replay` is invalid, not passed, if it has no request of a
    /// class that the SLO names. Any other trial also fails if the queue grew, since its load could not be sustained.
    pub fn judge(&self, measured: &Measurement, slo: &Slo) -> Result<Verdict, InvalidReason> {
        match (measured.judge(slo)?, self.purpose) {
            (Verdict::Pass, TrialPurpose::Given) if measured.unsampled_class(slo).is_some() => {
                Err(InvalidReason::NoRequests)
            }
            (verdict, TrialPurpose::Given) => Ok(verdict),
            (Verdict::Pass, _) if self.queue_grew(measured) => Ok(Verdict::Fail),
            (verdict, _) => Ok(verdict),
        }
    }

    pub fn verdict(&self, measured: &Measurement, slo: &Slo) -> Verdict {
        self.judge(measured, slo).unwrap_or(Verdict::Invalid)
    }

    /// Whether latency rose throughout a trial under a steady open loop. A closed loop bounds its own queue.
    pub fn queue_grew(&self, measured: &Measurement) -> bool {
        let is_open = matches!(self.load, Load::Rate(_) | Load::Visits(_) | Load::Speed(_));
        is_open && self.profile.is_none() && trend::queue_grew(measured)
    }
}

impl Trial {
    /// The one verdict that searches go by, and that progress lines, reports and exports show.
    pub fn verdict(&self, slo: &Slo) -> Verdict {
        match &self.outcome {
            TrialOutcome::Measured(measurement) => self.spec.verdict(measurement, slo),
            TrialOutcome::Crashed(_) => Verdict::Fail,
            TrialOutcome::FailedToStart(_) | TrialOutcome::Lost(_) => Verdict::Invalid,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use corewise_stats::Histogram;

    use super::*;
    use crate::measurement::{ClassTally, EventLoopStats, SendBlocker};
    use crate::reading::Reading;
    use crate::tally::{RequestOutcome, Tally};
    use crate::units::Span;

    /// A trial in which one request failed and one took a second.
    fn measured(busy: f64, lag_millis: u64) -> Measurement {
        let (mut observed, mut lag) = (Tally::FINE, Histogram::COARSE);
        [RequestOutcome::Failed, RequestOutcome::Ok(Duration::from_secs(1))]
            .into_iter()
            .for_each(|outcome| observed.record(outcome));
        lag.record(Duration::from_millis(lag_millis));
        let (host, cpus, cpu_wait) = (String::new(), Default::default(), Reading::Value(Share(0.0)));
        Measurement {
            duration: Span::from_millis(10_000),
            classes: vec![ClassTally::new("", observed)],
            generators: vec![EventLoopStats {
                host,
                cpus,
                lag,
                busy: Share(busy),
                cpu_wait,
                started_late: Span::default(),
            }],
            ..Measurement::default()
        }
    }

    #[test]
    fn errors_under_an_overloaded_generator_do_not_count_against_the_server() {
        let held_back = Measurement { held_back: [(SendBlocker::Ports, 1)].into(), ..measured(0.99, 900) };
        assert_eq!(
            [measured(0.99, 900), held_back, measured(0.99, 1), measured(0.5, 900)]
                .map(|it| it.judge(&Slo::errors_only())),
            [Err(InvalidReason::SentLate), Err(InvalidReason::HeldBack), Ok(Verdict::Fail), Ok(Verdict::Fail)]
        );
    }
}
