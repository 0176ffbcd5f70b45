//! Parsing what users type: the error, its spelling hint, text and TOML files, and values that are stored as text.

use std::borrow::Cow;
use std::io::{self, Read};

/// An error in a user's input, in words for that user. The caller adds where the input came from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

impl BadInput {
    /// Puts `place`, such as a file or a flag, before the message.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

/// Shorthand for `Err(BadInput(format!(...)))`.
#[macro_export]
macro_rules! refuse {
    ($($format:tt)*) => { Err($crate::text::BadInput(format!($($format)*))) };
}

/// At most `length` characters of `text`, of which the last is `…` if its end is cut off.
pub fn keep_start(text: &str, length: usize) -> String {
    match text.chars().nth(length) {
        Some(_) => text.chars().take(length.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// The same with its start cut off. The end of a path or a qualified name says the most.
pub fn keep_end(text: &str, length: usize) -> String {
    match text.chars().count().saturating_sub(length) {
        0 => text.to_owned(),
        excess => ['…'].into_iter().chain(text.chars().skip(excess + 1)).collect(),
    }
}

/// The last part of a path or of a place in a file.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The valid spelling that `typed` most likely meant, if one is close.
pub fn nearest_spelling<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distance = |word: &str| strsim::damerau_levenshtein(&typed, &word.to_lowercase());
    let close = |word: &&str| distance(word) <= typed.len().div_ceil(3) || strsim::jaro_winkler(&typed, word) > 0.85;
    valid.into_iter().filter(close).min_by_key(|word| distance(word))
}

/// The error for an unknown `kind` ("setting", "unit"). It suggests the nearest valid spelling, or else lists them all.
pub fn unknown<'a>(kind: &str, typed: &str, valid: impl IntoIterator<Item = &'a str>) -> BadInput {
    let valid: Vec<&str> = valid.into_iter().collect();
    BadInput(match nearest_spelling(typed, valid.iter().copied()) {
        Some(word) => format!("unknown {kind} '{typed}'; did you mean '{word}'?"),
        None if valid.is_empty() => format!("unknown {kind} '{typed}'; there are none"),
        None => format!("unknown {kind} '{typed}'; use one of: {}", valid.join(", ")),
    })
}

/// Reads `on`, `off`, `true`, `no` and the like. None for anything else.
pub fn parse_switch(typed: &str) -> Option<bool> {
    match typed.trim().to_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Some(true),
        "false" | "off" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// The text of a user's file, with plain line ends. It is UTF-8, or UTF-16 if a byte-order mark says so.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, BadInput> {
    let (mut text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").into();
    }
    if text.contains('\r') {
        text = text.replace('\r', "\n").into();
    }
    if is_malformed {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count() + 1;
        return refuse!("line {line}: this is not {}; save the file as UTF-8", encoding.name());
    }
    Ok(text)
}

/// Reads and [`decode`]s a user's file of at most 1 MiB.
pub fn read_text_file(file: impl Read) -> io::Result<String> {
    const MAX_BYTES: u64 = 1 << 20;
    let mut bytes = Vec::new();
    match file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        0..=MAX_BYTES => decode(&bytes).map(Cow::into_owned).map_err(io::Error::other),
        _ => Err(io::Error::other("it is over 1 MiB")),
    }
}

/// Parses a user's TOML file. An error names its line, and for an unknown key the nearest valid one.
pub fn parse_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, BadInput> {
    toml::from_str(text).map_err(|error| {
        // serde puts the unknown key in backquotes, and then each valid one.
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        let cause = match (error.message().starts_with("unknown field"), quoted.next()) {
            (true, Some(typed)) => unknown("key", typed, quoted),
            // The text may be a secret in the wrong place.
            _ if let Some(rest) = error.message().strip_prefix("invalid type: string \"")
                && let Some((_, expected)) = rest.rsplit_once("\", expected") =>
            {
                BadInput(format!("invalid type: string, expected{}", expected.trim_end()))
            }
            _ => BadInput(error.message().trim_end().to_owned()),
        };
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let above = before.filter(|&byte| byte == b'\n').count();
        let pasted = text.lines().nth(above).and_then(pasting_hint).filter(|_| text.parse::<toml::Table>().is_err());
        pasted.map_or(cause, |hint| BadInput(hint.to_owned())).within(format!("line {}", above + 1))
    })
}

/// A hint about characters pasted from a web page or a word processor, which the TOML parser would not name.
fn pasting_hint(line: &str) -> Option<&'static str> {
    let before_text = line.split(['"', '\'', '#']).next().unwrap_or_default();
    before_text.chars().find_map(|c| match c {
        '`' => Some("it has Markdown's backquotes; remove them"),
        '\u{a0}' => Some("it has a no-break space; type a plain one"),
        '“' | '”' | '‘' | '’' => Some("it has curly quotes; type straight ones"),
        _ => None,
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

/// An enumeration that users choose from by name. The first is the default.
#[macro_export]
macro_rules! choice {
    ($(#[$about:meta])* pub enum $type:ident($kind:literal) { $($(#[$doc:meta])* $variant:ident = $name:literal,)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($(#[$doc])* $variant,)+ }

        impl Default for $type {
            fn default() -> Self {
                [$(Self::$variant),+][0]
            }
        }
        impl std::str::FromStr for $type {
            type Err = $crate::text::BadInput;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text.trim().to_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)+
                    _ => Err($crate::text::unknown($kind, text, [$($name),+])),
                }
            }
        }
        impl std::fmt::Display for $type {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.pad(match self { $(Self::$variant => $name,)+ })
            }
        }
        $crate::stored_as_text!($type);
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_in_any_marked_encoding_and_a_bad_byte_is_refused_with_its_line() {
        let saved = "\u{feff}a\r\né\r😀";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [saved.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(read_text_file(&bytes[..]).unwrap(), "a\né\n😀");
        }
        assert_eq!(decode(b"a\r\ncaf\xe9").unwrap_err().0, "line 2: this is not UTF-8; save the file as UTF-8");
        assert!(decode(b"\xff\xfea\0b").unwrap_err().0.starts_with("line 1: this is not UTF-16LE"));
    }

    #[test]
    fn an_unknown_word_gets_the_nearest_spelling_or_else_the_list() {
        let stacks = ["nginx", "lighttpd"];
        assert_eq!(unknown("stack", "ngnix", stacks).0, "unknown stack 'ngnix'; did you mean 'nginx'?");
        assert_eq!(unknown("stack", "caddy", stacks).0, "unknown stack 'caddy'; use one of: nginx, lighttpd");
    }
}
