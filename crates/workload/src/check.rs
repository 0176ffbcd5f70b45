//! What the body of a response must hold.

use std::fmt::{self, Display};

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::interpolation::Interpolated;
use crate::json_path::{self, ANY_KEY};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Check {
    pub kind: CheckKind,
    pub expected: Interpolated,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum CheckKind {
    Contains,
    NotContains,
    /// A value at these keys equals the expected one, which is text or else a number or a boolean.
    Json {
        keys: Vec<String>,
        is_text: bool,
    },
}

/// The expected text of one request in two spellings: with its values as plain text, and as JSON.
pub(crate) type Expected = [Vec<u8>; 2];

impl Check {
    pub fn holds(&self, expected: &Expected, body: &[u8]) -> bool {
        let occurs = |text: &Vec<u8>| memmem::find(body, text).is_some();
        match &self.kind {
            CheckKind::Contains => expected.iter().any(occurs),
            CheckKind::NotContains => !expected.iter().any(|text| !text.is_empty() && occurs(text)),
            CheckKind::Json { keys, is_text } => {
                let number = |text: &[u8]| str::from_utf8(text).ok()?.parse::<f64>().ok();
                let equals = |json: &str| match json.starts_with('"') {
                    true => *is_text && json_path::text_of(json).is_some_and(|text| text.as_bytes() == expected[0]),
                    // A value has to be written in quotes, whatever it stands for.
                    false if *is_text && self.expected.fixed().is_some() => false,
                    false if json.contains(['.', 'e', 'E']) || expected[0].contains(&b'.') => {
                        json.as_bytes() == expected[0]
                            || number(json.as_bytes()).is_some_and(|it| Some(it) == number(&expected[0]))
                    }
                    false => json.as_bytes() == expected[0],
                };
                let keys = keys.iter().map(|key| Some(key).filter(|key| *key != ANY_KEY));
                json_path::find(body, keys).into_iter().any(equals)
            }
        }
    }
}

impl Display for Check {
    /// Its key in the workload file. What it expects may be secret.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.kind {
            CheckKind::Contains => out.write_str("contains"),
            CheckKind::NotContains => out.write_str("not_contains"),
            CheckKind::Json { keys, .. } => write!(out, "expect_json {}", keys.join(".")),
        }
    }
}
