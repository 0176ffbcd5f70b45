//! Quantities with their units, as users type them and as people read them.

use std::fmt::{self, Display};
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text::{BadInput, unknown};
use crate::{refuse, stored_as_text};

/// A length of time with its unit, such as `1.5ms`. It is displayed and stored exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String", extend("pattern" = "^[0-9.]+(us|ms|s)$")))]
pub struct Span(pub Duration);

/// Longer times are refused, which keeps all arithmetic on clocks far from overflow.
const MAX_SPAN: Duration = Duration::from_secs(365 * 86_400);

const NANOS_PER_UNIT: [(&[&str], f64); 6] = [
    (&["s", "sec", "secs", "second", "seconds"], 1e9),
    (&["ms", "msec", "millisecond", "milliseconds"], 1e6),
    (&["us", "µs", "μs", "usec", "microsecond", "microseconds"], 1e3),
    (&["ns"], 1.0),
    (&["m", "min", "mins", "minute", "minutes"], 60e9),
    (&["h", "hr", "hour", "hours"], 3600e9),
];

impl Span {
    pub const fn from_millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }

    /// Negative and non-finite times become zero, and none is longer than a year.
    pub fn from_secs(seconds: f64) -> Self {
        Self(Duration::try_from_secs_f64(seconds).unwrap_or_default().min(MAX_SPAN))
    }
}

impl Deref for Span {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

impl FromStr for Span {
    type Err = BadInput;

    /// A bare number is seconds, as in wrk. Parts add up: `1m30s`.
    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (mut rest, mut nanos) = (text.trim(), 0.0);
        loop {
            let (number, tail) = split_number(rest)?;
            let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
            let unit = match unit.trim().to_lowercase() {
                unit if unit.is_empty() && nanos == 0.0 && tail.is_empty() => "s".to_owned(),
                unit => unit,
            };
            let Some((_, scale)) = NANOS_PER_UNIT.iter().find(|(names, _)| names.contains(&unit.as_str())) else {
                return Err(unknown("unit of time", &unit, ["ms", "us", "s", "min", "h"]));
            };
            (rest, nanos) = (tail, nanos + number * scale);
            if nanos > MAX_SPAN.as_nanos() as f64 {
                return refuse!("'{text}' is longer than a year");
            } else if rest.is_empty() {
                return Ok(Self(Duration::from_nanos(nanos.round() as u64)));
            }
        }
    }
}

impl Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (scale, unit) = match self.as_nanos() {
            1..1_000_000 => (1e3, "us"),
            1_000_000..1_000_000_000 => (1e6, "ms"),
            _ => (1e9, "s"),
        };
        write!(out, "{}{unit}", self.as_nanos() as f64 / scale)
    }
}

/// A length of time as `--budget` takes it, rounded up to minutes where it is long.
pub fn format_budget(seconds: f64) -> String {
    if seconds < 120.0 { format!("{}s", seconds.ceil()) } else { format!("{}m", (seconds / 60.0).ceil()) }
}

/// Events per second.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Rate(pub f64);

impl Rate {
    /// Far beyond what one host can send, but low enough that every request can still be counted.
    pub const HIGHEST: Self = Self(2e7);
    pub const LOWEST: Self = Self(1e-4);
}

impl FromStr for Rate {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let lower = text.trim().to_lowercase();
        let number = ["requests/s", "req/s", "/s", "rps"].iter().find_map(|unit| lower.strip_suffix(unit));
        let rate = Self(scaled_number(number.unwrap_or(&lower))?);
        if (Self::LOWEST..=Self::HIGHEST).contains(&rate) {
            Ok(rate)
        } else {
            refuse!("a rate lies between {} and {} a second", Self::LOWEST.0, readable_number(Self::HIGHEST.0))
        }
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        crate::text::Scalar::deserialize(input)?.0.parse().map_err(serde::de::Error::custom)
    }
}

/// A whole number of at least one. Users may type it with a suffix, as in `10k`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Count(pub u32);

impl FromStr for Count {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let number = scaled_number(text)?;
        if (1.0..=1e9).contains(&number) && (number - number.round()).abs() < 1e-6 {
            Ok(Self(number.round() as u32))
        } else {
            refuse!("'{text}' is not a whole number from 1 to 1,000,000,000")
        }
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        crate::text::Scalar::deserialize(input)?.0.parse().map_err(serde::de::Error::custom)
    }
}

/// A fraction of a whole, where 1 is all of it. Text shows it as a rounded percentage.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Share(pub f64);

impl Share {
    /// A CPU that is busier than this may be what limits the load.
    pub const SATURATED: Self = Self(0.9);

    /// Parses a percentage under 100%, which must have its sign.
    pub fn of_percentage(text: &str) -> Result<Self, BadInput> {
        match split_number(text)? {
            (percent @ 0.0..100.0, "%") | (percent @ 0.0, "") => Ok(Self(percent / 100.0)),
            (_, "") => refuse!("'{text}' could be a fraction or a percentage; write it with its sign, as in 5%"),
            _ => refuse!("'{text}' is not a percentage under 100%, such as 5%"),
        }
    }

    /// `part / whole`, or zero if `whole` is zero.
    pub fn of(part: f64, whole: f64) -> Self {
        Self(if whole > 0.0 { part / whole } else { 0.0 })
    }
}

impl Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let digits = if (0.99..1.0).contains(&self.0) || self.0 > 1.0 { 3 } else { 2 };
        out.pad(&format!("{}%", significant(self.0 * 100.0, digits)))
    }
}

stored_as_text!(Span);

