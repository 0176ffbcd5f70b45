//! The terminal output and the progress lines.

use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use corewise_model::finding::FindingCode;
use corewise_model::load::Load;
use corewise_model::results::{CommandResult, ErrorCode, LimitedBy, SloCapacity};
use corewise_model::tally::Tally;
use corewise_model::trial::{TrialOutcome, TrialPurpose};
use corewise_model::units::Count;
use corewise_report::{TerminalStyle, text, trial_line};

use crate::support::*;

fn plain(result: &CommandResult) -> String {
    text(result, TerminalStyle { colour: false, width: 200 })
}

#[test]
fn a_capacity_comes_with_its_interval_its_limit_and_its_doubts() {
    let expected = "\
The capacity is 1,800 requests/s (95% confidence interval 1,770 to 1,840)
  The server is the bottleneck: as the load rises, mean<5ms breaks first.
  SLO            mean<5ms, errors<0.1%
  Server CPU     89% busy
  Generator CPU  12% busy

Doubt: The server crashed under 3,000 requests/s: nginx ended on signal 11.
  Cause   That trial counts as failed, and the server was started again for the
          next.
  Remedy  Find the cause, or keep production load well below this.
  | [alert] worker process 4242 exited on signal 11
  | [emerg] malloc(65536) failed

Report: corewise-runs/first/report.html
";
    let result = capacity_run(&["page"]).result.unwrap();
    assert_eq!(text(&result, TerminalStyle { colour: false, width: 80 }), expected);
    let coloured = text(&result, TerminalStyle { colour: true, width: 80 });
    let stripped = ["1;32", "1;33", "2", "0"]
        .iter()
        .fold(coloured.clone(), |text, code| text.replace(&format!("\x1b[{code}m"), ""));
    assert_ne!(coloured, expected);
    assert_eq!(stripped, expected);
}

#[test]
fn a_lower_bound_says_what_to_do_and_unknown_cpu_is_not_zero() {
    for (limited_by, remedy) in [(LimitedBy::Generator, "--generator-cpus"), (LimitedBy::MaxRate, "--max-rate")] {
        let bound = SloCapacity { server_cpu: None, ..objective("p99<20ms", None, 45_678.0, None, limited_by) };
        let text = plain(&capacity_result(vec![bound]));
        assert_contains(&text, &["The capacity is at least 45,600 requests/s\n", remedy, "Server CPU     unavailable"]);
    }
}

#[test]
fn a_finding_is_not_contradicted() {
    let finding = Some(FindingCode::OtherPrograms.finding("Other work is the limit.", "Stop it."));
    let found = SloCapacity { finding, ..objective("p99<20ms", Some(2.0), 1.0, Some(3.0), LimitedBy::Server) };
    let text = plain(&capacity_result(vec![found]));
    assert_contains(&text, &["p99<20ms breaks first", "Other work is the limit."]);
    assert!(!text.contains("The server is the bottleneck"), "{text}");
}

#[test]
fn a_generator_bottleneck_is_named_once() {
    let finding = Some(FindingCode::Generator.finding("The load generator is the bottleneck.", "Give it more cores."));
    let capped = SloCapacity { finding, ..objective("p99<20ms", None, 1.0, None, LimitedBy::Generator) };
    let text = plain(&capacity_result(vec![capped]));
    assert_eq!(["is the bottleneck", "more cores"].map(|part| text.matches(part).count()), [1, 1], "{text}");
}

#[test]
fn only_a_finished_search_says_that_no_load_meets_the_slo() {
    let none = SloCapacity { capacity: None, ..objective("p99<1us", None, 0.0, None, LimitedBy::Server) };
    let with = |code: ErrorCode| CommandResult {
        error: Some(code.with_message("secret")),
        ..capacity_result(vec![none.clone()])
    };
    assert_contains(&plain(&with(ErrorCode::NoLoadMeetsSlo)), &["No load meets the SLO", "breaks p99<1us even"]);
    assert_eq!(
        plain(&with(ErrorCode::Interrupted)),
        "The capacity is unknown\n  SLO            p99<1us, errors<0.1%\n"
    );
    let no_valid_trial = capacity_result(vec![SloCapacity { limiting_clause: None, ..none.clone() }]);
    assert_contains(&plain(&no_valid_trial), &["The capacity is unknown"]);
    assert_eq!(plain(&ErrorCode::BadInput.with_message("secret").into()), "");
}

