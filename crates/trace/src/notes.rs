//! What the readers of a recording note beside its requests: its formats, what they skipped, and where it is cut.

use std::collections::BTreeMap;
use std::fmt::Display;

use corewise_model::doubt::Caveat;
use corewise_model::text::BadInput;
use corewise_model::trace::{Skip, TraceDoubt};
use corewise_model::units::Share;

use crate::silence::Silence;

const MOST_EXAMPLE_CHARACTERS: usize = 200;
/// Start-up messages and scanners' rubbish stay below this share of a log.
const DOUBTFUL_SHARE: f64 = 0.05;

#[derive(Clone, Debug, Default)]
pub struct Notes {
    formats: Vec<&'static str>,
    skipped: BTreeMap<Skip, (u64, String)>,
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

    pub fn doubts(&self) -> Vec<Caveat> {
        let count = |reason| self.skipped.get(&reason).map_or(0, |&(count, _)| count);
        let all: u64 = self.skipped().map(|(_, count, _)| count).sum();
        let share = Share::of(all as f64, (all + self.requests) as f64);
        let commonest = self.skipped().max_by_key(|&(_, count, _)| count).map(|(reason, ..)| reason);
        let mut doubts: Vec<_> = self.cut_files.iter().cloned().map(|file| TraceDoubt::Truncated { file }).collect();
        let mut named = Vec::new();
        for reason in [Skip::OutOfOrder, Skip::CutPackets, Skip::Encrypted, Skip::BodyTooLarge] {
            if count(reason) > 0 {
                doubts.push(TraceDoubt::LeftOut { reason, count: count(reason) });
                named.push(reason);
            }
        }
        let unnamed = commonest.filter(|reason| share.0 > DOUBTFUL_SHARE && !named.contains(reason));
        doubts.extend(unnamed.map(|reason| TraceDoubt::MuchSkipped { share, reason }));
        doubts.into_iter().chain(self.silence.doubt()).map(Caveat::from).collect()
    }

    /// The refusal of a recording that gave no request.
    pub(crate) fn why_empty(&self, name: &str) -> BadInput {
        let commonest = self.skipped().max_by_key(|&(reason, count, _)| (reason != Skip::NotHttp, count));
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
