//! Builds the workload that a study describes.

use std::cell::RefCell;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_model::classes::ALL;
use corewise_model::refuse;
use corewise_model::results::CommandError;
use corewise_model::slo::{Clause, LatencyLimit, PER_MEGABYTE, SloCondition, SloSpec};
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::Span;
use corewise_workload::browsing::Browsing;
use corewise_workload::file::{self, Format, ParseContext};
use corewise_workload::request::{Header, Path, SharedRequestOptions};
use corewise_workload::site::{self, ServedSite, SiteKind};
use corewise_workload::step::Step;
use corewise_workload::streams::Timing;
use corewise_workload::{Requests, Traffic, Visits, Workload};
use url::{Position, Url};

use super::digests::ContentHash;
use super::recording::{self, Recordings};
use super::{imported, protocol, streams, workload_copy};
use crate::secrets::redact::Redactor;
use crate::secrets::variables::{self, expand};
use crate::study::target::Target;
use crate::study::workload_keys::WorkloadKeys;
use crate::study::{BUILTIN_WORKLOADS, ProtocolName, Study, TrafficKeys};

const DEFAULT_TIMEOUT: Span = Span::from_millis(5000);
/// Enough for a language model to write some hundred tokens.
const DEFAULT_STREAM_TIMEOUT: Span = Span::from_millis(30_000);

pub struct LoadedWorkload {
    pub workload: Workload,
    /// Its name or its file; none if it is only the requests that the flags describe.
    pub name: Option<String>,
    /// The format of the file that it was read from, if any.
    format: Option<Format>,
    pub inputs: WorkloadInputs,
}

/// What a workload has read besides the study.
#[derive(Default)]
pub struct WorkloadInputs {
    /// The redacted copy of its file, under the name that it has among the run's configs.
    pub copies: BTreeMap<String, String>,
    /// The files that it was read from, by their names.
    pub files: BTreeMap<String, ContentHash>,
    /// A checksum of the files that its file names. The first release's checksum of a workload ends with these.
    pub attachments: crc32fast::Hasher,
    /// Its values that may be secret.
    pub secrets: Vec<Vec<u8>>,
    /// The values of the environment variables that its file names.
    pub environment_values: Vec<Vec<u8>>,
    /// The environment variables that its file or its body's file names, with their values.
    pub variables: BTreeMap<String, Vec<u8>>,
    /// Whether it sends further values that may be secret: those of a recording or a table, captures and cookies.
    pub has_unlisted_secrets: bool,
}

pub fn load(study: &Study, target: &Target, recordings: &Recordings) -> Result<LoadedWorkload, CommandError> {
    let (traffic, mut keys) = (&study.traffic, WorkloadKeys::new(&study.deployment.set));
    let name = traffic.workload.as_deref().unwrap_or("default");
    let of_stack = match target {
        Target::Stack(stack) if traffic.is_left_to_stack() => stack.workload().zip(Some(stack.name())),
        _ => None,
    };
    let headers = headers(traffic, target).map_err(|cause| cause.within("--header"))?;
    let recorded = recording::files(traffic)?;
    let mut takes_methods = !recorded.is_empty();
    let mut loaded = match (name, of_stack) {
        _ if !recorded.is_empty() => {
            let to_stand_in = keys.stand_in(matches!(target, Target::Stack(_)))?;
            let (selection, options) = recording::select(study, &recorded, target, &headers, to_stand_in)?;
            let (playlist, site) = recordings.load(selection, options)?;
            let mut loaded = LoadedWorkload::new(Some(recorded.join(", ")), Traffic::Recorded(playlist.into()));
            loaded.workload.site = site;
            loaded
        }
        (_, Some(((file, text), stack))) => from_file(&format!("{stack}/{file}"), text.as_bytes(), study, &mut keys)?,
        ("default" | "tcp", _) => {
            LoadedWorkload::new(None, Traffic::Requests(plain_requests(traffic, target, name == "tcp")))
        }
        ("static" | "support", _) => generated(name.parse()?, target, &mut keys)?,
        _ if name.contains(['/', '.']) || std::fs::exists(name).unwrap_or(true) => {
            let bytes = file::read(name.as_ref())?;
            let converted = imported::as_toml(name, &bytes, &traffic.methods)?;
            takes_methods = converted.is_some();
            from_file(name, converted.as_ref().map_or(&bytes, String::as_bytes), study, &mut keys)?
        }
        _ => return Err(unknown("workload", name, BUILTIN_WORKLOADS).into()),
    };
    if !traffic.methods.is_empty() && !takes_methods {
        let message = "--methods goes with a recording, curl commands, OpenAPI or Postman as the --workload";
        return Err(BadInput(message.to_owned()).into());
    }
    loaded.refuse_other_paths(traffic, target)?;
    loaded.refuse_placeholders_in(&traffic.header)?;
    loaded.add_method_and_body(traffic)?;

    let LoadedWorkload { workload, inputs, .. } = &mut loaded;
    inputs.has_unlisted_secrets |= !recorded.is_empty();
    if let Traffic::Visits(visits) = &mut workload.traffic {
        keys.apply(visits)?;
        // Visits send back the server's cookies.
        let is_all_shipped =
            target.is_shipped_stack() && BUILTIN_WORKLOADS.contains(&name) && study.target.candidates.is_empty();
        inputs.has_unlisted_secrets |= !is_all_shipped;
    }
    keys.refuse_unused()?;
    workload.template = SharedRequestOptions { headers, new_connection: traffic.new_connection || name == "tcp" };
    workload.set_protocol(protocol::load(study)?)?;
    workload.streams = streams::options(study, workload)?;
    refuse_unknown_classes(&study.run.slo, workload)?;
    workload.expect_status = traffic.expect_status.clone();
    workload.arrivals = traffic.arrivals.unwrap_or_default();
    let awaits_streams = workload.streams.timing >= Timing::Events && workload.streams.hold.is_none();
    let usual_timeout = if awaits_streams { DEFAULT_STREAM_TIMEOUT } else { DEFAULT_TIMEOUT };
    workload.timeout = study.run.timeout.unwrap_or(usual_timeout.max(min_timeout(&study.run.slo)));
    Ok(loaded)
}

