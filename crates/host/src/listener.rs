//! Finds the process of a running server from where it listens.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use crate::process;

/// The starts of the names of programs that only pass connections on, so that their CPU use is not the server's.
const FORWARDERS: [&str; 25] = [
    "cloudflared",
    "conmon",
    "docker",
    "envoy",
    "ghostunnel",
    "gvproxy",
    "haproxy",
    "inetd",
    "kube-proxy",
    "kubectl",
    "ncat",
    "passt",
    "pasta",
    "qemu",
    "rinetd",
    "rootless",
    "slirp4netns",
    "socat",
    "ssh",
    "stunnel",
    "systemd-socket",
    "toxiproxy",
    "traefik",
    "varnish",
    "xinetd",
];
/// Programs that may serve requests themselves, or pass them to an application that is not their child.
const WEB_SERVERS: [&str; 7] = ["apache2", "caddy", "h2o", "httpd", "lighttpd", "nginx", "openresty"];

/// The process that, with its descendants, serves these addresses of this host. The error says why that is uncertain.
pub fn at_addresses(addresses: &[SocketAddr]) -> Result<i32, String> {
    let listening = tcp_listeners();
    server_of(&addresses.iter().flat_map(|address| accepting(&listening, *address)).collect())
}

/// Like [`at_addresses`], for a Unix socket.
pub fn at_path(path: &Path) -> Result<i32, String> {
    const ACCEPTS_CONNECTIONS: &str = "00010000";
    let wanted = fs::canonicalize(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let socket = |line: &str| {
        let (fields, name) = line.split_at(line.find(" /")?);
        let mut fields = fields.split_whitespace();
        let (flags, inode) = (fields.nth(3)?, fields.nth(2)?);
        (flags == ACCEPTS_CONNECTIONS && fs::canonicalize(&name[1..]).ok()? == wanted).then(|| link(inode))
    };
    server_of(&String::from_utf8_lossy(&table).lines().filter_map(socket).collect())
}

/// The name of the process, if it is a web server that may stand in front of the application.
pub fn web_server_name(pid: i32) -> Option<String> {
    process::name(pid).filter(|name| WEB_SERVERS.contains(&name.as_str()))
}

/// The listening TCP sockets of this network namespace, each with its link in /proc/PID/fd.
pub fn tcp_listeners() -> Vec<(SocketAddr, PathBuf)> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    tables.flat_map(|table| parse_listeners(BufReader::new(table))).collect()
}

/// The listening sockets in /proc/net/tcp or /proc/net/tcp6.
pub fn parse_listeners(table: impl BufRead) -> Vec<(SocketAddr, PathBuf)> {
    const LISTEN: &str = "0A";
    let lines = table.lines().map_while(Result::ok).skip(1);
    // Listeners come first, and after a trial the rest can be tens of thousands of lines.
    let listening = lines.take_while(|line| line.split_whitespace().nth(3) == Some(LISTEN));
    let socket = |line: String| {
        let mut fields = line.split_whitespace();
        let ((ip, port), inode) = (fields.nth(1)?.split_once(':')?, fields.nth(7)?);
        Some((SocketAddr::new(parse_ip(ip)?, u16::from_str_radix(port, 16).ok()?), link(inode)))
    };
    listening.filter_map(socket).collect()
}

/// The kernel prints an address as 32-bit words in the host's byte order.
fn parse_ip(hex: &str) -> Option<IpAddr> {
    let word = |at| Some(u32::from_str_radix(hex.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..hex.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let v6 = || <[u8; 16]>::try_from(&bytes[..]).map(|bytes| IpAddr::from(bytes).to_canonical());
    <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from).or_else(|_| v6()).ok()
}

fn link(inode: &str) -> PathBuf {
    format!("socket:[{inode}]").into()
}

/// The sockets that a connection to `address` reaches: those bound to it, or else those bound to a wildcard.
fn accepting(listening: &[(SocketAddr, PathBuf)], address: SocketAddr) -> Vec<PathBuf> {
    let choices: Vec<IpAddr> = match address.ip().to_canonical() {
        IpAddr::V4(ip) => {
            let ip = if ip.is_unspecified() { Ipv4Addr::LOCALHOST } else { ip };
            vec![ip.into(), Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]
        }
        IpAddr::V6(ip) => {
            vec![if ip.is_unspecified() { Ipv6Addr::LOCALHOST } else { ip }.into(), Ipv6Addr::UNSPECIFIED.into()]
        }
    };
    let bound_to = |ip| {
        let sockets = listening.iter().filter(|(bound, _)| *bound == SocketAddr::new(ip, address.port()));
        sockets.map(|(_, link)| link.clone()).collect::<Vec<_>>()
    };
    choices.into_iter().map(bound_to).find(|sockets| !sockets.is_empty()).unwrap_or_default()
}

/// The processes that hold any of `sockets`, each with those that it holds.
fn holders(sockets: &BTreeSet<PathBuf>) -> BTreeMap<i32, Vec<PathBuf>> {
    let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    let held = |pid: i32| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        let links = descriptors.flat_map(|descriptor| fs::read_link(descriptor.path()));
        (pid, links.filter(|link| sockets.contains(link)).collect::<Vec<_>>())
    };
    // systemd keeps a copy of each socket that it opened for a service.
    let is_holder =
        |(pid, held): &(i32, Vec<_>)| !held.is_empty() && process::name(*pid).is_none_or(|it| it != "systemd");
    pids.map(held).filter(is_holder).collect()
}

