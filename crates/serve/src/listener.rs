//! Where connections come from, and what becomes of those that there is no room for.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use corewise_sys::{handover, listening};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, SocketFlags, accept_with, recv, send};
use socket2::{Domain, Socket, Type};

use crate::board::Count;
use crate::connection::Connection;
use crate::handler::Handler;
use crate::stop::TICK;
use crate::{Error, Model};

const SHED: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

pub enum Listener {
    Socket(OwnedFd),
    /// The dispatcher accepts connections and hands them over through this channel.
    Channel(OwnedFd),
}

pub enum Arrival {
    Connection(Connection),
    Nothing,
    /// Asking again at once would only spin.
    Stalled,
}

impl Listener {
    pub fn accept(&self, handler: &Handler) -> Arrival {
        let shared = handler.shared;
        let accepted = match self {
            Self::Socket(socket) => accept_with(socket, socket_flags(shared.config.model)),
            Self::Channel(channel) => handover::take(channel),
        };
        // A new descriptor has the lowest free number, so a high one means that few are left. The last eighth is kept
        // for the files and back ends of the clients that are already in.
        let ceiling = shared.most_descriptors - shared.most_descriptors / 8;
        match accepted {
            Ok(socket) if (socket.as_raw_fd() as u64) < ceiling => {
                Arrival::Connection(Connection::new(socket, handler))
            }
            Ok(socket) => {
                shed(&socket);
                handler.row.add(Count::Shed, 1);
                shared.crowding.note(handler.now);
                Arrival::Nothing
            }
            Err(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::PIPE) => {
                shared.crowding.note(handler.now);
                Arrival::Stalled
            }
            Err(_) => Arrival::Nothing,
        }
    }

    /// For a thread that has nothing else to do. It comes back within two ticks.
    pub fn wait_and_accept(&self, handler: &mut Handler) -> Option<Connection> {
        let ready = is_ready(self, PollFlags::IN, TICK);
        handler.wake();
        match if ready { self.accept(handler) } else { Arrival::Nothing } {
            Arrival::Connection(connection) => return Some(connection),
            Arrival::Nothing => handler.tidy(),
            Arrival::Stalled => std::thread::sleep(TICK),
        }
        None
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let (Self::Socket(descriptor) | Self::Channel(descriptor)) = self;
        descriptor.as_fd()
    }
}

/// A courtesy that may fail. The request is read first, because closing on unread bytes resets the connection.
fn shed(socket: &OwnedFd) {
    let _ = recv(socket, &mut [0; 4096], RecvFlags::DONTWAIT);
    let _ = send(socket, SHED, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

/// How a model wants its clients' sockets.
pub fn socket_flags(model: Model) -> SocketFlags {
    match model {
        Model::Thread { .. } => SocketFlags::CLOEXEC,
        Model::Event { .. } | Model::Staged(_) => SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
    }
}

/// Waits up to `patience` until `descriptor` is ready in one of the `ways`, and says whether it is.
pub fn is_ready(descriptor: impl AsFd, ways: PollFlags, patience: std::time::Duration) -> bool {
    let patience = Timespec::try_from(patience).unwrap_or_default();
    poll(&mut [PollFd::new(&descriptor, ways)], Some(&patience)).is_ok_and(|ready| ready > 0)
}

/// `count` listeners on one address, among which the kernel spreads connections, and that address.
pub fn group(address: SocketAddr, count: usize) -> Result<(SocketAddr, Vec<Listener>), Error> {
    let bind = || {
        // A socket that shares its port would join another server of the same user in silence, so one that does not
        // share it tries first.
        let alone = listen(address, false)?;
        let address = alone.local_addr()?.as_socket().unwrap_or(address);
        let sockets = if count == 1 {
            vec![alone]
        } else {
            drop(alone);
            (0..count).map(|_| listen(address, true)).collect::<io::Result<_>>()?
        };
        Ok((address, sockets.into_iter().map(|socket| Listener::Socket(socket.into())).collect()))
    };
    bind().map_err(|error| Error::Listen(address, error))
}

fn listen(address: SocketAddr, shares_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shares_port)?;
    // Accepted sockets inherit it, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    // A connection for one request is then accepted, read, answered and closed without ever entering a poller.
    listening::defer_accept(socket.as_fd())?;
    socket.bind(&address.into())?;
    // The kernel cuts this down to net.core.somaxconn.
    socket.listen(i32::MAX)?;
    Ok(socket)
}
