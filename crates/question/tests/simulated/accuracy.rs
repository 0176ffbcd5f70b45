//! How often the confidence interval covers the true capacity, and how wide it is. `--nocapture` prints the figures.

use corewise_model::load::{Load, LoadScale};
use corewise_model::results::{CommandResult, Interval, LimitedBy};
use corewise_model::slo::Slo;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Rate, Span};
use corewise_model::verdict::Verdict;
use corewise_question::CapacityQuestion;

use crate::generator::Generator;
use crate::lab::SimulatedLab;
use crate::server::{Pauses, Server, Service, Wander};
use crate::{covers, details, has_doubt, question, rate, seeds, users};

#[derive(Clone, Copy)]
struct Kind {
    name: &'static str,
    server: Server,
    wander: Wander,
    generator: Generator,
    has_users: bool,
    slo: &'static str,
    budget: f64,
    /// From theory where there is a formula. `the_truths_hold_in_long_trials` checks them all.
    truth: f64,
    /// The most that the median half-width may be. That of twenty runs varies by about a tenth.
    half_width: f64,
}

/// The truth is 30 - ln(20) / 0.3.
const SLOW: Kind = Kind {
    name: "30/s, exponential",
    server: Server::exponential(30.0),
    wander: Wander::Never,
    generator: Generator::PERFECT,
    has_users: false,
    slo: "p95<300ms",
    budget: 60.0,
    truth: 20.01,
    half_width: 0.18,
};
const MIX: Server = Server { service: Service::Mixed(0.2, 4.335), ..SLOW.server };
/// The truth is 2,000 - 1 / 0.005.
const FAST: Kind = Kind {
    name: "2,000/s, mean",
    server: Server::exponential(2000.0),
    slo: "mean<5ms",
    budget: 30.0,
    truth: 1800.0,
    half_width: 0.025,
    ..SLOW
};
const NODE: Kind = Kind { server: Server::steady(1000.0), slo: "p99<20ms", budget: 60.0, ..FAST };
/// By Erlang's B formula, 100 slots refuse 2% where 88 are asked for.
const SLOTS: Kind = Kind {
    name: "100 slots for held streams",
    server: Server { slots: 100, delay: 0.1, ..Server::steady(1e5) },
    slo: "errors<2%",
    budget: 8.0,
    truth: 880.0,
    half_width: 0.25,
    ..FAST
};
const USERS: Kind = Kind { has_users: true, budget: 120.0, ..SLOW };
const SHORT_THINK: Generator = Generator { think: 1.0, ..Generator::PERFECT };
const SHORT_PAUSES: Pauses = Pauses::Random { per_second: 0.2, shortest: 0.005, longest: 0.06 };
const EVERY_FIVE_SECONDS: Pauses = Pauses::Every { period: 5.0, length: 0.2 };
const STALLING_GENERATOR: Generator = Generator {
    limit: 11_000.0,
    pauses: Pauses::Random { per_second: 1.0, shortest: 0.001, longest: 0.03 },
    ..Generator::PERFECT
};

