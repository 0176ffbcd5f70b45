//! The part of a study that says what is sent.

use std::fs::File;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::Span;
use corewise_workload::mix::Entry;
use corewise_workload::request::{Header, Path, Template};
use corewise_workload::{Workload, site};
use url::{Position, Url};

use super::Study;
use super::check::Target;
use super::secrets::expand;

pub const TIMEOUT: Span = Span::from_millis(5000);
const MOST_BODY_BYTES: u64 = 16 << 20;

impl Study {
    pub(super) fn workload(&self, target: &Target) -> Result<Workload, BadInput> {
        let is_tcp = match self.workload.as_deref() {
            None | Some("default") => false,
            Some("tcp") => true,
            Some(name) => return Err(unknown("workload", name, ["default", "tcp"])),
        };
        let entries = match (&self.path, target) {
            (Some(path), _) => vec![Entry::only(path.clone())],
            (None, Target::Url(url)) => vec![Entry::only(Path::new(&url[Position::BeforePath..Position::AfterQuery]))],
            (None, Target::Command(_)) => vec![Entry::only(Path::new("/"))],
            (None, Target::Stack(stack)) if stack.is_dynamic() && !is_tcp => site::files_and_pages(),
            (None, Target::Stack(_)) => vec![Entry::only(site::small_file())],
        };
        let timeout = self.timeout.unwrap_or(TIMEOUT);
        if timeout < Span::from_millis(1) {
            return refuse!("--timeout must be at least 1ms");
        }
        if let Some(status) = self.expect_status.iter().find(|status| !(100..1000).contains(*status)) {
            return refuse!("--expect-status: {status} is not a status, which has three digits");
        }
        let body = self.body().map_err(|cause| cause.within("--body"))?;
        let template = Template {
            method: self.method.clone().map_or(if body.is_some() { "POST" } else { "GET" }.parse(), Ok)?,
            headers: self.headers(target).map_err(|cause| cause.within("--header"))?,
            body: body.unwrap_or_default(),
            new_connection: self.new_connection || is_tcp,
        };
        let (expect_status, arrivals) = (self.expect_status.clone(), self.arrivals.unwrap_or_default());
        Ok(Workload { entries, template, expect_status, timeout, arrivals })
    }

    fn headers(&self, target: &Target) -> Result<Vec<Header>, BadInput> {
        let filled = |header: &Header| String::from_utf8_lossy(&expand(header.to_string().as_bytes())?).parse();
        let mut headers: Vec<Header> = self.header.iter().map(filled).collect::<Result<_, _>>()?;
        if let (Target::Url(url), false) = (target, headers.iter().any(|header| header.is("authorization"))) {
            headers.extend(basic_authorization(url).transpose()?);
        }
        Ok(headers)
    }

    fn body(&self) -> Result<Option<Vec<u8>>, BadInput> {
        let Some(body) = &self.body else { return Ok(None) };
        let Some(path) = body.strip_prefix('@') else { return expand(body.as_bytes()).map(Some) };
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MOST_BODY_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(length) if length as u64 > MOST_BODY_BYTES => refuse!("{path} is over the limit of 16 MiB"),
            Ok(_) => expand(&bytes).map(Some),
            Err(error) => refuse!("cannot read {path}: {error}"),
        }
    }
}

/// The header that a URL's user and password stand for.
fn basic_authorization(url: &Url) -> Option<Result<Header, BadInput>> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    (pair != ":").then(|| format!("Authorization: Basic {}", BASE64_STANDARD.encode(expand(&bytes)?)).parse())
}
