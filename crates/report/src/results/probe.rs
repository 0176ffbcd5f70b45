//! The result of `probe`.

use corewise_model::transcript::{ProbeResult, TranscriptEntry};
use corewise_model::verdict::Verdict;

use crate::format::{milliseconds, plural};
use crate::progress::truncated;
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

/// Each body is cut to so many lines of so many columns. The JSON has more of it.
const BODY_LINES: usize = 6;
const BODY_COLUMNS: usize = 300;

impl ResultView for ProbeResult {
    fn summaries(&self) -> Vec<Summary> {
        self.exchanges.iter().map(exchange).collect()
    }

    fn recap(&self) -> Option<Summary> {
        let failed = Vec::from_iter(self.exchanges.iter().filter(|it| it.failure.is_some()));
        let all = plural(self.exchanges.len(), "exchange");
        let summary = match failed.len() {
            0 => Summary::new(Verdict::Pass, format!("Pass: {all}, and none failed")),
            count => Summary::new(Verdict::Fail, format!("Fail: {count} of {all} failed")),
        };
        let labels = ["Failed"].into_iter().chain(std::iter::repeat(""));
        let facts = labelled(labels.zip(failed.into_iter().map(outcome)));
        let note = self.masked.then(|| "Values that may be secret are masked; --reveal shows them.".to_owned());
        Some(Summary { facts, explanation: Vec::from_iter(note), ..summary })
    }
}

/// `GET /items got 200, which failed the check 'contains'`.
fn outcome(entry: &TranscriptEntry) -> String {
    let request = &entry.request;
    match (entry.status, entry.failure, entry.reason()) {
        (Some(status), Some(_), Some(reason)) => format!("{request} got {status}, which {reason}"),
        (Some(status), Some(cause), None) => format!("{request} got {status}: {cause}"),
        (Some(status), None, _) => format!("{request} got {status}"),
        (None, Some(cause), Some(reason)) if entry.stream_problem.is_some() => {
            format!("{request}: {cause}. It {reason}")
        }
        (None, Some(cause), _) => format!("{request}: {cause}"),
        (None, None, _) => request.clone(),
    }
}

fn exchange(entry: &TranscriptEntry) -> Summary {
    let checks =
        entry.checks.iter().map(|it| ("Check", format!("{}: {}", it.check, if it.passed { "ok" } else { "failed" })));
    let captures = entry.captures.iter().map(|it| match &it.value {
        Some(value) => ("Capture", format!("{} = {}", it.name, truncated(value.clone(), BODY_COLUMNS))),
        None => ("Capture", format!("{}: nothing found", it.name)),
    });
    let sent = message(">", &entry.request_headers, entry.request_body.as_deref());
    let received = message("<", &entry.response_headers, entry.response_body.as_deref());
    Summary {
        aside: Some(format!("{}, {}", entry.class.as_deref().unwrap_or("set-up"), milliseconds(entry.latency_ms))),
        facts: labelled(checks.chain(captures)),
        drawing: [sent, received].concat(),
        ..Summary::new(if entry.failure.is_some() { Verdict::Fail } else { Verdict::Pass }, outcome(entry))
    }
}

/// Headers and the start of a body, each line after a `mark` as curl prints them.
fn message(mark: &str, headers: &[String], body: Option<&str>) -> Vec<String> {
    let mut lines = body.unwrap_or_default().lines().map(str::trim_end).filter(|line| !line.is_empty());
    let start = Vec::from_iter(lines.by_ref().take(BODY_LINES));
    let (gap, rest) = (start.first().map(|_| ""), lines.next().map(|_| "…"));
    let all = headers.iter().map(String::as_str).chain(gap).chain(start).chain(rest);
    all.map(|line| format!("{mark} {}", truncated(line.to_owned(), BODY_COLUMNS))).collect()
}