#[rustfmt::skip]
const KINDS: [Kind; 32] = [
    SLOW,
    Kind { name: "30/s, constant", server: Server { service: Service::Exponential(0.0), ..SLOW.server }, truth: 24.9, ..SLOW },
    Kind { name: "30/s, mixed costs", server: MIX, truth: 20.9, ..SLOW },
    Kind { name: "30/s, mixed, 3 workers on a core", server: Server { workers: 3, ..MIX }, truth: 19.5, ..SLOW },
    Kind { name: "30/s, mixed, 64 threads on a core", server: Server { workers: 64, ..MIX }, truth: 18.7, half_width: 0.25, ..SLOW },
    Kind { name: "30/s, 4 cores", server: Server { workers: 4, cores: 4, ..SLOW.server }, slo: "p95<800ms", truth: 25.7, ..SLOW },
    Kind { name: "30/s, rare costly requests", server: Server { service: Service::Mixed(0.03, 12.0), ..MIX }, slo: "p95<600ms", truth: 21.0, half_width: 0.4, ..SLOW },
    Kind { name: "5/s", server: Server::exponential(5.0), slo: "mean<600ms", truth: 3.33, half_width: 0.35, ..SLOW },
    FAST,
    Kind { name: "2,000/s, p99", slo: "p99<20ms", truth: 1769.7, half_width: 0.04, ..FAST },
    Kind { name: "2,000/s, several event loops", generator: Generator { is_split: true, ..Generator::PERFECT }, half_width: 0.05, ..FAST },
    Kind { name: "several event loops, short trials", generator: Generator { is_split: true, ..Generator::PERFECT }, server: Server::exponential(1000.0), slo: "mean<20ms", budget: 12.0, truth: 950.0, half_width: 0.1, ..FAST },
    Kind { name: "2,000/s, a stalling generator", generator: STALLING_GENERATOR, half_width: 0.08, ..FAST },
    Kind { name: "uniform arrivals", generator: Generator { is_uniform: true, ..Generator::PERFECT }, server: Server::exponential(300.0), slo: "mean<15ms", truth: 265.0, half_width: 0.1, ..FAST },
    Kind { name: "a limit that overloaded trials meet", server: Server::exponential(1000.0), slo: "mean<1s", truth: 999.0, half_width: 0.05, ..FAST },
    Kind { name: "100 ms of delay", server: Server { delay: 0.1, ..FAST.server }, slo: "mean<105ms", half_width: 0.1, ..FAST },
    Kind { name: "warm-up", server: Server { warm_up: 8000.0, ..NODE.server }, budget: 90.0, truth: 885.0, half_width: 0.1, ..NODE },
    Kind { name: "two speeds", wander: Wander::TwoStates(0.6), truth: 503.0, half_width: 0.3, ..NODE },
    Kind { name: "30/s, two speeds", wander: Wander::TwoStates(0.6), truth: 10.4, half_width: 0.55, ..SLOW },
    Kind { name: "drift and short pauses", wander: Wander::Drift(0.1, 2.0), server: Server { pauses: SHORT_PAUSES, ..NODE.server }, truth: 717.0, half_width: 0.3, ..NODE },
    Kind { name: "a pause every 5 s", server: Server { pauses: EVERY_FIVE_SECONDS, ..FAST.server }, slo: "mean<10ms", budget: 60.0, truth: 1082.0, half_width: 0.6, ..FAST },
    Kind { name: "collapse", server: Server { collapse: 0.3, ..Server::exponential(1000.0) }, slo: "p99<50ms", budget: 60.0, truth: 776.0, half_width: 0.2, ..FAST },
    Kind { name: "a tiny backlog", server: Server { backlog: 6, ..FAST.server }, slo: "p99<50ms", truth: 1169.0, half_width: 0.15, ..FAST },
    Kind { name: "a rate limit", server: Server { rate_limit: 600.0, ..FAST.server }, truth: 558.0, half_width: 0.12, ..FAST },
    SLOTS,
    Kind { name: "a tiny backlog, a rare class", generator: Generator { rare: 0.01, ..Generator::PERFECT }, server: Server { backlog: 6, ..FAST.server }, slo: "rare:p99<50ms", truth: 1169.0, half_width: 0.4, ..FAST },
    Kind { name: "30/s, a rare class", generator: Generator { rare: 0.1, ..Generator::PERFECT }, slo: "rare:p95<300ms", half_width: 0.3, ..SLOW },
    Kind { name: "users of 30/s", generator: SHORT_THINK, server: Server { workers: 3, ..MIX }, truth: 24.0, ..USERS },
    Kind { name: "users who think evenly", generator: Generator { is_uniform: true, ..SHORT_THINK }, server: MIX, truth: 27.0, ..USERS },
    Kind { name: "users in a standing queue", server: Server::steady(300.0), slo: "p95<3s", truth: 2790.0, half_width: 0.06, ..USERS },
    Kind { name: "a few users in a standing queue", server: Server::steady(10.0), slo: "p95<3s", truth: 85.0, half_width: 0.13, ..USERS },
    Kind { name: "users, two speeds", wander: Wander::TwoStates(0.6), generator: SHORT_THINK, server: Server { workers: 3, ..MIX }, truth: 13.0, half_width: 0.5, ..USERS },
];

struct Runs {
    results: Vec<CommandResult>,
    truth: f64,
}

impl Kind {
    fn lab(self, seed: u64) -> SimulatedLab {
        SimulatedLab::new(self.server, self.generator, seed).with(self.wander)
    }

