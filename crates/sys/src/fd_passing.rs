//! Passes file descriptors to another process with SCM_RIGHTS, one in each message.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::cmsg_space;
use rustix::io::{Errno, Result};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};

/// The two ends of a channel.
pub fn channel(flags: SocketFlags) -> Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)
}

pub fn send(end: impl AsFd, descriptor: BorrowedFd) -> Result<()> {
    let (mut space, descriptors) = ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [descriptor]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(end, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// Receives a descriptor. Fails with `PIPE` once the other end is closed, and with `MFILE` when the descriptor table is
/// full, in which case the kernel has closed the descriptor.
pub fn receive(end: impl AsFd) -> Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    if recvmsg(end, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
        return Err(Errno::PIPE);
    }
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => descriptors.next().ok_or(Errno::MFILE),
        _ => Err(Errno::MFILE),
    }
}

/// How many descriptors are queued at this end.
pub fn waiting(end: impl AsFd) -> Result<u64> {
    rustix::io::ioctl_fionread(end)
}
