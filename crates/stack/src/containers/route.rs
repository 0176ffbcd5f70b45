//! How load reaches a container: at its own address if possible, since a published port may be served by a proxy.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use procfs::process::Process;

use super::container::Container;
use super::inspect::{Inspected, Network};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Where the engine has published the container's `port` on `ip`.
pub fn published(inspected: &Inspected, ip: IpAddr, port: u16) -> Option<SocketAddr> {
    let bindings = inspected.network_settings.ports.get(&format!("{port}/tcp"))?.as_ref()?;
    Some(SocketAddr::new(ip, bindings.first()?.host_port.parse().ok()?))
}

/// The container's own address, if connections to it from this host arrive in that container.
///
/// A rootless engine's networks are not this host's, and their addresses may belong to some other machine or container.
/// So nothing is sent unless this host is the network's gateway.
pub fn direct(inspected: &Inspected, port: u16) -> Option<SocketAddr> {
    let (init, own) = (Process::new(Container::of(inspected).pid()?).ok()?, corewise_host::addresses());
    let reaches = |network: &Network| {
        let (gateway, ip) = (network.gateway.parse::<IpAddr>().ok()?, network.address.parse().ok()?);
        let address = own.iter().any(|(_, own)| *own == gateway).then_some(SocketAddr::new(ip, port))?;
        let connection = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok()?;
        let source = connection.local_addr().ok()?;
        let mut peers = [init.tcp(), init.tcp6()].into_iter().flatten().flatten().map(|socket| socket.remote_address);
        peers.any(|peer| (peer.ip().to_canonical(), peer.port()) == (source.ip(), source.port())).then_some(address)
    };
    inspected.network_settings.networks.values().find_map(reaches)
}
