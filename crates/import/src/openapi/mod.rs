//! Imports an OpenAPI description of version 2, 3.0 or 3.1: one request for each operation.

mod sample;
mod security;
mod spellings;

use std::collections::BTreeMap;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde_json::Value;

use self::sample::Sampler;
use self::spellings::Spellings;
use crate::draft::{Draft, OTHER_METHOD, TOO_LARGE, one_line};
use crate::json::Lenient;
use crate::request::{Body, FORM, JSON, Part, Request};
use crate::url::{Url, append_query, encode_component, encode_form, encode_target};

const METHODS: [&str; 8] = ["get", "head", "options", "post", "put", "patch", "delete", "trace"];
const MULTIPART: &str = "multipart/form-data";
const OUTSIDE_REFERENCE: &str = "a $ref to another file or to nothing (none is fetched; bundle the description first)";
/// What sampling may cost in all, in the unit of the sampler's budget.
const MAX_TOTAL_COST: usize = 64 << 20;
const MAX_PATH_LENGTH: usize = 2048;

pub fn read(document: &Value, source: &str, draft: &mut Draft) -> Result<(), BadInput> {
    let version = one_line(&document.get("openapi").unwrap_or(&document["swagger"]).spelling());
    if !version.starts_with(['2', '3']) {
        return refuse!("the OpenAPI version is '{version}'; versions 2 and 3 are supported");
    }
    draft.result.format = format!("OpenAPI {version}");
    document["webhooks"].members().for_each(|(name, _)| draft.omit("webhooks, which the server sends", name));
    let spellings = Spellings::of(source);
    let base = base_path(document).unwrap_or_default();
    let (token_paths, mut cost) = (security::token_paths(document, &base), 0);
    for (path, item) in document["paths"].members().filter(|(path, _)| path.starts_with('/')) {
        let item = Sampler::new(document, &spellings).resolve(item);
        if item.is_null() {
            draft.skip(OUTSIDE_REFERENCE, path);
        }
        for (method, operation) in METHODS.iter().filter_map(|method| Some((method.to_uppercase(), item.get(method)?)))
        {
            let label = format!("{method} {path}");
            if !draft.allows(&method) {
                draft.skip(OTHER_METHOD, &label);
                continue;
            }
            let base = base_path(operation).or_else(|| base_path(item)).unwrap_or_else(|| base.clone());
            let request = Request {
                title: title(operation, &method, path),
                comments: vec![format!("{label}  {}", one_line(operation["summary"].text()))],
                target: format!("{base}{}", path.split('#').next().unwrap_or_default()),
                status: redirect_status(operation),
                method,
                ..Request::default()
            };
            let is_login = token_paths.contains(&request.target);
            let mut builder =
                Builder { document, operation, sampler: Sampler::new(document, &spellings), request, is_login };
            let built = builder.build(item, draft);
            let Builder { mut sampler, mut request, .. } = builder;
            cost += sampler.spent();
            match built {
                _ if cost > MAX_TOTAL_COST => return refuse!("{TOO_LARGE}"),
                _ if sampler.is_exhausted() => draft.skip("values over the limit of 256 KiB", &label),
                Err(reason) => draft.skip(reason, &label),
                Ok(()) => {
                    security::apply((document, operation), &base, &mut sampler, &mut request, draft);
                    if sampler.has_missed_reference {
                        draft.omit(OUTSIDE_REFERENCE, &label);
                    }
                    draft.add(request)?;
                }
            }
        }
    }
    Ok(())
}

/// The path of the first server, without a last `/`.
fn base_path(holder: &Value) -> Option<String> {
    let server = &holder["servers"][0];
    let mut url = server["url"].as_str().or(holder["basePath"].as_str())?.to_owned();
    for (name, variable) in server["variables"].members().take(16) {
        if url.len() <= MAX_PATH_LENGTH {
            url = url.replace(&format!("{{{name}}}"), &one_line(&variable["default"].spelling()));
        }
    }
    let is_relative = !url.contains("://") && !url.split('/').next()?.contains(['.', ':', '{']) || url.starts_with('.');
    let url =
        if is_relative && !url.starts_with('/') { format!("/{}", url.trim_start_matches(['.', '/'])) } else { url };
    let target = Url::parse(&url).filter(|_| url.len() <= MAX_PATH_LENGTH)?.target;
    Some(target.split('?').next()?.trim_end_matches('/').to_owned())
}

