//! Takes a value out of a response, for the later requests of a visit.

use std::collections::BTreeMap;

use corewise_model::text::BadInput;
use percent_encoding::percent_encode;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::{Position, Url};

use crate::interpolation::Interpolated;
use crate::request::NOT_IN_TARGET;
use crate::values::Value;

/// A rule for extracting one value. `Pattern` is a regular expression, as text or compiled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capture<Pattern> {
    /// The number of the value that it sets.
    pub index: usize,
    pub from: Extractor<Pattern>,
    /// Whether a later request has it as its whole path.
    pub is_link: bool,
    /// Whether later requests have it as a whole JSON value and nowhere else, so that `null` will do.
    pub may_be_null: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Extractor<Pattern> {
    Header(String),
    /// Extracts the first group, or the whole match if there is no group.
    Regex(Pattern),
    /// The keys and indexes that lead to the value.
    Json(Vec<Interpolated>),
}

impl Capture<String> {
    pub fn compiled(&self) -> Result<Capture<Regex>, BadInput> {
        let from = match &self.from {
            Extractor::Header(name) => Extractor::Header(name.clone()),
            Extractor::Json(keys) => Extractor::Json(keys.clone()),
            Extractor::Regex(pattern) => {
                let regex = RegexBuilder::new(pattern).unicode(false).build();
                Extractor::Regex(regex.map_err(|error| BadInput(error.to_string()))?)
            }
        };
        Ok(Capture { index: self.index, from, is_link: self.is_link, may_be_null: self.may_be_null })
    }
}

impl Capture<Regex> {
    /// Extracts the value from the response to a request for the target `page`. `header` is the value of the header
    /// to capture, if the response had it, and `fill` interpolates a JSON key.
    pub fn find(
        &self,
        page: &[u8],
        header: Option<Value>,
        content: &[u8],
        fill: impl Fn(&Interpolated) -> Vec<u8>,
    ) -> Option<Value> {
        let mut value = match &self.from {
            Extractor::Header(_) => header?,
            Extractor::Regex(regex) => {
                let groups = regex.captures(content)?;
                Value::untyped(groups.get(usize::from(groups.len() > 1))?.as_bytes())
            }
            Extractor::Json(keys) => {
                let json =
                    json_at(content, keys.iter().map(fill)).filter(|&json| json != "null" || self.may_be_null)?;
                let text = if json.starts_with('"') { serde_json::from_str(json).ok()? } else { json.to_owned() };
                Value { text: text.into_bytes(), json: Some(json.to_owned()), target: None }
            }
        };
        if self.is_link {
            // A link that a pattern finds in a page is still HTML, as in `?id=5&amp;page=2`.
            let html = str::from_utf8(&value.text).ok().filter(|_| matches!(self.from, Extractor::Regex(_)));
            let link = html.map(html_escape::decode_html_entities);
            value.target = Some(resolve(link.as_deref().map_or(&value.text, str::as_bytes), page)?);
        }
        Some(value)
    }
}

/// The value that `keys` lead to, as the document spells it.
fn json_at(document: &[u8], mut keys: impl Iterator<Item = Vec<u8>>) -> Option<&str> {
    let document = str::from_utf8(document).ok()?.trim_start_matches('\u{feff}').trim();
    let found = keys.try_fold(document, |json, key| {
        let key = str::from_utf8(&key).ok()?;
        let item = match json.starts_with('[') {
            true => *serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(key.parse::<usize>().ok()?)?,
            false => *serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()?.get(key)?,
        };
        Some(item.get())
    })?;
    // With no keys, nothing has checked yet that it is JSON.
    serde_json::from_str::<&RawValue>(found).ok().map(RawValue::get)
}

/// The path and query that `link` leads to from `page`. None if it is no link to a web page.
fn resolve(link: &[u8], page: &[u8]) -> Option<String> {
    // Load goes only to the target, so the host does not matter.
    let base = Url::parse(&format!("http://host{}", str::from_utf8(page).ok()?)).ok()?;
    let url = base.join(&percent_encode(link.trim_ascii(), NOT_IN_TARGET).to_string()).ok()?;
    matches!(url.scheme(), "http" | "https").then(|| url[Position::BeforePath..Position::AfterQuery].to_owned())
}
