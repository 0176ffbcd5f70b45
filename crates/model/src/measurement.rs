//! What was observed in one trial.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use corewise_stats::Histogram;
use serde::{Deserialize, Serialize};

use crate::counters::CounterReadings;
use crate::cpus::CpuList;
use crate::failure::{Failure, FailureCause, Halt, grpc_status_name};
use crate::flow::Flow;
use crate::profile::CpuProfile;
use crate::queries::StatementTotals;
use crate::reading::Reading;
use crate::recording::Fidelity;
use crate::streams::StreamCounts;
use crate::tally::Tally;
use crate::telemetry::Telemetry;
use crate::timeline::Timeline;
use crate::transcript::TranscriptEntry;
use crate::units::{Rate, Share, Span, readable_number};
use crate::waiting::WaitSamples;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// The length of the measured interval. For an interleaved trial, that is the sum of its turns.
    pub duration: Span,
    /// The requests that were scheduled in the interval, by class.
    pub classes: Vec<ClassTally>,
    /// The same requests by when they ended, in equal parts of the interval.
    pub slices: Vec<TimeSlice>,
    /// The length of each slice but the last, which is shorter if the trial ended early.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice_length: Option<Span>,
    /// The requests that ended after the interval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    /// Whether a signal ended the interval early.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// The requests that were given up before their timeout after that signal. They are in no other count.
    #[serde(default)]
    pub unfinished: u64,
    /// The ok responses whose last byte arrived within the interval, whenever they were scheduled.
    pub completed: u64,
    /// The bytes of the `completed` responses, headers included.
    pub bytes: u64,
    /// The latency of ok responses, by the power of two at or below their size in bytes.
    #[serde(default)]
    pub sizes: BTreeMap<u64, Histogram>,
    /// Complete responses by HTTP status.
    pub statuses: BTreeMap<u16, u64>,
    /// Why requests failed or were not sent.
    pub faults: BTreeMap<FailureCause, u64>,
    /// The requests that were not ok, by class and cause, the commonest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The requests that were sent to each address, where a name has several.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, u64>,
    /// The server's limit on the HTTP/2 streams of a connection, where more were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream_limit: Option<u32>,
    /// Requests that were sent again because the server closed a kept-alive connection just as they were sent.
    pub retries: u64,
    /// The redirects that were followed.
    #[serde(default)]
    pub redirects: u64,
    /// The successful requests of set-ups, which are in no other count. One that fails counts for the page that needed it.
    #[serde(default)]
    pub setup_requests: u64,
    pub connections_opened: u64,
    /// Present if the events of streams were timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streams: Option<StreamCounts>,
    /// The WebSocket messages that came while none awaited a reply, where replies are matched by their order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmatched_messages: Option<u64>,
    /// Requests that could not be sent on schedule, by what blocked them.
    pub held_back: BTreeMap<SendBlocker, u64>,
    #[serde(default)]
    pub tls: Option<TlsStats>,
    pub generators: Vec<EventLoopStats>,
    pub tiers: Vec<TierCpuUsage>,
    pub hosts: Vec<HostSteal>,
    /// One for each host that was watched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub telemetry: Vec<Telemetry>,
    /// Whether a probe found that a stack runs Node.js or a JVM, which must be started with options to be profiled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_profiling_options: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Reading<CpuProfile>>,
    /// Where the profiler found Python and PHP workers blocked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<WaitSamples>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counters: Option<Reading<CounterReadings>>,
    /// The costliest SQL statements of each database server. Empty unless the trial was profiled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub statements: Vec<StatementTotals>,
    /// How closely the responses matched the recorded ones, if the workload is a recording.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
    /// Present if the trial's spec asked for it, and one event loop sent the whole load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flow: Option<Flow>,
    /// Present if the trial's spec asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    /// Empty unless the trial's spec asked for it. It holds secrets, and is never stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transcript: Vec<TranscriptEntry>,
    /// Present if the trial ended early for a reason that ends the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
}

