//! What a history says about one objective: each trial's verdict, and the capacity that they point to.

use std::time::Duration;

use corewise_model::slo::{Clause, Slo, Statistic, Test};
use corewise_model::trial::{Outcome, Purpose, Trial};
use corewise_model::verdict::Verdict;
use corewise_stats::crossing::{Crossing, Noise, Sample};

use super::{Level, level_of};
use crate::course;

/// A stall is a one-off if it is this many times as long as any other.
const ONE_OFF: u32 = 3;
/// How much the speed of even a quiet machine varies from one second to the next.
const DRIFT: f64 = 0.02;

/// Burdens count as this at most: how far an overloaded queue grows says more about a trial's length than its load.
const MEAN_CEILING: f64 = 10.0;

/// A trial at a load level.
pub struct Observation<'a> {
    pub trial: &'a Trial,
    pub level: Level,
    pub queue_grew: bool,
    pub stalls: Vec<Duration>,
}

/// The trials that bear on a capacity.
pub struct Observations<'a> {
    pub kept: Vec<Observation<'a>>,
    /// The trial with a one-off stall.
    pub set_aside: Option<Observation<'a>>,
}

impl<'a> Observations<'a> {
    pub fn of(history: &'a [Trial]) -> Self {
        let mut kept: Vec<_> = history.iter().filter_map(Observation::of).collect();
        let mut stalls: Vec<_> = kept
            .iter()
            .enumerate()
            .flat_map(|(index, seen)| seen.stalls.iter().map(move |&stall| (stall, index)))
            .collect();
        stalls.sort();
        let one_off = stalls.pop().filter(|&(longest, _)| stalls.last().is_none_or(|next| longest > next.0 * ONE_OFF));
        let set_aside = one_off.map(|(_, index)| kept.remove(index));
        Self { kept, set_aside }
    }
}

impl<'a> Observation<'a> {
    fn of(trial: &'a Trial) -> Option<Self> {
        // The server is still cold in the first burst.
        let level = level_of(trial.spec.load).filter(|_| trial.spec.purpose != Purpose::Saturate)?;
        let (queue_grew, stalls) = match &trial.outcome {
            Outcome::Measured(measured) if measured.scheduled() == 0 => return None,
            Outcome::Measured(measured) if course::queue_grew(measured) => (true, Vec::new()),
            Outcome::Measured(measured) => (false, course::stalls(measured)),
            Outcome::Crashed(_) => (false, Vec::new()),
            Outcome::FailedToStart(_) | Outcome::Lost(_) => return None,
        };
        Some(Self { trial, level, queue_grew, stalls })
    }

    fn verdict(&self, slo: &Slo) -> Verdict {
        match self.trial.verdict(slo) {
            Verdict::Pass if self.queue_grew => Verdict::Fail,
            verdict => verdict,
        }
    }

    /// The clause's burden. It lies between the excused and the observed one, and the load is what really arrived.
    fn sample(&self, clause: &Clause, slo: &Slo) -> Option<Sample> {
        let weight = self.trial.spec.duration.as_secs_f64();
        let broken = Sample { level: self.level, least: f64::INFINITY, most: f64::INFINITY, weight };
        let Some(measured) = self.trial.measurement() else {
            return matches!(clause.test, Test::Errors(_)).then_some(broken);
        };
        let (level, class) = (measured.offered().0, clause.class.as_deref());
        let observed = measured.observed(class);
        if level <= 0.0 || observed.scheduled() == 0 {
            None
        } else if self.queue_grew && slo.clauses.first() == Some(clause) {
            Some(Sample { level, ..broken })
        } else {
            let most = if measured.fell_behind() { f64::INFINITY } else { clause.test.burden(&observed) };
            Some(Sample { level, least: clause.test.burden(&measured.excused(class)), most, weight })
        }
    }
}

pub struct Evidence<'a> {
    pub slo: &'a Slo,
    pub judged: Vec<(&'a Observation<'a>, Verdict)>,
    /// The tightest clause and where it breaks; none if no trial was valid.
    pub limit: Option<(&'a Clause, Crossing)>,
}

