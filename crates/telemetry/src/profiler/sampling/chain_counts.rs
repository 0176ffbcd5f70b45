//! Counts call chains, first by address and then by name, in bounded memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use corewise_host::TierProcesses;
use corewise_model::doubts::Doubt;
use corewise_model::profile::{CallChain, CodeLayer, CpuProfile, StackFrame};
use corewise_model::units::Share;

use crate::profiler::symbols::{CodeAddress, Modules, Symbolizer};

/// This many chains of addresses take about 15 MB. They are then symbolised, which merges most of them.
const MAX_RAW_CHAINS: usize = 20_000;
/// This many complete chains take about half a megabyte in a run folder.
const MAX_COMPLETE_CHAINS: usize = 4000;
/// A larger share of samples without symbols could hide a function that matters, and raises a doubt.
const MAX_UNSYMBOLISED: Share = Share(0.05);

pub struct ChainCounts {
    tiers: Vec<String>,
    /// The samples by tier, interpreted frames (outermost first) and native addresses (innermost first).
    unnamed: HashMap<(usize, Vec<u32>, Vec<CodeAddress>), u64>,
    /// The modules of the interpreters whose stacks are read. They are no part of the application.
    interpreters: HashSet<u32>,
    names: Symbolizer,
    named: NamedChains,
}

#[derive(Default)]
struct NamedChains {
    frames: Vec<StackFrame>,
    numbers: HashMap<StackFrame, u32>,
    /// The samples by tier and frames, outermost first.
    chains: HashMap<(usize, Vec<u32>), u64>,
}

impl ChainCounts {
    pub fn new(tiers: &[TierProcesses]) -> Self {
        let (unnamed, interpreters, names, named) = Default::default();
        Self { tiers: tiers.iter().map(|tier| tier.tier().to_owned()).collect(), unnamed, interpreters, names, named }
    }

    pub fn mark_interpreter(&mut self, code: CodeAddress) {
        if let CodeAddress::File { module, .. } = code {
            self.interpreters.insert(module);
        }
    }

    fn is_interpreter(&self, address: &CodeAddress) -> bool {
        matches!(address, CodeAddress::File { module, .. } if self.interpreters.contains(module))
    }

    /// Counts a sample. Its `interpreted` frames, if any, take the place of the interpreter and of all that called it.
    /// What the interpreter called, in libraries and in the kernel, stays.
    pub fn add(
        &mut self,
        tier: usize,
        interpreted: Vec<StackFrame>,
        mut addresses: Vec<CodeAddress>,
        modules: &Modules,
    ) {
        if !interpreted.is_empty() {
            addresses.truncate(addresses.iter().take_while(|address| !self.is_interpreter(address)).count());
        }
        let interpreted = interpreted.into_iter().map(|frame| self.named.number(frame)).collect();
        *self.unnamed.entry((tier, interpreted, addresses)).or_default() += 1;
        if self.unnamed.len() >= MAX_RAW_CHAINS {
            self.name(modules);
            self.named.shorten_beyond(10 * MAX_COMPLETE_CHAINS);
        }
    }

    fn name(&mut self, modules: &Modules) {
        let mut frames =
            self.names.of(self.unnamed.keys().flat_map(|(.., addresses)| addresses).copied().collect(), modules);
        for (_, frames) in frames.iter_mut().filter(|(address, _)| self.is_interpreter(address)) {
            frames.iter_mut().for_each(|frame| frame.layer = CodeLayer::Library);
        }
        let mut number = |frames: Vec<_>| Vec::from_iter(frames.into_iter().map(|frame| self.named.number(frame)));
        let numbers: HashMap<_, _> = frames.into_iter().map(|(address, frames)| (address, number(frames))).collect();
        for ((tier, mut chain, addresses), samples) in self.unnamed.drain() {
            chain.extend(addresses.iter().rev().flat_map(|address| &numbers[address]));
            chain.dedup_by(|one, other| one == other && self.named.frames[*one as usize].function.is_none());
            *self.named.chains.entry((tier, chain)).or_default() += samples;
        }
    }

