//! Reads the date of a cookie's `Expires` attribute by the lenient rules of RFC 6265, section 5.1.1.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const MONTHS: [&[u8]; 12] =
    [b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec"];

/// The parts may come in any order. The weekday and the zone are ignored: the time is in UTC.
pub fn parse(text: &[u8]) -> Option<Timestamp> {
    let is_delimiter = |byte: &u8| matches!(byte, b'\t' | b' '..=b'/' | b';'..=b'@' | b'['..=b'`' | b'{'..=b'~');
    let (mut time, mut day, mut month, mut year) = (None, None, None, None);
    for token in text.split(is_delimiter) {
        if let (None, Some(found)) = (time, time_of_day(token)) {
            time = Some(found);
        } else if let (None, Some((found, _))) = (day, number(token, 1, 2)) {
            day = Some(found as i8);
        } else if let (None, Some(found)) = (month, month_number(token)) {
            month = Some(found);
        } else if let (None, Some((found, _))) = (year, number(token, 2, 4)) {
            year = Some(found);
        }
    }
    let year = match year? {
        short @ 0..70 => short + 2000,
        short @ 70..100 => short + 1900,
        100..1601 => return None,
        year => year,
    };
    let [hour, minute, second] = time?;
    let date = DateTime::new(year, month?, day?, hour, minute, second, 0).ok()?;
    // The last day of 9999 is beyond the range of a timestamp.
    Some(Offset::UTC.to_timestamp(date).unwrap_or(Timestamp::MAX))
}

/// The number that `token` starts with, if it has from `least` to `most` digits, and what follows it.
fn number(token: &[u8], least: usize, most: usize) -> Option<(i16, &[u8])> {
    let (digits, rest) = token.split_at(token.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let value = || digits.iter().fold(0, |sum, digit| 10 * sum + i16::from(digit - b'0'));
    (least..=most).contains(&digits.len()).then(|| (value(), rest))
}

fn time_of_day(token: &[u8]) -> Option<[i8; 3]> {
    let (hour, rest) = number(token, 1, 2)?;
    let (minute, rest) = number(rest.strip_prefix(b":")?, 1, 2)?;
    let (second, _) = number(rest.strip_prefix(b":")?, 1, 2)?;
    Some([hour, minute, second].map(|field| field as i8))
}

fn month_number(token: &[u8]) -> Option<i8> {
    let start = token.get(..3)?;
    MONTHS.iter().zip(1..).find(|(name, _)| name.eq_ignore_ascii_case(start)).map(|(_, number)| number)
}
