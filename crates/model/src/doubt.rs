// TEMPORARY
//! The former ways to raise a doubt, for the callers that do not use [`crate::doubts`] yet.

use std::time::Duration;

use jiff::Timestamp;

use crate::cpus::CpuList;
use crate::deployment::Deployment;
pub use crate::doubts::Doubt as Caveat;
use crate::doubts::{DoubtCode, Severity};
use crate::failure::{Failure, Mishap};
use crate::host_settings::Applied;
use crate::load::Load;
use crate::measurement::Shortage;
use crate::results::LimitedBy;
use crate::results::trace::Packets;
use crate::skip::{Gap, Skip};
use crate::slo::Statistic;
use crate::units::Share;

pub fn caveat(code: &'static str, symptom: String, cause: &str, remedy: &str) -> Caveat {
    Caveat::new(DoubtCode::new(code), Some(Severity::Warning), symptom, cause, remedy)
}

impl Caveat {
    pub fn with_symptom(self, symptom: String) -> Self {
        Self { message: format!("{symptom} {} {}", self.cause, self.remedy), symptom, ..self }
    }
}

impl Skip {
    pub fn is_always_doubted(self) -> bool {
        Caveat::left_out(self, 1).is_some()
    }
}

impl std::ops::Deref for DoubtCode {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq<&str> for DoubtCode {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl PartialEq<str> for DoubtCode {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<DoubtCode> for &str {
    fn eq(&self, other: &DoubtCode) -> bool {
        other == self
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    GeneratorLag { p99: Duration, max: Duration, busy: Share },
    GeneratorSaturated { busy: Share },
    SharedCores { cpus: CpuList, generator: Share },
    ServerDisplaced { cpus: CpuList, share: Share },
    GeneratorDisplaced { cpus: CpuList, share: Share },
    HeldBack { shortage: Shortage, requests: u64 },
    TooFewSamples { class: Option<String>, statistic: Statistic, samples: u64, needed: u64 },
    ExaminedWhileFailing { share: Share },
    StealTime { share: Share },
    NotWarmedUp { early: Duration, late: Duration },
    SettingDidNotTake { setting: String, wanted: String, found: String },
    ServerCpuUnavailable { reason: String },
    ServerCrashed { load: Load, crash: Mishap },
    WideInterval { reach: Option<Share>, budget_needed: Duration },
    RecurringStall { count: u64, longest: Duration },
    TrialSetAside { load: Load, stall: Duration },
    QueueGrew { load: Load },
    StreamLimit { streams: u32 },
    RequestsFailed { share: Share, first: Failure },
}

#[derive(Clone, Debug, PartialEq)]
pub enum CompareDoubt {
    Capped { name: String, by: LimitedBy },
    WideRatio { reach: Share, budget_needed: Duration },
    Unsteady { name: String, load: Load },
    DifferentTimes { apart: Duration },
    DifferentHosts { baseline: String, other: String },
    RequestsUnchecked,
}

pub enum CostDoubt {
    LowerBound { option: String },
    DifferentObjectives { option: String, its: String, first: String },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryDoubt {
    SmallBuffers { times: f64 },
    Preempted { ran: Share },
    Misplaced { local: Share },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProfileDoubt {
    Unavailable { reason: String },
    UserOnly { needs: String },
    MissingSymbols { share: Share, modules: Vec<String> },
    LostSamples { share: Share },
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

pub enum SampleDoubt {
    RateDiffers(Share),
    MixDiffers(Share),
    SliceDiffers(Share),
    OnlyASlice(Share),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TraceDoubt {
    Gap { gap: Gap, count: u64, place: String },
    Truncated { file: String },
    LeftOut { reason: Skip, count: u64 },
    MuchSkipped { share: Share, reason: Skip },
    LongSilence { from: Timestamp, to: Timestamp, share: Share },
    PacketsLost(Packets),
    CaptureEnded { said: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum TuneDoubt {
    Skipped { count: usize, first: Deployment, mishap: Mishap },
    ScreenedAtGeneratorLimit { share: Share },
    JudgedByThroughput { throughput: f64, capacity: f64 },
    BestAtRangeEnd { key: String, value: u32 },
    Untried { values: Vec<(String, Vec<String>)> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum HostDoubt {
    NotTuned(Vec<Applied>),
    Overwritten { settings: Vec<Applied>, irqbalance: bool },
    TunedByAnother,
}

impl From<Doubt> for Caveat {
    fn from(doubt: Doubt) -> Self {
        match doubt {
            Doubt::GeneratorLag { p99, max, busy } => Self::generator_lag(p99, max, busy),
            Doubt::GeneratorSaturated { busy } => Self::generator_saturated(busy),
            Doubt::SharedCores { cpus, generator } => Self::shared_cores(&cpus, generator),
            Doubt::GeneratorDisplaced { cpus, share } => Self::generator_waited_for_cpu(&cpus, share),
            Doubt::ServerDisplaced { cpus, share } => Self::busy_cores(&cpus, share),
            Doubt::HeldBack { shortage, requests } => Self::held_back(shortage, requests),
            Doubt::TooFewSamples { class, statistic, samples, needed } => {
                Self::too_few_samples(class.as_deref(), statistic, samples, needed)
            }
            Doubt::ExaminedWhileFailing { share } => Self::examined_while_failing(share),
            Doubt::StealTime { share } => Self::steal_time(share),
            Doubt::NotWarmedUp { early, late } => Self::not_warmed_up(early, late),
            Doubt::SettingDidNotTake { setting, wanted, found } => {
                Self::setting_did_not_take(&setting, &wanted, &found)
            }
            Doubt::ServerCpuUnavailable { reason } => Self::server_cpu_unavailable(&reason),
            Doubt::ServerCrashed { load, crash } => Self::server_crashed(load, &crash),
            Doubt::WideInterval { reach, budget_needed } => Self::wide_interval(reach, budget_needed),
            Doubt::RecurringStall { count, longest } => Self::recurring_stall(count, longest),
            Doubt::TrialSetAside { load, stall } => Self::trial_set_aside(load, stall),
            Doubt::QueueGrew { load } => Self::queue_grew(load),
            Doubt::StreamLimit { streams } => Self::stream_limit(streams),
            Doubt::RequestsFailed { share, first } => Self::requests_failed(share, &first),
        }
    }
}

impl From<CompareDoubt> for Caveat {
    fn from(doubt: CompareDoubt) -> Self {
        match doubt {
            CompareDoubt::Capped { name, by: LimitedBy::MaxRate } => Self::capped_by_max_rate(&name),
            CompareDoubt::Capped { name, .. } => Self::capped_by_generator(&name),
            CompareDoubt::WideRatio { reach, budget_needed } => Self::wide_ratio(reach, budget_needed),
            CompareDoubt::Unsteady { name, load } => Self::unsteady(&name, load),
            CompareDoubt::DifferentTimes { apart } => Self::different_times(apart),
            CompareDoubt::DifferentHosts { baseline, other } => Self::different_hosts(&baseline, &other),
            CompareDoubt::RequestsUnchecked => Self::requests_unchecked(),
        }
    }
}

impl From<CostDoubt> for Caveat {
    fn from(doubt: CostDoubt) -> Self {
        match doubt {
            CostDoubt::LowerBound { option } => Self::capacity_is_lower_bound(&option),
            CostDoubt::DifferentObjectives { option, its, first } => Self::different_objectives(&option, &its, &first),
        }
    }
}

impl From<MemoryDoubt> for Caveat {
    fn from(doubt: MemoryDoubt) -> Self {
        match doubt {
            MemoryDoubt::SmallBuffers { times } => Self::small_buffers(times),
            MemoryDoubt::Preempted { ran } => Self::readers_preempted(ran),
            MemoryDoubt::Misplaced { local } => Self::remote_buffers(local),
        }
    }
}

impl From<ProfileDoubt> for Caveat {
    fn from(doubt: ProfileDoubt) -> Self {
        match doubt {
            ProfileDoubt::Unavailable { reason } => Self::profile_unavailable(&reason),
            ProfileDoubt::UserOnly { needs } => Self::kernel_not_observed(&needs),
            ProfileDoubt::MissingSymbols { share, modules } => Self::missing_symbols(share, &modules),
            ProfileDoubt::LostSamples { share } => Self::lost_samples(share),
        }
    }
}

impl From<ReplayDoubt> for Caveat {
    fn from(doubt: ReplayDoubt) -> Self {
        match doubt {
            ReplayDoubt::LatencyDrifts { before, last } => Self::latency_drifts(before, last),
            ReplayDoubt::IoWaitDrifts { before, last } => Self::io_wait_drifts(before, last),
            ReplayDoubt::WarmUpTooShort { requests } => Self::warmup_too_short(requests),
            ReplayDoubt::AnswersDiffer { what, share } => Self::low_fidelity(what, share),
            ReplayDoubt::StandInDiffers { share } => Self::stand_in_differs(share),
            ReplayDoubt::MethodsSkipped { share } => Self::methods_skipped(share),
            ReplayDoubt::OtherSites { count, site, others } => Self::other_sites(count, &site, &others),
            ReplayDoubt::NoBodies { count } => Self::bodies_missing(count),
        }
    }
}

impl From<SampleDoubt> for Caveat {
    fn from(doubt: SampleDoubt) -> Self {
        match doubt {
            SampleDoubt::RateDiffers(share) => Self::sample_rate_differs(share),
            SampleDoubt::MixDiffers(share) => Self::sample_mix_differs(share),
            SampleDoubt::SliceDiffers(share) => Self::slice_mix_differs(share),
            SampleDoubt::OnlyASlice(share) => Self::sample_is_slice(share),
        }
    }
}

impl From<TraceDoubt> for Caveat {
    fn from(doubt: TraceDoubt) -> Self {
        match doubt {
            TraceDoubt::Gap { gap, count, place } => Self::missing_data(gap, count, &place),
            TraceDoubt::Truncated { file } => Self::truncated(&file),
            TraceDoubt::LeftOut { reason, count } => {
                Self::left_out(reason, count).unwrap_or_else(Self::requests_unchecked)
            }
            TraceDoubt::MuchSkipped { share, reason } => Self::much_skipped(share, reason),
            TraceDoubt::LongSilence { from, to, share } => Self::long_silence(from, to, share),
            TraceDoubt::PacketsLost(packets) => Self::packets_lost(packets.lost, packets.captured),
            TraceDoubt::CaptureEnded { said } => Self::capture_ended(&said),
        }
    }
}

impl From<TuneDoubt> for Caveat {
    fn from(doubt: TuneDoubt) -> Self {
        match doubt {
            TuneDoubt::Skipped { count, first, mishap } => Self::candidates_skipped(count, &first, &mishap),
            TuneDoubt::ScreenedAtGeneratorLimit { share } => Self::screened_at_generator_limit(share),
            TuneDoubt::JudgedByThroughput { throughput, capacity } => Self::judged_by_throughput(throughput, capacity),
            TuneDoubt::BestAtRangeEnd { key, value } => Self::best_at_range_end(&key, value),
            TuneDoubt::Untried { values } => Self::values_untried(&values),
        }
    }
}

impl From<HostDoubt> for Caveat {
    fn from(doubt: HostDoubt) -> Self {
        match doubt {
            HostDoubt::NotTuned(settings) => Self::host_not_tuned(&settings),
            HostDoubt::Overwritten { settings, irqbalance } => Self::host_setting_overwritten(&settings, irqbalance),
            HostDoubt::TunedByAnother => Self::host_tuned_by_another_run(),
        }
    }
}
