//! Places server and generators on the CPUs of all hosts. Hosts that share a kernel, as containers do, get separate
//! CPUs.

use std::net::IpAddr;

use corewise_host::{PlacementRequest, PlacementSettings, ServerLocation};
use corewise_load::GeneratorResources;
use corewise_model::cpus::CpuList;
use corewise_model::placement::PlacementPlan;
use corewise_model::refuse;
use corewise_model::results::CommandError;
use corewise_model::run::HostMetadata;
use corewise_model::text::BadInput;
use corewise_model::units::Count;

use crate::cluster::Cluster;
use crate::host::ClusterHost;
use crate::routes::routes;
use crate::setup::DeploymentSetup;

pub struct ClusterPlacement {
    /// The plan of each server host, or None if it is left idle. The first is never idle.
    pub plans: Vec<Option<PlacementPlan>>,
    /// The event loops of each generator.
    pub generators: Vec<GeneratorResources>,
}

impl Cluster {
    /// The number of hosts that clients call. The cores of `request` are the total over all of them.
    pub fn front_end_count(&self, request: &PlacementRequest) -> Result<usize, BadInput> {
        let named = self.servers.iter().filter(|host| host.tiers.is_empty()).count();
        let used = request.layout.hosts.map_or(named, |Count(hosts)| hosts as usize);
        match request.cores {
            _ if used > named => refuse!("placement.hosts is {used}, but --on names {named} for the stack"),
            Some(cores) if cores % used != 0 => {
                refuse!(
                    "--cores {cores} counts over all {used} hosts, which get equal load, so it must be a multiple of {used}"
                )
            }
            _ => Ok(used),
        }
    }

    /// What `request` asks of the first host.
    pub fn first_request(&self, request: &PlacementRequest) -> Result<PlacementRequest, BadInput> {
        Ok(self.request_of(&self.servers[0], request, self.front_end_count(request)?))
    }

    fn request_of(&self, host: &ClusterHost, request: &PlacementRequest, front_ends: usize) -> PlacementRequest {
        let is_dedicated = !self.generators.iter().any(|generator| generator.shares_kernel(host));
        let has_own_quota = !self.generators.iter().any(|generator| generator.shares_quota(host));
        let mut own = PlacementRequest {
            is_dedicated,
            has_own_quota,
            cores: request.cores.map(|cores| cores / front_ends),
            ..request.clone()
        };
        if is_dedicated {
            own.generator_cpus = None;
        }
        if !host.tiers.is_empty() {
            let layout = PlacementSettings::default();
            own = PlacementRequest { cores: None, quota: None, server_cpus: None, layout, ..own };
        }
        own
    }

    /// Places a stack that corewise starts.
    pub fn place(&self, request: &PlacementRequest) -> Result<ClusterPlacement, BadInput> {
        let (front_ends, mut plans) = (self.front_end_count(request)?, Vec::new());
        for (index, host) in self.servers.iter().enumerate() {
            let (own, topology) = (self.request_of(host, request, front_ends), &host.info.topology);
            let taken: CpuList = self.plans_beside(host, &plans).iter().flat_map(|plan| plan.server.to_vec()).collect();
            let rest = topology.clone().within(&topology.allowed().without(&taken));
            let plan = || corewise_host::plan(&rest, &own).or_else(|_| corewise_host::plan(topology, &own));
            let plan = (index < front_ends || !host.tiers.is_empty()).then(plan).transpose();
            plans.push(plan.map_err(|BadInput(cause)| BadInput(host.named(cause)))?);
        }
        let loops = self.assign_loops(request, |host, request| {
            let has_own_quota = !self.servers.iter().any(|server| server.shares_quota(host));
            let request = PlacementRequest { has_own_quota, ..request.clone() };
            corewise_host::loops_beside(&host.info.topology, &request, &self.plans_beside(host, &plans))
        })?;
        for (host, plan) in self.servers.iter().zip(&mut plans).filter_map(|(host, plan)| Some((host, plan.as_mut()?)))
        {
            plan.loops = self.loops_beside(host, &loops);
            let cores = plan.cores.iter().filter(|core| core.holds_any(&plan.server));
            plan.shared = CpuList::from_iter(cores.flat_map(|core| core.cpus.to_vec())).common(&plan.generator_cpus());
        }
        Ok(self.placement(plans, loops))
    }

