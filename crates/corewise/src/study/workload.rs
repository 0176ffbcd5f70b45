//! The part of a study that says what is sent.

use std::cell::RefCell;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_model::answer::Problem;
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::Span;
use corewise_stack::Stack;
use corewise_workload::file::{self, Format, Surroundings};
use corewise_workload::request::{Header, Path, Template};
use corewise_workload::route::Browsing;
use corewise_workload::site::{self, Kind, Served};
use corewise_workload::step::{ALL, Step};
use corewise_workload::{Requests, Traffic, Visits, Workload};
use url::{Position, Url};

use super::Study;
use super::inputs::Content;
use super::target::Target;
use super::workload_keys::Keys;
use crate::secrets::redact::{MASK, Redactor};
use crate::secrets::variables::{self, expand};

const TIMEOUT: Span = Span::from_millis(5000);
pub const NAMES: [&str; 4] = ["default", "tcp", "static", "support"];
/// What a run folder calls the workload's file in each of its formats.
const KEPT_TOML: &str = "workload.toml";
const KEPT_LIST: &str = "workload.txt";
const KEPT_SESSIONS: &str = "workload.wsesslog";

/// What a workload sends besides the study's own values.
#[derive(Default)]
pub(super) struct Sent {
    /// The files that it was read from, by their names.
    pub files: BTreeMap<String, Content>,
    /// Its values that may be secret.
    pub values: Vec<Vec<u8>>,
    /// The values of the environment variables that its file names.
    pub filled_in: Vec<Vec<u8>>,
    /// Of the files that its file names. The first release's checksum of a workload ends with these.
    pub attachments: crc32fast::Hasher,
    /// Whether there are more: those of a recording or a table, captures and cookies.
    pub has_unlisted: bool,
}

pub(super) struct Chosen {
    pub workload: Workload,
    /// What the run folder calls it, unless its requests say all.
    pub name: Option<String>,
    /// The user's file under its name in the run folder, in its shown form.
    pub files: BTreeMap<String, String>,
    pub sent: Sent,
    /// Whether it is paths alone, to which flags can add a method and a body.
    is_paths: bool,
}

