//! The known-answer server's streaming mode: responses of server-sent events, whose times are known in advance.

use std::collections::VecDeque;
use std::time::Duration;

use crate::behaviour::{ReplyAction, ScriptedReply, SeenRequest, send_after};

pub const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
const BUSY: &[u8] = b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n";

/// Sends this content as one chunk. An empty one ends the response.
pub fn chunk(content: &str) -> ReplyAction {
    ReplyAction::Send(format!("{:x}\r\n{content}\r\n", content.len()).into_bytes())
}

/// The head at once, and then an event with each of `data`: the first after `first`, and the others `gap` apart.
pub fn events<'a>(first: Duration, gap: Duration, data: impl IntoIterator<Item = &'a str>) -> ScriptedReply {
    let events =
        data.into_iter().zip(0..).map(|(data, index)| (first + gap * index, chunk(&format!("data: {data}\n\n"))));
    send_after(Duration::ZERO, HEAD).into_iter().chain(events).collect()
}

/// Ends a response right after its last event.
pub fn ended(mut reply: ScriptedReply) -> ScriptedReply {
    reply.push((reply.last().map(|(delay, _)| *delay).unwrap_or_default(), chunk("")));
    reply
}

/// Streams `count` events, of which the first comes when `behaviour` would have responded.
pub fn streamed(
    mut behaviour: impl FnMut(&SeenRequest) -> ScriptedReply + Send,
    gap: Duration,
    count: usize,
) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    move |seen| match behaviour(seen).first() {
        Some(&(first, _)) => ended(events(first, gap, std::iter::repeat_n("x", count))),
        None => ScriptedReply::new(),
    }
}

/// Endless streams for clients that `hold` each, of which it refuses any beyond `limit`. Under Poisson arrivals, Erlang's B
/// formula gives the share that it refuses.
pub fn limited(limit: usize, hold: Duration, gap: Duration) -> impl FnMut(&SeenRequest) -> ScriptedReply + Send {
    let mut opened = VecDeque::new();
    move |seen| {
        while opened.pop_front_if(|at: &mut Duration| *at + hold <= seen.at).is_some() {}
        if opened.len() >= limit {
            return send_after(Duration::ZERO, BUSY);
        }
        opened.push_back(seen.at);
        events(Duration::ZERO, gap, std::iter::repeat_n("x", hold.div_duration_f64(gap) as usize + 2))
    }
}