/// The requests of one class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassTally {
    pub name: String,
    /// Whether the class is derived from requests of other classes: whole pages, downloads by time per megabyte, or
    /// times within responses.
    #[serde(default)]
    pub derived: bool,
    pub observed: Tally,
    /// The best that the server can have done with a perfect generator: each latency less the most that generator lag
    /// can have added to it, and without the requests that the generator could not send.
    #[serde(rename = "excused")]
    pub lag_corrected: Tally,
    /// The number of ok responses by the power of two at or below their size in bytes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sizes: BTreeMap<u64, u64>,
}

impl ClassTally {
    /// A class of requests that the generator sent without lag.
    pub fn new(name: impl Into<String>, observed: Tally) -> Self {
        Self { name: name.into(), derived: false, lag_corrected: observed.clone(), observed, sizes: BTreeMap::new() }
    }
}

/// The requests that ended in one part of the measured interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeSlice {
    /// In the order of [`Measurement::classes`].
    pub classes: Vec<Tally>,
    /// The furthest that the generator was behind its schedule.
    pub lag: Span,
}

/// The time after the interval, in which its last responses were awaited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub length: Span,
    #[serde(flatten)]
    pub slice: TimeSlice,
}

impl TimeSlice {
    fn merge(&mut self, other: Self) {
        self.lag = self.lag.max(other.lag);
        merge_pairs(&mut self.classes, other.classes, |mine, theirs| mine.merge(&theirs));
    }
}

fn merge_pairs<T>(mine: &mut Vec<T>, theirs: Vec<T>, merge: impl Fn(&mut T, T)) {
    let mut theirs = theirs.into_iter();
    mine.iter_mut().zip(&mut theirs).for_each(|(mine, theirs)| merge(mine, theirs));
    mine.extend(theirs);
}

/// What kept the generator from sending a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SendBlocker {
    /// The connection cap (`-c`).
    Connections,
    Ports,
    Descriptors,
    /// More connections were needed than the handshakes so far had opened.
    Handshakes,
    /// A closed loop would have exceeded `--max-rate`.
    MaxRate,
}

/// TLS over all of a trial's connections, including those of its warm-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TlsStats {
    /// The first cipher suite that was negotiated. Its name includes the TLS version.
    pub cipher: Option<String>,
    pub full_handshakes: u64,
    pub resumed_handshakes: u64,
    /// The first TLS error.
    pub error: Option<String>,
}

/// The lag and CPU use of one of the generator's event loops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventLoopStats {
    pub host: String,
    /// The CPUs that it ran on, as read back from the kernel.
    pub cpus: CpuList,
    /// The time from when each request could have been sent to when it was.
    pub lag: Histogram,
    /// The share of the time that it had work to do. Spinning until the next request does not count.
    pub busy: Share,
    /// The share of the time that it was runnable while something else had its CPU.
    #[serde(rename = "displaced")]
    pub cpu_wait: Reading<Share>,
    /// How far its start may have been from the agreed moment, including the uncertainty of its host's clock.
    #[serde(default)]
    pub started_late: Span,
}

/// How busy one tier of the stack was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TierCpuUsage {
    pub name: String,
    pub host: String,
    /// The CPUs that its processes may run on, as read back from the kernel.
    pub cpus: CpuList,
    /// Its processes' CPU time, as a share of those CPUs.
    pub cpu: Reading<Share>,
}

