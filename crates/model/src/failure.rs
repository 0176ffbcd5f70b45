//! Failed requests, grouped by class and cause, and failures of the server itself.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::units::readable_number;

/// What follows the method and path in an example, if the request is one of a set-up.
pub const SETUP_REMARK: &str = " (set-up)";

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
    /// A stream has an event that reports an error.
    ErrorEvent,
    /// The SLO is about events, and the response is no stream of them.
    NoStream,
    /// The server ended a response before its `--hold` was over.
    EndedEarly,
    /// The server closed a WebSocket while a message awaited its reply.
    WebsocketClosed,
    /// The server violated the WebSocket protocol.
    WebsocketError,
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
            Self::ErrorEvent => "error event in the stream",
            Self::NoStream => "response is no stream of events",
            Self::EndedEarly => "response ended before --hold was over",
            Self::WebsocketClosed => "WebSocket closed by the server",
            Self::WebsocketError => "WebSocket protocol violated",
            Self::TimedOut => "timed out",
        })
    }
}

/// The name of a gRPC status, such as `NOT_FOUND` for 5.
pub fn grpc_status_name(code: u16) -> Option<&'static str> {
    const NAMES: &str = "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS \
        PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE \
        DATA_LOSS UNAUTHENTICATED";
    NAMES.split(' ').nth(code.into())
}

/// The requests of one class that failed for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Failure {
    pub class: String,
    pub cause: FailureCause,
    /// The HTTP or gRPC status or a WebSocket's close code, where that is the cause.
    pub status: Option<u16>,
    pub count: u64,
    /// The method and path of one of them, without its query or the values that were filled in.
    pub example: String,
    /// A few of them that differ, with what the server said.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<FailureExample>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FailureExample {
    /// The method and path, without the query or the values that were filled in.
    pub request: String,
    /// Null if no whole response came.
    pub status: Option<u16>,
    /// The check or capture that the response failed, or where it redirects to. A phrase to follow "which".
    pub reason: Option<String>,
    /// The start of the response's body, with the values that may be secret masked. Null if it is empty or not text.
    pub body: Option<String>,
    /// The request as it was sent. It goes from the generator to the controller, which masks its values and drops it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[cfg_attr(test, schemars(skip))]
    pub sent: String,
}

/// What makes it pointless to go on with a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Halt {
    /// The set-up that all users share has failed.
    SetupFailed(Failure),
    /// A value whose `order` is `once` has been used `count` times, which is all that it has.
    ValuesUsedUp { name: String, count: usize },
    /// With its values filled in, a gRPC request's body does not fit the method's message type.
    BadMessage { request: String, message_type: String },
}

impl Failure {
    const MAX_EXAMPLES: usize = 3;

    /// Keeps an example, unless there are enough or one like it.
    pub fn add_example(&mut self, new: FailureExample) {
        let is_alike =
            |it: &FailureExample| (&it.request, &it.reason, &it.body) == (&new.request, &new.reason, &new.body);
        if self.examples.len() < Self::MAX_EXAMPLES && !self.examples.iter().any(is_alike) {
            self.examples.push(new);
        }
    }

    /// Merges the entries of the same class and cause, and puts the commonest first.
    pub fn merged(failures: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut all = Vec::from_iter(failures);
        all.sort_by(|one, other| one.key().cmp(&other.key()));
        let absorb = |next: &mut Self, kept: &mut Self| {
            kept.count += next.count;
            next.examples.drain(..).for_each(|example| kept.add_example(example));
        };
        all.dedup_by(|next, kept| (next.key() == kept.key()).then(|| absorb(next, kept)).is_some());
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
        let grpc_status = self.status.filter(|_| self.cause == FailureCause::GrpcStatus);
        grpc_status.and_then(grpc_status_name).iter().try_for_each(|name| write!(out, " {name}"))?;
        write!(out, " ({}), such as {}", readable_number(self.count as f64), self.example)
    }
}

impl FailureExample {
    /// What follows the request and its status: `, which failed the check 'contains': Out of stock`.
    pub fn detail(&self) -> String {
        let reason = self.reason.iter().map(|reason| format!(", which {reason}"));
        reason.chain(self.body.iter().map(|body| format!(": {body}"))).collect()
    }
}

impl Display for FailureExample {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.request)?;
        self.status.iter().try_for_each(|status| write!(out, " got {status}"))?;
        out.write_str(&self.detail())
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
