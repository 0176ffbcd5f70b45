//! Turns an operation's security requirement into headers and query fields with environment variables.

use serde_json::Value;

use super::sample::Sampler;
use crate::credentials::{BASIC_PURPOSE, BEARER_PURPOSE};
use crate::draft::{Draft, Login};
use crate::json::Lenient;
use crate::request::Request;
use crate::url::{Url, append_query, encode_form};

fn schemes(document: &Value) -> &Value {
    document.get("securityDefinitions").unwrap_or(&document["components"]["securitySchemes"])
}

/// Where a scheme's password flow gets its token. `base` is the path that all operations start with.
fn token_path(scheme: &Value, base: &str) -> Option<String> {
    let flow = if scheme["flow"] == "password" { scheme } else { &scheme["flows"]["password"] };
    let url = flow["tokenUrl"].as_str().filter(|url| url.len() < 1024)?;
    let target = match url.contains("://") || url.starts_with('/') {
        true => Url::parse(url)?.target,
        false => format!("{base}/{}", url.trim_start_matches("./")),
    };
    target.split('?').next().map(str::to_owned)
}

/// The paths at which the description's password flows log in.
pub fn token_paths(document: &Value, base: &str) -> Vec<String> {
    schemes(document).members().take(16).filter_map(|(_, scheme)| token_path(scheme, base)).collect()
}

pub fn apply<'a>(
    (document, operation): (&'a Value, &'a Value),
    base: &str,
    sampler: &mut Sampler<'a>,
    request: &mut Request,
    draft: &mut Draft,
) {
    // Any one of the alternatives will do, and an empty one means that none is needed.
    let alternatives = operation.get("security").unwrap_or(&document["security"]).items();
    if alternatives.iter().take(16).any(|alternative| alternative.members().next().is_none()) {
        return;
    }
    for (name, scopes) in alternatives.first().into_iter().flat_map(Lenient::members).take(16) {
        let scheme = sampler.resolve(&schemes(document)[name]);
        let mut variable =
            |wanted: &str, purpose: &str| draft.placeholders.environment(wanted, &format!("scheme {name}"), purpose);
        match (scheme["type"].text(), scheme["scheme"].text().to_lowercase().as_str()) {
            ("apiKey", _) => {
                let (field, place) = (scheme["name"].text(), scheme["in"].text());
                let key = variable(field, &format!("the API key, sent as {field} in the {place}")).to_string();
                match place {
                    "query" => append_query(&mut request.target, &encode_form(&[(field.to_owned(), key)])),
                    "cookie" => request.headers.push(("Cookie".to_owned(), format!("{field}={key}"))),
                    _ => set_header(request, field, key),
                }
            }
            ("basic", _) | ("http", "basic") => {
                set_header(request, "Authorization", format!("Basic {}", variable("basic_auth", BASIC_PURPOSE)));
            }
            ("oauth2" | "openIdConnect", _) | ("http", "bearer") => {
                let token = variable("token", BEARER_PURPOSE);
                set_header(request, "Authorization", format!("Bearer {token}"));
                if let Some(path) = token_path(scheme, base) {
                    let login = draft.login.get_or_insert(Login { path, token, scopes: Default::default() });
                    let scopes = scopes.items().iter().take(16).map(Lenient::text).filter(|it| it.len() < 256);
                    login.scopes.extend(scopes.filter(|_| login.token == token).map(str::to_owned));
                }
            }
            _ => draft.omit("security schemes other than API keys, Basic and bearer tokens", name),
        }
    }
}

fn set_header(request: &mut Request, name: &str, value: String) {
    request.headers.retain(|(own, _)| !own.eq_ignore_ascii_case(name));
    request.headers.push((name.to_owned(), value));
}