impl TierCpuUsage {
    /// The tier's CPU use, in CPUs.
    pub fn cpus_used(&self) -> Option<f64> {
        Some(self.cpu.value()?.0 * self.cpus.len() as f64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostSteal {
    pub name: String,
    /// The share of the time that the hypervisor took from the CPUs in use.
    pub steal: Reading<Share>,
}

fn cpu_count<'a>(tiers: impl Iterator<Item = &'a TierCpuUsage>) -> usize {
    tiers.flat_map(|tier| tier.cpus.iter().map(|cpu| (&tier.host, cpu))).collect::<BTreeSet<_>>().len()
}

fn cpu_share<'a>(tiers: impl Iterator<Item = &'a TierCpuUsage> + Clone) -> Option<Share> {
    let cpus = cpu_count(tiers.clone());
    let used = tiers.map(TierCpuUsage::cpus_used);
    used.sum::<Option<f64>>().filter(|_| cpus > 0).map(|used| Share::of(used.min(cpus as f64), cpus as f64))
}

impl Measurement {
    /// Adds what another generator observed in the same interval.
    pub fn merge(&mut self, other: Self) {
        fn add<K: Ord>(counts: &mut BTreeMap<K, u64>, more: BTreeMap<K, u64>) {
            more.into_iter().for_each(|(key, count)| *counts.entry(key).or_default() += count);
        }
        self.duration = self.duration.max(other.duration);
        merge_pairs(&mut self.classes, other.classes, |mine, theirs| {
            mine.observed.merge(&theirs.observed);
            mine.lag_corrected.merge(&theirs.lag_corrected);
            add(&mut mine.sizes, theirs.sizes);
        });
        merge_pairs(&mut self.slices, other.slices, TimeSlice::merge);
        self.slice_length = self.slice_length.max(other.slice_length);
        match (&mut self.drain, other.drain) {
            (Some(mine), Some(theirs)) => {
                mine.length = mine.length.max(theirs.length);
                mine.slice.merge(theirs.slice);
            }
            (mine, theirs) => *mine = mine.take().or(theirs),
        }
        self.interrupted |= other.interrupted;
        self.needs_profiling_options |= other.needs_profiling_options;
        self.unfinished += other.unfinished;
        self.stream_limit = self.stream_limit.into_iter().chain(other.stream_limit).min();
        self.failures = Failure::merged(self.failures.drain(..).chain(other.failures));
        add(&mut self.addresses, other.addresses);
        self.completed += other.completed;
        self.bytes += other.bytes;
        self.retries += other.retries;
        self.redirects += other.redirects;
        self.setup_requests += other.setup_requests;
        self.transcript.extend(other.transcript);
        self.statements.extend(other.statements);
        self.waits.extend(other.waits);
        self.halt = self.halt.take().or(other.halt);
        self.connections_opened += other.connections_opened;
        other.streams.into_iter().for_each(|theirs| self.streams.get_or_insert_default().merge(theirs));
        other.unmatched_messages.into_iter().for_each(|theirs| *self.unmatched_messages.get_or_insert(0) += theirs);
        add(&mut self.statuses, other.statuses);
        add(&mut self.faults, other.faults);
        add(&mut self.held_back, other.held_back);
        for (size, latency) in other.sizes {
            self.sizes.entry(size).or_insert(Histogram::COARSE).merge(&latency);
        }
        if let Some(theirs) = other.tls {
            let mine = self.tls.get_or_insert_default();
            mine.full_handshakes += theirs.full_handshakes;
            mine.resumed_handshakes += theirs.resumed_handshakes;
            (mine.cipher, mine.error) = (mine.cipher.take().or(theirs.cipher), mine.error.take().or(theirs.error));
        }
        if let Some(theirs) = other.fidelity {
            self.fidelity.get_or_insert_default().merge(theirs);
        }
        // Each event loop knows only its own clients, so the flows of two do not add up.
        if !other.generators.is_empty() {
            self.flow = other.flow.filter(|_| self.generators.is_empty());
        }
        self.generators.extend(other.generators);
    }

    /// Whether there were requests, and every one failed to connect.
    pub fn never_connected(&self) -> bool {
        let refused: u64 = self.faults.iter().filter(|(cause, _)| cause.is_connect_failure()).map(|(_, n)| n).sum();
        self.scheduled() == refused && refused > 0
    }

    /// The observed requests of one class, or of all.
    pub fn observed(&self, class: Option<&str>) -> Tally {
        Tally::sum(self.named(class).map(|(_, class)| &class.observed))
    }

