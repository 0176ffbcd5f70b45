//! What is sent and when: independent requests, visits or a recording, from a generated site or a user's file.

mod capture;
mod cookies;
mod exchange;
pub mod file;
mod mix;
mod pick;
pub mod recording;
pub mod request;
pub mod route;
mod rows;
pub mod schedule;
pub mod site;
pub mod source;
pub mod sources;
pub mod step;
mod text;
pub mod turns;
mod values;
mod visitors;
mod wire;

use std::borrow::Cow;
use std::fmt;

use corewise_model::answer::Unit;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::trial::Scale;
use corewise_model::units::{Share, Span, readable_number};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use crate::pick::Pick;
use crate::recording::Playlist;
use crate::request::{Method, Template};
use crate::route::Browsing;
use crate::schedule::Arrivals;
use crate::site::{Served, fileset, support};
use crate::step::{ALL, Step};
use crate::values::Variable;

/// The derived class of whole pages.
const PAGE: &str = "page";

/// A checked workload. It may hold credentials, so it goes to agents but never into a run folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub traffic: Traffic,
    pub variables: Vec<Variable>,
    /// What a started stack serves.
    pub site: Served,
    /// What all requests share.
    pub template: Template,
    /// Statuses that are ok besides 2xx and 304.
    pub expect_status: Vec<u16>,
    pub timeout: Span,
    pub arrivals: Arrivals,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Traffic {
    Requests(Requests),
    Visits(Visits),
    Recorded(Box<Playlist>),
}

/// Requests that do not depend on each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub steps: Vec<Step>,
    pub pick: Pick,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visits {
    pub browsing: Browsing,
    /// Whether its load counts in users, rather than in visits a second.
    pub counts_users: bool,
    /// How many requests a visitor has under way at most.
    pub connections: usize,
    /// Multiplies every pause.
    pub think: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: String,
    /// See [`corewise_model::measurement::ClassTally::derived`].
    pub derived: bool,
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

impl Visits {
    pub fn new(browsing: Browsing, counts_users: bool) -> Self {
        Self { browsing, counts_users, connections: 2, think: 1.0 }
    }
}

impl Workload {
    pub fn new(traffic: Traffic, timeout: Span) -> Self {
        let (variables, site, template, expect_status, arrivals) = Default::default();
        Self { traffic, variables, site, template, expect_status, timeout, arrivals }
    }

    pub fn playlist(&self) -> Option<&Playlist> {
        if let Traffic::Recorded(playlist) = &self.traffic { Some(playlist) } else { None }
    }

    /// The paths that it reads as it goes. A generator on another host needs copies of them.
    pub fn files(&mut self) -> impl Iterator<Item = &mut std::path::PathBuf> {
        if let Traffic::Recorded(playlist) = &mut self.traffic { Some(playlist.files()) } else { None }
            .into_iter()
            .flatten()
    }

    fn steps(&self) -> Cow<'_, [Step]> {
        match &self.traffic {
            Traffic::Requests(requests) => Cow::from(&requests.steps),
            Traffic::Recorded(_) => Cow::default(),
            Traffic::Visits(visits) => match &visits.browsing {
                Browsing::Scripts { steps, .. } => steps.into(),
                Browsing::Static(site) => fileset::steps(*site).into(),
                Browsing::Support { site, replaced } => support::steps(*site, *replaced).into(),
            },
        }
    }

    /// The request classes in order of first use, and then the derived ones.
    pub fn classes(&self) -> Vec<Class> {
        if self.playlist().is_some() {
            return vec![Class { name: ALL.to_owned(), derived: false }];
        }
        let steps = self.steps();
        let own: IndexSet<_> = steps.iter().map(|step| &step.class).collect();
        let page = matches!(self.traffic, Traffic::Visits(_)) && steps.iter().any(|step| !step.is_download);
        let derived: IndexSet<_> =
            page.then(|| PAGE.to_owned()).into_iter().chain(steps.iter().filter_map(Step::pace_class)).collect();
        let own = own.into_iter().map(|name| Class { name: name.clone(), derived: false });
        own.chain(derived.into_iter().map(|name| Class { name, derived: true })).collect()
    }

    /// On average. An independent request is a visit of its own.
    pub fn requests_per_visit(&self) -> f64 {
        if let Traffic::Visits(visits) = &self.traffic { visits.browsing.shape().requests } else { 1.0 }
    }

    pub fn scale(&self) -> Scale {
        let visits = match &self.traffic {
            Traffic::Requests(_) => return Scale::REQUESTS,
            Traffic::Recorded(playlist) => {
                return Scale { unit: Unit::Speed, requests_per_level: playlist.recorded.peak_rate, ..Scale::REQUESTS };
            }
            Traffic::Visits(visits) => visits,
        };
        let shape = visits.browsing.shape();
        let (length, round) = (shape.length * visits.think, (shape.length + shape.rest) * visits.think);
        // Users who never think would each make as many requests as the server can answer, which is no unit.
        if !visits.counts_users || round == 0.0 {
            let cycle = Span::from_secs(length);
            return Scale { unit: Unit::VisitsPerSecond, requests_per_level: shape.requests, cycle, think_time: None };
        }
        // All users begin at the first page of a script, so its mix is right only after a whole visit.
        let pages = if let Browsing::Scripts { .. } = visits.browsing { 1.0 } else { shape.pages };
        let [cycle, think_time] = [pages, shape.pages].map(|pages| Span::from_secs(round / pages));
        Scale { unit: Unit::Users, requests_per_level: shape.requests / round, cycle, think_time: Some(think_time) }
    }
}

impl fmt::Display for Workload {
    /// `GET /index.html`, each class with its share, or the size of a visit.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.traffic {
            Traffic::Requests(requests) => requests.fmt(out)?,
            Traffic::Recorded(playlist) => playlist.fmt(out)?,
            Traffic::Visits(visits) => {
                let shape = visits.browsing.shape();
                let [pages, requests] = [shape.pages, shape.requests].map(readable_number);
                write!(out, "visits of {pages} pages and {requests} requests on average")?;
            }
        }
        out.write_str(if self.template.new_connection { ", each on a new connection" } else { "" })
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
