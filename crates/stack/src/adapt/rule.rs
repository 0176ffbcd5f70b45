//! Decides when another deployment is worth a switch. It does no I/O.

use std::collections::VecDeque;
use std::ops::Add;
use std::time::Duration;

use corewise_model::deployment::Deployment;
use corewise_model::results::tune::{Policy, PolicyMix};
use corewise_model::units::Share;

/// The interval's half-width in standard deviations. It is wide because the rule is evaluated many times a minute, and
/// a page's requests are correlated.
const Z_SCORE: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestTotals {
    pub requests: u64,
    pub dynamic: u64,
    /// Requests with a 5xx response.
    pub failed: u64,
}

impl Add for RequestTotals {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            requests: self.requests + more.requests,
            dynamic: self.dynamic + more.dynamic,
            failed: self.failed + more.failed,
        }
    }
}

impl RequestTotals {
    pub fn dynamic_share(self) -> Share {
        Share::of(self.dynamic as f64, self.requests as f64)
    }

    pub fn failed_share(self) -> Share {
        Share::of(self.failed as f64, self.requests as f64)
    }

    /// The Wilson score interval of the dynamic share.
    fn dynamic_share_interval(self) -> Option<[f64; 2]> {
        let (count, share, square) = (self.requests as f64, self.dynamic_share().0, Z_SCORE * Z_SCORE);
        let middle = (share * count + square / 2.0) / (count + square);
        let half_width = Z_SCORE * (share * (1.0 - share) * count + square / 4.0).sqrt() / (count + square);
        (self.requests > 0).then_some([middle - half_width, middle + half_width])
    }
}

pub struct SwitchRule {
    /// Sorted by dynamic share.
    mixes: Vec<PolicyMix>,
    dwell: Duration,
    /// The requests of the last dwell time, by when they were counted.
    recent: VecDeque<(Duration, RequestTotals)>,
    last_switch: Duration,
    abandoned: Vec<Deployment>,
}

pub struct Advice {
    pub deployment: Deployment,
    /// A lower bound on its capacity relative to the current deployment's.
    pub min_ratio: f64,
    pub evidence: RequestTotals,
}

impl SwitchRule {
    /// Times passed to the other methods are relative to this call.
    pub fn new(policy: &Policy, dwell: Duration) -> Self {
        let mut mixes = policy.mixes.clone();
        mixes.sort_by(|one, other| one.dynamic_share.0.total_cmp(&other.dynamic_share.0));
        Self { mixes, dwell, recent: VecDeque::new(), last_switch: Duration::ZERO, abandoned: Vec::new() }
    }

    pub fn count(&mut self, now: Duration, counts: RequestTotals) {
        self.recent.push_back((now, counts));
        while self.recent.pop_front_if(|(then, _)| *then + self.dwell <= now).is_some() {}
    }

    /// Whether the policy has a mix at that share, or on each side of it.
    pub fn covers(&self, share: Share) -> bool {
        let shares = || self.mixes.iter().map(|mix| mix.dynamic_share);
        shares().any(|known| known <= share) && shares().any(|known| known >= share)
    }

    pub fn switched(&mut self, now: Duration) {
        self.last_switch = now;
    }

    pub fn abandon(&mut self, deployment: Deployment) {
        self.abandoned.push(deployment);
    }

    /// The best deployment that significantly beats `current` at every plausible dynamic share, if there is one.
    pub fn advice(&self, now: Duration, current: &Deployment) -> Option<Advice> {
        let evidence = self.recent.iter().fold(RequestTotals::default(), |all, &(_, counts)| all + counts);
        let [low, high] = evidence.dynamic_share_interval().filter(|_| now >= self.last_switch + self.dwell)?;
        let between = self.mixes.iter().map(|mix| mix.dynamic_share.0).filter(|share| (low..high).contains(share));
        let shares: Vec<_> = [low, high].into_iter().chain(between).collect();
        let advice = |deployment: &Deployment| {
            let ratio = |&share: &f64| self.standing(deployment, share)[0] / self.standing(current, share)[1];
            let min_ratio = shares.iter().map(ratio).fold(f64::INFINITY, f64::min);
            Advice { deployment: deployment.clone(), min_ratio, evidence }
        };
        let candidates =
            self.mixes.iter().map(|mix| &mix.winner).filter(|&it| it != current && !self.abandoned.contains(it));
        let better = candidates.map(advice).filter(|advice| advice.min_ratio > 1.0);
        better.max_by(|a, b| a.min_ratio.total_cmp(&b.min_ratio))
    }

