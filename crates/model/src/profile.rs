//! CPU profiles: sampled call chains.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::units::{Span, readable_number, significant};

/// The call chains of the server's threads, sampled at regular intervals of their work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuProfile {
    pub unit: CostUnit,
    /// The cycles or nanoseconds that one sample stands for.
    pub period: f64,
    /// How long the sampling ran.
    pub duration: Span,
    /// Whether time in the kernel could be sampled.
    pub with_kernel: bool,
    pub frames: Vec<StackFrame>,
    /// The call chains of each tier.
    pub chains: BTreeMap<String, Vec<CallChain>>,
    /// How many processes each tier started meanwhile.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub forks: BTreeMap<String, u64>,
}

/// What a profile measures work in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CostUnit {
    Cycles,
    /// Nanoseconds of CPU time.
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
pub struct StackFrame {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// A file's name without its folder, `kernel`, `jit` or `unknown`.
    pub module: String,
    pub layer: CodeLayer,
    /// Present if the function is one of a language runtime, and not native code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourcePlace>,
}

/// Where a function is defined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourcePlace {
    pub runtime: Runtime,
    /// A short path, such as `shop/views.py`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The function's first line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

impl SourcePlace {
    /// `shop/views.py:88`.
    pub fn text(&self) -> Option<String> {
        Some(place_text(self.file.as_ref()?, self.line))
    }
}

pub fn place_text(file: &str, line: Option<u32>) -> String {
    line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    Python,
    Php,
    Node,
    Jvm,
    Go,
}

impl StackFrame {
    /// The function, or else the module in square brackets.
    pub fn name(&self) -> String {
        self.function.clone().unwrap_or_else(|| format!("[{}]", self.module))
    }

    /// Whether it is a named function of the application, which can be reported as a caller.
    pub fn is_application_function(&self) -> bool {
        self.layer == CodeLayer::Application && self.function.is_some()
    }
}

/// Whose code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CodeLayer {
    /// The user's own code: the program itself, and what it compiled or interprets.
    Application,
    /// A shared library, a framework or another dependency, or a language's standard library.
    Library,
    Kernel,
}

/// A sample count, and the call chain as indices into the profile's frames, outermost first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallChain(pub u64, pub Vec<u32>);

impl CpuProfile {
    /// Each call chain as its tier, its frames (outermost first) and its sample count.
    pub fn stacks(&self) -> impl Iterator<Item = (&str, Vec<&StackFrame>, u64)> {
        let frames = |indices: &[u32]| indices.iter().filter_map(|&index| self.frames.get(index as usize)).collect();
        let chains = self.chains.iter().flat_map(|(tier, chains)| chains.iter().map(move |chain| (tier, chain)));
        chains.map(move |(tier, CallChain(samples, indices))| (tier.as_str(), frames(indices), *samples))
    }

    /// Whether it has functions of a language runtime.
    pub fn has_runtime(&self) -> bool {
        self.frames.iter().any(|frame| frame.source.is_some())
    }

    pub fn samples(&self) -> u64 {
        self.chains.values().flatten().fold(0, |sum, chain| sum.saturating_add(chain.0))
    }

    /// The input of flame graph tools: lines of `tier;outer;inner samples`, with `_[k]` after kernel functions.
    pub fn folded(&self) -> String {
        let field = |name: &str| name.replace(';', ":").replace(char::is_control, " ");
        let mut lines = BTreeMap::<String, u64>::new();
        for (tier, frames, samples) in self.stacks() {
            let mark = |frame: &StackFrame| if frame.layer == CodeLayer::Kernel { "_[k]" } else { "" };
            let names: String =
                frames.iter().map(|frame| format!(";{}{}", field(&frame.name()), mark(frame))).collect();
            *lines.entry(field(tier) + &names).or_default() += samples;
        }
        lines.iter().map(|(line, samples)| format!("{line} {samples}\n")).collect()
    }
}
