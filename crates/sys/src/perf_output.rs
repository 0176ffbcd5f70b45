//! Lets perf events share a ring buffer.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

/// `PERF_EVENT_IOC_SET_OUTPUT`.
const SET_OUTPUT: rustix::ioctl::Opcode = rustix::ioctl::opcode::none(b'$', 5);

/// Sends the records of `event` to the mapped buffer of `owner`, an event on the same CPU.
pub fn redirect(event: &impl AsRawFd, owner: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: this request takes a descriptor by value and touches no memory of ours.
    crate::check(unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT as _, libc::c_long::from(owner.as_raw_fd())) })
}
