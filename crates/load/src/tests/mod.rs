//! Tests of the generator's logic, with no real socket or clock.

mod event_loop;
mod pool;
mod recorder;
mod rig;
mod streams;
mod turns;

use std::net::SocketAddr;
use std::time::Duration;

use corewise_model::classes::ALL;
use corewise_model::tally::Tally;
use corewise_model::units::Span;
use corewise_workload::request::Path;
use corewise_workload::schedule::Arrivals;
use corewise_workload::source::ScheduledRequest;
use corewise_workload::step::Step;
use corewise_workload::{Requests, Traffic, Workload};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

/// `GET /` with uniform arrivals and a timeout of one second.
fn workload() -> Workload {
    let traffic = Traffic::Requests(Requests::only(Step::get(ALL, &Path::new("/"))));
    Workload { arrivals: Arrivals::Uniform, ..Workload::new(traffic, Span(ms(1000))) }
}

fn scheduled_at(millis: u64) -> ScheduledRequest {
    ScheduledRequest::new(ms(millis), 0, None, 0, 0)
}

/// The requests that were ok, failed, timed out and unsent.
fn counts(tally: &Tally) -> [u64; 4] {
    [tally.ok.count(), tally.failed, tally.timed_out.count(), tally.unsent]
}

/// Allows for the histograms' precision.
#[track_caller]
fn assert_millis(found: Option<Duration>, expected: f64) {
    let found = found.unwrap().as_secs_f64() * 1e3;
    assert!((found - expected).abs() <= 0.02 * expected, "{found} ms is not {expected} ms");
}
