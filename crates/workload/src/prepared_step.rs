//! A step prepared for one server. Everything that is the same in each request is built once.

use std::collections::{BTreeSet, HashMap};

use corewise_grpc::Method;
use corewise_model::failure::FailureCause;
use corewise_model::text::BadInput;
use regex::bytes::Regex;

use crate::capture::{Capture, Extractor};
use crate::check::Check;
use crate::cookies::{self, CookieJar};
use crate::interpolation::{Encoding, Interpolated, ValueRef};
use crate::protocol::{Protocol, method_path};
use crate::redirect::is_redirect;
use crate::request::{
    EncodedRequest, GrpcCall, HIDDEN_VALUE, Origin, SharedRequestOptions, end_with_body, is_idempotent, is_success,
    method_and_path, takes_body,
};
use crate::site::content::Content;
use crate::step::Step;

pub struct PreparedStep {
    pub class: usize,
    pub per_mb_class: Option<usize>,
    /// The complete request if the step is static, and otherwise only its properties.
    pub encoded: EncodedRequest,
    /// Whether there is nothing to interpolate and no need to read the response.
    pub is_static: bool,
    /// The indexes of the variables that it uses.
    pub variables: Vec<usize>,
    /// Whether a check or a capture needs the response's body.
    pub needs_content: bool,
    pub reads_headers: bool,
    pub follows_redirects: bool,
    pub checks: Vec<Check>,
    pub content: Option<Content>,
    pub captures: Vec<Capture<Regex>>,
    pub is_tls: bool,
    /// Turns the bodies of a gRPC call from and to JSON.
    pub grpc: Option<Method>,
    /// The request line and the headers, except Cookie and Content-Length.
    head: Interpolated,
    cookie: Interpolated,
    body: Interpolated,
    has_content_length: bool,
    statuses: Vec<u16>,
    /// Whether 2xx and 304 are ok as well as `statuses`.
    accepts_success: bool,
    /// The statuses after which the set-ups run again.
    setup_statuses: Vec<u16>,
}

/// What the steps of a trial share.
pub struct TrialContext<'a> {
    /// The index of each class, by its name.
    pub classes: &'a HashMap<String, usize>,
    pub template: &'a SharedRequestOptions,
    pub expect_status: &'a [u16],
    pub origin: Origin<'a>,
    pub protocol: &'a Protocol,
    pub is_probe: bool,
    /// Whether every response is read.
    pub has_transcript: bool,
    /// Whether requests get the cookies of a shared set-up.
    pub has_shared_setup: bool,
    /// See [`Workload::setup_again`](crate::Workload).
    pub setup_statuses: &'a [u16],
}

