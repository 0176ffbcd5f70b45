//! Recorded traffic as a workload: what the recording held, and what a replay of it concludes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::answer::{Latencies, LoadConclusion, Rates};
use crate::doubt::{Caveat, caveat};
use crate::units::{Share, Span, readable_number, readable_time};
use crate::verdict::Verdict;

/// The part of a recording that a workload sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recorded {
    pub requests: u64,
    pub first_time: Timestamp,
    pub last_time: Timestamp,
    /// Requests a second; over a sample's windows, by their weights.
    pub mean_rate: f64,
    /// Requests a second in the busiest minute. Capacities are multiples of it.
    pub peak_rate: f64,
    /// When that minute began.
    pub peak_time: Timestamp,
    /// The most clients that were active at once; none in a replay, which does not count them.
    pub peak_clients: Option<u64>,
    /// What is not sent, by reason.
    pub skipped: BTreeMap<String, u64>,
    pub stand_in: Option<StandInUse>,
}

/// Requests in a row: a block of a warm-up, a window of a sample, or all that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub start: Timestamp,
    pub seconds: f64,
    pub requests: u64,
    /// The share of the whole recording's time that it stands for.
    pub weight: f64,
}

impl Stretch {
    pub fn rate(&self) -> f64 {
        self.requests as f64 / self.seconds
    }
}

/// The site that was built in place of the recorded one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StandInUse {
    pub files: u64,
    pub bytes: u64,
    /// Requests that ask for a spare file of the recorded size, as their own path can be no file.
    pub moved: u64,
    /// Requests that it cannot answer as they were answered, by reason.
    pub not_reproduced: BTreeMap<String, u64>,
}

/// How like the recorded answers those of a trial were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fidelity {
    pub status: Matches,
    pub size: Matches,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matches {
    /// The answers for which the recording has something to compare with.
    pub compared: u64,
    pub alike: u64,
}

impl Matches {
    #[inline]
    pub fn count(&mut self, is_alike: bool) {
        self.compared += 1;
        self.alike += u64::from(is_alike);
    }

    pub fn share(self) -> Option<Share> {
        (self.compared > 0).then(|| Share::of(self.alike as f64, self.compared as f64))
    }
}

impl Fidelity {
    pub fn merge(&mut self, other: Self) {
        for (mine, theirs) in [(&mut self.status, other.status), (&mut self.size, other.size)] {
            mine.compared += theirs.compared;
            mine.alike += theirs.alike;
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayConclusion {
    /// Of all that was measured. Over a sample's windows the verdict is the worst one's.
    #[serde(flatten)]
    pub figures: LoadConclusion,
    pub fidelity: FidelityShares,
    pub skipped: BTreeMap<String, u64>,
    /// None for a sample.
    pub traffic: Option<TrafficOverTime>,
    pub warmup: Option<WarmUp>,
    pub sample: Option<Extrapolation>,
}

/// None where the recording has nothing to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FidelityShares {
    /// Of the answers, those with the recorded status.
    pub status: Option<Share>,
    /// Those within 5% of the recorded size, with or without their headers.
    pub size: Option<Share>,
}

/// The recorded rate in equal steps, from the first request of the warm-up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrafficOverTime {
    pub start: Timestamp,
    pub step: Span,
    pub rates: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WarmUp {
    pub requests: u64,
    /// The requests after which the stack was as fast as at the end; none if the warm-up was too short to tell.
    pub needed_requests: Option<u64>,
    /// The recorded time that those span.
    pub needed_time: Option<Span>,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub requests: u64,
    pub latency_ms: Latencies,
    pub io_wait: Option<Share>,
    /// The Kolmogorov-Smirnov distance by which it was slower than the end, and the most that chance explains.
    pub distance: f64,
    pub critical_distance: f64,
}

impl Block {
    pub fn is_warm(&self) -> bool {
        self.distance <= self.critical_distance
    }
}

/// What the windows of a sample say about the whole recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extrapolation {
    pub rate: Rates,
    pub latency_ms: Latencies,
    /// The requests that were not ok.
    pub errors: Share,
    pub windows: Vec<WindowFigures>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowFigures {
    pub start: Timestamp,
    pub weight: f64,
    pub verdict: Verdict,
    pub rate: Rates,
    pub latency_ms: Latencies,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReplayDoubt {
    LatencyDrifts { before: Duration, last: Duration },
    IoWaitDrifts { before: Share, last: Share },
    WarmUpTooShort { requests: u64 },
    AnswersDiffer { what: &'static str, share: Share },
    StandInDiffers { share: Share },
    MethodsSkipped { share: Share },
    OtherSites { count: u64, site: String, others: String },
    NoBodies { count: u64 },
}

const LONGER_WARMUP: &str = "Give a longer --warmup, and a later --since if there is no more traffic before it.";

impl From<ReplayDoubt> for Caveat {
    fn from(doubt: ReplayDoubt) -> Self {
        match doubt {
            ReplayDoubt::LatencyDrifts { before, last } => caveat(
                "not_warmed_up",
                format!(
                    "Latency had not settled late in the warm-up: the mean went from {} to {}.",
                    readable_time(before),
                    readable_time(last)
                ),
                "The stack may be faster once its caches are full.",
                LONGER_WARMUP,
            ),
            ReplayDoubt::IoWaitDrifts { before, last } => caveat(
                "io_wait_drifts",
                format!("I/O wait went from {before} to {last} late in the warm-up."),
                "The stack's use of the disk has not settled, which can take far longer than latency shows.",
                LONGER_WARMUP,
            ),
            ReplayDoubt::WarmUpTooShort { requests } => caveat(
                "warmup_too_short",
                format!("The warm-up had only {} requests.", readable_number(requests as f64)),
                "That is too few to tell whether the stack is warm.",
                LONGER_WARMUP,
            ),
            ReplayDoubt::AnswersDiffer { what, share } => caveat(
                "low_fidelity",
                format!("{share} of the answers were not of the recorded {what}."),
                "The server did other work than the recorded one did, so the figures may not carry over.",
                "Check that it has the same content and accepts the recorded cookies and credentials, or give new ones with -H.",
            ),
            ReplayDoubt::StandInDiffers { share } => caveat(
                "stand_in_differs",
                format!("The stand-in site cannot reproduce {share} of the requests."),
                "It holds only files, so the work of an application is missing and the real site carries less.",
                "Send the recording to the application itself, by its URL or with --command.",
            ),
            ReplayDoubt::MethodsSkipped { share } => caveat(
                "methods_skipped",
                format!("{share} of the recorded requests were not sent, for their method."),
                "The server had less to do than the recorded one.",
                "If they may change this server's data, name their methods with --methods, or give --methods all.",
            ),
            ReplayDoubt::OtherSites { count, site, others } => caveat(
                "other_sites",
                format!("Left out: requests to other sites than {site} ({}): {others}.", readable_number(count as f64)),
                "Their paths and credentials are not meant for this target.",
                "If the target stands for one of those, name it with -H 'Host: NAME'.",
            ),
            ReplayDoubt::NoBodies { count } => caveat(
                "bodies_missing",
                format!(
                    "The recording has no bodies, so its writes are sent empty ({}).",
                    readable_number(count as f64)
                ),
                "The server may reject them, or do less work than the recorded one did.",
                "Record with `corewise trace record`, or leave them out with --methods GET,HEAD.",
            ),
        }
    }
}