impl Study {
    pub(super) fn workload(&self, target: &Target) -> Result<Chosen, Problem> {
        let timeout = self.timeout.unwrap_or(TIMEOUT);
        if timeout < Span::from_millis(1) {
            return Err(BadInput("--timeout must be at least 1ms".to_owned()).into());
        }
        if let Some(status) = self.expect_status.iter().find(|status| !(100..1000).contains(*status)) {
            return Err(BadInput(format!("--expect-status: {status} is not a status, which has three digits")).into());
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
            _ => return Err(unknown("workload", name, NAMES).into()),
        };
        self.refuse_other_paths(&chosen, target)?;
        self.refuse_values_in_headers(&chosen)?;
        self.add_method_and_body(&mut chosen)?;
        let is_all_shipped = matches!(target, Target::Stack(stack) if Stack::is_shipped(stack.name()))
            && NAMES.contains(&name)
            && self.candidates.is_empty();
        let has_cookies = matches!(chosen.workload.traffic, Traffic::Visits(_)) && !is_all_shipped;
        chosen.sent.has_unlisted |= has_cookies || !recordings.is_empty();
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
        let body = self.body(&mut chosen.sent).map_err(|cause| cause.within("--body"))?;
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

    fn body(&self, sent: &mut Sent) -> Result<Option<Vec<u8>>, BadInput> {
        let Some(body) = &self.body else { return Ok(None) };
        let Some(path) = body.strip_prefix('@') else { return expand(body.as_bytes()).map(Some) };
        let bytes = file::read(path.as_ref())?;
        sent.files.insert(path.to_owned(), Content::of(&bytes));
        sent.values.extend(variables::named_in(&bytes)?.into_values().chain([bytes.clone()]));
        expand(&bytes).map(Some)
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
        Self {
            workload: Workload::new(traffic, TIMEOUT),
            name: None,
            files: BTreeMap::new(),
            sent: Sent::default(),
            is_paths,
        }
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
    let filled_in = RefCell::new(Vec::new());
    let environment = |name: &str| {
        std::env::var_os(name)
            .map(|value| value.into_encoded_bytes())
            .inspect(|it| filled_in.borrow_mut().push(it.clone()))
    };
    let surroundings = Surroundings {
        folder: std::path::Path::new(path).parent().unwrap_or(".".as_ref()),
        environment: &environment,
        default_think: keys.default_think()?,
    };
    let loaded = file::parse(path, bytes, &surroundings).map_err(|cause| cause.within(path))?;
    if let Traffic::Requests(_) = loaded.traffic {
        keys.leave_unused("default_think");
    }
    let mut redactor = Redactor::default();
    let (kept_as, shown) = match loaded.format {
        Format::Toml => (KEPT_TOML, redactor.workload(&loaded.text)),
        Format::List => (KEPT_LIST, redactor.request_lines(&loaded.text)),
        Format::Sessions => (KEPT_SESSIONS, redactor.request_lines(&loaded.text)),
    };
    // A comment or the layout of a TOML file changes nothing that is sent.
    let document = loaded.text.parse().map(toml::Value::Table).ok().filter(|_| loaded.format == Format::Toml);
    let meaning = document.as_ref().map_or_else(|| loaded.text.clone(), ToString::to_string);
    let attached = loaded.attachments.iter().map(|(name, bytes)| (name.clone(), Content::of(bytes)));
    let mut sent = Sent {
        files: attached.chain([(path.to_owned(), Content::of(meaning.as_bytes()))]).collect(),
        values: redactor.masked.into_iter().map(String::into_bytes).collect(),
        filled_in: filled_in.take(),
        has_unlisted: !loaded.attachments.is_empty(),
        ..Sent::default()
    };
    loaded.attachments.iter().for_each(|(_, bytes)| sent.attachments.update(bytes));
    Ok(Chosen {
        workload: Workload { variables: loaded.variables, ..Workload::new(loaded.traffic, TIMEOUT) },
        name: Some(path.to_owned()),
        files: [(kept_as.to_owned(), shown)].into(),
        sent,
        is_paths: loaded.format == Format::List,
    })
}

/// The shown form of a run folder's config, if that is the workload's file.
pub fn kept_again(name: &str, text: &str) -> Option<String> {
    match name {
        KEPT_TOML => Some(Redactor::default().workload(text)),
        KEPT_LIST | KEPT_SESSIONS => Some(Redactor::default().request_lines(text)),
        _ => None,
    }
}

/// The text of the workload's file among a run's configs; empty if there is none.
pub fn kept_file(configs: &BTreeMap<String, String>) -> &str {
    [KEPT_TOML, KEPT_LIST, KEPT_SESSIONS].iter().find_map(|name| configs.get(*name)).map_or("", String::as_str)
}

/// The shown form of a workload's description, which names the path where there is only one.
pub fn described(description: &str, configs: &BTreeMap<String, String>) -> String {
    let has_variable = kept_file(configs).lines().any(|line| line.starts_with("path") && line.contains("env."));
    let words: Vec<_> = description.split(' ').collect();
    let shown = |(index, word): (usize, &&str)| {
        let is_method = |word: &str| !word.contains(char::is_lowercase);
        let (path, comma) = word.split_at(word.trim_end_matches(',').len());
        match path.starts_with('/') && index > 0 && is_method(words[index - 1]) {
            true if has_variable => format!("{MASK}{comma}"),
            true => Redactor::default().url(path) + comma,
            false => (*word).to_owned(),
        }
    };
    Vec::from_iter(words.iter().enumerate().map(shown)).join(" ")
}

/// Whether two descriptions, or two workload files in their shown forms, may be of one workload. The first release
/// masked other values than are masked now, and put a checksum in the description.
pub fn could_be_same(one: &str, other: &str) -> bool {
    let has_one_checksum = one.contains(" (checksum ") != other.contains(" (checksum ");
    let plain = |line: &str| match line.split_once(" (checksum ").filter(|_| has_one_checksum) {
        Some((name, rest)) => name.to_owned() + rest.split_once(')').unwrap_or_default().1,
        None => line.to_owned(),
    };
    let is_alike = |(one, other): (&str, &str)| {
        let (one, other) = (plain(one), plain(other));
        let is_masked = |masked: &str, line: &str| {
            masked.strip_suffix(&format!("{MASK}\"")).is_some_and(|start| line.starts_with(start))
        };
        one == other || is_masked(&one, &other) || is_masked(&other, &one)
    };
    // The file of another user's run cannot be read.
    one.is_empty()
        || other.is_empty()
        || one.lines().count() == other.lines().count() && one.lines().zip(other.lines()).all(is_alike)
}
