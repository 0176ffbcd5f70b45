//! Readiness checks of a started server.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use corewise_http::response::ResponseReader;
use socket2::{Domain, SockAddr, Socket, Type};

/// The longest that one system call may block, so that the caller can give up in time.
const SYSCALL_TIMEOUT: Duration = Duration::from_millis(50);

pub struct ReadinessCheck {
    pub endpoint: Endpoint,
    pub path: Option<String>,
    /// The Host header, if it is not the endpoint.
    pub host: Option<String>,
    pub status: ReadyStatus,
    pub timeout: Duration,
}

/// The statuses that show a server to be ready.
#[derive(Clone, Copy)]
pub enum ReadyStatus {
    Success,
    /// Any but those that a proxy gives while its application starts.
    NoGatewayError,
    Any,
}

#[derive(Clone, PartialEq)]
pub enum Endpoint {
    Address(SocketAddr),
    Socket(PathBuf),
}

impl Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(out),
            Self::Socket(path) => path.display().fmt(out),
        }
    }
}

impl ReadinessCheck {
    /// Tries once, and returns what is wrong. It waits for a response as long as `keep_waiting` returns true.
    pub fn attempt(&self, keep_waiting: impl FnMut() -> bool) -> Result<(), String> {
        let socket = self.connect().map_err(|error| format!("cannot connect to {}: {error}", self.endpoint))?;
        let Some(path) = &self.path else { return Ok(()) };
        let is_ready = |status| match self.status {
            ReadyStatus::Success => status < 400,
            ReadyStatus::NoGatewayError => !(502..=504).contains(&status),
            ReadyStatus::Any => true,
        };
        match self.get(socket, path, keep_waiting) {
            Ok(status) if is_ready(status) => Ok(()),
            Ok(status) => Err(format!("GET {path} gets status {status}")),
            Err(error) => Err(format!("GET {path} gets no HTTP response: {error}")),
        }
    }

    fn connect(&self) -> io::Result<Socket> {
        let (domain, address) = match &self.endpoint {
            Endpoint::Address(address) => (Domain::for_address(*address), SockAddr::from(*address)),
            Endpoint::Socket(path) => (Domain::UNIX, SockAddr::unix(path)?),
        };
        let socket = Socket::new(domain, Type::STREAM, None)?;
        socket.set_read_timeout(Some(SYSCALL_TIMEOUT))?;
        // This bounds the connect too.
        socket.set_write_timeout(Some(SYSCALL_TIMEOUT))?;
        socket.connect(&address)?;
        // On loopback, a socket whose ephemeral port equals the target port connects to itself.
        if socket.local_addr()? == address {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Ok(socket)
    }

    fn get(&self, mut socket: Socket, path: &str, mut keep_waiting: impl FnMut() -> bool) -> io::Result<u16> {
        let host = match (&self.host, &self.endpoint) {
            (Some(host), _) => host.clone(),
            (None, Endpoint::Address(address)) => address.to_string(),
            (None, Endpoint::Socket(_)) => "localhost".to_owned(),
        };
        socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes())?;
        let (mut reader, mut buffer) = (ResponseReader::new(false), [0; 16 * 1024]);
        loop {
            match socket.read(&mut buffer) {
                Ok(0) => return Ok(reader.complete_at_close().ok_or(ErrorKind::UnexpectedEof)?.status),
                // A server that speaks only HTTP/2, as gRPC's do, begins with a SETTINGS frame.
                Ok(count) if matches!(buffer[..count], [0, _, _, 4, 0, 0, 0, 0, 0, ..]) => {
                    return Ok(505);
                }
                Ok(count) => _ = reader.feed(&buffer[..count], &mut ()).map_err(io::Error::other)?,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
            if let Some(head) = reader.complete() {
                return Ok(head.status);
            }
            if !keep_waiting() {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }
}
