//! The one request handler, of which each thread has its own: it answers requests, and counts and logs them.

mod route;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use corewise_http::request::Request;

use crate::board::{Count, Rows};
use crate::buffers::Buffers;
use crate::connection::Wait;
use crate::files::{Files, Finder, Site};
use crate::gateway::{Exchange, Flow};
use crate::log::Log;
use crate::output::Output;
use crate::reply::Reply;
use crate::shared::Shared;
use crate::upload::Content;
use crate::{App, Config};
use route::{Routed, Router};

pub struct Client {
    pub socket: OwnedFd,
    /// Asked for only if something will use it, and at once, since it is gone when the client is.
    pub peer: Option<SocketAddr>,
    opened: Instant,
}

impl Client {
    pub fn new(socket: OwnedFd, config: &Config, opened: Instant) -> Self {
        let needed = config.access_log.is_some() || matches!(config.app, App::Php(_));
        let peer = needed.then(|| socket2::SockRef::from(&socket).peer_addr().ok()?.as_socket()).flatten();
        Self { socket, peer, opened }
    }
}

/// What becomes of a connection after a request.
pub enum Outcome {
    KeepAlive,
    /// The client said that this request was its last.
    Close,
    /// The server ends it, and the client may be sending more.
    Dismiss,
    Relay(Box<Exchange>),
}

impl Outcome {
    fn of(request: &Request, keep_alive: bool) -> Self {
        match (request.keep_alive, keep_alive) {
            (false, _) => Self::Close,
            (true, true) => Self::KeepAlive,
            (true, false) => Self::Dismiss,
        }
    }
}

/// What one step of an exchange came to.
pub struct Progress {
    pub moved: bool,
    pub wait: Option<Wait>,
    pub outcome: Option<Outcome>,
}

pub struct Handler<'a> {
    pub shared: &'a Shared<'a>,
    pub row: Rows<'a>,
    /// When the thread last woke.
    pub now: Instant,
    pub buffers: Buffers,
    common_headers: String,
    next_second: Instant,
    stopping_since: Option<Instant>,
    router: Router<'a>,
    log: Option<Log<'a>>,
}

impl<'a> Handler<'a> {
    pub fn new(shared: &'a Shared<'a>, worker: usize, files: Files<'a>) -> Self {
        let (now, row) = (Instant::now(), shared.rows.worker(worker));
        Self {
            shared,
            row,
            now,
            buffers: Buffers::default(),
            common_headers: String::new(),
            next_second: now,
            stopping_since: None,
            router: Router::new(
                shared,
                Finder::new(Site { root: &shared.config.root, log: shared.access_log }, files, row),
            ),
            log: shared.access_log.map(Log::new),
        }
    }

    /// Reads the clock, and makes the next request look for changed files. So that none is missed, a request must be
    /// received before the first one is handled after a call.
    pub fn wake(&mut self) {
        self.now = Instant::now();
        self.router.finder.wake(self.now);
        if self.now >= self.next_second {
            let time = SystemTime::now().max(UNIX_EPOCH);
            let past_the_second = time.duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
            self.next_second = self.now + Duration::from_secs(1) - Duration::from_nanos(past_the_second.into());
            self.common_headers = format!("Date: {}\r\n", httpdate::fmt_http_date(time));
            self.log.iter_mut().for_each(|log| log.set_time(time));
        }
    }

    /// Lets go of files that were deleted or rotated while no request came.
    pub fn tidy(&mut self) {
        self.router.finder.tidy();
        self.shared.access_log.inspect(|log| log.reopen_if_requested());
    }

    pub fn flush_log(&mut self) {
        self.log.iter_mut().for_each(Log::flush);
    }

    /// Whether a stop has waited for unfinished requests as long as it may.
    pub fn is_out_of_grace(&mut self) -> bool {
        self.shared.stop.is_requested()
            && self.now.duration_since(*self.stopping_since.get_or_insert(self.now)) >= self.shared.config.timeout
    }

    /// Whether the client's next answer is its last.
    fn retires(&self, client: &Client) -> bool {
        self.shared.stop.is_requested() || self.now.duration_since(client.opened) >= self.shared.config.keepalive_time
    }

    pub fn answer(
        &mut self,
        request: &Request,
        content: Option<Content>,
        client: &Client,
        output: &mut Output,
    ) -> Outcome {
        let mut reply = Reply::new(Some(request), self.common_headers.as_bytes(), output);
        reply.keep_alive &= !self.retires(client);
        let routed = self.router.answer(request, content, client, &mut reply);
        let Reply { status, body_bytes, keep_alive, .. } = reply;
        match routed {
            Routed::Answered(class) => self.record(class, client, Some(request), status, body_bytes),
            Routed::Uncounted => {}
            Routed::Relayed(exchange) => return Outcome::Relay(exchange),
        }
        Outcome::of(request, keep_alive)
    }

    pub fn relay(&mut self, exchange: &mut Exchange, client: &Client, output: &mut Output) -> Progress {
        let is_last = self.retires(client);
        let (flow, moved) = exchange.advance(self.common_headers.as_bytes(), is_last, &mut self.buffers, output);
        match flow {
            Flow::Going(wait) => Progress { moved, wait, outcome: None },
            Flow::Ended { keep_alive } => {
                self.record_exchange(exchange, client);
                let outcome = exchange.head.with(|request| Outcome::of(request, keep_alive));
                Progress { moved, wait: None, outcome: outcome.or(Some(Outcome::Dismiss)) }
            }
        }
    }

    pub fn record_exchange(&mut self, exchange: &Exchange, client: &Client) {
        let (status, body_bytes) = exchange.answered();
        exchange.head.with(|request| self.record(Count::Dynamic, client, Some(request), status, body_bytes));
    }

    /// Answers what could not be read as a request.
    pub fn refuse(&mut self, status: u16, client: &Client, output: &mut Output) {
        let mut reply = Reply::new(None, self.common_headers.as_bytes(), output);
        reply.plain(status, &[]);
        let body_bytes = reply.body_bytes;
        self.record(Count::Static, client, None, status, body_bytes);
    }

    fn record(&mut self, class: Count, client: &Client, request: Option<&Request>, status: u16, body_bytes: u64) {
        let kind = match status {
            ..300 => Count::Successes,
            300..400 => Count::Redirects,
            400..500 => Count::ClientErrors,
            500.. => Count::ServerErrors,
        };
        self.row.add(class, 1);
        self.row.add(kind, 1);
        if let Some(log) = &mut self.log {
            log.add(client.peer, request, status, body_bytes);
        }
    }
}
