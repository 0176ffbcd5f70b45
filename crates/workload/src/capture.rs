//! Takes a value out of a response, for later requests.

use std::fmt::{self, Display};
use std::str::FromStr;

use corewise_model::text::BadInput;
use corewise_model::{choice, refuse, stored_as_text};
use percent_encoding::{percent_decode, percent_encode};
use rand::seq::IteratorRandom;
use rand_pcg::Pcg64Mcg;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use crate::cookies::CookieJar;
use crate::interpolation::Interpolated;
use crate::json_path::{self, ANY_KEY};
use crate::request::NOT_IN_TARGET;
use crate::response::KeptResponse;
use crate::values::Value;

/// A rule for extracting one value. `Pattern` is a regular expression, as text or compiled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capture<Pattern> {
    pub name: String,
    /// The number of the value that it sets.
    pub index: usize,
    pub from: Extractor<Pattern>,
    pub pick: MatchChoice,
    pub decode: Option<Decoding>,
    /// Whether a later request has it as its whole path.
    pub is_link: bool,
    /// Whether later requests have it as a whole JSON value and nowhere else, so that `null` will do.
    pub may_be_null: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Extractor<Pattern> {
    Header(String),
    /// The client's cookie of this name, whichever response set it.
    Cookie(String),
    /// Extracts the first group, or the whole match if there is no group.
    Regex(Pattern),
    /// The keys and indexes that lead to the value.
    Json(Vec<Interpolated>),
}

choice! {
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "snake_case"))]
    pub enum Decoding("decoding") {
        /// Percent-encoding.
        Url = "url",
        /// Entities such as `&amp;`.
        Html = "html",
    }
}

/// Which of several matches is captured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MatchChoice {
    /// Counted from 0.
    Nth(usize),
    Last,
    Random,
}

impl FromStr for MatchChoice {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        match (text.trim(), text.trim().parse()) {
            (_, Ok(index)) => Ok(Self::Nth(index)),
            ("first", _) => Ok(Self::Nth(0)),
            ("last", _) => Ok(Self::Last),
            ("random", _) => Ok(Self::Random),
            _ => refuse!("pick is first, last, random, or a number that counts from 0"),
        }
    }
}

impl Display for MatchChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nth(index) => index.fmt(out),
            Self::Last => out.write_str("last"),
            Self::Random => out.write_str("random"),
        }
    }
}

stored_as_text!(MatchChoice);

impl MatchChoice {
    fn of<T>(self, mut matches: impl Iterator<Item = T>, random: &mut Pcg64Mcg) -> Option<T> {
        match self {
            Self::Nth(index) => matches.nth(index),
            Self::Last => matches.last(),
            Self::Random => matches.choose(random),
        }
    }
}

impl Capture<String> {
    pub fn compiled(&self) -> Result<Capture<Regex>, BadInput> {
        let Self { name, index, from, pick, decode, is_link, may_be_null } = self.clone();
        let from = match from {
            Extractor::Header(name) => Extractor::Header(name),
            Extractor::Cookie(name) => Extractor::Cookie(name),
            Extractor::Json(keys) => Extractor::Json(keys),
            Extractor::Regex(pattern) => {
                let regex = RegexBuilder::new(&pattern).unicode(false).build();
                Extractor::Regex(regex.map_err(|error| BadInput(error.to_string()))?)
            }
        };
        Ok(Capture { name, index, from, pick, decode, is_link, may_be_null })
    }
}

impl Capture<Regex> {
    /// Extracts the value from the response to a request for the target `page`. `fill` interpolates a JSON key.
    pub fn find(
        &self,
        (page, response, jar): (&[u8], &KeptResponse, &CookieJar),
        fill: impl Fn(&Interpolated) -> Vec<u8>,
        random: &mut Pcg64Mcg,
    ) -> Option<Value> {
        let mut value = match &self.from {
            Extractor::Header(name) => Value::untyped(self.pick.of(response.header(name), random)?),
            Extractor::Cookie(name) => Value::untyped(self.pick.of(jar.values_of(name), random)?),
            Extractor::Regex(regex) => {
                let groups = self.pick.of(regex.captures_iter(response.body()), random)?;
                Value::untyped(groups.get(usize::from(groups.len() > 1))?.as_bytes())
            }
            Extractor::Json(keys) => {
                let keys = keys.iter().map(|key| (key.fixed() != Some(ANY_KEY.as_bytes())).then(|| fill(key)));
                let found = json_path::find(response.body(), keys).into_iter();
                let json = self.pick.of(found.filter(|&json| json != "null" || self.may_be_null), random)?;
                Value { text: json_path::text_of(json)?.into_bytes(), json: Some(json.to_owned()), target: None }
            }
        };
        match self.decode {
            Some(Decoding::Url) => value = Value::untyped(&Vec::from_iter(percent_decode(&value.text))),
            Some(Decoding::Html) => value = Value::untyped(&without_entities(&value.text)),
            None => {}
        }
        if self.is_link {
            // A link that a pattern finds in a page is still HTML, as in `?id=5&amp;page=2`.
            let is_html = self.decode.is_none() && matches!(self.from, Extractor::Regex(_));
            let link = is_html.then(|| without_entities(&value.text));
            value.target = Some(resolve(link.as_ref().unwrap_or(&value.text), page)?);
        }
        Some(value)
    }
}

fn without_entities(html: &[u8]) -> Vec<u8> {
    str::from_utf8(html).map_or(html.to_vec(), |html| html_escape::decode_html_entities(html).into_owned().into_bytes())
}

/// The path and query that `link` leads to from `page`. None if it is no link to a web page.
fn resolve(link: &[u8], page: &[u8]) -> Option<String> {
    // Load goes only to the target, so the host does not matter.
    let base = Url::parse(&format!("http://host{}", str::from_utf8(page).ok()?)).ok()?;
    let url = base.join(&percent_encode(link.trim_ascii(), NOT_IN_TARGET).to_string()).ok()?;
    matches!(url.scheme(), "http" | "https").then(|| url[Position::BeforePath..Position::AfterQuery].to_owned())
}
