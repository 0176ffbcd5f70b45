//! The exchanges of `corewise probe`: each request as it was sent, its response, and what was checked and captured.

use serde::{Deserialize, Serialize};

use crate::failure::FailureCause;

/// One request and its response. Each redirect that is followed is one more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TranscriptEntry {
    /// Null for a request of a set-up.
    pub class: Option<String>,
    /// The method and the target.
    pub request: String,
    /// Each as `Name: value`.
    pub request_headers: Vec<String>,
    /// The start of the body. Null if it is empty or not text.
    pub request_body: Option<String>,
    /// Null if no whole response came.
    pub status: Option<u16>,
    pub response_headers: Vec<String>,
    /// The start of the body, decompressed. Null if it is empty or not text.
    pub response_body: Option<String>,
    /// The time since the request was scheduled, with any redirects before this one.
    pub latency_ms: f64,
    pub checks: Vec<CheckOutcome>,
    pub captures: Vec<CapturedValue>,
    /// Null if it is ok.
    pub failure: Option<FailureCause>,
    /// What went wrong with a response that was to be a stream, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream_problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckOutcome {
    /// What is asked, in the workload's keys and without its values: `contains`, `expect_json items[0].id`.
    pub check: String,
    pub passed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CapturedValue {
    pub name: String,
    /// Null if nothing was found.
    pub value: Option<String>,
}

impl TranscriptEntry {
    /// The stream's problem, or else the first check that failed or capture that found nothing, in words.
    pub fn reason(&self) -> Option<String> {
        let check = self.checks.iter().find(|it| !it.passed).map(|it| format!("failed the check '{}'", it.check));
        let capture = self.captures.iter().find(|it| it.value.is_none());
        let capture = || capture.map(|it| format!("has nothing for the capture '{}'", it.name));
        self.stream_problem.clone().or(check).or_else(capture)
    }
}

/// The result of `probe`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProbeResult {
    /// In the order in which they ended.
    pub exchanges: Vec<TranscriptEntry>,
    /// Whether the values that may be secret are masked.
    pub masked: bool,
}
