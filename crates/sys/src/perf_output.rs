//! Lets perf events share a ring buffer, and waits for its records.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// `PERF_EVENT_IOC_SET_OUTPUT`.
const SET_OUTPUT: rustix::ioctl::Opcode = rustix::ioctl::opcode::none(b'$', 5);

/// Sends the records of `event` to the mapped buffer of `owner`, an event on the same CPU.
pub fn redirect(event: &impl AsRawFd, owner: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: this request takes a descriptor by value and touches no memory of ours.
    crate::check(unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT as _, libc::c_long::from(owner.as_raw_fd())) })
}

/// Waits until an event's buffer signals new records, and returns false if `timeout` passes first. It fails if the event
/// can signal no more.
pub fn wait_for_records(event: RawFd, timeout: Duration) -> io::Result<bool> {
    let mut polled = libc::pollfd { fd: event, events: libc::POLLIN, revents: 0 };
    // SAFETY: the kernel writes only to `polled`, and reports a descriptor that is not open.
    match crate::check(unsafe { libc::poll(&mut polled, 1, timeout.as_millis().try_into().unwrap_or(i32::MAX)) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ if polled.revents & !libc::POLLIN != 0 => Err(io::ErrorKind::BrokenPipe.into()),
        _ => Ok(polled.revents != 0),
    }
}
