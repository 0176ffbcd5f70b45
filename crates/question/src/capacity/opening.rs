//! The trials before the search: a probe, a burst that warms the server and sizes it up, and a light load.

use std::time::Duration;

use corewise_model::course;
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Goal, Slo, Statistic};
use corewise_model::trial::{Load, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::Count;

use super::schedule::Schedule;
use super::{CapacityQuestion, Level};
use crate::probe;

/// The closed loop has as many connections as a server that takes one request at a time clears in this many seconds.
const BACKLOG: f64 = 0.5;
const LIGHT_ATTEMPTS: usize = 3;
/// A load that was not light is divided by this for the next attempt.
const LIGHTER: f64 = 3.0;
/// A load is not light if its median is over so many times the probe's latency or the saturating burst's median, plus
/// the time that an idle machine may take to wake.
const QUEUEING: u32 = 2;
const WAKING: Duration = Duration::from_millis(2);

/// These run whatever the budget, since without them there is no answer at all.
pub fn next(question: &CapacityQuestion, history: &[Trial]) -> Option<TrialSpec> {
    let schedule = Schedule { question, history };
    if probe::is_due(history) {
        Some(schedule.spec(Purpose::Probe, Load::OneOfEach, probe::WINDOW.as_secs_f64()))
    } else if trials_for(Purpose::Saturate, history).next().is_none() {
        let latency = schedule.probed_latency();
        let load = match question.max_rate {
            // Nothing bounds the rate of a closed loop.
            Some(_) => question.load_at(first_guess(&schedule)),
            None => {
                let wanted = Count((BACKLOG / latency).clamp(2.0, 64.0) as u32);
                Load::Connections(wanted.min(question.connection_cap.unwrap_or(wanted)))
            }
        };
        Some(schedule.spec(Purpose::Saturate, load, schedule.brief().max(schedule.ordinary().min(10.0 * latency))))
    } else if !is_light_done(history) {
        let too_heavy = trials_for(Purpose::Light, history).filter(|trial| !is_light(trial, history)).count();
        let guess = first_guess(&schedule) / LIGHTER.powi(too_heavy as i32);
        // A slow server needs longer, and a little more load, to yield a few dozen answers.
        let seconds = (300.0 * question.period() / guess).min(2.0 * schedule.ordinary()).max(schedule.ordinary() / 2.0);
        let level = (30.0 * question.period() / seconds).min(0.3 * guess).max(0.1 * guess);
        Some(schedule.spec(Purpose::Light, question.load_at(level), seconds.max(schedule.brief())))
    } else {
        None
    }
}

/// Roughly the most that the server can do: what the closed loop achieved, or else a cautious reading of the probe.
pub fn first_guess(schedule: &Schedule) -> Level {
    let closed = trials_for(Purpose::Saturate, schedule.history).filter(|trial| trial.spec.load.level().is_none());
    let achieved = closed.filter_map(Trial::measurement).map(|measured| measured.achieved().0).find(|&rate| rate > 0.0);
    let requests = achieved.unwrap_or(0.5 / schedule.probed_latency());
    (requests / schedule.question.scale.requests_per_level).min(schedule.question.highest_level())
}

/// Makes relative limits absolute. The probe stands in where no trial was light, and for a class that it did not draw.
pub fn resolve(goal: &Goal, history: &[Trial]) -> Option<Slo> {
    goal.resolve(|class, statistic: Statistic| {
        let light = is_light_done(history).then(|| light_attempts(history).last())?;
        let mut sources = light.into_iter().chain(history.iter().find_map(Trial::measurement));
        sources.find_map(|measured| statistic.of(&measured.excused(class)))
    })
}

/// A trial with a stall would loosen every relative limit, so it is tried again too.
fn is_light_done(history: &[Trial]) -> bool {
    trials_for(Purpose::Light, history).count() >= LIGHT_ATTEMPTS
        || light_attempts(history).any(|measured| course::stalls(measured).is_empty())
}

/// The attempts at a light load that really were light.
fn light_attempts(history: &[Trial]) -> impl Iterator<Item = &Measurement> {
    trials_for(Purpose::Light, history).filter(|trial| is_light(trial, history)).filter_map(Trial::measurement)
}

/// Whether the generator delivered the load, and the server answered about as fast as it has been seen to.
fn is_light(trial: &Trial, history: &[Trial]) -> bool {
    let Some(measured) = trial.measurement() else { return false };
    let first = |purpose, share| trials_for(purpose, history).next()?.measurement()?.observed(None).ok.quantile(share);
    let usual = first(Purpose::Probe, 1.0).max(first(Purpose::Saturate, 0.5)).unwrap_or_default();
    let all = measured.observed(None);
    !measured.fell_behind()
        && !trial.spec.queue_grew(measured)
        && all.timed_out.count() + all.unsent == 0
        && all.ok.quantile(0.5).is_none_or(|median| median <= QUEUEING * usual + WAKING)
}

fn trials_for(purpose: Purpose, history: &[Trial]) -> impl Iterator<Item = &Trial> {
    let ran = |trial: &Trial| matches!(trial.outcome, Outcome::Measured(_) | Outcome::Crashed(_));
    history.iter().filter(move |trial| trial.spec.purpose == purpose && ran(trial))
}