    /// Places the generators around a server that is already running at these addresses.
    pub fn place_around(
        &self,
        request: &PlacementRequest,
        addresses: &[IpAddr],
    ) -> Result<ClusterPlacement, CommandError> {
        let (hosts, first_server): (Vec<_>, _) = (self.hosts().collect(), &self.servers[0]);
        let is_apart = |generator: &&ClusterHost| first_server.is_remote() && !generator.shares_loopback(first_server);
        if let Some(generator) =
            self.generators.iter().find(is_apart).filter(|_| addresses.iter().any(IpAddr::is_loopback))
        {
            let cause = format!("to {}, that URL is its own host and not {}", generator.name, first_server.name);
            return Err(BadInput(cause + "; write the address by which it reaches the server").into());
        }
        let owns = routes(&hosts, addresses)?.into_iter().map(|routes| routes.iter().any(|route| route.is_own));
        // Every host has its own loopback, and it is the generators that connect to it.
        let may_own = |host: &ClusterHost| {
            self.generators.iter().any(|it| it.shares_loopback(host)) || !addresses.iter().any(IpAddr::is_loopback)
        };
        let owners = hosts.iter().zip(owns).filter(|(host, owns)| *owns && may_own(host)).map(|(host, _)| *host);
        let owners: Vec<_> = owners.chain(first_server.is_remote().then_some(first_server)).collect();
        let plan = |host: &ClusterHost, request: &PlacementRequest| {
            let is_local = owners.iter().any(|owner| owner.shares_kernel(host));
            let server = if is_local { ServerLocation::Local } else { ServerLocation::Remote };
            let server_cpus = request.server_cpus.clone().filter(|_| is_local || owners.is_empty());
            corewise_host::plan(&host.info.topology, &PlacementRequest { server, server_cpus, ..request.clone() })
        };
        let loops = self.assign_loops(request, |host, request| plan(host, request).map(|plan| plan.loops))?;
        let own = match self.generators.iter().find(|generator| generator.shares_kernel(first_server)) {
            Some(generator) => {
                PlacementPlan { loops: self.loops_beside(first_server, &loops), ..plan(generator, request)? }
            }
            None => PlacementPlan { cores: first_server.info.topology.cores.clone(), ..PlacementPlan::default() },
        };
        Ok(self.placement(vec![Some(own)], loops))
    }

    /// The CPUs of each generator's event loops. Generators with the same CPUs divide what `plan` returns among them.
    fn assign_loops(
        &self,
        request: &PlacementRequest,
        plan: impl Fn(&ClusterHost, &PlacementRequest) -> Result<Vec<usize>, BadInput>,
    ) -> Result<Vec<Vec<usize>>, BadInput> {
        let of_generator = |(index, host): (usize, &ClusterHost)| {
            let is_peer =
                |other: &&ClusterHost| other.shares_kernel(host) && other.info.metadata.cpus == host.info.metadata.cpus;
            let [rank, peers] =
                [&self.generators[..index], &self.generators].map(|it| it.iter().filter(is_peer).count());
            let threads = request.threads.map(|threads| threads * peers);
            let all = plan(host, &PlacementRequest { threads, ..request.clone() })
                .map_err(|cause| BadInput(host.named(cause)))?;
            // More event loops than its quota has CPUs would only be throttled.
            let quota = host.info.topology.cpu_quota().filter(|_| threads.is_none());
            let max = quota.map_or(usize::MAX, |quota| quota.ceil() as usize);
            Ok(all.iter().copied().skip(rank % all.len().max(1)).step_by(peers).take(max.max(1)).collect())
        };
        self.generators.iter().enumerate().map(of_generator).collect()
    }

    fn placement(&self, mut plans: Vec<Option<PlacementPlan>>, loops: Vec<Vec<usize>>) -> ClusterPlacement {
        let resources = |((host, cpus), speed): ((&ClusterHost, &Vec<usize>), &f64)| {
            let all = self.loops_beside(host, &loops);
            let sharers = cpus.iter().map(|cpu| all.iter().filter(|other| *other == cpu).count()).max().unwrap_or(1);
            let (quota, descriptors) = (host.info.topology.cpu_quota(), host.info.environment.descriptors);
            let time = quota.map_or(1.0, |quota| quota / cpus.len() as f64).min(1.0 / sharers as f64);
            let is_apart = self.plans_beside(host, &plans).iter().all(|plan| plan.shared.is_empty());
            let has_dedicated_cpus = is_apart && sharers == 1 && quota.is_none();
            GeneratorResources { cpus: cpus.clone(), speed: speed * time, descriptors, has_dedicated_cpus }
        };
        let generators: Vec<_> = self.generators.iter().zip(&loops).zip(&self.speeds).map(resources).collect();
        let notes = self.notes(&plans, &generators);
        plans.iter_mut().flatten().take(1).for_each(|first| first.notes.extend(notes.clone()));
        ClusterPlacement { plans, generators }
    }

