//! What all values that users type have in common: the refusal, its hint, and storage as the same text.

/// Input that is refused, in words for the user. The caller adds where it stood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

impl BadInput {
    /// The same refusal, after the place that it concerns.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

/// Shorthand for `Err(BadInput(format!(...)))`.
#[macro_export]
macro_rules! refuse {
    ($($format:tt)*) => { Err($crate::text::BadInput(format!($($format)*))) };
}

/// The valid spelling that `typed` most likely meant, if one is close.
pub fn nearest<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distance = |word: &str| strsim::damerau_levenshtein(&typed, word);
    let close = |word: &&str| distance(word) <= typed.len().div_ceil(3) || strsim::jaro_winkler(&typed, word) > 0.85;
    valid.into_iter().filter(close).min_by_key(|word| distance(word))
}

/// Refuses `typed` as a `kind` ("setting", "unit"), with the nearest valid spelling or else all of them.
pub fn unknown<'a>(kind: &str, typed: &str, valid: impl IntoIterator<Item = &'a str>) -> BadInput {
    let valid: Vec<&str> = valid.into_iter().collect();
    BadInput(match nearest(typed, valid.iter().copied()) {
        Some(word) => format!("unknown {kind} '{typed}'; did you mean '{word}'?"),
        None if valid.is_empty() => format!("unknown {kind} '{typed}'; there are none"),
        None => format!("unknown {kind} '{typed}'; use one of: {}", valid.join(", ")),
    })
}

/// A string, number or boolean, read as the text that a user would type for it.
pub struct Scalar(pub String);

impl<'de> serde::Deserialize<'de> for Scalar {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(untagged, expecting = "expected a single value: text, a number, true or false")]
        enum Any {
            Text(String),
            Whole(i64),
            Real(f64),
            Switch(bool),
        }
        Ok(Self(match Any::deserialize(input)? {
            Any::Text(text) => text,
            Any::Whole(number) => number.to_string(),
            Any::Real(number) => number.to_string(),
            Any::Switch(on) => on.to_string(),
        }))
    }
}

/// Stores types by their `Display` and reads them by their `FromStr`, so that files spell values as flags do.
#[macro_export]
macro_rules! stored_as_text {
    ($($type:ty),+) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                $crate::text::Scalar::deserialize(input)?.0.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_offers_the_nearest_spelling_or_else_the_list() {
        let stacks = ["nginx", "lighttpd"];
        assert_eq!(unknown("stack", "ngnix", stacks).0, "unknown stack 'ngnix'; did you mean 'nginx'?");
        assert_eq!(unknown("stack", "caddy", stacks).0, "unknown stack 'caddy'; use one of: nginx, lighttpd");
    }
}
