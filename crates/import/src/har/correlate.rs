//! Turns the values that a response gave and a later request sent into captures.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::entry::Response;
use super::html::{self, HtmlValue};
use crate::credentials::split_scheme;
use crate::fields::{self, Place};
use crate::json::{self, Lenient};
use crate::naming::words;
use crate::placeholders::Placeholders;
use crate::request::{Capture, Request, is_token};
use crate::secret_names::is_secret_name;
use crate::traces::is_opaque;
use crate::url::{Url, decode};

/// How many values of one response are remembered.
const MAX_VALUES: usize = 5000;
const MAX_PATH_LENGTH: usize = 256;
/// How many bytes of HTML are searched in all.
const MAX_SEARCHED_BYTES: usize = 256 << 20;
/// How many of the latest pages are searched for a token that is in no form.
const SEARCHED_PAGES: usize = 5;
/// Headers whose values are the client's own, even if a response has the same text.
const CLIENT_HEADERS: [&str; 5] = ["accept", "content-", "user-agent", "cache-control", "x-requested-with"];

/// A value in a response.
struct Offer {
    /// The index of the request whose response it was.
    request: usize,
    name: String,
    rule: Rule,
    mark: Option<char>,
}

enum Rule {
    Ready(Capture),
    /// Its position among the matches is found only if it is used.
    Html(HtmlValue),
}

#[derive(Default)]
struct Correlator {
    offers: HashMap<String, Vec<Offer>>,
    /// The latest `Location`, by its path and query.
    location: Option<(String, Offer)>,
    /// Values that the client sent before any response had them.
    client_values: HashSet<String>,
    pages: Vec<(usize, String)>,
    searched_bytes: usize,
    captures: Vec<(usize, String, Capture)>,
}

/// `responses` has one entry for each request.
pub fn correlate(requests: &mut [Request], responses: &[Response], placeholders: &mut Placeholders) {
    let mut correlator = Correlator::default();
    for (index, (request, response)) in requests.iter_mut().zip(responses).enumerate() {
        if !request.is_embedded {
            correlator.use_location(request, placeholders);
        }
        let is_embedded = request.is_embedded;
        fields::rewrite(request, &mut |place, name, value| match is_embedded && !is_secret_name(name) {
            true => None,
            false => correlator.replace(place, name, value, placeholders),
        });
        if !is_embedded {
            correlator.note_response(index, *response, &request.host);
        }
    }
    for (index, name, capture) in correlator.captures {
        requests[index].captures.push((name, capture));
    }
}

fn is_id_name(name: &str) -> bool {
    words(name).last().is_some_and(|word| ["id", "ids", "pk", "uuid", "slug"].contains(&word.as_str()))
}

fn rule(kind: &'static str, argument: &str, decode: Option<&'static str>) -> Rule {
    Rule::Ready(Capture { kind, argument: argument.to_owned(), pick: 0, decode })
}

impl Correlator {
    fn offer(&mut self, request: usize, name: &str, value: &str, rule: Rule) {
        let may_vary = is_opaque(value) || is_id_name(name) || is_secret_name(name);
        if may_vary && !value.is_empty() && !(is_opaque(value) && self.client_values.contains(value)) {
            let offers = self.offers.entry(value.to_owned()).or_default();
            // Within one response, the first place of a value is the best.
            if offers.last().is_none_or(|last| last.request != request || (last.name != name && offers.len() < 16)) {
                offers.push(Offer { request, name: name.to_owned(), rule, mark: None });
            }
        }
    }

    fn note_response(&mut self, index: usize, response: Response, host: &str) {
        for (name, value) in response.cookies().filter(|(name, _)| is_token(name)) {
            self.offer(index, name, value, rule("cookie", name, None));
            self.offer(index, name, &decode(value), rule("cookie", name, Some("url")));
        }
        for (name, value) in response.headers().filter(|(name, _)| is_token(name)) {
            if name.eq_ignore_ascii_case("location") {
                let url = Url::parse(value).filter(|url| url.host.is_empty() || url.host == host);
                let offer =
                    Offer { request: index, name: "location".to_owned(), rule: rule("header", name, None), mark: None };
                self.location = url.map(|url| (url.target, offer));
            } else if (is_secret_name(name) || name.eq_ignore_ascii_case("etag"))
                && !name.eq_ignore_ascii_case("set-cookie")
            {
                self.offer(index, name, value, rule("header", name, None));
            }
        }
        if response.media_type().contains("json") {
            let mut left = MAX_VALUES;
            self.note_json(index, &json::parse(&response.body()).unwrap_or_default(), ("", ""), &mut left);
        } else if response.media_type().contains("html") {
            let body = response.body();
            for value in html::named_values(&body).take(MAX_VALUES) {
                self.offer(index, &value.name.clone(), &value.decoded(), Rule::Html(value));
            }
            self.pages.push((index, body));
        }
    }