#[test]
fn a_load_accounts_for_its_requests_and_omits_what_did_not_happen() {
    let passing = plain(&load_run(500.0, "p99<20ms", &["page"]).result.unwrap());
    assert_contains(
        &passing,
        &["Pass: the SLO was met (500 requests/s for 10 s)", "scheduled: all ok", "Generator lag"],
    );
    assert!(["Failures", "Retries", "page", "Report"].iter().all(|absent| !passing.contains(absent)), "{passing}");

    let run = load_run(2500.0, "p99<20ms", &["static", "dynamic"]);
    let failed = run.trials[0].measurement().unwrap().observed(None).failed;
    let failed = format!("{},{:03}", failed / 1000, failed % 1000);
    let [account, statuses, faults] =
        [format!("ok, {failed} failed\n"), format!("503 ({failed})"), format!("status ({failed})")];
    let parts = ["Fail", "broke p99<20ms, errors<0.1%.", &account, &statuses, &faults, "\n  static ", "\n  dynamic "];
    assert_contains(&plain(&run.result.unwrap()), &parts);
}

#[test]
fn an_invalid_load_blames_the_generator_and_a_closed_loop_offers_no_rate() {
    let mut trial = trial(TrialPurpose::Given, 1900.0, 2.0, &["page"]);
    measured(&mut trial).classes[0].lag_corrected = Tally::FINE;
    assert_contains(&plain(&load_result(&trial, "p99<1ms")), &["Invalid", "nothing about the server", "offered"]);
    trial.spec.load = Load::Connections(Count(8));
    assert!(!plain(&load_result(&trial, "p99<1ms")).contains("offered"));
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let hostile = "a\x1b[8m\x07\u{9b}2J\r\u{202e}\0\nforged";
    let mut trial = trial(TrialPurpose::Given, 1900.0, 1.0, &[hostile, "other"]);
    let objective = format!("{hostile}:p99<1us");
    let (failure, mut result) =
        (ServerFailure { message: hostile.into(), output: hostile.into() }, load_result(&trial, &objective));
    result.doubts.push(Doubt::server_crashed(trial.spec.load, &failure));
    result.run = Some(hostile.into());
    let measured = trial_line(1, &trial, &[slo(&objective)]);
    trial.outcome = TrialOutcome::Lost(failure);
    for shown in [plain(&result), measured, trial_line(1, &trial, &[])] {
        assert_contains(&shown, &[r"a\u{1b}[8m"]);
        assert!(!shown.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{shown:?}");
        assert!(!shown.contains("\nforged"), "{shown:?}");
    }
}

#[test]
fn progress_lines_align_and_judge_only_the_trials_that_count() {
    let (trials, slos) = (capacity_run(&["page"]).trials, [slo("mean<5ms,p99.9<50ms")]);
    let lines: Vec<_> = trials.iter().zip(1..).map(|(trial, number)| trial_line(number, trial, &slos)).collect();
    let column = |line: &String| Some(line[..line.find(" cpu ")?].chars().count());
    assert_eq!(lines.iter().filter(|line| column(line) == Some(66)).count(), lines.len() - 1, "{lines:#?}");
    assert!(lines[0].ends_with('%') && lines[1].ends_with('%'), "{lines:#?}");
    assert!(lines[2].ends_with("pass") && lines[7].ends_with("invalid  sent late"), "{lines:#?}");
    assert_eq!(lines[3], " 4 search     3,000/s  server crashed: nginx ended on signal 11");
    assert_contains(&lines[4], &["2,600/s", "mean", "p99.9", "fail", "% errors"]);
    assert!(trial_line(3, &trials[2], &[slo("p99<1s"), slo("p99<1us")]).ends_with("pass/fail"));
    assert!(trial_line(3, &trials[2], &[]).ends_with('%'));
}

#[test]
fn a_progress_line_stays_under_100_columns_and_keeps_its_verdict() {
    let class = "a-class-with-a-name-that-goes-on-and-on-and-on";
    let mut trial = trial(TrialPurpose::Search, 3000.0, 2.0, &[class]);
    let line = trial_line(100, &trial, &[slo(&format!("{class}:p99<1ms,mean<1ms,p50<1ms,p99.99<1ms"))]);
    assert!(line.chars().count() < 100 && line.contains("fail") && line.ends_with("errors"), "{line}");
    trial.outcome = TrialOutcome::FailedToStart(ServerFailure { message: "é".repeat(500), output: String::new() });
    let line = trial_line(1, &trial, &[]);
    assert!(line.chars().count() == 99 && line.contains("failed to start"), "{line}");
}

#[test]
fn a_burst_that_saturates_the_server_is_not_said_to_fail() {
    let (mut screen, slos) = (trial(TrialPurpose::Screen, 100.0, 1.0, &["page"]), [slo("p50<1us")]);
    assert!(trial_line(1, &screen, &slos).ends_with("fail"));
    screen.spec.load = Load::Connections(Count(64));
    assert!(!trial_line(1, &screen, &slos).contains("fail"));
}
