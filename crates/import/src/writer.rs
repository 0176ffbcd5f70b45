//! Writes a draft as a commented workload file.

use std::collections::BTreeSet;

use corewise_model::refuse;
use corewise_model::results::import::{ImportResult, Omission};
use corewise_model::text::BadInput;

use crate::draft::{Draft, Login, MAX_OUTPUT_BYTES, OTHER_METHOD, TOO_LARGE, one_line};
use crate::naming::{self, UniqueNames};
use crate::placeholders::{Meaning, Placeholders, is_mark};
use crate::request::{Body, Capture, FORM, Part, Request};
use crate::url::{encode_component, encode_target};

#[derive(Debug)]
pub struct Imported {
    /// The text of the workload file.
    pub toml: String,
    /// Its `output` is left for the caller to fill in.
    pub result: ImportResult,
}

pub fn write(mut draft: Draft) -> Result<Imported, BadInput> {
    for request in std::mem::take(&mut draft.requests) {
        match is_body_writable(&request) {
            // Later pages may need its captures.
            false if draft.is_journey => {
                draft.omit("bodies whose Content-Type gives no way to fill in a value", &request.label());
                draft.requests.push(Request { body: Body::None, ..request });
            }
            false => draft.skip("a body whose Content-Type gives no way to fill in a value", &request.label()),
            true => draft.requests.push(request),
        }
    }
    let Draft { requests, is_journey, login, placeholders, mut result, .. } = draft;
    if requests.is_empty() {
        return Err(nothing_left(&result.skipped_by_reason));
    }
    let shared = shared_headers(&requests, &placeholders);
    let mut writer = Writer { placeholders, lines: Vec::new(), classes: UniqueNames::default() };
    writer.shared_headers(&shared);
    writer.requests(&requests, &shared, is_journey);
    let tables = std::mem::take(&mut writer.lines);

    result.requests = requests.len();
    result.environment = writer.placeholders.used_names(|meaning| matches!(meaning, Meaning::Environment(_)));
    result.captures = writer.placeholders.used_names(|meaning| matches!(meaning, Meaning::Capture));
    writer.introduction(&result);
    writer.line(format!("\nformat_version = {}", corewise_model::FORMAT_VERSION));
    let values = writer.values();
    if let Some(login) = &login {
        writer.login(login);
    }
    let toml = [writer.lines, values, tables].concat().join("\n") + "\n";
    if toml.len() > MAX_OUTPUT_BYTES || writer.placeholders.has_overflowed() {
        return refuse!("{TOO_LARGE}");
    }
    Ok(Imported { toml, result })
}

fn nothing_left(skipped: &[Omission]) -> BadInput {
    let reasons: Vec<_> = skipped.iter().map(|it| format!("{} ({})", it.reason, it.count)).collect();
    BadInput(match skipped.iter().find(|it| it.reason == OTHER_METHOD) {
        Some(writes) => format!(
            "no request is left, since those that may change data are imported only on request ({}); give --methods \
             all, or a list such as --methods GET,POST",
            writes.examples.join(", ")
        ),
        None if skipped.is_empty() => "there is no request in it".to_owned(),
        None => format!("no request is left; left out: {}", reasons.join(", ")),
    })
}

/// Whether a workload file can hold the body. Placeholders need a Content-Type that says how to encode them.
fn is_body_writable(request: &Request) -> bool {
    let media_type = request.media_type();
    let Body::Text(text) = &request.body else { return true };
    if !text.contains("{{") && !text.contains(is_mark) {
        return true;
    }
    if media_type.ends_with("json") {
        // A placeholder cannot follow a backslash that escapes it.
        return !text
            .replace("\\\\", "")
            .split('\\')
            .skip(1)
            .any(|after| after.starts_with(|c| c == '{' || is_mark(c)));
    }
    [FORM, "text/plain"].contains(&media_type.as_str()) || media_type.ends_with("xml")
}

/// The headers that all of several requests have.
fn shared_headers(requests: &[Request], placeholders: &Placeholders) -> BTreeSet<(String, String)> {
    let mut pages = requests.iter().filter(|request| !request.is_embedded);
    let (Some(first), true) = (pages.next(), requests.len() > 1) else { return BTreeSet::new() };
    // Embedded files would get the pages' Accept.
    let has_embedded = requests.iter().any(|request| request.is_embedded);
    let is_shareable = |(name, value): &&(String, String)| match name.to_ascii_lowercase().as_str() {
        "content-type" => false,
        "accept" => !has_embedded,
        _ => !placeholders.has_capture(value),
    };
    let shared = first.headers.iter().filter(is_shareable).cloned().collect();
    pages.fold(shared, |shared, page| page.headers.iter().filter(|it| shared.contains(*it)).cloned().collect())
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// `name` has no control characters.
fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { name.to_owned() } else { serde_json::Value::from(name).to_string() }
}

struct Writer {
    placeholders: Placeholders,
    lines: Vec<String>,
    classes: UniqueNames,
}

