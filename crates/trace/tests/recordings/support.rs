//! Reads recordings from bytes, and formats the results for comparison.

use std::io::Cursor;

use corewise_model::text::BadInput;
use corewise_trace::{ReadNotes, ReadOptions, Record, Recording, TraceWriter};

pub struct Read {
    pub records: Vec<Record>,
    pub notes: ReadNotes,
}

impl Read {
    pub fn all(mut recording: Recording) -> Result<Self, BadInput> {
        Ok(Self { records: recording.by_ref().collect::<Result<_, _>>()?, notes: recording.notes().clone() })
    }

    pub fn targets(&self) -> Vec<&str> {
        self.records.iter().map(Record::target).collect()
    }

    pub fn skipped(&self) -> Vec<(&'static str, u64)> {
        self.notes.skipped().map(|(reason, count, _)| (reason.code(), count)).collect()
    }

    pub fn doubts(&self) -> Vec<String> {
        self.notes.doubts().into_iter().map(|doubt| doubt.code.to_string()).collect()
    }
}

pub fn try_read(bytes: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Read, BadInput> {
    Read::all(Recording::read("test", Cursor::new(bytes.as_ref().to_vec()), options)?)
}

#[track_caller]
pub fn read(bytes: impl AsRef<[u8]>) -> Read {
    try_read(bytes, &ReadOptions::default()).unwrap()
}

#[track_caller]
pub fn assert_refused(bytes: impl AsRef<[u8]>, words: &str) {
    let message = try_read(bytes, &ReadOptions::default()).map(|read| read.records).unwrap_err().0;
    assert!(message.contains(words), "{message}");
}

/// All of a record on one line.
pub fn describe(record: &Record) -> String {
    let number = |number: Option<u64>| number.map_or("-".to_owned(), |number| number.to_string());
    let (status, size) = (number(record.status.map(u64::from)), number(record.size));
    let (client, connection) = (record.client().escape_ascii(), number(record.connection));
    let (method, host, target) = (record.method(), record.host(), record.target());
    let mut line = format!("{} {client}#{connection} {method} {host}{target} {status} {size}", record.time);
    line.extend(record.headers().map(|(name, value)| format!(" [{name}: {}]", value.escape_ascii())));
    line.extend((!record.body().is_empty()).then(|| format!(" {}", record.body().escape_ascii())));
    line
}

/// A Common log line, `second` seconds into 1 March 2026.
pub fn line(second: u64, target: &str) -> String {
    let (hours, minutes, seconds) = (second / 3600, second / 60 % 60, second % 60);
    format!("10.0.0.1 - - [01/Mar/2026:{hours:02}:{minutes:02}:{seconds:02} +0000] \"GET {target} HTTP/1.1\" 200 5\n")
}

pub fn trace(records: &[Record]) -> Vec<u8> {
    let mut writer = TraceWriter::new(Vec::new()).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// As Windows PowerShell saves text.
pub fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
