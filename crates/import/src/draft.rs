//! Collects the requests of an import, by the rules that all formats share, and counts what is left out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use corewise_model::refuse;
use corewise_model::results::import::{ImportResult, Omission};
use corewise_model::text::BadInput;

use crate::input::Options;
use crate::placeholders::{Placeholders, is_mark};
use crate::request::{Body, Part, Request, is_token};
use crate::traces::Traces;

const MAX_REQUESTS: usize = 10_000;
/// The size of the largest workload file.
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;
pub const TOO_LARGE: &str = "its requests are over the limit of 16 MiB; import a part of it";
const MAX_EXAMPLES: usize = 3;

pub const OTHER_METHOD: &str = "a method that --methods does not allow";
pub const OTHER_HOST: &str = "another host (--host picks one)";
pub const BAD_URL: &str = "no valid HTTP URL";

/// Headers that the load generator writes itself, or that depend on the connection or on a browser's cache.
const DROPPED_HEADERS: &str = "host content-length connection keep-alive proxy-connection proxy-authorization te \
    transfer-encoding upgrade expect priority if-none-match if-modified-since upgrade-insecure-requests";
const METHOD_OVERRIDE_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// A login that gets a bearer token by OAuth 2's password flow.
pub struct Login {
    pub path: String,
    /// The mark of the environment variable that holds the token until the login is used.
    pub token: char,
    pub scopes: BTreeSet<String>,
}

pub struct Draft<'a> {
    options: &'a Options<'a>,
    pub requests: Vec<Request>,
    /// Whether the requests are the pages of one visit, and not independent.
    pub is_journey: bool,
    pub login: Option<Login>,
    pub placeholders: Placeholders,
    pub traces: Traces,
    pub result: ImportResult,
    size: usize,
}

impl<'a> Draft<'a> {
    pub fn new(options: &'a Options<'a>) -> Self {
        let (placeholders, traces, result) = Default::default();
        Self { options, requests: Vec::new(), is_journey: false, login: None, placeholders, traces, result, size: 0 }
    }

    /// Counts a request that is left out.
    pub fn skip(&mut self, reason: &str, place: &str) {
        self.result.skipped += 1;
        count(&mut self.result.skipped_by_reason, reason, place);
    }

    /// Counts anything else that is left out.
    pub fn omit(&mut self, what: &str, place: &str) {
        count(&mut self.result.not_carried_over, what, place);
    }

    pub fn allows(&self, method: &str) -> bool {
        (self.options.allows_method)(&method.trim().to_ascii_uppercase())
    }

