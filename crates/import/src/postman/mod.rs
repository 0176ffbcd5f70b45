//! Imports a Postman collection of version 2.0 or 2.1.

mod variables;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde_json::Value;

use self::variables::{Variables, enabled, scope};
use crate::draft::{BAD_URL, Draft, TOO_LARGE, one_line};
use crate::fields::without_comments;
use crate::input::text_of;
use crate::json::{self, Lenient};
use crate::placeholders::is_mark;
use crate::request::{Body, FORM, JSON, Part, Request};
use crate::secret_names::is_secret_name;
use crate::url::{Url, append_query, encode_form};

pub fn read(collection: &Value, environment: Option<&[u8]>, draft: &mut Draft) -> Result<(), BadInput> {
    let version = if collection["info"]["schema"].text().contains("v2.0") { "2.0" } else { "2.1" };
    draft.result.format = format!("Postman {version}");
    let environment = environment.map(parse_environment).transpose().map_err(|cause| cause.within("--environment"))?;
    let mut variables = Variables::default();
    variables.environment = environment.as_ref().map(scope).unwrap_or_default();
    let mut reader = Reader { draft, variables, requests: Vec::new() };
    reader.item(collection, &Value::Null, "")?;
    let Reader { variables, requests, .. } = reader;
    variables.approximated.iter().for_each(|name| draft.omit("dynamic variables, which became random letters", name));
    variables.secrets.iter().for_each(|(mark, secret)| draft.traces.add(secret, *mark));
    draft.add_for_main_host(requests)
}

/// Its list of variables.
fn parse_environment(bytes: &[u8]) -> Result<Value, BadInput> {
    let document = json::parse(&text_of(bytes)?)?;
    match &document.get("environment").unwrap_or(&document)["values"] {
        values @ Value::Array(_) => Ok(values.clone()),
        _ => refuse!("this is not a Postman environment, which has a list of values"),
    }
}

struct Reader<'a, 'd, 'o> {
    draft: &'d mut Draft<'o>,
    variables: Variables<'a>,
    requests: Vec<Request>,
}

impl<'a> Reader<'a, '_, '_> {
    /// Reads the collection, a folder or a request. The JSON parser limits how deep they nest.
    fn item(&mut self, item: &'a Value, inherited_auth: &'a Value, folder: &str) -> Result<(), BadInput> {
        let name = one_line(item.get("name").unwrap_or(&item["info"]["name"]).text());
        let place = if folder.is_empty() { name.clone() } else { format!("{folder} / {name}") };
        for event in enabled(&item["event"]) {
            let code = &event["script"]["exec"];
            if code.items().iter().chain([code]).any(|line| !line.text().trim().is_empty()) {
                self.draft.omit("scripts (write their checks and captures in the workload file)", &place);
            }
        }
        let mut auths = [&item["request"]["auth"], &item["auth"]].into_iter();
        let auth = auths.find(|auth| !["", "inherit"].contains(&auth["type"].text())).unwrap_or(inherited_auth);
        self.variables.scopes.push(scope(&item["variable"]));
        if let Some(source) = item.get("request") {
            match self.request(source, auth, &place) {
                Some(mut request) => {
                    request.follows_redirects = item["protocolProfileBehavior"]["followRedirects"] != false;
                    request.comments.insert(0, place.clone());
                    self.requests.push(Request { title: name, ..request });
                }
                None => self.draft.skip(BAD_URL, &place),
            }
        }
        if self.variables.is_over_limit() {
            return refuse!("{TOO_LARGE}");
        }
        let folder = if item.get("info").is_some() { "" } else { &place };
        enabled(&item["item"]).try_for_each(|inner| self.item(inner, auth, folder))?;
        self.variables.scopes.pop();
        Ok(())
    }

    fn fill(&mut self, value: &Value) -> String {
        self.variables.fill(&value.spelling(), &mut self.draft.placeholders)
    }

    fn pairs(&mut self, list: &Value) -> Vec<(String, String)> {
        let named = enabled(list).filter(|pair| !pair["key"].text().is_empty());
        named.map(|pair| (self.fill(&pair["key"]), self.fill(&pair["value"]))).collect()
    }

    fn request(&mut self, source: &Value, auth: &Value, place: &str) -> Option<Request> {
        self.variables.draws.clear();
        let url = self.url(if source.is_string() { source } else { &source["url"] })?;
        let mut headers = self.pairs(&source["header"]);
        let lines = self.fill(&source["header"].text().into());
        headers
            .extend(lines.lines().filter_map(|line| line.split_once(':')).map(|(name, it)| (name.into(), it.into())));
        let mut request = Request::new(source["method"].as_str().unwrap_or("GET"), url, headers);
        if source["body"]["disabled"] != true && !["GET", "HEAD"].contains(&request.method.as_str()) {
            self.body(&source["body"], &mut request, place);
        }
        self.auth(auth, &mut request, place);
        Some(request)
    }

