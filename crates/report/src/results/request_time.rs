//! Where the time of the mean request goes.

use corewise_model::profile::place_text;
use corewise_model::units::{Share, readable_number, rounded};
use corewise_model::verdict::Verdict;
use corewise_model::waiting::{RequestTime, RequestTimePart, TimeKind, WaitingFunction};

use super::application::name_and_place;
use crate::format::{headed, milliseconds};
use crate::summary::{Summary, labelled};

/// Smaller parts are only in the JSON.
const MIN_SHARE: Share = Share(0.01);

pub fn summary(time: &RequestTime) -> Summary {
    let shown = || time.parts.iter().filter(|part| part.share >= MIN_SHARE);
    let row = |part: &RequestTimePart| vec![label(part.kind).to_owned(), milliseconds(part.ms), part.share.to_string()];
    let named = shown().filter(|part| !part.functions.is_empty());
    let places =
        named.map(|part| (place_label(part.kind), Vec::from_iter(part.functions.iter().map(describe)).join(", ")));
    let (mean, rate) = (milliseconds(time.mean_ms), readable_number(rounded(time.requests_per_second, 3)));
    Summary {
        explanation: vec![format!("At {rate} requests/s, the mean request takes {mean}.")],
        facts: labelled(places),
        table: headed(["", "Time", "Share"], shown().map(row)),
        ..Summary::new(Verdict::Pass, "Where a request's time goes")
    }
}

fn label(kind: TimeKind) -> &'static str {
    match kind {
        TimeKind::Running => "Running",
        TimeKind::Cpu => "Waiting for a CPU",
        TimeKind::Queue => "Queueing for a worker",
        TimeKind::Backend => "Waiting for another tier",
        TimeKind::Lock => "Waiting for a lock",
        TimeKind::Disk => "Waiting for the disk",
        TimeKind::Sleep => "Sleeping",
        TimeKind::Other => "Other waits",
    }
}

fn place_label(kind: TimeKind) -> &'static str {
    match kind {
        TimeKind::Backend => "Calls a tier in",
        TimeKind::Lock => "Locks in",
        TimeKind::Disk => "Uses the disk in",
        _ => "Sleeps in",
    }
}

fn describe(function: &WaitingFunction) -> String {
    name_and_place(&function.name, function.file.as_ref().map(|file| place_text(file, function.line)))
}
