//! What one host's generator is asked to do in a trial, and the settings that follow for each event loop.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_model::load::{Load, LoadUnit};
use corewise_model::text::BadInput;
use corewise_model::trial::TrialSpec;
use corewise_model::units::{Count, Rate};
use corewise_workload::Workload;
use corewise_workload::request::Origin;
use corewise_workload::schedule::LoadShare;
use corewise_workload::sequences::Sequences;
use corewise_workload::source_factory::SourceFactory;

use crate::assignment::{self, LoopAssignment};
use crate::options::{Dispatch, GeneratorOptions};
use crate::pool::Connector;
use crate::preconnect::PoolSize;
use crate::source_addresses::source_addresses_for;
use crate::throttle::Throttle;
use crate::tls::Tls;

/// The server that load is sent to.
pub struct TargetEndpoint {
    /// One address, or one for each replica.
    pub addresses: Vec<SocketAddr>,
    /// This host's addresses to connect from. With none, the kernel chooses.
    pub sources: Vec<IpAddr>,
    /// The value of the Host header.
    pub authority: String,
    pub tls: Option<Tls>,
    pub dispatch: Dispatch,
    /// The lowest mean latency of any trial so far, which sets how many connections are opened before a trial.
    pub min_latency: Option<Duration>,
}

/// Everything that this host's generator needs for one trial.
pub struct GeneratorJob<'a> {
    pub target: &'a TargetEndpoint,
    pub workload: &'a Workload,
    pub sequences: &'a Sequences,
    pub options: &'a GeneratorOptions,
    pub spec: TrialSpec,
    pub loops: Vec<LoopAssignment>,
    /// This host's name in the results.
    pub host: String,
}

/// The flags that stop running event loops.
#[derive(Default)]
pub struct StopFlags {
    /// Stop at once, because nobody will read the result.
    pub abandon: AtomicBool,
    /// End the measured interval now, and wait for the requests in flight.
    pub end_early: AtomicBool,
}

impl GeneratorJob<'_> {
    pub(crate) fn source_factory(&self) -> Result<SourceFactory<'_>, BadInput> {
        let origin = Origin { authority: &self.target.authority, is_tls: self.target.tls.is_some() };
        self.workload.source_factory(origin, self.sequences, self.spec.load, self.spec.segment)
    }

    /// Whether each request belongs to a visitor or a recorded client, who has connections of their own.
    pub(crate) fn has_clients(&self) -> bool {
        self.workload.scale().unit != LoadUnit::RequestsPerSecond
    }

    /// Whether any request may take any kept-alive connection.
    pub(crate) fn shares_connections(&self) -> bool {
        !self.has_clients() && !self.workload.template.new_connection
    }

    /// Whether the trial is a block of a replay's warm-up, which lasts until its last response.
    pub(crate) fn is_warm_up_block(&self) -> bool {
        self.spec.ends_when_sent() && self.spec.segment.is_some()
    }

    pub(crate) fn connector(&self, max_connections: usize) -> Connector {
        let ports = assignment::ports_held(self.spec.load, self.workload);
        let route = |&address| (address, source_addresses_for(address, &self.target.sources, ports));
        // Independent clients each have a connection, as in h2load; a browser puts all its requests on one.
        let default_streams = if self.has_clients() { 100 } else { 1 };
        Connector {
            routes: self.target.addresses.iter().map(route).collect(),
            tls: self.target.tls.as_ref().map(|tls| tls.for_one_loop(self.options)),
            streams: self.options.http2.then(|| self.options.streams.map_or(default_streams, number)),
            max_connections,
        }
    }

    /// One event loop's share of the user's cap on connections.
    pub(crate) fn connection_cap(&self, share: LoadShare) -> Option<usize> {
        self.options.connection_cap.map(|cap| share.share(number(cap)))
    }

    /// The load for one event loop's request source. A closed loop has a client for each stream of its connections.
    pub(crate) fn source_load(&self, share: LoadShare, streams: usize) -> Load {
        match self.spec.load {
            // The source takes its share of this again, which comes to a whole number of connections.
            Load::Connections(count) if streams > 1 && !self.has_clients() => {
                Load::Connections(Count((share.share(number(count)) * streams * share.of) as u32))
            }
            load => load,
        }
    }

    /// How many connections to open before the start, or `None` if opening them is part of the workload.
    pub(crate) fn initial_pool_size(&self, share: LoadShare) -> Option<PoolSize> {
        match self.spec.load {
            _ if !self.shares_connections() => None,
            Load::Rate(Rate(rate)) => Some(PoolSize::ForRate {
                rate: rate * share.width as f64 / share.of as f64,
                latency: self.target.min_latency.unwrap_or_default(),
                max: self.connection_cap(share).unwrap_or(usize::MAX),
            }),
            Load::Connections(count) => Some(PoolSize::Exactly(share.share(number(count)))),
            _ => Some(PoolSize::Exactly(1)),
        }
    }

    /// The throttle for `max_rate`. It applies only to clients without think time, which have no rate of their own.
    pub(crate) fn throttle(&self, LoadShare { index, width, of }: LoadShare) -> Throttle {
        let has_no_think_time = match self.spec.load {
            Load::Connections(_) => true,
            Load::Users(_) => self.workload.scale().unit != LoadUnit::Users,
            _ => false,
        };
        let throttle = |rate| Throttle::new(rate, width as f64 / of as f64, index as f64 / of as f64);
        self.options.max_rate.filter(|_| has_no_think_time).map(throttle).unwrap_or_default()
    }
}

fn number(Count(count): Count) -> usize {
    count as usize
}
