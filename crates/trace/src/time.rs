//! Parses the timestamps in recordings. One with no zone is taken as UTC.

use corewise_http::field::decimal;
use corewise_model::skip::SkipReason;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::calendar::{self, DateOrder};
use crate::record::TimePrecision;

pub(crate) type ParsedTime = (Timestamp, TimePrecision);

/// The length of the shortest date and time, such as `1/3/26 9:58`.
const MIN_BYTES: usize = 11;
const MONTHS: [&[u8; 3]; 12] =
    [b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec"];

/// Parses `10/Feb/2012:16:42:07 -0500`, a Unix time, or a date and time that [`calendar`] knows.
#[inline]
pub(crate) fn read(text: &[u8]) -> Result<ParsedTime, SkipReason> {
    common_log_time(text).or_else(|| unix_time(text)).map_or_else(|| written(text), Ok)
}

#[inline]
pub(crate) fn parse(text: &[u8]) -> Option<ParsedTime> {
    read(text).ok()
}

fn written(text: &[u8]) -> Result<ParsedTime, SkipReason> {
    let text = str::from_utf8(text).ok().filter(|text| text.len() >= MIN_BYTES).ok_or(SkipReason::BadTime)?;
    if let Ok(time) = text.parse::<Timestamp>() {
        return stamp(time, text.contains(['.', ','])).ok_or(SkipReason::BadTime);
    }
    let written = match DateOrder::BOTH.map(|order| calendar::parse(text, order)) {
        [Some(one), Some(other)] if one != other && one.has_minutes => return Err(SkipReason::AmbiguousDate),
        [one, other] => one.or(other).filter(|written| written.has_minutes),
    };
    written.and_then(|written| stamp(written.timestamp()?, written.has_fraction)).ok_or(SkipReason::BadTime)
}

fn stamp(time: Timestamp, has_fraction: bool) -> Option<ParsedTime> {
    Some((from_nanos(time.as_nanosecond())?, if has_fraction { TimePrecision::Exact } else { TimePrecision::Second }))
}

/// A time written by one of Apache's `%{...}t` patterns.
pub(crate) fn by_pattern(pattern: &str, text: &[u8]) -> Option<ParsedTime> {
    let parsed = jiff::fmt::strtime::parse(pattern, text).ok()?;
    let time = parsed.to_timestamp().or_else(|_| Offset::UTC.to_timestamp(parsed.to_datetime()?)).ok()?;
    Some((from_nanos(time.as_nanosecond())?, TimePrecision::Second))
}

/// Adds the digits after the point, where a log has them in a field of their own.
pub(crate) fn with_fraction(whole: Timestamp, digits: &[u8]) -> Option<ParsedTime> {
    Some((from_nanos(whole.as_nanosecond() + fraction(&[b".", digits].concat()).0?)?, TimePrecision::Exact))
}

/// The nearest whole microsecond, if it is not before 1970.
pub(crate) fn from_nanos(nanos: i128) -> Option<Timestamp> {
    Timestamp::from_microsecond(i64::try_from((nanos + 500) / 1000).ok().filter(|&micros| micros >= 0)?).ok()
}

/// Parses the Common Log Format's time. This is the fast path.
fn common_log_time(text: &[u8]) -> Option<ParsedTime> {
    let (fixed, rest) = text.split_first_chunk::<20>()?;
    if [fixed[2], fixed[6], fixed[11], fixed[14], fixed[17]] != *b"//:::" {
        return None;
    }
    let pair = |at: usize| two_digits(fixed[at], fixed[at + 1]);
    let month = MONTHS.iter().position(|name| name[..] == fixed[3..6])? as i8 + 1;
    let year = i16::from(pair(7)?) * 100 + i16::from(pair(9)?);
    let (nanos, zone) = fraction(rest);
    let local = DateTime::new(year, month, pair(0)?, pair(12)?, pair(15)?, pair(18)?.min(59), 0).ok()?;
    let offset = match *zone {
        [] => 0,
        [b' ', sign @ (b'+' | b'-'), a, b, c, d] => {
            let seconds = i32::from(two_digits(a, b)?) * 3600 + i32::from(two_digits(c, d)?) * 60;
            if sign == b'-' { -seconds } else { seconds }
        }
        _ => return None,
    };
    let whole = Offset::from_seconds(offset).ok()?.to_timestamp(local).ok().filter(|time| time.as_second() >= 0)?;
    match nanos {
        None => Some((whole, TimePrecision::Second)),
        Some(nanos) => Some((from_nanos(whole.as_nanosecond() + nanos)?, TimePrecision::Exact)),
    }
}

/// Parses a Unix time. The number of digits tells seconds from milliseconds, microseconds and nanoseconds.
pub(crate) fn unix_time(text: &[u8]) -> Option<ParsedTime> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if digits == 1 && text.iter().any(|byte| matches!(byte, b'e' | b'E')) {
        let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
        return unix_time(format!("{number:.6}").as_bytes());
    }
    let unit: i128 = match digits {
        9..=10 => 1_000_000_000,
        12..=13 => 1_000_000,
        15..=16 => 1_000,
        18..=19 => 1,
        _ => return None,
    };
    let (part, []) = fraction(&text[digits..]) else { return None };
    let nanos = i128::from(decimal(&text[..digits])?) * unit + part.unwrap_or(0) * unit / 1_000_000_000;
    let time = from_nanos(nanos)?;
    // These are compact dates: as Unix times, `2026030110` is in the future and `202603011000` is in 1976.
    let is_date = || str::from_utf8(text).ok().and_then(calendar::compact).is_some();
    if matches!(text, [b'1', b'9', b'9', ..] | [b'2', ..]) && is_date() && (digits == 12 || time > Timestamp::now()) {
        return None;
    }
    Some((time, if digits <= 10 && part.is_none() { TimePrecision::Second } else { TimePrecision::Exact }))
}

/// A leading fraction such as `.25` in nanoseconds, and the rest of the text.
fn fraction(text: &[u8]) -> (Option<i128>, &[u8]) {
    let Some(text) = text.strip_prefix(b".") else { return (None, text) };
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let nine = digits.iter().chain([&b'0'; 9]).take(9);
    (Some(nine.fold(0, |number, digit| number * 10 + i128::from(digit - b'0'))), rest)
}

fn two_digits(tens: u8, ones: u8) -> Option<i8> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| ((tens - b'0') * 10 + (ones - b'0')) as i8)
}
