//! How often `compare` is right, and what it says where it cannot know.

use corewise_model::deployment::Deployment;
use corewise_model::results::compare::{CandidateResult, CompareResult, ComparisonOutcome};
use corewise_model::results::{CommandResult, ErrorCode, Interval, LimitedBy, ResultDetails};
use corewise_model::units::{Rate, Span};
use corewise_question::compare::CompareQuestion;
use corewise_question::{Question, ask};

use crate::lab::{AnalyticLab, Server, USERS};
use crate::{covers, has_doubt, rate, search, seeds};

fn question(seed: u64) -> CompareQuestion {
    let named = |index: usize| (format!("server {index}"), Deployment { candidate: Some(index), ..Default::default() });
    CompareQuestion { search: search(120, seed), baseline: named(0), candidates: vec![named(1)], max_regression: None }
}

fn lab(servers: [Server; 2], seed: u64) -> AnalyticLab<impl Fn(&Deployment) -> Option<Server>> {
    AnalyticLab::new(move |deployment: &Deployment| servers.get(deployment.candidate?).copied(), seed)
}

fn compared(servers: [Server; 2], seed: u64) -> CommandResult {
    ask(&question(seed), &mut lab(servers, seed), Vec::new()).unwrap()
}

fn details(result: &CommandResult) -> &CompareResult {
    let Some(ResultDetails::Compare(found)) = &result.details else { panic!("no details in {result:?}") };
    found
}

fn candidate(result: &CommandResult) -> &CandidateResult {
    &details(result).candidates[0]
}

fn ratio(result: &CommandResult) -> Interval {
    candidate(result).ratio.unwrap()
}

fn usual() -> Server {
    Server::of(20_000.0)
}

#[test]
fn a_deployment_seldom_differs_from_itself() {
    let runs: Vec<_> = seeds(1000).map(|seed| compared([usual(); 2], seed)).collect();
    assert!(rate("itself, a difference", &runs, |run| candidate(run).outcome != ComparisonOutcome::Undecided) <= 0.07);
    let mean = |run: &CommandResult| candidate(run).latency.as_ref().unwrap().ratios["mean"];
    assert!(rate("itself, a difference in mean latency", &runs, |run| !covers(mean(run), 1.0)) <= 0.07);
}

#[test]
fn the_interval_covers_the_ratio_of_capacities_whatever_that_of_throughputs() {
    for (name, other, noise, drift) in [
        ("10% slower", Server::of(18_100.0), 0.05, 0.15),
        ("as fast, but queueing more", Server { burstiness: 5.0, ..usual() }, 0.05, 0.05),
        ("as fast, but failing at a third of that", Server { cliff: 0.3, ..usual() }, 0.05, 0.15),
        ("twice as fast, on a noisy machine", Server::of(40_000.0), 0.15, 0.3),
        ("3% faster, on a quiet machine", Server::of(20_570.0), 0.005, 0.0),
    ] {
        let run = |seed| {
            let mut lab = lab([usual(), other], seed);
            (lab.noise, lab.drift) = (noise, drift);
            ratio(&ask(&question(seed), &mut lab, Vec::new()).unwrap())
        };
        let (runs, truth) = (Vec::from_iter(seeds(200).map(run)), other.capacity() / usual().capacity());
        assert!(rate(&format!("{name}, covered"), &runs, |&ratio| covers(ratio, truth)) >= 0.9);
        let right = if truth > 1.0 { ComparisonOutcome::Better } else { ComparisonOutcome::Worse };
        assert!(
            rate(&format!("{name}, found"), &runs, |&ratio| ComparisonOutcome::against(1.0, ratio) == right) >= 0.7
        );
    }
}