impl LoadedWorkload {
    fn new(name: Option<String>, traffic: Traffic) -> Self {
        let workload = Workload::new(traffic, DEFAULT_TIMEOUT);
        Self { workload, name, format: None, inputs: WorkloadInputs::default() }
    }

    fn refuse_other_paths(&self, traffic: &TrafficKeys, target: &Target) -> Result<(), BadInput> {
        match (&self.name, target) {
            (Some(_), _) if traffic.path.is_some() => refuse!("this workload has its own paths; leave out --path"),
            (Some(_), Target::Url(url)) if &url[Position::BeforePath..Position::AfterQuery] != "/" => {
                refuse!("this workload has its own paths; end the URL after its host and port")
            }
            _ => Ok(()),
        }
    }

    /// A workload file's `{{name}}` is not filled in within `--header`, and would be sent as it is typed.
    fn refuse_placeholders_in(&self, headers: &[Header]) -> Result<(), BadInput> {
        let has_placeholder = |header: &&Header| {
            let mut names = header.value().split("{{").skip(1).filter_map(|rest| rest.split_once("}}"));
            names.any(|(name, _)| !name.trim_start().starts_with("env."))
        };
        match headers.iter().find(has_placeholder).filter(|_| self.format == Some(Format::Toml)) {
            Some(header) => {
                refuse!("--header: {} has a workload's value; move it to that file's headers", header.name())
            }
            None => Ok(()),
        }
    }

    fn add_method_and_body(&mut self, traffic: &TrafficKeys) -> Result<(), BadInput> {
        let body = traffic.body.as_ref().map(|body| self.read_body(body)).transpose();
        let body = body.map_err(|cause| cause.within("--body"))?;
        match (&mut self.workload.traffic, self.format) {
            _ if traffic.method.is_none() && body.is_none() => Ok(()),
            (Traffic::Requests(requests), None | Some(Format::List)) => {
                let method = traffic.method.clone().map_or("POST".parse(), Ok)?;
                requests.send(&method, &body.unwrap_or_default())
            }
            _ => refuse!("this workload has its own methods and bodies; leave out --method and --body"),
        }
    }

    fn read_body(&mut self, body: &str) -> Result<Vec<u8>, BadInput> {
        let Some(path) = body.strip_prefix('@') else { return expand(body.as_bytes()) };
        let bytes = file::read(path.as_ref())?;
        self.inputs.files.insert(path.to_owned(), ContentHash::of(&bytes));
        self.inputs.variables.extend(variables::named_in(&bytes)?);
        self.inputs.secrets.extend(self.inputs.variables.values().chain([&bytes]).cloned());
        expand(&bytes)
    }
}

fn refuse_unknown_classes(slos: &[SloSpec], workload: &Workload) -> Result<(), BadInput> {
    let classes: Vec<_> = workload.classes().into_iter().map(|class| class.name).collect();
    let mut named = slos.iter().flat_map(|slo| &slo.clauses).filter_map(|clause| clause.class.as_ref());
    match named.find(|class| !classes.contains(class)) {
        Some(class) => {
            let timed = Timing::Events.classes().iter().copied().filter(|name| !classes.iter().any(|own| own == name));
            Err(unknown("request class", class, classes.iter().map(String::as_str).chain(timed)).within("--slo"))
        }
        None => Ok(()),
    }
}

