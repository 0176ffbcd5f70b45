//! Sampled call chains, and what two sets of them say of a function.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

// TEMPORARY
pub use crate::doubt::ProfileDoubt;
// TEMPORARY
pub use crate::profile_costs::{Caller, Cost, Costs, Function};
use crate::units::{Span, readable_number, significant};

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
