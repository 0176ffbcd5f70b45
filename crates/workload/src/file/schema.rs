//! The keys of a TOML workload, as the user writes them.

use std::collections::BTreeMap;
use std::fmt;

use corewise_model::choice;
use corewise_model::text::Scalar;
use corewise_model::units::Span;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::request::Method;

choice! {
    pub enum Unit("unit") {
        Users = "users",
        Visits = "visits/s",
    }
}

choice! {
    pub enum ValueOrder("order") {
        Random = "random",
        InTurn = "in_turn",
    }
}

choice! {
    pub enum Per("lifetime of a value") {
        Visit = "visit",
        Request = "request",
    }
}

pub type Headers = BTreeMap<String, Spanned<Scalar>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    pub format_version: Option<u32>,
    pub unit: Option<Spanned<Unit>>,
    pub headers: Headers,
    pub values: BTreeMap<String, Spanned<Value>>,
    pub request: Vec<Spanned<Request>>,
    pub visit: Vec<Spanned<Visit>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Value {
    pub range: Option<[i64; 2]>,
    pub one_of: Option<Vec<Spanned<toml::Value>>>,
    pub csv: Option<String>,
    pub order: ValueOrder,
    pub per: Per,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Visit {
    pub weight: Option<Spanned<f64>>,
    pub page: Vec<Spanned<Request>>,
}

/// An independent request, a page or an embedded file. Each allows only some of these keys.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub path: Option<Spanned<String>>,
    pub class: Option<Spanned<String>>,
    pub method: Option<Method>,
    pub headers: Headers,
    pub body: Option<Spanned<String>>,
    pub body_file: Option<Spanned<String>>,
    #[serde(deserialize_with = "statuses")]
    pub status: Vec<u16>,
    pub contains: Option<Spanned<String>>,
    pub download: bool,
    pub weight: Option<Spanned<f64>>,
    pub think: Option<Span>,
    pub mean_think: Option<Span>,
    pub embedded: Vec<Spanned<Embedded>>,
    pub capture: BTreeMap<String, Spanned<Capture>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capture {
    Header(String),
    Regex(String),
    Json(String),
}

pub enum Embedded {
    Path(String),
    Request(Box<Request>),
}

// An untagged enumeration would lose the line and the cause of a mistake.
impl<'de> Deserialize<'de> for Embedded {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct PathOrTable;

        impl<'de> Visitor<'de> for PathOrTable {
            type Value = Embedded;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a path, or a table with one")
            }

            fn visit_str<E>(self, path: &str) -> Result<Embedded, E> {
                Ok(Embedded::Path(path.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Embedded, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(table)).map(Embedded::Request)
            }
        }
        input.deserialize_any(PathOrTable)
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
