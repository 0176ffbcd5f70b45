//! Brings a deployment up: the stack on its hosts, and every generator aimed at it.

use std::sync::atomic::AtomicBool;

use corewise_load::{Options, Trust};
use corewise_model::answer::ProblemCode;
use corewise_model::deployment::Deployment;
use corewise_model::trial::Mishap;

use crate::cluster::Cluster;
use crate::host::Host;
use crate::line::{Trouble, order_all};
use crate::protocol::{Aim, Attempt, Berths, Listening, Order, Started};
use crate::query::Query;
use crate::setup::{Server, Setup};

/// A deployment whose server runs.
pub struct Stage {
    pub deployment: Deployment,
    pub setup: Setup,
    aim: Aim,
    /// Whether the server may still be working on requests of the last trial.
    pub is_backlogged: bool,
}

impl Cluster {
    /// Replaces whatever ran before.
    pub(crate) fn stage(
        &self,
        deployment: &Deployment,
        setup: Setup,
        interrupted: &AtomicBool,
    ) -> Result<Attempt<(Stage, Option<Started>)>, Trouble> {
        self.hosts().for_each(|host| drop(host.line.deployment.take()));
        let listening = match self.start(&setup, interrupted)? {
            Ok(listening) => listening,
            Err(mishap) => return self.halt(interrupted).map(|()| Err(mishap)),
        };
        self.servers.iter().for_each(|host| drop(host.line.deployment.replace(Some(deployment.clone()))));
        let aim = self.aim_at(&setup, &listening);
        let started = matches!(setup.server, Server::Stack(_)).then(|| {
            let mut all = Started::default();
            for (host, Listening { started, .. }) in listening {
                let prefix = if self.servers.len() > 1 { format!("{}.", host.name) } else { String::new() };
                all.configs.extend(started.configs.into_iter().map(|(name, text)| (prefix.clone() + &name, text)));
                all.programs.extend(started.programs);
            }
            all
        });
        Ok(Ok((Stage { deployment: deployment.clone(), setup, aim, is_backlogged: false }, started)))
    }

    /// Stops the stack on all its hosts.
    pub(crate) fn halt(&self, interrupted: &AtomicBool) -> Result<(), Trouble> {
        let orders = self.servers.iter().map(|host| (&host.line, Order::Deploy(None)));
        order_all::<Attempt<Berths>>(orders, interrupted).map(drop)
    }

    fn start(&self, setup: &Setup, interrupted: &AtomicBool) -> Result<Attempt<Vec<(&Host, Listening)>>, Trouble> {
        let stations = setup.stations();
        let mut used: Vec<_> = self.servers.iter().zip(&stations).filter(|it| it.1.is_some()).map(|it| it.0).collect();
        let order = |station: Option<_>| Order::Deploy(station.map(|it| (it, setup.workload.site.clone()).into()));
        let orders = self.servers.iter().map(|host| &host.line).zip(stations.into_iter().map(order));
        let mut berths = Berths::new();
        for (host, attempt) in self.servers.iter().zip(order_all::<Attempt<Berths>>(orders, interrupted)?) {
            match attempt {
                Ok(own) => berths.extend(own),
                Err(mishap) => return Ok(Err(on(host, mishap))),
            }
        }
        // Back ends come first, and then the first host, which has the shared tiers that have no host of their own.
        let (mut all, fronts) = (Vec::new(), used.iter().filter(|host| host.tiers.is_empty()).count());
        let back_ends = used.split_off(fronts);
        for hosts in [&back_ends[..], &used[..1], &used[1..]] {
            let orders = hosts.iter().map(|host| (&host.line, Order::Start(berths.clone())));
            for (&host, attempt) in hosts.iter().zip(order_all(orders, interrupted)?) {
                match attempt {
                    Ok(listening) => all.push((host, listening)),
                    Err(mishap) => return Ok(Err(on(host, mishap))),
                }
            }
        }
        Ok(Ok(all))
    }

