//! Chooses the NICs that serve each replica, and the CPUs that handle their interrupts.

use std::net::IpAddr;

use corewise_model::cpus::CpuList;
use corewise_model::placement::{Core, NicAssignment, PlacementPlan, nic_names};
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use corewise_model::topology::Nic;

use super::layout::{MAPPING, NICS, NicMapping, PlacementSettings, REPLICAS};
use crate::Topology;
use crate::grouping::grouped;

/// The NICs that a study uses. If there are none, it uses loopback.
pub struct Network<'a> {
    topology: &'a Topology,
    nics: Vec<AddressedInterface<'a>>,
    mapping: Option<NicMapping>,
}

/// How far a NIC is from a core.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    /// Also used when the NIC's node is unknown.
    SameNode,
    SameSocket,
    OtherSocket,
}

/// An interface with an address, and the NICs whose queues receive its packets: itself, or the ports of a bond or VLAN.
#[derive(PartialEq)]
struct AddressedInterface<'a> {
    name: &'a str,
    address: Option<IpAddr>,
    /// None if unknown, or if the ports are on several nodes.
    node: Option<usize>,
    ports: Vec<&'a Nic>,
}

impl<'a> AddressedInterface<'a> {
    /// `nic` itself or, if it has no address, the bond or VLAN above it. The error says why there is none.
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
    pub fn new(topology: &'a Topology, layout: &PlacementSettings) -> Result<Self, BadInput> {
        let named = |name: &String| match topology.nics.iter().find(|nic| nic.name == *name) {
            Some(nic) => AddressedInterface::of(topology, nic).map_err(|fault| BadInput(format!("{name} {fault}"))),
            None => Err(unknown("NIC", name, topology.nics.iter().map(|nic| nic.name.as_str()))),
        };
        let named = layout.nics.iter().map(named).collect::<Result<Vec<_>, _>>();
        let mut nics = named.map_err(|cause| cause.within(NICS))?;
        if nics.is_empty() && layout.mapping.is_some() {
            let physical = topology.nics.iter().filter(|nic| nic.device.is_some());
            nics.extend(physical.filter_map(|nic| AddressedInterface::of(topology, nic).ok()));
            if nics.is_empty() {
                return refuse!("{MAPPING} needs a NIC that is up and has an address, and this machine has none");
            }
        }
        let nics = grouped(nics, |nic| nic.name).into_iter().filter_map(|mut same| same.pop()).collect();
        Ok(Self { topology, nics, mapping: layout.mapping })
    }

    /// A sort key for the order in which the server takes cores: first sockets that a NIC can serve, and within them
    /// the NIC's node.
    pub fn preference(&self, core: &Core) -> impl Ord + use<> {
        let distances: Vec<_> = self.nics.iter().map(|nic| self.distance(nic.node, core)).collect();
        let is_served = match self.mapping {
            Some(NicMapping::Indirect) => distances.contains(&Distance::OtherSocket),
            _ => distances.iter().any(|distance| *distance != Distance::OtherSocket),
        };
        let is_indirect = self.mapping == Some(NicMapping::Indirect);
        (!is_served, core.package, distances.contains(&Distance::SameNode) == is_indirect)
    }

    /// Assigns NICs and interrupt CPUs to each replica of the plan.
    pub fn assign_nics(&self, plan: &mut PlacementPlan, generator: &CpuList) -> Result<(), BadInput> {
        let chosen = plan.replicas.iter().map(|replica| self.choose(&replica.cpus)).collect::<Result<Vec<_>, _>>()?;
        let mut beyond = Vec::new();
        for (nic, port) in self.nics.iter().flat_map(|nic| nic.ports.iter().map(move |&port| (nic, port))) {
            let mut served_replicas: Vec<_> =
                plan.replicas.iter_mut().zip(&chosen).filter(|it| it.1.contains(&nic)).collect();
            let served: CpuList = served_replicas.iter().flat_map(|(replica, _)| replica.cpus.to_vec()).collect();
            let queue_cpus = self.queue_cpus(port, &plan.server, &served, generator);
            let extra = CpuList::from_iter(queue_cpus.iter().copied()).without(&plan.server);
            beyond.extend((!extra.is_empty()).then_some((port.name.as_str(), extra)));
            let assignment =
                NicAssignment { nic: port.name.clone(), address: nic.address, node: port.node, queue_cpus };
            served_replicas.iter_mut().for_each(|(replica, _)| replica.nics.push(assignment.clone()));
        }
        for alike in grouped(beyond, |(_, extra)| extra.clone()) {
            let (names, extra) = (nic_names(alike.iter().map(|(name, _)| *name)), &alike[0].1);
            plan.notes.push(format!("The interrupts of {names} take CPU {extra}, beyond the server's cores."));
        }
        Ok(())
    }

    /// The NICs for a replica on these CPUs.
    fn choose(&self, cpus: &CpuList) -> Result<Vec<&AddressedInterface<'a>>, BadInput> {
        let distance =
            |nic: &AddressedInterface| self.topology.cores_of(cpus).map(|core| self.distance(nic.node, core)).min();
        let distances = self.nics.iter().filter_map(distance);
        let chosen = match (self.mapping, distances.clone().min(), distances.max()) {
            (Some(NicMapping::Direct), Some(Distance::OtherSocket), _) => {
                let nics = self.describe_nics();
                return refuse!("{MAPPING} is direct, but no NIC is on the socket of CPU {cpus}: {nics}");
            }
            (Some(NicMapping::Indirect), _, Some(Distance::SameNode)) => {
                return refuse!(
                    "{MAPPING} is indirect, but no NIC is on another node than CPU {cpus}: {}; \
                     it takes two nodes, and {REPLICAS} to keep each replica on one",
                    self.describe_nics()
                );
            }
            (Some(NicMapping::Indirect), _, farthest) => farthest,
            (_, nearest, _) => nearest,
        };
        Ok(self.nics.iter().filter(|nic| distance(nic) == chosen).collect())
    }

    /// The CPUs for a NIC's interrupts: the server's CPUs on the NIC's node or, if there are none, as many other CPUs
    /// of that node as the NIC serves.
    fn queue_cpus(&self, nic: &Nic, server: &CpuList, served: &CpuList, generator: &CpuList) -> Vec<usize> {
        let topology = self.topology;
        let local = topology.usable_cores().filter(|core| self.distance(nic.node, core) == Distance::SameNode);
        let local = topology.allowed.common(&local.flat_map(|core| core.cpus.to_vec()).collect());
        let spare = topology.one_per_core(&local.without(generator)).into_iter().take(served.len()).collect();
        let choices = [local.common(server), spare, served.clone()];
        choices.iter().find(|cpus| !cpus.is_empty() && !served.is_empty()).map_or(Vec::new(), |cpus| cpus.to_vec())
    }

    fn distance(&self, node: Option<usize>, core: &Core) -> Distance {
        let on_node = |core: &Core| core.node == node;
        if node.is_none() || on_node(core) {
            Distance::SameNode
        } else if self.topology.cores.iter().any(|other| on_node(other) && other.package == core.package) {
            Distance::SameSocket
        } else {
            Distance::OtherSocket
        }
    }

    fn describe_nics(&self) -> String {
        let place = |nic: &AddressedInterface| match nic.node {
            Some(node) => format!("{} is on node {node}", nic.name),
            None => format!("{} is on no particular node", nic.name),
        };
        self.nics.iter().map(place).collect::<Vec<_>>().join(", ")
    }
}