    fn run(self, count: u64) -> Runs {
        let result = |seed| {
            let scale = if self.has_users { users(self.generator.think) } else { LoadScale::REQUESTS };
            let hold = (self.server.slots < usize::MAX).then(|| Span::from_secs(self.server.delay));
            let scale = LoadScale { hold, ..scale };
            let max_rate = Some(Rate(self.generator.max_rate)).filter(|rate| rate.0.is_finite());
            let (question, mut lab) =
                (CapacityQuestion { max_rate, scale, ..question(self.slo, self.budget, seed) }, self.lab(seed));
            let (result, history) = lab.ask(&question);
            let loads = history.iter().filter_map(|trial| trial.spec.load.level());
            assert!(loads.into_iter().all(|(level, _)| level <= self.generator.max_rate));
            result
        };
        let runs = Runs { results: seeds(count).map(result).collect(), truth: self.truth };
        let bias = runs.quantile(0.5, |interval| interval.estimate) - 1.0;
        println!(
            "{:<40} {} runs, coverage {:.2}, half-width {:.3}, error {:.3}, bias {bias:+.3}, too high {:.2}",
            self.name,
            runs.results.len(),
            runs.coverage(),
            runs.half_width(),
            runs.error(),
            runs.share(|result| details(result).capacity.is_some_and(|capacity| capacity.interval.low > self.truth)),
        );
        runs
    }

    /// The verdict of one long trial at this multiple of the truth.
    fn verdict_at(self, times: f64, requests: f64) -> Verdict {
        let load = if self.has_users {
            Load::Users(Count((times * self.truth).round() as u32))
        } else {
            Load::Rate(Rate(times * self.truth))
        };
        let seconds = requests / self.server.rate;
        let spec =
            TrialSpec::new(TrialPurpose::Given, load, Span::from_secs(seconds / 20.0), Span::from_secs(seconds), 1);
        Self { generator: Generator { limit: f64::INFINITY, pauses: Pauses::Never, ..self.generator }, ..self }
            .lab(1)
            .run_one(spec)
            .verdict(&self.slo.parse::<Slo>().unwrap())
    }
}

impl Runs {
    fn share(&self, holds: impl Fn(&CommandResult) -> bool) -> f64 {
        self.results.iter().filter(|result| holds(result)).count() as f64 / self.results.len() as f64
    }

    fn limited_by(&self, limit: LimitedBy) -> f64 {
        self.share(|result| details(result).capacity.is_some_and(|capacity| capacity.limited_by == limit))
    }