fn title(operation: &Value, method: &str, path: &str) -> String {
    // FastAPI's ids are the function's name, the path and the method.
    let suffix = format!("{}_{}", path.replace(|c: char| !c.is_alphanumeric(), "_"), method.to_lowercase());
    let id = operation["operationId"].text();
    let names = [id.strip_suffix(&suffix).unwrap_or(id), operation["summary"].text()];
    let name = names.into_iter().find(|name| name.contains(|c: char| c.is_ascii_alphabetic()));
    name.map_or_else(|| format!("{method} {path}"), one_line)
}

/// The status of an operation that is documented to redirect and never to succeed.
fn redirect_status(operation: &Value) -> Option<u64> {
    let (first, _) = operation["responses"].members().find(|(status, _)| status.starts_with(['2', '3']))?;
    first.parse().ok().filter(|status| (300..400).contains(status))
}

struct Builder<'a> {
    document: &'a Value,
    operation: &'a Value,
    sampler: Sampler<'a>,
    request: Request,
    /// Whether the operation is the login of a password flow.
    is_login: bool,
}

impl<'a> Builder<'a> {
    /// The error is the reason why the operation is left out.
    fn build(&mut self, item: &'a Value, draft: &mut Draft) -> Result<(), &'static str> {
        let mut parameters = BTreeMap::new();
        for parameter in item["parameters"].items().iter().chain(self.operation["parameters"].items()) {
            let parameter = self.sampler.resolve(parameter);
            let name = parameter["name"].text();
            self.sampler.spend(1 + name.len()).ok_or(TOO_LARGE)?;
            parameters.insert((parameter["in"].text(), name), parameter);
        }
        let (mut query, mut form, mut segments, mut made_up) = (Vec::new(), Vec::new(), BTreeMap::new(), Vec::new());
        for (&(place, name), &parameter) in &parameters {
            if place == "body" {
                let value = self.sampler.sample(&parameter["schema"], "").unwrap_or_default();
                let media_type = self.consumes().find(|it| it.contains("json") && !it.contains('*')).unwrap_or(JSON);
                self.request.set_body(value.to_string(), media_type);
                continue;
            }
            let Some((value, is_given)) = self.parameter(parameter, place == "path") else { continue };
            made_up.extend((!is_given && place != "formData").then_some(name));
            match place {
                "path" => drop(segments.insert(name, joined(&value, ","))),
                "query" => query.extend(query_fields(name, &value, parameter)),
                "header" => self.request.headers.push((name.to_owned(), joined(&value, ","))),
                "cookie" => self.request.headers.push(("Cookie".to_owned(), format!("{name}={}", joined(&value, ",")))),
                "formData" => form.push((name.to_owned(), value, parameter["type"] == "file")),
                _ => {}
            }
        }
        self.fill_path(&segments)?;
        append_query(&mut self.request.target, &encode_form(&query));
        if !made_up.is_empty() {
            self.request.comments.push(format!("Made up, so check: {}", made_up.join(", ")));
        }
        if !form.is_empty() {
            let is_multipart = form.iter().any(|(.., is_file)| *is_file) || self.consumes().next() == Some(MULTIPART);
            self.form(form, is_multipart, draft);
        }
        self.request_body(draft)
    }

    fn consumes(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.operation.get("consumes").unwrap_or(&self.document["consumes"]).items().iter().take(16).map(Lenient::text)
    }

    /// Its value, and whether the description gives that. An optional parameter is sent only if it has an example.
    fn parameter(&mut self, parameter: &'a Value, is_in_path: bool) -> Option<(Value, bool)> {
        let holder = parameter["content"].members().next().map_or(parameter, |(_, media)| media);
        let schema = holder.get("schema").unwrap_or(parameter);
        let resolved = self.sampler.resolve(schema);
        let example = [parameter, holder, schema, resolved].into_iter().find_map(|it| self.sampler.example(it));
        if example.is_none() && !is_in_path && parameter["required"] != true {
            return None;
        }
        let example = example.map(|value| self.sampler.typed(value, schema));
        let given = example.or_else(|| self.sampler.given(schema)).map(|value| (value, true));
        let (value, is_given) =
            given.or_else(|| Some((self.sampler.sample(schema, parameter["name"].text())?, false)))?;
        let is_json = parameter.get("content").is_some();
        Some((if is_json { value.spelling().into() } else { value }, is_given))
    }

    fn fill_path(&mut self, values: &BTreeMap<&str, String>) -> Result<(), &'static str> {
        let mut pieces = self.request.target.split('{');
        let mut target = encode_target(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
            let value = values.get(name).map_or("1", String::as_str);
            self.sampler.spend(value.len()).ok_or(TOO_LARGE)?;
            target.extend([encode_component(value), encode_target(rest)]);
        }
        self.request.target = target;
        Ok(())
    }

