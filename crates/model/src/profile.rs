//! Sampled call chains, and what two sets of them say of a function.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::doubt::{Caveat, caveat};
use crate::measurement::{Measurement, Reading};
use crate::units::{Share, Span, readable_number, significant};

/// Where the server's threads were at regular moments of their work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub unit: CostUnit,
    /// How many of the unit one sample stands for.
    pub period: f64,
    /// How long it was sampled.
    pub duration: Span,
    /// Whether time in the kernel could be sampled.
    pub with_kernel: bool,
    pub frames: Vec<Frame>,
    /// By tier.
    pub chains: BTreeMap<String, Vec<Chain>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CostUnit {
    Cycles,
    /// Of CPU time.
    Nanoseconds,
}

impl CostUnit {
    /// `12,400 cycles` or `3.2 µs`.
    pub fn readable(self, cost: f64) -> String {
        match self {
            Self::Cycles => format!("{} cycles", readable_number(cost)),
            Self::Nanoseconds if cost < 999_500.0 => format!("{} µs", significant(cost / 1e3, 3)),
            Self::Nanoseconds => format!("{} ms", readable_number(cost / 1e6)),
        }
    }
}

/// A function, or all the code of one module that has no symbol.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// A file's name without its folder, `kernel`, `jit` or `unknown`.
    pub module: String,
    pub layer: Layer,
}

impl Frame {
    /// The function, or else the module in square brackets.
    pub fn name(&self) -> String {
        self.function.clone().unwrap_or_else(|| format!("[{}]", self.module))
    }

    /// Whether it can be named as the caller that is responsible for what runs below it.
    pub fn is_application_function(&self) -> bool {
        self.layer == Layer::Application && self.function.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    /// The program itself, and code that it compiled as it ran.
    Application,
    /// A shared library, or a language's standard library within the program.
    Library,
    Kernel,
}

/// A number of samples, and their call chain as places in [`Profile::frames`], outermost first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain(pub u64, pub Vec<u32>);

impl Profile {
    /// Each call chain, outermost frame first, between its tier and its samples.
    pub fn stacks(&self) -> impl Iterator<Item = (&str, Vec<&Frame>, u64)> {
        let frames = |places: &[u32]| places.iter().filter_map(|&place| self.frames.get(place as usize)).collect();
        let chains = self.chains.iter().flat_map(|(tier, chains)| chains.iter().map(move |chain| (tier, chain)));
        chains.map(move |(tier, Chain(samples, places))| (tier.as_str(), frames(places), *samples))
    }

    pub fn samples(&self) -> u64 {
        self.chains.values().flatten().fold(0, |sum, chain| sum.saturating_add(chain.0))
    }

    /// The input of flame graph tools: lines of `tier;outer;inner samples`, with `_[k]` after kernel functions.
    pub fn folded(&self) -> String {
        let field = |name: &str| name.replace(';', ":").replace(char::is_control, " ");
        let mut lines = BTreeMap::<String, u64>::new();
        for (tier, frames, samples) in self.stacks() {
            let mark = |frame: &Frame| if frame.layer == Layer::Kernel { "_[k]" } else { "" };
            let names: String =
                frames.iter().map(|frame| format!(";{}{}", field(&frame.name()), mark(frame))).collect();
            *lines.entry(field(tier) + &names).or_default() += samples;
        }
        lines.iter().map(|(line, samples)| format!("{line} {samples}\n")).collect()
    }
}

/// A profile with the work that the server did meanwhile, which turns samples into costs.
#[derive(Clone, Copy, Debug)]
pub struct Costs<'a> {
    pub profile: &'a Profile,
    /// What one sample adds to the cost of each request; none if no request was answered.
    per_sample: Option<f64>,
}

impl<'a> Costs<'a> {
    /// The chance that noise alone is taken for a change, anywhere in a comparison.
    const RISK: f64 = 0.05;

    /// None without a profile that has samples.
    pub fn of(measured: &'a Measurement) -> Option<Self> {
        let Some(Reading::Value(profile)) = &measured.profile else { return None };
        let per_sample = profile.period / (measured.achieved().0 * profile.duration.as_secs_f64());
        (profile.samples() > 0).then(|| Self { profile, per_sample: Some(per_sample).filter(|cost| cost.is_normal()) })
    }