fn parent(pid: i32) -> Option<i32> {
    Some(procfs::process::Process::new(pid).ok()?.stat().ok()?.ppid).filter(|&parent| parent > 0)
}

/// The process and its ancestors, nearest first.
fn lineage(pid: i32) -> impl Iterator<Item = i32> {
    // Process ids that are reused during the walk could form a cycle.
    const MAX_DEPTH: usize = 256;
    std::iter::successors(Some(pid), |&pid| parent(pid)).take(MAX_DEPTH)
}

fn server_of(sockets: &BTreeSet<PathBuf>) -> Result<i32, String> {
    if sockets.is_empty() {
        return Err("no listening socket of this host matches it".to_owned());
    }
    let holders = holders(sockets);
    if holders.values().flatten().collect::<BTreeSet<_>>().len() < sockets.len() {
        return Err("the process that listens belongs to another user or container".to_owned());
    }
    let is_forwarder = |name: &String| FORWARDERS.iter().any(|start| name.starts_with(start));
    if let Some(name) = holders.keys().filter_map(|&pid| process::name(pid)).find(is_forwarder) {
        return Err(format!("the process that listens is {name}, which only forwards connections"));
    }
    let is_topmost = |pid: &i32| !lineage(*pid).skip(1).any(|ancestor| holders.contains_key(&ancestor));
    let server = match Vec::from_iter(holders.keys().copied().filter(is_topmost))[..] {
        [only] => only,
        ref several => master_of(several).ok_or("several unrelated processes listen there")?,
    };
    if server == 1 || lineage(std::process::id().cast_signed()).any(|own| own == server) {
        return Err(format!("the server would be process {server}, which is init or started corewise"));
    }
    Ok(server)
}

/// The parent of workers that each opened their own socket. It must run their program, unlike a shell or a supervisor.
fn master_of(workers: &[i32]) -> Option<i32> {
    let program = |pid: i32| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let master = parent(*workers.first()?)?;
    let own = program(master)?;
    workers.iter().all(|&pid| parent(pid) == Some(master) && program(pid).as_ref() == Some(&own)).then_some(master)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixListener;
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// A process that holds a socket as its standard error, until it is dropped.
    struct Holder(Child);

    impl Holder {
        fn start(program: impl AsRef<Path>, socket: impl Into<OwnedFd>) -> Self {
            Self(Command::new(program.as_ref()).stdin(Stdio::piped()).stderr(socket.into()).spawn().unwrap())
        }

        fn pid(&self) -> Result<i32, String> {
            Ok(self.0.id().cast_signed())
        }
    }

    impl Drop for Holder {
        fn drop(&mut self) {
            self.0.wait().unwrap();
        }
    }

    fn bind(address: &str) -> (SocketAddr, TcpListener) {
        let socket = TcpListener::bind(address).unwrap();
        (socket.local_addr().unwrap(), socket)
    }

    #[test]
    fn a_listener_is_found_only_where_it_is_certain() {
        let (first, socket) = bind("127.0.0.1:0");
        assert!(at_addresses(&[first]).unwrap_err().contains("started corewise"));
        let one = Holder::start("cat", socket);
        let (second, socket) = bind(&format!("127.0.0.2:{}", first.port()));
        let other = Holder::start("cat", socket);
        assert_eq!([at_addresses(&[first]), at_addresses(&[second])], [one.pid(), other.pid()]);
        assert!(at_addresses(&[first, second]).unwrap_err().contains("unrelated"));
        assert!(at_addresses(&[([127, 0, 0, 3], first.port()).into()]).unwrap_err().contains("no listening socket"));

        let folder = tempfile::tempdir().unwrap();
        let (path, proxy) = (folder.path().join("a b.sock"), folder.path().join("docker-proxy"));
        let local = Holder::start("cat", UnixListener::bind(&path).unwrap());
        assert_eq!(at_path(&path), local.pid());

        std::os::unix::fs::symlink("/bin/cat", &proxy).unwrap();
        let (forwarded, socket) = bind("127.0.0.1:0");
        let _proxy = Holder::start(proxy, socket);
        assert!(at_addresses(&[forwarded]).unwrap_err().contains("docker-proxy, which only forwards"));
    }

    #[test]
    fn a_wildcard_accepts_what_no_other_socket_does() {
        let listening = [("127.0.0.1:80", "exact"), ("0.0.0.0:80", "any"), ("[::]:81", "dual")]
            .map(|(address, name)| (address.parse().unwrap(), name.into()));
        for (address, name) in [("127.0.0.1:80", "exact"), ("127.0.0.2:80", "any"), ("127.0.0.1:81", "dual")] {
            assert_eq!(accepting(&listening, address.parse().unwrap()), [PathBuf::from(name)]);
        }
        assert!(accepting(&listening, "[::1]:80".parse().unwrap()).is_empty());
    }
}
