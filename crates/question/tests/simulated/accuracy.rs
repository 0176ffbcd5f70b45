//! How often the confidence interval covers the true capacity, and how wide it is. `--nocapture` prints the figures,
//! and `FIRST_SEED=1000` selects other seeds.

use corewise_model::load::{Load, LoadScale, LoadUnit};
use corewise_model::results::{CommandResult, Interval, LimitedBy};
use corewise_model::slo::Slo;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Rate, Span};
use corewise_model::verdict::Verdict;
use corewise_question::{CapacityQuestion, Lab, ask};

use crate::lab::{Generator, SimulatedLab, THINK_SECONDS};
use crate::server::{Pauses, Server};
use crate::{details, has_doubt, question};

#[derive(Clone, Copy)]
struct Scenario {
    server: Server,
    generator: Generator,
    slo: &'static str,
    truth: f64,
    budget: f64,
    max_rate: Option<f64>,
    scale: LoadScale,
}

const MEAN: Scenario = Scenario {
    server: Server::exponential(2000.0),
    generator: Generator::PERFECT,
    slo: "mean<5ms",
    truth: 2000.0 - 1.0 / 0.005,
    budget: 45.0,
    max_rate: None,
    scale: LoadScale::REQUESTS,
};
/// The truth is 5,000 - ln(100) / 0.01.
const P99: Scenario = Scenario { server: Server::exponential(5000.0), slo: "p99<10ms", truth: 4539.5, ..MEAN };
/// A saturated server of 500 requests/s keeps N users waiting for N / 500 less their think time, by Little's law.
const USERS: Scenario = Scenario {
    server: Server::exponential(500.0),
    slo: "mean<2s",
    truth: 500.0 * (THINK_SECONDS + 2.0),
    budget: 50.0 * THINK_SECONDS,
    scale: LoadScale {
        unit: LoadUnit::Users,
        requests_per_level: 1.0 / THINK_SECONDS,
        think_cycle: Span::from_millis((1e3 * THINK_SECONDS) as u64),
        think_time: None,
    },
    ..MEAN
};

const EVERY_FIVE_SECONDS: Pauses = Pauses::Every { period: 5.0, length: 0.2 };
const STALLING_GENERATOR: Generator =
    Generator { limit: 11_000.0, pauses: Pauses::Random { per_second: 1.0, shortest: 0.001, longest: 0.03 } };

// These have no formula. `the_truths_hold_in_long_trials` checks them.
const STALLING: Scenario =
    Scenario { server: Server { pauses: EVERY_FIVE_SECONDS, ..MEAN.server }, slo: "mean<10ms", truth: 1086.0, ..MEAN };
const DRIFTING_5: Scenario = drifting(0.05, 8867.0);
const DRIFTING_10: Scenario = Scenario { generator: STALLING_GENERATOR, ..drifting(0.1, 8086.0) };
const DRIFTING_15: Scenario = drifting(0.15, 7412.0);
const COLLAPSING: Scenario = Scenario {
    server: Server { collapse: 0.1, ..Server::exponential(3000.0) },
    slo: "p99<50ms",
    truth: 2320.0,
    ..MEAN
};
const TINY_BACKLOG: Scenario =
    Scenario { server: Server { backlog: 6.0, ..MEAN.server }, slo: "p99<50ms", truth: 922.0, ..MEAN };
const STANDING: Scenario = Scenario { server: Server::steady(500.0), slo: "p95<3s", truth: 4672.0, ..USERS };
const STANDING_FEW: Scenario = Scenario { server: Server::steady(10.0), truth: 86.0, ..STANDING };
const STANDING_DRIFT: Scenario =
    Scenario { server: Server { drift: 0.05, correlation_time: 30.0, ..STANDING.server }, truth: 4422.0, ..STANDING };
const STANDING_PAUSES: Scenario = Scenario {
    server: Server { pauses: Pauses::Random { per_second: 0.02, shortest: 0.5, longest: 2.5 }, ..STANDING.server },
    slo: "p99<3s",
    truth: 3758.0,
    ..STANDING
};