    /// The lag-corrected requests of one class, or of all. See [`ClassTally::lag_corrected`].
    pub fn lag_corrected(&self, class: Option<&str>) -> Tally {
        Tally::sum(self.named(class).map(|(_, class)| &class.lag_corrected))
    }

    pub fn slices_and_drain(&self) -> impl Iterator<Item = &TimeSlice> {
        self.slices.iter().chain(self.drain.iter().map(|drain| &drain.slice))
    }

    fn in_slice(&self, slice: &TimeSlice, class: Option<&str>) -> Tally {
        Tally::sum(self.named(class).filter_map(|(index, _)| slice.classes.get(index)))
    }

    /// The observed requests of one class, or of all, as batches for statistics: one for each slice, with the drain's
    /// in the last.
    pub fn batches(&self, class: Option<&str>) -> Vec<Tally> {
        let mut batches: Vec<_> = self.slices.iter().map(|slice| self.in_slice(slice, class)).collect();
        if let (Some(last), Some(drain)) = (batches.last_mut(), &self.drain) {
            last.merge(&self.in_slice(&drain.slice, class));
        }
        batches
    }

    /// All requests by when they ended, each part with the time that it covers from the start of the interval.
    pub fn by_end_time(&self) -> Vec<(Range<Duration>, Tally)> {
        let end = *self.duration;
        let length = self.slice_length.map_or(end / self.slices.len().max(1) as u32, |length| *length);
        let part = |(slice, index): (&TimeSlice, u32)| {
            let (start, next) = (length.saturating_mul(index), length.saturating_mul(index + 1));
            (start..next.min(end), self.in_slice(slice, None))
        };
        let mut parts: Vec<_> = self.slices.iter().zip(0..).map(part).filter(|(time, _)| !time.is_empty()).collect();
        match (&self.drain, self.slice_length, parts.last_mut()) {
            (Some(drain), ..) => parts.push((end..end + *drain.length, self.in_slice(&drain.slice, None))),
            // Older runs have no drain: their last slice includes it, so it lasts until the longest latency is over.
            (None, None, Some((time, tally))) => time.end += tally.latency().max().unwrap_or_default(),
            _ => {}
        }
        parts
    }

    /// Compacts its histograms, to save memory while it is kept.
    pub fn pack(&mut self) {
        let slices = self.slices.iter_mut().chain(self.drain.iter_mut().map(|drain| &mut drain.slice));
        let whole = self.classes.iter_mut().flat_map(|class| [&mut class.observed, &mut class.lag_corrected]);
        let tallies = whole.chain(slices.flat_map(|slice| &mut slice.classes));
        let latencies = tallies.flat_map(|tally| [&mut tally.ok, &mut tally.timed_out]);
        latencies.chain(self.sizes.values_mut()).for_each(Histogram::pack);
    }

    fn named(&self, name: Option<&str>) -> impl Iterator<Item = (usize, &ClassTally)> {
        self.classes.iter().enumerate().filter(move |(_, class)| name.map_or(!class.derived, |name| class.name == name))
    }

    /// The classes of single requests, without those that are derived from them.
    pub fn request_classes(&self) -> impl Iterator<Item = &ClassTally> {
        self.named(None).map(|(_, class)| class)
    }

    pub fn scheduled(&self) -> u64 {
        self.request_classes().map(|class| class.observed.scheduled()).sum()
    }

    /// The rate at which requests were scheduled.
    pub fn offered(&self) -> Rate {
        self.per_second(self.scheduled())
    }

    /// The rate at which ok responses arrived.
    pub fn achieved(&self) -> Rate {
        self.per_second(self.completed)
    }

    pub fn per_second(&self, count: u64) -> Rate {
        Rate(Share::of(count as f64, self.duration.as_secs_f64()).0)
    }

    /// The lag of all the generator's loops.
    pub fn lag(&self) -> Histogram {
        let mut lag = Histogram::COARSE;
        self.generators.iter().for_each(|generator| lag.merge(&generator.lag));
        lag
    }

