//! A workload of independent requests.

use std::fmt;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::{Share, readable_number};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::pick::Pick;
use crate::request::Method;
use crate::step::Step;

/// Requests that do not depend on each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub steps: Vec<Step>,
    pub pick: Pick,
}

impl Requests {
    pub fn only(step: Step) -> Self {
        Self { steps: vec![step], pick: Pick::InTurn }
    }

    /// Gives every request this method and body.
    pub fn send(&mut self, method: &Method, body: &[u8]) -> Result<(), BadInput> {
        if self.steps.len() * body.len() > 64 << 20 {
            return refuse!("{} requests with this body are over the limit of 64 MiB", self.steps.len());
        }
        for step in &mut self.steps {
            (step.method, step.body) = (method.clone(), body.into());
            step.content = step.content.filter(|_| *method == Method::default());
        }
        Ok(())
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut shares = IndexMap::<_, f64>::new();
        for (step, share) in self.steps.iter().zip(self.pick.shares(self.steps.len())) {
            *shares.entry(&step.class).or_default() += share;
        }
        match &self.steps[..] {
            [only] if let Some(path) = only.path.fixed() => {
                write!(out, "{} {}", only.method, String::from_utf8_lossy(path))
            }
            [only] => write!(out, "one {} request", only.method),
            steps if shares.len() == 1 => write!(out, "{} requests", readable_number(steps.len() as f64)),
            _ => {
                let shares: Vec<_> = shares.iter().map(|(class, share)| format!("{} {class}", Share(*share))).collect();
                write!(out, "{} requests", shares.join(" and "))
            }
        }
    }
}
