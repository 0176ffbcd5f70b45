//! What is noted while a recording is read: its formats, the skipped entries, and any truncation.

use std::collections::BTreeMap;
use std::fmt::Display;

use corewise_model::doubts::Doubt;
use corewise_model::skip::{MissingData, SkipReason};
use corewise_model::text::BadInput;
use corewise_model::text::keep_start;
use corewise_model::units::Share;

use crate::Record;
use crate::entry::ParsedRecord;
use crate::silence::Silence;

const MAX_EXAMPLE_CHARACTERS: usize = 200;
/// A larger share of skipped entries raises a doubt. Start-up messages and scanners stay below it.
const MAX_SKIPPED_SHARE: f64 = 0.05;

#[derive(Clone, Debug, Default)]
pub struct ReadNotes {
    formats: Vec<&'static str>,
    skipped: BTreeMap<SkipReason, (u64, String)>,
    /// Each kind of missing data, with its count and where it first occurred.
    missing: BTreeMap<MissingData, (u64, String)>,
    truncated_files: Vec<String>,
    pub(crate) requests: u64,
    pub(crate) silence: Silence,
}

impl ReadNotes {
    /// Such as `combined`, or `combined, pcap` for files of several kinds.
    pub fn format(&self) -> String {
        self.formats.join(", ")
    }

    /// Each reason with its count and its first example.
    pub fn skipped(&self) -> impl Iterator<Item = (SkipReason, u64, &str)> {
        self.skipped.iter().map(|(&reason, (count, example))| (reason, *count, example.as_str()))
    }

    pub fn doubts(&self) -> Vec<Doubt> {
        let traffic = || self.skipped().filter(|(reason, ..)| !reason.is_background());
        let all: u64 = traffic().map(|(_, count, _)| count).sum();
        let share = Share::of(all as f64, (all + self.requests) as f64);
        let most_common = traffic().max_by_key(|&(_, count, _)| count).map(|(reason, ..)| reason);
        let mut doubts: Vec<_> = self.truncated_files.iter().map(|file| Doubt::truncated(file)).collect();
        doubts.extend(traffic().filter_map(|(reason, count, _)| Doubt::left_out(reason, count)));
        let unnamed =
            most_common.filter(|&reason| share.0 > MAX_SKIPPED_SHARE && Doubt::left_out(reason, all).is_none());
        doubts.extend(unnamed.map(|reason| Doubt::much_skipped(share, reason)));
        for (&kind, (count, place)) in &self.missing {
            // A few damaged lines in a log of a known layout are no cause for doubt.
            if kind != MissingData::Fields || *count as f64 > MAX_SKIPPED_SHARE * self.requests as f64 {
                doubts.push(Doubt::missing_data(kind, *count, place));
            }
        }
        doubts.into_iter().chain(self.silence.doubt()).collect()
    }

    /// The error for a recording that gave no request.
    pub(crate) fn no_request_error(&self, name: &str) -> BadInput {
        let most_common = self
            .skipped()
            .max_by_key(|&(reason, count, _)| (!reason.is_background(), reason != SkipReason::NotHttp, count));
        BadInput(match most_common {
            Some((reason, _, example)) => {
                format!("found no request in {name}, only {reason}. {}\n{example}", reason.remedy())
            }
            None if self.truncated_files.is_empty() => format!("found no request in {name}"),
            None => format!("found no request in {name}: it is truncated before the first"),
        })
    }

    pub(crate) fn note_format(&mut self, format: &'static str) {
        if !self.formats.contains(&format) {
            self.formats.push(format);
        }
    }

    pub(crate) fn note_truncated(&mut self, file: &str) {
        if !self.truncated_files.iter().any(|known| known == file) {
            self.truncated_files.push(file.to_owned());
        }
    }

    /// Notes the outcome of a line or entry, and returns its record if it has one. If it was skipped, `text` serves as
    /// the example.
    #[inline]
    pub(crate) fn note_entry(
        &mut self,
        outcome: Result<ParsedRecord, SkipReason>,
        place: impl Display,
        text: &[u8],
    ) -> Option<Record> {
        let (record, missing) = outcome.inspect_err(|&reason| self.skip(reason, &place, text.trim_ascii())).ok()?;
        for kind in missing.into_iter().flatten() {
            self.missing.entry(kind).or_insert_with(|| (0, place.to_string())).0 += 1;
        }
        Some(record)
    }

    pub(crate) fn skip(&mut self, reason: SkipReason, place: impl Display, text: &[u8]) {
        let (count, _) = self.skipped.entry(reason).or_insert_with(|| (0, format!("{place}: {}", printable(text))));
        *count += 1;
    }
}

/// The start of `text`, with control characters blanked so that it is safe to print.
fn printable(text: &[u8]) -> String {
    keep_start(&String::from_utf8_lossy(text), MAX_EXAMPLE_CHARACTERS).replace(char::is_control, " ")
}
