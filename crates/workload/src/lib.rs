//! What is sent and when: requests, their mix, and the schedules that make them due.

pub mod mix;
pub mod request;
pub mod schedule;
pub mod site;
pub mod source;

use std::fmt;

use corewise_model::trial::Scale;
use corewise_model::units::{Share, Span};
use serde::{Deserialize, Serialize};

use crate::mix::Entry;
use crate::request::Template;
use crate::schedule::Arrivals;

/// A checked workload. It may hold credentials, so it goes to agents but never into a run folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub entries: Vec<Entry>,
    /// What all requests share.
    pub template: Template,
    /// Statuses that are ok besides 2xx and 304.
    pub expect_status: Vec<u16>,
    pub timeout: Span,
    pub arrivals: Arrivals,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: String,
    /// See [`corewise_model::measurement::ClassTally::derived`].
    pub derived: bool,
}

impl fmt::Display for Workload {
    /// `GET /index.html`, or each class with its share.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let weight = |class: Option<&str>| {
            self.entries
                .iter()
                .filter(|entry| class.is_none_or(|class| entry.class == class))
                .map(|entry| entry.weight)
                .sum()
        };
        let share =
            |Class { name: class, .. }: &Class| format!("{} {class}", Share::of(weight(Some(class)), weight(None)));
        match &self.entries[..] {
            [only] => write!(out, "{} {}", self.template.method, only.path)?,
            _ => write!(out, "{} requests", self.classes().iter().map(share).collect::<Vec<_>>().join(" and "))?,
        }
        out.write_str(if self.template.new_connection { ", each on a new connection" } else { "" })
    }
}

impl Workload {
    /// The request classes in order of first use, and then the derived ones.
    pub fn classes(&self) -> Vec<Class> {
        let mut names = Vec::new();
        for entry in &self.entries {
            if !names.contains(&entry.class) {
                names.push(entry.class.clone());
            }
        }
        names.into_iter().map(|name| Class { name, derived: false }).collect()
    }

    pub fn scale(&self) -> Scale {
        Scale::REQUESTS
    }
}