const fn drifting(drift: f64, truth: f64) -> Scenario {
    let pauses = Pauses::Random { per_second: 0.2, shortest: 0.005, longest: 0.04 };
    Scenario { server: Server { drift, pauses, ..Server::steady(10_000.0) }, slo: "p99<20ms", truth, ..MEAN }
}

struct Runs {
    results: Vec<CommandResult>,
    truth: f64,
}

impl Scenario {
    fn run(self, seeds: u64) -> Runs {
        self.run_with(seeds, |_| self.server)
    }

    fn run_with(self, seeds: u64, server: impl Fn(u64) -> Server) -> Runs {
        let result = |seed| {
            let (budget, max_rate) = (Span::from_secs(self.budget), self.max_rate.map(Rate));
            let mut lab = SimulatedLab::new(server(seed), self.generator, seed);
            let question = CapacityQuestion { budget, max_rate, scale: self.scale, ..question(self.slo, seed) };
            let result = ask(&question, &mut lab, Vec::new()).unwrap();
            let allowed = |load| {
                max_rate.is_none_or(|most| load == Load::OneOfEach || matches!(load, Load::Rate(rate) if rate <= most))
            };
            assert!(lab.history.iter().all(|trial| allowed(trial.spec.load)) && lab.history.len() < 45);
            result
        };
        let runs = Runs { results: crate::seeds(seeds).map(result).collect(), truth: self.truth };
        println!(
            "\n{}: {seeds} runs, coverage {:.3}, half-width {:.3}, error {:.3} (median) {:.3} (95%), longest {:.1} s, \
             bounded {:.3}",
            std::thread::current().name().unwrap_or_default(),
            runs.coverage(),
            runs.half_width(),
            runs.error(0.5),
            runs.error(0.95),
            runs.longest(),
            runs.bounded(),
        );
        runs
    }
}

impl Runs {
    fn share(&self, holds: impl Fn(&CommandResult) -> bool) -> f64 {
        self.results.iter().filter(|result| holds(result)).count() as f64 / self.results.len() as f64
    }

    fn limited_by(&self, limit: LimitedBy) -> f64 {
        self.share(|result| details(result).capacity.is_some_and(|capacity| capacity.limited_by == limit))
    }

    fn coverage(&self) -> f64 {
        let covers = |Interval { low, high, .. }| low <= self.truth && high.is_none_or(|high| high >= self.truth);
        self.share(|result| details(result).capacity.is_some_and(|capacity| covers(capacity.interval)))
    }

    fn bounded(&self) -> f64 {
        self.share(|result| details(result).capacity.is_some_and(|capacity| capacity.interval.high.is_some()))
    }

    /// A quantile of a figure over the runs, as a share of the truth. A run that lacks the figure counts as infinite.
    fn quantile(&self, share: f64, figure: impl Fn(Interval) -> Option<f64>) -> f64 {
        let of = |result| details(result).capacity.and_then(|capacity| figure(capacity.interval));
        let mut figures: Vec<_> = self.results.iter().map(|result| of(result).unwrap_or(f64::INFINITY)).collect();
        figures.sort_by(f64::total_cmp);
        figures[((figures.len() - 1) as f64 * share).round() as usize] / self.truth
    }

    fn half_width(&self) -> f64 {
        self.quantile(0.5, |interval| Some((interval.high? - interval.low) / 2.0))
    }

    fn error(&self, share: f64) -> f64 {
        self.quantile(share, |interval| Some((interval.estimate? - self.truth).abs()))
    }

    fn longest(&self) -> f64 {
        self.results.iter().map(|result| details(result).took.as_secs_f64()).fold(0.0, f64::max)
    }

    #[track_caller]
    fn assert_accuracy(&self, coverage: f64, half_width: f64) {
        assert!(self.coverage() >= coverage && self.half_width() < half_width);
    }
}

