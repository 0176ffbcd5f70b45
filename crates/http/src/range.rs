//! The Range header (RFC 9110, section 14).

use std::ops::Range;

use crate::field;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ByteRange {
    Whole,
    Part(Range<u64>),
    Unsatisfiable,
}

/// The bytes that the header `value` selects from a body of `length` bytes. A server may ignore the header, so a
/// malformed value, another unit or several ranges select the whole body.
pub fn parse(value: &[u8], length: u64) -> ByteRange {
    match single(value, length) {
        None => ByteRange::Whole,
        Some(part) if part.is_empty() => ByteRange::Unsatisfiable,
        Some(part) => ByteRange::Part(part),
    }
}

fn single(value: &[u8], length: u64) -> Option<Range<u64>> {
    let (_, range) = value.split_at_checked(6).filter(|(unit, _)| unit.eq_ignore_ascii_case(b"bytes="))?;
    let dash = range.iter().position(|&byte| byte == b'-')?;
    match (range[..dash].trim_ascii(), range[dash + 1..].trim_ascii()) {
        (b"", suffix) => Some(length.saturating_sub(field::decimal(suffix)?)..length),
        (first, b"") => Some(field::decimal(first)?..length),
        (first, last) => {
            let (first, last) = (field::decimal(first)?, field::decimal(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}
