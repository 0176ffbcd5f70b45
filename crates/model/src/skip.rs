//! What an importer could not read from a recording.

use std::fmt;

/// Why part of a recording gave no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    NotARequest,
    BadRequest,
    BadTime,
    AmbiguousDate,
    Tunnel,
    HeadTooLarge,
    BodyTooLarge,
    OutOfOrder,
    Incomplete,
    CutPackets,
    Encrypted,
    Http2,
    NotHttp,
    /// Packets in which no TCP was found.
    Packets(PacketKind),
}

/// What a packet carries, where that is neither TCP nor a tunnel that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PacketKind {
    Quic,
    Ipsec,
    WireGuard,
    /// A known tunnel with a content, version or depth that cannot be read, or one such as GTP or L2TP.
    Tunnel,
    /// A part of an IP packet whose other parts are missing.
    Fragment,
    Udp,
    /// ARP, ICMP and the like.
    Other,
}

impl SkipReason {
    pub fn code(self) -> &'static str {
        self.texts().0
    }

    pub fn remedy(self) -> &'static str {
        self.texts().2
    }

    /// Whether it is background traffic, which any network carries beside its web traffic.
    pub fn is_background(self) -> bool {
        matches!(self, Self::Packets(PacketKind::Udp | PacketKind::Other))
    }

    /// The reason's code, what was skipped (in the plural), and the remedy.
    fn texts(self) -> (&'static str, &'static str, &'static str) {
        const USE_THE_LOG: &str = "Use the server's access log instead.";
        const CAPTURE_INSIDE: &str = "Capture on the tunnel's own interface, or on the server.";
        const CHECK_THE_PORT: &str = "Check that the right port was recorded.";
        match self {
            Self::NotARequest => (
                "not_a_request",
                "lines of no known layout",
                "If these are requests, give the log's nginx or Apache format string with --log-format.",
            ),
            Self::BadRequest => {
                ("bad_request", "malformed requests", "If they look sound, check the layout with --log-format.")
            }
            Self::BadTime => (
                "bad_time",
                "requests with no readable time",
                "Log the time in ISO 8601, as the Common layout does, or in seconds since 1970.",
            ),
            Self::AmbiguousDate => (
                "ambiguous_date",
                "requests with an ambiguous date, in which the day or the month may come first",
                "Give the order with --log-format, as in %{%d/%m/%Y %T}t, or log the time in ISO 8601.",
            ),
            Self::Tunnel => ("tunnel", "CONNECT requests", "Record at the web server, not at a forward proxy."),
            Self::HeadTooLarge => {
                ("head_too_large", "requests with a head over the limit of 64 KiB", "Servers refuse such requests too.")
            }
            Self::BodyTooLarge => (
                "body_too_large",
                "requests with a body over the limit of 16 MiB",
                "Send such uploads with `corewise load --body`.",
            ),
            Self::OutOfOrder => (
                "out_of_order",
                "requests too far out of order to sort",
                "If the input is several logs joined, name the files one by one instead.",
            ),
            Self::Incomplete => (
                "incomplete",
                "requests with bytes missing",
                "Browsers and loggers leave out files and long bodies: record with a proxy. For a capture, give \
                 tcpdump a larger buffer (-B).",
            ),
            Self::CutPackets => (
                "truncated_packets",
                "requests in packets that the capture truncated",
                "Capture whole packets (tcpdump -s 0).",
            ),
            Self::Encrypted => (
                "tls",
                "TLS connections, which are encrypted",
                "Use the server's access log, or capture behind the proxy that ends TLS.",
            ),
            Self::Http2 => ("http2", "HTTP/2 connections", USE_THE_LOG),
            Self::NotHttp => ("not_http", "traffic that is not HTTP", CHECK_THE_PORT),
            Self::Packets(PacketKind::Quic) => ("quic", "QUIC packets, which are encrypted", USE_THE_LOG),
            Self::Packets(PacketKind::Ipsec) => ("ipsec", "IPsec packets", CAPTURE_INSIDE),
            Self::Packets(PacketKind::WireGuard) => ("wireguard", "WireGuard packets", CAPTURE_INSIDE),
            Self::Packets(PacketKind::Tunnel) => {
                ("encapsulated", "packets in a tunnel that cannot be read", CAPTURE_INSIDE)
            }
            Self::Packets(PacketKind::Fragment) => (
                "fragments",
                "IP packets of which fragments are missing",
                "Capture without a filter on ports, which only the first fragment has.",
            ),
            Self::Packets(PacketKind::Udp) => ("udp", "UDP packets", CHECK_THE_PORT),
            Self::Packets(PacketKind::Other) => {
                ("other_packets", "packets that are neither TCP nor UDP", CHECK_THE_PORT)
            }
        }
    }
}

/// What was skipped, in the plural.
impl fmt::Display for SkipReason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.texts().1)
    }
}

/// What is missing from a request that was read from a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingData {
    /// Its line has a time, a request and a status, but the other fields are in no known layout.
    Fields,
    Method,
    /// A header, cookie or query parameter had a placeholder for its value.
    Placeholder,
}