    /// `path` leads to `value`, and `name` is the last key in it.
    fn note_json(&mut self, index: usize, value: &Value, (path, name): (&str, &str), left: &mut usize) {
        if *left == 0 || path.len() > MAX_PATH_LENGTH {
            return;
        }
        *left -= 1;
        if (value.is_string() || value.is_number()) && !path.is_empty() {
            self.offer(index, name, &value.spelling(), rule("json", path, None));
        }
        for (position, item) in value.items().iter().enumerate() {
            self.note_json(index, item, (&format!("{path}[{position}]"), name), left);
        }
        let is_plain = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-@".contains(c));
        for (key, member) in value.members().filter(|(key, _)| is_plain(key)) {
            self.note_json(
                index,
                member,
                (&format!("{path}{}{key}", if path.is_empty() { "" } else { "." }), key),
                left,
            );
        }
    }

    /// A redirect to a path with a number in it is likely to lead elsewhere next time.
    fn use_location(&mut self, request: &mut Request, placeholders: &mut Placeholders) {
        let is_target = |(target, _): &mut (String, Offer)| *target == request.target;
        let Some((target, offer)) = self.location.take_if(is_target) else { return };
        if let (Rule::Ready(capture), true) = (offer.rule, target.contains(|c: char| c.is_ascii_digit())) {
            let (mark, name) = placeholders.capture(&offer.name);
            self.captures.push((offer.request, name, capture));
            request.title = crate::naming::class("", &request.method, &target);
            request.target = mark.to_string();
        }
    }

    fn replace(&mut self, place: Place, name: &str, value: &str, placeholders: &mut Placeholders) -> Option<String> {
        let is_header = place == Place::Header;
        if value.is_empty() || is_header && CLIENT_HEADERS.iter().any(|own| name.to_lowercase().starts_with(own)) {
            return None;
        }
        let (scheme, value) = if is_header { split_scheme(value) } else { ("", value) };
        if !self.offers.contains_key(value) && is_secret_name(name) && value.len() >= 8 {
            self.search_pages(value);
        }
        let mark = self.capture(place, name, value, placeholders);
        if mark.is_none() {
            self.client_values.insert(value.to_owned());
        }
        mark.map(|mark| format!("{scheme}{mark}"))
    }

    fn search_pages(&mut self, value: &str) {
        let found = self.pages.iter().rev().take(SEARCHED_PAGES).find_map(|(index, body)| {
            self.searched_bytes += body.len();
            Some((*index, (self.searched_bytes < MAX_SEARCHED_BYTES).then(|| html::assigned_value(body, value))??))
        });
        if let Some((index, found)) = found {
            self.offer(index, &found.name.clone(), value, Rule::Html(found));
        }
    }

    fn capture(&mut self, place: Place, name: &str, value: &str, placeholders: &mut Placeholders) -> Option<char> {
        // A short value such as 7 may be equal by chance, so the names at both ends have to agree with it.
        let fits = |offer: &&mut Offer| {
            let wants_id = place == Place::Segment || is_id_name(name);
            is_opaque(value) || offer.name == name || (wants_id && is_id_name(&offer.name))
        };
        let offer = self.offers.get_mut(value)?.iter_mut().rev().take(16).find(fits)?;
        if offer.mark.is_none() {
            let capture = match &offer.rule {
                Rule::Ready(capture) => capture.clone(),
                Rule::Html(found) => {
                    let (_, body) = self.pages.iter().rfind(|(index, _)| *index == offer.request)?;
                    self.searched_bytes += body.len();
                    let pick = (self.searched_bytes < MAX_SEARCHED_BYTES).then(|| html::position(found, body))??;
                    Capture { kind: "regex", argument: found.pattern.clone(), pick, decode: Some("html") }
                }
            };
            let (mark, name) = placeholders.capture(&offer.name);
            self.captures.push((offer.request, name, capture));
            offer.mark = Some(mark);
        }
        offer.mark
    }
}
