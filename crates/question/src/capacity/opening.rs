//! The trials before the search: a probe, a closed-loop burst that warms the server and estimates its throughput, and a
//! light load.

use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Slo, SloSpec, Statistic};
use corewise_model::trend;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::Count;

use super::lengths::TrialLengths;
use super::question::{CapacityQuestion, Level};
use crate::probe;

/// The burst has as many connections as a server that handles one request at a time can serve in this many seconds.
const BURST_QUEUE_SECONDS: f64 = 0.5;
const MAX_LIGHT_ATTEMPTS: usize = 3;
/// A load that was not light is divided by this for the next attempt.
const LIGHT_RETRY_DIVISOR: f64 = 3.0;
/// A load is not light if its median latency exceeds this multiple of the probe's latency or the burst's median, plus
/// [`WAKE_UP_ALLOWANCE`].
const MAX_LIGHT_SLOWDOWN: u32 = 2;
/// The time that an idle machine may take to wake up.
const WAKE_UP_ALLOWANCE: Duration = Duration::from_millis(2);

/// The next opening trial. These ignore the budget, since there is no result without them.
pub fn next(question: &CapacityQuestion, history: &[Trial]) -> Option<TrialSpec> {
    let lengths = TrialLengths { question, history };
    if probe::is_due(history) {
        Some(lengths.spec(TrialPurpose::Probe, Load::OneOfEach, probe::WINDOW.as_secs_f64()))
    } else if trials_for(TrialPurpose::Saturate, history).next().is_none() {
        let latency = lengths.probed_latency();
        let load = match question.max_rate {
            // Nothing bounds the rate of a closed loop.
            Some(_) => question.load_at(first_guess(&lengths)),
            None => {
                let connections = Count((BURST_QUEUE_SECONDS / latency).clamp(2.0, 64.0) as u32);
                Load::Connections(connections.min(question.connection_cap.unwrap_or(connections)))
            }
        };
        Some(lengths.spec(TrialPurpose::Saturate, load, lengths.brief().max(lengths.ordinary().min(10.0 * latency))))
    } else if !is_light_done(history) {
        let too_heavy = trials_for(TrialPurpose::Light, history).filter(|trial| !is_light(trial, history)).count();
        let guess = first_guess(&lengths) / LIGHT_RETRY_DIVISOR.powi(too_heavy as i32);
        // A slow server needs longer, and a little more load, to yield a few dozen responses.
        let seconds = (300.0 * question.period() / guess).min(2.0 * lengths.ordinary()).max(lengths.ordinary() / 2.0);
        let level = (30.0 * question.period() / seconds).min(0.3 * guess).max(0.1 * guess);
        Some(lengths.spec(TrialPurpose::Light, question.load_at(level), seconds.max(lengths.brief())))
    } else {
        None
    }
}

/// The server's approximate maximum throughput: that of the burst, or else a cautious estimate from the probe.
pub fn first_guess(lengths: &TrialLengths) -> Level {
    let closed = trials_for(TrialPurpose::Saturate, lengths.history).filter(|trial| trial.spec.load.level().is_none());
    let achieved = closed.filter_map(Trial::measurement).map(|measured| measured.achieved().0).find(|&rate| rate > 0.0);
    let requests = achieved.unwrap_or(0.5 / lengths.probed_latency());
    (requests / lengths.question.scale.requests_per_level).min(lengths.question.highest_level())
}

/// The question's SLOs with absolute limits. None while a relative limit still waits for its light-load trial.
pub fn slos(question: &CapacityQuestion, history: &[Trial]) -> Option<Vec<Slo>> {
    question.goals.iter().map(|goal| resolve(goal, history)).collect()
}

/// Makes relative limits absolute. The probe is used if no trial was light, or if the light trial missed a class.
fn resolve(goal: &SloSpec, history: &[Trial]) -> Option<Slo> {
    goal.resolve(|class, statistic: Statistic| {
        let light = is_light_done(history).then(|| light_attempts(history).last())?;
        let mut sources = light.into_iter().chain(history.iter().find_map(Trial::measurement));
        sources.find_map(|measured| statistic.of(&measured.lag_corrected(class)))
    })
}

/// A trial with a stall would loosen every relative limit, so it is tried again too.
fn is_light_done(history: &[Trial]) -> bool {
    trials_for(TrialPurpose::Light, history).count() >= MAX_LIGHT_ATTEMPTS
        || light_attempts(history).any(|measured| trend::stalls(measured).is_empty())
}

/// The attempts at a light load that really were light.
fn light_attempts(history: &[Trial]) -> impl Iterator<Item = &Measurement> {
    trials_for(TrialPurpose::Light, history).filter(|trial| is_light(trial, history)).filter_map(Trial::measurement)
}

/// Whether the generator delivered the load, and the server responded about as fast as it has before.
fn is_light(trial: &Trial, history: &[Trial]) -> bool {
    let Some(measured) = trial.measurement() else { return false };
    let first = |purpose, share| trials_for(purpose, history).next()?.measurement()?.observed(None).ok.quantile(share);
    let usual = first(TrialPurpose::Probe, 1.0).max(first(TrialPurpose::Saturate, 0.5)).unwrap_or_default();
    let all = measured.observed(None);
    !measured.fell_behind()
        && !trial.spec.queue_grew(measured)
        && all.timed_out.count() + all.unsent == 0
        && all.ok.quantile(0.5).is_none_or(|median| median <= MAX_LIGHT_SLOWDOWN * usual + WAKE_UP_ALLOWANCE)
}

fn trials_for(purpose: TrialPurpose, history: &[Trial]) -> impl Iterator<Item = &Trial> {
    let ran = |trial: &Trial| matches!(trial.outcome, TrialOutcome::Measured(_) | TrialOutcome::Crashed(_));
    history.iter().filter(move |trial| trial.spec.purpose == purpose && ran(trial))
}