/// The shortest timeout that does not make the SLOs stricter than they say.
fn min_timeout(slos: &[SloSpec]) -> Span {
    let needed = |clause: &Clause<LatencyLimit>| {
        let SloCondition::Latency(_, LatencyLimit::Absolute(limit)) = clause.condition else { return None };
        // A limit for each megabyte gets time for 6 MB, which is twice the largest generated download.
        let is_per_megabyte = clause.class.as_ref().is_some_and(|class| class.ends_with(PER_MEGABYTE));
        Some(limit.as_secs_f64() * if is_per_megabyte { 6.0 } else { 2.0 })
    };
    Span::from_secs(slos.iter().flat_map(|slo| &slo.clauses).filter_map(needed).fold(0.0, f64::max).ceil())
}

/// The requests of the workloads `default` and `tcp`.
fn plain_requests(traffic: &TrafficKeys, target: &Target, is_tcp: bool) -> Requests {
    let only = |path: &Path| Requests::only(Step::get(ALL, path));
    match (&traffic.path, target) {
        (Some(path), _) => only(path),
        (None, Target::Url(url)) => only(&Path::new(&url[Position::BeforePath..Position::AfterQuery])),
        (None, Target::Command(_) | Target::Containers(_)) => only(&Path::new("/")),
        (None, Target::Stack(stack)) if stack.is_dynamic() && !is_tcp => site::files_and_pages(),
        (None, Target::Stack(_)) => site::small_file(),
    }
}

fn headers(traffic: &TrafficKeys, target: &Target) -> Result<Vec<Header>, BadInput> {
    let filled = |header: &Header| String::from_utf8_lossy(&expand(header.to_string().as_bytes())?).parse();
    let mut headers: Vec<Header> = traffic.header.iter().map(filled).collect::<Result<_, _>>()?;
    if let (Target::Url(url), false) = (target, headers.iter().any(|header| header.is("authorization"))) {
        headers.extend(basic_authorization(url).transpose()?);
    }
    Ok(headers)
}

/// The header that a URL's user and password stand for.
fn basic_authorization(url: &Url) -> Option<Result<Header, BadInput>> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    (pair != ":").then(|| format!("Authorization: Basic {}", BASE64_STANDARD.encode(expand(&bytes)?)).parse())
}

/// Visits to one of the sites that corewise generates.
fn generated(kind: SiteKind, target: &Target, keys: &mut WorkloadKeys) -> Result<LoadedWorkload, BadInput> {
    let site = keys.site(kind)?;
    let visits = match (kind, target) {
        (SiteKind::Support, _) => {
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
    let mut loaded = LoadedWorkload::new(Some(kind.to_string()), Traffic::Visits(visits));
    if let Target::Stack(_) = target {
        site.fits_in_memory()?;
        loaded.workload.site = ServedSite::Generated(site);
    }
    Ok(loaded)
}

fn from_file(path: &str, bytes: &[u8], study: &Study, keys: &mut WorkloadKeys) -> Result<LoadedWorkload, BadInput> {
    let filled_in = RefCell::new(BTreeMap::new());
    let environment = |name: &str| {
        std::env::var_os(name)
            .map(|value| value.into_encoded_bytes())
            .inspect(|it| drop(filled_in.borrow_mut().insert(name.to_owned(), it.clone())))
    };
    let context = ParseContext {
        folder: std::path::Path::new(path).parent().unwrap_or(".".as_ref()),
        environment: &environment,
        default_think: keys.default_think()?,
        sends_messages: study.protocol() != ProtocolName::Http,
    };
    let loaded = file::parse(path, bytes, &context).map_err(|cause| cause.within(path))?;
    if let Traffic::Requests(_) = loaded.workload.traffic {
        keys.leave_unused("default_think");
    }
    let mut redactor = Redactor::default();
    let (copy_name, copy) = workload_copy::new(loaded.format, &loaded.text, &mut redactor);
    // A comment or the layout of a TOML file changes nothing that is sent.
    let document = loaded.text.parse().map(toml::Value::Table).ok().filter(|_| loaded.format == Format::Toml);
    let normalised = document.as_ref().map_or_else(|| loaded.text.clone(), ToString::to_string);
    let attached = loaded.attachments.iter().map(|(name, bytes)| (name.clone(), ContentHash::of(bytes)));
    let variables = filled_in.take();
    let mut inputs = WorkloadInputs {
        copies: [(copy_name.to_owned(), copy)].into(),
        files: attached.chain([(path.to_owned(), ContentHash::of(normalised.as_bytes()))]).collect(),
        attachments: crc32fast::Hasher::new(),
        secrets: redactor.masked.into_iter().map(String::into_bytes).collect(),
        environment_values: variables.values().cloned().collect(),
        variables,
        has_unlisted_secrets: !loaded.attachments.is_empty() || document.is_some_and(|it| it.get("setup").is_some()),
    };
    loaded.attachments.iter().for_each(|(_, bytes)| inputs.attachments.update(bytes));
    Ok(LoadedWorkload { workload: loaded.workload, name: Some(path.to_owned()), format: Some(loaded.format), inputs })
}
