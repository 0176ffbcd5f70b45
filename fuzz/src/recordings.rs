//! Recorded traffic. Records come in time order, each can be sent as one request, and they round-trip through a trace.

#[path = "../../crates/workload/src/site/file_name.rs"]
mod file_name;
#[path = "../../crates/stack/src/adapt/log_line.rs"]
mod log_line;

use std::io::Cursor;

use corewise_http::request::{BadRequest, Request, header_buffer};
use corewise_trace::sample::{SampleOptions, choose_windows, read_series};
use corewise_trace::{Anonymizer, ReadOptions, Record, Recording, TraceSummarizer, TraceWriter};
use etherparse::PacketBuilder;

use crate::{first_line, folder};

fn open(input: &[u8], options: &ReadOptions) -> Option<Recording> {
    Recording::read("input", Cursor::new(input.to_vec()), options).ok()
}

fn check(mut recording: Recording) -> Option<()> {
    let records: Vec<Record> = recording.by_ref().map_while(Result::ok).collect();
    assert!(records.is_sorted_by_key(|record| record.time));
    let (mut summarizer, mut writer) = (TraceSummarizer::default(), TraceWriter::new(Vec::new()).unwrap());
    let anonymizer = Anonymizer::new(&[7; 16]).unwrap();
    for record in &records {
        summarizer.add(record);
        writer.write(record).unwrap();
        assert_single_request(record);
        anonymizer.anonymize(record).iter().for_each(assert_single_request);
    }
    drop(recording.notes().doubts());
    summarizer.finish(recording.notes())?;
    let stored = open(&writer.finish().unwrap(), &ReadOptions::default()).unwrap();
    assert_eq!(stored.collect::<Result<Vec<_>, _>>(), Ok(records));
    Some(())
}

fn assert_single_request(record: &Record) {
    let mut head =
        format!("{} {} HTTP/1.1\r\nHost: {}\r\n", record.method(), record.target(), record.host()).into_bytes();
    head.extend(record.headers().flat_map(|(name, value)| [name.as_bytes(), b": ", value, b"\r\n"].concat()));
    head.extend(b"\r\n");
    match Request::parse(&head, &mut header_buffer()) {
        Ok(Some(request)) => assert!(request.head == head && request.body.is_done()),
        // A recording may hold a larger head than the built-in server takes.
        Err(BadRequest::HeadTooLarge | BadRequest::LineTooLong) => {}
        other => panic!("{other:?} from {record:?}"),
    }
}

pub fn any(input: &[u8]) -> Option<()> {
    check(open(input, &ReadOptions::default())?)
}

/// The input is a line with a format string, then a log.
pub fn log_format(input: &[u8]) -> Option<()> {
    let (format, log) = first_line(input)?;
    let log_format = Some(str::from_utf8(format).ok()?.parse().ok()?);
    check(open(log, &ReadOptions { log_format, ..ReadOptions::default() })?)
}

/// The input is TCP segments separated by form feeds, which are wrapped in valid packets. Each has one byte for its
/// side, connection and flags, one for the offset of its sequence number (`0` for none), and then its data.
pub fn reassembly(input: &[u8]) -> Option<()> {
    const RAW_IP: u32 = 101;
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 262_144, RAW_IP].map(u32::to_le_bytes).concat();
    // The sequence numbers start just before they wrap.
    let mut connections = [[u32::MAX - 40; 2]; 2];
    for (segment, second) in input.split(|&byte| byte == b'\x0c').zip(1..) {
        let (&[kind, shift], data) = segment.split_first_chunk()?;
        let [from_server, is_second, syn, fin, reset, is_lost] = [1, 2, 4, 8, 16, 128].map(|bit| kind & bit != 0);
        let (next, side) = (&mut connections[usize::from(is_second)], usize::from(from_server));
        let number = next[side].wrapping_add_signed(shift.wrapping_sub(b'0').cast_signed().into());
        next[side] = number.wrapping_add(data.len() as u32 + u32::from(syn || fin));
        let ends = [([10, 0, 0, 1], 40_000 + u16::from(is_second)), ([10, 0, 0, 2], 80)];
        let (from, to) = (ends[side], ends[1 - side]);
        let mut tcp = etherparse::TcpHeader::new(from.1, to.1, number, u16::MAX);
        (tcp.syn, tcp.fin, tcp.rst, tcp.ack) = (syn, fin, reset, from_server || !syn);
        tcp.acknowledgment_number = next[1 - side];
        let mut packet = Vec::new();
        PacketBuilder::ipv4(from.0, to.0, 64).tcp_header(tcp).write(&mut packet, data).ok()?;
        if !is_lost {
            file.extend([second, 0, packet.len() as u32, packet.len() as u32].map(u32::to_le_bytes).concat());
            file.extend(packet);
        }
    }
    any(&file)
}

/// The input is a block's time and records. They are compressed and given the checksums that a fuzzer would never find.
pub fn trace_block(input: &[u8]) -> Option<()> {
    let (time, records) = input.split_first_chunk::<8>()?;
    let compressed = zstd::bulk::compress(records, -7).unwrap();
    let sizes = [compressed.len(), records.len()].map(|size| (size as u32).to_le_bytes());
    let header = [sizes.as_flattened(), time, time].concat();
    any(&[b"\x89CWTRACE\x01\0\0\0", &header[..], &crc32fast::hash(&header).to_le_bytes(), &compressed].concat())
}

pub fn series(input: &[u8]) -> Option<()> {
    let timeline = read_series(&folder([("series.csv", input)]).path().join("series.csv")).ok()??;
    let sample = choose_windows(&timeline, None, SampleOptions { clusters: None, length: None });
    let weight: f64 = sample.windows.iter().map(|window| window.weight).sum();
    assert!((weight - 1.0).abs() < 1e-6, "{sample:?}");
    Some(())
}

/// No recorded target leads out of a stand-in site, or names a hidden file in it.
pub fn file_name(input: &[u8]) -> Option<()> {
    let file = file_name::file_of(str::from_utf8(input).ok()?)?;
    let mut names = file.strip_prefix('/').unwrap().split('/');
    assert!(names.all(|name| !name.is_empty() && !name.starts_with('.') && !name.contains(char::is_control)));
    Some(())
}

/// The input is a line of the log from which `adapt` counts requests.
pub fn request_log(line: &[u8]) -> Option<()> {
    let (target, status) = log_line::fields(line)?;
    assert!(target.starts_with(b"/") && !status.is_some_and(|status| status.contains(&b' ')));
    Some(())
}
