//! A step prepared for one server. Everything that is the same in each request is built once.

use std::collections::{BTreeSet, HashMap};

use corewise_model::failure::FailureCause;
use corewise_model::text::BadInput;
use jiff::Timestamp;
use regex::bytes::Regex;

use crate::capture::{Capture, Extractor};
use crate::cookies::{self, CookieJar, RequestUrl};
use crate::interpolation::{Encoding, Interpolated, ValueRef};
use crate::request::{
    EncodedRequest, HIDDEN_VALUE, Origin, SharedRequestOptions, end_with_body, is_idempotent, is_success,
    method_and_path, takes_body,
};
use crate::site::content::Content;
use crate::step::Step;

pub struct PreparedStep {
    pub class: usize,
    pub per_mb_class: Option<usize>,
    /// The complete request if the step is static, and otherwise only its properties.
    pub encoded: EncodedRequest,
    /// Whether there is nothing to interpolate and no need to read the response body.
    pub is_static: bool,
    /// The indexes of the variables that it uses.
    pub variables: Vec<usize>,
    pub contains: Option<Interpolated>,
    pub content: Option<Content>,
    pub captures: Vec<Capture<Regex>>,
    pub is_tls: bool,
    /// The request line and the headers, except Cookie and Content-Length.
    head: Interpolated,
    cookie: Interpolated,
    body: Interpolated,
    has_content_length: bool,
    statuses: Vec<u16>,
    /// Whether 2xx and 304 are ok as well as `statuses`.
    accepts_success: bool,
}

/// What the steps of a trial share.
pub struct TrialContext<'a> {
    /// The index of each class, by its name.
    pub classes: &'a HashMap<String, usize>,
    pub template: &'a SharedRequestOptions,
    pub expect_status: &'a [u16],
    pub origin: Origin<'a>,
    pub is_probe: bool,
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
        let reads_content = content.is_some()
            || step.contains.is_some()
            || captures.iter().any(|capture| !matches!(capture.from, Extractor::Header(_)));
        let is_fixed = [&head, &cookie, &step.body].iter().all(|text| text.fixed().is_some());
        let variable =
            |(value_ref, _)| if let ValueRef::Drawn { variable, .. } = value_ref { Some(variable) } else { None };
        let variables: BTreeSet<_> = step.texts().flat_map(Interpolated::value_refs).filter_map(variable).collect();
        let mut prepared = Self {
            class: context.classes[&step.class],
            per_mb_class: step.per_mb_class().map(|name| context.classes[&name]),
            encoded: EncodedRequest {
                bytes: Vec::new(),
                is_head: method == "HEAD",
                is_idempotent: is_idempotent(method.as_bytes()),
                closes,
                reads_content,
            },
            is_static: is_fixed && !reads_content,
            variables: variables.into_iter().collect(),
            contains: step.contains.clone(),
            content,
            captures,
            is_tls: context.origin.is_tls,
            head,
            cookie,
            body: step.body.clone(),
            statuses: if step.statuses.is_empty() { context.expect_status } else { &step.statuses }.to_vec(),
            accepts_success: step.statuses.is_empty(),
            has_content_length: !step.body.is_empty() || takes_body(method.as_bytes()),
        };
        if prepared.is_static {
            let mut bytes = Vec::new();
            prepared.write(&mut bytes, &mut Vec::new(), &CookieJar::default(), |_, _, _| {});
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

    /// Replaces `out` with the request. Once that and `scratch` have grown to its size, nothing is allocated.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
        jar: &CookieJar,
        value: impl Fn(ValueRef, Encoding, &mut Vec<u8>),
    ) {
        out.clear();
        self.head.write(out, &value);

        // The workload's own cookies are written after the head for a moment, so that no third buffer is needed.
        let head_length = out.len();
        self.cookie.write(out, &value);
        let (head, own) = out.split_at(head_length);
        scratch.clear();
        if jar.is_empty() {
            scratch.extend_from_slice(own);
        } else {
            let url = RequestUrl::of(head, self.is_tls);
            jar.add_unreplaced(scratch, own, &url);
            jar.add_to(scratch, &url, Timestamp::now());
        }
        out.truncate(head_length);
        cookies::write_header(out, scratch);

        scratch.clear();
        self.body.write(scratch, &value);
        end_with_body(out, scratch, self.has_content_length);
    }
}
