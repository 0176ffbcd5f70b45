//! What one host's generator is asked to do, and the settings that follow for each event loop.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Sender;
use std::time::Duration;

use corewise_model::load::{Load, LoadUnit};
use corewise_model::text::BadInput;
use corewise_model::timeline::Tick;
use corewise_model::trial::TrialSpec;
use corewise_model::units::{Count, Rate};
use corewise_workload::Workload;
use corewise_workload::protocol::{Protocol, Replies};
use corewise_workload::request::Origin;
use corewise_workload::schedule::LoadShare;
use corewise_workload::sequences::Sequences;
use corewise_workload::setup::store::SetupStore;
use corewise_workload::source_factory::SourceFactory;
use corewise_workload::streams::Timing;

use crate::assignment;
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
}

/// What this host's generator sends in all the trials of a deployment, and where.
pub struct GeneratorJob {
    pub target: TargetEndpoint,
    pub workload: Workload,
    pub options: GeneratorOptions,
    pub setups: Arc<SetupStore>,
    /// This host's name in the results.
    pub host: String,
}

/// One trial, as an event loop sees it.
#[derive(Clone)]
pub struct LoopTrial {
    pub spec: TrialSpec,
    pub assignment: assignment::LoopAssignment,
    /// The lowest mean latency of any trial so far, which sets how many connections are opened before this one.
    pub min_latency: Duration,
    /// Where the loop reports each second, if the trial has a timeline.
    pub ticks: Option<Sender<Tick>>,
}

/// The flags that stop running event loops.
#[derive(Default)]
pub struct StopFlags {
    /// Stop at once, because nobody will read the result.
    pub abandon: AtomicBool,
    /// End the measured interval now, and wait for the requests in flight.
    pub end_early: AtomicBool,
}

impl GeneratorJob {
    pub(crate) fn source_factory(
        &self,
        sequences: &Sequences,
        spec: &TrialSpec,
    ) -> Result<SourceFactory<'_>, BadInput> {
        self.workload.source_factory(self.origin(), sequences, self.setups.clone(), spec)
    }

    pub(crate) fn origin(&self) -> Origin<'_> {
        Origin { authority: &self.target.authority, is_tls: self.target.tls.is_some() }
    }

    /// Present if the connections are WebSockets.
    fn replies(&self) -> Option<&Replies> {
        if let Protocol::WebSocket(replies) = &self.workload.protocol { Some(replies) } else { None }
    }

    /// Whether each request belongs to a visitor or a recorded client, who has connections of their own.
    pub(crate) fn has_clients(&self) -> bool {
        self.workload.scale().unit != LoadUnit::RequestsPerSecond
    }

    /// Whether any request may take any kept-alive connection. Only HTTP/2 can end a held stream and keep its connection.
    pub(crate) fn shares_connections(&self) -> bool {
        let closes =
            self.workload.template.new_connection || (self.workload.streams.hold.is_some() && !self.options.http2);
        !self.has_clients() && !closes
    }

    /// Whether a request of an open load may wait for a busy connection instead of opening one. Without a handshake to save,
    /// that is worth it only if the connection will soon be free, which a stream's is not.
    pub(crate) fn may_wait_for_connection(&self, has_handshakes: bool) -> bool {
        self.shares_connections() && (has_handshakes || self.workload.streams.timing < Timing::Events)
    }

    /// Each of the target's addresses, with enough source addresses for this load.
    pub(crate) fn routes(&self, load: Load) -> Vec<(SocketAddr, Vec<IpAddr>)> {
        let ports = assignment::ports_held(load, &self.workload);
        let route = |&address| (address, source_addresses_for(address, &self.target.sources, ports));
        self.target.addresses.iter().map(route).collect()
    }

    /// It has no [`routes`](Self::routes) yet, since those depend on the load.
    pub(crate) fn connector(&self, max_connections: usize) -> Connector {
        // Independent clients each have a connection, as in h2load; a browser puts all its requests on one.
        let default_streams = if self.has_clients() { 100 } else { 1 };
        let multiplexes = self.options.http2 || self.replies().is_some();
        Connector {
            routes: Vec::new(),
            unix_socket: self.options.unix_socket.clone(),
            tls: self.target.tls.as_ref().map(|tls| tls.for_one_loop(&self.options)),
            streams: multiplexes.then(|| self.options.streams.map_or(default_streams, number)),
            replies: self.replies().cloned(),
            max_connections,
        }
    }

    /// One event loop's share of the user's cap on connections.
    pub(crate) fn connection_cap(&self, share: LoadShare) -> Option<usize> {
        self.options.connection_cap.map(|cap| share.share(number(cap)))
    }

    /// The load for one event loop's request source. A closed loop has a client for each stream of its connections.
    pub(crate) fn source_load(&self, load: Load, share: LoadShare, streams: usize) -> Load {
        match load {
            // The source takes its share of this again, which comes to a whole number of connections.
            Load::Connections(count) if streams > 1 && !self.has_clients() => {
                Load::Connections(Count((share.share(number(count)) * streams * share.of) as u32))
            }
            load => load,
        }
    }

    /// How many connections to open before the start, or `None` if opening them is part of the workload.
    pub(crate) fn initial_pool_size(&self, trial: &LoopTrial) -> Option<PoolSize> {
        let share = trial.assignment.share;
        match trial.spec.load {
            _ if !self.shares_connections() => None,
            // A WebSocket costs the server something even while it is idle, so all that the user names are held open.
            Load::Rate(_) if let (Some(_), Some(count)) = (self.replies(), self.connection_cap(share)) => {
                Some(PoolSize::Exactly(count))
            }
            Load::Rate(Rate(rate)) => Some(PoolSize::ForRate {
                rate: rate * share.width as f64 / share.of as f64,
                latency: trial.min_latency,
                max: self.connection_cap(share).unwrap_or(usize::MAX),
            }),
            Load::Connections(count) => Some(PoolSize::Exactly(share.share(number(count)))),
            _ => Some(PoolSize::Exactly(1)),
        }
    }

    /// The throttle for `max_rate`. It applies only to clients without think time, which have no rate of their own.
    pub(crate) fn throttle(&self, load: Load, LoadShare { index, width, of }: LoadShare) -> Throttle {
        let has_no_think_time = match load {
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
