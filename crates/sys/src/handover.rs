//! Passes descriptors to another process, one a message.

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

pub fn give(end: impl AsFd, descriptor: BorrowedFd) -> Result<()> {
    let (mut room, descriptors) = ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [descriptor]);
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(end, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// Fails with `PIPE` once the other end is closed, and with `MFILE` when there was no room for the descriptor, which
/// the kernel has then closed.
pub fn take(end: impl AsFd) -> Result<OwnedFd> {
    let mut room = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    if recvmsg(end, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
        return Err(Errno::PIPE);
    }
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => descriptors.next().ok_or(Errno::MFILE),
        _ => Err(Errno::MFILE),
    }
}

/// How many descriptors wait to be taken at this end.
pub fn waiting(end: impl AsFd) -> Result<u64> {
    rustix::io::ioctl_fionread(end)
}
