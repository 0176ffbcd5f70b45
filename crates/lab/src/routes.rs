//! Chooses the addresses by which hosts reach each other. It reads their routing tables, and sends nothing.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::AtomicBool;

use corewise_load::common_prefix_bits;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::text::BadInput;

use crate::client::call_all;
use crate::cluster::Cluster;
use crate::host::ClusterHost;
use crate::protocol::AgentCommand;
use crate::query::{HostRoute, Query};

/// Addresses with this many leading bits in common are assumed to be on one network.
const SAME_NETWORK_BITS: u32 = 16;

/// For each host, its route to each address.
pub fn routes(hosts: &[&ClusterHost], addresses: &[IpAddr]) -> Result<Vec<Vec<HostRoute>>, CommandError> {
    let query = || Query::Routes(addresses.to_vec());
    let commands =
        hosts.iter().filter(|host| host.is_remote()).map(|host| (&host.client, AgentCommand::Query(query())));
    let mut remote = call_all(commands, &AtomicBool::new(false))?.into_iter();
    let of =
        |host: &&ClusterHost| if host.is_remote() { Ok(remote.next().unwrap_or_default()) } else { host.ask(query()) };
    hosts.iter().map(of).collect()
}

impl ClusterHost {
    /// The address to listen on for `callers`, and their source addresses. It is loopback if possible, and otherwise
    /// the address nearest to the farthest caller, on the fastest NIC.
    pub fn address_for(&self, callers: &[&ClusterHost]) -> Result<(IpAddr, BTreeSet<IpAddr>), CommandError> {
        if callers.iter().all(|caller| caller.shares_loopback(self)) {
            return Ok((Ipv4Addr::LOCALHOST.into(), [Ipv4Addr::LOCALHOST.into()].into()));
        }
        let own: Vec<_> = self.info.addresses.iter().filter(|(_, address)| !address.is_loopback()).collect();
        let routes = routes(callers, &Vec::from_iter(own.iter().map(|(_, address)| *address)))?;
        let rank = |(index, (nic, address)): (usize, &&(String, IpAddr))| {
            let source = |(caller, routes): (&&ClusterHost, &Vec<HostRoute>)| {
                // Every host with Docker has the same address on its bridge.
                routes.get(index).filter(|route| !route.is_own || caller.shares_loopback(self))?.source
            };
            let sources = callers.iter().zip(&routes).map(source).collect::<Option<BTreeSet<_>>>()?;
            let near = sources.iter().filter_map(|&source| common_prefix_bits(source, *address)).min()?;
            let speed = self.info.topology.nics.iter().find(|it| it.name == *nic).and_then(|it| it.megabits_per_second);
            Some(((near >= SAME_NETWORK_BITS, address.is_ipv4(), speed, near), *address, sources))
        };
        // Among equals the first wins, which is a NIC's primary address.
        let best = own.iter().enumerate().filter_map(rank).rev().max_by_key(|(rank, ..)| *rank);
        best.map(|(_, address, sources)| (address, sources)).ok_or_else(|| {
            let names = Vec::from_iter(callers.iter().map(|caller| &*caller.name));
            ErrorCode::HostFailed.with_message(no_route(&self.name, &names))
        })
    }
}

fn no_route(host: &str, callers: &[&str]) -> String {
    let who = match callers {
        [first, second, _, _, ..] => format!("{first}, {second} and {} other hosts all have", callers.len() - 2),
        [first, second, third] => format!("{first}, {second} and {third} all have"),
        [first, second] => format!("both {first} and {second} have"),
        _ => format!("{} has", callers.concat()),
    };
    format!("{host} has no address that {who} a route to; name its NIC with --set placement.nics=NAME")
}

impl Cluster {
    /// The source addresses of each generator: the `named` addresses that it owns, and those of the named NICs.
    pub fn sources(&self, named: &[String]) -> Result<Vec<Vec<IpAddr>>, CommandError> {
        if named.is_empty() {
            return Ok(vec![Vec::new(); self.generators.len()]);
        }
        let addresses: Vec<IpAddr> = named.iter().filter_map(|name| name.trim().parse().ok()).collect();
        let mut unused: BTreeSet<_> = named.iter().map(|name| name.trim()).collect();
        let mut all = Vec::new();
        for (host, routes) in self.generators.iter().zip(routes(&Vec::from_iter(&self.generators), &addresses)?) {
            let stands_for = |name: &str| match name.parse() {
                Ok(ip) => {
                    Vec::from_iter(addresses.iter().zip(&routes).find(|it| *it.0 == ip && it.1.is_own).map(|_| ip))
                }
                Err(_) => host.info.addresses.iter().filter(|(nic, _)| nic == name).map(|(_, ip)| *ip).collect(),
            };
            unused.retain(|name| stands_for(name).is_empty());
            all.push(named.iter().flat_map(|name| stands_for(name.trim())).collect::<Vec<IpAddr>>());
        }
        match (unused.first(), self.generators.iter().zip(&all).find(|(_, own)| own.is_empty())) {
            (Some(name), _) => Err(BadInput(format!("--source: no generator has an address or a NIC '{name}'")).into()),
            (_, Some((host, _))) => Err(BadInput(format!("--source names nothing that {} has", host.name)).into()),
            _ => Ok(all),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_callers_makes_a_sentence() {
        let callers = ["a", "b", "c", "d", "e"];
        for (count, who) in
            [(1, "a has"), (2, "both a and b have"), (3, "a, b and c all have"), (5, "a, b and 3 other hosts all have")]
        {
            let message = no_route("web", &callers[..count]);
            assert!(message.starts_with(&format!("web has no address that {who} a route to;")), "{message}");
        }
    }
}
