//! What the known-answer server does with each request. Times are computed from the arrivals on a virtual clock, so the
//! server's own overhead does not change them.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64Mcg;

pub const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A request as the server saw it.
#[derive(Clone, Debug)]
pub struct SeenRequest {
    /// When it arrived, since the server started.
    pub at: Duration,
    /// Its connection's number, from 0 in order of arrival.
    pub connection: usize,
    /// How many requests came before it on that connection.
    pub earlier: usize,
    pub bytes: Vec<u8>,
}

impl SeenRequest {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

#[derive(Clone, Debug)]
pub enum ReplyAction {
    Send(Vec<u8>),
    /// Sends the same bytes again and again.
    Flood(Vec<u8>),
    Close,
}

/// The actions for one request, each with its delay after the request's arrival.
pub type ScriptedReply = Vec<(Duration, ReplyAction)>;

pub fn send_after(delay: Duration, bytes: &[u8]) -> ScriptedReply {
    vec![(delay, ReplyAction::Send(bytes.to_vec()))]
}

pub fn send_and_close(bytes: &[u8]) -> ScriptedReply {
    vec![(Duration::ZERO, ReplyAction::Send(bytes.to_vec())), (Duration::ZERO, ReplyAction::Close)]
}

/// Responds to every request after `delay`, with unlimited concurrency.
pub fn delay(delay: Duration) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    move |_| send_after(delay, OK)
}

pub fn instant() -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    delay(Duration::ZERO)
}

pub fn silent() -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    |_| ScriptedReply::new()
}

/// A single FIFO server: each request leaves `service` after the later of its arrival and the last departure.
pub fn queue(mut service: impl FnMut() -> Duration + Send) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    let mut departure = Duration::ZERO;
    move |seen| {
        departure = departure.max(seen.at) + service();
        send_after(departure - seen.at, OK)
    }
}

/// An M/M/1 queue: under Poisson arrivals at rate L, response times are exponential with mean 1 / (`rate` - L).
pub fn exponential(rate: f64, seed: u64) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    queue(move || Duration::from_secs_f64(random.sample::<f64, _>(Exp1) / rate))
}

/// Responds at once, except for one stall that begins with request number `at`.
pub fn stall(at: usize, length: Duration) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    let mut count = 0;
    queue(move || {
        count += 1;
        if count == at { length } else { Duration::ZERO }
    })
}
