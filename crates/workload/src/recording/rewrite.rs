//! Filters and rewrites recorded requests for one target.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use corewise_trace::Record;

use super::entry::{Entry, RecordedResponse};
use crate::request::Method;
use crate::site::stand_in::StandInRequest;

/// Headers that are dropped for a stand-in site, whose files have other dates and ETags than the recorded ones, and
/// already have the transferred sizes.
const FILE_VERSION_HEADERS: [&str; 7] =
    ["if-none-match", "if-modified-since", "if-match", "if-unmodified-since", "if-range", "range", "accept-encoding"];

/// Many frameworks take the method from these headers.
const METHOD_OVERRIDE_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// How a recording is sent.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplayOptions {
    /// In the recorded order, rather than as visits drawn from all of it.
    pub in_order: bool,
    pub methods: Methods,
    /// The names of the headers that the user gives.
    pub replaced: Vec<String>,
    pub to_stand_in: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Methods {
    All,
    /// Those that change nothing on a server.
    Safe,
    Only(Vec<Method>),
}

impl Methods {
    pub fn allow(&self, method: &str) -> bool {
        match self {
            Self::All => true,
            Self::Safe => matches!(method, "GET" | "HEAD" | "OPTIONS"),
            Self::Only(methods) => methods.iter().any(|allowed| allowed.as_str() == method),
        }
    }
}

impl ReplayOptions {
    /// Why a request is not sent, if it is not.
    pub(super) fn skips(&self, record: &Record) -> Option<&'static str> {
        let overrides =
            record.headers().filter(|(name, _)| METHOD_OVERRIDE_HEADERS.iter().any(|it| it.eq_ignore_ascii_case(name)));
        let is_allowed = |method: &[u8]| self.methods.allow(&String::from_utf8_lossy(method).to_ascii_uppercase());
        match record.status {
            _ if !self.methods.allow(record.method()) => Some("method"),
            _ if !overrides.map(|(_, method)| method).all(is_allowed) => Some("method"),
            Some(101) => Some("upgrade"),
            _ => None,
        }
    }

    fn replaces(&self, name: &str) -> bool {
        self.replaced.iter().any(|replaced| replaced.eq_ignore_ascii_case(name))
    }
}

/// Turns records into entries, reusing its buffers.
#[derive(Default)]
pub struct Rewriter {
    line: Vec<u8>,
    headers: Vec<u8>,
    cookie: Vec<u8>,
}

impl Rewriter {
    pub fn entry<'a>(
        &'a mut self,
        record: &'a Record,
        micros: u64,
        options: &ReplayOptions,
        mapped: &StandInRequest,
    ) -> Entry<'a> {
        let Self { line, headers, cookie } = self;
        [&mut *line, &mut *headers, &mut *cookie].into_iter().for_each(Vec::clear);
        let target = mapped.target.as_deref().unwrap_or(record.target());
        [record.method(), " ", target, " HTTP/1.1\r\n"].iter().for_each(|part| line.extend(part.as_bytes()));

        let (mut agent, mut is_conditional, mut has_range): (&[u8], _, _) = (b"", false, false);
        for (name, value) in record.headers() {
            let is = |other: &str| name.eq_ignore_ascii_case(other);
            agent = if is("user-agent") { value } else { agent };
            if options.replaces(name)
                || is("proxy-authorization")
                || (options.to_stand_in && FILE_VERSION_HEADERS.into_iter().any(is))
            {
                continue;
            }
            is_conditional |= is("if-none-match") || is("if-modified-since");
            has_range |= is("range");
            if is("cookie") {
                cookie.extend_from_slice(if cookie.is_empty() { b"" } else { b"; " });
                cookie.extend_from_slice(value);
            } else {
                [name.as_bytes(), b": ", value, b"\r\n"].iter().for_each(|part| headers.extend_from_slice(part));
            }
        }

        // A log omits the request header that caused a 304 or 206, and without it the whole file would be sent.
        match (record.method(), record.status, record.size) {
            ("GET" | "HEAD", Some(304), _) if !is_conditional && !options.replaces("if-none-match") => {
                headers.extend_from_slice(b"If-None-Match: *\r\n");
            }
            ("GET", Some(206), Some(size @ 1..)) if !has_range && !options.replaces("range") => {
                headers.extend(format!("Range: bytes=0-{}\r\n", size - 1).bytes());
            }
            _ => {}
        }

        // Several people can be behind one address.
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let client = hasher.hash_one((record.client(), agent));
        let connection = record.connection.map_or(client, |connection| hasher.hash_one((client, connection)));
        let has_content = record.method() != "HEAD" && !matches!(record.status, Some(204 | 304));
        let size = record.size.filter(|_| has_content);
        let expected = RecordedResponse { status: record.status, size, takes_any_status: mapped.takes_any_status };
        Entry { micros, client, connection, expected, line, headers, cookie, body: record.body() }
    }
}
