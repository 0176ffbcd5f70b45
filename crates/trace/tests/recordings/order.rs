//! Time order across lines and files, the spreading of one-second times, time ranges and summaries.

use corewise_trace::{ReadOptions, Recording, RecordingTime, TraceSummarizer};
use jiff::Timestamp;

use crate::support::{Read, gzip, line, read, trace, try_read};

#[test]
fn unordered_lines_are_sorted_and_equal_times_keep_their_order() {
    let lines = [(2, "/c"), (1, "/a"), (9000, "/f"), (2, "/d"), (1, "/b"), (2, "/e")];
    let read = read(lines.map(|(second, target)| line(second, target)).concat());
    assert_eq!(read.targets(), ["/a", "/b", "/c", "/d", "/e", "/f"]);
}

#[test]
fn rotated_and_overlapping_files_of_any_kind_merge_in_any_order() {
    let folder = tempfile::tempdir().unwrap();
    let log = |seconds: &[u64]| seconds.iter().map(|&second| line(second, &format!("/{second}"))).collect::<String>();
    let contents = [log(&[6, 5, 8]).into_bytes(), gzip(log(&[1, 3])), trace(&read(log(&[2, 4, 7])).records), vec![]];
    let files = ["access.log", "access.log.1.gz", "other.trace", "empty.log"].map(|name| folder.path().join(name));
    files.iter().zip(contents).for_each(|(file, bytes)| std::fs::write(file, bytes).unwrap());
    let read = Read::all(Recording::open(&files, &ReadOptions::default()).unwrap()).unwrap();
    assert_eq!(read.targets(), ["/1", "/2", "/3", "/4", "/5", "/6", "/7", "/8"]);
    assert_eq!(read.notes.format(), "common, trace");
    assert!(Recording::open(&[&files[0], &files[0]], &ReadOptions::default()).err().unwrap().0.contains("twice"));
}

#[test]
fn a_line_too_far_out_of_order_is_counted_and_a_crowded_second_stays_in_order() {
    let read = read(line(5, &"/a".repeat(30_000)).repeat(1300) + &line(1, "/late"));
    assert_eq!((read.records.len(), read.skipped()), (1300, vec![("out_of_order", 1)]));
    assert_eq!(read.doubts(), ["out_of_order"]);
    assert!(read.records.is_sorted_by_key(|record| record.time));
    assert!(read.records.iter().all(|record| record.recorded_time().to_string() == "2026-03-01T00:00:05Z"));
}

#[test]
fn one_second_times_are_spread_as_independent_arrivals() {
    let records = read(line(0, "/").repeat(10_000) + &line(1, "/alone")).records;
    let micros: Vec<_> = records.iter().map(|record| record.time.duration_since(records[0].time).as_micros()).collect();
    assert!(micros.is_sorted() && micros[9999] < 1_000_000 && micros[10_000] == 1_000_000);
    // Of exponential gaps, a share of 1/e is longer than the mean.
    let long = micros.windows(2).filter(|pair| pair[1] - pair[0] > 100).count();
    assert!((3500..3850).contains(&long), "{long}");
}

#[test]
fn since_and_until_are_times_or_offsets_from_the_start() {
    let log: String = (60..7200).map(|second| line(second, &format!("/{second}"))).collect();
    for recording in [trace(&read(&log).records), log.into_bytes()] {
        for (since, until) in [("1h", "+1h2s"), ("2026-03-01T02:01:00+01:00", "2026-03-01 01:01:02")] {
            let options = ReadOptions { since: since.parse().ok(), until: until.parse().ok(), log_format: None };
            assert_eq!(try_read(&recording, &options).unwrap().targets(), ["/3660", "/3661"]);
        }
    }
    let resolved =
        |text: &str| text.parse::<RecordingTime>().map(|moment| moment.resolve(Timestamp::UNIX_EPOCH).as_second());
    assert_eq!([resolved("1d2h"), resolved("1970-01-02"), resolved("5 seconds")], [Ok(93_600), Ok(86_400), Ok(5)]);
    assert!(resolved("14:00").unwrap_err().0.contains("neither a time"));
}

#[test]
fn the_summary_counts_rates_types_and_sizes() {
    let pages = (0..200).map(|second| line(second, "/users/7"));
    let log: String = pages.chain([line(90, "/a.png").replace("200 5", "404 1000").repeat(3)]).collect();
    let (read, mut summarizer) = (read(log), TraceSummarizer::default());
    read.records.iter().for_each(|record| summarizer.add(record));
    let info = summarizer.finish(&read.notes).unwrap();
    assert_eq!((info.requests, info.span_seconds, info.rate.peak, info.rate.step_seconds), (203, 199.0, 4, 10));
    assert_eq!(info.rate.mean, Some(202.0 / 199.0));
    assert_eq!(info.rate.peak_time.to_string(), "2026-03-01T00:01:30Z");
    assert_eq!(info.rate.counts, (0..20).map(|step| if step == 9 { 13 } else { 10 }).collect::<Vec<_>>());
    let types: Vec<_> = info.types.iter().map(|kind| (kind.name.as_str(), kind.requests, kind.mean_size)).collect();
    assert_eq!(types, [("/users/*", 200, Some(5.0)), ("*.png", 3, Some(1000.0))]);
    assert_eq!(info.sizes.map(|sizes| (sizes.total, sizes.p90, sizes.p99)), Some((4000, 5, 1000)));
}

#[test]
fn the_mean_rate_allows_for_the_length_of_the_last_second() {
    let (read, mut summarizer) =
        (read(line(0, "/").repeat(1000) + &line(1, "/").repeat(1000)), TraceSummarizer::default());
    read.records.iter().for_each(|record| summarizer.add(record));
    let mean = summarizer.finish(&read.notes).unwrap().rate.mean.unwrap();
    assert!((990.0..1010.0).contains(&mean), "{mean}");
}

#[test]
fn a_stray_time_or_a_missing_day_raises_a_doubt_and_a_night_does_not() {
    let hours =
        |day: &str| (0..200).map(|minute| line(minute * 60, "/").replace("01/Mar/2026", day)).collect::<String>();
    let stray = line(0, "/").replace("01/Mar/2026", "01/Jan/1970") + &hours("01/Mar/2026");
    let doubts = read(&stray).notes.doubts();
    assert!(doubts[0].symptom.contains("from 1970-01-01T00:00:00Z to 2026-03-01T00:00:00Z"), "{doubts:?}");
    let options = ReadOptions { since: "2026-03-01".parse().ok(), ..ReadOptions::default() };
    assert!(try_read(&stray, &options).unwrap().doubts().is_empty());
    assert_eq!(read(hours("01/Mar/2026") + &hours("03/Mar/2026")).doubts(), ["long_silence"]);
    assert!(read(hours("01/Mar/2026") + &hours("02/Mar/2026")).doubts().is_empty());
}
