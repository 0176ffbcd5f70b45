//! Requests that are built at send time, or whose responses are inspected.

use std::sync::Arc;

use corewise_model::failure::{FailureCause, Halt};
use corewise_model::transcript::{CapturedValue, CheckOutcome};
use jiff::Timestamp;
use rand_pcg::Pcg64Mcg;

use crate::check::Expected;
use crate::cookies::{self, RequestUrl};
use crate::interpolation::{Encoding, Interpolated};
use crate::prepared_step::PreparedStep;
use crate::redirect::{self, MAX_REDIRECTS, is_redirect};
use crate::request::{EncodedRequest, end_with_body, split_request};
use crate::response::KeptResponse;
use crate::session::Session;
use crate::setup::store::SetupStore;
use crate::source::Inspection;
use crate::values::ValueGenerator;

#[derive(Default)]
struct Exchange {
    /// The index of its step.
    step: usize,
    encoded: EncodedRequest,
    /// The workload's own cookies for it, which go with its redirects too.
    given_cookies: Vec<u8>,
    /// For each of the step's checks.
    expected: Vec<Expected>,
    /// The version of the shared set-up that it was built with.
    setup_version: u64,
    redirects: u8,
    response: KeptResponse,
    progress: Checking,
}

/// How far the checks of a response have come.
#[derive(Clone, Copy, Default, PartialEq)]
enum Checking {
    #[default]
    NotBegun,
    BadStatus,
    BadCoding,
    Content,
    Captures,
}

/// The exchanges in flight, by id. Their buffers are reused.
pub struct Exchanges {
    pub steps: Arc<[PreparedStep]>,
    values: ValueGenerator,
    pub setups: Arc<SetupStore>,
    /// The shared set-up's latest version, and what it has given.
    shared: (u64, Arc<Session>),
    all: Vec<Exchange>,
    free: Vec<usize>,
    scratch: [Vec<u8>; 2],
    /// Present once no further request can be built.
    pub halt: Option<Halt>,
}

impl Exchanges {
    pub fn new(steps: Arc<[PreparedStep]>, values: ValueGenerator, setups: Arc<SetupStore>) -> Self {
        let (shared, all, free, scratch, halt) = Default::default();
        Self { steps, values, setups, shared, all, free, scratch, halt }
    }

    /// The id that the next exchange will have.
    pub fn next_id(&self) -> usize {
        self.free.last().copied().unwrap_or(self.all.len())
    }

    /// Builds a request, and returns its id. None if its values are used up, or do not fit its gRPC message.
    pub fn begin(&mut self, index: usize, session: &mut Session, random: &mut Pcg64Mcg) -> Option<usize> {
        let (id, step) = (self.next_id(), &self.steps[index]);
        self.values.draw(&mut session.bindings, &step.variables, random).map_err(|halt| self.halt = Some(halt)).ok()?;
        self.setups.update(&mut self.shared);
        if self.free.pop().is_none() {
            self.all.push(Exchange::default());
        }
        let (exchange, (version, shared)) = (&mut self.all[id], &self.shared);
        let mut bytes = std::mem::take(&mut exchange.encoded.bytes);
        let value = |value_ref, encoding, out: &mut Vec<u8>| {
            self.values.write(&session.bindings, &shared.bindings, value_ref, encoding, out);
        };
        let jars = [&shared.jar, &session.jar];
        let written = step.write(&mut bytes, &mut exchange.given_cookies, jars, &mut self.scratch, value);
        if let (Err(_), Some(method)) = (written, &step.grpc) {
            self.halt = Some(Halt::BadMessage { request: step.describe(), message_type: method.request_type() });
            return None;
        }
        exchange.expected.resize_with(step.checks.len().max(exchange.expected.len()), Expected::default);
        for (check, spellings) in step.checks.iter().zip(&mut exchange.expected) {
            for (expected, encoding) in spellings.iter_mut().zip([Encoding::Plain, Encoding::JsonValue]) {
                expected.clear();
                check.expected.write(expected, &|value_ref, _, out| value(value_ref, encoding, out));
            }
        }
        (exchange.step, exchange.encoded) = (index, EncodedRequest { bytes, ..step.encoded });
        (exchange.setup_version, exchange.redirects, exchange.progress) = (*version, 0, Checking::NotBegun);
        Some(id)
    }

    #[inline]
    pub fn encoded(&self, id: usize) -> &EncodedRequest {
        &self.all[id].encoded
    }

    pub fn step_of(&self, id: usize) -> &PreparedStep {
        &self.steps[self.all[id].step]
    }

    /// Takes a header of the response. A cookie goes into the session, if there is one that keeps cookies.
    pub fn header(&mut self, id: usize, session: Option<&mut Session>, name: &str, value: &[u8]) {
        let exchange = &mut self.all[id];
        let step = &self.steps[exchange.step];
        if let Some(session) = session.filter(|_| name.eq_ignore_ascii_case("set-cookie")) {
            session.jar.set(value, &RequestUrl::of(&exchange.encoded.bytes, step.is_tls), Timestamp::now());
        }
        if step.reads_headers {
            exchange.response.add_header(name, value);
        }
    }

