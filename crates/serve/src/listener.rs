//! Listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

/// `count` listeners on one address, among which the kernel spreads connections, and that address.
pub fn group(address: SocketAddr, count: usize) -> io::Result<(SocketAddr, Vec<TcpListener>)> {
    // A socket that shares its port would join another server of the same user in silence, so one that does not share
    // it tries first.
    let alone = listen(address, false)?;
    let address = alone.local_addr()?;
    if count == 1 {
        return Ok((address, vec![alone]));
    }
    drop(alone);
    Ok((address, (0..count).map(|_| listen(address, true)).collect::<io::Result<_>>()?))
}

fn listen(address: SocketAddr, shares_port: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shares_port)?;
    // Accepted sockets inherit it, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    // The kernel cuts this down to net.core.somaxconn.
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}
