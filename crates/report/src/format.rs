//! Formats numbers, times and lists for people.

use std::fmt::Display;

use corewise_model::slo::Slo;
use corewise_model::units::{
    Share, Span, counted, readable_number, readable_ratio, readable_time, rounded, significant,
};
use jiff::Timestamp;

/// `p99<20ms, errors<0.1%`.
pub fn clauses(slo: &Slo) -> String {
    list(&slo.clauses)
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).to_vec()
}

pub fn headed<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<Vec<String>> {
    [row(heading)].into_iter().chain(rows).collect()
}

/// A table cell, or a dash if it has no value.
pub fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".to_owned())
}

pub fn count(number: u64) -> String {
    readable_number(number as f64)
}

pub fn seconds(seconds: f64) -> String {
    readable_time(*Span::from_secs(seconds))
}

pub fn milliseconds(milliseconds: f64) -> String {
    seconds(milliseconds / 1e3)
}

/// `1 core`, `1,024 cores`.
pub fn plural(number: impl TryInto<u64>, thing: &str) -> String {
    counted(number.try_into().unwrap_or_default() as f64, thing)
}

/// `32 KiB`, `1.5 GiB`.
pub fn binary_size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((0, "B"));
    format!("{} {unit}", readable_number(bytes as f64 / (1u64 << shift) as f64))
}

/// `1.5 MB`.
pub fn bytes(size: f64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| size >= *scale).unwrap_or((1.0, "B"));
    format!("{} {unit}", significant(size / scale, 3))
}

/// A number that is only an estimate, to three significant digits: `12,300`.
pub fn approximate(number: f64) -> String {
    readable_number(rounded(number, 3))
}

/// CPU utilisation, at most 100%. The kernel counts CPU time in ticks, so a full CPU can measure a little more.
pub fn cpu_share(share: Share) -> String {
    Share(share.0.min(1.0)).to_string()
}

/// `1.84x`. A small ratio keeps two significant digits, so that it never reads as zero.
pub fn times(ratio: f64) -> String {
    match ratio {
        ..=0.0 => "0x".to_owned(),
        ..0.001 => "under 0.001x".to_owned(),
        _ => readable_ratio(ratio),
    }
}

pub fn timestamp(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// The unit that suits a recorded time of so many seconds, and that unit's length in seconds.
pub fn time_unit(seconds: f64) -> (&'static str, f64) {
    let units = [("days", 86_400.0), ("h", 3600.0), ("min", 60.0)];
    units.into_iter().find(|(_, unit)| seconds >= 2.0 * unit).unwrap_or(("s", 1.0))
}

/// A length of recorded time: `95 min`.
pub fn recorded_time(seconds: f64) -> String {
    let (name, unit) = time_unit(seconds);
    format!("{} {name}", significant(seconds / unit, 2))
}
