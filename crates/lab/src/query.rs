//! What only a host itself can tell. The lab asks its own host directly, and any other through its agent.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, thread};

use corewise_host::Topology;
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::run::HostFacts;
use corewise_stack::{Description, Machine};
use corewise_sys::cpu_clock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use crate::setup::Watched;

/// Long enough for a packet that is lost to be sent again twice.
const KNOCK_PATIENCE: Duration = Duration::from_millis(3500);

#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    About,
    /// What [`speed`] gives.
    Speed,
    /// A [`Route`] for each.
    Routes(Vec<IpAddr>),
    /// Why no connection can be made to any address of one of these replicas from these sources, if none can.
    Knock(Vec<Vec<SocketAddr>>, Vec<IpAddr>),
    /// The addresses of a name, with this port.
    Resolve(String, u16),
    /// Whether the stack could start, and which programs it finds.
    Rehearse(Box<Description>),
    /// Whether these processes are there.
    Find(Watched),
    /// The events of each trial that counts, with these of the user's.
    Passes(Vec<String>),
    /// What would spoil a measurement, with the CPUs watched for so long.
    Check(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub topology: Topology,
    pub facts: HostFacts,
    pub machine: Machine,
    /// The same for all that share a kernel and its CPUs, as containers do.
    pub kernel: String,
    /// With `kernel`, the same for all that share a loopback interface.
    pub network: String,
    /// Each with the name of its interface.
    pub addresses: Vec<(String, IpAddr)>,
}

/// How a host stands to an address. Nothing is sent to find that out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Route {
    pub is_own: bool,
    /// The address that it would call that one from.
    pub source: Option<IpAddr>,
}

impl About {
    /// This host, with `topology` taken for its own.
    pub fn with(topology: Topology) -> Self {
        Self {
            facts: corewise_host::facts(&topology),
            machine: Machine::this(),
            kernel: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| corewise_host::name()),
            network: fs::read_link("/proc/self/ns/net").unwrap_or_default().display().to_string(),
            addresses: corewise_host::addresses(),
            topology,
        }
    }
}

impl Query {
    pub fn answer(self) -> Result<Value, Problem> {
        match self {
            Self::About => reply(About::with(topology()?)),
            Self::Speed => reply(speed().map_err(|error| ProblemCode::Internal.because(error))?),
            Self::Routes(addresses) => reply(Vec::from_iter(addresses.into_iter().map(route))),
            Self::Knock(replicas, sources) => {
                let fault = |addresses: &Vec<_>| {
                    addresses.iter().map(|&it| knock(it, &sources)).collect::<Option<Vec<_>>>()?.pop()
                };
                reply(replicas.iter().find_map(fault))
            }
            Self::Resolve(name, port) => {
                let found = (name, port).to_socket_addrs().map_err(|error| ProblemCode::Unreachable.because(error))?;
                reply(Vec::from_iter(found))
            }
            Self::Rehearse(description) => reply(description.arrive()?),
            Self::Find(watched) => reply(watched.watch().map(drop)?),
            Self::Passes(events) => reply(corewise_telemetry::profiler::passes(&events)?),
            Self::Check(pause) => reply(corewise_host::check(&topology()?, || thread::sleep(pause))),
        }
    }
}

pub fn reply(value: impl Serialize) -> Result<Value, Problem> {
    serde_json::to_value(value).map_err(|error| ProblemCode::Internal.because(error))
}

fn topology() -> Result<Topology, Problem> {
    Topology::of_this_host().map_err(|error| ProblemCode::Internal.because(format!("cannot read its CPUs: {error}")))
}

fn route(address: IpAddr) -> Route {
    let any: IpAddr = if address.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
    let source = || {
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect(SocketAddr::new(address, 9)).and_then(|()| socket.local_addr())
    };
    Route { is_own: UdpSocket::bind((address, 0)).is_ok(), source: source().ok().map(|source| source.ip()) }
}

/// None if it gets through.
fn knock(address: SocketAddr, sources: &[IpAddr]) -> Option<String> {
    let connect = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        let source = corewise_load::towards(address, sources, 0).first().map(|&source| SocketAddr::new(source, 0));
        source.map_or(Ok(()), |source| socket.bind(&source.into()))?;
        socket.connect_timeout(&address.into(), KNOCK_PATIENCE)
    };
    connect().err().map(|error| format!("cannot connect to {address}: {error}"))
}

/// Messages through a socket for each second of CPU time, in the best of some tries. A generator does little else.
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
