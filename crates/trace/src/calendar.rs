//! Parses dates and times as people, spreadsheets and dashboards write them. A time with no zone is taken as UTC.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Words that may appear in a date and are ignored.
const IGNORED_WORDS: [&str; 6] = ["t", "at", "st", "nd", "rd", "th"];
const MAX_BYTES: usize = 80;

/// How to read a date such as `03/04/2026`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    pub const BOTH: [Self; 2] = [Self::DayFirst, Self::MonthFirst];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CalendarTime {
    /// None for a time of day alone.
    pub date: Option<Date>,
    pub time: Time,
    /// False for a date alone, or one with only an hour.
    pub has_minutes: bool,
    pub has_fraction: bool,
    /// None if the text has no zone.
    pub offset: Option<Offset>,
}

impl CalendarTime {
    pub fn timestamp(self) -> Option<Timestamp> {
        self.offset.unwrap_or(Offset::UTC).to_timestamp(self.date?.to_datetime(self.time)).ok()
    }

    fn at_hour(date: Date, hour: i8) -> Option<Self> {
        let time = Time::new(hour, 0, 0, 0).ok()?;
        Some(Self { date: Some(date), time, has_minutes: false, has_fraction: false, offset: None })
    }
}

pub(crate) fn parse(text: &str, order: DateOrder) -> Option<CalendarTime> {
    let text = Some(text.trim()).filter(|text| text.len() <= MAX_BYTES)?;
    let Some((before, clock)) = split_at_clock(text) else {
        return compact(text).or_else(|| match fields(text)?[..] {
            [a, b, c] => CalendarTime::at_hour(date([a, b, c], text, order)?, 0),
            [a, b, c, hour] => CalendarTime::at_hour(date([a, b, c], text, order)?, hour.parse().ok()?),
            _ => None,
        });
    };
    let (written, year) = time_of_day(clock)?;
    let date = match (&fields(before)?[..], year) {
        ([], None) => None,
        (&[a, b, c], None) | (&[a, b], Some(c)) => Some(date([a, b, c], before, order)?),
        _ => return None,
    };
    Some(CalendarTime { date, ..written })
}

/// `20260301`, followed by any of hours, minutes, seconds and milliseconds, as in `2026030110` or `20260301T1000Z`.
pub(crate) fn compact(text: &str) -> Option<CalendarTime> {
    let (day, clock) = text.trim_end_matches('Z').split_at_checked(8)?;
    let clock = clock.strip_prefix(['T', ' ', '_', '-']).unwrap_or(clock);
    if !(is_number(day) && clock.bytes().all(|byte| byte.is_ascii_digit()) && matches!(clock.len(), 0 | 2 | 4 | 6 | 9))
    {
        return None;
    }
    let year = day[..4].parse().ok().filter(|year| (1990..2100).contains(year))?;
    let date = Date::new(year, day[4..6].parse().ok()?, day[6..].parse().ok()?).ok()?;
    let pair = |at: usize| clock.get(at..at + 2).and_then(|pair| pair.parse().ok()).unwrap_or(0);
    let millis: i32 = clock.get(6..).and_then(|digits| digits.parse().ok()).unwrap_or(0);
    let time = Time::new(pair(0), pair(2), pair(4), millis * 1_000_000).ok()?;
    let offset = text.ends_with('Z').then_some(Offset::UTC);
    Some(CalendarTime { date: Some(date), time, has_minutes: clock.len() >= 4, has_fraction: clock.len() > 6, offset })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn take_digits<'a>(rest: &mut &'a str) -> &'a str {
    let digits;
    (digits, *rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    digits
}

/// Splits before the time of day, which starts at the first one or two digits followed by a colon.
fn split_at_clock(text: &str) -> Option<(&str, &str)> {
    text.match_indices(':').find_map(|(colon, _)| {
        let digits = text[..colon].bytes().rev().take_while(u8::is_ascii_digit).count();
        matches!(digits, 1 | 2).then(|| text.split_at(colon - digits))
    })
}

