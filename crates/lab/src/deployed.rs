//! The server of one deployment: started when a trial needs it, unless it runs already.

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_host::Watch;
use corewise_load::{Options, Target, Tls, Trust};
use corewise_model::doubt::{Caveat, caveat};
use corewise_model::placement::Plan;
use corewise_model::trial::Mishap;
use corewise_stack::{Running, Sites};
use corewise_workload::site::Prepared;

use crate::protocol::{Server, Setup, Started};

const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Deployed<'a> {
    pub setup: Setup,
    /// What the stack was last started with, until that is taken.
    pub started: Option<Started>,
    scratch: &'a Path,
    cancelled: &'a AtomicBool,
    stack: Option<Running>,
    site: Option<Prepared>,
}

impl<'a> Deployed<'a> {
    pub fn new(setup: Setup, scratch: &'a Path, cancelled: &'a AtomicBool) -> Self {
        Self { setup, started: None, scratch, cancelled, stack: None, site: None }
    }

    /// Where the load goes, once there is a server.
    pub fn target(&mut self) -> io::Result<Result<Target, Mishap>> {
        let description = match &mut self.setup.server {
            Server::Url { replicas, authority, tls_name } => {
                let addresses = replicas.iter_mut().map(pick).collect::<Result<_, _>>()?;
                let tls = tls_name.as_ref().map(|name| tls(name, &self.setup.options)).transpose()?;
                return Ok(Ok(Target { addresses, authority: authority.clone(), tls }));
            }
            Server::Stack(description) => description,
        };
        let stack = match &mut self.stack {
            Some(stack) => stack,
            vacant => {
                let site = &self.site.insert(self.setup.workload.site.prepare(self.scratch, self.cancelled)?).folder;
                let sites = Sites::lay_out(site, &self.setup.plan, self.scratch, self.cancelled).map_err(|error| {
                    Mishap { message: format!("cannot lay out the site: {error}"), output: String::new() }
                });
                let start = |sites| corewise_stack::start_with(description, self.scratch, sites, self.cancelled);
                let stack = match sites.and_then(start) {
                    Ok(stack) => vacant.insert(stack),
                    Err(mishap) => return Ok(Err(mishap)),
                };
                self.started = Some(Started { configs: stack.configs.clone(), programs: stack.programs.clone() });
                stack
            }
        };
        let trusting = |pem: &String| Options { trust: Trust::Only(pem.clone()), ..self.setup.options.clone() };
        let tls = stack.certificate.as_ref().map(|pem| tls("localhost", &trusting(pem))).transpose()?;
        Ok(Ok(Target { addresses: stack.addresses(), authority: stack.address.to_string(), tls }))
    }

    pub fn watches(&self) -> Vec<Watch> {
        match (&self.setup.watched, &self.stack) {
            (Some(watched), _) => vec![watched.watch().unwrap_or_else(|cause| Watch::unavailable("server", &cause.0))],
            (None, Some(stack)) => stack.watches(),
            (None, None) => vec![Watch::unavailable("server", "corewise did not start the server")],
        }
    }

    /// Whether corewise has started the server.
    pub fn is_started(&self) -> bool {
        self.stack.is_some()
    }

    /// Also pins the workers that are new.
    pub fn crashed(&mut self) -> Option<Mishap> {
        self.stack.as_mut().and_then(Running::crashed)
    }

    /// The next trial starts it again.
    pub fn stop(&mut self) {
        self.stack = None;
    }

    /// What does not read back as it was set.
    pub fn caveats(&self) -> Vec<Caveat> {
        self.stack.iter().flat_map(Running::caveats_so_far).chain(nics_not_crossed(&self.setup.plan)).collect()
    }
}

/// The generator runs on the server's host.
fn nics_not_crossed(plan: &Plan) -> Option<Caveat> {
    let nics: BTreeSet<_> = plan.replicas.iter().flat_map(|replica| &replica.nics).map(|feed| &*feed.nic).collect();
    (!nics.is_empty()).then(|| {
        caveat(
            "nics_not_crossed",
            format!("The load did not pass through {}.", Vec::from_iter(nics).join(" or ")),
            "It came from this host, so the kernel delivered it over loopback: no NIC's queues, interrupts or node took part.",
            "To measure those, export this deployment, run it, and send load to its URL from another host.",
        )
    })
}

fn tls(name: &str, options: &Options) -> io::Result<Arc<Tls>> {
    Tls::new(name, options).map(Arc::new).map_err(io::Error::other)
}

/// Narrows a name's addresses to the first that accepts: `localhost` has two, and many servers listen on one.
fn pick(addresses: &mut Vec<SocketAddr>) -> io::Result<SocketAddr> {
    let accepts = |address: &SocketAddr| TcpStream::connect_timeout(address, CONNECT_PATIENCE).is_ok();
    if let Some(address) = (addresses.len() > 1).then(|| addresses.iter().copied().find(accepts)).flatten() {
        *addresses = vec![address];
    }
    addresses.first().copied().ok_or_else(|| io::Error::other("the target has no address"))
}