#[test]
fn a_capacity_in_users_has_its_request_rate_and_think_time() {
    let mut question = CompareQuestion { search: search(650, 0), ..question(0) };
    (question.search.scale, question.search.goals) = (USERS, vec!["mean<1s".parse().unwrap()]);
    let result = ask(&question, &mut lab([usual(); 2], 0), Vec::new()).unwrap();
    let capacity = candidate(&result).side.capacity.unwrap();
    let traffic = capacity.traffic.unwrap();
    assert_eq!(traffic.think_time, USERS.think_time);
    // By Little's law, each user's round is 6.5 s of think time and about 1 s of latency.
    let round = capacity.interval.estimate_or_low() / traffic.requests_per_second;
    assert!((7.0..8.0).contains(&round), "{round}");
}

#[test]
fn latency_is_compared_under_one_load() {
    let mut lab = lab([usual(), Server { burstiness: 2.0, ..usual() }], 1);
    (lab.noise, lab.drift) = (0.01, 0.0);
    let result = ask(&question(1), &mut lab, Vec::new()).unwrap();
    let latency = candidate(&result).latency.as_ref().unwrap();
    assert!(
        ["mean", "p50", "p90"].iter().all(|key| (latency.ratios[*key].estimate_or_low() - 2.0).abs() < 0.1),
        "{latency:?}"
    );
    // Ten samples have no 99th percentile.
    assert!(!latency.ratios.contains_key("p99") && latency.within.as_ref().unwrap().threshold == Span::from_millis(1));
}

#[test]
fn the_gate_passes_fails_or_asks_for_more() {
    for (rate, noise, code) in [
        (20_000.0, 0.01, None),
        (15_000.0, 0.01, Some(ErrorCode::Regression)),
        (19_050.0, 0.1, Some(ErrorCode::Undecided)),
    ] {
        let question = CompareQuestion { max_regression: "5%".parse().ok(), ..question(1) };
        let mut lab = lab([usual(), Server::of(rate)], 1);
        (lab.noise, lab.drift) = (noise, 0.0);
        let result = ask(&question, &mut lab, Vec::new()).unwrap();
        assert_eq!(result.error.as_ref().map(|error| error.code), code, "{result:?}");
        assert_eq!(has_doubt(&result, "wide_ratio"), code == Some(ErrorCode::Undecided));
    }
}

#[test]
fn capacities_capped_by_the_generator_or_max_rate_are_not_a_tie() {
    let limited = |rates: [f64; 2]| {
        let mut lab = lab(rates.map(Server::of), 1);
        lab.generator = 30_000.0;
        ask(&question(1), &mut lab, Vec::new()).unwrap()
    };
    let (one, both) = (limited([10_000.0, 90_000.0]), limited([80_000.0, 90_000.0]));
    assert!(
        ratio(&one).low > 2.0 && ratio(&one).high.is_none() && candidate(&one).outcome == ComparisonOutcome::Better
    );
    assert_eq!(candidate(&one).side.capacity.unwrap().limited_by, LimitedBy::Generator);
    assert_eq!(ratio(&both), Interval { estimate: None, low: 0.0, high: None });
    for (result, named) in [(&one, "for server 1."), (&both, "for every deployment.")] {
        assert!(
            result.doubts.iter().any(|it| it.code.as_str() == "capped_by_generator" && it.symptom.ends_with(named))
        );
    }

    let (mut question, mut lab) = (question(1), lab([usual(); 2], 1));
    (question.search.max_rate, lab.keeps_trials) = (Some(Rate(5000.0)), true);
    assert!(has_doubt(&ask(&question, &mut lab, Vec::new()).unwrap(), "capped_by_max_rate"));
    let mut loaded = lab.trials.iter().filter(|trial| trial.spec.purpose != corewise_model::trial::TrialPurpose::Probe);
    assert!(loaded.all(|trial| trial.spec.load.level().unwrap().0 <= 5000.0));
}

