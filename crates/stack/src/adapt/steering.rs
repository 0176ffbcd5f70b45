//! Steers new connections from the public address to a deployment's own ports, with nftables.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

const TIMEOUT: Duration = Duration::from_secs(5);
const CHAINS: [&str; 2] = ["output", "prerouting"];

/// The nftables rules. The kernel removes them when their owning `nft` exits, which it does when its input closes. So
/// they disappear even if this process is killed.
pub struct Steering {
    nft: Child,
    public: SocketAddr,
    /// The table's family and name.
    table: String,
    changes: u64,
    /// Bound but not listening. It keeps other programs off the address, since no client would reach them there.
    _claim: Socket,
}

impl Steering {
    pub fn new(public: SocketAddr) -> io::Result<Self> {
        let claim = claim(public)?;
        let table = format!("{} corewise_{}", family(public), std::process::id());
        let chains = CHAINS.map(|hook| format!("chain {hook} {{ type nat hook {hook} priority -100; }};")).join(" ");
        let definition = format!("add table {table} {{ flags owner; {chains} }}");
        nft(&["--check", &definition])?;
        // Its own process group lets it survive Ctrl-C, so that the last requests can finish.
        let mut owner = Command::new("nft");
        let nft = owner.arg("--interactive").stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn()?;
        let mut steering = Self { nft, public, table, changes: 0, _claim: claim };
        steering.send(&definition)?;
        Ok(steering)
    }

    /// Sends new connections to `ports` round-robin, or refuses them if there is none. Returns once the change is live.
    pub fn steer(&mut self, ports: &[u16]) -> io::Result<()> {
        self.changes += 1;
        let (table, mark) = (self.table.clone(), format!("comment \"change {}\"", self.changes));
        let (rule, flush) = (self.rule(ports), |chain| format!("flush chain {table} {chain};"));
        // One line is one transaction, so no connection meets an empty chain.
        self.send(&CHAINS.map(|chain| format!("{} add rule {table} {chain} {rule} {mark};", flush(chain))).join(" "))?;
        let began = Instant::now();
        while !nft(&[&format!("list table {table}")]).is_ok_and(|rules| rules.contains(&mark)) {
            if began.elapsed() > TIMEOUT {
                return Err(io::Error::other(format!("nft did not apply the rule '{rule}'")));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn rule(&self, ports: &[u16]) -> String {
        let (address, port) = (self.public.ip(), self.public.port());
        let entries: Vec<_> = ports.iter().enumerate().map(|(index, port)| format!("{index} : {port}")).collect();
        let choice = format!("numgen inc mod {} map {{ {} }}", entries.len(), entries.join(", "));
        let (family, host) =
            (family(self.public), if address.is_ipv6() { format!("[{address}]") } else { address.to_string() });
        match (ports, address.is_unspecified()) {
            // Without any NAT rule the kernel would stop translating the open connections.
            ([], _) => format!("tcp dport 0 redirect to :{port}"),
            (_, true) => format!("fib daddr type local tcp dport {port} redirect to : {choice}"),
            (_, false) => format!("{family} daddr {address} tcp dport {port} dnat to {host} : {choice}"),
        }
    }

    /// Whether the rules are still installed.
    pub fn is_active(&mut self) -> bool {
        matches!(self.nft.try_wait(), Ok(None))
    }

    fn send(&mut self, line: &str) -> io::Result<()> {
        self.nft.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(format!("{line}\n").as_bytes())
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        // Waiting closes its input first.
        drop(self.nft.wait());
    }
}

/// Binds an address as a server would, despite TIME_WAIT connections on it, and then refuses clients.
fn claim(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    // With SO_REUSEADDR, only `listen` detects every conflicting socket.
    socket.listen(0)?;
    socket.shutdown(Shutdown::Both)?;
    socket.set_reuse_address(false)?;
    Ok(socket)
}

fn family(address: SocketAddr) -> &'static str {
    if address.is_ipv4() { "ip" } else { "ip6" }
}

fn nft(arguments: &[&str]) -> io::Result<String> {
    let needs = |cause: &dyn std::fmt::Display| {
        io::Error::other(format!("steering needs the program nft, Linux 5.12 and CAP_NET_ADMIN (nft: {cause})"))
    };
    let output = Command::new("nft").args(arguments).process_group(0).output().map_err(|error| needs(&error))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(needs(&String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default())),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_address_can_be_claimed_once_as_soon_as_its_server_has_stopped() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        // The side that closes first keeps the address for a minute.
        let client = TcpStream::connect(address).unwrap();
        drop((server.accept().unwrap(), client));
        assert!(claim(address).is_err());
        drop(server);
        let _held = claim(address).unwrap();
        assert!(claim(address).is_err() && TcpListener::bind(address).is_err() && TcpStream::connect(address).is_err());
    }
}