    fn aim_at(&self, setup: &Setup, listening: &[(&Host, Listening)]) -> Aim {
        let fronts = || listening.iter().filter(|(host, _)| host.tiers.is_empty()).map(|(_, listening)| listening);
        let (mut options, workload): (Options, _) = (setup.options.clone(), setup.workload.clone());
        let (replicas, authority, tls_name) = match setup.server.clone() {
            Server::Url { replicas, authority, tls_name } => (replicas, authority, tls_name),
            Server::Stack(_) => {
                let addresses: Vec<_> = fronts().flat_map(|front| front.addresses.clone()).collect();
                let certificates: Option<String> = fronts().map(|front| front.certificate.clone()).collect();
                let tls_name = certificates.as_ref().map(|_| "localhost".to_owned());
                options.trust = certificates.map_or(options.trust, Trust::Only);
                let authority = addresses.first().map(ToString::to_string).unwrap_or_default();
                (addresses.into_iter().map(|address| vec![address]).collect(), authority, tls_name)
            }
        };
        Aim { replicas, sources: Vec::new(), authority, tls_name, options, workload }
    }

    /// Tells the generators that do not know it yet.
    pub(crate) fn aim(&self, stage: &Stage, interrupted: &AtomicBool) -> Result<(), Trouble> {
        let (mut told, mut orders) = (Vec::new(), Vec::new());
        for (host, hands) in self.generators.iter().zip(&stage.setup.hands) {
            if host.line.deployment.borrow().is_none() {
                let mut aim = Aim { sources: hands.sources.clone(), ..stage.aim.clone() };
                aim.workload.files().try_for_each(|path| host.line.provide(path))?;
                orders.push((&host.line, Order::Aim(aim.into())));
                told.push(host);
            }
        }
        order_all::<()>(orders, interrupted)?;
        // A probe shows only that one of them gets through.
        if let Some(fault) = if told.is_empty() { None } else { self.cut_off(stage, interrupted)? } {
            let hint = match stage.setup.server {
                Server::Stack(_) => {
                    "check the network between them, or name the server's NIC with --set placement.nics=NAME"
                }
                Server::Url { .. } => "check the network between them",
            };
            return Err(ProblemCode::HostFailed.because(format!("{fault}; {hint}")).into());
        }
        told.iter().for_each(|host| drop(host.line.deployment.replace(Some(stage.deployment.clone()))));
        Ok(())
    }

    /// Names a generator that cannot connect to the server although another, or the server's own host, can.
    pub(crate) fn cut_off(&self, stage: &Stage, interrupted: &AtomicBool) -> Result<Option<String>, Trouble> {
        let watcher = &self.servers[0];
        let is_witness = watcher.is_remote() || matches!(stage.setup.server, Server::Stack(_));
        if !self.is_spread() || (self.generators.len() == 1 && !is_witness) {
            return Ok(None);
        }
        let knock = |sources| Order::Ask(Query::Knock(stage.aim.replicas.clone(), sources).into());
        let from_all = || {
            let each = self.generators.iter().zip(&stage.setup.hands);
            order_all::<Option<String>>(
                each.map(|(host, hands)| (&host.line, knock(hands.sources.clone()))),
                interrupted,
            )
        };
        let faults = from_all()?;
        let others_can = || -> Result<bool, Trouble> {
            let from_within = || order_all::<Option<String>>([(&watcher.line, knock(Vec::new()))], interrupted);
            Ok(faults.contains(&None) || (is_witness && from_within()? == [None]))
        };
        if faults.iter().all(Option::is_none) || !others_can()? {
            return Ok(None);
        }
        // A server whose queue was full may have made room meanwhile.
        let lasting = self.generators.iter().zip(faults).zip(from_all()?);
        let Some((host, fault)) =
            lasting.into_iter().find_map(|((host, first), again)| Some((host, first.and(again)?)))
        else {
            return Ok(None);
        };
        host.line.deployment.take();
        Ok(Some(format!("{} {fault}", host.name)))
    }
}

pub fn on(host: &Host, mishap: Mishap) -> Mishap {
    Mishap { message: host.named(mishap.message), ..mishap }
}
