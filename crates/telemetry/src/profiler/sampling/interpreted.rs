//! Which of the server's processes run Python or PHP, and how well their stacks could be read.

use std::collections::{BTreeMap, HashMap};

use corewise_model::doubts::Doubt;
use corewise_model::profile::StackFrame;
use corewise_model::units::Share;

use super::ring_buffer::ReadableProcesses;
use super::unwind::StackSample;
use crate::profiler::interpreters::{Detector, InterpretedStack, Interpreter, SourceNames, Unreadable};

/// A larger share of samples without their stacks, or of stacks that were read late, raises a doubt.
const MAX_FLAWED: Share = Share(0.1);

#[derive(Default)]
pub struct InterpretedProcesses {
    pub readable: ReadableProcesses,
    /// None for a process without an interpreter.
    examined: HashMap<i32, Option<Result<Interpreter, Unreadable>>>,
    detector: Detector,
    names: SourceNames,
    /// The samples without a stack, by tier and reason.
    unread: BTreeMap<(usize, Unreadable), u64>,
    read: u64,
    late: u64,
}

impl InterpretedProcesses {
    /// The interpreter of one of the server's processes, if its stacks can be read.
    pub fn examine(&mut self, pid: i32) -> Option<Interpreter> {
        if !self.examined.contains_key(&pid) {
            let found = self.detector.detect(pid)?;
            self.set(pid, Some(found));
        }
        self.examined.get(&pid)?.as_ref()?.as_ref().ok().copied()
    }

    pub fn any_readable(&self) -> bool {
        self.readable.read().is_ok_and(|readable| !readable.is_empty())
    }

    pub fn forked(&mut self, parent: i32, child: i32) {
        self.set(child, self.examined.get(&parent).cloned());
    }

    /// The process has loaded other code, and is to be examined again.
    pub fn forget(&mut self, pid: i32) {
        self.set(pid, None);
    }

    fn set(&mut self, pid: i32, examined: Option<Option<Result<Interpreter, Unreadable>>>) {
        if let Ok(mut readable) = self.readable.write() {
            match examined {
                Some(Some(Ok(interpreter))) => readable.insert(pid, interpreter),
                _ => readable.remove(&pid),
            };
        }
        match examined {
            Some(examined) => self.examined.insert(pid, examined),
            None => self.examined.remove(&pid),
        };
    }

    /// Counts a sample of the measured interval, and returns its interpreted frames, outermost first.
    pub fn frames_of(&mut self, tier: usize, sample: &StackSample) -> Vec<StackFrame> {
        if let Some(interpreted) = &sample.interpreted {
            self.read += 1;
            self.late += u64::from(interpreted.is_late);
            return self.frames(sample.pid, &interpreted.stack);
        }
        if let Some(Some(found)) = self.examined.get(&sample.pid) {
            let short_lived = || Unreadable {
                reason: "its processes ended or changed before their stacks were read".to_owned(),
                remedy: "Let each worker serve more requests (gunicorn's max_requests, PHP-FPM's pm.max_requests).",
            };
            *self.unread.entry((tier, found.clone().err().unwrap_or_else(short_lived))).or_default() += 1;
        }
        Vec::new()
    }

    /// Outermost first.
    pub fn frames(&mut self, pid: i32, stack: &InterpretedStack) -> Vec<StackFrame> {
        stack.iter().rev().map(|function| self.names.frame(pid, function)).collect()
    }

    /// `samples` is the size of the whole profile.
    pub fn doubts(&self, tiers: &[String], samples: u64) -> Vec<Doubt> {
        let commonest = self.unread.iter().max_by_key(|&(_, &count)| count);
        let unread = commonest.filter(|&(_, &count)| Share::of(count as f64, samples as f64) > MAX_FLAWED);
        let unread = unread
            .and_then(|((tier, why), _)| Some(Doubt::interpreter_unread(tiers.get(*tier)?, &why.reason, why.remedy)));
        let late = Some(Share::of(self.late as f64, self.read as f64)).filter(|&share| share > MAX_FLAWED);
        unread.into_iter().chain(late.map(Doubt::late_stacks)).collect()
    }
}
