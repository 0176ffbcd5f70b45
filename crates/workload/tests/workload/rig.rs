//! Drives a source as the generator does, with every answer coming after the same time.

use std::collections::VecDeque;
use std::time::Duration;

use corewise_model::measurement::Fault;
use corewise_model::text::BadInput;
use corewise_model::trial::Load;
use corewise_model::units::{Count, Span};
use corewise_workload::Workload;
use corewise_workload::file::{self, Surroundings};
use corewise_workload::request::Origin;
use corewise_workload::schedule::Part;
use corewise_workload::source::{Aftermath, Ending, Order, Source};
use corewise_workload::turns::Turns;

pub const ORIGIN: Origin = Origin { authority: "host", is_tls: false };
pub const LATENCY: Duration = Duration::from_millis(1);
pub const ALONE: Load = Load::Connections(Count(1));

pub struct Sent {
    pub order: Order,
    pub class: String,
    pub text: String,
    pub fault: Option<Fault>,
    pub aftermath: Aftermath,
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
        self.order.due.as_secs_f64()
    }
}

pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub content: Vec<u8>,
}

pub fn ok(content: impl Into<Vec<u8>>) -> Answer {
    Answer { status: 200, headers: Vec::new(), content: content.into() }
}

/// `server` is given each request's path.
pub fn drive(workload: &Workload, load: Load, seconds: f64, server: impl FnMut(&str) -> Answer) -> Vec<Sent> {
    drive_with(&Turns::default(), workload, load, seconds, server)
}

/// The same, for a trial that takes these turns.
pub fn drive_with(
    turns: &Turns,
    workload: &Workload,
    load: Load,
    seconds: f64,
    mut server: impl FnMut(&str) -> Answer,
) -> Vec<Sent> {
    let (end, classes) = (Duration::from_secs_f64(seconds), workload.classes());
    let mut source = workload.sources(ORIGIN, turns, load, None).unwrap().source(load, Part::WHOLE, 7).unwrap();
    let (mut sent, mut flying) = (Vec::<Sent>::new(), VecDeque::<(Duration, usize)>::new());
    loop {
        let landing = flying.front().map_or(Duration::MAX, |(at, _)| *at);
        if let Some(now) = source.due(end).filter(|&due| due < landing) {
            let order = source.take(now, end).unwrap();
            let text = String::from_utf8_lossy(&source.request(&order).bytes).into_owned();
            flying.push_back((now + LATENCY, sent.len()));
            let class = classes[order.class].name.clone();
            sent.push(Sent { order, class, text, fault: None, aftermath: Aftermath::default() });
        } else if let Some((now, index)) = flying.pop_front() {
            let (answer, order) = (server(sent[index].path()), sent[index].order);
            answer.headers.iter().for_each(|(name, value)| source.header(&order, name, value.as_bytes()));
            answer.content.chunks(1000).for_each(|part| source.content(&order, part));
            let fault = source.check(&order, answer.status).err();
            sent[index].aftermath = source.ended(&order, now, fault.map_or(Ending::Ok, |_| Ending::Failed));
            sent[index].fault = fault;
        } else {
            return sent;
        }
    }
}

/// The first requests of one client who does not think.
pub fn first(workload: &Workload, count: usize) -> Vec<Sent> {
    let mut sent = drive(workload, ALONE, count as f64 * LATENCY.as_secs_f64(), |_| ok(""));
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
    let surroundings =
        Surroundings { folder: folder.path(), environment: &environment, default_think: Span::default() };
    let loaded = file::parse(name, text.as_ref(), &surroundings)?;
    Ok(Workload { variables: loaded.variables, ..Workload::new(loaded.traffic, Span::default()) })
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
        assert_near(share(sent, |sent| sent.order.due.as_secs() == second) * sent.len() as f64, rate, tolerance);
    }
}