    /// The host to import: the one that the user named, or else the most frequent of `hosts`, and the first in a tie.
    pub fn main_host<'h>(&self, hosts: impl Iterator<Item = &'h str>) -> String {
        if let Some(host) = self.options.host {
            return crate::url::Url::parse(host).map_or_else(|| host.to_owned(), |url| url.host);
        }
        let mut counts = BTreeMap::new();
        for (position, host) in hosts.filter(|host| !host.is_empty()).enumerate() {
            counts.entry(host).or_insert((0, Reverse(position))).0 += 1;
        }
        counts.into_iter().max_by_key(|&(_, rank)| rank).map(|(host, _)| host.to_owned()).unwrap_or_default()
    }

    /// Whether `host` is the main host. A host that the user named without a port stands for all its ports.
    pub fn is_same_host(&self, main: &str, host: &str) -> bool {
        let is_at_port = host.strip_prefix(main).is_some_and(|rest| rest.starts_with(':'));
        host.is_empty() || host == main || (self.options.host.is_some() && is_at_port)
    }

    /// Adds those of `requests` that go to the main host.
    pub fn add_for_main_host(&mut self, requests: Vec<Request>) -> Result<(), BadInput> {
        let main = self.main_host(requests.iter().map(|request| request.host.as_str()));
        for request in requests {
            match self.is_same_host(&main, &request.host) {
                true => drop(self.add(request)?),
                false => self.skip(OTHER_HOST, &request.host),
            }
        }
        Ok(())
    }

    /// Returns whether the request was added. Otherwise it is counted as left out.
    pub fn add(&mut self, mut request: Request) -> Result<bool, BadInput> {
        let mut overrides = METHOD_OVERRIDE_HEADERS.iter().filter_map(|name| request.header(name));
        let problem = if !is_token(&request.method) {
            Some("no valid method")
        } else if !self.allows(&request.method) || !overrides.all(|method| self.allows(method)) {
            Some(OTHER_METHOD)
        } else if request.header("upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket")) {
            Some("a WebSocket")
        } else {
            None
        };
        if let Some(reason) = problem {
            self.skip(reason, &request.label());
            return Ok(false);
        }
        self.size += request.size();
        if self.size > MAX_OUTPUT_BYTES {
            return refuse!("{TOO_LARGE}");
        } else if self.requests.len() == MAX_REQUESTS {
            return refuse!("it is over the limit of 10,000 requests; import a part of it");
        }
        request.split_multipart();
        self.tidy_headers(&mut request);
        self.tidy_parts(&mut request);
        self.requests.push(request);
        Ok(true)
    }

    fn tidy_headers(&mut self, request: &mut Request) {
        let (label, mut positions) = (request.label(), BTreeMap::<String, usize>::new());
        for (name, value) in std::mem::take(&mut request.headers) {
            let (lower, value) = (name.to_ascii_lowercase(), value.trim());
            let is_dropped = DROPPED_HEADERS.split(' ').any(|dropped| dropped == lower)
                || [":", "sec-"].iter().any(|start| lower.starts_with(start))
                || (lower == "content-type" && matches!(request.body, Body::Multipart(_)));
            if is_dropped || value.is_empty() {
                continue;
            } else if ["origin", "referer"].contains(&lower.as_str()) {
                self.omit("Origin and Referer headers, which name the original host", &label);
            } else if !is_token(&name) || value.contains(char::is_control) {
                self.omit("headers that are not valid", &label);
            } else if let Some((_, earlier)) = positions.get(&lower).and_then(|&at| request.headers.get_mut(at)) {
                if lower != "content-type" {
                    earlier.extend([if lower == "cookie" { "; " } else { ", " }, value]);
                }
            } else {
                positions.insert(lower, request.headers.len());
                request.headers.push((name, value.to_owned()));
            }
        }
    }

    fn tidy_parts(&mut self, request: &mut Request) {
        let (label, mut names) = (request.label(), BTreeSet::new());
        let Body::Multipart(parts) = &mut request.body else { return };
        for (name, part) in parts.iter_mut() {
            *name = name.replace(|c: char| c.is_control() || is_mark(c), "");
            if let Part::MissingFile = part {
                self.omit("files to upload, whose content is not in the input", &label);
                request.comments.push(format!("To upload a file, add: multipart.{name:?} = {{ file = \"FILE\" }}"));
            }
        }
        parts.retain(|(_, part)| !matches!(part, Part::MissingFile));
        let fields = parts.len();
        parts.retain(|(name, _)| names.insert(name.clone()));
        if parts.len() < fields {
            self.omit("multipart fields that repeat a name", &label);
        }
    }
}

/// Text from the input on one short line, for a comment or a terminal.
pub fn one_line(text: &str) -> String {
    let is_odd = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .take(160)
        .map(|c| {
            if is_mark(c) {
                '*'
            } else if is_odd(c) {
                ' '
            } else {
                c
            }
        })
        .collect()
}

fn count(omissions: &mut Vec<Omission>, reason: &str, place: &str) {
    if !omissions.iter().any(|omission| omission.reason == reason) {
        omissions.push(Omission { reason: reason.to_owned(), count: 0, examples: Vec::new() });
    }
    let place = one_line(place);
    for omission in omissions.iter_mut().filter(|omission| omission.reason == reason) {
        omission.count += 1;
        if omission.examples.len() < MAX_EXAMPLES && !place.is_empty() && !omission.examples.contains(&place) {
            omission.examples.push(place.clone());
        }
    }
}
