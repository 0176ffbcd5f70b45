//! What a recording holds, and what was left out of it.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::doubt::{Caveat, caveat};
use crate::units::{Share, readable_number};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceInfo {
    pub format: String,
    /// The trace that was written.
    pub output: Option<String>,
    pub requests: u64,
    /// As recorded, before one-second times are spread.
    pub first_time: Timestamp,
    pub last_time: Timestamp,
    pub span_seconds: f64,
    pub rate: Traffic,
    pub methods: BTreeMap<String, u64>,
    pub statuses: BTreeMap<String, u64>,
    /// The commonest, largest first.
    pub hosts: Vec<Group>,
    pub types: Vec<Group>,
    /// Of the response bodies; none if the recording has none.
    pub sizes: Option<Sizes>,
    /// By the code of each [`Skip`].
    pub skipped: BTreeMap<String, u64>,
    pub skipped_examples: BTreeMap<String, String>,
    /// Of a live capture.
    pub packets: Option<Packets>,
}

/// Requests a second, and their course over time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// None if all requests have one time.
    pub mean: Option<f64>,
    /// The requests in the busiest second of the clock.
    pub peak: u64,
    pub peak_time: Timestamp,
    pub step_seconds: u64,
    /// The requests in each step, from the second of the first.
    pub counts: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub requests: u64,
    /// Over the responses whose size is known.
    pub mean_size: Option<f64>,
}

/// Bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub responses: u64,
    pub total: u64,
    pub mean: f64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packets {
    pub captured: u64,
    /// Dropped by the kernel or the interface before they could be captured.
    pub lost: u64,
}

/// Why part of a recording gave no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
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
    /// Packets in which no TCP was found, by what they carry.
    Packets(Carried),
}

/// What a packet carries, where that is neither TCP nor a tunnel that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Carried {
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

impl Skip {
    pub fn code(self) -> &'static str {
        self.words().0
    }

    pub fn remedy(self) -> &'static str {
        self.words().2
    }

    /// Whether it leaves out real traffic, so that any case of it raises a doubt.
    pub fn is_always_doubted(self) -> bool {
        match self {
            Self::OutOfOrder | Self::AmbiguousDate | Self::CutPackets | Self::Encrypted | Self::BodyTooLarge => true,
            Self::Packets(_) => !self.is_background(),
            _ => false,
        }
    }

    /// Whether it is what any network carries beside its web traffic.
    pub fn is_background(self) -> bool {
        matches!(self, Self::Packets(Carried::Udp | Carried::Other))
    }

    fn words(self) -> (&'static str, &'static str, &'static str) {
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
            Self::Packets(Carried::Quic) => ("quic", "QUIC packets, which are encrypted", USE_THE_LOG),
            Self::Packets(Carried::Ipsec) => ("ipsec", "IPsec packets", CAPTURE_INSIDE),
            Self::Packets(Carried::WireGuard) => ("wireguard", "WireGuard packets", CAPTURE_INSIDE),
            Self::Packets(Carried::Tunnel) => {
                ("encapsulated", "packets in a tunnel that cannot be read", CAPTURE_INSIDE)
            }
            Self::Packets(Carried::Fragment) => (
                "fragments",
                "IP packets of which fragments are missing",
                "Capture without a filter on ports, which only the first fragment has.",
            ),
            Self::Packets(Carried::Udp) => ("udp", "UDP packets", CHECK_THE_PORT),
            Self::Packets(Carried::Other) => ("other_packets", "packets that are neither TCP nor UDP", CHECK_THE_PORT),
        }
    }
}

/// What was skipped, in the plural.
impl fmt::Display for Skip {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.words().1)
    }
}

/// What a recording does not tell of a request that was read from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// Its line has a time, a request and a status, but the other fields are in no known layout.
    Fields,
    Method,
    /// A header, cookie or query parameter had a placeholder for its value.
    Placeholder,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TraceDoubt {
    /// `place` is that of the first case.
    Gap {
        gap: Gap,
        count: u64,
        place: String,
    },
    Truncated {
        file: String,
    },
    /// For the reasons that leave out real traffic, however little.
    LeftOut {
        reason: Skip,
        count: u64,
    },
    MuchSkipped {
        share: Share,
        reason: Skip,
    },
    /// The times of the requests on either side of it, and its share of the recording's time.
    LongSilence {
        from: Timestamp,
        to: Timestamp,
        share: Share,
    },
    PacketsLost(Packets),
    /// Before it was told to; `said` is what tcpdump wrote.
    CaptureEnded {
        said: String,
    },
}

impl From<TraceDoubt> for Caveat {
    fn from(doubt: TraceDoubt) -> Self {
        const LESS: &str = "The real traffic was more than this.";
        let number = |count: u64| readable_number(count as f64);
        match doubt {
            TraceDoubt::Gap { gap, count, place } => {
                let (code, what, cause, remedy) = match gap {
                    Gap::Fields => (
                        "unknown_fields",
                        "Lines in no known layout",
                        "Only the fields that are certain were read, so sizes or clients are missing.",
                        Skip::NotARequest.remedy(),
                    ),
                    Gap::Method => (
                        "method_unknown",
                        "Requests with no method",
                        "They count as GET, which some may not have been.",
                        "Log the method, or say which field has it with --log-format.",
                    ),
                    Gap::Placeholder => (
                        "redacted",
                        "Requests with a placeholder such as REDACTED for a header, cookie or parameter",
                        "Those were dropped, so a server may take the requests for anonymous ones.",
                        "Give valid ones with -H when you send the recording.",
                    ),
                };
                caveat(code, format!("{what}: {}, the first at {place}.", number(count)), cause, remedy)
            }
            TraceDoubt::Truncated { file } => caveat(
                "truncated",
                format!("{file} is truncated."),
                "It was read up to the cut, and what came after is missing.",
                "Copy or record it again to have all of it.",
            )
            .about(file),
            TraceDoubt::LeftOut { reason, count } => {
                caveat(reason.code(), format!("Left out: {reason} ({}).", number(count)), LESS, reason.remedy())
            }
            TraceDoubt::MuchSkipped { share, reason } => caveat(
                "much_skipped",
                format!("{share} of the recording was skipped, mostly {reason}."),
                "The real traffic may have been more than this.",
                reason.remedy(),
            ),
            TraceDoubt::LongSilence { from, to, share } => caveat(
                "long_silence",
                format!("No request comes from {from:.0} to {to:.0}, which is {share} of the recording's time."),
                "If a file is missing or a clock was wrong, the mean rate is too low.",
                "Add the file, or leave that time out with --since or --until.",
            ),
            TraceDoubt::CaptureEnded { said } => Caveat {
                output: Some(said).filter(|said| !said.is_empty()),
                ..caveat(
                    "capture_ended",
                    "tcpdump ended before its time.".to_owned(),
                    "The trace holds what came until then, and how many packets were lost is unknown.",
                    "Check that the interface stays up, and record again.",
                )
            },
            TraceDoubt::PacketsLost(Packets { captured, lost }) => caveat(
                "packets_lost",
                format!("{} of {} packets were lost.", number(lost), number(captured + lost)),
                "They came faster than they could be read, so requests are missing.",
                "Record on a less busy core or host, or use the access log.",
            ),
        }
    }
}