impl Writer {
    fn line(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn comment(&mut self, text: &str) {
        self.line(format!("# {}", one_line(text)).trim_end());
    }

    fn text(&mut self, text: &str) -> String {
        quoted(&self.placeholders.spell(text))
    }

    fn assign(&mut self, key: &str, text: &str) {
        let value = self.text(text);
        self.line(format!("{key} = {value}"));
    }

    fn introduction(&mut self, result: &ImportResult) {
        self.comment(&format!("A corewise workload, imported from {}. To send each request once:", result.format));
        self.comment("  corewise probe URL --workload THIS_FILE");
        let variables = self.placeholders.used().filter_map(|placeholder| match &placeholder.meaning {
            Meaning::Environment(purpose) => Some(format!("{}: {purpose}", placeholder.name)),
            _ => None,
        });
        let counted = |all: &[Omission]| all.iter().map(|it| format!("{}: {}", it.reason, it.count)).collect();
        let lists: [(_, Vec<_>); 3] = [
            ("Set these environment variables:", variables.collect()),
            ("Requests that were left out:", counted(&result.skipped_by_reason)),
            ("Not carried over:", counted(&result.not_carried_over)),
        ];
        for (heading, items) in lists.iter().filter(|(_, items)| !items.is_empty()) {
            self.comment("");
            self.comment(heading);
            items.iter().for_each(|item| self.comment(&format!("  {item}")));
        }
    }

    fn values(&self) -> Vec<String> {
        let entries = self.placeholders.used().filter_map(|placeholder| match placeholder.meaning {
            Meaning::Value(definition) => Some(format!("{} = {definition}", placeholder.name)),
            _ => None,
        });
        let mut lines: Vec<_> = entries.collect();
        if !lines.is_empty() {
            lines.insert(0, "\n[values]".to_owned());
        }
        lines
    }

    /// It comes before any table, since `setup_again` is a top-level key.
    fn login(&mut self, login: &Login) {
        let token = self.placeholders.spell(&login.token.to_string());
        let scopes = encode_component(&Vec::from_iter(login.scopes.iter().map(String::as_str)).join(" "));
        let scope = if scopes.is_empty() { scopes } else { format!("&scope={scopes}") };
        let form = "grant_type=password&username={{env.API_USERNAME}}&password={{env.API_PASSWORD}}";
        self.line("\n# To log in before the run, and again when the token expires:");
        self.line("#   1. Remove the \"# \" from the lines between the dashes.");
        self.line(format!("#   2. Replace every {token} in this file with {{{{token}}}}."));
        self.line("#   3. Set API_USERNAME and API_PASSWORD.");
        self.line("# ----\n# setup_again = 401\n# [[setup]]");
        self.line(format!("# path = {}", quoted(&encode_target(&login.path))));
        self.line(format!("# headers.Content-Type = \"{FORM}\""));
        self.line(format!("# body = \"{form}{scope}\""));
        self.line("# capture.token = { json = \"access_token\" }\n# ----");
    }

    fn shared_headers(&mut self, headers: &BTreeSet<(String, String)>) {
        if !headers.is_empty() {
            self.line("\n[headers]");
        }
        headers.iter().for_each(|(name, value)| self.assign(&key(name), value));
    }

    fn requests(&mut self, requests: &[Request], shared: &BTreeSet<(String, String)>, is_journey: bool) {
        self.line(match is_journey {
            true => "\n# Each virtual user goes through these pages in order, with its own cookies.\n[[visit]]",
            false => "\n# Requests are drawn equally often. One with weight = 5 is drawn five times as often.",
        });
        for page in requests.chunk_by(|_, next| next.is_embedded) {
            let [request, embedded @ ..] = page else { continue };
            self.line("");
            request.comments.iter().filter(|text| !text.trim().is_empty()).for_each(|text| self.comment(text));
            self.line(if is_journey { "[[visit.page]]" } else { "[[request]]" });
            let class = naming::class(&request.title, &request.method, &request.target);
            // Requests without titles, such as those for /items/1 and /items/2, share a class.
            let class = if request.title.is_empty() { class } else { self.classes.claim(&class) };
            self.assign("class", &class);
            self.request(request, shared);
            if !embedded.is_empty() {
                let paths: String = embedded.iter().map(|file| format!("    {},\n", self.text(&file.target))).collect();
                self.line(format!("embedded = [\n{paths}]"));
            }
        }
    }

    fn request(&mut self, request: &Request, shared: &BTreeSet<(String, String)>) {
        if request.method != "GET" || !matches!(request.body, Body::None) {
            self.assign("method", &request.method);
        }
        self.assign("path", &request.target);
        for (name, value) in request.headers.iter().filter(|header| !shared.contains(*header)) {
            self.assign(&format!("headers.{}", key(name)), value);
        }
        match &request.body {
            Body::None => {}
            Body::Text(text) => self.assign("body", text),
            Body::File(path) => self.line(format!("body_file = {}", quoted(path))),
            Body::Multipart(parts) => parts.iter().for_each(|(name, part)| self.part(name, part)),
        }
        self.lines.extend(request.follows_redirects.then(|| "follow_redirects = true".to_owned()));
        self.lines.extend(request.status.map(|status| format!("status = {status}")));
        for (name, Capture { kind, argument, pick, decode }) in &request.captures {
            let pick = if *pick > 0 { format!(", pick = {pick}") } else { String::new() };
            let decode = decode.map(|decoding| format!(", decode = \"{decoding}\"")).unwrap_or_default();
            self.line(format!("capture.{name} = {{ {kind} = {}{pick}{decode} }}", quoted(argument)));
        }
        self.lines.extend(request.think_ms.map(|think| format!("think = \"{}s\"", think as f64 / 1000.0)));
    }

    fn part(&mut self, name: &str, part: &Part) {
        let key = format!("multipart.{}", key(name));
        match part {
            Part::Text(text) => self.assign(&key, text),
            Part::File { path, filename, content_type } => {
                // The workload fills in placeholders in the name, which is by default the file's own.
                let own_name = path.rsplit('/').next().filter(|name| name.contains('{'));
                let details =
                    [("filename", filename.as_deref().or(own_name)), ("content_type", content_type.as_deref())];
                let given =
                    details.iter().filter_map(|(key, text)| Some((key, (*text)?.replace(char::is_control, ""))));
                let details: String = given.map(|(key, text)| format!(", {key} = {}", self.text(&text))).collect();
                self.line(format!("{key} = {{ file = {}{details} }}", quoted(path)));
            }
            Part::MissingFile => {}
        }
    }
}