#[test]
fn no_reading_begins_from_a_burst_in_which_the_generator_stalled() {
    let mut lab = lab([usual(); 2], 1);
    (lab.stalled_bursts, lab.keeps_trials) = (Some(2), true);
    ask(&question(1), &mut lab, Vec::new()).unwrap();
    let lowest = lab.trials.iter().filter_map(|trial| trial.spec.load.level()).map(|it| it.0).reduce(f64::min);
    assert!(lowest.unwrap() > 0.3 * usual().capacity(), "{lowest:?}");
}

#[test]
fn a_candidate_that_meets_no_load_is_worse_and_one_that_stalls_is_doubted() {
    let hopeless = Server { burstiness: 100.0, ..usual() };
    let result = compared([usual(), hopeless], 1);
    assert!(candidate(&result).outcome == ComparisonOutcome::Worse && candidate(&result).side.capacity.is_none());
    assert_eq!(compared([hopeless; 2], 1).error.unwrap().code, ErrorCode::NoLoadMeetsSlo);
    let runs: Vec<_> = seeds(20).map(|seed| compared([usual(), Server { stalls: 0.4, ..usual() }], seed)).collect();
    assert!(rate("stalls, doubted", &runs, |run| has_doubt(run, "unsteady")) > 0.5 && !has_doubt(&result, "unsteady"));
}

#[test]
fn a_candidate_that_fails_every_trial_at_the_common_load_is_doubted() {
    let batching = Server { min_rate: 2.0 * usual().rate, ..Server::of(4.0 * usual().rate) };
    let result = compared([usual(), batching], 1);
    assert!(candidate(&result).outcome == ComparisonOutcome::Better && has_doubt(&result, "unsteady"), "{result:?}");
}

#[test]
fn a_candidate_that_does_not_start_is_named() {
    let mut question = question(1);
    question.candidates[0].1.candidate = Some(2);
    let error = ask(&question, &mut lab([usual(); 2], 1), Vec::new()).unwrap().error.unwrap();
    assert!(error.code == ErrorCode::StackFailed && error.message.starts_with("server 1: "), "{error}");
}

#[test]
fn a_run_keeps_to_its_budget_or_to_its_expected_duration() {
    for (seconds, thinks, fits) in [(2, false, false), (20, false, true), (60, true, false), (650, true, true)] {
        let mut question = CompareQuestion { search: search(seconds, 0), ..question(0) };
        if thinks {
            (question.search.scale, question.search.goals) = (USERS, vec!["mean<1s".parse().unwrap()]);
        }
        let expected = question.expected_duration();
        assert_eq!(expected == question.search.budget, fits, "{expected}");
        let share = |seed| {
            let mut lab = lab([usual(); 2], seed);
            question.search.seed = seed;
            ask(&question, &mut lab, Vec::new()).unwrap();
            lab.spent / expected.as_secs_f64()
        };
        let shares: Vec<_> = seeds(20).map(share).collect();
        assert!(rate(&format!("{seconds} s, on time"), &shares, |it| (0.7..1.15).contains(it)) >= 0.85, "{shares:?}");
    }
}

#[test]
fn a_run_resumes_at_any_trial_and_more_budget_adds_pairs() {
    let (mut question, mut lab) = (question(1), lab([usual(); 2], 1));
    lab.keeps_trials = true;
    let (result, history) = (ask(&question, &mut lab, Vec::new()).unwrap(), std::mem::take(&mut lab.trials));
    for played in 0..=history.len() {
        assert_eq!(question.next(&history[..played]).as_ref(), history.get(played).map(|trial| &trial.spec));
    }
    assert_eq!(question.conclude(&history), result);
    assert!(history.iter().map(|trial| trial.took.as_secs_f64()).sum::<f64>() < 125.0);
    question.search.budget = Span::from_millis(240_000);
    let pairs = [&result, &ask(&question, &mut lab, history).unwrap()].map(|result| details(result).pairs.unwrap());
    assert!(pairs[1] >= 2 * pairs[0] - 2, "{pairs:?}");
}
