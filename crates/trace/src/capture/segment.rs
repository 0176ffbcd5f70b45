//! A captured TCP segment.

use std::net::SocketAddr;

use jiff::Timestamp;

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub time: Timestamp,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// The sequence number of its first data byte, even in a SYN.
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub reset: bool,
    pub data: &'a [u8],
    /// How many bytes after `data` the snapshot length cut off.
    pub missing: u32,
}