impl<'a> Evidence<'a> {
    pub fn new(slo: &'a Slo, observations: &'a Observations) -> Self {
        let judged = observations.kept.iter().map(|seen| (seen, seen.verdict(slo))).collect();
        let mut evidence = Self { slo, judged, limit: None };
        evidence.limit = evidence.tightest();
        evidence
    }

    pub fn with(&self, wanted: Verdict) -> impl Iterator<Item = &'a Observation<'a>> {
        self.judged.iter().filter(move |&&(_, verdict)| verdict == wanted).map(|&(seen, _)| seen)
    }

    pub fn valid(&self) -> impl Iterator<Item = &'a Observation<'a>> {
        self.with(Verdict::Pass).chain(self.with(Verdict::Fail))
    }

    pub fn highest_pass(&self) -> Option<Level> {
        self.with(Verdict::Pass).map(|seen| seen.level).reduce(f64::max)
    }

    /// The levels above every pass that had this verdict.
    pub fn above_passes(&self, verdict: Verdict) -> impl Iterator<Item = Level> {
        let highest = self.highest_pass().unwrap_or(0.0);
        self.with(verdict).map(|seen| seen.level).filter(move |&level| level > highest)
    }

    fn tightest(&self) -> Option<(&'a Clause, Crossing)> {
        let samples = |clause| (clause, self.valid().filter_map(|seen| seen.sample(clause, self.slo)).collect());
        let mut clauses: Vec<(_, Vec<Sample>)> = self.slo.clauses.iter().map(samples).collect();
        let ever_broken = |samples: &[Sample]| samples.iter().any(|sample| sample.least > 1.0);
        if clauses.iter().any(|(_, samples)| ever_broken(samples)) {
            clauses.retain(|(_, samples)| ever_broken(samples));
        }
        let fit = |(clause, samples): &(&'a Clause, Vec<Sample>)| Some((*clause, crossing(clause, samples)?));
        let fits: Vec<_> = clauses.iter().filter_map(fit).collect();
        let &(clause, tightest) = fits.iter().min_by(|a, b| a.1.estimate.total_cmp(&b.1.estimate))?;
        let rivals = fits.iter().map(|&(_, crossing)| crossing).filter(|rival| rival.estimate <= tightest.high);
        Some((
            clause,
            rivals.fold(tightest, |all, rival| Crossing {
                low: all.low.min(rival.low),
                high: all.high.min(rival.high),
                ..all
            }),
        ))
    }
}

fn crossing(clause: &Clause, samples: &[Sample]) -> Option<Crossing> {
    // From the theory of a queue with exponential service: n requests near the knee fix the capacity to no better than
    // `queueing / sqrt(n)`.
    let level_noise = |queueing: f64, rate: f64| queueing * queueing / rate + DRIFT * DRIFT;
    let allowed = match clause.test {
        Test::Latency(Statistic::Percentile(share), _) => 1.0 - share.0,
        Test::Errors(share) => share.0,
        Test::Latency(Statistic::Mean, _) => {
            // Only the part of the mean that load adds follows the curve, and it can be a small part.
            let lowest = samples.iter().map(|sample| sample.least).filter(|&least| least < 1.0).reduce(f64::min);
            let fixed = lowest.map_or(0.0, |lowest| (1.1 * lowest - 0.1).max(0.0));
            let added = |burden: f64| (burden - fixed) / (1.0 - fixed);
            let rescale = |sample: &Sample| Sample { least: added(sample.least), most: added(sample.most), ..*sample };
            let samples: Vec<_> = samples.iter().map(rescale).collect();
            return Crossing::of(&samples, MEAN_CEILING, |rate| Noise {
                of_level: level_noise(2.0, rate),
                of_value: 0.01 / rate,
            });
        }
    };
    // Misses vary at least as a count does.
    let noise = |rate| Noise { of_level: level_noise(3.3, rate), of_value: 1.0 / (rate * allowed) };
    Crossing::of(samples, (1.0 / allowed).clamp(1.1, 2.0 * MEAN_CEILING), noise)
}