    /// Notes on the other hosts, to be shown with the first host's plan.
    fn notes(&self, plans: &[Option<PlacementPlan>], generators: &[GeneratorResources]) -> Vec<String> {
        let server = |(host, plan): (&ClusterHost, &Option<PlacementPlan>)| {
            let tiers = Vec::from_iter(host.tiers.clone());
            let part = if tiers.is_empty() { "the stack".to_owned() } else { tiers.join(" and ") };
            let cpus = &plan.as_ref()?.server;
            (!cpus.is_empty()).then(|| format!("{} runs {part} on CPU {cpus}.", host.name))
        };
        let whole: f64 = generators.iter().map(|resources| resources.speed * resources.cpus.len() as f64).sum();
        let generator = |(host, resources): (&ClusterHost, &GeneratorResources)| {
            let (share, cpus) =
                (resources.speed * resources.cpus.len() as f64 / whole, CpuList::from_iter(resources.cpus.clone()));
            format!("{} sends about {:.0}% of the load from CPU {cpus}.", host.name, 100.0 * share)
        };
        let servers = self.servers.iter().zip(plans).filter_map(server);
        let generators = self.generators.iter().zip(generators).map(generator);
        servers.chain(generators).filter(|_| self.has_remote_hosts()).collect()
    }

    /// Two hosts of the server whose plans have CPUs in common, and those CPUs.
    pub fn overlapping<'a>(
        &self,
        plans: impl Iterator<Item = Option<&'a PlacementPlan>>,
    ) -> Option<(&ClusterHost, &ClusterHost, CpuList)> {
        let used: Vec<_> =
            self.servers.iter().zip(plans).filter_map(|(host, plan)| Some((host, &plan?.server))).collect();
        let pairs =
            used.iter().enumerate().flat_map(|(index, one)| used[..index].iter().map(move |other| (other, one)));
        let beside = pairs.filter(|(one, other)| one.0.shares_kernel(other.0));
        beside.map(|(one, other)| (one.0, other.0, one.1.common(other.1))).find(|(.., cpus)| !cpus.is_empty())
    }

    fn plans_beside<'a>(&self, host: &ClusterHost, plans: &'a [Option<PlacementPlan>]) -> Vec<&'a PlacementPlan> {
        let beside = self.servers.iter().zip(plans).filter(|(other, _)| other.shares_kernel(host));
        beside.flat_map(|(_, plan)| plan).collect()
    }

    fn loops_beside(&self, host: &ClusterHost, loops: &[Vec<usize>]) -> Vec<usize> {
        let beside = self.generators.iter().zip(loops).filter(|(other, _)| other.shares_kernel(host));
        let mut cpus: Vec<_> = beside.flat_map(|(_, cpus)| cpus.clone()).collect();
        cpus.sort_unstable();
        cpus
    }

    /// The metadata of each host that takes part, with its CPUs in `setup`.
    pub fn metadata(&self, setup: &DeploymentSetup) -> Vec<HostMetadata> {
        let of = |host: &ClusterHost| HostMetadata { name: host.name.clone(), ..host.info.metadata.clone() };
        let server = |(host, plan): (&ClusterHost, Option<&PlacementPlan>)| {
            let server_cpus = plan.map(|plan| plan.server.clone()).unwrap_or_default();
            (host.is_remote() || !server_cpus.is_empty()).then(|| HostMetadata { server_cpus, ..of(host) })
        };
        let mut all: Vec<_> = self.servers.iter().zip(setup.plans()).filter_map(server).collect();
        for (host, generator) in self.generators.iter().zip(&setup.generators) {
            let generator_cpus = generator.resources.cpus.iter().copied().collect();
            match all.iter_mut().find(|metadata| metadata.name == host.name) {
                Some(metadata) => metadata.generator_cpus = generator_cpus,
                None => all.push(HostMetadata { generator_cpus, ..of(host) }),
            }
        }
        all
    }
}
