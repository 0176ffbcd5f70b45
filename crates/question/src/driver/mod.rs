//! The one way in which searches run trials: as replicates, each a start of up to four deployments that are probed, warmed
//! and then measured in interleaved rounds. A question only chooses the deployments and the time.

pub mod loads;
pub mod replicate;
mod round;
mod state;
pub mod warm_up;

use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::Span;

use self::replicate::{Replicate, is_breakdown, is_setup, replicates, seconds, seconds_under_load, trials_of};
use self::round::{MIN_ROUNDS, Round};
pub use self::state::{Driver, Focus};
use self::warm_up::{WarmUp, is_rising};
use crate::estimate::sample::is_evidence;
use crate::probe;

/// The most deployments that run at the same time.
pub const MAX_TOGETHER: usize = 4;
/// The share of a comparison's time for its first replicate. That is long enough to meet a pause that comes only every
/// few seconds after a start.
const FIRST_REPLICATE_SHARE: f64 = 0.2;
const LATER_REPLICATE_SHARE: f64 = 0.055;
/// A replicate is measured for at least this multiple of the time that starting and warming took, and for each
/// deployment this multiple of its users' think time.
const MIN_MEASURED: f64 = 2.0;
/// The most of the time left that a warm-up may take.
const MAX_WARM_UP_SHARE: f64 = 0.4;
/// A first warm-up lasts at least this long for each deployment, or this share of the time left if that is less.
const MIN_WARM_UP_SECONDS: f64 = 1.5;
const MIN_WARM_UP_SHARE: f64 = 0.025;
/// A gradual rise in speed does not show in fewer requests than this. A comparison has no later check for one, so its first
/// warm-up waits for them, for up to this share of the time left.
const COMPARE_WARM_UP_REQUESTS: u64 = 400;
const COMPARE_WARM_UP_SHARE: f64 = 0.1;
/// After the budget is spent, a deployment with no evidence yet is started at most so often in all.
const MAX_ATTEMPTS: usize = 4;

/// The deployments that run together, each time with the baseline.
fn groups(others: &[Deployment]) -> Vec<&[Deployment]> {
    let size = others.len().div_ceil(others.len().div_ceil(MAX_TOGETHER - 1).max(1)).max(1);
    if others.is_empty() { vec![others] } else { others.chunks(size).collect() }
}

