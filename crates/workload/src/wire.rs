//! A step made ready for one server: all that is the same each time is put together once.

use std::collections::BTreeSet;

use corewise_model::measurement::Fault;
use corewise_model::text::BadInput;
use jiff::Timestamp;
use regex::bytes::Regex;

use crate::capture::{Capture, Finder};
use crate::cookies::{self, Jar, RequestUrl};
use crate::request::{
    FILLED_IN, Origin, Request, Template, end_with_body, is_idempotent, is_success, method_and_path, takes_body,
};
use crate::site::Content;
use crate::step::Step;
use crate::text::{Encoding, Text};
use crate::values::Slot;

pub struct Wire {
    pub class: usize,
    pub pace_class: Option<usize>,
    /// The whole request if it holds no value, and else only its properties.
    pub request: Request,
    /// Whether [`Self::request`] is all there is to it: nothing to fill in, and nothing to look at in the answer.
    pub is_plain: bool,
    /// Those that it draws from.
    pub variables: Vec<usize>,
    pub contains: Option<Text>,
    pub content: Option<Content>,
    pub captures: Vec<Capture<Regex>>,
    pub is_tls: bool,
    /// Up to the headers that may differ each time.
    head: Text,
    cookie: Text,
    body: Text,
    states_length: bool,
    statuses: Vec<u16>,
    /// Whether 2xx and 304 are ok besides.
    takes_success: bool,
}

/// What the steps of a trial share.
pub struct Context<'a> {
    pub template: &'a Template,
    pub expect_status: &'a [u16],
    pub origin: Origin<'a>,
    pub is_probe: bool,
}

impl Wire {
    pub fn new(step: &Step, class: usize, pace_class: Option<usize>, context: &Context) -> Result<Self, BadInput> {
        let shared = &context.template.headers;
        let own = step.headers.iter().filter(|(name, _)| !shared.iter().any(|header| header.is(name))).cloned();
        let mut headers: Vec<_> =
            own.chain(shared.iter().map(|header| (header.name().to_owned(), header.value().into()))).collect();
        let is_named = |wanted| move |(name, _): &(String, Text)| name.eq_ignore_ascii_case(wanted);

        // Compressed content cannot be checked, so the probe asks for it as it is.
        let may_be_compressed = headers.iter().any(is_named("accept-encoding"));
        let content = step.content.filter(|content| context.is_probe || (content.is_fragile() && !may_be_compressed));
        headers.retain(|header| content.is_none() || !is_named("accept-encoding")(header));

        let mut take = |name| headers.extract_if(.., |header| is_named(name)(header)).map(|(_, value)| value).last();
        let host = take("host").unwrap_or_else(|| context.origin.authority.into());
        let agent = take("user-agent").unwrap_or_else(|| "corewise".into());
        let connection = take("connection");
        let connection = if context.template.new_connection { Some("close".into()) } else { connection };
        let closes =
            connection.as_ref().and_then(Text::fixed).is_some_and(|value| value.eq_ignore_ascii_case(b"close"));
        let mut cookie = Text::default();
        for (_, value) in headers.extract_if(.., |header| is_named("cookie")(header)) {
            cookie.push(if cookie.is_empty() { "" } else { "; " });
            cookie.append(&value);
        }

        let method = step.method.to_string();
        let mut head = Text::from(format!("{method} "));
        head.append(&step.path);
        head.push(" HTTP/1.1\r\n");
        let first = [("Host".to_owned(), host), ("User-Agent".to_owned(), agent)];
        for (name, value) in first.into_iter().chain(headers).chain(connection.map(|how| ("Connection".into(), how))) {
            head.push(name + ": ");
            head.append(&value);
            head.push("\r\n");
        }

        let captures = step.captures.iter().map(Capture::compiled).collect::<Result<Vec<_>, _>>()?;
        let reads_content = content.is_some()
            || step.contains.is_some()
            || captures.iter().any(|capture| !matches!(capture.from, Finder::Header(_)));
        let is_fixed = [&head, &cookie, &step.body].iter().all(|text| text.fixed().is_some());
        let variable = |(slot, _)| if let Slot::Drawn { variable, .. } = slot { Some(variable) } else { None };
        let variables: BTreeSet<_> = step.texts().flat_map(Text::slots).filter_map(variable).collect();
        let mut wire = Self {
            class,
            pace_class,
            request: Request {
                bytes: Vec::new(),
                is_head: method == "HEAD",
                is_idempotent: is_idempotent(method.as_bytes()),
                closes,
                reads_content,
            },
            is_plain: is_fixed && !reads_content,
            variables: variables.into_iter().collect(),
            contains: step.contains.clone(),
            content,
            captures,
            is_tls: context.origin.is_tls,
            head,
            cookie,
            body: step.body.clone(),
            statuses: if step.statuses.is_empty() { context.expect_status } else { &step.statuses }.to_vec(),
            takes_success: step.statuses.is_empty(),
            states_length: !step.body.is_empty() || takes_body(method.as_bytes()),
        };
        if wire.is_plain {
            let mut bytes = Vec::new();
            wire.write(&mut bytes, &mut Vec::new(), &Jar::default(), |_, _, _| {});
            wire.request.bytes = bytes;
        }
        Ok(wire)
    }

    /// See [`crate::source::Source::describe`].
    pub fn describe(&self) -> String {
        let mut head = Vec::new();
        self.head.write(&mut head, &|_, _, out| out.extend(FILLED_IN.bytes()));
        method_and_path(&head)
    }

    #[inline]
    pub fn check_status(&self, status: u16) -> Result<(), Fault> {
        let is_ok = (self.takes_success && is_success(status)) || self.statuses.contains(&status);
        is_ok.then_some(()).ok_or(Fault::Status)
    }

    /// Replaces `out` with the request. Once that and `scratch` have grown to its size, nothing is allocated.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
        jar: &Jar,
        value: impl Fn(Slot, Encoding, &mut Vec<u8>),
    ) {
        out.clear();
        self.head.write(out, &value);

        scratch.clear();
        self.cookie.write(scratch, &value);
        if !jar.is_empty() {
            jar.add_to(scratch, &RequestUrl::of(out, self.is_tls), Timestamp::now());
        }
        cookies::write_header(out, scratch);

        scratch.clear();
        self.body.write(scratch, &value);
        end_with_body(out, scratch, self.states_length);
    }
}
