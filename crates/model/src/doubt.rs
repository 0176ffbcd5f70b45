//! Reasons to trust a figure less, each with its symptom, cause and remedy.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;
use crate::failure::Failure;
use crate::measurement::Shortage;
use crate::slo::Statistic;
use crate::trial::{Load, Mishap};
use crate::units::{Share, as_budget, readable_number, readable_time};

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    GeneratorLag {
        p99: Duration,
        max: Duration,
        busy: Share,
    },
    /// In a closed loop, where the generator has no schedule to lag behind.
    GeneratorSaturated {
        busy: Share,
    },
    /// `generator` is its share of those CPUs.
    SharedCores {
        cpus: CpuList,
        generator: Share,
    },
    ServerDisplaced {
        cpus: CpuList,
        share: Share,
    },
    GeneratorDisplaced {
        cpus: CpuList,
        share: Share,
    },
    HeldBack {
        shortage: Shortage,
        requests: u64,
    },
    TooFewSamples {
        class: Option<String>,
        statistic: Statistic,
        samples: u64,
        needed: u64,
    },
    ExaminedWhileFailing {
        share: Share,
    },
    StealTime {
        share: Share,
    },
    NotWarmedUp {
        early: Duration,
        late: Duration,
    },
    SettingDidNotTake {
        setting: String,
        wanted: String,
        found: String,
    },
    ServerCpuUnavailable {
        reason: String,
    },
    ServerCrashed {
        load: Load,
        crash: Mishap,
    },
    /// `reach` is how far the interval extends from its estimate; none if it has no upper end.
    WideInterval {
        reach: Option<Share>,
        budget_needed: Duration,
    },
    RecurringStall {
        count: u64,
        longest: Duration,
    },
    TrialSetAside {
        load: Load,
        stall: Duration,
    },
    QueueGrew {
        load: Load,
    },
    StreamLimit {
        streams: u32,
    },
    /// In the trials up to the capacity. `first` is the commonest kind.
    RequestsFailed {
        share: Share,
        first: Failure,
    },
}

/// A doubt in words, as it is printed and stored. Stored ones outlive changes to [`Doubt`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caveat {
    pub code: String,
    /// The candidate, host, setting or the like that it is about, where there can be several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The three below as one text.
    pub message: String,
    pub symptom: String,
    pub cause: String,
    pub remedy: String,
    /// What the server wrote, where that is the evidence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// What the remedy asks for, where that is more time.
    #[serde(skip)]
    pub(crate) more_time: Option<MoreTime>,
}

/// The budget that would settle a doubt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MoreTime {
    pub budget: Duration,
    /// Whether the trials so far count toward it.
    pub resumes: bool,
}

pub fn caveat(code: &str, symptom: String, cause: &str, remedy: &str) -> Caveat {
    let message = format!("{symptom} {cause} {remedy}");
    let [code, cause, remedy] = [code, cause, remedy].map(str::to_owned);
    Caveat { code, subject: None, message, symptom, cause, remedy, output: None, more_time: None }
}

impl Caveat {
    /// The same, said of one of several hosts.
    pub fn on(self, host: &str) -> Self {
        self.within(format!("On {host}"))
    }

    /// The same, after the place that it concerns.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        let symptom = format!("{place}: {}", self.symptom);
        self.with_symptom(symptom).about(place)
    }

    /// The same, told apart from doubts of its code about other subjects. Its words stay.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        let narrower = self.subject.as_ref().map(|narrower| format!(": {narrower}")).unwrap_or_default();
        Self { subject: Some(format!("{subject}{narrower}")), ..self }
    }

    pub fn with_symptom(self, symptom: String) -> Self {
        Self {
            subject: self.subject,
            output: self.output,
            more_time: self.more_time,
            ..caveat(&self.code, symptom, &self.cause, &self.remedy)
        }
    }

    /// The same, with another budget in its remedy if that names one. A part of a run knows only its own share.
    pub fn with_budget(self, whole: impl FnOnce(Duration) -> Duration) -> Self {
        match self.more_time {
            Some(more) => self.asking_for(MoreTime { budget: whole(more.budget), ..more }),
            None => self,
        }
    }

    pub(crate) fn asking_for(self, more: MoreTime) -> Self {
        let budget = as_budget(more.budget.as_secs_f64());
        let remedy = match more.resumes {
            true => format!("Try --budget {budget}; with --resume the trials so far count."),
            false => format!("Try a new run with --budget {budget}, or a quieter machine."),
        };
        Self {
            subject: self.subject,
            output: self.output,
            more_time: Some(more),
            ..caveat(&self.code, self.symptom, &self.cause, &remedy)
        }
    }
}

