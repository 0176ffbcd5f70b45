//! The socket options that the socket crates lack.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int, sock_filter, sock_fprog};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, connect, socket_with};

/// Keeps a connection out of the accept queue until its first bytes have come, or a second has passed.
pub fn defer_accept(listener: BorrowedFd) -> io::Result<()> {
    set_option::<c_int>(listener, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, &1)
}

/// In the SO_REUSEPORT group of `listener`, steers a connection whose first packet arrived on `cpu` to the socket at
/// index `member`, in the order in which they began to listen. Other CPUs fall back to the hash.
pub fn steer_by_cpu(listener: BorrowedFd, routes: impl IntoIterator<Item = (usize, usize)>) -> io::Result<()> {
    let step = |code: u32, skip_if_not: u8, k: u32| sock_filter { code: code as u16, jt: 0, jf: skip_if_not, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, (libc::SKF_AD_OFF + libc::SKF_AD_CPU) as u32)];
    for (cpu, member) in routes {
        steps.extend([step(BPF_JMP | BPF_JEQ | BPF_K, 1, cpu as u32), step(BPF_RET | BPF_K, 0, member as u32)]);
    }
    steps.push(step(BPF_RET | BPF_K, 0, u32::MAX));
    let program = sock_fprog { len: steps.len().try_into().map_err(io::Error::other)?, filter: steps.as_mut_ptr() };
    set_option(listener, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

/// Starts a non-blocking connect from `source` to `target`.
pub fn connect_from(source: IpAddr, target: SocketAddr) -> io::Result<TcpStream> {
    let family = if target.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    // Without this, `bind` reserves a port before the target is known, and no other target can share it.
    set_option::<c_int>(socket.as_fd(), libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, &1)?;
    bind(&socket, &SocketAddr::new(source, 0))?;
    match connect(&socket, &target) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

/// If this end closes first, it sends its FIN as usual, but answers the peer's acknowledgement with a reset. So its port is
/// free at once, and the peer still reads a normal end of the stream. It has no effect if the two ends' FINs cross.
pub fn skip_time_wait(socket: BorrowedFd) -> io::Result<()> {
    set_option::<c_int>(socket, libc::IPPROTO_TCP, libc::TCP_LINGER2, &-1)
}

#[allow(unsafe_code)]
fn set_option<T>(socket: BorrowedFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (value, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: `value` is readable for `size` bytes, and the kernel only reads it, and only during the call.
    crate::check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, size) })
}
