//! The request handler, one for each thread. It responds to requests, and counts and logs them.

mod route;

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use corewise_http::request::Request;

use crate::buffers::{BufferPool, SendBuffer};
use crate::client::ClientSocket;
use crate::files::{CacheHandle, FileFinder};
use crate::gateway::{ExchangeState, FastCgiExchange};
use crate::log::LogBuffer;
use crate::metrics::{CounterRows, MetricId};
use crate::reply::ResponseWriter;
use crate::shared::ServerState;
use crate::step::Wait;
use crate::upload::RequestBody;
use route::{Routed, Router};

/// What becomes of a connection after a request.
pub enum NextAction {
    KeepAlive,
    /// The client said that this request was its last.
    Close,
    /// The server ends it, and the client may be sending more.
    LingeringClose,
    Relay(Box<FastCgiExchange>),
}

impl NextAction {
    fn of(request: &Request, keep_alive: bool) -> Self {
        match (request.keep_alive, keep_alive) {
            (false, _) => Self::Close,
            (true, true) => Self::KeepAlive,
            (true, false) => Self::LingeringClose,
        }
    }
}

/// The result of one step of a FastCGI exchange.
pub struct RelayProgress {
    pub moved: bool,
    pub wait: Option<Wait>,
    pub action: Option<NextAction>,
}

pub struct Handler<'a> {
    pub shared: &'a ServerState<'a>,
    pub row: CounterRows<'a>,
    /// When the thread last woke.
    pub now: Instant,
    pub buffers: BufferPool,
    common_headers: String,
    next_second: Instant,
    stopping_since: Option<Instant>,
    router: Router<'a>,
    log: Option<LogBuffer<'a>>,
}

impl<'a> Handler<'a> {
    pub fn new(shared: &'a ServerState<'a>, worker: usize, cache: CacheHandle<'a>) -> Self {
        let (now, row) = (Instant::now(), shared.rows.worker(worker));
        Self {
            shared,
            row,
            now,
            buffers: BufferPool::default(),
            common_headers: String::new(),
            next_second: now,
            stopping_since: None,
            router: Router::new(shared, FileFinder::new(shared, cache, row)),
            log: shared.access_log.map(LogBuffer::new),
        }
    }

    /// Reads the clock, and makes the next request check for changed files. For no change to be missed, all requests of
    /// a batch must be received before the first is handled.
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

    /// Releases files that were deleted or rotated while the thread was idle.
    pub fn release_stale_files(&mut self) {
        self.router.finder.release_stale_files();
        self.shared.access_log.inspect(|log| log.reopen_if_requested());
    }

    pub fn flush_log(&mut self) {
        self.log.iter_mut().for_each(LogBuffer::flush);
    }

    /// Whether the grace period for unfinished requests after a stop is over.
    pub fn is_grace_period_over(&mut self) -> bool {
        self.shared.stop.is_requested()
            && self.now.duration_since(*self.stopping_since.get_or_insert(self.now)) >= self.shared.config.timeout
    }

    /// Whether the connection closes after its next response.
    fn is_last_response(&self, client: &ClientSocket) -> bool {
        self.shared.stop.is_requested() || self.now.duration_since(client.opened) >= self.shared.config.keepalive_time
    }

    pub fn respond(
        &mut self,
        request: &Request,
        content: Option<RequestBody>,
        client: &ClientSocket,
        output: &mut SendBuffer,
    ) -> NextAction {
        let mut reply = ResponseWriter::new(Some(request), self.common_headers.as_bytes(), output);
        reply.keep_alive &= !self.is_last_response(client);
        let routed = self.router.respond(request, content, client, &mut reply);
        let ResponseWriter { status, body_bytes, keep_alive, .. } = reply;
        match routed {
            Routed::Responded(class) => self.record(class, client, Some(request), status, body_bytes),
            Routed::Uncounted => {}
            Routed::Relayed(exchange) => return NextAction::Relay(exchange),
        }
        NextAction::of(request, keep_alive)
    }

    pub fn relay(
        &mut self,
        exchange: &mut FastCgiExchange,
        client: &ClientSocket,
        output: &mut SendBuffer,
    ) -> RelayProgress {
        let is_last = self.is_last_response(client);
        let (state, moved) = exchange.advance(self.common_headers.as_bytes(), is_last, &mut self.buffers, output);
        match state {
            ExchangeState::InProgress(wait) => RelayProgress { moved, wait, action: None },
            ExchangeState::Ended { keep_alive } => {
                self.record_exchange(exchange, client);
                let action = exchange.head.with(|request| NextAction::of(request, keep_alive));
                RelayProgress { moved, wait: None, action: action.or(Some(NextAction::LingeringClose)) }
            }
        }
    }

    pub fn record_exchange(&mut self, exchange: &FastCgiExchange, client: &ClientSocket) {
        let (status, body_bytes) = exchange.status_and_size();
        exchange.head.with(|request| self.record(MetricId::Dynamic, client, Some(request), status, body_bytes));
    }

    /// Responds to input that could not be parsed as a request.
    pub fn refuse(&mut self, status: u16, client: &ClientSocket, output: &mut SendBuffer) {
        let mut reply = ResponseWriter::new(None, self.common_headers.as_bytes(), output);
        reply.plain(status, &[]);
        let body_bytes = reply.body_bytes;
        self.record(MetricId::Static, client, None, status, body_bytes);
    }

    fn record(
        &mut self,
        class: MetricId,
        client: &ClientSocket,
        request: Option<&Request>,
        status: u16,
        body_bytes: u64,
    ) {
        let kind = match status {
            ..300 => MetricId::Successes,
            300..400 => MetricId::Redirects,
            400..500 => MetricId::ClientErrors,
            500.. => MetricId::ServerErrors,
        };
        self.row.add(class, 1);
        self.row.add(kind, 1);
        if let Some(log) = &mut self.log {
            log.add(client.peer, request, status, body_bytes);
        }
    }
}
