//! The keys of a TOML workload, as the user writes them. Their doc comments are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use corewise_model::choice;
use corewise_model::text::Scalar;
use corewise_model::units::Span;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::capture::{Decoding, MatchChoice};
use crate::request::Method;
use crate::values::{TimeFormat, ValueOrder};

choice! {
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "snake_case"))]
    pub enum Unit("unit") {
        Users = "users",
        #[cfg_attr(test, schemars(rename = "visits/s"))]
        Visits = "visits/s",
    }
}

choice! {
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "snake_case"))]
    pub enum Per("lifetime of a value") {
        Visit = "visit",
        Request = "request",
    }
}

/// A value with its place in the file. A type of our own can have a JSON Schema.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Located<T>(pub Spanned<T>);

impl<T> Deref for Located<T> {
    type Target = Spanned<T>;

    fn deref(&self) -> &Spanned<T> {
        &self.0
    }
}

pub type Headers = BTreeMap<String, Located<Scalar>>;

/// What corewise sends: independent requests, or the visits of virtual users. {{NAME}} stands for a value or a capture, and
/// {{env.NAME}} for an environment variable.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(title = "corewise workload"))]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    /// The version of this format.
    pub format_version: Option<u32>,
    /// What the capacity of visits counts in.
    pub unit: Option<Located<Unit>>,
    /// Headers for every request.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, json_schema::AnyScalar>"))]
    pub headers: Headers,
    /// Whether requests follow redirects within the target, unless they say otherwise.
    pub follow_redirects: bool,
    /// The status, or a list, after which the set-ups run again, such as 401.
    #[serde(deserialize_with = "statuses")]
    #[cfg_attr(test, schemars(with = "json_schema::Statuses"))]
    pub setup_again: Vec<u16>,
    /// Values for {{NAME}}, by name.
    pub values: BTreeMap<String, Located<Value>>,
    /// Requests that run once for all users, outside the measurement.
    pub setup: Vec<Located<Request>>,
    /// Independent requests, drawn by weight.
    pub request: Vec<Located<Request>>,
    /// Visits, drawn by weight.
    pub visit: Vec<Located<Visit>>,
}

/// One of range, one_of, csv, counter, uuid, text and time.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Value {
    /// An integer between two ends, both included.
    pub range: Option<[i64; 2]>,
    /// One entry of a list.
    #[cfg_attr(test, schemars(with = "Vec<json_schema::AnyScalar>"))]
    pub one_of: Option<Vec<Located<toml::Value>>>,
    /// A row of this file, used as {{NAME.COLUMN}}.
    pub csv: Option<String>,
    /// An integer from this one up, which never repeats in a run.
    pub counter: Option<i64>,
    /// A random UUID.
    pub uuid: bool,
    /// So many random letters.
    pub text: Option<usize>,
    /// The time when the request is sent.
    pub time: Option<TimeFormat>,
    /// The order in which a range, a list or rows are taken.
    pub order: Option<ValueOrder>,
    /// How long a value is kept. By default that is a visit, and for a time one request.
    pub per: Option<Per>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Visit {
    /// How often it is drawn, relative to the others.
    pub weight: Option<Located<f64>>,
    /// How many times its pages run, each time with new values and the same cookies.
    pub repeat: Option<Located<u32>>,
    /// Requests that run once for each user, outside the measurement, such as a login.
    pub setup: Vec<Located<Request>>,
    /// Its pages, in order.
    pub page: Vec<Located<Request>>,
}

