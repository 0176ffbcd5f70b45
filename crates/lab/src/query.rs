//! Queries that must run on the host that they are about. The controller runs them directly on its own host, and through the agent
//! on any other.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, thread};

use corewise_host::Topology;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::run::HostMetadata;
use corewise_stack::{HostEnvironment, ResolvedStack};
use corewise_sys::cpu_clock;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use socket2::{Domain, Socket, Type};

use crate::setup::ServerProcesses;

/// Long enough for a lost SYN to be retransmitted twice.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3500);

#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    About,
    /// The result of the [`speed`] benchmark.
    Speed,
    /// A [`HostRoute`] for each address.
    Routes(Vec<IpAddr>),
    /// Tries to connect to each replica from these sources. The reply is the error of one that is unreachable, if any.
    ConnectCheck(Vec<Vec<SocketAddr>>, Vec<IpAddr>),
    /// The addresses of a name, with this port.
    Resolve(String, u16),
    /// Whether the stack could start, and which programs it finds.
    CheckStack(Box<ResolvedStack>),
    /// Whether these processes exist.
    CheckProcesses(ServerProcesses),
    /// The hardware events of each counting trial, including these of the user's.
    CounterPasses(Vec<String>),
    /// Runs `host check`, sampling CPU use for this long.
    Check(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostInfo {
    pub topology: Topology,
    #[serde(rename = "facts")]
    pub metadata: HostMetadata,
    pub environment: HostEnvironment,
    /// An id that is equal for hosts that share a kernel and its CPUs, as containers do.
    pub kernel: String,
    /// Together with `kernel`, an id that is equal for hosts that share a loopback interface.
    pub network: String,
    /// The host's addresses, each with the name of its interface.
    pub addresses: Vec<(String, IpAddr)>,
}

/// A host's route to an address. It is found without sending anything.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HostRoute {
    pub is_own: bool,
    /// The source address that the host would use.
    pub source: Option<IpAddr>,
}

impl HostInfo {
    /// Describes this host, assuming that it has this `topology`.
    pub fn of_this_host(topology: Topology) -> Self {
        Self {
            metadata: corewise_host::metadata(&topology),
            environment: HostEnvironment::this(),
            kernel: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| corewise_host::name()),
            network: fs::read_link("/proc/self/ns/net").unwrap_or_default().display().to_string(),
            addresses: corewise_host::addresses(),
            topology,
        }
    }
}

impl Query {
    pub fn run(self) -> Result<Box<RawValue>, CommandError> {
        match self {
            Self::About => reply(HostInfo::of_this_host(topology()?)),
            Self::Speed => reply(speed().map_err(|error| ErrorCode::Internal.with_message(error))?),
            Self::Routes(addresses) => reply(Vec::from_iter(addresses.into_iter().map(route))),
            Self::ConnectCheck(replicas, sources) => {
                let fault = |addresses: &Vec<_>| {
                    addresses.iter().map(|&it| connect_check(it, &sources)).collect::<Option<Vec<_>>>()?.pop()
                };
                reply(replicas.iter().find_map(fault))
            }
            Self::Resolve(name, port) => {
                let unreachable = |error| ErrorCode::Unreachable.with_message(error);
                reply(Vec::from_iter((name, port).to_socket_addrs().map_err(unreachable)?))
            }
            Self::CheckStack(stack) => reply(stack.check_on_host()?),
            Self::CheckProcesses(watched) => reply(watched.find().map(drop)?),
            Self::CounterPasses(events) => reply(corewise_telemetry::profiler::passes(&events)?),
            Self::Check(pause) => reply(corewise_host::check(&topology()?, || thread::sleep(pause))),
        }
    }
}

pub fn reply(value: impl Serialize) -> Result<Box<RawValue>, CommandError> {
    serde_json::value::to_raw_value(&value).map_err(|error| ErrorCode::Internal.with_message(error))
}

fn topology() -> Result<Topology, CommandError> {
    Topology::of_this_host().map_err(|error| ErrorCode::Internal.with_message(format!("cannot read its CPUs: {error}")))
}

fn route(address: IpAddr) -> HostRoute {
    let any: IpAddr = if address.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
    let source = || {
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect(SocketAddr::new(address, 9)).and_then(|()| socket.local_addr())
    };
    HostRoute { is_own: UdpSocket::bind((address, 0)).is_ok(), source: source().ok().map(|source| source.ip()) }
}

/// The error of connecting to the address, or None on success.
fn connect_check(address: SocketAddr, sources: &[IpAddr]) -> Option<String> {
    let connect = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        let source =
            corewise_load::source_addresses_for(address, sources, 0).first().map(|&source| SocketAddr::new(source, 0));
        source.map_or(Ok(()), |source| socket.bind(&source.into()))?;
        socket.connect_timeout(&address.into(), CONNECT_TIMEOUT)
    };
    connect().err().map(|error| format!("cannot connect to {address}: {error}"))
}

/// A CPU benchmark: socket messages per CPU second, as the best of several tries. A generator does little else.
fn speed() -> io::Result<f64> {
    const MESSAGES: u32 = 200;
    let ((mut one, mut other), mut message, mut least) = (UnixStream::pair()?, [0; 1024], Duration::MAX);
    for _ in 0..25 {
        let before = cpu_clock::of_this_thread();
        (0..MESSAGES).try_for_each(|_| one.write_all(&message).and_then(|()| other.read_exact(&mut message)))?;
        least = least.min(cpu_clock::of_this_thread().saturating_sub(before));
    }
    Ok(f64::from(MESSAGES) / least.as_secs_f64().max(1e-6))
}