impl PreparedStep {
    pub fn new(step: &Step, context: &TrialContext) -> Result<Self, BadInput> {
        let shared = &context.template.headers;
        let own = step.headers.iter().filter(|(name, _)| !shared.iter().any(|header| header.is(name))).cloned();
        let mut headers: Vec<_> =
            own.chain(shared.iter().map(|header| (header.name().to_owned(), header.value().into()))).collect();
        let is_named = |header_name| move |(name, _): &(String, Interpolated)| name.eq_ignore_ascii_case(header_name);

        // Compressed content cannot be checked, so the probe asks for it as it is.
        let may_be_compressed = headers.iter().any(is_named("accept-encoding"));
        let content =
            step.content.filter(|content| context.is_probe || (content.is_checked_under_load() && !may_be_compressed));
        headers.retain(|header| content.is_none() || !is_named("accept-encoding")(header));

        let sets_stream = matches!(context.protocol, Protocol::Http) && step.sets_stream();
        if sets_stream && !headers.iter().any(is_named("content-type")) {
            headers.push(("Content-Type".to_owned(), "application/json".into()));
        }

        let mut take = |name| headers.extract_if(.., |header| is_named(name)(header)).map(|(_, value)| value).last();
        let host = take("host").unwrap_or_else(|| context.origin.authority.into());
        let agent = take("user-agent").unwrap_or_else(|| "corewise".into());
        let connection = take("connection");
        let connection = if context.template.new_connection { Some("close".into()) } else { connection };
        let closes =
            connection.as_ref().and_then(Interpolated::fixed).is_some_and(|value| value.eq_ignore_ascii_case(b"close"));
        let mut cookie = Interpolated::default();
        for (_, value) in headers.extract_if(.., |header| is_named("cookie")(header)) {
            cookie.push(if cookie.is_empty() { "" } else { "; " });
            cookie.append(&value);
        }

        let method = step.method.to_string();
        let mut head = Interpolated::from(format!("{method} "));
        head.append(&step.path);
        head.push(" HTTP/1.1\r\n");
        let first = [("Host".to_owned(), host), ("User-Agent".to_owned(), agent)];
        for (name, value) in first.into_iter().chain(headers).chain(connection.map(|mode| ("Connection".into(), mode)))
        {
            head.push(name + ": ");
            head.append(&value);
            head.push("\r\n");
        }

        let captures = step.captures.iter().map(Capture::compiled).collect::<Result<Vec<_>, _>>()?;
        let needs_content = content.is_some()
            || !step.checks.is_empty()
            || captures.iter().any(|capture| matches!(capture.from, Extractor::Regex(_) | Extractor::Json(_)));
        let reads_content = needs_content || context.has_transcript;
        let reads_headers = reads_content || step.follows_redirects || !captures.is_empty();
        let is_fixed = [&head, &cookie, &step.body].iter().all(|text| text.fixed().is_some());
        let variable =
            |(value_ref, _)| if let ValueRef::Drawn { variable, .. } = value_ref { Some(variable) } else { None };
        let variables: BTreeSet<_> = step.texts().flat_map(Interpolated::value_refs).filter_map(variable).collect();
        let grpc = match context.protocol {
            Protocol::Grpc(Some(schema)) => Some(schema.method(method_path(step)?)?),
            _ => None,
        };
        let call =
            |method: &Method| if method.is_server_streaming() { GrpcCall::ServerStreaming } else { GrpcCall::Unary };
        let mut prepared = Self {
            class: context.classes.get(&step.class).copied().unwrap_or_default(),
            per_mb_class: step.per_mb_class().map(|name| context.classes[&name]),
            encoded: EncodedRequest {
                bytes: Vec::new(),
                is_head: method == "HEAD",
                is_idempotent: is_idempotent(method.as_bytes()) || (sets_stream && step.has_completion_path()),
                sets_stream,
                closes,
                reads_content,
                grpc: grpc.as_ref().map(call),
            },
            grpc,
            is_static: is_fixed && !reads_headers && !context.has_shared_setup,
            variables: variables.into_iter().collect(),
            needs_content,
            reads_headers,
            follows_redirects: step.follows_redirects,
            checks: step.checks.clone(),
            content,
            captures,
            is_tls: context.origin.is_tls,
            head,
            cookie,
            body: step.body.clone(),
            statuses: if step.statuses.is_empty() { context.expect_status } else { &step.statuses }.to_vec(),
            accepts_success: step.statuses.is_empty(),
            setup_statuses: context.setup_statuses.to_vec(),
            has_content_length: matches!(context.protocol, Protocol::Http)
                && (!step.body.is_empty() || takes_body(method.as_bytes())),
        };
        if prepared.is_static {
            let mut bytes = Vec::new();
            prepared.write(
                &mut bytes,
                &mut Vec::new(),
                [&CookieJar::default(); 2],
                &mut Default::default(),
                |_, _, _| {},
            )?;
            prepared.encoded.bytes = bytes;
        }
        Ok(prepared)
    }

    /// See [`crate::source::Source::describe`].
    pub fn describe(&self) -> String {
        let mut head = Vec::new();
        self.head.write(&mut head, &|_, _, out| out.extend(HIDDEN_VALUE.bytes()));
        method_and_path(&head)
    }

    #[inline]
    pub fn check_status(&self, status: u16) -> Result<(), FailureCause> {
        let is_ok = (self.accepts_success && is_success(status)) || self.statuses.contains(&status);
        is_ok.then_some(()).ok_or(FailureCause::Status)
    }

    /// Whether a response with this status is followed. One whose status is expected is not.
    pub fn follows(&self, status: u16) -> bool {
        self.follows_redirects && is_redirect(status) && !self.statuses.contains(&status)
    }

    /// Whether this status means that what a set-up has given is no longer accepted.
    pub fn asks_for_setup(&self, status: u16) -> bool {
        self.setup_statuses.contains(&status) && self.check_status(status).is_err()
    }

    /// Replaces `out` with the request, and `given_cookies` with the workload's own. Once the buffers have grown to their
    /// sizes, nothing is allocated, except for a gRPC message. Only that can be refused.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        given_cookies: &mut Vec<u8>,
        jars: [&CookieJar; 2],
        scratch: &mut [Vec<u8>; 2],
        value: impl Fn(ValueRef, Encoding, &mut Vec<u8>),
    ) -> Result<(), BadInput> {
        out.clear();
        self.head.write(out, &value);
        given_cookies.clear();
        self.cookie.write(given_cookies, &value);
        cookies::write_all(out, given_cookies, jars, self.is_tls, scratch);
        let [body, _] = scratch;
        body.clear();
        self.body.write(body, &value);
        end_with_body(out, if self.grpc.is_some() { &[] } else { body }, self.has_content_length);
        self.grpc.as_ref().map_or(Ok(()), |method| method.write_request(body, out))
    }
}
