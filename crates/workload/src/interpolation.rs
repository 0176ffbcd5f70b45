//! Text with interpolated values. Each value is escaped for its context, so that none can inject syntax.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize};

use crate::request::{NOT_IN_TARGET, without_host};

const NOT_IN_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interpolated(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Piece {
    Bytes(Vec<u8>),
    Value(ValueRef, Encoding),
}

/// Refers to a value by where it comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueRef {
    Drawn {
        variable: usize,
        column: usize,
    },
    Captured(usize),
    /// Captured by the set-up that all users share.
    Shared(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    /// A part of a path, a query or a form.
    Component,
    /// A whole path with its query.
    Target,
    Header,
    Cookie,
    /// Between the quotes of a JSON string.
    JsonText,
    /// A whole JSON value. Text without a type of its own is a number if it looks like one, and else a string.
    JsonValue,
    Xml,
    Plain,
}

impl<T: AsRef<[u8]>> From<T> for Interpolated {
    fn from(bytes: T) -> Self {
        let mut text = Self::default();
        text.push(bytes);
        text
    }
}

impl Interpolated {
    pub(crate) fn push(&mut self, bytes: impl AsRef<[u8]>) {
        match (self.0.last_mut(), bytes.as_ref()) {
            (_, []) => {}
            (Some(Piece::Bytes(last)), bytes) => last.extend(bytes),
            (_, bytes) => self.0.push(Piece::Bytes(bytes.to_vec())),
        }
    }

    pub(crate) fn push_value(&mut self, value_ref: ValueRef, encoding: Encoding) {
        self.0.push(Piece::Value(value_ref, encoding));
    }

    pub(crate) fn append(&mut self, other: &Self) {
        for piece in &other.0 {
            match piece {
                Piece::Bytes(bytes) => self.push(bytes),
                value => self.0.push(value.clone()),
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The literal bytes, or none if a value has to be filled in.
    pub(crate) fn fixed(&self) -> Option<&[u8]> {
        match &self.0[..] {
            [] => Some(&[]),
            [Piece::Bytes(bytes)] => Some(bytes),
            _ => None,
        }
    }

    /// The values in it, each with the encoding of its place.
    pub(crate) fn value_refs(&self) -> impl Iterator<Item = (ValueRef, Encoding)> {
        self.0.iter().filter_map(|piece| match *piece {
            Piece::Value(value_ref, encoding) => Some((value_ref, encoding)),
            Piece::Bytes(_) => None,
        })
    }

    /// Appends the text to `out`, with a value in each place that keeps JSON valid.
    pub(crate) fn write_sample(&self, out: &mut Vec<u8>) {
        self.write(out, &|_, encoding, out| {
            out.extend(if encoding == Encoding::JsonValue { "null" } else { "0" }.bytes())
        });
    }

    /// Appends the text to `out`, calling `value` to write each value in its encoding.
    pub(crate) fn write(&self, out: &mut Vec<u8>, value: &impl Fn(ValueRef, Encoding, &mut Vec<u8>)) {
        for piece in &self.0 {
            match piece {
                Piece::Bytes(bytes) => out.extend_from_slice(bytes),
                Piece::Value(value_ref, encoding) => value(*value_ref, *encoding, out),
            }
        }
    }
}

impl Encoding {
    pub(crate) fn write(self, value: &[u8], out: &mut Vec<u8>) {
        let mut percent = |value, set| percent_encode(value, set).for_each(|part| out.extend(part.as_bytes()));
        match self {
            Self::Component => percent(value, NOT_IN_COMPONENT),
            Self::Target => {
                let target = without_host(value).split(|&byte| byte == b'#').next().unwrap_or_default();
                percent(if target.starts_with(b"/") { b"" } else { b"/" }, NOT_IN_TARGET);
                percent(target, NOT_IN_TARGET);
            }
            Self::Header | Self::Cookie => {
                for &byte in value {
                    match byte.is_ascii_control() || (self == Self::Cookie && byte == b';') {
                        true => out.extend(percent_encoding::percent_encode_byte(byte).as_bytes()),
                        false => out.push(byte),
                    }
                }
            }
            Self::JsonValue if is_json_number(value) => out.extend(value),
            // Writing to a vector cannot fail.
            Self::JsonValue => drop(serde_json::to_writer(out, &String::from_utf8_lossy(value))),
            Self::JsonText => {
                let start = out.len();
                drop(serde_json::to_writer(&mut *out, &String::from_utf8_lossy(value)));
                out.pop();
                out.remove(start);
            }
            Self::Xml => {
                for &byte in value {
                    match byte {
                        b'&' => out.extend(b"&amp;"),
                        b'<' => out.extend(b"&lt;"),
                        b'>' => out.extend(b"&gt;"),
                        b'"' => out.extend(b"&quot;"),
                        b'\'' => out.extend(b"&apos;"),
                        _ => out.push(byte),
                    }
                }
            }
            Self::Plain => out.extend(value),
        }
    }
}

pub(crate) fn is_json_number(value: &[u8]) -> bool {
    value.first().is_some_and(|&first| first == b'-' || first.is_ascii_digit())
        && serde_json::from_slice::<f64>(value).is_ok()
}
