//! The one request handler: it decides what answers a request. Each thread has its own.

use std::time::{Duration, Instant, SystemTime};

use corewise_http::request::Request;
use corewise_http::target;

use crate::files::{self, Found};
use crate::output::{Buffers, Output};
use crate::render::Renderer;
use crate::reply::Reply;
use crate::{App, Config, Stop};

pub struct Handler<'a> {
    pub config: &'a Config,
    pub stop: &'a Stop,
    /// When the thread last woke.
    pub now: Instant,
    pub buffers: Buffers,
    common_headers: String,
    next_second: Instant,
    path: Vec<u8>,
    renderer: Renderer,
}

impl<'a> Handler<'a> {
    pub fn new(config: &'a Config, stop: &'a Stop) -> Self {
        let now = Instant::now();
        let (buffers, common_headers, path, renderer) = Default::default();
        Self { config, stop, now, buffers, common_headers, next_second: now, path, renderer }
    }

    pub fn read_clock(&mut self) {
        self.now = Instant::now();
        if self.now >= self.next_second {
            self.common_headers = format!("Date: {}\r\n", httpdate::fmt_http_date(SystemTime::now()));
            self.next_second = self.now + Duration::from_secs(1);
        }
    }

    /// Returns whether the connection can carry another request.
    pub fn answer(&mut self, request: &Request, output: &mut Output) -> bool {
        self.buffers.lend(&mut output.bytes);
        let mut reply = Reply::new(Some(request), self.common_headers.as_bytes(), output);
        reply.keep_alive &= !self.stop.is_requested();
        let query = target::split(request.target)
            .and_then(|(path, query)| target::normalise(path, &mut self.path).map(|()| query));
        match query {
            Err(bad) => reply.plain(bad.status(), &[]),
            Ok(query) if self.config.app == App::Render && self.path.ends_with(b".php") => {
                self.renderer.answer(query.unwrap_or_default(), &mut reply);
            }
            Ok(_) if !matches!(request.method, "GET" | "HEAD") => reply.plain(405, &[("Allow", b"GET, HEAD")]),
            Ok(_) => match files::find(&self.config.root, &self.path) {
                Found::Document(document) => document.answer(&mut reply),
                Found::Refused(status) => reply.plain(status, &[]),
            },
        }
        reply.keep_alive
    }

    /// Answers what could not be read as a request.
    pub fn refuse(&mut self, status: u16, output: &mut Output) {
        self.buffers.lend(&mut output.bytes);
        Reply::new(None, self.common_headers.as_bytes(), output).plain(status, &[]);
    }
}
