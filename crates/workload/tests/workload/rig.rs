//! Drives a request source as the generator does, with the same latency for every response.

use std::collections::VecDeque;
use std::time::Duration;

use corewise_model::failure::FailureCause;
use corewise_model::load::Load;
use corewise_model::text::BadInput;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Span};
use corewise_workload::Workload;
use corewise_workload::file::{self, ParseContext};
use corewise_workload::request::Origin;
use corewise_workload::schedule::LoadShare;
use corewise_workload::sequences::Sequences;
use corewise_workload::source::{Completion, EndEffects, ScheduledRequest, Source};

pub const ORIGIN: Origin = Origin { authority: "host", is_tls: false };
pub const LATENCY: Duration = Duration::from_millis(1);
pub const ONE_CONNECTION: Load = Load::Connections(Count(1));

pub struct Sent {
    pub request: ScheduledRequest,
    pub class: String,
    pub text: String,
    pub fault: Option<FailureCause>,
    pub effects: EndEffects,
}

impl Sent {
    pub fn path(&self) -> &str {
        self.text.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn body(&self) -> &str {
        self.text.split_once("\r\n\r\n").unwrap().1
    }

    pub fn at(&self) -> f64 {
        self.request.scheduled_at.as_secs_f64()
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub content: Vec<u8>,
}

pub fn ok(content: impl Into<Vec<u8>>) -> Response {
    Response { status: 200, headers: Vec::new(), content: content.into() }
}

pub fn spec(load: Load) -> TrialSpec {
    TrialSpec::new(TrialPurpose::Given, load, Span::default(), Span::default(), 0)
}

/// Runs a trial in virtual time, and returns what was sent. `server` maps a request's path to its response.
pub fn drive(workload: &Workload, load: Load, seconds: f64, server: impl FnMut(&str) -> Response) -> Vec<Sent> {
    drive_with(&Sequences::default(), workload, load, seconds, server)
}

/// Like [`drive`], continuing these sequences.
pub fn drive_with(
    sequences: &Sequences,
    workload: &Workload,
    load: Load,
    seconds: f64,
    server: impl FnMut(&str) -> Response,
) -> Vec<Sent> {
    let mut source = workload
        .source_factory(ORIGIN, sequences, Default::default(), &spec(load))
        .unwrap()
        .source(load, LoadShare::WHOLE, 7)
        .unwrap();
    drive_turn(&mut source, workload, seconds, server)
}

/// Runs trials that continue each other, each with its load and its seconds.
pub fn drive_each<const N: usize>(
    workload: &Workload,
    trials: [(Load, f64); N],
    mut server: impl FnMut(&str) -> Response,
) -> [Vec<Sent>; N] {
    let factory =
        workload.source_factory(ORIGIN, &Sequences::default(), Default::default(), &spec(trials[0].0)).unwrap();
    let (mut source, mut seeds) = (factory.source(trials[0].0, LoadShare::WHOLE, 0).unwrap(), 0..);
    trials.map(|(load, seconds)| {
        factory.set_load(&mut source, load, LoadShare::WHOLE, seeds.next().unwrap()).unwrap();
        drive_turn(&mut source, workload, seconds, &mut server)
    })
}

fn drive_turn(
    source: &mut impl Source,
    workload: &Workload,
    seconds: f64,
    mut server: impl FnMut(&str) -> Response,
) -> Vec<Sent> {
    let (end, classes) = (Duration::from_secs_f64(seconds), workload.classes());
    let (mut sent, mut in_flight) = (Vec::<Sent>::new(), VecDeque::<(Duration, usize)>::new());
    loop {
        let next_response = in_flight.front().map_or(Duration::MAX, |(at, _)| *at);
        if let Some(now) = source.next_time(end).filter(|&scheduled_at| scheduled_at < next_response) {
            let request = source.take(now, end).unwrap();
            let text = String::from_utf8_lossy(&source.encoded(&request).bytes).into_owned();
            in_flight.push_back((now + LATENCY, sent.len()));
            let class = classes[request.class].name.clone();
            sent.push(Sent { request, class, text, fault: None, effects: EndEffects::default() });
        } else if let Some((now, index)) = in_flight.pop_front() {
            let (response, request) = (server(sent[index].path()), sent[index].request);
            response.headers.iter().for_each(|(name, value)| source.header(&request, name, value.as_bytes()));
            response.content.chunks(1000).for_each(|part| source.content(&request, part));
            let fault = source.check(&request, response.status).err();
            sent[index].effects = source.ended(&request, now, fault.map_or(Completion::Ok, |_| Completion::Failed));
            sent[index].fault = fault;
        } else {
            source.end_turn(end, sent.last().map_or(end, |last| end.max(last.request.scheduled_at + LATENCY)));
            return sent;
        }
    }
}

/// The first requests of one client who does not think.
pub fn first(workload: &Workload, count: usize) -> Vec<Sent> {
    let mut sent = drive(workload, ONE_CONNECTION, count as f64 * LATENCY.as_secs_f64(), |_| ok(""));
    sent.truncate(count);
    sent
}

pub fn paths(sent: &[Sent]) -> Vec<&str> {
    sent.iter().map(Sent::path).collect()
}

/// Reads a workload that has `users.csv` beside it, and `SECRET` in its environment.
pub fn try_read(name: &str, text: impl AsRef<[u8]>, csv: impl AsRef<[u8]>) -> Result<Workload, BadInput> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("users.csv"), csv).unwrap();
    let environment = |name: &str| (name == "SECRET").then(|| b"a&b\r\nX: y".to_vec());
    let surroundings = ParseContext {
        folder: folder.path(),
        environment: &environment,
        default_think: Span::default(),
        sends_messages: false,
    };
    Ok(file::parse(name, text.as_ref(), &surroundings)?.workload)
}

pub fn read(text: &str) -> Workload {
    try_read("workload", text, "").unwrap()
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() < tolerance, "{found} is not within {tolerance} of {expected}");
}

pub fn share(sent: &[Sent], is_one: impl Fn(&Sent) -> bool) -> f64 {
    sent.iter().filter(|sent| is_one(sent)).count() as f64 / sent.len() as f64
}

/// Each second has the requests that the workload's scale promises, the first included.
#[track_caller]
pub fn assert_steady(sent: &[Sent], rate: f64, seconds: u64, tolerance: f64) {
    for second in 0..seconds {
        assert_near(
            share(sent, |sent| sent.request.scheduled_at.as_secs() == second) * sent.len() as f64,
            rate,
            tolerance,
        );
    }
}
