//! Failed requests, grouped by class and cause, and failures of the server itself.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::units::readable_number;

/// Why a request failed or was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FailureCause {
    /// The HTTP status is not an expected one.
    Status,
    /// The body failed a check.
    Content,
    Tls,
    NoHttp2,
    Refused,
    Unreachable,
    /// The connection closed before a response came.
    Reset,
    /// The response ended early.
    Truncated,
    /// The response is not valid HTTP.
    Malformed,
    HeadTooLarge,
    /// It was not sent, because no connection became free.
    NoConnection,
    /// It was not sent, because the generator was too far behind its schedule.
    GeneratorBehind,
    /// The response has a `grpc-status` other than 0.
    GrpcStatus,
    /// The server reported success, but did not take the whole request body.
    UploadCutOff,
    /// The server ended the connection with a GOAWAY that names an error.
    Http2Error,
    /// No whole response came within the timeout. This occurs in `failures` only, never in `faults`.
    TimedOut,
}

impl FailureCause {
    pub fn is_connect_failure(self) -> bool {
        matches!(self, Self::Refused | Self::Unreachable | Self::Tls | Self::NoHttp2)
    }
}

impl Display for FailureCause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Status => "unexpected status",
            Self::Content => "unexpected content",
            Self::Tls => "TLS failed",
            Self::NoHttp2 => "the server does not speak HTTP/2",
            Self::Refused => "connection refused",
            Self::Unreachable => "address unreachable",
            Self::Reset => "connection closed without a response",
            Self::Truncated => "response cut short",
            Self::Malformed => "response is not valid HTTP",
            Self::HeadTooLarge => "response headers too large",
            Self::NoConnection => "no connection free to send it on",
            Self::GeneratorBehind => "generator too far behind to send it",
            Self::GrpcStatus => "gRPC status",
            Self::UploadCutOff => "upload cut off by the server",
            Self::Http2Error => "HTTP/2 connection ended with an error",
            Self::TimedOut => "timed out",
        })
    }
}

/// The requests of one class that failed for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Failure {
    pub class: String,
    pub cause: FailureCause,
    /// The HTTP or gRPC status, where that is the cause.
    pub status: Option<u16>,
    pub count: u64,
    /// The method and path of one of them, without its query or the values that were filled in.
    pub example: String,
}

impl Failure {
    /// Merges the entries of the same class and cause, and puts the commonest first.
    pub fn merged(failures: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut all = Vec::from_iter(failures);
        all.sort_by(|one, other| one.key().cmp(&other.key()));
        all.dedup_by(|next, kept| (next.key() == kept.key()).then(|| kept.count += next.count).is_some());
        all.sort_by_key(|failure| std::cmp::Reverse(failure.count));
        all
    }

    fn key(&self) -> (&str, FailureCause, Option<u16>) {
        (&self.class, self.cause, self.status)
    }
}

impl Display for Failure {
    /// `checkout: unexpected status 500 (12), such as POST /orders`.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.class, self.cause)?;
        self.status.iter().try_for_each(|status| write!(out, " {status}"))?;
        write!(out, " ({}), such as {}", readable_number(self.count as f64), self.example)
    }
}

/// Why a server did not start, crashed, or could not be measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerFailure {
    pub message: String,
    /// The last lines that the program wrote.
    pub output: String,
}

impl ServerFailure {
    /// A failure with no program output.
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), output: String::new() }
    }
}
