//! Workload files, and the responses that visits read. An accepted workload sends only complete, single requests.

use std::path::Path;
use std::time::Duration;

use corewise_http::body::Body;
use corewise_http::request::{BadRequest, Request, header_buffer};
use corewise_model::load::Load;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Span};
use corewise_workload::Workload;
use corewise_workload::file::{self, ParseContext};
use corewise_workload::request::Origin;
use corewise_workload::schedule::LoadShare;
use corewise_workload::sequences::Sequences;
use corewise_workload::source::{Completion, Source};

use crate::folder;

const REQUESTS: usize = 12;
/// A path under which no file can exist.
const NO_FOLDER: &str = "/dev/null";
const RESPONSE: &[u8] = b"a=b; Path=/\n{\"token\": \"t\"}";

pub fn toml(input: &[u8]) -> Option<()> {
    send(&read("input.toml", input, Path::new(NO_FOLDER))?, RESPONSE)
}

pub fn httperf(input: &[u8]) -> Option<()> {
    send(&read("input.wsesslog", input, Path::new(NO_FOLDER))?, RESPONSE)
}

/// What is imported from another tool's file is TOML, and like any workload sends only single requests.
pub fn import(input: &[u8]) -> Option<()> {
    let options = corewise_import::Options { allows_method: &|_| true, environment: None, host: None };
    let text = corewise_import::import(input, &options).ok()?.toml;
    text.parse::<toml::Table>().unwrap();
    toml(text.as_bytes())
}

pub fn list(input: &[u8]) -> Option<()> {
    send(&read("input", input, Path::new(NO_FOLDER))?, RESPONSE)
}

/// The input is a CSV file of values, whose column `a` is used in a path, a header and a body.
pub fn values(input: &[u8]) -> Option<()> {
    const FILE: &[u8] = b"values.v.csv = 'v.csv'\n[[request]]\npath = '/{{v.a}}'\nheaders.A = '{{v.a}}'\n\
        headers.Content-Type = 'application/json'\nbody = '{{v.a}}'";
    send(&read("input.toml", FILE, folder([("v.csv", input)]).path())?, RESPONSE)
}

/// The input is a response from which a visit takes cookies and values. Each line is a header's value, and the last is
/// the body.
pub fn cookies(response: &[u8]) -> Option<()> {
    const FILE: &[u8] = b"[[visit]]\n[[visit.page]]\npath = '/a/b'\ncapture.v.json = 'token'\n\
        capture.w.header = 'Set-Cookie'\n[[visit.page]]\npath = '/a/{{v}}?{{w}}'\nheaders.A = '{{v}}{{w}}'\n\
        [[visit.page]]\npath = '{{v}}'";
    send(&read("input.toml", FILE, Path::new(NO_FOLDER)).unwrap(), response)
}

fn read(name: &str, input: &[u8], folder: &Path) -> Option<Workload> {
    let environment = |name: &str| (name == "SECRET").then(|| b"a&b\r\nX: y".to_vec());
    let loaded = file::parse(
        name,
        input,
        &ParseContext { folder, environment: &environment, default_think: Span::default(), sends_messages: false },
    );
    Some(loaded.ok()?.workload)
}

fn send(workload: &Workload, response: &[u8]) -> Option<()> {
    drop((workload.to_string(), workload.scale()));
    let (load, end) = (Load::Connections(Count(1)), Duration::from_secs(1 << 30));
    let origin = Origin { authority: "host", is_tls: false };
    let spec = TrialSpec::new(TrialPurpose::Given, load, Span::default(), Span::default(), 0);
    let mut source = workload
        .source_factory(origin, &Sequences::default(), Default::default(), &spec)
        .ok()?
        .source(load, LoadShare::WHOLE, 1)
        .ok()?;
    for _ in 0..REQUESTS {
        let now = source.next_time(end)?;
        let request = source.take(now, end)?;
        assert_single_request(&source.encoded(&request).bytes);
        let mut lines = response.split(|&byte| byte == b'\n');
        let content = lines.next_back().unwrap_or_default();
        lines.for_each(|value| source.header(&request, "Set-Cookie", value));
        source.content(&request, content);
        let completion = source.check(&request, 200).map_or(Completion::Failed, |()| Completion::Ok);
        source.ended(&request, now, completion);
    }
    Some(())
}

fn assert_single_request(bytes: &[u8]) {
    match Request::parse(bytes, &mut header_buffer()) {
        Ok(Some(request)) => assert_eq!(request.body, Body::Length((bytes.len() - request.head.len()) as u64)),
        // These are the built-in server's own limits.
        Err(BadRequest::HeadTooLarge | BadRequest::LineTooLong | BadRequest::Expectation) => {}
        other => panic!("{other:?} from {}", bytes.escape_ascii()),
    }
}