    /// How busy the busiest CPU of the generator was.
    pub fn generator_busy(&self) -> Option<Share> {
        self.generators.iter().map(|generator| self.busy_on_cpu_of(generator).0).reduce(f64::max).map(Share)
    }

    /// How busy an event loop was, together with the other loops on its CPU.
    pub fn busy_on_cpu_of(&self, generator: &EventLoopStats) -> Share {
        let same = self.generators.iter().filter(|other| other.host == generator.host && other.cpus == generator.cpus);
        Share(same.map(|one| one.busy.0).sum::<f64>().min(1.0))
    }

    /// How many CPUs the tiers may use, over all hosts.
    pub fn server_cpu_count(&self) -> usize {
        cpu_count(self.tiers.iter())
    }

    /// How many CPUs one tier may use, on all its hosts.
    pub fn tier_cpu_count(&self, name: &str) -> usize {
        cpu_count(self.tiers.iter().filter(|tier| tier.name == name))
    }

    /// The CPU time of all tiers, as a share of all the CPUs that they may use.
    pub fn server_cpu(&self) -> Option<Share> {
        cpu_share(self.tiers.iter())
    }

    /// Each tier's CPU time, as a share of its own CPUs on all its hosts.
    pub fn tier_cpu(&self) -> BTreeMap<String, Option<Share>> {
        let share = |name: &String| cpu_share(self.tiers.iter().filter(|tier| tier.name == *name));
        self.tiers.iter().map(|tier| (tier.name.clone(), share(&tier.name))).collect()
    }

    /// The causes of failed requests in words, commonest first: `unexpected status 404 (12), timed out (3)`.
    pub fn describe_errors(&self) -> String {
        let describe = |cause: &FailureCause| match (cause, self.tls.as_ref().and_then(|tls| tls.error.as_ref())) {
            (FailureCause::Status, _) => {
                let unusual = self.statuses.keys().filter(|status| !matches!(status, 200..300 | 304));
                unusual.fold(cause.to_string(), |text, status| format!("{text} {status}"))
            }
            (FailureCause::GrpcStatus, _) => {
                let codes = self.failures.iter().filter(|it| it.cause == *cause).filter_map(|it| it.status);
                let names = BTreeSet::from_iter(codes.filter_map(grpc_status_name));
                names.into_iter().fold(cause.to_string(), |text, name| format!("{text} {name}"))
            }
            (FailureCause::Tls, Some(error)) => format!("{cause}: {error}"),
            _ => cause.to_string(),
        };
        let mut causes: Vec<_> = self.faults.iter().map(|(cause, &count)| (count, describe(cause))).collect();
        causes.push((self.observed(None).timed_out.count(), FailureCause::TimedOut.to_string()));
        causes.retain(|&(count, _)| count > 0);
        causes.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
        let words = causes.iter().map(|(count, cause)| format!("{cause} ({})", readable_number(*count as f64)));
        words.collect::<Vec<_>>().join(", ")
    }

    /// The CPUs of one host that any tier may use.
    pub fn server_cpus_on(&self, host: &str) -> CpuList {
        self.tiers.iter().filter(|tier| tier.host == host).flat_map(|tier| tier.cpus.iter().copied()).collect()
    }

    /// The words ` on web-1` to put after the name of a tier or a CPU, or nothing if the trial had one host.
    pub fn on_host(&self, host: &str) -> String {
        let (tiers, loops) = (self.tiers.iter().map(|it| &it.host), self.generators.iter().map(|it| &it.host));
        let mut all = tiers.chain(loops).chain(self.telemetry.iter().map(|it| &it.host));
        if all.any(|other| other != host) { format!(" on {host}") } else { String::new() }
    }

    /// The server's CPU time per ok response, in seconds.
    pub fn cpu_per_request(&self) -> Option<f64> {
        let used = self.tiers.iter().map(TierCpuUsage::cpus_used);
        Some(used.sum::<Option<f64>>()? / self.achieved().0).filter(|cost| cost.is_normal())
    }
}
