//! Accepts connections, and sheds those for which there are no descriptors.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use corewise_sys::{fd_passing, sockets};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, SocketFlags, accept_with, recv, send};
use socket2::{Domain, Socket, Type};

use crate::connection::ClientConnection;
use crate::handler::Handler;
use crate::metrics::MetricId;
use crate::shared::TICK;
use crate::{ConcurrencyModel, ServeError};

const OVERLOAD_RESPONSE: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

pub enum ConnectionSource {
    Socket(OwnedFd),
    /// The dispatcher accepts connections and hands them over through this channel.
    Channel(OwnedFd),
}

pub enum AcceptResult {
    Connection(ClientConnection),
    Nothing,
    /// Accepting failed for lack of resources, so an immediate retry would spin.
    Stalled,
}

impl ConnectionSource {
    pub fn accept(&self, handler: &Handler) -> AcceptResult {
        let shared = handler.shared;
        let accepted = match self {
            Self::Socket(socket) => accept_with(socket, socket_flags(shared.config.model)),
            Self::Channel(channel) => fd_passing::receive(channel),
        };
        // A new descriptor gets the lowest free number, so a high one means that few are left. The last eighth is
        // reserved for the files and back ends of connected clients.
        let ceiling = shared.max_descriptors - shared.max_descriptors / 8;
        match accepted {
            Ok(socket) if (socket.as_raw_fd() as u64) < ceiling => {
                AcceptResult::Connection(ClientConnection::new(socket, handler))
            }
            Ok(socket) => {
                shed(&socket);
                handler.row.add(MetricId::Shed, 1);
                shared.overload.note(handler.now);
                AcceptResult::Nothing
            }
            Err(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::PIPE) => {
                shared.overload.note(handler.now);
                AcceptResult::Stalled
            }
            Err(_) => AcceptResult::Nothing,
        }
    }

    /// Blocks until a connection arrives, but returns within two ticks.
    pub fn wait_and_accept(&self, handler: &mut Handler) -> Option<ClientConnection> {
        let ready = is_ready(self, PollFlags::IN, TICK);
        handler.wake();
        match if ready { self.accept(handler) } else { AcceptResult::Nothing } {
            AcceptResult::Connection(connection) => return Some(connection),
            AcceptResult::Nothing => handler.release_stale_files(),
            AcceptResult::Stalled => std::thread::sleep(TICK),
        }
        None
    }
}

impl AsFd for ConnectionSource {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let (Self::Socket(descriptor) | Self::Channel(descriptor)) = self;
        descriptor.as_fd()
    }
}

/// Sends a 503, as a best effort. The request is read first, because closing with unread bytes resets the connection.
fn shed(socket: &OwnedFd) {
    let _ = recv(socket, &mut [0; 4096], RecvFlags::DONTWAIT);
    let _ = send(socket, OVERLOAD_RESPONSE, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

/// The flags that a model needs on its clients' sockets.
pub fn socket_flags(model: ConcurrencyModel) -> SocketFlags {
    match model {
        ConcurrencyModel::Thread { .. } => SocketFlags::CLOEXEC,
        ConcurrencyModel::Event { .. } | ConcurrencyModel::Staged(_) => SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
    }
}

/// Waits up to `timeout` for one of `events` on `descriptor`, and returns whether it occurred.
pub fn is_ready(descriptor: impl AsFd, events: PollFlags, timeout: std::time::Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    poll(&mut [PollFd::new(&descriptor, events)], Some(&timeout)).is_ok_and(|ready| ready > 0)
}

/// Binds `count` listeners to one address with SO_REUSEPORT. Also returns the bound address.
pub fn group(address: SocketAddr, count: usize) -> Result<(SocketAddr, Vec<ConnectionSource>), ServeError> {
    let bind = || {
        // With SO_REUSEPORT a socket would silently join another server of the same user, so bind without it first.
        let exclusive = listen(address, false)?;
        let address = exclusive.local_addr()?.as_socket().unwrap_or(address);
        let sockets = if count == 1 {
            vec![exclusive]
        } else {
            drop(exclusive);
            (0..count).map(|_| listen(address, true)).collect::<io::Result<_>>()?
        };
        Ok((address, sockets.into_iter().map(|socket| ConnectionSource::Socket(socket.into())).collect()))
    };
    bind().map_err(|error| ServeError::Listen(address, error))
}

fn listen(address: SocketAddr, shares_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shares_port)?;
    // Accepted sockets inherit it, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    // A connection with a single request is then accepted, served and closed without ever entering epoll.
    sockets::defer_accept(socket.as_fd())?;
    socket.bind(&address.into())?;
    // The kernel caps this at net.core.somaxconn.
    socket.listen(i32::MAX)?;
    Ok(socket)
}