impl Driver<'_> {
    /// The next round of measuring `deployments`, each of which is to be compared with the first. Empty at the end.
    pub fn next(&self, deployments: &[Deployment]) -> Vec<TrialSpec> {
        Some(self.next_in_replicate(deployments))
            .filter(|round| !round.is_empty())
            .unwrap_or_else(|| self.start_next(deployments))
    }

    pub fn left(&self) -> f64 {
        self.budget - seconds(&self.history)
    }

    /// Begins a replicate of the group that has had the least time, if one is still needed or worth its start.
    pub fn start_next(&self, deployments: &[Deployment]) -> Vec<TrialSpec> {
        let Some((baseline, others)) = deployments.split_first() else { return Vec::new() };
        let groups = groups(others);
        let trials = |group: &[Deployment]| trials_of(&self.history, group.first().unwrap_or(baseline));
        let least = groups.iter().min_by(|one, other| seconds(&trials(one)).total_cmp(&seconds(&trials(other))));
        let (group, so_far) = least.map(|group| (*group, trials(group))).unwrap_or_default();
        let is_measured = so_far.iter().filter(|trial| is_evidence(trial) && trial.spec.load.is_paced()).count() > 1;
        let is_needed =
            !is_measured && so_far.iter().filter(|trial| trial.spec.replicate.is_some()).count() < MAX_ATTEMPTS;
        let share = match self.focus {
            Focus::Capacity => 1.0,
            _ if is_measured => LATER_REPLICATE_SHARE,
            _ => FIRST_REPLICATE_SHARE,
        };
        let is_worth_it = self.left() > self.shortest_replicate().max(self.budget / 50.0);
        let group = Vec::from_iter([baseline].into_iter().chain(group).cloned());
        if is_needed || is_worth_it {
            self.start(&group, share * self.budget / groups.len() as f64)
        } else {
            Vec::new()
        }
    }

    /// The seconds that a further replicate would need to be worth its start.
    fn shortest_replicate(&self) -> f64 {
        2.0 * replicates(&self.history).next_back().map_or(0.0, Replicate::setup_again)
    }

    /// The probes that begin a replicate, which is to be measured for so many seconds.
    pub fn start(&self, group: &[Deployment], seconds: f64) -> Vec<TrialSpec> {
        let (replicate, restart) = (Some(Span::from_secs(seconds)), self.focus != Focus::Capacity);
        let has_served = |own: &[&Trial]| {
            own.iter().any(|trial| is_evidence(trial)) && own.last().is_some_and(|last| !is_breakdown(last))
        };
        let probe = |deployment| TrialSpec {
            replicate,
            restart,
            is_repeat: has_served(&trials_of(&self.history, deployment)),
            ..self.spec(deployment, TrialPurpose::Probe, Load::OneOfEach, probe::WINDOW)
        };
        group.iter().map(probe).collect()
    }

    /// The next round of the last replicate. Empty if that is over. Those groups of `all` that have not begun keep their
    /// shares of the budget.
    pub fn next_in_replicate(&self, all: &[Deployment]) -> Vec<TrialSpec> {
        let all_groups = groups(all.get(1..).unwrap_or_default());
        let waiting =
            all_groups.iter().filter_map(|group| group.first()).filter(|it| trials_of(&self.history, it).is_empty());
        let left = self.left() - self.budget * waiting.count() as f64 / all_groups.len() as f64;
        let Some((replicate, planned)) =
            replicates(&self.history).next_back().and_then(|last| Some((last, last.planned()?)))
        else {
            return Vec::new();
        };
        let deployments = replicate.deployments();
        // Deployments that cannot run together have their shares of the time one after the other.
        let groups: Vec<_> = deployments.chunks(if replicate.is_together() { MAX_TOGETHER } else { 1 }).collect();
        let round_of = |(index, group): (usize, &&[&Deployment])| {
            let own = |trial: &&Trial| group.contains(&&trial.spec.deployment);
            let so_far: Vec<_> = replicate.0.iter().copied().filter(own).collect();
            let last = replicate.0.iter().rfind(|trial| trial.spec.replicate.is_none());
            let is_past =
                groups[index + 1..].iter().any(|later| last.is_some_and(|last| later.contains(&&last.spec.deployment)));
            let is_running = groups.len() == 1 || last.is_some_and(own);
            let time = (planned / groups.len() as f64, left / (groups.len() - index) as f64);
            if is_past {
                None
            } else {
                self.warm(group, is_running, time).or_else(|| self.measure(group, &so_far, time))
            }
        };
        groups.iter().enumerate().find_map(round_of).unwrap_or_default()
    }

    /// Whether a closed loop may be used: not on a server that has twice broken down under one.
    fn may_saturate(&self, group: &[&Deployment]) -> bool {
        let closed = self.history.iter().filter(|trial| matches!(trial.spec.load, Load::Connections(_)));
        closed.filter(|trial| group.contains(&&trial.spec.deployment) && is_breakdown(trial)).count() < 2
    }

    /// The next step of a warm-up, unless all of the group are warm.
    fn warm(&self, group: &[&Deployment], is_running: bool, (_, left): (f64, f64)) -> Option<Vec<TrialSpec>> {
        let each = left / group.len() as f64;
        let wanted = |deployment: &&Deployment| {
            let own = trials_of(&self.history, deployment);
            let started =
                if is_running { own.iter().rposition(|trial| trial.plan.is_some()).unwrap_or(0) } else { own.len() };
            let mut later = own[started..].iter().skip_while(|trial| trial.spec.purpose != TrialPurpose::WarmUp);
            if later.any(|trial| !is_setup(trial)) {
                return None;
            }
            let now = WarmUp::of(own[started..].iter().copied());
            // An earlier start has shown how long it needs. A screening has no time to find that for each of its deployments.
            let is_alike = |other: &Deployment| match self.focus {
                Focus::Screen => other.candidate == deployment.candidate,
                _ => other == *deployment,
            };
            let earlier = self.history.iter().position(|it| is_alike(&it.spec.deployment) && is_evidence(it));
            let known = earlier
                .map(|at| WarmUp::of(trials_of(&self.history[..at], &self.history[at].spec.deployment)))
                .filter(|it| it.steps > 0);
            let most = MAX_WARM_UP_SHARE * (each + now.seconds);
            let needed = match known {
                Some(known) => known.record.0,
                None if !now.has_settled() => most,
                None if self.focus != Focus::Capacity && now.requests < COMPARE_WARM_UP_REQUESTS => {
                    COMPARE_WARM_UP_SHARE * each
                }
                None => MIN_WARM_UP_SECONDS.min(MIN_WARM_UP_SHARE * each),
            };
            let left = needed.min(most).max(self.search.warmup.unwrap_or_default().as_secs_f64()) - now.seconds;
            // Steps grow with the time so far, so that a long warm-up takes few.
            let step = if known.is_some() { left } else { left.min(now.seconds / 6.0) };
            (now.steps == 0 || left > 0.02).then_some(step)
        };
        let step = group.iter().filter_map(wanted).reduce(f64::max).filter(|_| self.may_saturate(group))?;
        Some(Round::new(self, group).warm_up(step, each))
    }

    /// The next round of a warm group. `so_far` are its trials in this replicate.
    fn measure(&self, group: &[&Deployment], so_far: &[&Trial], (planned, left): (f64, f64)) -> Option<Vec<TrialSpec>> {
        let round = Round::new(self, group);
        let setup = Replicate(so_far).setup_again();
        let spent: f64 = so_far.iter().filter(|trial| !is_setup(trial)).map(|trial| seconds_under_load(trial)).sum();
        let think = self.search.scale.think_time.unwrap_or_default().as_secs_f64() * group.len() as f64;
        // A slow server gets fewer starts, since trials of a few requests would overstate its capacity.
        let for_requests = (MIN_ROUNDS * round.needed().min(1.0) * group.len() as f64).min(self.budget / 4.0);
        let length = match self.focus {
            Focus::Screen => planned.max(setup),
            // It also takes what is left, if that would be too little for another.
            _ => Some(planned.max(for_requests).max(MIN_MEASURED * setup.max(think)))
                .filter(|length| left + spent > 1.5 * length + setup)
                .unwrap_or(left + spent),
        };
        let lights = so_far.iter().filter(|trial| trial.spec.purpose == TrialPurpose::Light).count();
        let Some(slos) = &self.slos else { return (lights < MAX_ATTEMPTS * group.len()).then(|| round.light(length)) };
        // A server that is still getting faster gets there soonest under saturation. Open trials between show how it does.
        let is_rising =
            || self.focus == Focus::Capacity && self.may_saturate(group) && spent < length / 2.0 && is_rising(so_far);
        if so_far.last().is_some_and(|last| last.spec.load.is_paced()) && is_rising() {
            return Some(round.measure(
                TrialPurpose::Saturate,
                2.0 * round.seconds(TrialPurpose::Saturate, length, self.focus.rounds()),
                slos,
            ));
        }
        let mut end = 0.0;
        let mut kinds = self.focus.kinds(round.has_few_users());
        // A screening that has too little time for its users goes by throughput alone.
        let is_too_short = planned / (group.len() as f64) < self.search.least_seconds_for_users();
        kinds.retain(|&(purpose, _)| match purpose {
            TrialPurpose::Saturate => self.may_saturate(group),
            TrialPurpose::Screen => !(is_too_short && self.may_saturate(group)),
            _ => true,
        });
        let last = so_far.last().and_then(|last| kinds.iter().position(|(purpose, _)| *purpose == last.spec.purpose));
        let due = kinds.iter().enumerate().find_map(|(index, &(purpose, share))| {
            end = if index + 1 == kinds.len() { length } else { end + share * length };
            let done = so_far.iter().filter(|trial| trial.spec.purpose == purpose && trial.measurement().is_some());
            let wanted = round.seconds(purpose, length, self.focus.rounds());
            // The wait for the last responses comes on top of a trial's length.
            let stretch = |last: &&Trial| (seconds_under_load(last) / last.spec.duration.as_secs_f64()).max(1.0);
            let stretch = done.clone().next_back().map_or(1.0, stretch);
            let fits = (end - spent) / stretch / group.len() as f64;
            let least = if matches!(purpose, TrialPurpose::Saturate | TrialPurpose::Steady | TrialPurpose::Confirm) {
                1
            } else {
                2
            };
            let is_required = done.count() < least * group.len();
            let most = match is_required {
                // The closed loops tell most about a comparison of few users, so the other kinds keep to their shares.
                true if group.len() > 1 && round.has_few_users() && purpose != TrialPurpose::Saturate => {
                    (share * length / least as f64).max(think) / group.len() as f64
                }
                true => wanted,
                false => fits,
            };
            (is_required || last <= Some(index) && fits > 0.4 * wanted)
                .then_some((purpose, wanted.min(most).max(round.shortest_seconds())))
        });
        due.map(|(purpose, seconds)| round.measure(purpose, seconds, slos))
    }
}
