//! The part of a study that says what is sent.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::Span;
use corewise_workload::file::{self, Format, Surroundings};
use corewise_workload::request::{Header, Path, Template};
use corewise_workload::route::Browsing;
use corewise_workload::site::{self, Kind, Served};
use corewise_workload::step::{ALL, Step};
use corewise_workload::{Requests, Traffic, Visits, Workload};
use url::{Position, Url};

use super::Study;
use super::secrets::{Masker, expand};
use super::target::Target;
use super::workload_keys::Keys;

const TIMEOUT: Span = Span::from_millis(5000);
pub const NAMES: [&str; 4] = ["default", "tcp", "static", "support"];

pub(super) struct Chosen {
    pub workload: Workload,
    /// What the run folder calls it, unless its requests say all.
    pub name: Option<String>,
    /// The user's file under its name in the run folder, with credentials masked.
    pub files: BTreeMap<String, String>,
    /// Whether it is paths alone, to which flags can add a method and a body.
    is_paths: bool,
}

impl Study {
    pub(super) fn workload(&self, target: &Target) -> Result<Chosen, BadInput> {
        let timeout = self.timeout.unwrap_or(TIMEOUT);
        if timeout < Span::from_millis(1) {
            return refuse!("--timeout must be at least 1ms");
        }
        if let Some(status) = self.expect_status.iter().find(|status| !(100..1000).contains(*status)) {
            return refuse!("--expect-status: {status} is not a status, which has three digits");
        }
        let (name, mut keys) = (self.workload.as_deref().unwrap_or("default"), Keys::new(&self.set));
        let shipped = match target {
            Target::Stack(stack) if name == "default" && self.path.is_none() => {
                stack.workload().zip(Some(stack.name()))
            }
            _ => None,
        };
        let headers = self.headers(target).map_err(|cause| cause.within("--header"))?;
        let recordings = self.recording_files()?;
        let mut chosen = match (name, shipped) {
            _ if !recordings.is_empty() => {
                let stands_in = keys.stand_in(matches!(target, Target::Stack(_)))?;
                let (playlist, site) = self.recording(&recordings, target, &headers, stands_in)?;
                let mut chosen =
                    Chosen { name: Some(recordings.join(", ")), ..Chosen::new(Traffic::Recorded(playlist.into())) };
                chosen.workload.site = site;
                chosen
            }
            (_, Some((text, stack))) => from_file(&format!("{stack}/workload.toml"), text.as_bytes(), &mut keys)?,
            ("default" | "tcp", _) => Chosen::new(Traffic::Requests(self.plain_requests(target, name == "tcp"))),
            ("static" | "support", _) => generated(name.parse()?, target, &mut keys)?,
            _ if name.contains(['/', '.']) || std::fs::exists(name).unwrap_or(true) => {
                from_file(name, &file::read(name.as_ref())?, &mut keys)?
            }
            _ => return Err(unknown("workload", name, NAMES)),
        };
        self.refuse_other_paths(&chosen, target)?;
        self.refuse_values_in_headers(&chosen)?;
        self.add_method_and_body(&mut chosen)?;
        let workload = &mut chosen.workload;
        if let Traffic::Visits(visits) = &mut workload.traffic {
            keys.apply(visits)?;
        }
        keys.refuse_unused()?;
        workload.template = Template { headers, new_connection: self.new_connection || name == "tcp" };
        (workload.expect_status, workload.timeout) = (self.expect_status.clone(), timeout);
        workload.arrivals = self.arrivals.unwrap_or_default();
        Ok(chosen)
    }

    fn plain_requests(&self, target: &Target, is_tcp: bool) -> Requests {
        let only = |path: &Path| Requests::only(Step::get(ALL, path));
        match (&self.path, target) {
            (Some(path), _) => only(path),
            (None, Target::Url(url)) => only(&Path::new(&url[Position::BeforePath..Position::AfterQuery])),
            (None, Target::Command(_)) => only(&Path::new("/")),
            (None, Target::Stack(stack)) if stack.is_dynamic() && !is_tcp => site::files_and_pages(),
            (None, Target::Stack(_)) => site::small_file(),
        }
    }

    fn refuse_other_paths(&self, chosen: &Chosen, target: &Target) -> Result<(), BadInput> {
        match (&chosen.name, target) {
            (Some(_), _) if self.path.is_some() => refuse!("this workload has its own paths; leave out --path"),
            (Some(_), Target::Url(url)) if &url[Position::BeforePath..Position::AfterQuery] != "/" => {
                refuse!("this workload has its own paths; end the URL after its host and port")
            }
            _ => Ok(()),
        }
    }