    pub fn share(&self, samples: u64) -> Share {
        Share::of(samples as f64, self.profile.samples() as f64)
    }

    pub fn per_request(&self, samples: u64) -> Option<f64> {
        Some(self.per_sample? * samples as f64)
    }

    pub fn is_comparable_to(&self, other: &Self) -> bool {
        let kind = |costs: &Self| costs.per_sample.map(|_| (costs.profile.unit, costs.profile.with_kernel));
        kind(self).is_some() && kind(self) == kind(other)
    }

    /// How much more `samples` here cost per request than `earlier` samples in `baseline`. None if sampling noise can
    /// explain the difference, given that so many `comparisons` are made.
    pub fn change(&self, samples: u64, baseline: &Self, earlier: u64, comparisons: usize) -> Option<f64> {
        let (here, there) = (self.per_sample?, baseline.per_sample?);
        // At an equal cost each of the samples falls on this side with a known chance. By Chernoff's bound, a split as
        // uneven as this one then has a probability under e^-surprise, however few the samples are.
        let (chance, both) = (there / (here + there), samples as f64 + earlier as f64);
        let term = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
        let surprise = term(samples as f64, both * chance) + term(earlier as f64, both * (1.0 - chance));
        (surprise > (comparisons.max(1) as f64 / Self::RISK).ln())
            .then_some(here * samples as f64 - there * earlier as f64)
    }
}

/// A function's own cost, without what it calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// See [`Frame::name`].
    pub name: String,
    pub module: String,
    pub layer: Layer,
    /// The share of all CPU time on many cores that would be saved if it cost per request what it does on few.
    /// None if there is one profile only, or if its cost did not rise by more than sampling noise.
    pub potential_gain: Option<Share>,
    /// Of the costs per request.
    pub unit: CostUnit,
    pub few: Option<Cost>,
    pub many: Cost,
    /// The nearest named functions of the application that it ran under, on many cores, commonest first.
    pub callers: Vec<Caller>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub samples: u64,
    /// Of all the server's samples.
    pub share: Share,
    /// None if no request was answered.
    pub per_request: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    /// Of the called function's samples.
    pub share: Share,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProfileDoubt {
    Unavailable {
        reason: String,
    },
    /// `needs` says what would allow more.
    UserOnly {
        needs: String,
    },
    /// The share of all samples that ended in code without a symbol, and the modules with most of them.
    MissingSymbols {
        share: Share,
        modules: Vec<String>,
    },
    LostSamples {
        share: Share,
    },
}

impl From<ProfileDoubt> for Caveat {
    fn from(doubt: ProfileDoubt) -> Self {
        match doubt {
            ProfileDoubt::Unavailable { reason } => caveat(
                "profile_unavailable",
                "The server could not be profiled, so no function is named.".to_owned(),
                &format!("It cannot be sampled: {reason}."),
                "Mend that and run it again; the other figures hold without it.",
            ),
            ProfileDoubt::UserOnly { needs } => caveat(
                "kernel_not_observed",
                "Only the server's own code was observed, and not its time in the kernel.".to_owned(),
                "Shares and costs leave the kernel out, though a web server often spends most of its time there.",
                &format!("To see it, {needs}."),
            ),
            ProfileDoubt::MissingSymbols { share, modules } => {
                let remedies = modules.iter().map(|module| match module.as_str() {
                    "kernel" => "Set kernel.kptr_restrict=0 and kernel.perf_event_paranoid=1, or grant CAP_SYSLOG.",
                    "jit" => "Have the runtime write a perf map (node --perf-basic-prof, python -X perf).",
                    "unknown" => "Run as the server's user, or with CAP_SYS_PTRACE, so that its mappings can be read.",
                    _ => "Install the debug symbols (Debian's -dbgsym packages), or build without stripping.",
                });
                caveat(
                    "missing_symbols",
                    format!("{share} of the samples are in code without symbols: {}.", modules.join(", ")),
                    "They are credited to the module as a whole, in square brackets.",
                    &Vec::from_iter(std::collections::BTreeSet::from_iter(remedies)).join(" "),
                )
            }
            ProfileDoubt::LostSamples { share } => caveat(
                "lost_samples",
                format!("The profiler lost {share} of its samples."),
                "They came faster than it could read them, so costs per request are too low by about as much.",
                "Leave corewise a core that is not saturated.",
            ),
        }
    }
}