/// `9:58`, `09:58:07.25 PM` or `09:58:07 +0100`, and the year if it comes last, as `date` prints it.
fn time_of_day(mut rest: &str) -> Option<(CalendarTime, Option<&str>)> {
    let mut numbers = [take_digits(&mut rest).parse::<i8>().ok()?, 0, 0];
    for number in &mut numbers[1..] {
        let Some(after) = rest.strip_prefix(':') else { break };
        rest = after;
        *number = Some(take_digits(&mut rest)).filter(|digits| digits.len() == 2)?.parse().ok()?;
    }
    let fraction = rest.strip_prefix(['.', ',']).map(|after| {
        rest = after;
        take_digits(&mut rest)
    });
    let nanos = fraction.map_or(Some(0), |digits| format!("{digits:0<9.9}").parse().ok())?;
    let ([mut hour, minute, second], mut offset, mut year) = (numbers, None, None);
    // A zone name in brackets only repeats the offset before it.
    for word in rest.split(['(', '[']).next()?.split_whitespace() {
        let plain = word.to_ascii_lowercase().replace('.', "");
        match plain.trim_start_matches("gmt").trim_start_matches("utc") {
            "am" | "pm" if hour <= 12 => hour = hour % 12 + if plain == "pm" { 12 } else { 0 },
            "" | "z" => offset = offset.or(Some(Offset::UTC)),
            signed if signed.starts_with(['+', '-']) => offset = Some(zone_offset(signed)?),
            digits if digits.len() == 4 && is_number(word) => year = Some(word),
            name if offset.is_some() && name != "pm" && name.bytes().all(|byte| byte.is_ascii_lowercase()) => {}
            _ => return None,
        }
    }
    let time = Time::new(hour, minute, if second == 60 { 59 } else { second }, nanos).ok()?;
    let has_fraction = fraction.is_some();
    Some((CalendarTime { date: None, time, has_minutes: true, has_fraction, offset }, year))
}

/// `+1`, `+01`, `+0100` or `+01:00`.
fn zone_offset(signed: &str) -> Option<Offset> {
    let digits = Some(signed[1..].replace(':', "")).filter(|digits| is_number(digits) && digits.len() <= 4)?;
    let number: i32 = digits.parse().ok()?;
    let seconds = if digits.len() <= 2 { number * 3600 } else { number / 100 * 3600 + number % 100 * 60 };
    Offset::from_seconds(if signed.starts_with('-') { -seconds } else { seconds }).ok()
}

/// The numbers and the month's name in a date. None if it has any other word.
fn fields(mut rest: &str) -> Option<Vec<&str>> {
    let mut fields = Vec::new();
    while let Some(start) = rest.find(char::is_alphanumeric) {
        rest = &rest[start..];
        let is_digit = rest.starts_with(|first: char| first.is_ascii_digit());
        let ends = |next: char| !next.is_alphanumeric() || next.is_ascii_digit() != is_digit;
        let field;
        (field, rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        if is_digit || name_number(&MONTHS, field).is_some() {
            fields.push(field);
        } else if name_number(&WEEKDAYS, field).is_none()
            && !IGNORED_WORDS.iter().any(|word| word.eq_ignore_ascii_case(field))
        {
            return None;
        }
    }
    Some(fields)
}

/// The position, from 1, of the name that `word` is or abbreviates.
fn name_number(names: &[&str], word: &str) -> Option<i8> {
    let matches_word = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(matches_word).filter(|_| word.len() >= 3).map(|index| index as i8 + 1)
}

/// Builds a date from its three fields. `text` is the original, whose separators matter: with dots, the day comes
/// first.
fn date([a, b, c]: [&str; 3], text: &str, order: DateOrder) -> Option<Date> {
    let (year, month, day) = match () {
        () if a.len() == 4 && is_number(a) => (a, b, c),
        () if !is_number(a) => (c, a, b),
        () if !is_number(b) || text.contains('.') => (c, b, a),
        // With hyphens and a short year, the year may as well come first.
        () if c.len() == 2 && !text.contains('/') => return None,
        () if order == DateOrder::DayFirst => (c, b, a),
        () => (c, a, b),
    };
    let year = match (year.len(), year.parse::<i16>().ok()?) {
        (4, year) => year,
        (2, year) => year + if year < 70 { 2000 } else { 1900 },
        _ => return None,
    };
    Date::new(year, name_number(&MONTHS, month).or_else(|| month.parse().ok())?, day.parse().ok()?).ok()
}
