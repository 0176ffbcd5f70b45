//! Which NICs feed each replica, and which CPUs take their interrupts.

use std::net::IpAddr;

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
    nics: Vec<Interface<'a>>,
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

/// An interface with an address, and the NICs whose queues take its packets: itself, or the ports of a bond or a VLAN.
#[derive(PartialEq)]
struct Interface<'a> {
    name: &'a str,
    address: Option<IpAddr>,
    /// None if the kernel does not tell, or if its ports are on several.
    node: Option<usize>,
    ports: Vec<&'a Nic>,
}

impl<'a> Interface<'a> {
    /// The one that `nic` is or, if `nic` has no address, is a part of. The error says why there is none.
    fn of(topology: &'a Topology, nic: &'a Nic) -> Result<Self, &'static str> {
        let is_above =
            |other: &&Nic| other.ports.contains(&nic.name) || (!nic.ports.is_empty() && other.ports == nic.ports);
        let above = topology.nics.iter().filter(is_above).filter(|other| other.up);
        let addressed = [nic].into_iter().chain(above.clone()).find(|it| !it.addresses.is_empty());
        let top = match addressed {
            _ if !nic.up => return Err("is down"),
            Some(top) => top,
            None if topology.is_this_host() => return Err("has no address"),
            // A dump has no addresses.
            None => above.clone().next().unwrap_or(nic),
        };
        let mut ports: Vec<_> = topology.nics.iter().filter(|it| it.up && top.ports.contains(&it.name)).collect();
        if ports.is_empty() {
            ports.push(top);
        }
        let node = ports[0].node.filter(|&node| ports.iter().all(|port| port.node == Some(node)));
        Ok(Self { name: &top.name, address: top.addresses.first().copied(), node, ports })
    }
}

impl<'a> Network<'a> {
    pub fn new(topology: &'a Topology, layout: &Layout) -> Result<Self, BadInput> {
        let named = |name: &String| match topology.nics.iter().find(|nic| nic.name == *name) {
            Some(nic) => Interface::of(topology, nic).map_err(|fault| BadInput(format!("{name} {fault}"))),
            None => Err(unknown("NIC", name, topology.nics.iter().map(|nic| nic.name.as_str()))),
        };
        let named = layout.nics.iter().map(named).collect::<Result<Vec<_>, _>>();
        let mut nics = named.map_err(|cause| cause.within(NICS))?;
        if nics.is_empty() && layout.mapping.is_some() {
            let physical = topology.nics.iter().filter(|nic| nic.device.is_some());
            nics.extend(physical.filter_map(|nic| Interface::of(topology, nic).ok()));
            if nics.is_empty() {
                return refuse!("{MAPPING} needs a NIC that is up and has an address, and this machine has none");
            }
        }
        let nics = grouped(nics, |nic| nic.name).into_iter().filter_map(|mut same| same.pop()).collect();
        Ok(Self { topology, nics, mapping: layout.mapping })
    }

    /// The lower, the sooner the server takes this core: sockets that a NIC can feed come first, and in them its node.
    pub fn preference(&self, core: &Core) -> impl Ord + use<> {
        let reaches: Vec<_> = self.nics.iter().map(|nic| self.reach(nic.node, core)).collect();
        let is_fed = match self.mapping {
            Some(Mapping::Indirect) => reaches.contains(&Reach::OtherSocket),
            _ => reaches.iter().any(|reach| *reach != Reach::OtherSocket),
        };
        (!is_fed, core.package, reaches.contains(&Reach::SameNode) == (self.mapping == Some(Mapping::Indirect)))
    }

    pub fn feed(&self, plan: &mut Plan, generator: &CpuList) -> Result<(), BadInput> {
        let chosen = plan.replicas.iter().map(|replica| self.choose(&replica.cpus)).collect::<Result<Vec<_>, _>>()?;
        let mut beyond = Vec::new();
        for (nic, port) in self.nics.iter().flat_map(|nic| nic.ports.iter().map(move |&port| (nic, port))) {
            let mut fed: Vec<_> = plan.replicas.iter_mut().zip(&chosen).filter(|it| it.1.contains(&nic)).collect();
            let served: CpuList = fed.iter().flat_map(|(replica, _)| replica.cpus.to_vec()).collect();
            let queue_cpus = self.queue_cpus(port, &plan.server, &served, generator);
            let extra = CpuList::from_iter(queue_cpus.iter().copied()).without(&plan.server);
            beyond.extend((!extra.is_empty()).then_some((port.name.as_str(), extra)));
            let feed = Feed { nic: port.name.clone(), address: nic.address, node: port.node, queue_cpus };
            fed.iter_mut().for_each(|(replica, _)| replica.nics.push(feed.clone()));
        }
        for alike in grouped(beyond, |(_, extra)| extra.clone()) {
            let (names, extra) = (nic_names(alike.iter().map(|(name, _)| *name)), &alike[0].1);
            plan.notes.push(format!("The interrupts of {names} take CPU {extra}, beyond the server's cores."));
        }
        Ok(())
    }

    /// The NICs for a replica on these CPUs.
    fn choose(&self, cpus: &CpuList) -> Result<Vec<&Interface<'a>>, BadInput> {
        let reach = |nic: &Interface| self.topology.cores_of(cpus).map(|core| self.reach(nic.node, core)).min();
        let reaches = self.nics.iter().filter_map(reach);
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
        Ok(self.nics.iter().filter(|nic| reach(nic) == wanted).collect())
    }

    /// The server's CPUs on the NIC's node. If it has none there, others of that node, as many as the NIC serves.
    fn queue_cpus(&self, nic: &Nic, server: &CpuList, served: &CpuList, generator: &CpuList) -> Vec<usize> {
        let topology = self.topology;
        let local = topology.usable_cores().filter(|core| self.reach(nic.node, core) == Reach::SameNode);
        let local = topology.allowed.common(&local.flat_map(|core| core.cpus.to_vec()).collect());
        let spare = topology.one_per_core(&local.without(generator)).into_iter().take(served.len()).collect();
        let choices = [local.common(server), spare, served.clone()];
        choices.iter().find(|cpus| !cpus.is_empty() && !served.is_empty()).map_or(Vec::new(), |cpus| cpus.to_vec())
    }

    fn reach(&self, node: Option<usize>, core: &Core) -> Reach {
        let on_node = |core: &Core| core.node == node;
        if node.is_none() || on_node(core) {
            Reach::SameNode
        } else if self.topology.cores.iter().any(|other| on_node(other) && other.package == core.package) {
            Reach::SameSocket
        } else {
            Reach::OtherSocket
        }
    }

    fn offer(&self) -> String {
        let place = |nic: &Interface| match nic.node {
            Some(node) => format!("{} is on node {node}", nic.name),
            None => format!("{} is on no particular node", nic.name),
        };
        self.nics.iter().map(place).collect::<Vec<_>>().join(", ")
    }
}