    pub fn content(&mut self, id: usize, bytes: &[u8]) {
        let Exchange { encoded, response, .. } = &mut self.all[id];
        if encoded.reads_content {
            response.add_content(bytes);
        }
    }

    /// Replaces the request with the one that its response redirects to. Returns whether it has done so.
    pub fn redirect(&mut self, id: usize, status: u16, session: &Session) -> bool {
        let exchange = &mut self.all[id];
        let step = &self.steps[exchange.step];
        let is_followed = step.follows(status) && exchange.redirects < MAX_REDIRECTS;
        let location = exchange.response.header("location").next().filter(|_| is_followed);
        let Some((mut next, body)) =
            location.and_then(|location| redirect::next_request(&exchange.encoded, status, location, step.is_tls))
        else {
            return false;
        };
        let jars = [&self.shared.1.jar, &session.jar];
        cookies::write_all(&mut next.bytes, &exchange.given_cookies, jars, step.is_tls, &mut self.scratch);
        end_with_body(&mut next.bytes, body.unwrap_or_default(), body.is_some());
        (exchange.encoded, exchange.redirects) = (next, exchange.redirects + 1);
        exchange.response.clear();
        true
    }

    /// Checks the complete response, and binds the values that are captured from it.
    pub fn check(
        &mut self,
        id: usize,
        status: u16,
        session: &mut Session,
        random: &mut Pcg64Mcg,
    ) -> Result<(), FailureCause> {
        let exchange = &mut self.all[id];
        let step = &self.steps[exchange.step];
        exchange.progress = Checking::BadStatus;
        if step.asks_for_setup(status) {
            self.setups.mark_stale(exchange.setup_version);
        }
        step.check_status(status)?;
        exchange.progress = Checking::BadCoding;
        let is_decoded = match step.grpc.as_ref().filter(|_| exchange.encoded.reads_content) {
            Some(method) => {
                method.response_json(exchange.response.body()).map(|json| exchange.response.set_body(json)).is_some()
            }
            None => exchange.response.decompress(),
        };
        (is_decoded || !step.needs_content).then_some(()).ok_or(FailureCause::Content)?;
        exchange.progress = Checking::Content;
        exchange.outcomes(step).all(|passed| passed).then_some(()).ok_or(FailureCause::Content)?;
        exchange.progress = Checking::Captures;
        let (page, mut result) =
            (exchange.encoded.bytes.split(|&byte| byte == b' ').nth(1).unwrap_or_default(), Ok(()));
        for capture in &step.captures {
            let fill = |key: &Interpolated| {
                let (mut filled, own, shared) = (Vec::new(), &session.bindings, &self.shared.1.bindings);
                key.write(&mut filled, &|value_ref, encoding, out| {
                    self.values.write(own, shared, value_ref, encoding, out)
                });
                filled
            };
            let value = capture.find((page, &exchange.response, &session.jar), fill, random);
            result = value.as_ref().map_or(Err(FailureCause::Content), |_| result);
            session.bindings.set_captured(capture.index, value);
        }
        result
    }

    /// See [`Source::inspect`](crate::source::Source::inspect).
    pub fn inspect(&self, id: usize, status: Option<u16>, session: &Session) -> Inspection {
        let (exchange, step) = (&self.all[id], self.step_of(id));
        let outcome = |check: &str, passed| CheckOutcome { check: check.to_owned(), passed };
        let checks = match exchange.progress {
            Checking::BadStatus if status.is_some_and(|status| is_redirect(status) && step.follows(status)) => {
                let limit = format!("at most {MAX_REDIRECTS} redirects");
                vec![outcome(
                    if exchange.redirects < MAX_REDIRECTS { "redirects stay on the target" } else { &limit },
                    false,
                )]
            }
            Checking::NotBegun | Checking::BadStatus => Vec::new(),
            Checking::BadCoding if step.grpc.is_some() => vec![outcome("the message is of the method's type", false)],
            Checking::BadCoding => vec![outcome("the body can be decompressed", false)],
            Checking::Content | Checking::Captures => {
                let names = step.checks.iter().map(ToString::to_string).chain(["the generated content".to_owned()]);
                names.zip(exchange.outcomes(step)).map(|(check, passed)| CheckOutcome { check, passed }).collect()
            }
        };
        let captures = step.captures.iter().filter(|_| exchange.progress == Checking::Captures).map(|capture| {
            let value =
                session.bindings.captured(capture.index).map(|it| String::from_utf8_lossy(&it.text).into_owned());
            CapturedValue { name: capture.name.clone(), value }
        });
        let response = exchange.encoded.reads_content.then(|| exchange.response.clone());
        let request_body = step.grpc.as_ref().and_then(|it| it.request_json(split_request(&exchange.encoded.bytes).2));
        Inspection { request_body, response, checks, captures: captures.collect() }
    }

    pub fn end(&mut self, id: usize) {
        self.all[id].response.clear();
        self.free.push(id);
    }
}

impl Exchange {
    /// Whether the body passes each of the step's checks, and then whether it is what a generated site holds.
    fn outcomes(&self, step: &PreparedStep) -> impl Iterator<Item = bool> {
        let body = self.response.body();
        let checks = step.checks.iter().zip(&self.expected).map(|(check, expected)| check.holds(expected, body));
        checks.chain(step.content.iter().map(|content| content.matches(body)))
    }
}
