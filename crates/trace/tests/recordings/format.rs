//! The trace format round-trips, and truncated and old files can be read.

use corewise_trace::{ReadOptions, Record, RecordParts, Recording, TraceWriter};
use jiff::Timestamp;
use proptest::prelude::*;

use crate::support::{Read, assert_refused, describe, line, read, seeded, trace, try_read};

fn many() -> Vec<Record> {
    read((0..3000).map(|index| line(index / 3, &format!("/{index}"))).collect::<String>()).records
}

/// The file must never be written again: it stands for the traces that users have.
#[test]
fn a_trace_of_version_1_opens() {
    let read = read(include_bytes!("../fixtures/v1.trace"));
    let (first, last) = (&read.records[0], &read.records[40]);
    assert_eq!(
        describe(first),
        r"2026-03-01T00:00:00.25Z 10.0.0.2#7 POST shop.test/cart?id=1 201 300 [Cookie: a=1] [User-Agent: \xe9] n=\x00\xff"
    );
    assert_eq!((last.target(), last.recorded_time().to_string().as_str()), ("/39", "2026-03-01T00:00:20Z"));
    assert!(last.time > last.recorded_time());
    assert_eq!((read.records.len(), read.doubts()), (41, vec![]));
}

#[test]
fn a_truncated_trace_is_read_as_far_as_it_goes_with_a_doubt() {
    let (records, mut before) = (many(), 0);
    let whole = trace(&records);
    for length in (400..whole.len()).step_by(97).chain([whole.len() - 1]) {
        let read = read(&whole[..length]);
        assert!(records.starts_with(&read.records) && read.records.len() >= before);
        assert!(read.records.len() * 2 > records.len() * length / whole.len() / 2, "{length}");
        assert_eq!(read.doubts(), ["truncated"]);
        before = read.records.len();
    }
    assert_eq!(before, records.len());
    assert_refused(&whole[..10], "truncated before the first");
}

#[test]
fn damage_a_later_version_and_joined_traces_are_refused() {
    let whole = trace(&many());
    for at in (12..whole.len()).step_by(211) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x04;
        assert_refused(damaged, "the trace is damaged");
    }
    assert_refused([&whole[..8], &[2], &whole[9..]].concat(), "version 2, which needs a newer corewise");
    assert_refused(whole.repeat(2), "more follows the end");
}

#[test]
fn seeking_does_not_decompress_earlier_blocks() {
    let records = read((0..80_000).map(|second| line(second, &format!("/{second}"))).collect::<String>()).records;
    let (mut bytes, file) = (trace(&records), tempfile::NamedTempFile::new().unwrap());
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    std::fs::write(&file, &bytes).unwrap();
    assert_refused(&bytes, "damaged");
    let options = ReadOptions { since: "79998s".parse().ok(), ..ReadOptions::default() };
    assert_eq!(Read::all(Recording::open(&[&file], &options).unwrap()).unwrap().targets(), ["/79998", "/79999"]);
    assert_eq!(try_read(&bytes, &options).unwrap().targets(), ["/79998", "/79999"]);
}

#[test]
fn the_writer_refuses_to_go_back_in_time() {
    let (records, mut writer) = (many(), TraceWriter::new(Vec::new()).unwrap());
    writer.write(&records[1]).unwrap();
    assert!(writer.write(&records[0]).is_err());
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_records_read_back(fields in prop::collection::vec(any::<(u32, [Vec<u8>; 4], Option<u16>, [Option<u64>; 2])>(), 1..30)) {
        let mut micros = 0;
        let records: Vec<_> = fields.iter().map(|(gap, [client, target, value, body], status, [connection, size])| {
            micros += i64::from(*gap);
            let (time, target) = (Timestamp::from_microsecond(micros).unwrap(), &[b"/", &target[..]].concat());
            let (headers, status, connection, size) = (&[(&b"A"[..], &value[..])], *status, *connection, *size);
            let parts = RecordParts { time, client, connection, method: b"PUT", host: b"h:80:80", target, headers, body, status, size };
            Record::new(parts).unwrap()
        }).collect();
        prop_assert_eq!(read(trace(&records)).records, records);
    }
}
