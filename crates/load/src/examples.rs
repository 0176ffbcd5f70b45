//! What is kept of single exchanges: examples of failures, and the transcript of a probe.

use std::collections::BTreeMap;
use std::time::Duration;

use corewise_model::failure::{FailureExample, SETUP_REMARK};
use corewise_model::transcript::TranscriptEntry;
use corewise_workload::request::{is_success, split_request};
use corewise_workload::response::{EXCERPT_BYTES, KeptResponse, excerpt};
use corewise_workload::source::{ScheduledRequest, Source};

/// Only the first few failures of each kind are looked at, so a server that fails every request costs the loop no more.
pub const MAX_EXAMINED: u64 = 8;

/// The first responses of a trial with each error status, whose bodies a workload may not read itself.
#[derive(Default)]
pub struct ErrorBodies {
    /// Requests that were scheduled before this time are not measured.
    pub from: Duration,
    /// By class and status.
    counts: BTreeMap<(usize, u16), u64>,
    open: Vec<(ScheduledRequest, KeptResponse)>,
}

impl ErrorBodies {
    #[inline]
    pub fn begin(&mut self, request: &ScheduledRequest, status: u16) {
        if !is_success(status) && request.scheduled_at >= self.from {
            let count = self.counts.entry((request.class, status)).or_default();
            *count += 1;
            self.open.extend((*count <= MAX_EXAMINED).then(|| (*request, KeptResponse::default())));
        }
    }

    #[inline]
    pub fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    #[inline]
    pub fn of(&mut self, request: &ScheduledRequest) -> Option<&mut KeptResponse> {
        self.open.iter_mut().find(|(own, _)| own == request).map(|(_, response)| response)
    }

    #[inline]
    pub fn take(&mut self, request: &ScheduledRequest) -> Option<KeptResponse> {
        self.open.iter().position(|(own, _)| own == request).map(|index| self.open.swap_remove(index).1)
    }
}

/// A request that is about to end or to be redirected.
pub struct SeenExchange<'a, S> {
    pub source: &'a S,
    pub request: &'a ScheduledRequest,
    /// None if no whole response came.
    pub status: Option<u16>,
    pub error_body: Option<&'a KeptResponse>,
}

impl<S: Source> SeenExchange<'_, S> {
    /// Its entry in a transcript, without its class, time and outcome.
    #[cold]
    pub fn entry(&self) -> TranscriptEntry {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (line, headers, body) = split_request(&self.source.encoded(self.request).bytes);
        let inspection = self.source.inspect(self.request, self.status);
        let mut response = inspection.response.or(self.error_body.cloned()).unwrap_or_default();
        response.decompress();
        TranscriptEntry {
            request: text(line).trim_end_matches(" HTTP/1.1").to_owned(),
            request_headers: headers.map(text).collect(),
            request_body: excerpt(inspection.request_body.as_deref().unwrap_or(body)),
            status: self.status,
            response_headers: response
                .headers()
                .map(|(name, value)| format!("{}: {}", text(name), text(value)))
                .collect(),
            response_body: excerpt(response.body()).or_else(|| excerpt(self.error_body?.body())),
            checks: inspection.checks,
            captures: inspection.captures,
            ..TranscriptEntry::default()
        }
    }

    #[cold]
    pub fn example(&self) -> FailureExample {
        let (entry, encoded) = (self.entry(), self.source.encoded(self.request));
        let mut sent = encoded.bytes.clone();
        if let (Some(_), Some(json)) = (encoded.grpc, &entry.request_body) {
            sent.splice(sent.len() - split_request(&encoded.bytes).2.len().., json.bytes());
        }
        let location = entry.response_headers.iter().find_map(|header| {
            header.split_once(": ").filter(|(name, _)| name.eq_ignore_ascii_case("location")).map(|(_, to)| to)
        });
        let redirect =
            location.filter(|_| matches!(self.status, Some(300..400))).map(|to| format!("redirects to {to}"));
        let request = self.source.describe(self.request);
        FailureExample {
            request: if self.request.is_setup { request + SETUP_REMARK } else { request },
            status: self.status,
            reason: [entry.reason(), redirect].into_iter().flatten().reduce(|check, to| format!("{check} and {to}")),
            body: entry.response_body,
            sent: String::from_utf8_lossy(&sent[..sent.len().min(16 * EXCERPT_BYTES)]).into_owned(),
        }
    }
}
