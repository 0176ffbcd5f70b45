//! Filters a recording by host, path or a share of the clients, and counts the kept requests over time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};

use corewise_model::results::sample::SampleSlice;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::units::Share;
use jiff::Timestamp;

use super::timeline::{Timeline, mix_difference};
use crate::{ReadOptions, Record, Recording, TraceWriter};

/// Steps are minutes, or shorter in a recording that would have fewer than this.
const MIN_STEPS: u64 = 120;
/// Each step holds a count for each type, so a recording of months has longer ones.
const MAX_STEPS: u64 = 100_000;
/// How many of the most common request types are counted separately. The rest count as one.
const TOP_TYPES: usize = 30;
const MAX_TYPES_COUNTED: usize = 50_000;

#[derive(Default)]
pub struct RecordFilter {
    pub host: Option<String>,
    pub prefix: Option<String>,
    pub clients: Option<Share>,
}

impl RecordFilter {
    fn keeps(&self, record: &Record) -> bool {
        let is_host = |host: &String| {
            let port = record.host().get(host.len()..).filter(|rest| rest.is_empty() || rest.starts_with(':'));
            port.is_some() && record.host()[..host.len()].eq_ignore_ascii_case(host)
        };
        // A CRC keeps the patterns among neighbouring addresses, which the multiplication breaks up.
        let draw = || f64::from(crc32fast::hash(record.client()).wrapping_mul(0x9e37_79b1)) / 2f64.powi(32);
        self.host.as_ref().is_none_or(is_host)
            && self.prefix.as_ref().is_none_or(|prefix| record.target().starts_with(prefix))
            && self.clients.is_none_or(|share| draw() < share.0)
    }
}

/// The requests that passed the filter, in a temporary file so that they can be read again.
pub struct FilteredRecording {
    copy: File,
    pub timeline: Timeline,
    /// None if every request was kept.
    pub slice: Option<SampleSlice>,
}

impl FilteredRecording {
    /// `copy` is an empty file, and `type_of` gives the type of a request's target.
    pub fn new(
        recording: &mut Recording,
        filter: &RecordFilter,
        type_of: &dyn Fn(&str) -> String,
        copy: File,
    ) -> Result<Self, CommandError> {
        let mut writer = TraceWriter::new(&copy).map_err(copy_error)?;
        // By type: all requests, and the kept ones.
        let (mut types, mut span) = (HashMap::<String, [f64; 2]>::new(), None);
        let (mut first_client, mut has_several_clients) = (None, false);
        for record in recording {
            let record = record?;
            has_several_clients |= first_client.get_or_insert_with(|| record.client().to_vec()) != record.client();
            let (kept, mut name) = (filter.keeps(&record), type_of(record.target()));
            if types.len() >= MAX_TYPES_COUNTED && !types.contains_key(&name) {
                name.clear();
            }
            let [all, own] = types.entry(name).or_default();
            (*all, *own) = (*all + 1.0, *own + f64::from(kept));
            // The timeline covers the whole recording, including periods in which nothing is kept.
            span = Some((span.map_or(record.time, |(first, _)| first), record.time));
            if kept {
                writer.write(&record).map_err(copy_error)?;
            }
        }
        writer.finish().map_err(copy_error)?;
        if filter.clients.is_some_and(|share| share.0 < 1.0) && first_client.is_some() && !has_several_clients {
            return Err(ErrorCode::BadInput.with_message(
                "--clients: all requests have the same client, or none; behind a proxy, log X-Forwarded-For",
            ));
        }
        let mut types: Vec<_> = types.into_iter().collect();
        types.sort_by(|(name, [all, _]), (other_name, [other, _])| other.total_cmp(all).then(name.cmp(other_name)));
        let mix = |side: usize| {
            let counts = types.iter().map(|(_, counts)| counts[side]);
            Vec::from_iter(counts.clone().take(TOP_TYPES).chain([counts.skip(TOP_TYPES).sum()]))
        };
        let share = Share::of(mix(1).iter().sum(), mix(0).iter().sum());
        let slice = (share.0 < 1.0).then(|| SampleSlice { share, mix_difference: mix_difference(&mix(0), &mix(1)) });
        let Some((first, last)) = span.filter(|_| share.0 > 0.0) else {
            return Err(ErrorCode::BadInput
                .with_message("no request is kept; corewise trace info shows the times, hosts and paths"));
        };
        types.sort_by(|(_, [_, own]), (_, [_, other])| other.total_cmp(own));
        let type_indexes: HashMap<_, _> = types.into_iter().take(TOP_TYPES).map(|(name, _)| name).zip(0..).collect();
        let mut sliced = Self { copy, timeline: empty_timeline(first, last, type_indexes.len() + 1), slice };
        for record in sliced.records()? {
            let (record, timeline) = (record?, &mut sliced.timeline);
            let step = (record.time.as_second().abs_diff(first.as_second()) / timeline.step_seconds) as usize;
            let step = step.min(timeline.counts.len() - 1);
            timeline.counts[step] += 1.0;
            timeline.types[step][type_indexes.get(&type_of(record.target())).copied().unwrap_or(type_indexes.len())] +=
                1.0;
        }
        Ok(sliced)
    }

    pub fn records(&self) -> Result<Recording, CommandError> {
        let mut copy = self.copy.try_clone().map_err(copy_error)?;
        copy.rewind().map_err(copy_error)?;
        Ok(Recording::read("the slice", copy, &ReadOptions::default())?)
    }
}

fn empty_timeline(first: Timestamp, last: Timestamp, types: usize) -> Timeline {
    let seconds = last.as_second().abs_diff(first.as_second()) + 1;
    let step_seconds = (seconds / MIN_STEPS).clamp(1, 60 * seconds.div_ceil(60 * MAX_STEPS));
    let steps = seconds.div_ceil(step_seconds) as usize;
    let start = Timestamp::from_second(first.as_second()).unwrap_or(first);
    Timeline { start, step_seconds, counts: vec![0.0; steps], types: vec![vec![0.0; types]; steps] }
}

fn copy_error(error: io::Error) -> CommandError {
    ErrorCode::Internal.with_message(format!("cannot keep a copy of the recording in the temporary folder: {error}"))
}