    /// They would be sent as they are typed.
    fn refuse_values_in_headers(&self, chosen: &Chosen) -> Result<(), BadInput> {
        let has_value = |header: &&Header| {
            let mut names = header.value().split("{{").skip(1).filter_map(|rest| rest.split_once("}}"));
            names.any(|(name, _)| !name.trim_start().starts_with("env."))
        };
        match self.header.iter().find(has_value).filter(|_| chosen.files.contains_key("workload.toml")) {
            Some(header) => {
                refuse!("--header: {} has a workload's value; move it to that file's headers", header.name())
            }
            None => Ok(()),
        }
    }

    fn add_method_and_body(&self, chosen: &mut Chosen) -> Result<(), BadInput> {
        let body = self.body().map_err(|cause| cause.within("--body"))?;
        match &mut chosen.workload.traffic {
            _ if self.method.is_none() && body.is_none() => Ok(()),
            Traffic::Requests(requests) if chosen.is_paths => {
                let method = self.method.clone().map_or("POST".parse(), Ok)?;
                requests.send(&method, &body.unwrap_or_default())
            }
            _ => refuse!("this workload has its own methods and bodies; leave out --method and --body"),
        }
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
        expand(&file::read(path.as_ref())?).map(Some)
    }
}

/// The header that a URL's user and password stand for.
fn basic_authorization(url: &Url) -> Option<Result<Header, BadInput>> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    (pair != ":").then(|| format!("Authorization: Basic {}", BASE64_STANDARD.encode(expand(&bytes)?)).parse())
}

impl Chosen {
    fn new(traffic: Traffic) -> Self {
        let is_paths = matches!(traffic, Traffic::Requests(_));
        Self { workload: Workload::new(traffic, TIMEOUT), name: None, files: BTreeMap::new(), is_paths }
    }
}

fn generated(kind: Kind, target: &Target, keys: &mut Keys) -> Result<Chosen, BadInput> {
    let site = keys.site(kind)?;
    let visits = match (kind, target) {
        (Kind::Support, _) => {
            let replaced = keys.replaced()?;
            if let Target::Stack(stack) = target
                && !stack.is_dynamic()
                && replaced < 1.0
            {
                return refuse!(
                    "support has pages that the server renders, and {} has no /page.php; use one such as nginx-php, or \
                     replace them all with --set workload.replaced=1",
                    stack.name()
                );
            }
            Visits::new(Browsing::Support { site, replaced }, true)
        }
        _ => Visits::new(Browsing::Static(site), false),
    };
    let mut chosen = Chosen { name: Some(kind.to_string()), ..Chosen::new(Traffic::Visits(visits)) };
    if let Target::Stack(_) = target {
        site.fits_in_memory()?;
        chosen.workload.site = Served::Generated(site);
    }
    Ok(chosen)
}

fn from_file(path: &str, bytes: &[u8], keys: &mut Keys) -> Result<Chosen, BadInput> {
    let surroundings = Surroundings {
        folder: std::path::Path::new(path).parent().unwrap_or(".".as_ref()),
        environment: &|name| std::env::var_os(name).map(|value| value.into_encoded_bytes()),
        default_think: keys.default_think()?,
    };
    let loaded = file::parse(path, bytes, &surroundings).map_err(|cause| cause.within(path))?;
    if let Traffic::Requests(_) = loaded.traffic {
        keys.leave_unused("default_think");
    }
    let masker = Masker::new()?;
    let by_line = || loaded.text.split_terminator(['\n', '\0']).map(|line| masker.mask(line) + "\n").collect();
    let (kept_as, masked) = match loaded.format {
        Format::Toml => ("workload.toml", masker.mask_toml(&loaded.text)?),
        Format::List => ("workload.txt", by_line()),
        Format::Sessions => ("workload.wsesslog", by_line()),
    };
    // Of the masked text, or it would let a reader of the run folder try out passwords.
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(masked.as_bytes());
    loaded.attachments.iter().for_each(|bytes| checksum.update(bytes));
    Ok(Chosen {
        workload: Workload { variables: loaded.variables, ..Workload::new(loaded.traffic, TIMEOUT) },
        name: Some(format!("{path} (checksum {:08x})", checksum.finalize())),
        files: [(kept_as.to_owned(), masked)].into(),
        is_paths: loaded.format == Format::List,
    })
}