#[test]
fn the_mean_of_an_exponential_queue() {
    let runs = MEAN.run(200);
    runs.assert_accuracy(0.9, 0.03);
    assert!(runs.error(0.95) < 0.03 && runs.longest() <= 45.0);
    assert!(runs.share(|result| result.doubts.is_empty()) > 0.95);
    let cpu = |result: &CommandResult| details(result).objectives[0].server_cpu.unwrap().0;
    assert!(runs.share(|result| (cpu(result) - 0.9).abs() < 0.03) > 0.95);
}

#[test]
fn the_p99_of_an_exponential_queue() {
    let runs = P99.run(200);
    runs.assert_accuracy(0.9, 0.05);
    assert!(runs.longest() <= 45.0);
}

#[test]
fn one_pause_hardly_moves_the_estimate() {
    let pause = |seed| Pauses::Once { at: 1.0 + (seed % 200) as f64 * 0.215, length: 0.2 };
    let runs = MEAN.run_with(200, |seed| Server { pauses: pause(seed), ..MEAN.server });
    runs.assert_accuracy(0.9, 0.03);
    assert!(runs.error(0.95) < 0.03);
    assert!(runs.share(|result| has_doubt(result, "trial_set_aside")) > 0.85);
}

#[test]
fn a_recurring_pause_is_found_and_lowers_the_capacity() {
    let runs = STALLING.run(200);
    assert!(runs.share(|result| has_doubt(result, "recurring_stall") && !has_doubt(result, "trial_set_aside")) > 0.98);
    // Without the pauses the capacity is 1,900.
    assert!(runs.quantile(0.95, |interval| interval.estimate.or(Some(interval.low))) * runs.truth < 1700.0);
    assert!(runs.coverage() >= 0.9);
}

#[test]
fn a_recurring_pause_that_breaks_the_slo_at_any_load() {
    let runs = Scenario { server: Server { pauses: EVERY_FIVE_SECONDS, ..P99.server }, ..P99 }.run(20);
    let refused = |result: &CommandResult| details(result).capacity.is_none_or(|capacity| capacity.interval.low == 0.0);
    assert!(runs.share(|result| has_doubt(result, "recurring_stall") && refused(result)) >= 0.9);
    assert!(runs.share(|result| details(result).capacity.is_none()) >= 0.7);
}

/// The truth is that of a queue in heavy traffic: ln(100) / (2 x limit) under the service rate.
#[test]
fn a_cliff_at_saturation() {
    Scenario { server: Server::steady(6000.0), slo: "p99<200ms", truth: 5988.0, ..MEAN }
        .run(30)
        .assert_accuracy(0.9, 0.1);
}

#[test]
fn a_very_fast_server() {
    let fast = Scenario { server: Server::steady(200_000.0), slo: "p99<20ms", truth: 199_885.0, budget: 20.0, ..MEAN };
    fast.run(3).assert_accuracy(1.0, 0.1);
}

#[test]
fn a_limit_so_generous_that_overloaded_trials_pass() {
    Scenario { server: Server::exponential(1000.0), slo: "mean<1s", truth: 999.0, ..MEAN }
        .run(40)
        .assert_accuracy(0.9, 0.2);
}

#[test]
fn a_speed_that_drifts() {
    let runs = DRIFTING_5.run(40);
    runs.assert_accuracy(0.85, 0.25);
    // Its short stalls recur, but are no reason to doubt that light loads pass.
    assert!(runs.quantile(0.05, |interval| Some(interval.low)) > 0.4);
    DRIFTING_15.run(40).assert_accuracy(0.85, 0.4);
}

#[test]
fn a_drifting_server_under_a_busy_generator_that_stalls() {
    let runs = DRIFTING_10.run(40);
    runs.assert_accuracy(0.85, 0.35);
    assert!(runs.limited_by(LimitedBy::Server) >= 0.95);
}

