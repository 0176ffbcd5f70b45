//! The interface between a workload and the generator. A source is a mix of independent requests, visitors with think
//! times, or a recording. The generator only asks what is scheduled next, and reports how each request ended.

use std::io;
use std::time::Duration;

use corewise_model::failure::{FailureCause, Halt};
use corewise_model::recording::Fidelity;
use corewise_model::transcript::{CapturedValue, CheckOutcome};
use serde::{Deserialize, Serialize};

use crate::request::EncodedRequest;
use crate::response::KeptResponse;

/// One request whose scheduled time has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduledRequest {
    /// When it should be sent, from the start of the turn. Its latency is measured from here.
    pub scheduled_at: Duration,
    /// Its index in the workload's classes.
    pub class: usize,
    /// For a download, the derived class that takes its time per megabyte.
    pub per_mb_class: Option<usize>,
    /// The client whose connections it may use. The number is reused once that client has left.
    pub client: usize,
    /// The source's own identifier for the request.
    pub id: usize,
    pub activity: Activity,
    /// Whether it only refills the server's queue at the start of a turn, so that its latency says nothing.
    pub is_refill: bool,
    /// Whether it is part of a set-up. It then counts only if it fails, for the class of the page that needed it.
    pub is_setup: bool,
    /// The level of the flow that its client found on becoming active. The generator sets it.
    pub level_found: u16,
}

/// What a request means for whether its client is active; see [`corewise_model::flow`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// The client becomes active with it.
    #[default]
    Begins,
    /// The client is active already.
    Continues,
    /// The client was active when the last turn ended, and goes on.
    Resumes,
    /// The client's think time ran out while the last turn's responses were awaited.
    Refills,
}

/// What a client does after a request has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NextMove {
    /// It ceases to be active: it has left, or it thinks, or it would think if its load had think times.
    #[default]
    Departs,
    /// It goes on with the same page.
    SamePage,
    /// It requests another page without a pause, if the turn is not over.
    NextPage,
}

impl ScheduledRequest {
    /// A request that is all of its client's activity.
    #[inline]
    pub fn new(scheduled_at: Duration, class: usize, per_mb_class: Option<usize>, client: usize, id: usize) -> Self {
        let activity = Activity::Begins;
        Self {
            scheduled_at,
            class,
            per_mb_class,
            client,
            id,
            activity,
            is_refill: false,
            is_setup: false,
            level_found: 0,
        }
    }
}

/// How a request ended, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Completion {
    Ok,
    /// It was given up after an interruption.
    Unfinished,
    /// It never left the generator.
    Unsent,
    /// It failed or timed out.
    Failed,
}

/// What the end of a request has ended besides the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EndEffects {
    /// The page of which it was the last request.
    pub page: Option<FinishedPage>,
    /// A client that has left with nothing in flight. Its connections are to be closed.
    pub closed_client: Option<usize>,
    pub next_move: NextMove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FinishedPage {
    pub scheduled_at: Duration,
    /// The derived class that takes its time.
    pub class: usize,
    /// The worst among the page's requests.
    pub completion: Completion,
}

/// What a source knows of a response that has been checked.
#[derive(Default)]
pub struct Inspection {
    /// The JSON of a gRPC request's message.
    pub request_body: Option<Vec<u8>>,
    /// None unless the source has read it.
    pub response: Option<KeptResponse>,
    pub checks: Vec<CheckOutcome>,
    pub captures: Vec<CapturedValue>,
}

/// What a turn can do for new visitors before they are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preparation {
    /// Run the set-ups of as many users as the load needs.
    Setup,
    /// Request the pages before their places in their scripts, without thinking.
    FastForward,
}

pub trait Source {
    /// The scheduled time of the next request, or `None` if it depends on one in flight. Nothing new begins at or after
    /// `end`, but a page that has begun is finished.
    fn next_time(&self, end: Duration) -> Option<Duration>;

    /// Takes the request that [`Self::next_time`] announced. A replay may give `None` while it skips other loops'
    /// requests.
    fn take(&mut self, now: Duration, end: Duration) -> Option<ScheduledRequest>;

    /// The bytes and properties of a request that has not ended.
    fn encoded(&self, request: &ScheduledRequest) -> &EncodedRequest;

    /// The request's method and path, safe for a shared report: without the query or any interpolated value.
    fn describe(&self, request: &ScheduledRequest) -> String;

    /// Whether [`Self::header`] does anything. If not, HTTP/2 need not decompress them.
    fn reads_headers(&self) -> bool {
        true
    }

    fn header(&mut self, request: &ScheduledRequest, name: &str, value: &[u8]);

    /// Receives the next part of the response body. All parts come only with [`EncodedRequest::reads_content`].
    fn content(&mut self, request: &ScheduledRequest, bytes: &[u8]);

    /// Notes that `count` more bytes of the response body were discarded unread.
    fn discarded(&mut self, _request: &ScheduledRequest, _count: usize) {}

    /// Makes the request the one that its complete response redirects to, if that is to be followed. Returns whether it is.
    fn redirect(&mut self, _request: &ScheduledRequest, _status: u16) -> bool {
        false
    }

    /// Checks whether the complete response is ok.
    fn check(&mut self, request: &ScheduledRequest, status: u16) -> Result<(), FailureCause>;

    /// The details of a request that is about to end, with the `status` of its response if one came.
    fn inspect(&self, _request: &ScheduledRequest, _status: Option<u16>) -> Inspection {
        Inspection::default()
    }

    fn ended(&mut self, request: &ScheduledRequest, now: Duration, completion: Completion) -> EndEffects;

    /// Why it will never have another request, if that is a fault.
    fn halt(&self) -> Option<&Halt> {
        None
    }

    /// Makes the next turn one in which new visitors are prepared, and all others wait. Returns false if no visitor needs
    /// that. `latency` is the server's when it is idle.
    fn prepare(&mut self, _preparation: Preparation, _latency: Duration) -> bool {
        false
    }

    /// Ends a turn that sent load until `end`, and had its last response `now`. The next one's times count from zero.
    fn end_turn(&mut self, end: Duration, now: Duration);

    /// Ends the trial. A replay returns how closely the responses matched the recorded ones, or its read error.
    fn finish(&mut self) -> io::Result<Option<Fidelity>> {
        Ok(None)
    }
}