    fn url(&mut self, url: &Value) -> Option<Url> {
        let joined = |parts: &Value, separator: &str| match parts {
            Value::Array(parts) => {
                Vec::from_iter(parts.iter().map(|part| part.get("value").unwrap_or(part).spelling())).join(separator)
            }
            _ => parts.spelling(),
        };
        let text = url.as_str().or(url["raw"].as_str()).filter(|raw| !raw.is_empty()).map_or_else(
            || format!("{}/{}", joined(&url["host"], "."), joined(&url["path"], "/").trim_start_matches('/')),
            str::to_owned,
        );
        let (path, raw_query) = text.split_once('?').unwrap_or((&text, ""));
        let path_variables = scope(&url["variable"]);
        let segments = path.split('/').map(|segment| {
            let Some(name) = segment.strip_prefix(':') else { return self.fill(&segment.into()) };
            let value = path_variables.get(name).map(|it| it["value"].spelling()).filter(|value| !value.is_empty());
            self.fill(&value.filter(|_| !is_secret_name(name)).unwrap_or(format!("{{{{{name}}}}}")).into())
        });
        let mut parsed = Url::parse(&segments.collect::<Vec<_>>().join("/"))?;
        if parsed.target.starts_with("//") {
            parsed.target.remove(0);
        }
        if parsed.host.chars().all(is_mark) && !parsed.host.is_empty() {
            self.draft.omit("any path in a base URL that has no value (give --environment)", path.split('/').next()?);
        }
        let query = match url["query"].is_array() {
            true => {
                let pairs = self.pairs(&url["query"]).into_iter();
                Vec::from_iter(pairs.map(|(name, value)| format!("{name}={}", value.replace('&', "%26")))).join("&")
            }
            false => self.fill(&raw_query.into()),
        };
        append_query(&mut parsed.target, &query);
        Some(parsed)
    }

    fn body(&mut self, body: &Value, request: &mut Request, place: &str) {
        match body["mode"].text() {
            "raw" => {
                let (raw, language) = (body["raw"].spelling(), body["options"]["raw"]["language"].text());
                let is_json = language == "json" || (language.is_empty() && request.media_type().ends_with("json"));
                let text = self.fill(&if is_json { without_comments(&raw) } else { raw }.into());
                let media_type = match language {
                    "json" => JSON,
                    "xml" => "application/xml",
                    "" if text.trim_start().starts_with(['{', '[']) => JSON,
                    _ => "text/plain",
                };
                request.set_body(text, media_type);
            }
            "urlencoded" => request.set_body(encode_form(&self.pairs(&body["urlencoded"])), FORM),
            "formdata" => {
                let parts = enabled(&body["formdata"]).map(|field| {
                    let part = if field["type"] == "file" {
                        Part::MissingFile
                    } else {
                        Part::Text(self.fill(&field["value"]))
                    };
                    (self.fill(&field["key"]), part)
                });
                request.body = Body::Multipart(parts.collect());
            }
            "graphql" => {
                let query = Value::from(self.fill(&body["graphql"]["query"]));
                let variables = self.fill(&body["graphql"]["variables"]);
                let variables = if variables.trim().is_empty() { "{}" } else { variables.trim() };
                request.set_body(format!(r#"{{"query":{query},"variables":{variables}}}"#), JSON);
            }
            "file" => {
                self.draft.omit("files to upload, whose content is not in the input", place);
                request.comments.push("To send a file, add: body_file = \"FILE\"".to_owned());
            }
            _ => {}
        }
    }

    fn auth(&mut self, auth: &Value, request: &mut Request, place: &str) {
        let kind = auth["type"].text();
        // Version 2.1 has a list of pairs where 2.0 has an object.
        let mut setting = |key: &str| {
            let listed = auth[kind].items().iter().take(64).find(|pair| pair["key"] == key);
            self.fill(listed.map_or(&auth[kind][key], |pair| &pair["value"]))
        };
        match kind {
            "" | "noauth" => {}
            "basic" => request.log_in_as(&format!("{}:{}", setting("username"), setting("password"))),
            "bearer" | "oauth2" | "jwt" => {
                let token = setting(if kind == "oauth2" { "accessToken" } else { "token" });
                // Any text that is not a variable is replaced as a credential later.
                request.default_header(
                    "Authorization",
                    &format!("Bearer {}", if token.is_empty() { "-" } else { &token }),
                );
            }
            "apikey" => {
                let (name, mut key, is_in_query) = (setting("key"), setting("value"), setting("in") == "query");
                if key.is_empty() || !key.chars().all(is_mark) {
                    let mark =
                        self.draft.placeholders.environment(&name, &key, &format!("the API key, sent as {name}"));
                    self.draft.traces.add(&key, mark);
                    key = mark.into();
                }
                match is_in_query {
                    true => append_query(&mut request.target, &encode_form(&[(name, key)])),
                    false => request.default_header(&name, &key),
                }
            }
            _ => self.draft.omit("authentication other than API keys, Basic and bearer tokens", place),
        }
    }
}
