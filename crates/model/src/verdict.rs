//! Whether a trial met an objective, missed it, or says nothing about the server.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::measurement::Measurement;
use crate::slo::{Clause, Slo};
use crate::trial::{Outcome, Trial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// A generator that sends 5% too slowly falls behind steadily, by 2.5% of the trial's length on average. A single stall
/// has to last over a fifth of the trial to do the same.
const MOST_MEAN_LAG: f64 = 0.025;

impl Measurement {
    pub fn verdict(&self, slo: &Slo) -> Verdict {
        let server_failed = |clause: &Clause| !clause.test.holds(&self.excused(clause.class.as_deref()));
        let broken = self.broken(slo);
        if broken.iter().any(|clause| server_failed(clause)) {
            Verdict::Fail
        } else if !broken.is_empty() || self.fell_behind() || self.scheduled() == 0 {
            Verdict::Invalid
        } else {
            Verdict::Pass
        }
    }

    /// The clauses that the observed values break.
    pub fn broken<'a>(&self, slo: &'a Slo) -> Vec<&'a Clause> {
        slo.clauses.iter().filter(|clause| !clause.test.holds(&self.observed(clause.class.as_deref()))).collect()
    }

    /// A class that the objective names, and of which nothing fell due.
    pub fn unsampled_class<'a>(&self, slo: &'a Slo) -> Option<&'a str> {
        let mut classes = slo.clauses.iter().filter_map(|clause| clause.class.as_deref());
        classes.find(|class| self.observed(Some(class)).scheduled() == 0)
    }

    /// Whether the server saw less load than was asked for, so that a pass would prove nothing.
    pub fn fell_behind(&self) -> bool {
        let most = self.duration.mul_f64(MOST_MEAN_LAG);
        self.generators.iter().any(|generator| generator.lag.mean().is_some_and(|lag| lag > most))
    }
}

impl Trial {
    pub fn verdict(&self, slo: &Slo) -> Verdict {
        match &self.outcome {
            Outcome::Measured(measurement) => measurement.verdict(slo),
            Outcome::Crashed(_) => Verdict::Fail,
            Outcome::FailedToStart(_) | Outcome::Lost(_) => Verdict::Invalid,
        }
    }
}
