//! The input and the outcome of a check.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use crate::{Topology, files};

pub enum CheckOutcome {
    Pass(String),
    /// A message and its remedy.
    Warning(String, &'static str),
}

pub struct CheckContext<'a> {
    pub topology: &'a Topology,
    /// Each CPU's times before and after the pause.
    pub ticks: [BTreeMap<usize, Vec<u64>>; 2],
}

impl CheckContext<'_> {
    pub fn path(&self, path: &str) -> PathBuf {
        self.topology.root().join(path)
    }

    pub fn value<T: FromStr>(&self, path: &str) -> Option<T> {
        files::value(self.path(path))
    }

    pub fn sysctl<T: FromStr>(&self, name: &str) -> Option<T> {
        self.value(&format!("proc/sys/{}", name.replace('.', "/")))
    }
}

/// `finding` is a sentence without its full stop; for a warning, `consequence` completes it.
pub fn warn_if(is_warning: bool, finding: String, consequence: &str, remedy: &'static str) -> Option<CheckOutcome> {
    Some(if is_warning {
        CheckOutcome::Warning(format!("{finding}, {consequence}."), remedy)
    } else {
        CheckOutcome::Pass(format!("{finding}."))
    })
}