    /// The bounds of a deployment's capacity relative to the winner's, interpolated between the two nearest mixes.
    fn standing(&self, deployment: &Deployment, share: f64) -> [f64; 2] {
        let bounds = |mix: &PolicyMix| match mix.standings.iter().find(|standing| standing.deployment == *deployment) {
            Some(standing) => [standing.ratio.low, standing.ratio.high.unwrap_or(f64::MAX)],
            // It did not run under that mix.
            None => [0.0, f64::MIN_POSITIVE],
        };
        let below = self.mixes.iter().rfind(|mix| mix.dynamic_share.0 <= share).or(self.mixes.first());
        let above = self.mixes.iter().find(|mix| mix.dynamic_share.0 >= share).or(self.mixes.last());
        let Some((below, above)) = below.zip(above) else { return [1.0; 2] };
        let along = Share::of(share - below.dynamic_share.0, above.dynamic_share.0 - below.dynamic_share.0).0;
        [0, 1].map(|end| bounds(below)[end] * (1.0 - along) + bounds(above)[end] * along)
    }
}

#[cfg(test)]
mod tests {
    use corewise_model::results::Interval;
    use corewise_model::results::tune::RelativeCapacity;

    use super::*;

    const NEVER: [u64; 0] = [];

    fn named(name: &str) -> Deployment {
        Deployment { settings: [("layout".to_owned(), name.to_owned())].into(), ..Deployment::default() }
    }

    /// Replicas win among static requests and one instance at 6% dynamic, each by a tenth, give or take `noise`.
    fn rule(noise: f64) -> SwitchRule {
        let mix = |share, winner: &str, loser: &str| {
            let ratio = Interval { estimate: Some(0.9), low: 0.9 - noise, high: Some(0.9 + noise) };
            let standings = vec![
                RelativeCapacity { deployment: named(winner), ratio: Interval::exactly(1.0) },
                RelativeCapacity { deployment: named(loser), ratio },
            ];
            PolicyMix { value: String::new(), dynamic_share: Share(share), winner: named(winner), standings }
        };
        let policy =
            Policy { key: String::new(), mixes: vec![mix(0.06, "one", "replicas"), mix(0.0, "replicas", "one")] };
        SwitchRule::new(&policy, Duration::from_secs(10))
    }

    /// The seconds at which it switches within five minutes, starting on one instance.
    fn switches(mut rule: SwitchRule, per_second: u64, share: impl Fn(u64) -> f64) -> Vec<u64> {
        let mut current = named("one");
        let switches = |&second: &u64| {
            let now = Duration::from_secs(second);
            rule.count(
                now,
                RequestTotals { requests: per_second, dynamic: (per_second as f64 * share(second)) as u64, failed: 0 },
            );
            rule.advice(now, &current).map(|advice| (current = advice.deployment, rule.switched(now))).is_some()
        };
        (1..300).filter(switches).collect()
    }

    #[test]
    fn it_follows_the_mix_within_a_dwell_time() {
        assert_eq!(
            switches(rule(0.03), 1000, |second| if (100..200).contains(&second) { 0.0 } else { 0.06 }),
            [107, 207]
        );
        assert_eq!(switches(rule(0.03), 1000, |second| if second < 100 { 0.0 } else { 0.9 }), [10, 100]);
    }

    #[test]
    fn it_stays_where_the_gain_is_within_the_noise_or_the_requests_are_too_few() {
        assert_eq!(switches(rule(0.03), 100_000, |second| if second % 40 < 20 { 0.027 } else { 0.033 }), NEVER);
        assert_eq!(switches(rule(0.11), 1000, |_| 0.0), NEVER);
        assert_eq!(switches(rule(0.03), 10, |_| 0.0), NEVER);
        assert_eq!(switches(rule(0.03), 0, |_| 0.0), NEVER);
    }

    #[test]
    fn no_two_switches_come_within_a_dwell_time() {
        let times = switches(rule(0.0), 100_000, |second| if second % 13 == 0 { 1.0 } else { 0.0 });
        assert!(times.len() > 5 && times.windows(2).all(|pair| pair[1] - pair[0] >= 10), "{times:?}");
    }

    #[test]
    fn only_shares_within_the_measured_mixes_are_covered() {
        assert_eq!([0.0, 0.03, 0.06, 0.5].map(|share| rule(0.0).covers(Share(share))), [true, true, true, false]);
    }

    #[test]
    fn an_abandoned_deployment_is_not_advised() {
        let mut rule = rule(0.03);
        rule.abandon(named("replicas"));
        assert_eq!(switches(rule, 1000, |_| 0.0), NEVER);
    }
}