const MORE_GENERATOR: &str =
    "Give the generator more cores (-t, --generator-cpus), more hosts (--agent) or a quieter machine.";
const SEPARATE: &str = "Keep them apart with --server-cpus and --generator-cpus, or pin the server with taskset.";

impl From<Doubt> for Caveat {
    fn from(doubt: Doubt) -> Self {
        let count = |number: u64| readable_number(number as f64);
        match doubt {
            Doubt::GeneratorLag { p99, max, busy } => caveat(
                "generator_lag",
                format!(
                    "Requests left late: by {} at p99 and {} at most, with the generator {busy} busy.",
                    readable_time(p99),
                    readable_time(max)
                ),
                "That lag is in the latencies, and it is the generator's, not the server's.",
                MORE_GENERATOR,
            ),
            Doubt::GeneratorSaturated { busy } => caveat(
                "generator_saturated",
                format!("The generator was {busy} busy."),
                "It may have set the pace, so the server can be faster than this.",
                MORE_GENERATOR,
            ),
            Doubt::SharedCores { cpus, generator } => caveat(
                "shared_cores",
                format!(
                    "The server and the generator both run on CPU {cpus}, of which the generator took {generator}."
                ),
                "The server cannot have that time, and each has to wait for the other.",
                SEPARATE,
            ),
            Doubt::GeneratorDisplaced { cpus, share } => caveat(
                "shared_cores",
                format!("The generator waited for CPU {cpus} for {share} of the time."),
                "Another program runs there, perhaps the server.",
                SEPARATE,
            ),
            Doubt::ServerDisplaced { cpus, share } => caveat(
                "busy_cores",
                format!("Other programs took {share} of the server's CPU {cpus} in a trial."),
                "The server had less than its cores, so it can do more than this shows.",
                "Stop them, or move the server with --server-cpus.",
            ),
            Doubt::HeldBack { shortage, requests } => {
                let (code, lack, cause, remedy) = held_back(shortage);
                caveat(code, format!("{} requests had to wait because {lack}.", count(requests)), cause, remedy)
            }
            Doubt::TooFewSamples { class, statistic, samples, needed } => caveat(
                "too_few_samples",
                format!(
                    "{statistic} {} and needs about {}.",
                    match class {
                        Some(class) => format!("of the class {class} rests on {} samples", count(samples)),
                        None => format!("rests on {} requests", count(samples)),
                    },
                    count(needed)
                ),
                "Too few fall beyond it to tell where it lies.",
                "Run for longer (a search's --budget, or -d), or use a lower percentile.",
            ),
            Doubt::ExaminedWhileFailing { share } => caveat(
                "examined_while_failing",
                format!("{share} of the requests failed in a trial that was examined."),
                "Its profile and its cost for each request are of an overloaded server, and not of one at its capacity.",
                "Examine it under fewer connections (-c).",
            ),
            Doubt::StealTime { share } => caveat(
                "steal_time",
                format!("The hypervisor took {share} of the CPU time."),
                "Other virtual machines compete for these cores.",
                "Measure on dedicated cores, or repeat the run when the host is quieter.",
            ),
            Doubt::NotWarmedUp { early, late } => caveat(
                "not_warmed_up",
                format!("Latency fell from {} to {} under a steady load.", readable_time(early), readable_time(late)),
                "The server was still warming up.",
                "Give it a longer --warmup.",
            ),
            Doubt::SettingDidNotTake { setting, wanted, found } => caveat(
                "setting_did_not_take",
                format!("{setting} was set to {wanted} but reads back as {found}."),
                "The server or the system overrode it, so the figures are for what was read back.",
                "Check the server's own configuration and this host's limits.",
            )
            .about(setting),
            Doubt::ServerCpuUnavailable { reason } => caveat(
                "server_cpu_unavailable",
                "The server's CPU use is unknown.".to_owned(),
                &format!("It cannot be read: {reason}."),
                "If the server runs on this host, name it with --pid or --cgroup.",
            ),
            Doubt::ServerCrashed { load, crash } => Caveat {
                output: Some(crash.output).filter(|output| !output.is_empty()),
                ..caveat(
                    "server_crashed",
                    format!("The server crashed under {load}: {}.", crash.message),
                    "That trial counts as failed, and the server was started again for the next.",
                    "Find the cause, or keep production load well below this.",
                )
            },
            Doubt::WideInterval { reach, budget_needed } => caveat(
                "wide_interval",
                reach.map_or("The capacity has no upper end yet.".to_owned(), |reach| {
                    format!("The interval reaches {reach} from the estimate.")
                }),
                "The trials were too few or too short for how much this server varies.",
                "",
            )
            .asking_for(MoreTime { budget: budget_needed, resumes: true }),
            Doubt::RecurringStall { count: stalls, longest } => caveat(
                "recurring_stall",
                format!("The server stalled {} times, for up to {}.", count(stalls), readable_time(longest)),
                "Every request waits through a stall, and the answer includes that.",
                "Look for garbage collection, log flushes, CPU throttling or other work on its cores.",
            ),
            Doubt::TrialSetAside { load, stall } => caveat(
                "trial_set_aside",
                format!("A stall of {} spoiled a trial at {load}.", readable_time(stall)),
                "No other stall came near its length, so the answer leaves that trial out.",
                "A larger --budget shows whether it recurs.",
            ),
            Doubt::QueueGrew { load } => caveat(
                "queue_grew",
                format!("Latency rose steadily under {load}, though it stayed within the objective."),
                "The server was falling behind, so it cannot hold that load for long.",
                "Run that load for longer (corewise load -d) to see where it ends.",
            ),
            Doubt::StreamLimit { streams } => caveat(
                "stream_limit",
                format!("The server limits each HTTP/2 connection to {streams} streams at once."),
                "That is fewer than --streams asks for, so each connection carried fewer requests.",
                "Raise the server's limit, or give more connections (-c).",
            ),
            Doubt::RequestsFailed { share, first } => caveat(
                "requests_failed",
                format!("{share} of the requests failed at loads up to the capacity: {first}."),
                "Failed requests count against the SLO, so they may set the capacity where latency would not.",
                "Find their cause first, or give --expect-status if that response is right.",
            ),
        }
    }
}

fn held_back(shortage: Shortage) -> (&'static str, &'static str, &'static str, &'static str) {
    match shortage {
        Shortage::Connections => (
            "connection_cap",
            "the connection cap (-c) was reached",
            "Their wait is in the latencies, and the server saw less load than was offered.",
            "Raise -c, or leave it out.",
        ),
        Shortage::Ports => (
            "ports_exhausted",
            "the generator ran out of local ports",
            "Each open or lately closed connection holds one.",
            "Widen net.ipv4.ip_local_port_range, set net.ipv4.tcp_tw_reuse=1, or keep connections alive.",
        ),
        Shortage::Descriptors => (
            "descriptors_exhausted",
            "the generator ran out of file descriptors",
            "Each unanswered request holds one.",
            "Raise the hard limit (ulimit -Hn).",
        ),
        Shortage::Handshakes => (
            "connections_growing",
            "connections were still being opened",
            "Handshakes are made a few at a time, so that they do not swamp the server. The wait is the generator's.",
            "Give a --warmup in which to open them.",
        ),
        Shortage::MaxRate => (
            "max_rate",
            "the closed loop reached --max-rate",
            "That limit set the throughput, so the server can be faster than this.",
            "Raise it, or leave it out.",
        ),
    }
}
