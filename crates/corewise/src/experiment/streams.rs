//! Decides what is timed within responses: what the flags or the SLOs ask for, or else what suits the requests.

use corewise_model::classes::{EVENT_GAP, FIRST_BYTE, FIRST_EVENT};
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::Span;
use corewise_workload::protocol::Protocol;
use corewise_workload::streams::{StreamOptions, Timing};
use corewise_workload::{Traffic, Workload};

use crate::study::Study;

/// Holds are ended by the event loop's tick, which comes every 10 ms.
const MIN_HOLD: Span = Span::from_millis(100);

pub fn options(Study { traffic, run, .. }: &Study, workload: &Workload) -> Result<StreamOptions, BadInput> {
    let classes = workload.classes();
    // A workload's own class of such a name keeps its meaning.
    let is_taken = |name: &str| classes.iter().any(|class| class.name == name);
    let in_slo = |name: &str| {
        let mut clauses = run.slo.iter().flat_map(|slo| &slo.clauses);
        !is_taken(name) && clauses.any(|clause| clause.class.as_deref() == Some(name))
    };
    let is_one_request = matches!(&workload.traffic, Traffic::Requests(requests) if requests.steps.len() == 1);
    let asks_for_streams = workload.protocol == Protocol::Http && workload.asks_for_streams();
    let timing = match in_slo(FIRST_EVENT) || in_slo(EVENT_GAP) {
        true if is_one_request => Timing::RequiredEvents,
        true => Timing::Events,
        false if traffic.time_events || traffic.hold.is_some() => Timing::Events,
        false if asks_for_streams && !Timing::Events.classes().iter().copied().any(is_taken) => Timing::Events,
        false if in_slo(FIRST_BYTE) => Timing::FirstByte,
        false => Timing::Nothing,
    };
    if let Some(name) = timing.classes().iter().find(|name| is_taken(name)) {
        refuse!("'{name}' is the class of a time within responses; name the workload's class otherwise")
    } else if traffic.hold.is_some() && !matches!(workload.traffic, Traffic::Requests(_)) {
        refuse!("--hold goes with independent requests, not with visits or a recording")
    } else if matches!(workload.protocol, Protocol::WebSocket(_)) && timing != Timing::Nothing && traffic.hold.is_none()
    {
        refuse!("a WebSocket message has one reply; to time the messages that a server pushes as events, give --hold")
    } else if traffic.hold.is_some_and(|hold| hold < MIN_HOLD) {
        refuse!("--hold must be at least {MIN_HOLD}")
    } else {
        Ok(StreamOptions { timing, hold: traffic.hold })
    }
}
