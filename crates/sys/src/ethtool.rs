//! Reads and sets a NIC's queue count and RSS table, like `ethtool -l`, `-L`, `-x` and `-X`.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

const GET_TABLE: u32 = 0x38;
const SET_TABLE: u32 = 0x39;
const GET_CHANNELS: u32 = 0x3c;
const SET_CHANNELS: u32 = 0x3d;

// Indexes of the 32-bit fields of `struct ethtool_channels`.
const MAX_RX: usize = 1;
const MAX_COMBINED: usize = 4;
const RX_COUNT: usize = 5;
const COMBINED_COUNT: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Queues {
    pub count: usize,
    pub max: usize,
    /// Whether these are pairs that receive and send, as with most drivers, or only receive.
    pub combined: bool,
}

pub fn queues(nic: &str) -> io::Result<Queues> {
    let (words, count, max) = channels(nic)?;
    Ok(Queues { count: words[count] as usize, max: words[max] as usize, combined: count == COMBINED_COUNT })
}

pub fn set_queues(nic: &str, queues: usize) -> io::Result<()> {
    let (mut words, count, _) = channels(nic)?;
    (words[0], words[count]) = (SET_CHANNELS, queues.try_into().map_err(io::Error::other)?);
    call(nic, &mut words)
}

/// Reads `struct ethtool_channels`, with the indexes of the queue count and of its maximum.
fn channels(nic: &str) -> io::Result<([u32; 9], usize, usize)> {
    let mut words = [GET_CHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
    call(nic, &mut words)?;
    Ok(if words[COMBINED_COUNT] > 0 { (words, COMBINED_COUNT, MAX_COMBINED) } else { (words, RX_COUNT, MAX_RX) })
}

/// The queue that each bucket of the flow hash leads to.
pub fn rss_table(nic: &str) -> io::Result<Vec<u32>> {
    let mut head = [GET_TABLE, 0];
    call(nic, &mut head)?;
    let mut words = [&head[..], &vec![0; head[1] as usize]].concat();
    call(nic, &mut words)?;
    Ok(words.split_off(head.len()))
}

/// Sets the RSS table. An empty one restores the driver's default.
pub fn set_rss_table(nic: &str, table: &[u32]) -> io::Result<()> {
    call(nic, &mut [&[SET_TABLE, table.len().try_into().map_err(io::Error::other)?], table].concat())
}

/// Makes an ethtool ioctl. `words` is the command's whole structure, with the command number first.
fn call(nic: &str, words: &mut [u32]) -> io::Result<()> {
    if nic.len() >= libc::IFNAMSIZ {
        return Err(io::Error::from_raw_os_error(libc::ENODEV));
    }
    let mut name = [0; libc::IFNAMSIZ];
    name.iter_mut().zip(nic.bytes()).for_each(|(letter, byte)| *letter = byte as libc::c_char);
    let data = libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() };
    let mut request = libc::ifreq { ifr_name: name, ifr_ifru: data };
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the name ends in a zero. Each caller's `words` are as long as its command, or the size given in them,
    // lets the kernel read and write, and they outlive the call.
    crate::check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) })
}