    /// A run without a capacity counts as a miss.
    fn coverage(&self) -> f64 {
        self.share(|result| details(result).capacity.is_some_and(|capacity| covers(capacity.interval, self.truth)))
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

    fn error(&self) -> f64 {
        self.quantile(0.5, |interval| Some((interval.estimate? - self.truth).abs()))
    }
}

/// `$KIND` selects those whose name contains it.
fn kinds() -> impl Iterator<Item = Kind> {
    KINDS.into_iter().filter(|kind| kind.name.contains(&std::env::var("KIND").unwrap_or_default()))
}

#[test]
#[ignore = "takes over ten CPU-seconds"]
fn the_truths_hold_in_long_trials() {
    for kind in kinds() {
        assert_eq!(
            [0.95, 1.05].map(|times| kind.verdict_at(times, 1e6)),
            [Verdict::Pass, Verdict::Fail],
            "{}",
            kind.name
        );
    }
}

#[test]
#[ignore = "takes over ten CPU-seconds"]
fn the_interval_is_narrow_and_covers_the_truth_on_every_kind_of_server() {
    let all: Vec<_> = kinds().map(|kind| (kind, kind.run(20))).collect();
    let coverage = all.iter().map(|(_, runs)| runs.coverage()).sum::<f64>() / all.len() as f64;
    println!("over all kinds, coverage {coverage:.3}");
    for (kind, runs) in &all {
        // Twenty runs that each cover in 90% of cases fall under this once in a hundred times.
        assert!(runs.coverage() >= 0.75 && runs.half_width() < kind.half_width, "{}", kind.name);
        assert!(runs.share(|result| details(result).took.as_secs_f64() < 1.1 * kind.budget) >= 0.9, "{}", kind.name);
    }
    assert!(coverage >= 0.92);
}

#[test]
fn a_recurring_pause_that_breaks_the_slo_at_any_load() {
    let runs =
        Kind { server: Server { pauses: EVERY_FIVE_SECONDS, ..FAST.server }, slo: "p99<20ms", budget: 60.0, ..FAST }
            .run(30);
    let refused = |result: &CommandResult| details(result).capacity.is_none_or(|capacity| capacity.interval.low == 0.0);
    assert!(rate("refused", &runs.results, |result| has_doubt(result, "recurring_stall") && refused(result)) >= 0.9);
}

#[test]
fn a_generator_that_is_slower_than_the_server() {
    let runs =
        Kind { generator: Generator { limit: 800.0, ..STALLING_GENERATOR }, slo: "p99<20ms", truth: 1769.7, ..FAST }
            .run(10);
    assert_eq!((runs.limited_by(LimitedBy::Generator), runs.coverage()), (1.0, 1.0));
    assert!(runs.quantile(0.1, |interval| Some(interval.low)) * runs.truth > 500.0);
}

#[test]
fn a_max_rate_below_the_capacity_is_a_lower_bound_and_ends_the_run_early() {
    let runs = Kind { generator: Generator { max_rate: 1000.0, ..Generator::PERFECT }, ..FAST }.run(10);
    let bound = Interval { estimate: None, low: 1000.0, high: None };
    assert_eq!(
        runs.share(|result| crate::capacity(result).interval == bound && details(result).took.as_secs() < 20),
        1.0
    );
    assert_eq!(runs.limited_by(LimitedBy::MaxRate), 1.0);
}

#[test]
fn pauses_that_break_nothing_leave_a_max_rate_as_the_lower_bound() {
    let server =
        Server { pauses: Pauses::Random { per_second: 20.0, shortest: 0.001, longest: 0.004 }, ..Server::steady(2e4) };
    let generator = Generator { max_rate: 5000.0, ..Generator::PERFECT };
    let runs = Kind { server, generator, slo: "mean<100ms", budget: 10.0, truth: 18_000.0, ..FAST }.run(5);
    assert_eq!(
        (runs.limited_by(LimitedBy::MaxRate), runs.share(|it| crate::capacity(it).interval.low == 5000.0)),
        (1.0, 1.0)
    );
}

#[test]
fn a_max_rate_just_above_the_capacity() {
    assert!(Kind { generator: Generator { max_rate: 1850.0, ..Generator::PERFECT }, ..FAST }.run(20).coverage() >= 0.9);
}

#[test]
fn a_budget_of_two_seconds() {
    let runs = Kind { budget: 2.0, ..FAST }.run(40);
    assert!(runs.coverage() >= 0.9 && runs.share(|result| details(result).took.as_secs_f64() < 2.3) == 1.0);
}

#[test]
#[ignore = "takes over ten CPU-seconds"]
fn a_budget_of_an_hour() {
    let runs =
        Kind { server: Server::exponential(50.0), slo: "mean<200ms", truth: 45.0, budget: 3600.0, ..FAST }.run(3);
    assert!(runs.error() < 0.02 && runs.half_width() < 0.03);
}

#[test]
fn waiting_users_are_held_to_their_tightest_clause() {
    // By Little's law, each user's round is the think time and 1 s of latency.
    let truth = 300.0 * (Generator::PERFECT.think + 1.0);
    assert!(Kind { server: Server::steady(300.0), slo: "p95<1900ms,mean<1s", truth, ..USERS }.run(5).error() < 0.04);
}

#[test]
fn a_lenient_slo_on_constant_service_times_gives_no_more_than_the_server_completes() {
    let runs = Kind { slo: "p90<500ms,errors<10%", budget: 8.0, truth: 1000.0, ..NODE }.run(10);
    assert!(runs.quantile(0.95, |interval| interval.estimate) < 1015.0);
}

#[test]
fn a_server_that_refuses_what_it_has_no_slot_for_gets_no_more_than_it_serves_and_no_wandering_speed() {
    let runs = Kind { slo: "mean<1s,errors<2%", ..SLOTS }.run(20);
    assert_eq!(runs.share(|it| details(it).objectives[0].limiting_clause.as_deref() == Some("errors<2%")), 1.0);
    assert!(runs.quantile(0.95, |interval| interval.estimate) * runs.truth <= 1000.0 / 0.98 + 1.0);
    assert!(runs.share(|result| has_doubt(result, "speed_wandered")) <= 0.1);
}

#[test]
fn the_cpu_use_of_the_tiers_adds_up_to_the_servers() {
    let result = &SLOW.run(1).results[0];
    let objective = &details(result).objectives[0];
    assert_eq!(objective.at_capacity.as_ref().unwrap().tier_cpu["web"], objective.server_cpu);
}
