//! Chooses the source addresses of connections.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Linux has 28,232 local ports for each pair of addresses, and is slow to find a free one once half are taken.
const PORTS_PER_ADDRESS: usize = 12_000;
const MAX_ON_LOOPBACK: usize = 250;

/// The source addresses to rotate through for `target`: those `given` that are closest to it. With none the kernel
/// chooses, unless the load will hold too many `ports` on loopback for one address.
pub fn source_addresses_for(target: SocketAddr, given: &[IpAddr], ports: usize) -> Vec<IpAddr> {
    if given.is_empty() && target.is_ipv4() && target.ip().is_loopback() && ports > PORTS_PER_ADDRESS {
        let count = ports.div_ceil(PORTS_PER_ADDRESS).min(MAX_ON_LOOPBACK) as u32;
        return (0..count).map(|index| Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + index).into()).collect();
    }
    let closeness = |&source: &IpAddr| common_prefix_bits(source, target.ip());
    let nearest = given.iter().filter_map(closeness).max();
    given.iter().copied().filter(|source| nearest.is_some() && closeness(source) == nearest).collect()
}

/// The length of the common prefix of two addresses of one family, up to that of a usual subnet.
pub fn common_prefix_bits(one: IpAddr, other: IpAddr) -> Option<u32> {
    match (one, other) {
        (IpAddr::V4(one), IpAddr::V4(other)) => Some((one.to_bits() ^ other.to_bits()).leading_zeros().min(24)),
        (IpAddr::V6(one), IpAddr::V6(other)) => Some((one.to_bits() ^ other.to_bits()).leading_zeros().min(64)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn towards(target: &str, given: &str, ports: usize) -> String {
        let given: Vec<_> = given.split_whitespace().map(|address| address.parse().unwrap()).collect();
        let chosen = super::source_addresses_for(target.parse().unwrap(), &given, ports);
        Vec::from_iter(chosen.iter().map(IpAddr::to_string)).join(" ")
    }

    #[test]
    fn each_target_gets_the_sources_of_its_subnet() {
        let given = "10.0.1.5 10.0.1.200 10.0.2.5 fd00::5";
        assert_eq!(towards("10.0.1.4:80", given, 0), "10.0.1.5 10.0.1.200");
        assert_eq!(towards("10.0.2.4:80", given, 0), "10.0.2.5");
        assert_eq!(towards("[fd00::4]:80", given, 0), "fd00::5");
    }

    #[test]
    fn many_connections_over_loopback_get_more_addresses() {
        assert_eq!(towards("127.0.0.1:80", "", 12_000), "");
        assert_eq!(towards("127.0.0.1:80", "", 30_000), "127.0.0.1 127.0.0.2 127.0.0.3");
        assert_eq!(towards("10.0.0.1:80", "", 30_000), "");
    }
}