/// Splits a leading number, which may have `_` or `,` between groups of three digits, from what follows it.
pub(crate) fn split_number(text: &str) -> Result<(f64, &str), BadInput> {
    let text = text.trim();
    let in_number = |at: usize, c: char| {
        let exponent = matches!(c, 'e' | 'E') && text[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        c.is_ascii_digit() || matches!(c, '.' | ',' | '_') || exponent
    };
    let end = text.char_indices().find(|&(at, c)| !in_number(at, c)).map_or(text.len(), |(at, _)| at);
    let (digits, rest) = text.split_at(end);
    let whole = digits.split('.').next().unwrap_or_default();
    let grouped = !whole.starts_with('0') && whole.split(',').skip(1).all(|group| group.len() == 3);
    if digits.contains(',') && !(grouped && whole.contains(',')) {
        return refuse!("'{digits}' is ambiguous; write decimals with a point: {}", digits.replace(',', "."));
    }
    match digits.replace([',', '_'], "").parse::<f64>() {
        Ok(number) if number.is_finite() => Ok((number, rest.trim_start())),
        _ if text.starts_with('-') => refuse!("'{text}' is negative"),
        _ => refuse!("'{text}' does not start with a number"),
    }
}

/// Parses a number with an optional `k` or `M`.
pub fn scaled_number(text: &str) -> Result<f64, BadInput> {
    let (number, suffix) = split_number(text)?;
    match suffix {
        "" => Ok(number),
        "k" | "K" => Ok(number * 1e3),
        "m" | "M" => Ok(number * 1e6),
        _ => refuse!("'{text}' is not a number such as 2500, 10k or 1.5M"),
    }
}

/// Formats `number` to `digits` significant digits, but keeps all whole digits and drops trailing zeros.
pub fn significant(number: f64, digits: i32) -> String {
    let magnitude = if number == 0.0 { 0 } else { number.abs().log10().floor() as i32 };
    let text = format!("{number:.*}", (digits - 1 - magnitude).clamp(0, 12) as usize);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

/// Rounds `number` to `digits` significant digits.
pub fn rounded(number: f64, digits: usize) -> f64 {
    format!("{number:.*e}", digits.saturating_sub(1)).parse().unwrap_or(number)
}

/// A number rounded for people: `12,345` or `3.14`.
pub fn readable_number(number: f64) -> String {
    let text = significant(number, 3);
    if number < 999.5 {
        return text;
    }
    let groups: Vec<_> = text.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A count with its noun, which takes an `s` in the plural: `1 user`, `12,000 users`, `0.5 CPUs`.
pub fn counted(count: f64, noun: &str) -> String {
    let number = readable_number(count);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// A ratio with two decimals, or with two significant digits if it is under 0.1: `1.05x`, `0.0031x`.
pub fn readable_ratio(ratio: f64) -> String {
    if ratio < 0.1 { format!("{}x", significant(ratio, 2)) } else { format!("{ratio:.2}x") }
}

/// A time rounded for people: `28.4 µs`, `1.25 ms` or `3 s`.
pub fn readable_time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 0.999_5e-3 => format!("{} µs", significant(seconds * 1e6, 3)),
        seconds if seconds < 0.999_5 => format!("{} ms", significant(seconds * 1e3, 3)),
        seconds => format!("{} s", significant(seconds, 3)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_their_ordinary_spellings() {
        for (text, micros) in [
            ("500us", 500),
            ("500 µs", 500),
            ("0.02s", 20_000),
            ("20 MS", 20_000),
            ("10", 10_000_000),
            ("1m30s", 90_000_000),
            ("2 min", 120_000_000),
            ("1,500ms", 1_500_000),
        ] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_micros(micros))), "{text}");
        }
    }

    #[test]
    fn bad_times_name_their_cause() {
        for (text, cause) in [
            ("20mss", "did you mean 'ms'?"),
            ("0,5s", "write decimals with a point: 0.5"),
            ("0,500s", "ambiguous"),
            ("-1s", "negative"),
            ("", "does not start with a number"),
            ("1e30s", "longer than a year"),
            ("1m30", "unit of time"),
        ] {
            let message = text.parse::<Span>().unwrap_err().0;
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn a_displayed_time_reads_back_exactly() {
        for nanos in [0, 1, 999, 1_234_567, 20_000_000, 61_000_000_001, 86_400_000_000_123] {
            let span = Span(Duration::from_nanos(nanos));
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn rates_and_counts_take_suffixes_and_groups() {
        for text in ["10k", "10K", "10,000", "10_000", "10000/s", "1e4", "0.01M", "10k rps"] {
            assert_eq!(text.parse(), Ok(Rate(10_000.0)), "{text}");
        }
        assert_eq!("1.5k".parse(), Ok(Count(1500)));
        assert!("0".parse::<Rate>().is_err() && "nan".parse::<Rate>().is_err() && "2.5".parse::<Count>().is_err());
    }

    #[test]
    fn figures_are_rounded_for_people() {
        assert_eq!(readable_number(1_234_567.8), "1,234,568");
        assert_eq!(readable_number(999.7), "1,000");
        assert_eq!(readable_number(12.345), "12.3");
        assert_eq!(readable_time(Duration::from_nanos(999_900)), "1 ms");
        assert_eq!(Share(0.00123).to_string(), "0.12%");
    }

    #[test]
    fn a_noun_agrees_with_the_number_as_it_is_printed() {
        let counts = [0.0, 0.5, 1.0, 1.0004, 12_000.0].map(|count| counted(count, "user"));
        assert_eq!(counts, ["0 users", "0.5 users", "1 user", "1 user", "12,000 users"]);
    }

    #[test]
    fn a_small_ratio_is_not_rounded_to_zero() {
        assert_eq!(
            [0.0, 0.003_14, 0.1, 1.0, 12.345].map(readable_ratio),
            ["0x", "0.0031x", "0.10x", "1.00x", "12.35x"]
        );
    }
}
