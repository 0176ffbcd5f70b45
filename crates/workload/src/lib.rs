//! What is sent and when: independent requests, visits or a recording, from a generated site or a user's file.

pub mod browsing;
mod capture;
mod check;
mod cookies;
mod exchange;
pub mod file;
mod independent;
mod interpolation;
mod json_path;
mod mix;
mod narrowing;
mod page;
mod pick;
mod prepared_step;
pub mod protocol;
mod protocol_choice;
pub mod recording;
mod redirect;
pub mod request;
pub mod response;
mod rows;
pub mod schedule;
pub mod sequences;
mod session;
pub mod setup;
pub mod site;
pub mod source;
pub mod source_factory;
pub mod step;
pub mod streams;
mod values;
mod visitor;
mod visitors;

use std::borrow::Cow;
use std::fmt;

use corewise_model::classes::{ALL, PAGE};
use corewise_model::load::{LoadScale, LoadUnit};
use corewise_model::units::{Span, counted};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::browsing::Browsing;
pub use crate::independent::Requests;
use crate::protocol::Protocol;
use crate::recording::Playlist;
use crate::request::SharedRequestOptions;
use crate::schedule::Arrivals;
use crate::setup::{SharedSetup, UserSetup};
use crate::site::{ServedSite, fileset, support};
use crate::step::Step;
use crate::streams::{StreamOptions, accepts_events};
use crate::values::Variable;

/// A checked workload. It may hold credentials, so it goes to agents but never into a run folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub traffic: Traffic,
    pub variables: Vec<Variable>,
    pub setup: SharedSetup,
    /// The statuses after which the set-ups run again, unless a request expects them.
    pub setup_again: Vec<u16>,
    /// What a started stack serves.
    pub site: ServedSite,
    /// The headers and connection mode that all requests share.
    pub template: SharedRequestOptions,
    /// Statuses that are ok besides 2xx and 304.
    pub expect_status: Vec<u16>,
    pub timeout: Span,
    pub arrivals: Arrivals,
    pub streams: StreamOptions,
    /// See [`Self::set_protocol`].
    pub protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Traffic {
    Requests(Requests),
    Visits(Visits),
    Recorded(Box<Playlist>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visits {
    pub browsing: Browsing,
    pub setups: Vec<UserSetup>,
    /// Whether its load counts in users, rather than in visits a second.
    pub counts_users: bool,
    /// The most requests that a visitor has in flight.
    pub connections: usize,
    /// A factor on every think time.
    pub think: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: String,
    /// See [`corewise_model::measurement::ClassTally::derived`].
    pub derived: bool,
}

impl Visits {
    pub fn new(browsing: Browsing, counts_users: bool) -> Self {
        Self { browsing, setups: Vec::new(), counts_users, connections: 2, think: 1.0 }
    }
}

impl Workload {
    pub fn new(traffic: Traffic, timeout: Span) -> Self {
        let (variables, setup, setup_again, site, template, expect_status, arrivals, streams, protocol) =
            Default::default();
        Self {
            traffic,
            variables,
            setup,
            setup_again,
            site,
            template,
            expect_status,
            timeout,
            arrivals,
            streams,
            protocol,
        }
    }

    pub fn playlist(&self) -> Option<&Playlist> {
        if let Traffic::Recorded(playlist) = &self.traffic { Some(playlist) } else { None }
    }

    /// Whether any visit has a set-up for each user.
    pub fn has_user_setups(&self) -> bool {
        matches!(&self.traffic, Traffic::Visits(visits) if !visits.setups.is_empty())
    }

    /// The files that are read during a trial. A generator on another host needs copies of them.
    pub fn files(&mut self) -> impl Iterator<Item = &mut std::path::PathBuf> {
        let playlist = if let Traffic::Recorded(playlist) = &mut self.traffic { Some(playlist) } else { None };
        playlist.into_iter().flat_map(|playlist| playlist.files())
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
        let steps = self.steps();
        let own: IndexSet<_> = steps.iter().map(|step| &*step.class).chain(self.playlist().map(|_| ALL)).collect();
        let page = matches!(self.traffic, Traffic::Visits(_)) && steps.iter().any(|step| !step.is_download);
        let mut derived: IndexSet<_> =
            page.then(|| PAGE.to_owned()).into_iter().chain(steps.iter().filter_map(Step::per_mb_class)).collect();
        derived.extend(self.streams.timing.classes().iter().map(ToString::to_string));
        let own = own.into_iter().map(|name| Class { name: name.to_owned(), derived: false });
        own.chain(derived.into_iter().map(|name| Class { name, derived: true })).collect()
    }

    /// Whether any of its requests asks for a streamed response.
    pub fn asks_for_streams(&self) -> bool {
        let mut shared = self.template.headers.iter();
        shared.any(|header| accepts_events(header.name(), Some(header.value().as_bytes())))
            || self.steps().iter().any(Step::asks_for_stream)
    }

    /// The mean number of requests in a visit. An independent request counts as a visit.
    pub fn requests_per_visit(&self) -> f64 {
        if let Traffic::Visits(visits) = &self.traffic { visits.browsing.means().requests } else { 1.0 }
    }

    pub fn scale(&self) -> LoadScale {
        let visits = match &self.traffic {
            Traffic::Requests(_) => return LoadScale { hold: self.streams.hold, ..LoadScale::REQUESTS },
            Traffic::Recorded(playlist) => {
                let requests_per_level = playlist.recorded.peak_rate;
                return LoadScale { unit: LoadUnit::Speed, requests_per_level, ..LoadScale::REQUESTS };
            }
            Traffic::Visits(visits) => visits,
        };
        let means = visits.browsing.means();
        let (length, round) = (means.length * visits.think, (means.length + means.last_think) * visits.think);
        // Without think time a user's rate depends on the server, so users would be no unit of load.
        if !visits.counts_users || round == 0.0 {
            return LoadScale {
                unit: LoadUnit::VisitsPerSecond,
                requests_per_level: means.requests,
                think_cycle: Span::from_secs(length),
                ..LoadScale::REQUESTS
            };
        }
        // All users begin at the first page of a script, so its mix is right only after a whole visit.
        let pages = if let Browsing::Scripts { .. } = visits.browsing { 1.0 } else { means.pages };
        let [think_cycle, think_time] = [pages, means.pages].map(|pages| Span::from_secs(round / pages));
        let requests_per_level = means.requests / round;
        LoadScale { unit: LoadUnit::Users, requests_per_level, think_cycle, think_time: Some(think_time), hold: None }
    }
}

impl fmt::Display for Workload {
    /// `GET /index.html`, each class with its share, or the size of a visit.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.traffic {
            Traffic::Requests(requests) => requests.fmt(out)?,
            Traffic::Recorded(playlist) => playlist.fmt(out)?,
            Traffic::Visits(visits) => {
                let means = visits.browsing.means();
                let [pages, requests] = [counted(means.pages, "page"), counted(means.requests, "request")];
                write!(out, "visits of {pages} and {requests} on average")?;
            }
        }
        self.streams.hold.iter().try_for_each(|hold| write!(out, ", held open for {hold}"))?;
        out.write_str(if self.template.new_connection { ", each on a new connection" } else { "" })
    }
}