    /// The frames, the chains of each tier, and why a runtime's code has no names.
    pub fn finish(mut self, modules: &Modules) -> (Vec<StackFrame>, BTreeMap<String, Vec<CallChain>>, Vec<Doubt>) {
        self.name(modules);
        self.named.shorten_beyond(MAX_COMPLETE_CHAINS);
        // Renumbering drops unused frames, and gives the commonest the shortest numbers.
        let (mut kept, mut tiers) = (NamedChains::default(), BTreeMap::<_, Vec<_>>::new());
        for ((tier, chain), samples) in self.named.commonest_first() {
            let chain = chain.iter().map(|&number| kept.number(self.named.frames[number as usize].clone())).collect();
            tiers.entry(self.tiers[tier].clone()).or_default().push(CallChain(samples, chain));
        }
        (kept.frames, tiers, self.names.doubts)
    }
}

impl NamedChains {
    fn number(&mut self, frame: StackFrame) -> u32 {
        *self.numbers.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() as u32 - 1
        })
    }

    fn commonest_first(&mut self) -> Vec<((usize, Vec<u32>), u64)> {
        let mut chains: Vec<_> = self.chains.drain().collect();
        chains.sort_by(|one, other| other.1.cmp(&one.1).then_with(|| one.0.cmp(&other.0)));
        chains
    }

    /// Keeps the `max` commonest chains complete. The rest keep only their innermost function and its caller in the
    /// application, so that no function's own share changes, and the application's functions of a language runtime.
    fn shorten_beyond(&mut self, max: usize) {
        let rare = self.number(StackFrame {
            function: None,
            module: "rare paths".to_owned(),
            layer: CodeLayer::Library,
            source: None,
        });
        for (rank, ((tier, mut chain), samples)) in self.commonest_first().into_iter().enumerate() {
            if let Some((&innermost, outer)) = chain.split_last().filter(|_| rank >= max) {
                let calls =
                    |number: &&u32| **number != innermost && self.frames[**number as usize].is_application_function();
                let caller = outer.iter().rposition(|number| calls(&number));
                let is_kept = |&(depth, &number): &(usize, &u32)| {
                    let frame = &self.frames[number as usize];
                    Some(depth) == caller || (frame.source.is_some() && frame.is_application_function())
                };
                let kept = outer.iter().enumerate().filter(is_kept).map(|(_, &number)| number);
                chain = [rare].into_iter().chain(kept).chain([innermost]).collect();
            }
            *self.chains.entry((tier, chain)).or_default() += samples;
        }
    }
}

/// `is_jit_explained` is whether another doubt says why generated code has no names.
pub fn missing_symbols(profile: &CpuProfile, is_jit_explained: bool) -> Option<Doubt> {
    let mut modules = BTreeMap::<&str, u64>::new();
    for (_, frames, samples) in profile.stacks() {
        if let Some(StackFrame { function: None, module, .. }) = frames.last() {
            *modules.entry(module).or_default() += samples;
        }
    }
    modules.retain(|&module, _| !(is_jit_explained && module == "jit"));
    let share = Share::of(modules.values().sum::<u64>() as f64, profile.samples() as f64);
    let mut modules = Vec::from_iter(modules);
    modules.sort_by_key(|&(_, samples)| Reverse(samples));
    let modules: Vec<_> = modules.iter().take(3).map(|(module, _)| (*module).to_owned()).collect();
    (share > MAX_UNSYMBOLISED).then_some(Doubt::missing_symbols(share, &modules))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rare_chains_keep_their_samples_their_function_and_its_caller() {
        let mut named = NamedChains::default();
        let mut frame = |name: String, layer| {
            named.number(StackFrame { function: Some(name), module: "app".into(), layer, source: None })
        };
        let (caller, write) = (frame("send".into(), CodeLayer::Application), frame("write".into(), CodeLayer::Library));
        let copy = frame("copy".into(), CodeLayer::Kernel);
        let roots: Vec<_> = (0..100).map(|root| frame(format!("root{root}"), CodeLayer::Application)).collect();
        named.chains =
            roots.iter().zip(1..).map(|(&root, samples)| ((0, vec![root, caller, write, copy]), samples)).collect();
        named.shorten_beyond(10);
        let chains = named.commonest_first();
        assert_eq!((chains.len(), chains[0].1, &chains[0].0.1[1..]), (11, (1..=90).sum(), &[caller, copy][..]));
        assert_eq!(chains[1], ((0, vec![roots[99], caller, write, copy]), 100));
    }
}