#[test]
fn stray_invalid_trials_do_not_count_against_the_server() {
    let runs = Scenario { generator: STALLING_GENERATOR, ..MEAN }.run(40);
    runs.assert_accuracy(0.9, 0.06);
    assert_eq!(runs.limited_by(LimitedBy::Server), 1.0);
}

#[test]
fn throughput_that_collapses_under_overload() {
    COLLAPSING.run(40).assert_accuracy(0.9, 0.35);
}

#[test]
fn a_tiny_accept_backlog() {
    TINY_BACKLOG.run(40).assert_accuracy(0.9, 0.15);
}

#[test]
fn a_generator_that_is_slower_than_the_server() {
    let runs = Scenario {
        generator: Generator { limit: 2000.0, ..STALLING_GENERATOR },
        slo: "p99<20ms",
        truth: 4770.0,
        ..P99
    }
    .run(20);
    assert_eq!((runs.limited_by(LimitedBy::Generator), runs.coverage()), (1.0, 1.0));
    assert!(runs.quantile(0.1, |interval| Some(interval.low)) * runs.truth > 1500.0);
    assert_eq!(runs.share(|result| has_doubt(result, "generator_lag")), 1.0);
}

#[test]
fn a_max_rate_below_the_capacity_is_a_lower_bound_and_ends_the_run_early() {
    let runs = Scenario { max_rate: Some(1000.0), ..MEAN }.run(20);
    let bound = Interval { estimate: None, low: 1000.0, high: None };
    assert_eq!(runs.share(|result| crate::capacity(result).interval == bound), 1.0);
    assert!(runs.limited_by(LimitedBy::MaxRate) == 1.0 && runs.longest() < 30.0);
}

#[test]
fn a_max_rate_just_above_the_capacity() {
    assert!(Scenario { max_rate: Some(1850.0), ..MEAN }.run(30).coverage() >= 0.9);
    assert!(Scenario { max_rate: Some(4680.0), ..P99 }.run(30).coverage() >= 0.9);
}

#[test]
fn a_slow_server_gets_a_wide_interval_and_the_budget_needed() {
    let runs = Scenario { server: Server::exponential(5.0), slo: "mean<1s", truth: 4.0, ..MEAN }.run(60);
    assert!(runs.coverage() >= 0.9 && runs.share(|result| has_doubt(result, "wide_interval")) >= 0.9);
}

#[test]
fn trials_shorter_than_the_limit_do_not_lift_the_estimate_over_what_the_server_delivers() {
    // The wait is over t in a share of about exp(-2 (185 - load) t) of the requests.
    let runs = Scenario { server: Server::steady(185.0), slo: "p99<200ms", truth: 173.0, budget: 10.0, ..MEAN }.run(60);
    let estimate = |result: &CommandResult| details(result).capacity.and_then(|capacity| capacity.interval.estimate);
    assert!(runs.coverage() >= 0.9 && runs.bounded() >= 0.8);
    assert!(runs.share(|result| estimate(result) > Some(1.05 * 185.0)) <= 0.05);
}

#[test]
fn responses_that_take_longer_than_a_short_trial_are_not_taken_for_overload() {
    let server = Server { delay: 1.0, ..Server::exponential(3000.0) };
    let runs = Scenario { server, slo: "mean<1010ms", truth: 2900.0, ..MEAN }.run(20);
    assert!(runs.coverage() >= 0.9 && runs.error(0.5) < 0.05);
}

#[test]
fn slow_responses_with_high_concurrency() {
    let server = Server { delay: 0.1, ..Server::exponential(3000.0) };
    Scenario { server, slo: "mean<105ms", truth: 2800.0, ..MEAN }.run(20).assert_accuracy(0.9, 0.06);
}

#[test]
fn a_budget_of_two_seconds() {
    let runs = Scenario { budget: 2.0, ..MEAN }.run(60);
    assert!(runs.coverage() >= 0.9 && runs.bounded() >= 0.9 && runs.longest() < 2.1);
    assert_eq!(runs.share(|result| has_doubt(result, "wide_interval")), 1.0);
}

