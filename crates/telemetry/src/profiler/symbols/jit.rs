//! Names the code that one process has generated, in the way of its runtime.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;

use corewise_model::doubts::Doubt;
use corewise_model::profile::{CodeLayer, StackFrame};

use super::jvm::{self, Jvm};
use super::module::CodeAddress;
use super::node;
use super::perf_map::{self, PerfMap};

/// Whether the process runs a JIT compiler whose code has names only if it is started with certain options.
pub fn needs_profiling_options(pid: i32) -> bool {
    node::runs_in(pid) || jvm::runs_in(pid)
}

/// What has to be noted of a process's generated code while it is sampled, since it cannot be found out afterwards.
pub struct JitWatch {
    java_interpreter: Option<Range<u64>>,
    perf_map: Option<File>,
}

impl JitWatch {
    pub fn new(pid: i32) -> Self {
        Self { java_interpreter: Jvm::of(pid).and_then(|jvm| jvm.ok()?.interpreter()), perf_map: perf_map::open(pid) }
    }

    /// The present length of the perf map.
    pub fn map_bytes(&self) -> u64 {
        self.perf_map.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len())
    }

    /// The method that a frame of the Java interpreter runs. `below` reads a word below the frame's pointer.
    pub fn interpreted(&self, pid: i32, address: u64, below: impl FnOnce(u64) -> Option<u64>) -> Option<CodeAddress> {
        self.java_interpreter.as_ref().filter(|addresses| addresses.contains(&address))?;
        Some(CodeAddress::InterpretedJava { pid, method: below(jvm::METHOD_SLOT_BYTES)? })
    }
}

pub struct JitNames {
    jvm: Option<Jvm>,
    is_node: bool,
    perf_map: Option<PerfMap>,
    /// Why there are no names, if the runtime is a known one.
    pub doubt: Option<Doubt>,
}

impl JitNames {
    pub fn read(pid: i32, addresses: &BTreeSet<u64>) -> Self {
        let (jvm, doubt) = match Jvm::of(pid).transpose() {
            Ok(jvm) => (jvm, None),
            Err(doubt) => (None, Some(*doubt)),
        };
        // A JVM's perf map would name methods without their callers, or give them the time of others.
        let has_jvm = jvm.is_some() || doubt.is_some();
        let perf_map = if has_jvm { None } else { PerfMap::of(pid, addresses) };
        let is_node = node::runs_in(pid);
        let doubt = doubt.or_else(|| (is_node && perf_map.is_none()).then(node::without_perf_map));
        Self { jvm, is_node, perf_map, doubt }
    }

    /// The frames at an address of generated code, outermost first.
    pub fn frames(&mut self, address: u64, map_bytes: u64) -> Vec<StackFrame> {
        match (&mut self.jvm, self.perf_map.as_ref().and_then(|map| map.name(address, map_bytes))) {
            (Some(jvm), _) => jvm.frames(address).unwrap_or_else(|| vec![plain(None)]),
            (None, Some(entry)) if self.is_node || entry.starts_with("JS:") => vec![node::frame(entry)],
            (None, entry) => vec![plain(entry.map(str::to_owned))],
        }
    }

    pub fn interpreted_java(&mut self, method: u64) -> StackFrame {
        self.jvm.as_mut().and_then(|jvm| jvm.method(method)).unwrap_or_else(|| plain(None))
    }
}

fn plain(function: Option<String>) -> StackFrame {
    StackFrame { function, module: "jit".to_owned(), layer: CodeLayer::Application, source: None }
}