    fn request_body(&mut self, draft: &mut Draft) -> Result<(), &'static str> {
        let body = self.sampler.resolve(&self.operation["requestBody"]);
        let rank = |media_type: &str| {
            ["json", FORM, MULTIPART, "*/*", "text/"].iter().position(|known| media_type.contains(known)).unwrap_or(9)
        };
        let Some((media_type, media)) = body["content"].members().take(32).min_by_key(|(name, _)| rank(name)) else {
            return Ok(());
        };
        let example = self.sampler.example(media).map(|value| self.sampler.typed(value, &media["schema"]));
        if example.is_none() {
            self.request.comments.push("The body is made from its schema.".to_owned());
        }
        let schema = self.sampler.resolve(&media["schema"]);
        let has_example = example.is_some() || self.sampler.example(schema).is_some();
        match example.or_else(|| self.sampler.sample(&media["schema"], "")).unwrap_or_default() {
            Value::Object(fields) if media_type.contains(FORM) || media_type.contains(MULTIPART) => {
                let fields = fields.into_iter().map(|(name, value)| {
                    let is_file = is_file(&schema["properties"][&name]);
                    (name, value, is_file)
                });
                self.form(fields.collect(), media_type.contains(MULTIPART), draft);
            }
            value if media_type.contains("json") || media_type == "*/*" => {
                // Some descriptions give an example as JSON within a string.
                let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']));
                let media_type = if media_type.contains('*') { JSON } else { media_type };
                self.request.set_body(text.map_or_else(|| value.to_string(), str::to_owned), media_type);
            }
            Value::String(text) if has_example || media_type.starts_with("text/") => {
                self.request.set_body(text, media_type)
            }
            _ if body["required"] == true => return Err("a body that is neither JSON nor a form, and has no example"),
            _ => drop(self.request.comments.pop()),
        }
        Ok(())
    }

    /// Each field comes with whether it is a file.
    fn form(&mut self, fields: Vec<(String, Value, bool)>, is_multipart: bool, draft: &mut Draft) {
        let (mut texts, mut parts) = (Vec::new(), Vec::new());
        for (name, value, is_file) in fields {
            if is_file && is_multipart {
                parts.push((name, Part::MissingFile));
            } else if self.is_login && ["username", "password"].contains(&name.as_str()) {
                let variable = draft.placeholders.environment(
                    &name,
                    &format!("login {name}"),
                    &format!("the {name} to log in with"),
                );
                texts.push((name, variable.to_string()));
            } else if value.is_array() {
                texts.extend(query_fields(&name, &value, &Value::Null));
            } else {
                texts.push((name, value.spelling()));
            }
        }
        if is_multipart {
            parts.extend(texts.into_iter().map(|(name, text)| (name, Part::Text(text))));
            self.request.body = Body::Multipart(parts);
        } else {
            self.request.set_body(encode_form(&texts), FORM);
        }
    }
}

fn is_file(schema: &Value) -> bool {
    let forms = [schema, &schema["items"], &schema["anyOf"][0]];
    forms.iter().any(|it| it["format"] == "binary" || it["contentMediaType"] == "application/octet-stream")
}

fn joined(value: &Value, separator: &str) -> String {
    match value {
        Value::Array(items) => items.iter().map(Lenient::spelling).collect::<Vec<_>>().join(separator),
        _ => value.spelling(),
    }
}

/// A parameter's fields in a query, in its `style` or, for version 2, its `collectionFormat`.
fn query_fields(name: &str, value: &Value, parameter: &Value) -> Vec<(String, String)> {
    let style = parameter.get("style").unwrap_or(&parameter["collectionFormat"]).text();
    let is_exploded = parameter["explode"].as_bool().unwrap_or(match parameter.get("type") {
        Some(_) => style == "multi",
        None => ["", "form"].contains(&style),
    });
    let separator = match style {
        "spaceDelimited" | "ssv" => " ",
        "pipeDelimited" | "pipes" => "|",
        _ => ",",
    };
    let name = one_line(name);
    match value {
        Value::Array(items) if is_exploded => items.iter().map(|item| (name.clone(), item.spelling())).collect(),
        Value::Object(members) => {
            let field = |key: &String| if style == "deepObject" { format!("{name}[{key}]") } else { key.clone() };
            members.iter().map(|(key, value)| (field(key), value.spelling())).collect()
        }
        _ => vec![(name, joined(value, separator))],
    }
}
