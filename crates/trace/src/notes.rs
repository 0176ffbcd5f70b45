//! What the readers of a recording note beside its requests: its formats, what they skipped, and where it is cut.

use std::collections::BTreeMap;
use std::fmt::Display;

use corewise_model::doubts::Doubt;
use corewise_model::text::BadInput;
use corewise_model::trace::{Gap, Skip};
use corewise_model::units::Share;

use crate::Record;
use crate::entry::Gathered;
use crate::silence::Silence;

const MOST_EXAMPLE_CHARACTERS: usize = 200;
/// Start-up messages and scanners' rubbish stay below this share of a log.
const DOUBTFUL_SHARE: f64 = 0.05;

#[derive(Clone, Debug, Default)]
pub struct Notes {
    formats: Vec<&'static str>,
    skipped: BTreeMap<Skip, (u64, String)>,
    /// Each with its count and the place of its first case.
    gaps: BTreeMap<Gap, (u64, String)>,
    cut_files: Vec<String>,
    pub(crate) requests: u64,
    pub(crate) silence: Silence,
}

impl Notes {
    /// Such as `combined`, or `combined, pcap` for files of several kinds.
    pub fn format(&self) -> String {
        self.formats.join(", ")
    }

    /// Each reason with its count and its first example.
    pub fn skipped(&self) -> impl Iterator<Item = (Skip, u64, &str)> {
        self.skipped.iter().map(|(&reason, (count, example))| (reason, *count, example.as_str()))
    }

    pub fn doubts(&self) -> Vec<Doubt> {
        let traffic = || self.skipped().filter(|(reason, ..)| !reason.is_background());
        let all: u64 = traffic().map(|(_, count, _)| count).sum();
        let share = Share::of(all as f64, (all + self.requests) as f64);
        let commonest = traffic().max_by_key(|&(_, count, _)| count).map(|(reason, ..)| reason);
        let mut doubts: Vec<_> = self.cut_files.iter().map(|file| Doubt::truncated(file)).collect();
        doubts.extend(traffic().filter_map(|(reason, count, _)| Doubt::left_out(reason, count)));
        let unnamed = commonest.filter(|&reason| share.0 > DOUBTFUL_SHARE && Doubt::left_out(reason, all).is_none());
        doubts.extend(unnamed.map(|reason| Doubt::much_skipped(share, reason)));
        for (&gap, (count, place)) in &self.gaps {
            // A few damaged lines in a log of a known layout are no cause for doubt.
            if gap != Gap::Fields || *count as f64 > DOUBTFUL_SHARE * self.requests as f64 {
                doubts.push(Doubt::missing_data(gap, *count, place));
            }
        }
        doubts.into_iter().chain(self.silence.doubt()).collect()
    }

    /// The refusal of a recording that gave no request.
    pub(crate) fn why_empty(&self, name: &str) -> BadInput {
        let commonest =
            self.skipped().max_by_key(|&(reason, count, _)| (!reason.is_background(), reason != Skip::NotHttp, count));
        BadInput(match commonest {
            Some((reason, _, example)) => {
                format!("found no request in {name}, only {reason}. {}\n{example}", reason.remedy())
            }
            None if self.cut_files.is_empty() => format!("found no request in {name}"),
            None => format!("found no request in {name}: it is truncated before the first"),
        })
    }

    pub(crate) fn found(&mut self, format: &'static str) {
        if !self.formats.contains(&format) {
            self.formats.push(format);
        }
    }

    pub(crate) fn cut(&mut self, file: &str) {
        if !self.cut_files.iter().any(|known| known == file) {
            self.cut_files.push(file.to_owned());
        }
    }

    /// The request of a line or an entry, if it gave one. `text` is the example if it did not.
    #[inline]
    pub(crate) fn take(&mut self, outcome: Result<Gathered, Skip>, place: impl Display, text: &[u8]) -> Option<Record> {
        let (record, gaps) = outcome.inspect_err(|&reason| self.skip(reason, &place, text.trim_ascii())).ok()?;
        for gap in gaps.into_iter().flatten() {
            self.gaps.entry(gap).or_insert_with(|| (0, place.to_string())).0 += 1;
        }
        Some(record)
    }

    pub(crate) fn skip(&mut self, reason: Skip, place: impl Display, text: &[u8]) {
        let (count, _) = self.skipped.entry(reason).or_insert_with(|| (0, format!("{place}: {}", printable(text))));
        *count += 1;
    }
}

/// The start of a recording's text, with nothing in it that a terminal would act on.
fn printable(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let mut shown = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let start: String = shown.by_ref().take(MOST_EXAMPLE_CHARACTERS).collect();
    if shown.next().is_some() { start + "…" } else { start }
}