#[test]
fn a_budget_of_an_hour() {
    let runs = Scenario { server: Server::exponential(50.0), slo: "mean<200ms", truth: 45.0, budget: 3600.0, ..MEAN };
    runs.run(20).assert_accuracy(0.9, 0.02);
}

#[test]
fn the_truths_hold_in_long_trials() {
    let of_rates = [STALLING, DRIFTING_5, DRIFTING_10, DRIFTING_15, COLLAPSING, TINY_BACKLOG];
    for scenario in of_rates.into_iter().chain([STANDING, STANDING_FEW, STANDING_DRIFT, STANDING_PAUSES]) {
        let verdict = |times: f64| {
            let (load, seconds) = match scenario.scale.unit {
                LoadUnit::Users => (Load::Users(Count((times * scenario.truth) as u32)), 6000.0),
                _ => (Load::Rate(Rate(times * scenario.truth)), 600.0),
            };
            let spec = TrialSpec::new(TrialPurpose::Given, load, Span::default(), Span::from_secs(seconds), 1);
            let trial = SimulatedLab::new(scenario.server, Generator::PERFECT, 1).run(&spec).unwrap();
            trial.verdict(&scenario.slo.parse::<Slo>().unwrap())
        };
        assert_eq!([0.94, 1.06].map(verdict), [Verdict::Pass, Verdict::Fail], "{}", scenario.truth);
    }
}

#[test]
fn users_with_think_time() {
    let runs = Scenario { budget: CapacityQuestion::default_budget(USERS.scale).as_secs_f64(), ..USERS }.run(60);
    runs.assert_accuracy(0.9, 0.1);
    assert!(runs.error(0.5) < 0.04);
    assert!(runs.results.iter().all(|result| crate::capacity(result).unit == LoadUnit::Users));
}

#[test]
fn a_percentile_that_all_waiting_users_miss_at_once() {
    let runs = STANDING.run(40);
    runs.assert_accuracy(0.95, 0.1);
    assert!(runs.error(0.95) < 0.04);
}

/// The cycle of a script is a whole visit, and its users think for only a part of that at each page.
#[test]
fn waiting_users_who_follow_a_script_of_three_pages() {
    let scale = LoadScale { think_cycle: Span::from_secs(3.0 * THINK_SECONDS), ..USERS.scale };
    let runs = Scenario { scale, budget: 150.0 * THINK_SECONDS, ..STANDING }.run(10);
    runs.assert_accuracy(0.9, 0.1);
    assert!(runs.error(0.95) < 0.04);
}

/// The mean breaks first, though the trials near it pass and fail the percentile too.
#[test]
fn waiting_users_are_held_to_their_tightest_clause() {
    let runs = Scenario { slo: "p95<1900ms,mean<1s", truth: 500.0 * (THINK_SECONDS + 1.0), ..STANDING }.run(20);
    assert!(runs.coverage() >= 0.95 && runs.error(0.5) < 0.025);
}

/// Its trials hold few requests. The server is saturated well below the capacity, so the traffic there is its rate.
#[test]
fn a_few_waiting_users_of_a_slow_server() {
    let runs = STANDING_FEW.run(40);
    runs.assert_accuracy(0.9, 0.33);
    assert!(runs.error(0.5) < 0.04);
    let objective = |result: &CommandResult| details(result).objectives[0].clone();
    assert!(runs.share(|result| objective(result).at_capacity.unwrap().requests_per_second > 9.7) >= 0.9);
    assert!(runs.share(|result| objective(result).server_cpu.unwrap().0 > 0.98) >= 0.9);
}

#[test]
fn waiting_users_of_a_server_that_drifts() {
    let runs = STANDING_DRIFT.run(40);
    runs.assert_accuracy(0.9, 0.2);
    assert!(runs.error(0.5) < 0.04);
}

#[test]
fn waiting_users_of_a_server_with_rare_long_pauses() {
    STANDING_PAUSES.run(40).assert_accuracy(0.75, 0.3);
}