/// An independent request, a page, an embedded file or a request of a set-up. Each allows only some of these keys.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// The path, with its query.
    pub path: Option<Located<String>>,
    /// Its name in results and SLOs.
    pub class: Option<Located<String>>,
    /// By default GET, or POST with a body.
    #[cfg_attr(test, schemars(with = "String"))]
    pub method: Option<Method>,
    /// They replace the top-level headers of the same names.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, json_schema::AnyScalar>"))]
    pub headers: Headers,
    /// The body. Its values are encoded by the Content-Type.
    pub body: Option<Located<String>>,
    /// A file that is sent unchanged as the body.
    pub body_file: Option<Located<String>>,
    /// The fields of a multipart form, each as text or as a file.
    pub multipart: BTreeMap<String, Located<TextOr<FormFile>>>,
    /// Whether redirects within the target are followed. The request then lasts until the last response.
    pub follow_redirects: Option<bool>,
    /// The status, or a list, that is ok in place of 2xx and 304.
    #[serde(deserialize_with = "statuses")]
    #[cfg_attr(test, schemars(with = "json_schema::Statuses"))]
    pub status: Vec<u16>,
    /// Text that the response must have.
    pub contains: Option<Located<String>>,
    /// Text that the response must not have.
    pub not_contains: Option<Located<String>>,
    /// Values that the response must have, by their JSON paths.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, serde_json::Value>"))]
    pub expect_json: Option<Located<toml::Table>>,
    /// Whether it is a download, which is timed for each megabyte and is no part of a page.
    pub download: bool,
    /// How often an independent request is drawn, relative to the others.
    pub weight: Option<Located<f64>>,
    /// How many times a page runs in a row.
    pub repeat: Option<Located<u32>>,
    /// In a [[setup]]: how often this request and those after it run again, such as "10m".
    #[cfg_attr(test, schemars(with = "json_schema::Time"))]
    pub every: Option<Span>,
    /// A fixed think time after a page, such as "2s".
    #[cfg_attr(test, schemars(with = "json_schema::Time"))]
    pub think: Option<Span>,
    /// The mean of an exponential think time after a page.
    #[cfg_attr(test, schemars(with = "json_schema::Time"))]
    pub mean_think: Option<Span>,
    /// The files that a page loads, each as a path or a request.
    pub embedded: Vec<Located<TextOr<Request>>>,
    /// Values to take from the response, by name.
    pub capture: BTreeMap<String, Located<Capture>>,
}

/// A file in a multipart form.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct FormFile {
    /// The file to send.
    pub file: String,
    /// The name that the server is told. By default it is the file's own.
    pub filename: Option<String>,
    /// By default it follows from the file's extension.
    pub content_type: Option<String>,
}

/// One of header, cookie, regex and json.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Capture {
    /// The value of this header.
    pub header: Option<String>,
    /// The value of the user's cookie of this name.
    pub cookie: Option<String>,
    /// The first group of this regular expression in the body.
    pub regex: Option<String>,
    /// The value at this path, such as items[0].id. * stands for every item.
    pub json: Option<String>,
    /// Which of several matches: first, last, random, or a number that counts from 0.
    #[cfg_attr(test, schemars(with = "json_schema::AnyScalar"))]
    pub pick: Option<MatchChoice>,
    /// An encoding to undo.
    pub decode: Option<Decoding>,
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged, inline))]
pub enum TextOr<T> {
    Text(String),
    Table(Box<T>),
}

// An untagged enumeration would lose the line and the cause of a mistake.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct TextOrTable<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrTable<T> {
            type Value = TextOr<T>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("text in quotes, or a table")
            }

            fn visit_str<E>(self, text: &str) -> Result<TextOr<T>, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<TextOr<T>, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(table)).map(TextOr::Table)
            }
        }
        input.deserialize_any(TextOrTable(PhantomData))
    }
}

fn statuses<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u16>, D::Error> {
    struct OneOrMany;

    impl<'de> Visitor<'de> for OneOrMany {
        type Value = Vec<i64>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a status such as 302, or a list of them")
        }

        fn visit_i64<E>(self, status: i64) -> Result<Vec<i64>, E> {
            Ok(vec![status])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<i64>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }
    let status = |number| match number {
        100..1000 => Ok(number as u16),
        _ => Err(de::Error::custom(format!("{number} is not a status, which has three digits"))),
    };
    input.deserialize_any(OneOrMany)?.into_iter().map(status).collect()
}

#[cfg(test)]
#[path = "../../tests/json_schema/mod.rs"]
mod json_schema;
