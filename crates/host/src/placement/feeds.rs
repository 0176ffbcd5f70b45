//! Which NICs feed each replica, and which CPUs take their interrupts.

use corewise_model::cpus::CpuList;
use corewise_model::host::Nic;
use corewise_model::placement::{Core, Feed, Plan, nic_names};
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};

use super::grouped;
use super::layout::{Layout, MAPPING, Mapping, NICS, REPLICAS};
use crate::Topology;

/// The NICs that a study uses. With none, it keeps to loopback.
pub struct Network<'a> {
    topology: &'a Topology,
    nics: Vec<&'a Nic>,
    mapping: Option<Mapping>,
}

/// How far a NIC is from a core.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// Or the kernel does not tell the NIC's node.
    SameNode,
    SameSocket,
    OtherSocket,
}

impl<'a> Network<'a> {
    pub fn new(topology: &'a Topology, layout: &Layout) -> Result<Self, BadInput> {
        let fault = |nic: &Nic| match nic {
            Nic { up: false, .. } => Some("is down"),
            Nic { addresses, .. } if addresses.is_empty() && topology.is_this_host() => Some("has no address"),
            _ => None,
        };
        let named = |name: &String| match topology.nics.iter().find(|nic| nic.name == *name) {
            Some(nic) => fault(nic).map_or(Ok(nic), |fault| refuse!("{name} {fault}")),
            None => Err(unknown("NIC", name, topology.nics.iter().map(|nic| nic.name.as_str()))),
        };
        let named = layout.nics.iter().map(named).collect::<Result<Vec<_>, _>>();
        let mut nics = named.map_err(|cause| cause.within(NICS))?;
        if nics.is_empty() && layout.mapping.is_some() {
            nics.extend(topology.nics.iter().filter(|nic| nic.device.is_some() && fault(nic).is_none()));
            if nics.is_empty() {
                return refuse!("{MAPPING} needs a NIC that is up and has an address, and this machine has none");
            }
        }
        Ok(Self { topology, nics, mapping: layout.mapping })
    }

    /// The lower, the sooner the server takes this core: sockets that a NIC can feed come first, and in them its node.
    pub fn preference(&self, core: &Core) -> impl Ord + use<> {
        let reaches: Vec<_> = self.nics.iter().map(|nic| self.reach(nic, core)).collect();
        let is_fed = match self.mapping {
            Some(Mapping::Indirect) => reaches.contains(&Reach::OtherSocket),
            _ => reaches.iter().any(|reach| *reach != Reach::OtherSocket),
        };
        (!is_fed, core.package, reaches.contains(&Reach::SameNode) == (self.mapping == Some(Mapping::Indirect)))
    }

    pub fn feed(&self, plan: &mut Plan, generator: &CpuList) -> Result<(), BadInput> {
        let chosen = plan.replicas.iter().map(|replica| self.choose(&replica.cpus)).collect::<Result<Vec<_>, _>>()?;
        let mut beyond = Vec::new();
        for &nic in &self.nics {
            let mut fed: Vec<_> = plan.replicas.iter_mut().zip(&chosen).filter(|it| it.1.contains(&nic)).collect();
            let served: CpuList = fed.iter().flat_map(|(replica, _)| replica.cpus.to_vec()).collect();
            let queue_cpus = self.queue_cpus(nic, &plan.server, &served, generator);
            let extra = CpuList::from_iter(queue_cpus.iter().copied()).without(&plan.server);
            beyond.extend((!extra.is_empty()).then_some((nic.name.as_str(), extra)));
            let feed =
                Feed { nic: nic.name.clone(), address: nic.addresses.first().copied(), node: nic.node, queue_cpus };
            fed.iter_mut().for_each(|(replica, _)| replica.nics.push(feed.clone()));
        }
        for alike in grouped(beyond, |(_, extra)| extra.clone()) {
            let (names, extra) = (nic_names(alike.iter().map(|(name, _)| *name)), &alike[0].1);
            plan.notes.push(format!("The interrupts of {names} take CPU {extra}, beyond the server's cores."));
        }
        Ok(())
    }

    /// The NICs for a replica on these CPUs.
    fn choose(&self, cpus: &CpuList) -> Result<Vec<&'a Nic>, BadInput> {
        let reach = |nic: &Nic| self.topology.cores_of(cpus).map(|core| self.reach(nic, core)).min();
        let reaches = self.nics.iter().filter_map(|nic| reach(nic));
        let wanted = match (self.mapping, reaches.clone().min(), reaches.max()) {
            (Some(Mapping::Direct), Some(Reach::OtherSocket), _) => {
                return refuse!("{MAPPING} is direct, but no NIC is on the socket of CPU {cpus}: {}", self.offer());
            }
            (Some(Mapping::Indirect), _, Some(Reach::SameNode)) => {
                return refuse!(
                    "{MAPPING} is indirect, but no NIC is on another node than CPU {cpus}: {}; \
                     it takes two nodes, and {REPLICAS} to keep each replica on one",
                    self.offer()
                );
            }
            (Some(Mapping::Indirect), _, farthest) => farthest,
            (_, nearest, _) => nearest,
        };
        Ok(self.nics.iter().copied().filter(|nic| reach(nic) == wanted).collect())
    }

    /// The server's CPUs on the NIC's node. If it has none there, others of that node, as many as the NIC serves.
    fn queue_cpus(&self, nic: &Nic, server: &CpuList, served: &CpuList, generator: &CpuList) -> Vec<usize> {
        let topology = self.topology;
        let local = topology.usable_cores().filter(|core| self.reach(nic, core) == Reach::SameNode);
        let local = topology.allowed.common(&local.flat_map(|core| core.cpus.to_vec()).collect());
        let spare = topology.one_per_core(&local.without(generator)).into_iter().take(served.len()).collect();
        let choices = [local.common(server), spare, served.clone()];
        choices.iter().find(|cpus| !cpus.is_empty() && !served.is_empty()).map_or(Vec::new(), |cpus| cpus.to_vec())
    }

    fn reach(&self, nic: &Nic, core: &Core) -> Reach {
        let on_node = |core: &Core| core.node == nic.node;
        if nic.node.is_none() || on_node(core) {
            Reach::SameNode
        } else if self.topology.cores.iter().any(|other| on_node(other) && other.package == core.package) {
            Reach::SameSocket
        } else {
            Reach::OtherSocket
        }
    }

    fn offer(&self) -> String {
        let place = |nic: &&Nic| match nic.node {
            Some(node) => format!("{} is on node {node}", nic.name),
            None => format!("{} is on no particular node", nic.name),
        };
        self.nics.iter().map(place).collect::<Vec<_>>().join(", ")
    }
}
